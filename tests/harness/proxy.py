"""The real proxy on a workspace of its own."""

import asyncio
import contextlib
import io

import aiohttp
from ruamel.yaml import YAML

from fixtures.upstream import STATELESS
from pratique.approvals.authority import Person
from pratique.console import passes
from pratique.core.descriptors import Effect
from pratique.evidence import queries
from pratique.manage.access import approvals
from pratique.manage.review.approve import admit, propose
from pratique.manage.review.proposal import Selection
from pratique.manage.review.withdrawal import reject, revoke
from pratique.server.listeners import serving
from pratique.workspace.edit import create_workspace
from pratique.workspace.load import load_release
from tests.harness.delegator import Delegator
from tests.harness.host import Host
from tests.harness.processes import PRATIQUE, Served, environment, forked
from tests.harness.waiting import eventually
from tests.harness.wires import HttpWire, StdioWire

APPROVER = "maintainer"


class Proxy:
    """The server starts when it is first needed.

    In every verb that takes settings, None removes one.
    """

    def __init__(self, root):
        self.workspace = create_workspace(root)
        self.root = self.workspace.root
        self.settings = {"version": 1, "upstreams": {}, "approvals": {"wait": "0s"}}
        self.server = None
        """What `serving` gave, while the server runs in this process."""
        self.served = None
        """The newest `pratique serve` process."""
        self._provider = None
        self._running = contextlib.AsyncExitStack()
        self._others = contextlib.AsyncExitStack()
        self._plain_hosts = {}

    async def start(self, **options):
        if self.server is None:
            options = {"bind": "127.0.0.1", "port": 0, "admin_port": 0, **options}
            self.server = await self._running.enter_async_context(
                serving(self.workspace, **options)
            )
        return self.server

    async def stop(self):
        self.server = None
        await self._running.aclose()

    async def restart(self):
        """On the same port, so that hosts and tokens still fit."""
        port = int(self.server.url.rpartition(":")[2])
        await self.stop()
        return await self.start(port=port)

    async def aclose(self):
        try:
            await self._others.aclose()
        finally:
            await self.stop()

    async def serve(self, *arguments, env=None):
        """Run `pratique serve`. While it lives, new hosts go to it."""
        self.served = await self._others.enter_async_context(Served(self.root, *arguments, env=env))
        self._others.callback(
            lambda served: print(served.output, end=""), self.served
        )  # Shown if the test fails.
        return self.served

    async def cli(self, *arguments, **options):
        """Run a command in the workspace. It takes `input`, `env` and `cwd`."""
        return await forked(*arguments, **{"cwd": self.root, **options})

    async def url(self, name=None):
        """Of one upstream's route, or of `/mcp`."""
        lives = self.served is not None and self.served.process.returncode is None
        base = self.served.url if lives else (await self.start()).url
        return base + self._route(name)

    def _route(self, name):
        protocol = self.settings["upstreams"].get(name, {}).get("protocol", "mcp")
        return f"/{protocol}/{name or ''}".removesuffix("/")

    async def services(self):
        return (await self.start()).runtime.services

    async def add(self, name, upstream=None, *, approve=False, **settings):
        """Add a fixture upstream, or any other by its `command` or `url`."""
        self.settings["upstreams"][name] = {**(upstream.settings if upstream else {}), **settings}
        await self.configure()
        if approve:
            await self.approve(name)
        return upstream

    async def change(self, name, **settings):
        self.settings["upstreams"][name] = _merged(self.settings["upstreams"][name], settings)
        await self.configure()

    async def configure(self, **settings):
        """Change top-level settings. To try broken ones, use `write` and `reload`."""
        self.settings = _merged(self.settings, settings)
        text = io.StringIO()
        yaml = YAML(typ="safe")
        yaml.default_flow_style = False
        yaml.representer.ignore_aliases = lambda _: True
        yaml.dump(self.settings, text)
        self.write("pratique.yaml", text.getvalue())
        await self._apply()

    async def policy(self, rules, file="extra.rego"):
        """Put rules beside the starter policy, or in its place with `file="main.rego"`.

        `package` is optional.
        """
        self.write(
            f"policies/{file}", rules if "package " in rules else f"package pratique\n\n{rules}\n"
        )
        await self._apply()

    def write(self, path, content):
        """Replace a file of the workspace in one step."""
        draft = self.root.parent / f"{self.root.name}.draft"
        draft.write_bytes(content if isinstance(content, bytes) else content.encode())
        draft.replace(self.root / path)

    async def reload(self):
        return self.server and await self.server.runtime.reload()

    async def _apply(self):
        """A mistake in set-up must fail a test, and not leave the last good release serving."""
        load_release(self.workspace)
        await self.reload()

    async def trust(self, provider, **issuer):
        """Require tokens, and accept this provider's."""
        self._provider = provider
        issuers = self.settings.get("auth", {}).get("issuers", [])
        await self.configure(auth={"issuers": [*issuers, {"issuer": provider.url, **issuer}]})

    async def token(self, name, /, subject="alice", **claims):
        """A token for one route, from the provider that was trusted last."""
        public = self.settings.get("public_url")
        audience = public + self._route(name) if public else await self.url(name)
        return self._provider.token(subject, audience, **claims)

    async def approve(self, name, *descriptors, effect=None, labels=()):
        """Approve these descriptors, or all that wait."""

        async def approve(services, name, descriptors, by):
            selection = Selection(descriptors, effect and Effect(effect), labels or ())
            return await admit(services, await propose(services, name, selection), by)

        return await self._manage(approve, name, descriptors)

    async def reject(self, name, *descriptors):
        return await self._manage(reject, name, descriptors)

    async def revoke(self, name, *descriptors):
        return await self._manage(revoke, name, descriptors)

    async def _manage(self, act, name, descriptors, **options):
        """It reloads as soon as the registry is written, which spares each test the wait for the
        server's own look.
        """
        file = self.workspace.registry / f"{name}.json"
        before = file.exists() and file.stat().st_ino
        acting = asyncio.ensure_future(
            act(await self.services(), name, descriptors, by=APPROVER, **options)
        )
        try:
            while not acting.done() and before == (file.exists() and file.stat().st_ino):
                await asyncio.wait([acting], timeout=0.005)
            await self.reload()
            return await acting
        finally:
            acting.cancel()

    async def grant(self, approval_id, seconds=None):
        """As whoever holds the workspace."""
        services = await self.services()
        await approvals.grant(services, approval_id, Person(APPROVER), seconds)

    async def console_link(self):
        return await passes.new_link(await self.services(), self.server.admin_url)

    async def api(self, path, body=None, *, role="MAINTAINER", headers=None):
        """The status and the answer of the management API. With a `body` it is a POST."""
        token = await passes.issue(await self.services(), "token", {"name": APPROVER, "role": role})
        url, headers = (
            f"{self.server.admin_url}/api/v1{path}",
            {"authorization": f"Bearer {token}", **(headers or {})},
        )
        async with aiohttp.request(
            "GET" if body is None else "POST", url, json=body, headers=headers
        ) as answer:
            return answer.status, await (
                answer.text() if "/export" in path else answer.json(content_type=None)
            )

    async def pending(self):
        """Wait until a call is held, and return its approval's id."""
        approvals = (await self.services()).approvals
        return (await eventually(lambda: approvals.listed("pending"), "a pending approval"))[-1].id

    async def findings(self, name=None):
        """What waits for review, as sorted `kind:name` strings such as "tool:echo"."""
        waiting = await (await self.services()).findings.waiting(name)
        return sorted(f"{finding.descriptor.kind}:{finding.descriptor.name}" for finding in waiting)

    async def records(self, *, loads=False, **wanted):
        """The evidence as JSON, oldest first.

        It takes `kind`, `outcome`, `upstream`, `subject` and `target`. The acts that record a
        server's loading of a release are left out unless `loads` is true.
        """
        found = await queries.newest(
            (await self.services()).store, queries.Filter(**wanted), queries.MAX_PAGE
        )
        records = [record.to_json() for record in reversed(found)]
        return [each for each in records if loads or each.get("act") != "load-release"]

    async def recorded(self, **wanted):
        """Wait until there is such a record, and return the newest."""
        return (await eventually(lambda: self.records(**wanted), f"a record with {wanted}"))[-1]

    async def host(
        self,
        name,
        revision=STATELESS,
        *,
        over="http",
        initialize=True,
        cwd=None,
        env=None,
        **options,
    ):
        """A raw host for one upstream, or for all of them if `name` is None.

        `cwd` and `env` are for stdio.
        """
        if over == "stdio":
            command = [*PRATIQUE, "stdio", *([name] if name else []), "--workspace", str(self.root)]
            wire = StdioWire(command, cwd=cwd or self.root.parent, env=environment(env))
        else:
            wire = HttpWire(await self.url(name))
        host = await Host(wire, revision, **options).open(initialize=initialize)
        self._others.push_async_callback(host.close)
        return host

    async def delegator(self, name, binding="JSONRPC", subject="alice", *, version="1.0", **claims):
        """A raw A2A host. It has a token once a provider is trusted."""
        token = self._provider and await self.token(name, subject, **claims)
        return Delegator(await self.url(name), binding, token=token, version=version)

    async def tool_names(self, name):
        return await (await self._plain_host(name)).tool_names()

    async def call(self, name, tool, /, **arguments):
        """As a stateless host with no capabilities. It is "alice" once a provider is trusted."""
        return await (await self._plain_host(name)).call(tool, **arguments)

    async def _plain_host(self, name):
        key = await self.url(name), self._provider
        if key not in self._plain_hosts:
            self._plain_hosts[key] = await self.host(
                name, token=self._provider and await self.token(name)
            )
        return self._plain_hosts[key]


def _merged(settings, changes):
    return {name: value for name, value in {**settings, **changes}.items() if value is not None}
