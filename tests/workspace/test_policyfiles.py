import subprocess

import pytest

from pratique.core import strictjson
from pratique.policy.binary import find_opa
from pratique.workspace import files
from pratique.workspace.load import load_release
from pratique.workspace.problems import BrokenWorkspace

SCALARS = (
    "yes, NO, On, oFF, y, n, tRue, ~, null, 'no', 010, 0o10, 08, 0x1F, 0b11, -0x1F, 1_000, _1, "
    "1e3, 1E-3, 1e999, 1.50, "
    ".5, +1, 1., -0, 12:30, 1.2.3, 2024-01-01, 2024-01-01T10:00:00Z, 9007199254740993, "
    "18446744073709551615, "
    '12345678901234567890123, 0.12345678901234567890, "\\u00e9", -a, .env'
)


def write(folder, texts):
    for name, text in texts.items():
        file = folder.policies / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)


async def opa_data(folder):
    command = [await find_opa(), "eval", "--format=raw", "--data=policies", "data"]
    return subprocess.run(command, cwd=folder.root, capture_output=True)


async def test_data_is_what_opa_reads(folder):
    (folder.policies / "main.rego").unlink()
    write(
        folder,
        {
            "data.yaml": (
                f"scalars: [{SCALARS}]\nteam: {{size: 3}}\nblank:\n404: a\ntrue: b\nfolded: "
                ">\n  a\n  b\n"
            ),
            "any-name.yml": "base: &base {a: 1, b: 1}\nmerged: {<<: *base, b: 2}\n",
            ".hidden.json": '{"exact": 0.12345678901234567890}',
            "team/data.json": '{"lead": "ana"}',
            "team/a.b/list.yaml": "[1, 2]",
            "empty/data.yaml": "",
            "notes.txt": "ignored: 1",
        },
    )
    assert load_release(folder).policies.data == strictjson.loads((await opa_data(folder)).stdout)


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (
            {"a.yaml": "x: {k: 1}", "b.json": '{"x":\n{"k": 1}}'},
            "policies/b.json:2: x.k is also set by another",
        ),
        ({"a.yaml": "x: 1", "x/b.yaml": "k: 1"}, "policies/x/b.yaml:1: is also set by another"),
        ({"data.yaml": "- a"}, "policies/data.yaml:1: must be a mapping"),
        ({"data.yaml": ""}, "policies/data.yaml:1: must be a mapping"),
        ({"data.yaml": "a: 1\nb: .inf"}, "policies/data.yaml:2: has a number that JSON can't hold"),
        ({"data.json": "{\n// note\n}"}, "policies/data.json:2: is not valid JSON"),
    ],
)
async def test_data_that_opa_refuses_is_refused_with_its_line(folder, texts, message):
    write(folder, texts)
    assert (await opa_data(folder)).returncode != 0
    with pytest.raises(BrokenWorkspace, match=message):
        load_release(folder)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("data.yaml", "se: 1\nno: 2", ":2: has a key that YAML reads as"),
        ("data.yaml", "a: 1\na: 2", ":2: repeats the key"),
        ("data.yaml", "a: 1\n---\nb: 2", ":2: is not valid YAML"),
        ("data.yaml", "a: !!str 5", ":1: has a YAML tag"),
        ("main.rego", "package pratique\n<<<<<<< HEAD\n", ":2: has a merge conflict"),
    ],
)
def test_ambiguous_file_is_refused(folder, name, text, message):
    write(folder, {name: text})
    with pytest.raises(BrokenWorkspace, match=name + message):
        load_release(folder)


def test_modules_are_found_at_any_depth_and_tests_are_left_out(folder):
    write(folder, {"lib/deep/paths.rego": "package lib", "lib/paths_test.rego": "package lib"})
    assert list(load_release(folder).policies.modules) == [
        "policies/lib/deep/paths.rego",
        "policies/main.rego",
    ]


def test_rule_behind_a_broken_link_is_not_silently_dropped(folder):
    (folder.policies / "deny.rego").symlink_to("gone")
    with pytest.raises(BrokenWorkspace, match=r"policies/deny\.rego: can't be read"):
        load_release(folder)


def test_loop_of_links_ends(folder, monkeypatch):
    monkeypatch.setattr(files, "MAX_ENTRIES", 20)
    (folder.policies / "again").symlink_to(".")
    with pytest.raises(BrokenWorkspace, match="more than 20 files"):
        load_release(folder)
