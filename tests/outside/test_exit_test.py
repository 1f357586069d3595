"""`compare` and `upgrade` with real servers and real package managers."""

import subprocess

import pytest

from tests.cli.conftest import home  # noqa: F401
from tests.outside.test_pinned_packages import notes  # noqa: F401
from tests.outside.test_real_servers import command_of

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


async def test_two_starts_of_the_git_server_are_alike(proxy, tmp_path):
    repository = tmp_path / "app"
    git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    repository.mkdir()
    (repository / "a.txt").write_text("one\n")
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "Begin"]):
        subprocess.run([*git, *words], check=True)
    (repository / "a.txt").write_text("two\n")
    await proxy.add("git", command=command_of("git", tmp_path), approve=True)
    for tool, arguments in {
        "git_status": {},
        "git_log": {"max_count": 5},
        "git_show": {"revision": "HEAD"},
        "git_diff_unstaged": {},
        "git_branch": {"branch_type": "local"},
    }.items():
        reply = await proxy.call("git", tool, repo_path=str(repository), **arguments)
        assert not reply.result.get("isError"), reply.text
    await proxy.stop()
    (await proxy.cli("corpus", "draft", "git")).succeeded()
    (await proxy.cli("corpus", "lock", "git", "--yes")).succeeded()

    report = (await proxy.cli("compare", "git", "git", "--json")).json

    assert [call["differences"] for call in report["calls"]] == [[]] * 5
    assert report["ok"] and report["descriptors"] == []


async def test_upgrade_catches_a_version_that_only_behaves_otherwise(notes, proxy):  # noqa: F811
    await notes.approve()
    await notes.call(text="kept")
    await proxy.stop()
    (proxy.root / "corpus").mkdir()
    proxy.write("corpus/notes.yaml", "version: 1\ncalls: [{tool: note}]\n")
    (await proxy.cli("corpus", "lock", "notes", "--yes")).succeeded()
    files = [proxy.root / "pratique.yaml", proxy.root / "registry/notes.json"]
    before = [file.read_text() for file in files]
    notes.publish("altered", version="1.1.0")

    caught = await proxy.cli("upgrade", "notes", "--yes")

    assert caught.status == 1 and "did not pass the corpus" in caught.stderr
    assert '"honest 1.0.0 kept"' in caught.stdout and '"altered 1.0.0 kept"' in caught.stdout
    assert [file.read_text() for file in files] == before

    notes.publish("honest", version="1.2.0")
    assert "1 same" in (await proxy.cli("upgrade", "notes", "--yes")).succeeded().stdout
    assert "1.2.0" in files[0].read_text()

    (proxy.root / "corpus/notes.yaml").unlink()
    older = "upgrade", "notes", "--to", "1.1.0", "--yes"
    assert "corpus/notes.yaml: is missing" in (await proxy.cli(*older)).stderr
    (await proxy.cli(*older, "--no-compare")).succeeded()
    assert (await notes.call()).text == "altered 1.0.0 kept"
