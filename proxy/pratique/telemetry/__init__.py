"""Traces and metrics. Their libraries are slow to import, so each is loaded only if it is on."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from pratique.core.strictjson import Object

if TYPE_CHECKING:
    from pratique.telemetry.metrics import Metrics
    from pratique.telemetry.traces import Traces


class Telemetry:
    """Holds the metrics and the traces. Each is None while it is switched off."""

    def __init__(self, settings: Object, expand: Callable[[str], str]) -> None:
        self.metrics: Metrics | None = None
        self.traces: Traces | None = None
        self.baggage = settings["baggage"]
        """The keys in a host's baggage that are forwarded to upstreams."""
        if settings["metrics"]:
            from pratique.telemetry import metrics

            self.metrics = metrics.Metrics()
        if settings["otlp"]:
            from pratique.telemetry import traces

            self.traces = traces.Traces(
                expand(settings["otlp"]),
                {name: expand(value) for name, value in settings["headers"].items()},
                settings["sample"],
                self.metrics.dropped if self.metrics else lambda cause, spans: None,
            )

    def close(self) -> None:
        if self.traces:
            self.traces.close()
