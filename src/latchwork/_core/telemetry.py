"""OpenTelemetry spans and metrics, when the application has configured a provider. Nothing is imported otherwise."""

import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache

_KINDS = {"send": "PRODUCER", "handle": "CONSUMER"}
_OPERATIONS = {
    "lock.wait": "Time spent acquiring a lock",
    "lock.hold": "Time for which a lock was held",
    "send": "Time spent sending a message, or a batch of them",
    "handle": "Time spent in a handler",
    "tick": "Time spent in a cron job",
}
_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 300, 1800)
# Lock names and message ids are without number, so they go on spans but never on metrics.
_BOUNDED = ("messaging.destination.name", "latchwork.job", "error.type")


class Telemetry:
    def __init__(self) -> None:
        from opentelemetry import metrics, trace
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        self._kinds = trace.SpanKind
        self._failed = trace.StatusCode.ERROR
        self._propagator = TraceContextTextMapPropagator()
        self._tracer = trace.get_tracer("latchwork")
        meter = metrics.get_meter("latchwork")
        self._durations = {
            operation: meter.create_histogram(
                f"latchwork.{operation}.duration", "s", description, explicit_bucket_boundaries_advisory=_BUCKETS
            )
            for operation, description in _OPERATIONS.items()
        }

    @contextmanager
    def span(
        self, operation: str, attributes: dict[str, str], parent: Mapping[str, str] | None = None
    ) -> Iterator[None]:
        started = time.monotonic()
        with self._tracer.start_as_current_span(
            f"latchwork.{operation}",
            self._propagator.extract(parent) if parent else None,
            self._kinds[_KINDS.get(operation, "INTERNAL")],
            attributes,
            # An exception's text may quote a body.
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            try:
                yield
            except Exception as error:
                attributes["error.type"] = type(error).__qualname__
                span.set_attributes(attributes)
                span.set_status(self._failed)
                raise
            finally:
                self._measure(operation, time.monotonic() - started, attributes)

    def past(self, operation: str, attributes: dict[str, str], seconds: float) -> None:
        """Record something that has just ended, and that may have begun on another thread."""
        began = time.time_ns() - int(seconds * 1e9)
        self._tracer.start_span(f"latchwork.{operation}", attributes=attributes, start_time=began).end()
        self._measure(operation, seconds, attributes)

    def carrier(self) -> dict[str, str]:
        """The current trace, to be passed to `span` as `parent` in another process."""
        carrier: dict[str, str] = {}
        self._propagator.inject(carrier)
        return carrier

    def _measure(self, operation: str, seconds: float, attributes: dict[str, str]) -> None:
        self._durations[operation].record(seconds, {key: attributes[key] for key in _BOUNDED if key in attributes})


_telemetry = cache(Telemetry)


def telemetry() -> Telemetry | None:
    # The API's getters read the environment, which would add a tenth to each lock. These are what its setters set.
    modules = sys.modules
    if ((api := modules.get("opentelemetry.trace")) and getattr(api, "_TRACER_PROVIDER", None)) or (
        (api := modules.get("opentelemetry.metrics._internal")) and getattr(api, "_METER_PROVIDER", None)
    ):
        return _telemetry()
    return None
