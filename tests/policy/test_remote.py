import asyncio
import subprocess
from decimal import Decimal

import pytest

from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import dumps, loads
from pratique.net.http import HttpClient, Unreachable
from pratique.policy.binary import find_opa
from pratique.workspace.problems import BrokenWorkspace
from tests.harness.processes import free_port
from tests.policy.asking import INQUIRY, policies, tool

TOKEN = "opa-token-s3"


class OrganisationsOpa:
    def __init__(self, program, folder):
        self.url = f"http://127.0.0.1:{free_port()}"
        (folder / "authz.rego").write_text(
            f'package system.authz\nallow := input.identity == "{TOKEN}"\n'
        )
        (folder / "token").write_text(TOKEN)
        self.settings = {"url": self.url, "token": "${file:token}"}
        self.http = HttpClient()
        self.command = [program, "run", "--server", "--skip-version-check", f"--addr={self.url}"]
        self.command += ["--authentication=token", "--authorization=basic", folder / "authz.rego"]

    async def start(self):
        self._process = subprocess.Popen(self.command, stderr=subprocess.DEVNULL)
        while self._process.poll() is None:
            try:
                return await self.request("GET", "/health")
            except Unreachable:
                await asyncio.sleep(0.01)
        raise RuntimeError("OPA did not start")

    def stop(self):
        self._process.kill()
        self._process.wait()

    async def request(self, method, path):
        return await self.http.fetch(
            method, self.url + path, headers={"authorization": f"Bearer {TOKEN}"}
        )


@pytest.fixture
async def opa(tmp_path):
    server = OrganisationsOpa(await find_opa(), tmp_path)
    await server.start()
    yield server
    server.stop()
    await server.http.close()


def limited_to(limit):
    """The main module needs a function that is loaded after it."""
    rules = (
        "import data.lib\nallow if lib.within(input.arguments.n)\nhide if "
        "input.target.name == data.secret"
    )
    library = "# A comment.\npackage lib\nwithin(n) if n <= data.limit"
    return policies(rules, {"limit": limit, "secret": "b"}, **{"lib/my limits": library})


async def allows(engine, number):
    return (await engine.decide(INQUIRY, tool("a"), {"n": number})).allow


async def test_two_releases_coexist_with_exact_data(serve, opa):
    old = await serve(limited_to(Decimal("1.00000000000000000001")), **opa.settings)
    new = await serve(limited_to(5), **opa.settings)
    assert await allows(old, Decimal("1.00000000000000000001"))
    assert not await allows(old, Decimal("1.00000000000000000002"))
    assert await allows(new, 5)
    assert await new.hidden(INQUIRY, [tool("a"), tool("b")]) == {1}


async def test_a_server_that_is_down_refuses_and_is_reloaded_when_it_returns(serve, opa):
    engine = await serve(limited_to(5), **opa.settings)
    opa.stop()
    with pytest.raises(Refusal) as raised:
        await allows(engine, 1)
    assert raised.value.type is RefusalType.POLICY_UNAVAILABLE

    await opa.start()
    assert await asyncio.gather(allows(engine, 1), allows(engine, 6)) == [True, False]


async def test_the_proxy_starts_during_an_outage_and_recovers_without_traffic(
    serve, opa, monkeypatch
):
    monkeypatch.setattr("pratique.policy.remote.PROBE_INTERVAL", 0.01)
    opa.stop()
    engine = await serve(limited_to(5), **opa.settings)
    assert not engine.healthy()
    await opa.start()
    while not engine.healthy():
        await asyncio.sleep(0.01)
    assert await allows(engine, 1)


async def test_a_server_cannot_answer_from_part_of_a_release(serve, opa):
    rules = policies(
        "allow := true",
        extra='package pratique\ndeny contains "no" if data.closed',
        data={"closed": True},
    )
    engine = await serve(rules, **opa.settings)
    listed = loads((await opa.request("GET", "/v1/policies")).body)["result"]
    [module] = [entry["id"] for entry in listed if entry["id"].endswith("extra.rego")]

    assert (await opa.request("DELETE", f"/v1/policies/{module}")).status == 400
    assert (await opa.request("DELETE", "/v1/data/pratique_releases")).status == 204
    assert (await engine.decide(INQUIRY, tool("a"), {})).deny == ("no",)


async def test_a_failing_builtin_refuses_there_too(serve, opa):
    engine = await serve(
        policies('allow := true\ndeny contains "x" if to_number(input.arguments.n)'), **opa.settings
    )
    with pytest.raises(Refusal, match=r"in policies/main\.rego") as raised:
        await allows(engine, "x")
    assert raised.value.type is RefusalType.POLICY_ERROR


async def test_a_wrong_or_missing_token_is_named_and_not_quoted(serve, opa):
    with pytest.raises(BrokenWorkspace, match=r"policy\.token") as raised:
        await serve(limited_to(5), url=opa.url, token="wrong-s3")
    assert "s3" not in str(raised.value)
    with pytest.raises(BrokenWorkspace, match="absent"):
        await serve(limited_to(5), url=opa.url, token="${file:absent}")


async def test_unchecked_policies_never_reach_the_server(serve, opa):
    with pytest.raises(BrokenWorkspace, match=r"time\.now_ns"):
        await serve(policies("allow if time.now_ns()"), **opa.settings)
    assert b"pratique" not in (await opa.request("GET", "/v1/data")).body


async def test_files_that_need_each_other_are_named(serve, opa):
    with pytest.raises(BrokenWorkspace, match=r"policies/main\.rego, policies/extra\.rego"):
        await serve(
            policies("allow if b\na := true", extra="package pratique\nb if a"), **opa.settings
        )


@pytest.mark.parametrize("roots", [None, ["company"]])
async def test_a_bundle_must_leave_room_and_opa_says_why(serve, opa, tmp_path, roots):
    bundle = tmp_path / "bundle"
    bundle.mkdir()
    (bundle / "company.rego").write_text("package company\nallow := true\n")
    (bundle / ".manifest").write_bytes(dumps({"roots": roots} if roots else {"revision": "1"}))
    opa.stop()
    opa.command[4:] = [f"--addr={opa.url}", "--bundle", bundle]
    await opa.start()

    if roots:
        assert await allows(await serve(limited_to(5), **opa.settings), 5)
    else:
        with pytest.raises(BrokenWorkspace, match=r"owned by bundle.*leave pratique_releases free"):
            await serve(limited_to(5), **opa.settings)
