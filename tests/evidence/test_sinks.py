"""Analysts get every record as an OCSF event, whatever happens to the sink or the proxy."""

import asyncio
import json
import signal
from datetime import UTC, datetime

import pytest
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2 as otlp
from sqlalchemy import text

from fixtures.agent import Agent
from pratique.evidence import ocsf
from pratique.evidence.verify import verify
from pratique.outbox import runner, sinks
from pratique.runtime.runtime import tidy
from pratique.workspace.coherence import faults
from pratique.workspace.settings import RetentionSettings, Settings
from tests.harness import programs
from tests.harness.host import INFO
from tests.harness.processes import free_port, run
from tests.harness.receiver import Receiver
from tests.harness.waiting import eventually

DOWN = [(503, {})] * 100_000
VALIDATE = """
import json, sys, jsonschema, ocsf_json_schema as published
for event in json.load(open(sys.argv[1])):
    schemas = published.get_ocsf_schema(version=event["metadata"]["version"])
    schema = published.OcsfJsonSchemaEmbedded(schemas).get_class_schema(
        "api_activity", profiles=event["metadata"]["profiles"]
    )
    errors = jsonschema.Draft202012Validator(schema).iter_errors(event)
    print(json.dumps([error.message for error in errors]))
"""


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(runner, "POLL_INTERVAL", 0.02)
    for name, seconds in {"PAUSE": 0, "LONGEST_RETRY": 0.05, "LEASE": 10}.items():
        monkeypatch.setattr(sinks, name, seconds)


def events_in(delivery):
    match delivery.headers["content-type"]:
        case "application/x-ndjson":
            return [json.loads(line) for line in delivery.body.splitlines()]
        case "application/json":
            return json.loads(delivery.body)
        case "application/x-protobuf":
            [source] = otlp.ExportLogsServiceRequest.FromString(delivery.body).resource_logs
            return [json.loads(each.body.string_value) for each in source.scope_logs[0].log_records]


def accepted(receiver):
    return [one for each in receiver.deliveries if each.status == 200 for one in events_in(each)]


async def everything(proxy, receiver):
    """Wait until the sink has accepted each record that exists now, and return its events."""
    digests = {record["digest"] for record in await proxy.records(loads=True)}
    await eventually(
        lambda: digests <= {event["metadata"]["uid"] for event in accepted(receiver)},
        "every record at the sink",
        patience=50,
    )
    return accepted(receiver)


def one(events, kind, code):
    found = (each for each in events if each["metadata"]["event_code"] == kind)
    return [each for each in found if each.get("status_code") == code][-1]


@pytest.mark.parametrize("form", ["ndjson", "json", "otlp"])
async def test_a_sink_gets_old_and_new_records_in_order(proxy, calendar, receiver, form):
    await proxy.approve("calendar")
    proxy.write(".pratique/sink-token", "the-secret-of-the-sink")
    headers = {"Authorization": "Bearer ${file:.pratique/sink-token}"}
    await proxy.configure(sinks={"siem": {"url": receiver.url, "format": form, "headers": headers}})
    await proxy.call("calendar", "create_event", title="a private title")

    events = await everything(proxy, receiver)

    assert [each["metadata"]["uid"] for each in events] == [
        each["digest"] for each in await proxy.records(loads=True)
    ]
    call = one(events, "receipt", "ok")
    assert (call["type_uid"], call["status_id"], call["action_id"]) == (600303, 1, 1)
    assert (call["actor"]["user"]["uid"], call["actor"]["app_name"]) == ("local", INFO["name"])
    assert (call["api"]["operation"], call["resources"][0]["name"]) == (
        "tools/call",
        "create_event",
    )
    assert "a private title" not in json.dumps(events)
    assert receiver.deliveries[0].headers["authorization"] == "Bearer the-secret-of-the-sink"


async def test_only_a_sink_that_asks_gets_arguments_and_long_ones_are_cut(
    proxy, calendar, receiver
):
    await proxy.approve("calendar")
    async with Receiver() as plain:
        asking = {"url": receiver.url, "arguments": True}
        await proxy.configure(sinks={"asking": asking, "plain": {"url": plain.url}})
        await proxy.call("calendar", "delete_event", title="lunch")
        await proxy.call("calendar", "create_event", title="x" * 100_000)

        events = await everything(proxy, receiver)
        assert "lunch" not in json.dumps(await everything(proxy, plain))

    held, long = one(events, "refusal", "approval-pending"), one(events, "receipt", "ok")
    assert json.loads(held["api"]["request"]["data"]) == {"title": "lunch"}
    assert held["disposition"] == "Delayed" and "is_truncated" not in held["metadata"]
    assert len(long["api"]["request"]["data"]) == ocsf.LONGEST_ARGUMENTS
    assert long["metadata"]["is_truncated"]


async def test_nothing_is_lost_over_an_outage_a_restart_and_retention(
    either_store, proxy, calendar, receiver
):
    await proxy.approve("calendar")
    await proxy.configure(sinks={"siem": {"url": receiver.url, "arguments": True}})
    before = len(await everything(proxy, receiver))
    receiver.answers = list(DOWN)
    for title in "abc":
        assert (await proxy.call("calendar", "create_event", title=title)).refusal is None
    await eventually(lambda: len(receiver.answers) < len(DOWN) - 1)
    await proxy.restart()
    services, configured = await proxy.services(), proxy.server.runtime.live.release.settings.sinks
    keep_nothing = RetentionSettings(records="0s", arguments="0s")
    await tidy(services, keep_nothing, configured)
    assert not await proxy.records(subject="maintainer"), "what was delivered is removed"

    receiver.answers.clear()
    events = (await everything(proxy, receiver))[before:]

    receipts = [each for each in events if each["metadata"]["event_code"] == "receipt"]
    assert [json.loads(each["api"]["request"]["data"])["title"] for each in receipts] == [*"abc"]
    assert [each["metadata"]["sequence"] for each in events] == [
        before + 1 + number for number in range(len(events))
    ]

    async def is_removed():
        await tidy(services, keep_nothing, configured)
        return not await proxy.records(kind="receipt")

    await eventually(is_removed)
    assert not (await verify(services.store, services.keyring)).faults


async def test_a_sink_that_never_answers_holds_up_no_call_and_no_other_sink(
    proxy, calendar, receiver
):
    waiting = []
    async with await asyncio.start_server(lambda _, out: waiting.append(out), "127.0.0.1") as mute:
        url = f"http://127.0.0.1:{mute.sockets[0].getsockname()[1]}"
        await proxy.approve("calendar")
        await proxy.configure(sinks={"mute": {"url": url}, "siem": {"url": receiver.url}})
        await eventually(lambda: waiting)

        assert (await proxy.call("calendar", "create_event", title="x")).refusal is None
        assert one(await everything(proxy, receiver), "receipt", "ok")
        assert len(waiting) == 1
        await proxy.stop()
        waiting[0].close()


@pytest.mark.slow
async def test_status_says_when_a_sink_is_behind(proxy, calendar, receiver):
    await proxy.approve("calendar")
    await proxy.configure(sinks={"siem": {"url": f"http://127.0.0.1:{free_port()}/?key=hush"}})

    async def status_is(number):
        return (done := await proxy.cli("status")).status == number and done.stdout

    said = await eventually(lambda: status_is(1))
    assert "siem is behind" in said and "does not accept connections" in said
    assert "hush" not in said
    [sink] = (await proxy.cli("status", "--json")).json["sinks"]
    assert sink["behind"] and sink["waiting"] == len(await proxy.records(loads=True))

    await proxy.configure(sinks={"siem": {"url": receiver.url}})
    assert "behind" not in await eventually(lambda: status_is(0))


async def test_a_batch_that_is_too_large_is_split(proxy, calendar, receiver):
    await proxy.approve("calendar")
    for title in "ab":
        await proxy.call("calendar", "create_event", title=title)
    receiver.answers = [(413, {})]
    await proxy.configure(sinks={"siem": {"url": receiver.url}})

    await everything(proxy, receiver)

    whole, half, *_ = (len(events_in(each)) for each in receiver.deliveries)
    assert half == whole // 2


async def test_a_collectors_partial_success_is_logged_and_not_repeated(
    proxy, calendar, receiver, caplog
):
    await proxy.approve("calendar")
    answer = otlp.ExportLogsServiceResponse(partial_success={"rejected_log_records": 1})
    receiver.text = answer.SerializeToString().decode()
    await proxy.configure(sinks={"siem": {"url": receiver.url, "format": "otlp"}})
    await eventually(lambda: "the sink siem rejected 1" in caplog.text)
    await proxy.call("calendar", "echo", text="x")

    assert len(await everything(proxy, receiver)) == len(await proxy.records(loads=True))


async def test_an_edited_cursor_hides_no_record(proxy, calendar, receiver):
    await proxy.approve("calendar")
    store = (await proxy.services()).store
    forged = text("INSERT INTO cursors VALUES ('siem', 1000, 0, 0, NULL, 'x')")
    await store.write(lambda tx: tx.execute(forged))
    await proxy.configure(sinks={"siem": {"url": receiver.url}})

    assert len(await everything(proxy, receiver)) == len(await proxy.records(loads=True)) > 0


@pytest.mark.slow
@pytest.mark.timeout(180)
async def test_replicas_share_a_cursor_and_one_takes_over_from_a_killed_one(
    either_store, proxy, calendar, receiver
):
    await proxy.approve("calendar")
    await proxy.configure(sinks={"siem": {"url": receiver.url}})
    hosts = [await proxy.host("calendar")]
    served = await proxy.serve()
    hosts.append(await proxy.host("calendar"))

    async def call_both():
        await asyncio.gather(*(host.call("create_event", title="x") for host in hosts * 10))

    await call_both()
    events = await everything(proxy, receiver)
    assert [each["metadata"]["sequence"] for each in events] == [*range(1, len(events) + 1)]

    receiver.answers = list(DOWN)
    await call_both()
    await served.stop(signal.SIGKILL)
    receiver.answers.clear()
    events = await everything(proxy, receiver)
    receipts = {each["metadata"]["uid"] for each in events if each.get("status_code") == "ok"}
    assert len(receipts) == 40


@pytest.mark.slow
@pytest.mark.timeout(300)
async def test_events_of_every_kind_fit_the_published_schema(
    proxy, calendar, provider, receiver, tmp_path
):
    await proxy.approve("calendar")
    await proxy.call("calendar", "echo", text="x")
    await proxy.call("calendar", "delete_event", title="x")
    await proxy.grant(await proxy.pending())
    await proxy.call("calendar", "delete_event", title="x")
    await proxy.call("calendar", "no_such_tool")
    host = await proxy.host("calendar")
    await host.request("no/such/method", {})
    trace = {"traceparent": f"00-{'a' * 32}-{'b' * 16}-01"}
    await host.request("tools/call", {"name": "echo", "arguments": {"text": "x"}}, meta=trace)
    async with Agent() as planner:
        await proxy.add("planner", protocol="a2a", url=planner.url, approve=True)
        await proxy.trust(provider)
        alice = await proxy.delegator(
            "planner", client_id="desk", given_name="Alice", email="a@example.com"
        )
        await (await proxy.delegator("planner", subject="bob", upn="CORP\\bob")).begin()
        await alice.call("CancelTask", {"id": (await alice.begin())["id"]})
    services = await proxy.services()
    for outcome in ("tool-error", "error", "cancelled", "unknown"):
        await services.ledger.append("receipt", outcome, {"outcome": outcome}, sync=False)
    await services.ledger.append("receipt", "w", {"outcome": "ok", "observed": "deny"}, sync=False)
    await services.ledger.append("receipt", "bad", {"caller": 7}, sync=False)
    await proxy.configure(sinks={"siem": {"url": receiver.url, "arguments": True}})
    events = await everything(proxy, receiver)

    kinds = [each["metadata"]["event_code"] for each in events]
    assert set(kinds) == {"act", "intent", "receipt", "refusal", "task", "damaged"}
    users = [each["actor"].get("user") for each in events]
    assert {"uid": "bob", "name": "CORP\\bob"} in users
    assert {"uid": "alice", "full_name": "Alice"} | dict.fromkeys(
        ("name", "email_addr"), "a@example.com"
    ) in users
    assert kinds.count("damaged") == 1
    assert {each.get("disposition") for each in events} >= {"Approved", "Delayed", "Blocked"}
    assert abs(events[0]["time"] / 1000 - datetime.now(UTC).timestamp()) < 3600
    (tmp_path / "events.json").write_text(json.dumps([*events, {**events[0], "actor": {}}]))
    python = programs.pypi("ocsf-json-schema==1.2.0", "jsonschema==4.25.1") / "python"
    checked = (await run(python, "-c", VALIDATE, tmp_path / "events.json")).succeeded()
    *real, broken = map(json.loads, checked.stdout.splitlines())
    assert real == [[]] * len(events) and broken


def test_a_sink_cannot_ask_for_arguments_that_are_never_stored():
    sink = {"url": "https://siem.example.com", "arguments": True}
    settings = Settings(version=1, sinks={"siem": sink}, retention={"arguments": "0s"})

    assert [place for place, _ in faults(settings)] == [("sinks", "siem", "arguments")]
