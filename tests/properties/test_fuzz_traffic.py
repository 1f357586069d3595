"""What reads a call or an answer takes any input, or raises the error that its callers expect.

For a longer search: scripts/test tests/properties --hypothesis-profile long --timeout 0
"""

import asyncio
import gzip
import json
import unicodedata
from contextlib import suppress
from decimal import Decimal
from itertools import pairwise
from pathlib import Path

import jsonschema_rs
from hypothesis import example, given
from hypothesis import strategies as st
from pydantic import ValidationError

from pratique.containment.locations import Locator, comparable
from pratique.containment.paths import PathUse, mentions
from pratique.containment.records import fields_of
from pratique.containment.tracing import find, find_in_arguments
from pratique.core import jsonrpc, masking, spellings, strictjson
from pratique.core.descriptors import Key, Kind
from pratique.core.exchange import Result, UpstreamError
from pratique.core.strictjson import MalformedJson, dumps
from pratique.mcp.search.words import MAX_TERMS, query_terms, synonyms_of, words_in
from pratique.net.http import TooLarge, Unreachable
from pratique.net.keepalive import KeptConnection
from pratique.normalize import cards, messages, schemas
from pratique.normalize.arguments import converted
from pratique.normalize.repair import repaired
from pratique.recovery.conditions import Unclear, filled, shows_effect, values_for
from pratique.relay.conversation import SessionState, UnansweredRequests, messages_in
from pratique.workspace.probes import ProbeSettings
from pratique.workspace.settings import UpstreamSettings
from tests.properties.strategies import altered, damaged, joined

SCHEMAS = altered(
    {
        "type": "object",
        "properties": {
            "a": {"type": "integer", "minimum": 1, "x-mcp-header": "A"},
            "b": {"type": "array", "items": {"$ref": "#/$defs/b"}},
        },
        "required": ["b", "a"],
        "$defs": {"b": {"anyOf": [{"type": "boolean"}, {"type": "null"}]}},
    },
    {
        "properties": {"a": {"oneOf": [{"type": "string"}, {"enum": [2, 1]}]}, "b": {"not": {}}},
        "additionalProperties": False,
    },
    {"if": {"required": ["a"]}, "then": {"properties": {"b": {"contains": {}}}}, "else": {}},
    {"allOf": [{"properties": {"a": {}}}], "unevaluatedProperties": {"prefixItems": [{}]}},
    keys=[
        *sorted(schemas.SINGLE | schemas.LISTED | schemas.NAMED),
        *("$ref", "$id", "$anchor", "type", "enum", "const", "required", "pattern", "nullable"),
        *("minimum", "exclusiveMinimum", "maxContains", "dependentRequired", "x-mcp-header"),
    ],
    values=[
        *("#", "#a", "#/properties/a", "#/allOf/0", "#/required/0", "String", r"[\w-.]", "("),
        *(["string", "null"], ["b", "a"], {"a": ["b"]}, {"type": "any"}, [{"type": "any"}, {}]),
        *({"$ref": "#/properties/a"}, {"$ref": "#/none"}, {"type": "number", "nullable": True}),
    ],
)
ARGUMENTS = altered(
    {"a": 1, "b": [True, None]},
    {"a": "2", "b": '["True"]'},
    {"a": "x"},
    keys=["a", "b", "c"],
    values=["null", "1.0", "1e99999999999999999999", '{"a":"1"}', '"1"', "[" * 199 + "]" * 199],
)


def validator(schema):
    return jsonschema_rs.validator_for(schema, offline=True, validate_formats=False)


@given(SCHEMAS, ARGUMENTS)
def test_repair_and_conversion_keep_what_is_valid(schema, arguments):
    repair = repaired(schema)
    fits = validator(repair.schema).is_valid(arguments)
    reading = converted(repair.schema, arguments)
    assert reading is arguments or (not fits and reading.keys() <= arguments.keys())
    try:
        fitted = validator(schema).is_valid(arguments)
    except (ValueError, jsonschema_rs.ReferencingError):
        return
    # The original validator ignores `nullable`, and a `$ref` that loops has no defined meaning.
    loops = any(each.get("$ref") in ("#", "#/properties/a", "#/allOf/0") for each in parts(schema))
    if not loops and b'"nullable":true' not in dumps(schema):
        assert fits == fitted or (fits and repair.unenforced)


def parts(schema):
    return [each for _, each in schemas.subschemas(schema)]


@given(SCHEMAS)
def test_sorting_a_schema_and_removing_a_keyword(schema):
    ordered, bare = schemas.in_order(schema), schemas.without_keyword(schema, schemas.HEADER)
    assert schemas.in_order(ordered) == ordered
    assert sorted(dumps(ordered)) == sorted(dumps(schema))
    assert schemas.mirrored_arguments(bare) == {}
    if schemas.header_fault(schema) is None:
        assert bool(schemas.mirrored_arguments(schema)) == (bare != schema)


MESSAGES = altered(
    {"jsonrpc": "2.0", "id": 1, "result": {"content": [{"type": "text", "text": "a"}]}},
    {"jsonrpc": "2.0", "id": "1", "error": {"code": 1, "message": "a"}, "result": None},
    {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "a", "_meta": {}}},
    {"jsonrpc": "2.0", "id": 1, "method": "resources/subscribe", "params": {"uri": "a"}},
    {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}},
    keys=["id", "method", "params", "result", "error", "inputSchema", "task"],
    values=["initialize", "logging/setLevel", "resources/unsubscribe", "subscriptions/listen"],
)


@given(
    damaged(
        '{"jsonrpc":"2.0","id":1.0,"result":{"a":NaN,"a":"\\ud800","b":1e9999999999999999999}}',
        'INFO {"a": 1} {"jsonrpc":"2.0","id":"7","error":null,"result":{}} done',
        '[{"jsonrpc":"2.0","method":"a","params":{"b":-Infinity}},2]',
    ),
    st.sampled_from([b"", b"\xff", b"\xed\xa0\x80"]),
)
def test_an_upstreams_damaged_messages_become_strict_json(text, stray):
    data = text.encode().replace(b"a", b"a" + stray, 1)
    found = messages.amid_text(data)
    with suppress(MalformedJson):
        found += messages.in_body(data)
    assert strictjson.loads(dumps(found)) == found
    assert (number := messages.id_in_fragment(data)) is None or b"%d" % number in data


@given(MESSAGES)
def test_an_upstreams_whole_messages(message):
    [read] = messages.in_body(dumps(message))
    if None not in message.values() and not isinstance(message.get("id"), Decimal):
        assert read == message
    if "jsonrpc" in message:
        [copy] = messages.amid_text(b"INFO sent " + dumps(message) + b" in 1 ms")
        assert copy == read and messages.outline(copy) == messages.outline(read)
    assert type(messages.own_id(message.get("id"))) in (int, type(None))
    for key in (Key(Kind.TOOL, "a"), Key(Kind.PROMPT, "a")):
        assert messages.completed(entry := messages.completed(message, key), key) == entry


@given(MESSAGES, joined("v", "0", "1", ".", "3", " "))
def test_an_agents_cards_and_answers(message, version):
    assert cards.response(response := cards.response(message)) == response
    assert not {"result", "error"} <= response.keys()
    assert cards.field({"protocol_version": message}, "protocolVersion") is message
    spoken = cards.spoken_version(version)
    assert not spoken or cards.spoken_version(spoken) == spoken
    rules = ["result"], {"method": ["unknown", "tools/call"]}
    known = cards.without_unknown(message, *rules)
    assert known.keys() == message.keys() - {"result"}
    assert cards.without_unknown(known, *rules) == known


@given(st.lists(st.tuples(st.booleans(), MESSAGES), max_size=4), st.binary(max_size=8))
@example([(True, {"id": True, "method": "ping"})], b"")
def test_the_relay_ends_a_conversation_with_valid_messages(lines, noise):
    session = SessionState()
    unanswered = UnansweredRequests(session)
    for is_hosts, message in lines:
        follow = unanswered.from_host if is_hosts else unanswered.from_proxy
        follow(messages_in(dumps(message)) + messages_in(noise))
    endings = [jsonrpc.read(each) for each in json.loads(json.dumps(unanswered.endings()))]
    asked = [each.get("id") for is_hosts, each in lines if is_hosts and "method" in each]
    assert all(each.id in asked for each in endings if isinstance(each, jsonrpc.Response))
    assert all("method" in each for each in session.summary()["requests"])


class StubTransport(asyncio.Transport):
    is_aborted = False

    def abort(self):
        self.is_aborted = True

    def is_closing(self):
        return self.is_aborted

    def get_write_buffer_size(self):
        return 0

    def write(self, *data):
        """Nothing is sent, and the test decides when data arrives."""

    pause_reading = resume_reading = write


async def outcome_of(data, cuts):
    """Deliver a response in pieces and close. Return what was read, or None if that failed."""
    connection, transport = KeptConnection(lambda kept: None), StubTransport()
    connection.connection_made(transport)

    async def read():
        with suppress(Unreachable, TooLarge), await connection.exchange(b"") as response:
            return response.status, list(response.headers.items()), await response.read(1 << 20)

    reading = asyncio.create_task(read())
    for start, end in pairwise(sorted({0, len(data), *(cut % len(data) for cut in cuts)})):
        await asyncio.sleep(0)
        if not transport.is_aborted:
            connection.data_received(data[start:end])
    connection.connection_lost(None)
    for _ in range(3):
        await asyncio.sleep(0)
    assert reading.done(), "It still waits, although the connection has ended."
    return reading.result()


ZIPPED = (gzip.compress(b"he", mtime=0) + gzip.compress(b"llo", mtime=0)).decode("latin-1")
RESPONSES = (
    "HTTP/1.1 200 OK\r\nContent-Length: 5\r\nA:\r\nB:  c d \r\n\r\nhello",
    "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2 \r\nhe\r\n3;a=b\r\nllo\r\n"
    "0\r\nA: b\r\n\r\n",
    "HTTP/1.1 103 Early Hints\r\nLink: a\r\n\r\nHTTP/1.1 200\r\nContent-Length: 5\r\n\r\nhello",
    "HTTP/1.0 200 OK\nA: \xff\n\nhello",
    f"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nContent-Length: {len(ZIPPED)}\r\n\r\n{ZIPPED}",
)
CUTS = st.lists(st.integers(0, 200), max_size=6)


@given(st.sampled_from(RESPONSES), CUTS, st.integers(0, 199))
@example(RESPONSES[0], [], 99)
@example(RESPONSES[0], [], 199)
def test_an_http_response_is_the_same_wherever_it_is_cut(text, cuts, interim):
    data = text.encode("latin-1")
    whole = asyncio.run(outcome_of(data, []))
    assert whole[::2] == (200, b"hello")
    assert asyncio.run(outcome_of(data, cuts)) == whole
    # What an interim response carries must not become a part of the final one.
    before = b"HTTP/1.1 %03d A\r\nContent-Length: 2\r\n\r\nno" % interim
    assert asyncio.run(outcome_of(before + data, cuts)) in (None, whole)


@given(damaged(*RESPONSES), CUTS)
def test_a_damaged_http_response_ends(text, cuts):
    if outcome := asyncio.run(outcome_of(text.encode("latin-1", "replace") or b" ", cuts)):
        status, headers, body = outcome
        lengths = [value for name, value in headers if name.lower() == "content-length"]
        assert 200 <= status <= 999
        if lengths and status not in (204, 304) and "gzip" not in text:
            assert len(body) == int(lengths[0])


TEXTS = joined(
    *("a@b.example", "https://c.example/d", "c.example", "//", "To: ", "+44 20 7946 0958", "@"),
    *("rm -r ", "cp ", " > ", "; ", "/e/f", "../g", "~/", "*", '["h@i.example"]', "xn--", "["),
)
CALLS = altered(
    {"path": "/a", "edits": [{"text": "b"}], "files": {"c.txt": "d"}},
    {"command": ["sh", "-c", "mv a b"], "source": "a", "action": "delete"},
    {"url": "c.example/d", "cc": ["a@b.example"], "body": '{"to": "e@f.example"}'},
    keys=["cwd", "args", "destination", "account", "a/b"],
)
PLACES = st.sampled_from(["path", "command", "url", "cc", "account", "body", "other"])


@given(st.sampled_from(["move_file", "copyFile", "git_add", ""]), CALLS, PLACES, TEXTS)
def test_paths_and_destinations_in_a_call(tool, arguments, key, text):
    arguments = {**arguments, key: text, "file": "x", "to": "z@z.example"}
    changed, read = (list(mentions(tool, arguments, is_read=each)) for each in (False, True))
    assert read == [each._replace(use=PathUse.READ) for each in changed]
    assert any(each.text == "x" and each.is_certain for each in read)
    found = find_in_arguments(arguments)
    assert found.is_complete and all(each.value for each in found.identifiers)
    assert any(each.value == "z@z.example" and each.whole for each in found.identifiers)


LOCATOR = Locator(
    UpstreamSettings(command=["docker", "run", "-v", "/outside:/in", "image"]), Path("/w"), None
)


@given(
    joined(
        *("/", "..", ".", "~", "$HOME", "file://", "%00", "%2e", "%ff", "\0", "\n", "a", "\xe9"),
        *("/in", "/proc/self/cwd/", "/System/Volumes/Data", "a/../" * 900),
    )
)
@example("/System/Volumes/Database")
def test_every_reading_of_a_path_is_absolute(text):
    for path in LOCATOR.readings(text, ["/w"]):
        form = comparable(path)
        assert path.startswith("/") and "\0" not in path
        assert form.startswith("/") and form.endswith("/")
        assert comparable(unicodedata.normalize("NFD", path)) == form


@given(
    damaged(
        "- from: a@b.example\n  link: https://c.example/d\n  body: See https://e.example/f now\n",
        '[{"sender": {"email": "a@b.example"}, "url": "https://c.example/d"}]',
        "Title: a\nURL: https://c.example/d\n",
    ),
    CALLS,
)
def test_what_a_result_mentions_in_prose_is_no_field(text, structured):
    blocks = [{"text": text}, {"text": "Write to a@b.example today."}, structured]
    result = {"content": blocks, "structuredContent": structured}
    assert "a@b.example" in find(result).values
    assert "a@b.example" not in fields_of(result)


@given(
    altered(
        {"arguments": {"q": ["$arguments.a"]}, "happened": {"contains": "$key"}},
        {
            "happened": {"field": "rows.*.a", "equals": "$arguments.a"},
            "absent": {"contains": "none"},
        },
        keys=["field", "equals"],
        values=["$key", "$arguments.", "$arguments.b.c", "rows", "*"],
    ),
    ARGUMENTS,
    altered(
        {"content": [{"text": '{"rows": [{"a": "1.00"}]}'}, {"text": "k"}]},
        {"structuredContent": {"rows": [{"a": 2}]}, "message": "none"},
        keys=["isError"],
        values=["sNaN", "none", "1e99999999999999999999"],
    ),
    st.sampled_from([Result, UpstreamError]),
)
def test_a_probe_concludes_nothing_from_an_error_or_a_masked_result(fields, arguments, body, kind):
    try:
        probe = ProbeSettings.model_validate({**fields, "tool": "a", "settle": "1s"})
    except ValidationError:
        return
    values = values_for(probe, arguments, "k")
    if values.keys() != probe.placeholders:
        return
    assert filled(probe.arguments, values).keys() == probe.arguments.keys()
    with suppress(Unclear):
        assert shows_effect(probe, kind(body, None, is_masked=True), values)
        assert kind is Result and body.get("isError") is not True


@given(joined("GitHub", "get_", "the ", "files ", "https://a ", "查询", "हिंदी", "İ", "ﬁ", "é"))
def test_search_words(text):
    words, terms = words_in(text), query_terms(text)
    assert all(word.split() == [word] and '"' not in word for word in words + terms)
    assert words_in(unicodedata.normalize("NFD", text)) == words
    assert len(set(terms)) == len(terms) <= MAX_TERMS
    assert set(synonyms_of(terms)).isdisjoint(terms)


@given(
    joined("/", '"', "\\", "&", "<", " ", "é", "\n", "0123456789abc", most=4),
    joined("a", '","', "pratique/", "\n", most=2),
    st.integers(0, 99),
)
def test_no_spelling_of_a_secret_is_left(middle, around, number):
    secret = f"Zq7{middle[:50]}Xw9"
    known = sorted(spellings.as_text(secret) | spellings.as_base64(secret))
    spelling = known[number % len(known)]
    text, cut = around + spelling + around, len(around) + 1 + number % (len(spelling) - 1)
    assert masking.mask(around, [secret]) == around
    assert spelling not in masking.mask(text, [secret]) + masking.mask_line(text, [secret])
    assert masking.ends_within(around + secret[: number + 1], secret)
    pieces = [text[:cut], text[cut:]]
    together = masking.masked_together(pieces, lambda each: masking.mask(each, [secret]))
    assert spelling not in "".join(together)
    assert spelling not in "".join(masking.scrub(pieces, [secret]))
    blocks = masking.scrub([{"text": each} for each in pieces], [secret])
    assert spelling not in "".join(each["text"] for each in blocks)
    assert spelling not in "".join(masking.scrub({text: 1}, [secret]))


@given(st.lists(st.sampled_from([b"a", b"\xff", b"\xe9", b"\xc3\xa9", b"/"]), max_size=4))
@example([b"\xff"])
def test_a_secret_from_a_variable_need_not_be_utf_8(middle):
    data = b"Zq7" + b"".join(middle) + b"Xw9"
    secret, echoed = data.decode(errors="surrogateescape"), messages.in_body(b'"%b"' % data)
    assert masking.scrub(echoed, [secret]) == [masking.MASK]
