"""What reads files, definitions and sign-ins takes any input, or raises the expected error.

For a longer search: scripts/test tests/properties --hypothesis-profile long --timeout 0
"""

import base64
import re
from contextlib import suppress
from contextvars import copy_context
from dataclasses import asdict
from pathlib import Path
from urllib.parse import unquote_plus, urlencode, urlsplit

import pytest
from authlib.oauth2 import OAuth2Error
from hypothesis import example, given
from hypothesis import strategies as st

from pratique.authserver import clients
from pratique.authserver.protocol import ClientRequest, Server, parameters_in
from pratique.core.descriptors import Descriptor, Effect, Kind
from pratique.core.errors import UsageError
from pratique.core.jsonrpc import member
from pratique.core.strictjson import bare_texts, dumps
from pratique.inference.terms import infer
from pratique.keys.keyring import Keyring
from pratique.manage.setup.hosts.hostfile import HostFile
from pratique.manage.setup.hosts.known import HOSTS
from pratique.manage.setup.hosts.translation import Translation, with_secrets
from pratique.net import oauth, proxies
from pratique.net.environment import HOST_VARIABLES
from pratique.net.http import Fetched
from pratique.workspace import journal
from pratique.workspace.corpus import parse_corpus
from pratique.workspace.folder import Workspace
from pratique.workspace.problems import BrokenWorkspace
from tests.properties.strategies import altered, damaged, joined

TOKEN = "ghp_" + "a1B2" * 9


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


@pytest.fixture(scope="module")
def keyring(folder):
    return Keyring.open(folder)


@given(
    uri=damaged("https://a.example:8443/b?c=d", "http://[::1]:80/a", "https://[::1]/", "a.b://c/d"),
    metadata=altered({"client_name": "A", "redirect_uris": ["cursor://a"]}),
)
@example(uri="https://[:]/", metadata={})
@example(uri="http://localhost:99999/", metadata={})
def test_a_registered_redirect_uri_can_be_used(keyring, uri, metadata):
    for each in (metadata, {**metadata, "redirect_uris": [uri]}):
        with suppress(OAuth2Error):
            answer = clients.register(each, keyring)
            client = clients.registered(answer["client_id"], keyring)
            assert client.redirect_uris == answer["redirect_uris"] and client.name.isprintable()
            for kept in client.redirect_uris:
                parts = urlsplit(kept)
                assert client.check_redirect_uri(kept) and not parts.fragment
                if parts.scheme in ("http", "https"):
                    assert parts.username is None and (parts.port or 0) < 1 << 16
                    assert parts.scheme == "https" or parts.hostname in ("localhost", "::1")
    assert clients.registered(uri, keyring) is None


@given(damaged("a=b&c=%ff+d&e=&a2=%"), damaged("HTTPS://p.example:443/mcp/time/"))
@example("", "https://p.example/MCP")
@example("", "https://p.example/mcp/\u212a")
def test_a_sign_ins_parameters(query, resource):
    with suppress(OAuth2Error):
        parameters = parameters_in(query.encode())
        assert parameters_in(urlencode(parameters).encode()) == parameters
    url = "https://p.example"
    with suppress(OAuth2Error):
        route = Server(url, {}, None).resource(ClientRequest(url, {"resource": resource}))
        assert re.fullmatch(r"https://p\.example/(mcp|a2a)(/[\w.-]+)?", route, re.ASCII)


@given(
    damaged("https://a.example:8443/b", "https://[2001:db8::1]/", "https://192.0.2.1/"),
    joined("*", ".", "example", ",", ":8443", "192.0.2.0/24", "[2001:db8::1]", "::/0", "/"),
)
def test_the_choice_of_an_http_proxy(url, exempt):
    def chosen(url, exempt):
        context = copy_context()
        context.run(HOST_VARIABLES.set, {"HTTPS_PROXY": "p.example:1", "no_proxy": exempt})
        return context.run(proxies.from_environment, url)

    assert chosen(url, exempt) in (None, chosen(url, ""))
    assert chosen(url, "") in (None, "http://p.example:1")
    assert chosen(url, f"{exempt},*") is None
    assert chosen("https://b.a.example/", f"{exempt},a.example") is None
    assert chosen("https://localhost/", exempt) is None


@given(
    st.sampled_from([200, 201, 302, 400, 429, 500]),
    altered({"access_token": TOKEN}, {"error": "invalid_grant"}, keys=["error"], values=[TOKEN]),
    damaged('Bearer error="insufficient_scope", scope="a b:c a", realm="d\\"e"'),
)
def test_a_providers_answers(status, body, text):
    try:
        assert oauth.answer_in(Fetched(status, {}, dumps(body))) == body and status < 300
    except oauth.ProviderError as error:
        assert TOKEN not in str(error)
    assert isinstance(oauth.object_in(text.encode()), dict)
    scopes = oauth.scopes_wanted(text)
    assert oauth.scopes_wanted(f'error=insufficient_scope, scope="{" ".join(scopes)}"') == scopes
    headers, _ = oauth.Client(text, text + ":").proof("")
    pair = base64.b64decode(headers["authorization"].removeprefix("Basic ")).decode()
    assert list(map(unquote_plus, pair.split(":"))) == [text, text + ":"]


HOST_FILES = [
    ("a.json", '{"mcpServers": {"a": {"command": "b"}, /* c */ "d": {"url": "e"},}}'),
    ("a.json", '\ufeff{\r\n\t"a": {"command": "b"} // c\r\n}'),
    ("a.json", '{"mcpServers": {}, "projects": {"/a": {"mcpServers": {"b": {"url": "c"}}}}}'),
    ("opencode.json", '{"mcp": {"servers": {"a": {"type": "local", "command": ["b"]}}}}'),
    ("a.toml", '[mcp_servers.a]\ncommand = "b" # c\n[d]\n[mcp_servers.a.env]\nE = 1979-05-27\n'),
    ("a.toml", '[a]\ncommand = "b"\n'),
    ("a.toml", '[mcp_servers]\n[projects."/a".mcp_servers.b]\nurl = "c"\n'),
]
WITHOUT_HEADINGS = [
    ("a.toml", 'mcp_servers = { a = { command = "b" }, c.url = "d" }\n'),
    ("a.toml", 'mcp_servers.a.command = "b"\nmcp_servers.a.args = ["c"]\n'),
]


@given(
    st.one_of(
        st.tuples(st.just(name), damaged(text)) for name, text in HOST_FILES + WITHOUT_HEADINGS
    )
)
@example(WITHOUT_HEADINGS[0])
@example(("a.toml", "a = " + "[" * 2000))
@example(("a.toml", '[a]\ncommand = "b"\n'))
def test_a_damaged_host_file(file):
    try:
        read = HostFile.of(Path("/w", file[0]), file[1], None)
    except BrokenWorkspace:
        return
    try:
        check_edits(read)
    except BrokenWorkspace as refusal:
        assert "do not fit into its layout" in str(refusal)


@pytest.mark.parametrize(("name", "text"), HOST_FILES)
def test_a_whole_host_file(name, text):
    check_edits(HostFile.of(Path("/w", name), text, None))


def check_edits(file):
    """Replace, restore and remove each server, and add one."""
    entry = {"command": "pratique", "args": ["stdio"], "env": {"A": "b"}}
    for place in (place for place, each in file.entries.items() if isinstance(each, dict)):
        edited = file.with_entries({place: entry})
        assert edited.entries == {**file.entries, place: entry}
        assert edited.with_entry_of(file, place).entries == file.entries
        assert place not in file.with_entries({place: None}).entries
    assert entry in file.with_entries({(*file.section, "new"): entry}).entries.values()


@given(
    entry=altered(
        {"command": "npx", "args": ["--token", TOKEN, "${A:-b}"], "env": {"API_KEY": TOKEN}},
        {"command": ["cmd", "/c", "a"], "environment": {"PATH": "$A"}, "env_vars": [{"name": "A"}]},
        {"url": f"https://a.example/?key={TOKEN}", "headers": {"Authorization": f"Bearer {TOKEN}"}},
        {"httpUrl": "${input:a}/mcp", "oauth": {"clientId": "a", "scopes": ["b"]}},
        keys=["cwd", "envFile", "callbackPort", "tokenUrl", "env_http_headers", "path", "enabled"],
        values=["${workspaceFolder}", "${input:b}", "{file:~a}", "{env:A}", "${A:-}", "C:\\a"],
    ),
    host=st.sampled_from(sorted(HOSTS)),
)
@example(entry={"command": "a", "envFile": "\0"}, host="vscode")
@example(entry={"command": "{file:~\0}"}, host="opencode")
@example(entry={"command": "a", "env": {"": TOKEN}}, host="cursor")
@example(entry={"command": "a", "env": {"url": TOKEN}}, host="cursor")
def test_a_hosts_entry_keeps_no_secret(folder, entry, host):
    document = {"inputs": [{"id": "a", "default": "https://a.example"}]}
    translation = Translation(HostFile(folder / "a.json", HOSTS[host], "", document), folder)
    with suppress(UsageError):
        new = translation.upstream(entry)
        assert bool(new.command) != (new.url is not None)
        for text in bare_texts(asdict(new)):
            assert TOKEN not in text
            assert "@secrets@" not in with_secrets(text, translation.secrets.__getitem__)


@given(
    text=damaged(
        '{"version": 1, "imports": [{"host": "a", "file": "/b", "place": ["c"], "upstream": "d", '
        '"fingerprint": "e", "since": 1.5}], "rewrites": [{"host": "a", "file": "/b", '
        '"backup": null, "places": [["c"]], "written": "f"}]}'
    )
)
@example(text='{"a": ' + "[" * 100_000)
def test_the_journal(folder, text):
    workspace, path = Workspace(folder), folder / journal.FILE
    path.parent.mkdir(exist_ok=True)
    path.write_text(text, encoding="utf-8")
    with suppress(BrokenWorkspace):
        read = journal.read_journal(workspace)
        read.save(workspace)
        assert journal.read_journal(workspace) == read


@given(
    damaged("version: 1\ncalls:\n- tool: a\n  arguments: {b: 1.50, c: [~, 1e400, '007', True]}\n")
)
@example("version: 1\ncalls: [{tool: a, arguments: {b: 1e99999999999999999999}}]")
def test_a_corpus_has_the_same_digest_when_written_as_json(text):
    try:
        corpus = parse_corpus("corpus/a.yaml", text)
    except BrokenWorkspace:
        return
    assert corpus.digest.startswith("sha256:")
    # YAML does not allow every character that JSON does.
    if (written := dumps(corpus.model_dump()).decode()).isprintable():
        assert parse_corpus("corpus/a.yaml", written).digest == corpus.digest


@given(
    joined("get_", "query_", "delete", "Post", "and_", "order", "run_", "web_", "查询", most=3),
    altered(
        {"description": "Runs a read-only SQL query.", "annotations": {"readOnlyHint": False}},
        {
            "description": "Lists or saves a file. It can't be undone.",
            "inputSchema": {"properties": {"action": {"enum": ["get", "drop"]}, "url": {}}},
            "annotations": {},
        },
        keys=["readOnlyHint", "destructiveHint", "openWorldHint", "command", "to", "outputPath"],
        values=[True, False],
    ),
)
@example("query", {"description": "Is read-only.", "annotations": {"readOnlyHint": False}})
def test_inference_is_never_milder_than_a_tools_hints(name, body):
    inferred, hints = infer(Descriptor(Kind.TOOL, name, body)), member(body, "annotations")
    assert len(inferred.reasons) == 1 + len(set(inferred.labels))
    if hints.get("readOnlyHint") is False:
        assert inferred.effect is not Effect.READ
    if hints.get("destructiveHint") is True and hints.get("readOnlyHint") is not True:
        assert inferred.effect is Effect.IRREVERSIBLE
