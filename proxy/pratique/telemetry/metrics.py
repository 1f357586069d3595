"""Prometheus metrics. No label holds a value that a caller can choose."""

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)

from pratique.core.strictjson import Object

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 600)


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        labels = ["upstream", "method", "outcome", "refusal"]
        self._operations = Counter(
            "pratique_operations", "Operations that ended.", labels, registry=registry
        )
        self._seconds = {
            f"{step}_ms": Histogram(
                f"pratique_{name}_seconds", text, ["upstream"], registry=registry, buckets=_SECONDS
            )
            for step, name, text in (
                ("total", "operation", "From arrival to outcome."),
                ("policy", "decision", "From arrival to policy's decision."),
            )
        }
        self._dropped = Counter(
            "pratique_telemetry_dropped_spans",
            "Spans that were lost.",
            ["cause"],
            registry=registry,
        )
        self._ready = Gauge("pratique_ready", "Whether /readyz passes.", registry=registry)
        self._expiry = Gauge(
            "pratique_release_expiry_timestamp_seconds",
            "Of each serving release.",
            ["release"],
            registry=registry,
        )
        for cause in ("queue-full", "export-failed"):
            self.dropped(cause, 0)

    def ended(self, record: Object) -> None:
        upstream = record["upstream"]
        self._operations.labels(
            upstream, record["method"], record["outcome"], record.get("refusal", "")
        ).inc()
        for step in self._seconds.keys() & record["timings"].keys():
            self._seconds[step].labels(upstream).observe(record["timings"][step] / 1000)

    def dropped(self, cause: str, spans: int) -> None:
        self._dropped.labels(cause).inc(spans)

    def render(self, is_ready: bool, expiries: dict[str, float]) -> bytes:
        self._ready.set(is_ready)
        self._expiry.clear()
        for release, expires_at in expiries.items():
            self._expiry.labels(release).set(expires_at)
        return generate_latest(self._registry)
