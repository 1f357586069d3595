"""Writes OCSF events as an OTLP request for logs, and reads the collector's answer."""

from collections.abc import Sequence

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2 as service
from opentelemetry.proto.logs.v1 import logs_pb2 as logs

from pratique import VERSION
from pratique.core import strictjson
from pratique.core.strictjson import Object
from pratique.evidence import ocsf

_SEVERITIES = {
    ocsf.INFORMATIONAL: logs.SEVERITY_NUMBER_INFO,
    ocsf.LOW: logs.SEVERITY_NUMBER_WARN,
    ocsf.MEDIUM: logs.SEVERITY_NUMBER_WARN2,
    ocsf.HIGH: logs.SEVERITY_NUMBER_ERROR,
}


def request_of(events: Sequence[Object]) -> bytes:
    """Return one log record for each event, whose body is the event as JSON text."""
    request = service.ExportLogsServiceRequest()
    source = request.resource_logs.add()
    for key, text in {"service.name": "pratique", "service.version": VERSION}.items():
        source.resource.attributes.add(key=key, value={"string_value": text})
    scope = source.scope_logs.add(scope={"name": "pratique", "version": VERSION})
    for event in events:
        scope.log_records.add(
            time_unix_nano=min(max(event["time"], 0) * 1_000_000, 2**64 - 1),
            severity_number=_SEVERITIES[event["severity_id"]],
            severity_text=event["severity"],
            event_name="ocsf.api_activity",
            body={"string_value": strictjson.dumps(event).decode()},
            attributes=[
                {"key": "log.record.uid", "value": {"string_value": event["metadata"]["uid"]}}
            ],
        )
    return request.SerializeToString()


def rejected_in(answer: bytes) -> int:
    """Return how many log records a successful answer says that the collector has rejected."""
    try:
        response = service.ExportLogsServiceResponse.FromString(answer)
    except DecodeError:
        return 0
    return response.partial_success.rejected_log_records
