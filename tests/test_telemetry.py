"""Spans, metrics and log records. A provider is global to its process, so these run in children."""

import json
import logging
import sys
import threading
from logging.handlers import BufferingHandler

import pytest

import latchwork
from tests.support.calendar import YEARLY
from tests.support.waiting import eventually

SECRET = "4111-secret-body"


def configure():
    """Install providers, and return a function that reads what they have collected."""
    from opentelemetry import metrics, trace
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import InMemoryMetricReader
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    exporter, reader, tracers = InMemorySpanExporter(), InMemoryMetricReader(), TracerProvider()
    tracers.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(tracers)
    metrics.set_meter_provider(MeterProvider([reader]))

    def collect():
        spans = [json.loads(span.to_json()) for span in exporter.get_finished_spans()]
        (scope,) = (
            scope
            for scope in reader.get_metrics_data().resource_metrics[0].scope_metrics
            if scope.scope.name == "latchwork"
        )
        return spans, {one.name: [dict(point.attributes) for point in one.data.data_points] for one in scope.metrics}

    return collect


def fail(message):
    raise KeyError(message.body)


def do_everything(url, namespace):
    with latchwork.Client(url, namespace=namespace) as lw:
        with lw.lock("order:42"):
            lw.queue("q").send(SECRET, id="m")
        lw.queue("q").handler(retries=0)(fail)
        lw.cron(YEARLY, name="job")(lambda: None)
        with lw.running():
            lw.job("job").trigger()
            eventually(lambda: lw.queue("q").stats().dead and lw.job("job").last_run)


def observed(url, namespace):
    collect = configure()
    do_everything(url, namespace)
    return collect()


def unobserved(url, namespace):
    sys.modules["opentelemetry"] = None  # from here on, to import it is an error
    do_everything(url, namespace)
    return "done"


def with_broken(part, url, namespace):
    """Do everything while one part of the application's OpenTelemetry set-up raises, and return latchwork's log."""
    from opentelemetry.sdk import metrics, trace
    from opentelemetry.sdk.trace import sampling
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    def broken(*args, **kwargs):
        raise RuntimeError("broken")

    configure()
    owners = {
        "get_tracer": trace.TracerProvider,
        "should_sample": sampling.ParentBased,
        "on_start": trace.SynchronousMultiSpanProcessor,
        "on_end": trace.SynchronousMultiSpanProcessor,
        "create_histogram": metrics.Meter,
        "record": metrics.Histogram,
        "inject": TraceContextTextMapPropagator,
        "extract": TraceContextTextMapPropagator,
    }
    setattr(owners[part], part, broken)
    logging.getLogger("latchwork").addHandler(log := BufferingHandler(1000))
    do_everything(url, namespace)
    with latchwork.Client(url, namespace=namespace) as lw:
        assert "KeyError" in lw.queue("q").get("m").error
        assert lw.job("job").last_run.status == "done"
    return [record.getMessage() for record in log.buffer]


def operation(name):
    return {"messaging.operation.name": name, "messaging.operation.type": name}


def sender(url, namespace):
    collect = configure()
    with latchwork.Client(url, namespace=namespace) as lw:
        lw.queue("q").send("one", id="one")
        lw.queue("q").send_many([latchwork.Outgoing("many", id="many")])
    return collect()[0]


def receiver(url, namespace):
    collect, handled = configure(), threading.Semaphore(0)
    with latchwork.Client(url, namespace=namespace) as lw:

        @lw.queue("q").handler(concurrency=1)
        async def handle(message):
            handled.release()

        with lw.running():
            assert handled.acquire(timeout=20)
            assert handled.acquire(timeout=20)
    return collect()[0]


def test_each_operation_has_a_span_and_a_metric_and_none_has_the_body(spawn, url, namespace):
    spans, metrics = spawn(observed, url, namespace).result()
    queue = {"messaging.destination.name": "q"}
    messaging = {"messaging.system": "latchwork", **queue}
    assert {span["name"]: span["attributes"] for span in spans} == {
        "latchwork.lock.wait": {"latchwork.lock": "order:42"},
        "latchwork.lock.hold": {"latchwork.lock": "order:42"},
        "latchwork.send": {**messaging, **operation("send")},
        "latchwork.handle": {
            **messaging,
            **operation("process"),
            "messaging.message.id": "m",
            "error.type": "KeyError",
        },
        "latchwork.tick": {"latchwork.job": "job"},
    }
    assert [span["name"] for span in spans if span["status"]["status_code"] == "ERROR"] == ["latchwork.handle"]
    assert metrics == {
        "latchwork.lock.wait.duration": [{}],
        "latchwork.lock.hold.duration": [{}],
        "latchwork.send.duration": [queue],
        "latchwork.handle.duration": [{**queue, "error.type": "KeyError"}],
        "latchwork.tick.duration": [{"latchwork.job": "job"}],
    }
    assert SECRET not in repr(spans)


def test_trace_is_carried_from_sender_to_handler(spawn, url, namespace):
    sends, handles = spawn(sender, url, namespace), spawn(receiver, url, namespace)
    sent = [(span["context"]["trace_id"], span["context"]["span_id"]) for span in sends.result()]
    assert len(sent) == 2
    assert [(span["context"]["trace_id"], span["parent_id"]) for span in handles.result()] == sent


@pytest.mark.parametrize(
    "part", ["get_tracer", "should_sample", "on_start", "on_end", "create_histogram", "record", "inject", "extract"]
)
def test_broken_tracing_fails_no_call_and_is_logged_once(spawn, url, namespace, part):
    log = spawn(with_broken, part, url, namespace).result()
    assert sum("OpenTelemetry raised RuntimeError('broken')" in line for line in log) == 1


def test_opentelemetry_is_left_alone_without_a_provider(spawn, url, namespace):
    assert spawn(unobserved, url, namespace).result() == "done"


def test_log_records_have_their_fields_and_no_body(client, caplog):
    def record(logger, field):
        return eventually(lambda: next((one for one in caplog.records if one.name == logger and field in vars(one)), 0))

    caplog.set_level(logging.DEBUG, "latchwork")
    client.queue("q").handler(retries=0)(fail)
    client.cron(YEARLY, name="job")(lambda: {}[SECRET])
    client.queue("q").send(SECRET, id="m")
    lease = client.lock("a", ttl=3).acquire()
    client.lock("a").revoke(lease.token)
    with client.running():
        client.job("job").trigger()
        message, job = record("latchwork.messages", "message_id"), record("latchwork.cron", "attempt")
        lock = record("latchwork.locks", "token")
    assert (message.queue, message.message_id, message.attempt, message.levelname) == ("q", "m", 1, "ERROR")
    assert (job.job, job.attempt, job.levelname) == ("job", 1, "ERROR")
    assert (lock.lock, lock.token, lock.levelname) == ("a", lease.token, "WARNING")
    assert "KeyError" in caplog.text
    assert SECRET not in caplog.text + repr([vars(one) for one in caplog.records])
