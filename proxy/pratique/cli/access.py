"""`pratique login`, `pratique logout`, `pratique token` and `pratique console`."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from pratique.cli.options import JsonOption, NameArgument, WorkspaceOption, find_workspace, seconds_of
from pratique.cli.output import count, print_json, say
from pratique.cli.running import with_services
from pratique.manage.mistake import Mistake

if TYPE_CHECKING:
    from pratique.runtime.services import Services

_Role = StrEnum("_Role", ["viewer", "approver", "maintainer"])

tokens = typer.Typer(help="Issue and revoke the proxy's own tokens for callers.", no_args_is_help=True)


def login(
    name: NameArgument,
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="Where the browser comes back.")] = 8752,
    browser: Annotated[bool, typer.Option(help="Open the link, besides printing it.")] = True,
    workspace: WorkspaceOption = None,
) -> None:
    """Sign in to an upstream that has an oauth credential."""
    import threading
    import webbrowser

    from pratique.manage import logins

    def show(url: str) -> None:
        say(f"To sign in to {name}, open:")
        print(url, flush=True)  # Unwrapped, so that it can be copied. It has been checked to be printable ASCII.
        if browser:
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()

    with_services(find_workspace(workspace), lambda services: logins.login(services, name, port, show))
    say((f"Signed in to {name}.", "green"))


def logout(
    name: NameArgument,
    caller: Annotated[str | None, typer.Option(metavar="SUBJECT", help="This caller, in place of yourself.")] = None,
    everybody: Annotated[bool, typer.Option("--all", help="Every caller.")] = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Remove the tokens that are kept for an upstream."""
    from pratique.manage import logins

    removed = with_services(
        find_workspace(workspace), lambda services: logins.logout(services, name, caller, everybody)
    )
    say(f"Signed {count(removed, 'caller')} out of {name}.")


@tokens.command()
def issue(
    subject: Annotated[str, typer.Argument(metavar="SUBJECT", help="Who or what will use it.")],
    group: Annotated[list[str] | None, typer.Option(metavar="G", help="May be repeated, like the next three.")] = None,
    role: Annotated[list[str] | None, typer.Option(metavar="R")] = None,
    scope: Annotated[list[str] | None, typer.Option(metavar="S")] = None,
    upstream: Annotated[list[str] | None, typer.Option(metavar="NAME", help="By default it is good for all.")] = None,
    tenant: Annotated[str | None, typer.Option(metavar="T")] = None,
    lifetime: Annotated[str, typer.Option(metavar="DURATION")] = "90d",
    as_json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Print a new token. It is shown only this once."""
    from pratique.manage import tokens
    from pratique.manage.acts import local_person
    from pratique.manage.reports import report

    seconds = seconds_of("--lifetime", lifetime)
    lists = {"groups": group, "roles": role, "scopes": scope, "upstreams": upstream}
    claims = {"sub": subject, "tenant": tenant, **{name: given or [] for name, given in lists.items()}}
    token, issued = with_services(
        find_workspace(workspace), lambda services: tokens.issue(services, claims, seconds, local_person())
    )
    if as_json:
        print_json(report(token=token, **tokens.described(issued)))
    else:
        print(token)
        say(f"A host sends it as a bearer token. To end it, run: pratique token revoke {issued.id}", err=True)


@tokens.command("list")
def list_(as_json: JsonOption = False, workspace: WorkspaceOption = None) -> None:
    """List the tokens that are in force."""
    from pratique.identity.tokens import Tokens
    from pratique.manage.reports import report
    from pratique.manage.tokens import described

    found = [
        described(each)
        for each in with_services(find_workspace(workspace), lambda services: Tokens(services.store).listed())
    ]
    if as_json:
        print_json(report(tokens=found))
        return
    for each in found:
        terms = [f"{name} {' '.join(each[name])}" for name in ("groups", "roles", "scopes", "upstreams") if each[name]]
        say((each["sub"], "bold"), f"  until {each['expires_at'][:10]}  ", "; ".join(terms), margin=f"{each['id']}  ")
    if not found:
        say("There are none.")


@tokens.command()
def revoke(
    word: Annotated[str, typer.Argument(metavar="ID|SUBJECT", help="One token, or all of a subject's.")],
    workspace: WorkspaceOption = None,
) -> None:
    """End tokens. Running servers refuse them within a second."""
    from pratique.manage import tokens
    from pratique.manage.acts import local_person

    ended = with_services(find_workspace(workspace), lambda services: tokens.revoke(services, word, local_person()))
    say(f"Revoked {count(len(ended), 'token')}.")


def console(
    token: Annotated[bool, typer.Option("--token", help="Print a token for the API, in place of a link.")] = False,
    role: Annotated[_Role, typer.Option(help="The token's.")] = _Role.maintainer,
    lifetime: Annotated[str, typer.Option(metavar="DURATION", help="The token's.")] = "8h",
    end_all: Annotated[bool, typer.Option("--sign-out-all", help="End every link, session and token.")] = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Print a link that signs you in to the running server's console, once."""
    from pratique.manage import passes
    from pratique.manage.acts import local_person
    from pratique.manage.servers import live_servers

    async def work(services: "Services") -> str:
        if end_all:
            await passes.end_all(services)
            return "Everybody is signed out of the console."
        if token:
            return await passes.issue(services, "token", {"name": local_person(), "role": role.upper()}, seconds)
        urls = [server.console for server in await live_servers(services) if server.console]
        if not urls:
            raise Mistake("No server is running. Start one with: pratique serve")
        return await passes.new_link(services, urls[-1])

    seconds = min(seconds_of("--lifetime", lifetime), 366 * 86400)
    say(with_services(find_workspace(workspace), work))
