"""The two ways in which `pratique approvals` decides: in a workspace, or through a console."""

import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, TypeAlias

import typer

from pratique.approvals.authority import Person
from pratique.cli.running import run_within, with_services
from pratique.core import strictjson
from pratique.core.approvals import ALWAYS, Period
from pratique.core.errors import UsageError
from pratique.core.jsonrpc import member, without
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import MalformedJson, Object
from pratique.core.tasks import closing
from pratique.core.text import one_line
from pratique.identity.perimeter import is_loopback_origin
from pratique.manage.access import approvals
from pratique.manage.access.acts import local_person
from pratique.net.http import Fetched, HttpClient, Unreachable

TIMEOUT = 30
MAX_ANSWER = 256 << 20

_HOW_TO_GET_A_TOKEN = 'On its Approvals page, press "Use the command line".'


def _named_console(context: typer.Context, url: str | None) -> str | None:
    """Return the option given after the subcommand's name, or before it, or in the environment."""
    if url is not None:
        context.meta["pratique.console"] = url
    return context.meta.get("pratique.console") or os.environ.get("PRATIQUE_CONSOLE")


ConsoleOption = Annotated[
    str | None,
    typer.Option(
        "--console",
        metavar="URL",
        callback=_named_console,
        help="Use this console's API in place of a workspace. By default PRATIQUE_CONSOLE.",
    ),
]


@dataclass(frozen=True)
class LocalApprover:
    """Acts on a workspace's store, as the holder of `token` or else as the local user."""

    workspace: Path | None
    token: str

    def overview(self) -> Object:
        return with_services(self.workspace, approvals.overview)

    def to_grant(self, approval_id: str, period: Period | None) -> Object:
        """Return the `approval` and its `people`. Fail first if this person can't grant it."""
        approval = with_services(self.workspace, approvals.find_approval, approval_id)
        approvals.grantable(approval, self._person, period)
        return with_services(self.workspace, approvals.details, approval_id)

    def grant(self, approval_id: str, period: Period | None, seen: str) -> Object:
        person = self._person
        return with_services(
            self.workspace, approvals.grant, approval_id, person, period, seen=seen
        )

    def deny(self, approval_id: str, seen: str | None) -> bool:
        return with_services(self.workspace, approvals.deny, approval_id, self._person, seen=seen)

    def lift(self, approval_id: str) -> None:
        with_services(self.workspace, approvals.lift, approval_id, self._person)

    def end(self, approval_id: str) -> Object:
        return with_services(self.workspace, approvals.end_allowance, approval_id, self._person)

    @cached_property
    def _person(self) -> Person:
        if self.token:
            return with_services(self.workspace, approvals.person_with, self.token)
        return Person(local_person())


@dataclass(frozen=True)
class RemoteApprover:
    """Does the same through the management API, which decides what the token's holder may do."""

    url: str
    token: str

    def overview(self) -> Object:
        return self._ask("")

    def to_grant(self, approval_id: str, period: Period | None) -> Object:
        return self._ask(_path(approval_id))

    def grant(self, approval_id: str, period: Period | None, seen: str) -> Object:
        allowance: Object = {"always": True} if period == ALWAYS else {"seconds": period}
        return self._ask(f"{_path(approval_id)}/grant", {"seen": seen, **allowance})

    def deny(self, approval_id: str, seen: str | None) -> bool:
        return not self._ask(f"{_path(approval_id)}/deny", {"seen": seen})["only_allowance"]

    def lift(self, approval_id: str) -> None:
        seen = self._ask(_path(approval_id))["approval"]["version"]
        self._ask(f"{_path(approval_id)}/lift", {"seen": seen})

    def end(self, approval_id: str) -> Object:
        return member(self._ask(f"{_path(approval_id)}/end", {}), "ended")

    def _ask(self, path: str, fields: Object | None = None) -> Object:
        """Return the answer to a GET, or to a POST of `fields`."""
        method, body = ("GET", None) if fields is None else ("POST", strictjson.dumps(fields))
        url = f"{self.url}/api/v1/approvals{path}"
        headers = {"authorization": f"Bearer {self.token}", "content-type": "application/json"}

        async def fetch(http: HttpClient) -> Fetched:
            return await http.fetch(
                method, url, headers=headers, body=body, timeout=TIMEOUT, limit=MAX_ANSWER
            )

        try:
            answer = run_within(closing(HttpClient()), fetch)
        except Unreachable as failure:
            doubt = " It may have acted all the same." if failure.sent and body else ""
            raise self._failed(f"gave no answer: {failure}.{doubt}") from None
        return self._read(answer)

    def _read(self, answer: Fetched) -> Object:
        try:
            document = member(strictjson.loads(answer.body))
        except MalformedJson:
            document = {}
        if answer.status == 200 and document.get("version") == 1:
            return without(document, "version")
        if answer.status == 401:
            raise self._failed(f"did not accept PRATIQUE_TOKEN. {_HOW_TO_GET_A_TOKEN}")
        detail = one_line(str(document.get("detail", "Is that the URL of a console?")), 1000)
        if answer.status in (400, 403):
            raise UsageError(detail)
        raise self._failed(f"answered HTTP {answer.status}. {detail}")

    def _failed(self, cause: str) -> Refusal:
        return Refusal(RefusalType.NOT_READY, f"The console at {self.url} {cause}")


Approver: TypeAlias = LocalApprover | RemoteApprover


def approver_at(console: str | None, workspace: Path | None) -> Approver:
    token = os.environ.get("PRATIQUE_TOKEN", "").strip()
    if not console:
        return LocalApprover(workspace, token)
    url = console.removesuffix("/")
    if not (re.fullmatch(r"https://[^/?#@\s]+", url) or is_loopback_origin(url)):
        raise UsageError(
            "A console's URL is like https://console.example.com. Only loopback may use http."
        )
    # Any other token is meant for another service, and is not sent.
    if not re.fullmatch(r"prm_[0-9a-f]+", token):
        raise UsageError(f"PRATIQUE_TOKEN must be a token of that console. {_HOW_TO_GET_A_TOKEN}")
    return RemoteApprover(url, token)


def _path(approval_id: str) -> str:
    if not re.fullmatch("[0-9a-f]+", approval_id):
        raise approvals.no_such_approval(approval_id)
    return f"/{approval_id}"
