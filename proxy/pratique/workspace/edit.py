"""Creates a workspace, and edits `pratique.yaml` without disturbing what a person wrote."""

import io
import json
import os
import re
import textwrap
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedSeq
from ruamel.yaml.nodes import CollectionNode, MappingNode, Node

from pratique.core.strictjson import Object
from pratique.core.text import one_line
from pratique.workspace.document import Document
from pratique.workspace.files import failing_as, locked, normalised, read_verbatim, replace_file
from pratique.workspace.folder import Workspace
from pratique.workspace.load import SETTINGS, parse_settings, require_settings_file
from pratique.workspace.problems import BrokenWorkspace, Problem
from pratique.workspace.section import SCHEMA
from pratique.workspace.settings import Settings
from pratique.workspace.yamlfile import compose

_STARTER_SETTINGS = """\
# yaml-language-server: $schema=pratique.schema.json
# Edits take effect without a restart. `pratique check` says whether they are sound.
version: 1

# Without `auth` there is one caller, and only this machine is served. To serve a team:
# public_url: https://gate.example.com
# auth:
#   issuers:
#     - issuer: https://idp.example.com

# `pratique add` writes entries like these. Refer to secrets as ${env:NAME} or ${file:PATH}.
#   git:
#     command: [uvx, mcp-server-git==2026.10.19, --repository, /srv/app]
#   calendar:
#     url: https://calendar.example.com/mcp
#     credential:
#       type: static
#       headers:
#         Authorization: Bearer ${env:CALENDAR_TOKEN}
upstreams:
"""


def starter_policies() -> Path:
    """Return the starter policies' folder, which is in the wheel or at the top of a checkout."""
    package = Path(__file__).parents[1]
    shipped = package / "starter_policies"
    return shipped if shipped.is_dir() else package.parents[1] / "policies"


def create_workspace(root: Path) -> Workspace:
    """Create the files that a workspace lacks.

    The starter policies are never added to existing ones, because they would allow more.
    """
    workspace = Workspace(root.absolute())
    with failing_as(str(root), "can't be made a workspace"):
        workspace.registry.mkdir(parents=True, exist_ok=True)
        workspace.policies.mkdir(exist_ok=True)
        if not any(workspace.policies.iterdir()):
            starter = starter_policies()
            for source in filter(Path.is_file, starter.rglob("*")):
                copy = workspace.policies / source.relative_to(starter)
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(source.read_bytes())
        with suppress(FileExistsError), workspace.settings_file.open("x") as stream:
            stream.write(_STARTER_SETTINGS)
        if SCHEMA.name.encode() in workspace.settings_file.read_bytes():
            (workspace.root / SCHEMA.name).write_bytes(SCHEMA.read_bytes())
    return workspace


def add_upstream(workspace: Workspace, name: str, fields: Object) -> None:
    require_settings_file(workspace)
    with locked(workspace, SETTINGS):
        text = read_verbatim(workspace, SETTINGS)
        before = parse_settings(normalised(text))
        if name in before.upstreams:
            cause = f'already has an upstream "{name}". Choose another name, or edit that entry.'
            raise BrokenWorkspace.at(SETTINGS, cause)
        try:
            added = Document(
                SETTINGS, {"version": 1, "upstreams": {name: fields}}, lambda _: 1
            ).validate(Settings)
            edited = _with_entry(text, name, fields)
            after = parse_settings(normalised(edited))
        except BrokenWorkspace as broken:
            problems = (
                Problem(SETTINGS, None, f"is unchanged: {problem.cause}")
                for problem in broken.problems
            )
            raise BrokenWorkspace(*problems) from None
        if after != before.model_copy(update={"upstreams": before.upstreams | added.upstreams}):
            cause = (
                f'is unchanged: "{one_line(name)}" does not fit into its layout. '
                "Add the entry in an editor."
            )
            raise BrokenWorkspace.at(SETTINGS, cause)
        replace_file(workspace, SETTINGS, edited)


def without_upstream(workspace: Workspace, name: str) -> str:
    """Return the text of `pratique.yaml` without an upstream. Comments around its lines stay."""
    text = read_verbatim(workspace, SETTINGS)
    before, root = parse_settings(normalised(text)), compose(SETTINGS, text)
    assert isinstance(root, MappingNode)
    rest = {other: each for other, each in before.upstreams.items() if other != name}
    cause = "another entry depends on its layout"
    for mapping in (value for key, value in root.value if key.value == "upstreams"):
        for key, value in (pair for pair in mapping.value if pair[0].value == name):
            edited = _without_pair(text, key, value, is_flow=mapping.flow_style)
            try:
                after = parse_settings(normalised(edited))
            except BrokenWorkspace as broken:
                cause = f"without it, {broken.problems[0].cause.rstrip('.')}"
            else:
                if after == before.model_copy(update={"upstreams": rest}):
                    return edited
    raise BrokenWorkspace.at(SETTINGS, f'is unchanged, and still has "{name}": {cause}.')


def remove_upstream(workspace: Workspace, name: str) -> None:
    with locked(workspace, SETTINGS):
        replace_file(workspace, SETTINGS, without_upstream(workspace, name))


def _without_pair(text: str, key: Node, value: Node, *, is_flow: bool) -> str:
    head = text[: key.start_mark.index]
    if is_flow:
        return head + re.sub(r"\A\s*,[ \t]*", "", text[value.end_mark.index :])
    # A block ends where the next one starts, which is after that one's comments.
    while isinstance(value, CollectionNode) and not value.flow_style:
        value = value.value[-1][1] if isinstance(value, MappingNode) else value.value[-1]
    end = len(text[: max(value.end_mark.index, key.end_mark.index)].rstrip())
    return head.rstrip(" ") + re.sub(r"\A[^\r\n]*(\r\n|\r|\n)?", "", text[end:])


def replace_command_word(
    workspace: Workspace, name: str, old: Sequence[str], new: Sequence[str]
) -> None:
    """Replace an upstream's command in `pratique.yaml` with one that differs in one word."""
    place = next(index for index, word in enumerate(new) if word != old[index])
    with locked(workspace, SETTINGS):
        text = read_verbatim(workspace, SETTINGS)
        before, node = parse_settings(normalised(text)), compose(SETTINGS, text)
        for key in ("upstreams", name, "command"):
            node = (
                next((value for each, value in node.value if each.value == key), None)
                if node
                else None
            )
        if node and before.upstreams[name].command == tuple(old):
            word = node.value[place]
            edited = (
                text[: word.start_mark.index] + json.dumps(new[place]) + text[word.end_mark.index :]
            )
            upstreams = {
                **before.upstreams,
                name: before.upstreams[name].model_copy(update={"command": tuple(new)}),
            }
            if parse_settings(normalised(edited)).upstreams == upstreams:
                replace_file(workspace, SETTINGS, edited)
                return
    raise BrokenWorkspace.at(
        SETTINGS, f"is unchanged: the command of {name} is shared, or was just edited"
    )


def _with_entry(text: str, name: str, fields: Object) -> str:
    """Insert an upstream's lines. Parsing and rewriting the file would lose its layout."""
    root = compose(SETTINGS, text)
    assert isinstance(root, MappingNode)
    key, value = next((pair for pair in root.value if pair[0].value == "upstreams"), (None, None))
    if key is None and root.flow_style:
        return _with_flow_entry(text, root, {"upstreams": {name: fields}})
    if key is None:
        return _with_lines(
            text, root, _block({"upstreams": {name: fields}}, root.value[0][0].start_mark.column)
        )
    if isinstance(value, MappingNode) and value.value and not value.flow_style:
        return _with_lines(text, value, _block({name: fields}, value.value[0][0].start_mark.column))
    if isinstance(value, MappingNode) and (value.value or root.flow_style):
        return _with_flow_entry(text, value, {name: fields})
    head, rest = text[: key.end_mark.index], text[key.end_mark.index :]
    emptied = head + re.sub(r"\A( *:) *(\{ *\}|null)", r"\1", rest)
    return _with_lines(emptied, key, _block({name: fields}, key.start_mark.column + 2))


def _with_lines(text: str, after: Node, lines: str) -> str:
    """Put `lines` below the last line of `after` that is not blank or an unindented comment."""
    line_end = next(iter(re.findall(r"\r\n|\r|\n", text)), "\n")
    filled = list(re.finditer(r"(?<![^\r\n])(?!#) *\S", text[: after.end_mark.index]))[-1]
    position = filled.start() + len(re.split(r"[\r\n]", text[filled.start() :], maxsplit=1)[0])
    return (
        text[:position]
        + line_end
        + lines.rstrip("\n").replace("\n", line_end)
        + (text[position:] or line_end)
    )


def _with_flow_entry(text: str, mapping: MappingNode, entry: Object) -> str:
    position = text.index("{", mapping.start_mark.index) + 1
    return (
        text[:position]
        + json.dumps(entry)[1:-1]
        + (", " if mapping.value else "")
        + text[position:]
    )


def _block(entry: Object, indent: int) -> str:
    yaml = YAML()
    yaml.width = 1 << 20
    stream = io.StringIO()
    yaml.dump(_with_inline_lists(entry), stream)
    return textwrap.indent(stream.getvalue(), " " * indent)


def _with_inline_lists(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_inline_lists(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = CommentedSeq(value)
        items.fa.set_flow_style()
        return items
    return value


_LAUNCHERS = {
    "uvx",
    "uv",
    "pipx",
    "npx",
    "npm",
    "pnpm",
    "yarn",
    "bunx",
    "bun",
    "deno",
    "go",
    "docker",
    "podman",
}


def anchor(command: Sequence[str], cwd: Path) -> list[str]:
    """Make a command's relative paths absolute, because the child starts in another folder."""
    names = {0} | {index + 1 for index, word in enumerate(command) if word == "-m"}
    if command and Path(command[0]).name in _LAUNCHERS:
        names.add(
            next(
                (index for index, word in enumerate(command) if index and not word.startswith("-")),
                0,
            )
        )
    anchored = []
    for index, word in enumerate(command):
        option = re.match(r"(-[\w-]+=)?", word)
        assert option
        # A program, module, package or subcommand is a name, even if a folder here has that name.
        is_name = index in names and not re.search(r"/|\.[jt]s$", word)
        anchored.append(word if is_name else option[0] + _absolute(word[option.end() :], cwd))
    return anchored


def _absolute(word: str, cwd: Path) -> str:
    if word.startswith("~/"):
        return os.path.expanduser(word)
    if not word or word.startswith(("/", "-")):
        return word
    if word.startswith(("./", "../")) or os.path.lexists(cwd / word):
        # Links are not resolved, because a virtual environment's python works only through its
        # link.
        return os.path.abspath(cwd / word)
    return word
