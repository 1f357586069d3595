"""The `pratique token` commands."""

from typing import Annotated

import typer

from pratique.cli.options import (
    GroupOption,
    JsonOption,
    RoleOption,
    ScopeOption,
    TenantOption,
    seconds_of,
)
from pratique.cli.output import count, print_report, say
from pratique.cli.running import with_services
from pratique.cli.workspace import WorkspaceOption
from pratique.manage.access import tokens
from pratique.manage.access.acts import local_person
from pratique.manage.access.tokens import described

app = typer.Typer(no_args_is_help=True)


@app.command()
def issue(
    subject: Annotated[str, typer.Argument(metavar="SUBJECT", help="Who or what will use it.")],
    group: GroupOption = None,
    role: RoleOption = None,
    scope: ScopeOption = None,
    upstream: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="An upstream or a tool set. By default, all."),
    ] = None,
    tenant: TenantOption = None,
    lifetime: Annotated[str, typer.Option(metavar="DURATION")] = "90d",
    as_json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Print a new token. It is shown only this once."""
    seconds = seconds_of("--lifetime", lifetime)
    lists = {"groups": group, "roles": role, "scopes": scope, "upstreams": upstream}
    claims = {"sub": subject, "tenant": tenant, **{name: lists[name] or [] for name in lists}}
    token, issued = with_services(workspace, tokens.issue, claims, seconds, local_person())
    if as_json:
        print_report(token=token, **described(issued))
        return
    print(token)
    advice = f"To end it, run: pratique token revoke {issued.id}"
    say(f"A host sends it as a bearer token. {advice}", err=True)


@app.command("list")
def list_(as_json: JsonOption = False, workspace: WorkspaceOption = None) -> None:
    """List the tokens that are in force."""
    issued = with_services(workspace, lambda services: services.tokens.listed())
    found = [described(each) for each in issued]
    if as_json:
        print_report(tokens=found)
        return
    for each in found:
        lists = ("groups", "roles", "scopes", "upstreams")
        terms = "; ".join(f"{name} {' '.join(each[name])}" for name in lists if each[name])
        until = f"  until {each['expires_at'][:10]}  "
        say((each["sub"], "bold"), until, terms, margin=f"{each['id']}  ")
    if not found:
        say("There are none.")


@app.command()
def revoke(
    word: Annotated[
        str, typer.Argument(metavar="ID|SUBJECT", help="One token, or all of a subject's.")
    ],
    workspace: WorkspaceOption = None,
) -> None:
    """End tokens. Running servers refuse them within a second."""
    ended = with_services(workspace, tokens.revoke, word, local_person())
    say(f"Revoked {count(len(ended), 'token')}.")
