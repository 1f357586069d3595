"""Traces and metrics. Their libraries are loaded only when they are switched on."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from pratique.core.exchange import Operation
from pratique.core.strictjson import Object
from pratique.core.tracing import Trace, with_baggage_of

if TYPE_CHECKING:
    from pratique.telemetry.metrics import Metrics
    from pratique.telemetry.traces import Traces


class Span:
    """One operation. This one records nothing, and passes the host's context on."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace

    def sending(self) -> Trace:
        """The context for the upstream."""
        return self.trace

    def end(self, record: Object) -> None:
        pass


class Telemetry:
    def __init__(self, baggage: tuple[str, ...], traces: "Traces | None", metrics: "Metrics | None") -> None:
        self.metrics = metrics
        self._baggage = baggage
        self._traces = traces

    @classmethod
    def of(cls, settings: Object, expand: Callable[[str], str]) -> "Telemetry":
        traces = metrics = None
        if settings["metrics"]:
            from pratique.telemetry.metrics import Metrics

            metrics = Metrics()
        if settings["otlp"]:
            from pratique.telemetry.traces import Traces

            headers = {name: expand(value) for name, value in settings["headers"].items()}
            traces = Traces(expand(settings["otlp"]), headers, settings["sample"], metrics.dropped if metrics else None)
        return cls(settings["baggage"], traces, metrics)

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
