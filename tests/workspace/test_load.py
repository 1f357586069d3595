import os
import shutil

import pytest

from pratique.core.descriptors import Form, Pin
from pratique.workspace.folder import Workspace
from pratique.workspace.load import load_release, load_settings, parse_settings
from pratique.workspace.pinfile import edit_pins
from pratique.workspace.problems import BrokenWorkspace
from pratique.workspace.settings import SandboxSettings

CALENDAR = """\
version: 1
auth:
  issuers:
    - issuer: https://idp.example.com
upstreams:
  calendar:
    url: https://calendar.internal/mcp
    credential:
      type: exchange
      token_url: https://idp.example.com/token
      client_id: pratique
      client_secret: ${env:EXCHANGE_SECRET}
      audience: calendar-service
"""


def complaint(text):
    with pytest.raises(BrokenWorkspace) as broken:
        parse_settings(text)
    return str(broken.value)


def approve_origin(workspace):
    origin = load_settings(workspace).upstreams["git"].origin
    with edit_pins(workspace, "git") as pins:
        pins[origin.key] = Pin(
            origin.key, {origin.digest: Form(origin, "ana", "2026-12-25T09:30:00Z")}
        )


def test_misspelt_field_is_one_problem_with_its_line_and_a_suggestion():
    assert complaint(CALENDAR.replace("audience", "audiance")) == (
        'pratique.yaml:13: upstreams.calendar.credential has no field "audiance". '
        'Did you mean "audience"?'
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("upstreams", "Upstreams", ':5: has no field "Upstreams". Did you mean "upstreams"?'),
        ("- issuer", "- isuer", ':4: auth.issuers[0] has no field "isuer". Did you mean "issuer"?'),
        ("auth:", "nonsense:\nauth:", ':2: has no field "nonsense". Remove it'),
        ("version: 1\n", "", ':1: needs the field "version"'),
        ("version: 1", "version: 2", ":1: version must be 1"),
        (
            "      client_id: pratique\n",
            "",
            ':8: upstreams.calendar.credential needs the field "client_id"',
        ),
        ("      type: exchange\n", "", ':8: upstreams.calendar.credential needs the field "type"'),
        (
            "type: exchange",
            "type: swap",
            ":9: upstreams.calendar.credential.type must be one of 'exchange'",
        ),
        (
            "    url:",
            "    recheck: 60\n    url:",
            ":7: upstreams.calendar.recheck must be a duration such as",
        ),
        (
            "    url:",
            "    shared: maybe\n    url:",
            ":7: upstreams.calendar.shared must be true or false",
        ),
        ("    url:", "    labels: a b\n    url:", ":7: upstreams.calendar.labels must be a list"),
        (
            "    url:",
            "    command: [a]\n    url:",
            ":6: upstreams.calendar needs either command or url",
        ),
        ("  calendar:", "  ../up:", ":6: upstreams...… is not a valid name"),
        ("    url:", "    url: https://a\n    url:", ":8: repeats the key on line 7"),
        ("version: 1", 'version: "1"', ":1: version must be a number, with no quotes"),
        ("version: 1", "version:\xa01", ":1: has a no-break space"),
        ("client_id: ", "client_id:\xa0", ":11: has a no-break space"),
        ("  calendar:", "\xa0\xa0calendar:", ":6: has a no-break space"),
        (
            "    url:",
            "    cwd: |\n      Note:\xa0legal\n\turl:",
            ":9: is not valid YAML: it has a tab",
        ),
        ("    url:", "\turl:", ":7: is not valid YAML: it has a tab"),
        (
            "    credential:",
            "   credential:",
            ":8: is not valid YAML: expected <block end>. Check the indentation",
        ),
        (
            "    url:",
            "    labels: [${workspace}]\n    url:",
            ":7: is not valid YAML: a reference inside [ ]",
        ),
        ("client_id: ", 'client_id: "', ":11: is not valid YAML: while scanning a quoted scalar"),
        ("upstreams:", "---\nupstreams:", ":5: is not valid YAML: expected a single document"),
        ("upstreams:", "<<<<<<< HEAD\nupstreams:", ":5: has a merge conflict"),
        ("pratique\n", "!!python/name:os.system\n", ":11: has a YAML tag"),
        ("pratique\n", "pra\0tique\n", ":11: holds a control character"),
        ("pratique\n", '"\\ud800"\n', ":11: has an escape that is half a character"),
        ("pratique\n", "{{ name }}\n", ":11: has a key that is not text"),
        (CALENDAR, "# nothing\n", ":1: is empty"),
        (CALENDAR, "- a\n", ":1: must be a mapping"),
    ],
    ids=lambda text: text[:25],
)
def test_problem_names_the_line_and_the_cause(old, new, message):
    assert complaint(CALENDAR.replace(old, new, 1)).startswith("pratique.yaml" + message)


@pytest.mark.parametrize(
    "line",
    [
        "credential: hunter2",
        "credential: {type: hunter2}",
        "credential: {type: static, secret:hunter2}",
        "credential: {type: static, headers: {Authorization Bearer hunter2: x}}",
        "env: {TOKEN=hunter2}",
        "env: [hunter2]",
        "cwd: *hunter2",
        "cwd: !hunter2",
        "cwd: !hunter2!x y",
        "cwd: @hunter2",
        "cwd: |hunter2",
        'cwd: "hunter2',
        'cwd: "a" hunter2',
        "cwd: a: hunter2",
        "cwd: ${hunter2",
        "idle: hunter2",
        "on_change: hunter2",
        "max_connections: hunter2",
        "url: https://me:hunter2@example.com",
        "url: https://example.com:hunter2",
    ],
)
def test_problem_never_quotes_what_may_be_a_secret(line):
    command = "" if line.startswith("url") else "    command: [a]\n"
    assert "unter2" not in complaint(f"version: 1\nupstreams:\n  a:\n{command}    {line}\n")


def test_unquoted_values_reach_a_command_as_they_were_written():
    upstream = parse_settings(
        "version: 1\nupstreams:\n  007:\n    command: [a, 1.10, 010, 1e3, true, no, 8080, "
        "2025-01-01, ~]\n"
        "    env: {DEBUG: true}\n    revisions: [2025-11-25]\n    shared: yes\n"
    ).upstreams["007"]

    assert upstream.command == ("a", "1.10", "010", "1e3", "true", "no", "8080", "2025-01-01", "~")
    assert (upstream.env, upstream.revisions, upstream.shared) == (
        {"DEBUG": "true"},
        ("2025-11-25",),
        True,
    )


def test_section_whose_lines_are_commented_out_takes_its_defaults():
    assert parse_settings("version: 1\nupstreams:\n#  a: 1\nlimits:\n") == parse_settings(
        "version: 1"
    )


def test_merged_fields_give_way_to_an_entrys_own():
    text = "version: 1\nupstreams:\n  a: &a {command: [a], idle: 1s}\n  b: {idle: 2s, <<: *a}\n"
    upstream = parse_settings(text).upstreams["b"]
    assert (upstream.command, upstream.idle) == (("a",), 2)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12)),
            "too large",
        ),
        (f"a: &a {'x' * 50_000}\nb: [{'*a, ' * 400}]", "too large"),
        ("a: &a [*a]", "nested more than 64"),
        ("a: &a {<<: *a}", "nested more than 64"),
        ("- " * 2000 + "a", "nested more than 64"),
    ],
    ids=["aliases", "long aliases", "cycle", "merge cycle", "depth"],
)
def test_yaml_bomb_is_refused(text, cause):
    assert cause in complaint(text)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"#" * (1 << 20) + b"\n", "pratique.yaml: is over the limit of 1 MiB"),
        ("version: 1\n# café\n".encode("cp1252"), "pratique.yaml:2: is not UTF-8 text"),
        ("version: 1\n".encode("utf-16"), "pratique.yaml:1: is not UTF-8 text"),
    ],
    ids=["large", "cp1252", "utf-16"],
)
def test_unreadable_file_names_the_cause(folder, data, message):
    folder.settings_file.write_bytes(data)
    with pytest.raises(BrokenWorkspace, match=message):
        load_settings(folder)


def test_pipe_in_place_of_a_file_does_not_hang_the_load(folder):
    os.mkfifo(folder.policies / "data.json")
    with pytest.raises(BrokenWorkspace, match="is not a regular file"):
        load_release(folder)


def test_folder_that_is_no_workspace_points_to_init_and_stays_untouched(tmp_path):
    with pytest.raises(BrokenWorkspace, match="pratique init"):
        load_release(Workspace(tmp_path))
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("mark", "line_end"), [("", "\r\n"), ("", "\r"), ("\ufeff", "\n"), ("\ufeff", "\r\n")]
)
def test_release_is_the_same_wherever_it_lies_and_however_it_was_saved(
    folder, tmp_path, mark, line_end
):
    approve_origin(folder)
    (folder.policies / "data.yaml").write_text("note: |\n  café\n  thé\n")
    copy = Workspace(shutil.copytree(folder.root, tmp_path / "élsewhere"))
    for file in filter(os.path.isfile, copy.root.rglob("*")):
        file.write_text(mark + file.read_text(), newline=line_end)

    assert load_release(copy) == load_release(folder)


def test_digest_follows_what_is_enforced_and_nothing_else(folder):
    digests = [load_release(folder).digest]
    approve_origin(folder)
    digests.append(load_release(folder).digest)
    for file, addition in [
        ("pratique.yaml", "    idle: 1s"),
        ("policies/main.rego", "x := 1"),
        ("policies/d.yml", "a: 1"),
    ]:
        with (folder.root / file).open("a") as stream:
            stream.write(addition)
        digests.append(load_release(folder).digest)
    assert len(set(digests)) == 5

    folder.settings_file.write_text("# A comment\n" + folder.settings_file.read_text())
    for file in (
        "policies/main_test.rego",
        "policies/README.md",
        "policies/._main.rego",
        "registry/removed.json",
    ):
        (folder.root / file).write_text("anything")
    assert load_release(folder).digest == digests[-1]


def test_every_upstream_has_a_registry_entry(folder):
    assert load_release(folder).registry == {"git": {}}


def test_a_sandbox_whose_lines_are_commented_out_still_confines(folder):
    with folder.settings_file.open("a") as file:
        file.write("    sandbox:\n      # network: [example.com]\n")

    assert load_settings(folder).upstreams["git"].sandbox == SandboxSettings()
