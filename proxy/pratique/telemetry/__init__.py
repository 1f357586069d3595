"""Traces and metrics. Their libraries are slow to import, so each is loaded only if it is on."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from pratique.core.exchange import Operation
from pratique.core.strictjson import Object
from pratique.core.tracing import Trace, with_baggage_of

if TYPE_CHECKING:
    from pratique.telemetry.metrics import Metrics
    from pratique.telemetry.traces import Traces


class Span:
    """The span of one operation. This base class only forwards the host's trace context."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace

    def sending(self) -> Trace:
        """Return the trace context to send to the upstream."""
        return self.trace

    def end(self, record: Object) -> None:
        pass


class Telemetry:
    def __init__(self, settings: Object, expand: Callable[[str], str]) -> None:
        self.metrics: Metrics | None = None
        self._traces: Traces | None = None
        self._baggage = settings["baggage"]
        if settings["metrics"]:
            from pratique.telemetry import metrics

            self.metrics = metrics.Metrics()
        if settings["otlp"]:
            from pratique.telemetry import traces

            self._traces = traces.Traces(
                expand(settings["otlp"]),
                {name: expand(value) for name, value in settings["headers"].items()},
                settings["sample"],
                self.metrics.dropped if self.metrics else lambda cause, spans: None,
            )

    def begin(self, operation: Operation) -> Span:
        trace = operation.trace and with_baggage_of(operation.trace, self._baggage)
        return self._traces.begin(operation, trace) if self._traces else Span(trace)

    def end(self, span: Span, record: Object) -> None:
        span.end(record)
        if self.metrics:
            self.metrics.ended(record)

    def close(self) -> None:
        if self._traces:
            self._traces.close()
