"""The effect and labels that a definition leads to."""

import tomllib
from pathlib import Path

import pytest

from pratique.core.descriptors import ORIGIN, Descriptor, Kind
from pratique.inference import presets
from pratique.inference.terms import infer
from pratique.manage.review.reviews import preset_of

READS = {"readOnlyHint": True}
TEXT = {"type": "string"}


def tool(name, description="", hints=None, **parameters):
    schema = {"type": "object", "properties": parameters}
    body = {"name": name, "description": description, "inputSchema": schema, "annotations": hints}
    return Descriptor(Kind.TOOL, name, body)


def terms(descriptor, preset=None):
    inferred = infer(descriptor, preset)
    return " ".join((inferred.effect, *inferred.labels))


@pytest.mark.parametrize(
    ("descriptor", "effect"),
    [
        (tool("list_invoices"), "read"),
        (tool("wiki_get_post"), "read"),
        (tool("forecast", "Returns the weather for a town."), "read"),
        (tool("chaxun", "查询余票信息。"), "read"),
        (tool("t", hints=READS), "read"),
        (tool("t", hints={**READS, "destructiveHint": True}), "read"),
        (tool("t", hints={"destructiveHint": False}), "write"),
        (tool("updateTicket"), "write"),
        (tool("search_replace"), "write"),
        (tool("get_or_make_folder"), "write"),
        (tool("get_report", "Gets a report and saves it to a file."), "write"),
        (tool("get_report", outputPath=TEXT), "write"),
        (tool("get_report", hints={"readOnlyHint": False}), "write"),
        (tool("send_note", hints=READS), "write"),
        (tool("list_rows", action={"enum": ["show", "deleteAll"]}), "irreversible"),
        (tool("query", "Answers an SQL query.", query=TEXT), "irreversible"),
        (tool("query", "Query the database", query=TEXT), "irreversible"),
        (tool("read_query", "Execute a SELECT query", sql=TEXT), "read"),
        (tool("transfer_funds", hints={"destructiveHint": False}), "irreversible"),
        (tool("check_host", command=TEXT), "irreversible"),
        (tool("edit_page", "Edits a page. This cannot be undone."), "irreversible"),
        (tool("edit_page", hints={"destructiveHint": True}), "irreversible"),
        (tool("delete_rows", hints=READS), "irreversible"),
        (tool("shanchu", "删除一条记录"), "irreversible"),
        (tool("create_payment"), "irreversible"),
        (tool("setPassword"), "irreversible"),
        (tool("t", hints={"readOnlyHint": "true", "destructiveHint": 0}), "irreversible"),
        (tool("t", hints=["readOnlyHint"]), "irreversible"),
    ],
    ids=lambda each: getattr(each, "name", each),
)
def test_the_worst_sign_decides_the_effect(descriptor, effect):
    assert infer(descriptor).effect == effect


@pytest.mark.parametrize(
    ("descriptor", "expected"),
    [
        (tool("frobnicate"), "irreversible external private untrusted"),
        (tool("get_patient"), "read private untrusted"),
        (tool("list_contacts"), "read private"),
        (tool("get_current_time"), "read"),
        (tool("read_article", url=TEXT), "read external untrusted"),
        (tool("read_pdf", source={"description": "A URL"}), "read external private untrusted"),
        (tool("download_attachment"), "write private untrusted"),
        (tool("list_tables", host=TEXT), "read external private untrusted"),
        (tool("create_note"), "write"),
        (tool("create_meeting", attendees=TEXT), "write external"),
        (tool("create_issue"), "write external public"),
        (tool("run_job"), "irreversible external private untrusted"),
        (Descriptor(Kind.CARD, "public", {}), "write external untrusted"),
        (Descriptor(Kind.CAPABILITY, "resources", {}), "read private untrusted"),
    ],
    ids=lambda each: getattr(each, "name", each),
)
def test_a_label_is_left_off_only_for_a_reason(descriptor, expected):
    assert terms(descriptor) == expected


def test_each_term_has_its_reason():
    assert infer(tool("share_folder", email=TEXT)).reasons[:2] == (
        'its name says "share"',
        'external, because its name says "share"',
    )


@pytest.mark.parametrize(
    ("origin", "name"),
    [
        ("npx -y @modelcontextprotocol/server-filesystem@2026.8.31 /srv", "filesystem"),
        ("uvx mcp_server_git==2026.10.19", "git"),
        ("docker run -i --rm ghcr.io/github/github-mcp-server:v1", "github"),
        ("https://api.githubcopilot.com/mcp/", "github"),
        ("npx -y server-filesystem @modelcontextprotocol/server-filesystem", None),
        ("uvx --from git+https://code.example/x mcp-server-git", None),
        ("./mcp-server-git", None),
        ("https://api.githubcopilot.com.evil.example/mcp/", None),
        ("https://api.githubcopilot.com@evil.example/mcp/", None),
        ("http://api.githubcopilot.com/mcp/", None),
    ],
)
def test_a_preset_belongs_to_a_package_or_a_host(origin, name):
    body = {"url": origin} if origin.startswith("http") else {"command": origin.split()}
    preset = preset_of(Descriptor(*ORIGIN, body))
    assert (preset and preset.name) == name


def test_a_preset_decides_only_for_the_tools_that_it_lists():
    preset = presets.preset_for("npm:@modelcontextprotocol/server-filesystem")
    destroying = {"destructiveHint": True}

    assert terms(tool("write_file", hints=destroying), preset) == "write"
    assert terms(tool("write_disk", hints=destroying), preset) == "irreversible"


def test_presets_use_known_labels_and_list_nothing_twice():
    entries = tomllib.loads(Path(presets.__file__).with_name("presets.toml").read_text())
    for name, entry in entries.items():
        tools = [each for names in entry["tools"].values() for each in names]
        labels = {label for key in entry["tools"] for label in key.split()[1:]}
        assert len(tools) == len(set(tools)), name
        assert labels <= {"untrusted", "private", "external", "public"}, name
        for source in (*entry["packages"], *entry.get("urls", ())):
            assert presets.preset_for(source).name == name
