"""The Helm chart, and the command that it renders."""

import re
import shutil
import subprocess
from pathlib import Path

import aiohttp
import pytest
from ruamel.yaml import YAML

from tests.harness import programs
from tests.harness.host import Host
from tests.harness.processes import Served, free_port
from tests.harness.wires import HttpWire

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

CHART = Path(__file__).parents[2] / "deploy/helm/pratique"
IMAGE = "--set", "image=registry.example/pratique:1"


def helm(*arguments):
    command = [programs.conda("kubernetes-helm") / "helm", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def rendered(*options):
    done = helm("template", "gate", CHART, *IMAGE, *options)
    assert done.returncode == 0, done.stderr
    return {each["kind"]: each for each in YAML(typ="safe").load_all(done.stdout)}


def test_the_chart_is_clean_and_says_what_it_lacks():
    assert helm("lint", "--strict", CHART, *IMAGE, "--set", "settings=a").returncode == 0
    assert "--set-file settings" in helm("template", "gate", CHART, *IMAGE).stderr


def test_the_network_policy_admits_only_replicas_until_others_are_named():
    [rule] = rendered("--set", "settings=a")["NetworkPolicy"]["spec"]["ingress"]
    assert [list(peer) for peer in rule["from"]] == [["podSelector"]]

    peer = '[{"namespaceSelector": {}}]'
    policy = f'{{"hostsFrom": {peer}, "consoleFrom": {peer}, "egress": [{{"to": {peer}}}]}}'
    options = "--set", "settings=a", "--set-json", f"networkPolicy={policy}"
    spec = rendered(*options)["NetworkPolicy"]["spec"]
    assert [len(rule["from"]) for rule in spec["ingress"]] == [2, 1]
    assert (spec["policyTypes"], len(spec["egress"])) == (["Ingress", "Egress"], 3)


def test_the_manuals_network_values_admit_the_ingress_to_both_ports(tmp_path):
    manual = (CHART.parents[2] / "docs/operations.md").read_text()
    [values] = re.findall(r"```yaml\n(networkPolicy:.*?)```", manual, re.DOTALL)
    (tmp_path / "network.yaml").write_text(values)

    objects = rendered("--set", "settings=a", "--values", tmp_path / "network.yaml")

    rules = objects["NetworkPolicy"]["spec"]["ingress"]
    assert ["namespaceSelector" in rule["from"][-1] for rule in rules] == [True, True]


async def test_the_rendered_command_serves_a_published_release(
    proxy, calendar, postgresql, tmp_path, monkeypatch
):
    monkeypatch.setenv("STORE_URL", postgresql.new_database())
    monkeypatch.setenv("PRATIQUE_RELEASE_KEY", str(tmp_path / "release.pem"))
    key = (await proxy.cli("release", "keygen", tmp_path / "release.pem")).succeeded().stdout
    port = free_port()
    await proxy.configure(
        store={"url": "${env:STORE_URL}"},
        auth={"tokens": True},
        public_url=f"http://127.0.0.1:{port}",
        releases={"trusted_keys": [key.strip()]},
    )
    await proxy.change("calendar", shared=True)
    (await proxy.cli("approve", "--yes")).succeeded()
    release = (await proxy.cli("release", "create")).succeeded().stdout.strip()
    (await proxy.cli("release", "publish", release)).succeeded()
    token = (await proxy.cli("token", "issue", "agent")).succeeded().stdout.strip()

    # The pod's files, under a folder that stands for its root.
    objects, pod = rendered("--set-file", f"settings={proxy.root}/pratique.yaml"), tmp_path / "pod"
    [container] = objects["Deployment"]["spec"]["template"]["spec"]["containers"]
    env = {each["name"]: f"{pod}{each['value']}" for each in container["env"] if "value" in each}
    workspace, keys = Path(env["PRATIQUE_WORKSPACE"]), Path(env["PRATIQUE_KEYS"])
    workspace.mkdir(parents=True), keys.parent.mkdir()
    (workspace / "pratique.yaml").write_text(objects["ConfigMap"]["data"]["pratique.yaml"])
    shutil.copy(proxy.root / ".pratique/keys.json", keys).chmod(0o440)
    words = " ".join(container["args"]).replace("8750", str(port)).replace("8751", "0")
    verb, *options = words.replace("$(POD_IP)", "0.0.0.0").replace("0.0.0.0", "127.0.0.1").split()

    async with Served(tmp_path, *options, "--linger=0", env=env) as served:
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            url = served.url + container[probe]["httpGet"]["path"]
            async with aiohttp.request("GET", url, headers={"host": "10.1.2.3:8750"}) as answer:
                assert answer.status == 200, probe
        host = await Host(HttpWire(f"{served.url}/mcp/calendar"), token=token).open()
        assert (verb, (await host.call("echo", text="hello")).text) == ("serve", "hello")
        await host.close()
