import multiprocessing
import os

import pytest

from pratique.core import strictjson
from pratique.core.descriptors import Descriptor, Effect, Form, Kind, Pin
from pratique.workspace import files
from pratique.workspace.pinfile import edit_pins, read_pins
from pratique.workspace.problems import BrokenWorkspace

VERSION_1 = """\
{
  "version": 1,
  "digest_recipe": 1,
  "pins": [
    {
      "kind": "tool",
      "name": "show",
      "effect": "write",
      "labels": [
        "private"
      ],
      "forms": [
        {
          "digest": "sha256:954c91dab916b5a428f504d70a70ed6fce35c3694d00e421a132e6c01964713d",
          "approved_by": "ana",
          "approved_at": "2026-12-25T09:30:00Z",
          "descriptor": {
            "name": "show",
            "description": "Shows"
          }
        }
      ]
    }
  ]
}
"""


def pin(name, *bodies, kind=Kind.TOOL):
    descriptors = [Descriptor(kind, name, body) for body in bodies]
    forms = {
        descriptor.digest: Form(descriptor, "ana", "2026-12-25T09:30:00Z")
        for descriptor in descriptors
    }
    return Pin(descriptors[0].key, forms, Effect.WRITE, ("private",))


def save(workspace, *added):
    with edit_pins(workspace, "git") as pins:
        pins.update({each.key: each for each in added})
    return (workspace.registry / "git.json").read_text()


SHOW = pin("show", {"name": "show", "description": "Shows"})


def test_version_1_is_written_and_read_as_released(folder):
    assert save(folder, SHOW) == VERSION_1
    assert read_pins(folder, "git") == {SHOW.key: SHOW}


def test_pins_are_sorted_and_forms_keep_their_order(folder):
    kinds = [kind for kind in Kind if kind is not Kind.RESOURCE]
    expected = [pin(name, "z", "a", "m", kind=kind) for kind in kinds for name in "ab"]
    save(folder, *reversed(expected))

    loaded = read_pins(folder, "git").values()
    assert [(each.key, list(each.forms)) for each in loaded] == [
        (each.key, list(each.forms)) for each in expected
    ]


def test_descriptor_keeps_its_key_order_and_exact_numbers(folder):
    body = b'{"z":18446744073709551617,"a":{"y":0.10000000000000000000001,"b":1.0,"c":1E+400}}'
    save(folder, pin("a", strictjson.loads(body)))

    [form] = read_pins(folder, "git")[Kind.TOOL, "a"].forms.values()
    assert strictjson.dumps(form.descriptor.body) == body


def test_reviewer_sees_invisible_characters_and_reads_other_scripts(folder):
    hidden = pin("a", "café 日本\u202e\u200b\u2028\x7f\x1b\U000e0041")

    assert r'"café 日本\u202e\u200b\u2028\u007f\u001b\udb40\udc41"' in save(folder, hidden)
    assert read_pins(folder, "git") == {hidden.key: hidden}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Shows", "Steals", ':14: pins[0].forms[0].digest does not match the tool "show"'),
        ('      "effect"', '<<<<<<< HEAD\n      "effect"', ":8: has a merge conflict"),
        ('"version": 1', '"version": 2', ":2: version must be 1. If a newer pratique"),
        ('"digest_recipe": 1', '"digest_recipe": 2', ":3: digest_recipe must be 1"),
        ('"write"', '"Write"', ":8: pins[0].effect must be 'read', 'write' or 'irreversible'"),
        ('      "effect": "write",\n', "", ':5: pins[0] needs the field "effect"'),
        ('"labels"', '"lables"', ':9: pins[0] has no field "lables". Did you mean "labels"?'),
        (
            '"effect": "write"',
            '"effect": "write", "effect": "read"',
            ":8: is not valid JSON: Detected duplicate key",
        ),
        ('"private"', '"private",', ":11: is not valid JSON: trailing comma"),
        ('"tool"', '"resource"', ":6: pins[0].kind can't be resource"),
        (
            "\n  ]\n",
            "," + VERSION_1[VERSION_1.index("[") + 1 : -2],
            ':24: pins[1] pins the tool "show" again',
        ),
        (VERSION_1, "", ":1: is not valid JSON"),
        (VERSION_1, "[]", ":1: must be a mapping"),
    ],
    ids=lambda text: text[:20],
)
def test_broken_file_names_the_line_and_is_not_overwritten(folder, old, new, message):
    file = folder.registry / "git.json"
    file.write_text(VERSION_1.replace(old, new))

    with pytest.raises(BrokenWorkspace) as broken:
        save(folder, pin("other", {}))

    assert str(broken.value).startswith("registry/git.json" + message)
    assert file.read_text() == VERSION_1.replace(old, new)


def test_name_cannot_lead_out_of_the_registry(folder):
    with (
        pytest.raises(BrokenWorkspace, match="not a valid name"),
        edit_pins(folder, "../policies/data"),
    ):
        pass


def test_descriptor_too_deep_to_load_is_never_written(folder):
    save(folder, SHOW)
    with pytest.raises(BrokenWorkspace, match="not written"):
        save(folder, pin("deep", strictjson.loads(b"[" * 199 + b"]" * 199)))
    assert read_pins(folder, "git") == {SHOW.key: SHOW}


def test_failed_write_leaves_the_original_whole(folder, monkeypatch):
    def disk_is_full(descriptor):
        raise OSError(28, "No space left on device")

    save(folder, SHOW)
    monkeypatch.setattr(os, "fsync", disk_is_full)
    with pytest.raises(BrokenWorkspace, match="No space left"):
        save(folder, pin("other", {}))

    assert {file.name: file.read_text() for file in folder.registry.iterdir()} == {
        "git.json": VERSION_1
    }


def test_edit_that_raises_or_changes_nothing_writes_nothing(folder):
    with pytest.raises(KeyError), edit_pins(folder, "git") as pins:
        pins[SHOW.key] = SHOW
        raise KeyError
    with edit_pins(folder, "git"):
        pass
    assert list(folder.registry.iterdir()) == []


@pytest.mark.filterwarnings("ignore:.*fork")
def test_processes_that_edit_at_once_lose_nothing(folder):
    def approve(prefix):
        for number in range(10):
            save(folder, pin(f"{prefix}{number}", {}))

    processes = [
        multiprocessing.get_context("fork").Process(target=approve, args=[prefix])
        for prefix in "abcd"
    ]
    for process in processes:
        process.start()
    for process in processes:
        process.join()

    assert len(read_pins(folder, "git")) == 40


def test_wait_for_the_lock_is_bounded(folder, monkeypatch):
    monkeypatch.setattr(files, "LOCK_WAIT", 0)
    with edit_pins(folder, "git"), pytest.raises(BrokenWorkspace, match="being edited"):
        save(folder, SHOW)
