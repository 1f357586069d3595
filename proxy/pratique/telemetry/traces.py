"""OpenTelemetry traces. Each operation has a server span with a client span inside it."""

import threading
from collections.abc import Callable, Sequence

from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExportResult
from opentelemetry.sdk.trace.sampling import TraceIdRatioBased
from opentelemetry.trace import SpanKind, StatusCode, Tracer, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from pratique import VERSION
from pratique.core.exchange import Operation
from pratique.core.strictjson import Object
from pratique.core.tracing import Trace

MAX_WAITING = 8192

_W3C = TraceContextTextMapPropagator()
_NAMED = {"tool": "gen_ai.tool.name", "prompt": "gen_ai.prompt.name", "agent": "gen_ai.agent.name"}


class Traces:
    def __init__(
        self,
        url: str,
        headers: dict[str, str],
        sample: float,
        dropped: Callable[[str, int], None],
    ) -> None:
        resource = Resource.create({"service.name": "pratique", "service.version": VERSION})
        self._provider = TracerProvider(TraceIdRatioBased(sample), resource, shutdown_on_exit=False)
        self._provider.add_span_processor(
            _CountingProcessor(_CountingExporter(url, headers, dropped))
        )
        self._tracer = self._provider.get_tracer("pratique", VERSION)

    def begin(self, operation: Operation, trace: Trace) -> "OperationSpan":
        return OperationSpan(self._tracer, operation, trace)

    def close(self) -> None:
        self._provider.shutdown()


class OperationSpan:
    """An exported span. It holds the operation's id, but no argument, result, URI or caller."""

    def __init__(self, tracer: Tracer, operation: Operation, trace: Trace) -> None:
        self._tracer = tracer
        parent, attributes = _W3C.extract(trace, Context()), {"pratique.operation.id": operation.id}
        self._spans = [
            tracer.start_span(operation.method.name, parent, SpanKind.SERVER, attributes)
        ]
        self.trace = trace
        self.trace = self._context()

    def sending(self) -> Trace:
        """Return the trace context to send to the upstream."""
        if len(self._spans) == 1:
            self._spans.append(
                self._tracer.start_span("", set_span_in_context(self._spans[0]), SpanKind.CLIENT)
            )
        return self._context()

    def end(self, record: Object) -> None:
        protocol, target, outcome = record["protocol"], record["target"], record["outcome"]
        name = record["method"]
        attributes = {
            f"{protocol}.method.name": name,
            f"{protocol}.protocol.version": record["revision"],
            "pratique.upstream": record["upstream"],
            "pratique.release": record["release"],
            "pratique.outcome": outcome,
        }
        # Only an approved name is recorded, because a caller can send any text as a name.
        if target["digest"] and target["kind"] in _NAMED:
            name, attributes[_NAMED[target["kind"]]] = f"{name} {target['name']}", target["name"]
        if record["method"] == "tools/call":
            attributes["gen_ai.operation.name"] = "execute_tool"
        if outcome != "ok":
            attributes["error.type"] = record.get("refusal") or outcome.replace("-", "_")
        for span in reversed(self._spans):
            span.update_name(name)
            span.set_attributes(attributes)
            if outcome != "ok":
                span.set_status(StatusCode.ERROR)
            span.end()

    def _context(self) -> Trace:
        carrier = dict(self.trace)
        _W3C.inject(carrier, set_span_in_context(self._spans[-1]))
        return carrier


class _CountingExporter(OTLPSpanExporter):
    def __init__(
        self, url: str, headers: dict[str, str], dropped: Callable[[str, int], None]
    ) -> None:
        super().__init__(url, headers=headers, timeout=3)
        self.room = threading.Semaphore(MAX_WAITING)
        self.dropped = dropped

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        result = SpanExportResult.FAILURE
        try:
            result = super().export(spans)
        finally:
            self.room.release(len(spans))
            if result is not SpanExportResult.SUCCESS:
                self.dropped("export-failed", len(spans))
        return result


class _CountingProcessor(BatchSpanProcessor):
    """Counts the spans that a full queue drops, which the library does not do."""

    def __init__(self, exporter: _CountingExporter) -> None:
        super().__init__(exporter, MAX_WAITING, schedule_delay_millis=1000)
        self._counting = exporter

    def on_end(self, span: ReadableSpan) -> None:
        if self._counting.room.acquire(blocking=False):
            super().on_end(span)
        else:
            self._counting.dropped("queue-full", 1)
