"""Starts the processes of one run on loopback: stubs, pratique with everything on, and peers."""

import asyncio
import contextlib
import json
import socket
import subprocess
import sys
import tempfile
from functools import cached_property
from pathlib import Path

import psutil

from benchmarks.load import Target
from fixtures.provider import Provider
from tests.harness.processes import PRATIQUE, Served, environment, free_port, run
from tests.harness.waiting import eventually

HERE = Path(__file__).parent
STUB = [sys.executable, str(HERE / "stub.py")]
CALLERS = 32


def family(pid):
    process = psutil.Process(pid)
    return [process, *process.children(recursive=True)]


def cpu_seconds(pid):
    return sum(sum(process.cpu_times()[:2]) for process in family(pid))


def rss_mb(pid):
    return sum(process.memory_info().rss for process in family(pid)) / 1e6


class Stage(contextlib.AsyncExitStack):
    async def __aenter__(self):
        await super().__aenter__()
        self.folder = Path(
            self.enter_context(tempfile.TemporaryDirectory(prefix="pratique-benchmark-"))
        )
        self.provider = self.enter_context(Provider("RS256"))
        return self

    async def start(self, command, port, env=None):
        """Its process id, once it accepts connections."""
        log = self.enter_context((self.folder / f"{port}.log").open("w+"))
        process = subprocess.Popen(
            command, env=environment(env), cwd=self.folder, stdout=log, stderr=log
        )
        self.callback(_end, process)

        def accepts():
            assert process.poll() is None, Path(log.name).read_text()[-3000:]
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        await eventually(accepts, patience=180)
        return process.pid

    async def stub(self, tools=20):
        port = free_port()
        await self.start([*STUB, str(port), str(tools)], port)
        return f"http://127.0.0.1:{port}/mcp"

    def exchanged(self, url):
        """An upstream's settings, with a token exchanged for each caller."""
        provider = self.provider
        client = {
            "token_url": provider.token_url,
            "client_id": "pratique",
            "client_secret": provider.client_secret,
        }
        credential = {"type": "exchange", **client, "audience": "stub"}
        return {
            "url": url,
            "credential": credential,
            "survey_credential": {"type": "static", "headers": {"x": "y"}},
        }

    async def workspace(self, upstreams, tenants=10, **settings):
        """Upstreams with the same settings are approved once, and their pins copied."""
        root = Path(tempfile.mkdtemp(dir=self.folder))
        (await run(*PRATIQUE, "init", root)).succeeded()
        (root / "policies/data.yaml").unlink()
        (root / "policies/main_test.rego").unlink()
        (root / "policies/main.rego").write_text((HERE / "policy.rego").read_text())
        data = {
            "groups": {"engineering": ["developer"], "support": ["reader"]},
            "roles": {
                "developer": {"upstreams": list(upstreams), "effects": ["read", "write"]},
                "reader": {"upstreams": list(upstreams), "effects": ["read"]},
            },
            "suspended": {f"tenant-{number}": True for number in range(tenants)},
        }
        (root / "policies/data.json").write_text(json.dumps(data))
        auth = {
            "issuers": [{"issuer": self.provider.url, "tenant_claim": "org", "audiences": ["gate"]}]
        }
        (root / "pratique.yaml").write_text(
            json.dumps({"version": 1, "auth": auth, "upstreams": upstreams, **settings})
        )
        approved = {}
        for name, upstream in upstreams.items():
            if first := approved.get(str(upstream)):
                (root / f"registry/{name}.json").write_bytes(
                    (root / f"registry/{first}.json").read_bytes()
                )
            else:
                (await run(*PRATIQUE, "approve", name, "--yes", cwd=root)).succeeded()
                approved[str(upstream)] = name
        return root

    async def without_history(self, stub, source):
        """A workspace in which no tool has a label, for the version of pratique in `source`."""
        schema = json.loads((source / "workspace/pratique.schema.json").read_text())
        infers_labels = "containment" in schema["properties"]
        settings = {"containment": "off"} if infers_labels else {}
        root = await self.workspace({"stub": self.exchanged(stub)}, **settings)
        registry = json.loads((root / "registry/stub.json").read_text())
        for pin in registry["pins"]:
            pin["labels"] = []
            pin.pop("labels_approved", None)
            if infers_labels and pin["kind"] == "tool":
                pin["labels_approved"] = True
        (root / "registry/stub.json").write_text(json.dumps(registry))
        # An older version can't open the store that this one made while it approved the upstream.
        (root / ".pratique").rename(root / "unused")
        return root

    async def serve(self, workspace):
        return await self.enter_async_context(Served(workspace))

    def target(self, served, route, **fields):
        return Target(f"{served.url}/mcp/{route}".removesuffix("/"), tokens=self.tokens, **fields)

    @cached_property
    def tokens(self):
        claims = {"org": "north", "groups": ["engineering", "support"], "scope": "mcp openid"}
        return [
            self.provider.token(f"caller-{number}", "gate", **claims) for number in range(CALLERS)
        ]


def _end(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        for member in family(process.pid):
            member.kill()
    process.wait()


async def settle():
    await asyncio.sleep(0.2)
