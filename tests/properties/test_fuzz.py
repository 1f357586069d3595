"""Every parser of the project's own answers any input, or raises the error that its callers expect.

For a longer search: scripts/test tests/properties --hypothesis-profile long --timeout 0
"""

import asyncio
import re
from contextlib import suppress
from pathlib import Path

from hypothesis import example, given
from hypothesis import strategies as st

from pratique.a2a import legacy, shapes
from pratique.containment.identifiers import identifiers_in
from pratique.core import jsonrpc, strictjson
from pratique.core.descriptors import Descriptor, Kind
from pratique.core.refusals import Refusal
from pratique.core.tracing import trace_in, with_baggage_of
from pratique.manage.setup.hosts import jsonc
from pratique.manage.setup.literal_secrets import written_secrets
from pratique.mcp import headers
from pratique.net import sse
from pratique.net.http import TooLarge
from pratique.registry.warnings import Neighbours, cautions
from pratique.runtime import launchers
from pratique.workspace import quantities
from pratique.workspace.load import parse_settings, release_in
from pratique.workspace.pinfile import parse_pins
from pratique.workspace.policyfiles import parse_policies
from pratique.workspace.problems import BrokenWorkspace
from tests.properties.strategies import damaged

ROOT = Path(__file__).parents[2]
SETTINGS = [
    *re.findall(
        r"```yaml\n(version.*?)```", (ROOT / "docs/configuration.md").read_text(), re.DOTALL
    )
]
SETTINGS += [
    f"version: 1\n{block}"
    for page in ("console", "containment", "releases", "operations", "credentials")
    for block in re.findall(r"```yaml\n(.*?)```", (ROOT / f"docs/{page}.md").read_text(), re.DOTALL)
]
WORDS = sorted(
    {
        *(name for fields in shapes.SHAPES.values() for name in fields),
        "jsonrpc",
        "method",
        "params",
        "result",
        "error",
        "code",
        "kind",
        "file",
        "2.0",
        "properties",
        "x-mcp-header",
        "annotations",
        "command",
        "env",
    }
)
WORD = st.sampled_from(WORDS) | st.text(max_size=4)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | WORD,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORD, inner, max_size=5),
    max_leaves=15,
)
OBJECTS = st.dictionaries(WORD, VALUES, max_size=5)


@given(damaged(*SETTINGS))
@example("a: 1\n%YAML 1.3\n---\nb: 2")
@example(f"version: 1\nlimits: {{request_size: {'9' * 400}MiB}}")
def test_settings_and_policy_data(text):
    with suppress(BrokenWorkspace):
        assert parse_settings(text).version == 1
    with suppress(BrokenWorkspace):
        assert isinstance(parse_policies({"policies/data.yaml": text}).data, dict)


@given(
    damaged(
        (ROOT / "registry/time.json").read_text()[:700] + "}}]}]}",
        '{"version":1,"settings":{"version":1},"modules":{},"data":{},"registry":{}}',
    )
)
def test_registry_files_and_bundles(text):
    with suppress(BrokenWorkspace):
        assert all(pin.forms for pin in parse_pins("registry/a.json", text).values())
    with suppress(BrokenWorkspace):
        assert release_in(text.encode()).settings.version == 1


@given(damaged('{"a": {"b": [1, "x,]"], /* c */ }, // d\n}'))
def test_a_hosts_file(text):
    with suppress(ValueError):
        assert strictjson.loads(strictjson.dumps(value := jsonc.loads(text))) == value


@given(damaged("30s", "16MiB", "10/s", "0.25", "never"))
@example("9" * 400 + "MiB")
def test_quantities(text):
    for parse in (
        quantities.parse_duration,
        quantities.parse_size,
        quantities.parse_rate,
        quantities.parse_amount,
    ):
        with suppress(ValueError):
            assert parse(text) is not None


@given(OBJECTS, st.sampled_from(sorted(shapes.SHAPES)), st.sampled_from([shapes, legacy]))
def test_a2a_shapes(value, shape, version):
    with suppress(ValueError):
        read = version.read(value, shape)
        assert shapes.read(read, shape) == read


@given(
    OBJECTS,
    OBJECTS,
    damaged("=?base64?aGk=?=", "00-" + "ab" * 16 + "-" + "cd" * 8 + "-01", "a=b,c=d"),
)
def test_messages_and_headers(message, schema, header):
    with suppress(ValueError):
        assert jsonrpc.read({"jsonrpc": "2.0", **message})
    given = dict.fromkeys(
        ("mcp-name", "mcp-param-a", "traceparent", "tracestate", "baggage"), header
    )
    with suppress(Refusal):
        headers.check_routing(
            {**given, "mcp-protocol-version": "v", "mcp-method": "tools/call"},
            "v",
            "tools/call",
            message,
        )
    with suppress(Refusal):
        headers.check_parameters(
            given, message, Descriptor(Kind.TOOL, "a", {"inputSchema": schema})
        )
    assert all(
        text.isascii() and text.isprintable()
        for text in with_baggage_of(trace_in(given), ["a"]).values()
    )


@given(damaged("id: 1\r\nretry: 5\nevent: a\ndata: {}\n\n:\n\n"))
def test_event_streams(text):
    async def chunks():
        yield text.encode()

    async def read():
        return [event async for event in sse.read_events(chunks(), 100)]

    with suppress(TooLarge):
        assert all(len(event.data) <= 100 for event in asyncio.run(read()))


@given(damaged("npx -y @a/b@1.2.3 x", "uvx --from a[b]==1 c", "docker run -i --rm a/b:c@sha256:00"))
def test_commands(text):
    package = launchers.find(text.split(" "))
    assert package is None or (
        package.floats in (True, False) and len(package.at("1").command) == len(text.split(" "))
    )


@given(
    damaged("Mail a@b.example, see https://c.example/d or pay GB29 NWBK 6016 1331 9268 19 in /e/f"),
    OBJECTS,
)
def test_what_reads_outside_text(text, body):
    assert all(each.value for each in identifiers_in(text))
    found = cautions(
        Descriptor(Kind.TOOL, text, {**body, "description": text}),
        None,
        Neighbours((), {text[:9]: "b"}),
    )
    assert all(each.message.isprintable() for each in found)
    assert all(written_secrets({**body, "x": text}))
