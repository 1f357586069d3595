"""Traces and metrics, read by their own libraries."""

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from tests.harness.browser import Browser
from tests.harness.waiting import eventually

pytestmark = pytest.mark.slow

TRACE, PARENT = "ab" * 16, "cd" * 8
CONTEXT = {
    "traceparent": f"00-{TRACE}-{PARENT}-00",
    "tracestate": "a=b",
    "baggage": "team=red, role=admin",
}


@pytest.fixture
async def collector():
    async def take(request):
        for resource in ExportTraceServiceRequest.FromString(await request.read()).resource_spans:
            server.spans += [span for scope in resource.scope_spans for span in scope.spans]
        return web.Response(status=server.status)

    app = web.Application()
    app.router.add_post("/v1/traces", take)
    async with TestServer(app) as server:
        server.spans, server.status = [], 200
        yield server


async def metric(proxy, name, **labels):
    _, text = await Browser().open(f"{proxy.server.admin_url}/metrics")
    samples = (
        sample for family in text_string_to_metric_families(text) for sample in family.samples
    )
    return sum(
        each.value
        for each in samples
        if each.name == name and labels.items() <= each.labels.items()
    )


@pytest.mark.parametrize("carrier", ["headers", "meta"])
async def test_context_goes_on_in_both_places_with_only_listed_baggage(
    proxy, calendar, era, carrier
):
    await proxy.configure(telemetry={"baggage": ["team"]})
    await proxy.approve("calendar")
    host = await proxy.host("calendar", era, headers=CONTEXT if carrier == "headers" else {})

    await host.request(
        "tools/call",
        {"name": "echo"},
        meta={**CONTEXT, "Baggage": "x=y"} if carrier == "meta" else {},
    )

    [call], expected = calendar.calls, {**CONTEXT, "baggage": "team=red"}
    assert {
        name: value for name, value in call.params["_meta"].items() if "/" not in name
    } == expected
    assert {name: call.headers[name] for name in CONTEXT} == expected
    operation = (await proxy.recorded(kind="receipt"))["operation_id"]
    assert "red" not in str(
        (await (await proxy.services()).payloads.get(operation, "input")).values()
    ).split("'")


async def test_spans_follow_the_conventions_and_hold_no_content(collector, proxy, calendar):
    await proxy.configure(
        telemetry={"otlp": str(collector.make_url("/v1/traces")), "metrics": True}
    )
    await proxy.approve("calendar")
    host = await proxy.host("calendar", headers=CONTEXT)
    await host.call("fail", text="hush")
    await host.call("hush")
    await eventually(lambda: len(collector.spans) == 3)

    client, server, refused = collector.spans
    attributes = {each.key: each.value.string_value for each in server.attributes}
    assert (server.name, server.trace_id.hex(), server.parent_span_id.hex()) == (
        "tools/call fail",
        TRACE,
        PARENT,
    )
    assert (
        client.parent_span_id == server.span_id
        and client.span_id.hex() in calendar.calls[0].headers["traceparent"]
    )
    assert (
        attributes.items()
        >= {
            "mcp.method.name": "tools/call",
            "gen_ai.tool.name": "fail",
            "error.type": "tool_error",
        }.items()
    )
    assert refused.name == "tools/call" and "hush" not in str(collector.spans)
    assert await metric(proxy, "pratique_operations_total", refusal="unapproved") == 1
    assert (
        await metric(proxy, "pratique_operation_seconds_count") == 2
        and await metric(proxy, "pratique_ready") == 1
    )

    collector.status = 400
    assert (await host.call("echo")).refusal is None
    await eventually(
        lambda: metric(proxy, "pratique_telemetry_dropped_spans_total", cause="export-failed")
    )


async def test_a_full_queue_drops_spans_and_counts_them(collector, proxy, calendar, monkeypatch):
    monkeypatch.setattr("pratique.telemetry.traces.MAX_WAITING", 512)
    await proxy.configure(
        telemetry={"otlp": str(collector.make_url("/v1/traces")), "metrics": True}
    )
    tracer = (await proxy.start()).runtime.telemetry.traces._tracer

    for _ in range(600):  # The collector shares this loop, so nothing leaves meanwhile.
        tracer.start_span("x").end()

    assert await metric(proxy, "pratique_telemetry_dropped_spans_total", cause="queue-full") == 88


async def test_metrics_are_off_by_default(proxy):
    assert (await Browser().open(f"{(await proxy.start()).admin_url}/metrics"))[0] == 401
