"""The story that `scripts/demo` runs in a temporary folder. Every step checks what it claims."""

import asyncio
import contextlib
import os
import shlex
import subprocess
import tempfile
import textwrap
from pathlib import Path

import httpx
import httpx2
import mcp
from a2a.client import ClientConfig, create_client
from a2a.types import GetTaskRequest, Message, Part, Role, SendMessageRequest, TaskState
from a2a.utils.errors import TaskNotFoundError
from mcp.client.streamable_http import streamable_http_client
from rich.console import Console

from fixtures.agent import Agent
from fixtures.provider import Provider
from fixtures.upstream import Upstream
from tests.harness.processes import PRATIQUE, Served, run
from tests.harness.programs import install_python
from tests.harness.waiting import eventually

POLICY = """package pratique

deny contains "commits go to feature branches only" if {
	input.target.name == "git_checkout"
	not startswith(object.get(input.arguments, "branch_name", ""), "feature/")
}
"""

console = Console(highlight=False, markup=False, soft_wrap=True)


def tell(text):
    console.print(f"\n{text}", style="bold cyan")


def show(text, style=""):
    console.print(textwrap.indent(text.strip("\n"), "    "), style=style)


def expect(holds, claim):
    if not holds:
        raise SystemExit(f"The demo failed. It expected that {claim}.")
    console.print(f"  ✓ {claim}", style="green")


async def collected(events):
    return [event async for event in events]


class Demo:
    def __init__(self, folder, provider):
        self.folder = folder
        self.workspace = folder / "gate"
        self.repository = folder / "app"
        self.provider = provider
        self.url = None

    async def pratique(self, *arguments, status=0, last=None):
        console.print(
            f"  $ pratique {shlex.join(map(str, arguments))}".replace(f"{self.folder}/", ""),
            style="bold",
        )
        done = await run(*PRATIQUE, "--workspace", self.workspace, *arguments)
        lines = done.stdout.replace(f"{self.folder}/", "").strip().splitlines()
        show("\n".join(lines[-last:] if last else lines))
        if done.status != status:
            raise SystemExit(
                f"The demo failed. That command exited with {done.status}:\n{done.output}"
            )
        return done

    @contextlib.asynccontextmanager
    async def client(self, name):
        """The official SDK's client, signed in as Alice."""
        url = f"{self.url}/mcp/{name}"
        self.token = self.provider.token("alice", url)
        async with (
            httpx2.AsyncClient(
                headers={"authorization": f"Bearer {self.token}"}, timeout=120
            ) as http,
            mcp.Client(streamable_http_client(url, http_client=http)) as client,
        ):
            yield client

    async def call(self, name, tool, **arguments):
        """The type of the refusal, or None."""
        async with self.client(name) as client:
            result = await client.call_tool(tool, arguments)
        refusal = (result.meta or {}).get("pratique/refusal", {}).get("type")
        console.print(f"  > {tool}", style="bold")
        show(
            "\n".join(result.content[0].text.splitlines()[:3]), "yellow" if result.is_error else ""
        )
        return refusal or ("failed" if result.is_error else None)

    async def git(self, tool, **arguments):
        return await self.call("git", tool, repo_path=str(self.repository), **arguments)

    async def git_tools(self):
        async with self.client("git") as client:
            return {tool.name for tool in (await client.list_tools()).tools}

    def install_git_server(self, version):
        install_python(self.folder / "server", f"mcp-server-git=={version}")

    def serve(self):
        return Served(self.workspace, env={"EXCHANGE_SECRET": self.provider.client_secret})

    async def set_up(self):
        tell(
            "1. Add the real mcp-server-git 2026.8.18 to a new workspace, "
            "and approve what it offers"
        )
        self.install_git_server("2026.8.18")
        subprocess.run(
            ["git", "init", "--quiet", "--initial-branch=main", self.repository], check=True
        )
        author = [
            "-c",
            "user.name=demo",
            "-c",
            "user.email=demo@example.com",
            "-c",
            "commit.gpgsign=false",
        ]
        subprocess.run(
            ["git", *author, "commit", "-qm", "Begin", "--allow-empty"],
            cwd=self.repository,
            check=True,
        )
        await self.pratique("init", last=5)
        await self.pratique(
            "add", "git", "--", self.folder / "server/bin/mcp-server-git", "-r", self.repository
        )
        await self.pratique("approve", "git", "--yes", last=10)
        (self.workspace / "policies/branches.rego").write_text(POLICY)
        self.configure(f"auth:\n  issuers:\n    - issuer: {self.provider.url}\n")

    def configure(self, text):
        with (self.workspace / "pratique.yaml").open("a") as settings:
            settings.write(text)

    def add_upstream(self, text):
        settings = self.workspace / "pratique.yaml"
        entry = textwrap.indent(textwrap.dedent(text).strip(), "  ")
        settings.write_text(settings.read_text().replace("\nauth:\n", f"\n{entry}\nauth:\n"))
        show(entry, "dim")

    async def calls_and_policy(self):
        tell("2. A host calls it through the proxy, with the official SDK client and a token")
        expect(await self.git("git_status") is None, "an approved call succeeds")
        tell("3. Rego decides every call")
        show(POLICY.expandtabs(4), "dim")
        expect(
            await self.git("git_checkout", branch_name="main") == "denied", "this call is denied"
        )
        return await self.git_tools()

    async def upgrade(self, approved):
        hidden = approved - await self.git_tools()
        expect(
            hidden == {"git_show", "git_add"},
            f"exactly git_show and git_add, of {len(approved)}, are hidden",
        )
        expect(await self.git("git_show", revision="HEAD") == "quarantined", "they are quarantined")
        expect(await self.git("git_status") is None, "the rest still work")
        tell("5. A maintainer sees why, and approves")
        shown = await self.pratique("review", "git", status=1)
        expect("minItems" in shown.stdout, "the review shows what changed")
        await self.pratique("approve", "git", "--yes", last=1)
        expect(await self.git_tools() == approved, "all tools are listed again")
        expect(await self.git("git_show", revision="HEAD") is None, "git_show works again")

    async def exchange(self):
        tell("6. An HTTP upstream gets a token for its own audience, and never the host's")
        provider = self.provider
        async with Upstream(
            token=lambda token: provider.verify(token, "calendar-service")
        ) as calendar:
            (self.workspace / ".pratique/survey.token").write_text(
                provider.token("surveyor", "calendar-service")
            )
            self.add_upstream(f"""
                calendar:
                  url: {calendar.url}
                  credential:
                    type: exchange
                    token_url: {provider.token_url}
                    client_id: pratique
                    client_secret: ${{env:EXCHANGE_SECRET}}
                    audience: calendar-service
                  survey_credential:
                    type: static
                    headers:
                      authorization: Bearer ${{file:.pratique/survey.token}}
                """)
            await self.pratique("approve", "calendar", "--yes", last=1)
            expect(
                await self.call("calendar", "create_event", title="Lunch") is None,
                "the call succeeds",
            )
            [call] = await eventually(lambda: calendar.calls)
        claims = provider.verify(call.token, "calendar-service")
        expect(
            call.token != self.token,
            f"it arrived with another token: sub {claims['sub']}, aud {claims['aud']}",
        )

    async def delegate(self):
        tell("7. Alice delegates a task with the A2A SDK's client. Containment asks a person first")
        async with Agent() as planner:
            await self.pratique("add", "planner", "--url", planner.url, "--a2a", last=1)
            await self.pratique("approve", "planner", "--yes", last=1)
            asked = Message(
                message_id="trip-1", role=Role.ROLE_USER, parts=[Part(text="Plan a day in Lisbon")]
            )
            async with self.agent_client("alice") as alice, self.agent_client("bob") as bob:
                events = alice.send_message(SendMessageRequest(message=asked))
                [first, *_], _ = await asyncio.gather(collected(events), self.grant_what_waits())
                task = await alice.get_task(GetTaskRequest(id=first.task.id))
                expect(task.status.state == TaskState.TASK_STATE_COMPLETED, "the task is completed")
                [answer] = await asyncio.gather(
                    bob.get_task(GetTaskRequest(id=task.id)), return_exceptions=True
                )
                expect(isinstance(answer, TaskNotFoundError), "for Bob there is no such task")
        story = await self.pratique("log", "--kind", "task")
        expect("TASK_STATE_COMPLETED" in story.stdout, "the evidence follows the task to its end")

    async def grant_what_waits(self):
        async def waiting():
            listing = "--workspace", self.workspace, "approvals", "list", "--json"
            return (await run(*PRATIQUE, *listing)).json["approvals"]

        [held] = await eventually(waiting, "a held call")
        expect("private data" in held["confirm"][0], f"it waits, because {held['confirm'][0]}")
        await self.pratique("approvals", "grant", held["id"], "--yes", last=1)

    @contextlib.asynccontextmanager
    async def agent_client(self, person):
        url = f"{self.url}/a2a/planner"
        async with httpx.AsyncClient(
            headers={"authorization": f"Bearer {self.provider.token(person, url)}"}, timeout=120
        ) as http:
            yield await create_client(url, ClientConfig(httpx_client=http))

    async def evidence(self):
        tell("Finally, all of it is on record")
        await self.pratique("log", last=12)
        await self.pratique("log", "verify")


async def main():
    with tempfile.TemporaryDirectory(prefix="pratique-demo-") as folder, Provider() as provider:
        demo = Demo(Path(os.path.realpath(folder)), provider)
        await demo.set_up()
        async with demo.serve() as served:
            demo.url = served.url
            approved = await demo.calls_and_policy()
        tell("4. Overnight, the server is upgraded in place to 2026.10.10. Its command is the same")
        demo.install_git_server("2026.10.10")
        async with demo.serve() as served:
            demo.url = served.url
            await demo.upgrade(approved)
            await demo.exchange()
            await demo.delegate()
        await demo.evidence()


if __name__ == "__main__":
    asyncio.run(main())
