import tarfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hatchling.builders.sdist import SdistBuilder
from hatchling.builders.wheel import WheelBuilder

from pratique.workspace.edit import add_upstream, anchor, create_workspace, remove_upstream
from pratique.workspace.load import load_release, load_settings
from pratique.workspace.problems import BrokenWorkspace

CHECKOUT = Path(__file__).parents[2]


def contents(root):
    return {
        str(file.relative_to(root)): file.read_bytes() for file in root.rglob("*") if file.is_file()
    }


def test_new_workspace_loads_and_has_the_checkouts_policies(tmp_path):
    workspace = create_workspace(tmp_path / "new" / "gate")

    assert "policies/main.rego" in load_release(workspace).policies.modules
    assert contents(workspace.policies) == contents(CHECKOUT / "policies")
    assert workspace.registry.is_dir()


def test_creating_again_neither_overwrites_nor_widens_a_policy(folder):
    (folder.policies / "main.rego").rename(folder.policies / "strict.rego")
    before = contents(folder.root)
    create_workspace(folder.root)
    assert contents(folder.root) == before


@pytest.mark.slow
def test_starter_policies_ship_in_a_wheel_built_from_the_sdist(tmp_path):
    [sdist] = SdistBuilder(str(CHECKOUT)).build(directory=str(tmp_path))
    with tarfile.open(sdist) as archive:
        archive.extractall(tmp_path / "source")
    [source] = (tmp_path / "source").iterdir()
    [wheel] = WheelBuilder(str(source)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "wheel")

    assert contents(tmp_path / "wheel/pratique/starter_policies") == contents(CHECKOUT / "policies")
    assert (tmp_path / "wheel/pratique/workspace/edit.py").is_file()


@pytest.mark.parametrize(("mark", "line_end"), [("", "\n"), ("\ufeff", "\r\n"), ("", "\r")])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("version: 1", "version: 1\nupstreams:\n  new:\n    command: [b]\n"),
        ("version: 1\n...\n", "version: 1\nupstreams:\n  new:\n    command: [b]\n...\n"),
        (
            "version: 1\nupstreams:  # é\n# end\n",
            "version: 1\nupstreams:  # é\n  new:\n    command: [b]\n# end\n",
        ),
        (
            "upstreams: {}  # é\nversion: 1\n",
            "upstreams:  # é\n  new:\n    command: [b]\nversion: 1\n",
        ),
        (
            "upstreams:\n    a:   # one\n        url: 'http://a'  # two\n\n# three\nversion:   1\n",
            "upstreams:\n    a:   # one\n        url: "
            "'http://a'  # two\n    new:\n      command: [b]\n"
            "\n# three\nversion:   1\n",
        ),
        ('{"version": 1}', '{"upstreams": {"new": {"command": ["b"]}}, "version": 1}'),
        (
            "version: 1\nupstreams: {a: {command: [a]}}\n",
            'version: 1\nupstreams: {"new": {"command": ["b"]}, a: {command: [a]}}\n',
        ),
    ],
)
def test_adding_keeps_comments_layout_and_line_ends(folder, before, after, mark, line_end):
    folder.settings_file.write_text(mark + before, newline=line_end)
    add_upstream(folder, "new", {"command": ["b"]})
    expected = after.replace("\n", line_end) if "\n" in before else after
    assert folder.settings_file.read_bytes().decode() == mark + expected


def test_awkward_words_stay_text(folder):
    words = [
        "a",
        "null",
        "",
        "1.10",
        "x: y",
        "#z",
        "a\n  shared: true",
        "*a",
        "'\"",
        "${env:A}",
        "é😀\x1b\x85",
        "a,b",
        "?",
    ]
    add_upstream(
        folder, "007", {"command": words, "env": dict(zip("ABCDEFGHIJKLM", words, strict=True))}
    )

    added = load_settings(folder).upstreams["007"]
    assert list(added.command) == list(added.env.values()) == words


@pytest.mark.parametrize(
    ("name", "fields", "cause"),
    [
        ("git", {"command": ["a"]}, "already has an upstream"),
        ("GIT", {"command": ["a"]}, "only by case"),
        ("a: b", {"command": ["a"]}, "not a valid name"),
        ("a", {"url": "example.com"}, "is unchanged: upstreams.a.url must be a URL"),
        ("a", {"comand": ["a"]}, 'Did you mean "command"'),
    ],
)
def test_refused_entry_changes_nothing(folder, name, fields, cause):
    before = folder.settings_file.read_bytes()
    with pytest.raises(BrokenWorkspace, match=cause):
        add_upstream(folder, name, fields)
    assert folder.settings_file.read_bytes() == before


def test_adding_keeps_a_link_and_its_permissions(folder, tmp_path):
    real = folder.settings_file.rename(tmp_path / "real.yaml")
    real.chmod(0o600)
    folder.settings_file.symlink_to(real)

    add_upstream(folder, "new", {"command": ["b"]})

    assert "new:" in real.read_text()
    assert real.stat().st_mode & 0o777 == 0o600


def test_additions_at_once_are_all_kept(folder):
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda name: add_upstream(folder, name, {"command": ["a"]}), "abcdef"))
    assert set(load_settings(folder).upstreams) == {"git", *"abcdef"}


@pytest.mark.parametrize(
    ("typed", "anchored"),
    [
        ("python server.py", "python HERE/server.py"),
        ("bin/python -m tool", "HERE/bin/python -m tool"),
        (
            "uvx tool --repository . --log=./new.log",
            "uvx tool --repository HERE --log=HERE/new.log",
        ),
        ("npx -y @scope/files tool", "npx -y @scope/files HERE/tool"),
        (
            "tool --mode fast https://a/b /srv ${workspace}/a",
            "tool --mode fast https://a/b /srv ${workspace}/a",
        ),
    ],
)
def test_paths_are_anchored_and_names_are_not(tmp_path, typed, anchored):
    (tmp_path / "server.py").touch()
    (tmp_path / "tool").mkdir()
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/python").symlink_to("/bin/sh")
    assert anchor(typed.split(), tmp_path) == [
        word.replace("HERE", str(tmp_path)) for word in anchored.split()
    ]


@pytest.mark.parametrize(
    ("before", "entry", "after"),
    [
        (
            "upstreams:\n  # a\n",
            "  a:  # own\n    command: [x]\n",
            "  # b\n  b: {command: [y]}\n",
        ),
        ("upstreams:\r\n", "  a:\r\n    command:\r\n    - |\r\n      x\r\n", "\r\n# end\r\n"),
        ("upstreams:\n  b: {command: [y]}\n", "  'a':\n    command: [x,\n      z]", ""),
        ("upstreams: {", "a: {command: [x]}, ", "b: {command: [y]}}  # both\n"),
        ("upstreams: {b: {command: [y]}, ", "a: {command: [x]}", "}\n"),
    ],
)
def test_removing_an_upstream_takes_only_its_own_text(folder, before, entry, after):
    folder.settings_file.write_bytes(f"\ufeffversion: 1\n{before}{entry}{after}".encode())

    remove_upstream(folder, "a")

    assert folder.settings_file.read_bytes().decode() == f"\ufeffversion: 1\n{before}{after}"


def test_an_upstream_whose_anchor_another_uses_is_not_removed(folder):
    text = "version: 1\nupstreams:\n  a: &same {command: [x]}\n  b: *same\n"
    folder.settings_file.write_text(text)

    with pytest.raises(BrokenWorkspace, match="is unchanged"):
        remove_upstream(folder, "a")

    assert folder.settings_file.read_text() == text
