import asyncio
import logging
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

import latchwork
from latchwork import Backoff, ConfigError
from latchwork._worker.processes import lookahead
from latchwork.testing import sandbox
from tests.messages.helpers import is_empty
from tests.support.calendar import YEARLY
from tests.support.docs import ROOT
from tests.support.processes import has_ended
from tests.support.reaper import launch
from tests.support.waiting import eventually
from tests.worker import children
from tests.worker.children import Order, notes

AT_ONCE = Backoff(first=0)


@pytest.fixture(autouse=True)
def notes_file(tmp_path, monkeypatch):
    monkeypatch.setenv("NOTES", str(tmp_path / "notes"))


@pytest.fixture
def orders(client):
    return client.queue("orders", Order)


def dead(queue):
    return {message.id: message for message in queue.messages("dead")}


@pytest.mark.parametrize("function", [children.obey, children.obey_async])
def test_children_are_set_up_reused_and_gone_with_their_worker(client, orders, function):
    orders.handler(process=True, concurrency=2)(function)
    client.around(children.around)
    client._declarations.extensions.child_setup.append(children.set_up)
    orders.send_many([Order()] * 29 + [Order("nothing", "x" * 500_000)])
    with client.running():
        eventually(lambda: is_empty(orders))
    pids = notes("pid")
    assert len(pids) == 30
    assert len(set(pids)) <= 2
    assert os.getpid() not in pids
    assert sorted(pid for pid, _ in notes("around")) == sorted(pids)
    assert set(notes("set up")) == set(pids)
    assert all(map(has_ended, pids))


def test_overrun_is_killed_with_all_that_it_started_before_its_retry(client, orders):
    orders.handler(process=True, timeout=2, backoff=AT_ONCE, retain=60)(children.obey)
    orders.send(Order("hang_with_a_daemon"), id="slow")
    with client.running():
        eventually(lambda: orders.get("slow").state == "done")
    assert notes("survivors") == [[], []]
    assert orders.get("slow").attempt == 2
    assert all(map(has_ended, notes("family")))


def test_job_has_a_timeout_and_a_lease_in_its_child(client):
    client.cron(YEARLY, name="slow", process=True, timeout=1.2)(children.job)
    with client.running():
        client.job("slow").trigger()
        outcome = eventually(lambda: client.job("slow").last_run)
        ((pid, name, held),) = notes("tick")
        assert (has_ended(pid), name, held) == (True, "slow", True)
    assert (outcome.status, outcome.error_type) == ("failed", "TimeoutError")


def test_death_costs_only_its_own_message(client, orders, tmp_path):
    orders.handler(process=True, retries=0, concurrency=2)(children.obey)
    orders.send(Order("wait_for", str(tmp_path / "go")))
    orders.send(Order("die", "exit"), id="exit")
    orders.send(Order("die", "kill"), id="kill")
    with client.running():
        eventually(lambda: len(dead(orders)) == 2)
        (tmp_path / "go").touch()
        eventually(lambda: not orders.stats().running)
        (survivor,) = {pid for pid in notes("pid") if not has_ended(pid)}
        # Stopped first, so that the worker has given it the next run when it finds out.
        os.kill(survivor, signal.SIGSTOP)
        orders.send(Order())
        eventually(lambda: orders.stats().running)
        os.kill(survivor, signal.SIGKILL)
        eventually(lambda: not orders.stats().running)
    assert len(notes("pid")) == 4
    assert {id: message.error_message for id, message in dead(orders).items()} == {
        "exit": "its process exited with status 3",
        "kill": "its process was killed by SIGKILL, as when memory runs out",
    }


def test_what_was_claimed_ahead_of_a_slow_run_is_handed_back(client, orders, tmp_path, monkeypatch):
    monkeypatch.setattr(lookahead, "_SHORT", 10)  # however busy the machine is
    monkeypatch.setattr(lookahead, "_WORK_AHEAD", 1000)
    hand_back, ahead = lookahead.Lookahead.hand_back, []
    monkeypatch.setattr(
        lookahead.Lookahead, "hand_back", lambda self: (ahead.append(len(self._waiting)), hand_back(self))
    )
    orders.handler(process=True, concurrency=1, retries=0)(children.obey)
    orders.send_many([Order()] * 100)
    with client.running():
        eventually(lambda: is_empty(orders))
        orders.pause()
        orders.send(Order("wait_for", str(tmp_path / "go")))
        orders.send_many([Order()] * 20)
        orders.resume()
        eventually(lambda: notes("held") and orders.stats().running == 1)
        assert ahead[-1] == 20
        assert [message.attempt for message in orders.messages()] == [1] * 20
        (tmp_path / "go").touch()
        eventually(lambda: is_empty(orders))
    assert len(notes("pid")) == 121


def test_child_that_has_grown_is_replaced_between_runs(client, orders):
    orders.handler(process=True, concurrency=1, max_memory=150_000_000, retries=0)(children.obey)
    for order in Order(), Order("grow", 150), Order(), Order():
        orders.send(order)
    with client.running():
        eventually(lambda: is_empty(orders))
        first, grown, new, last = notes("pid")
        assert first == grown != new == last
        assert has_ended(grown)


def test_errors_and_logs_reach_the_worker(client, orders, caplog):
    caplog.set_level(logging.INFO)
    orders.handler(process=True, concurrency=1, retries=0)(children.obey)
    for how in "retry", "reject", "awkward", "exit":
        orders.send(Order("fail", how), id=how)
    orders.send(Order("log"), id="logged")
    orders.send(Order("use_a_pool"))
    with client.running():
        eventually(lambda: len(notes("pid")) == 7 and not orders.stats().running)
    failed = dead(orders)
    assert (len(set(notes("pid"))), notes("pool"), set(failed)) == (1, [1], {"reject", "awkward", "exit"})
    assert failed["reject"].error == "no such customer"
    assert failed["exit"].error_type == "SystemExit"
    assert (failed["awkward"].error_type, failed["awkward"].error_message) == ("Awkward", "402: the secret")
    for part in "KeyError: 'missing'", "direct cause", 'raise Awkward(402, "the secret") from error':
        assert part in failed["awkward"].error
    assert "in fail" in caplog.text
    assert "402: the secret" not in caplog.text
    (record,) = [record for record in caplog.records if record.name == "shop"]
    assert (record.getMessage(), record.customer, record.process) == ("order logged", 7, notes("pid")[0])
    assert "Awkward: 1: logged" in caplog.text


def test_results_and_progress_come_from_a_child(client, orders, tmp_path):
    orders.handler(process=True, retain=60, concurrency=1)(children.obey)
    orders.send(Order("wait_for", str(tmp_path / "go")), id="waits")
    orders.send(Order("unstorable"), id="odd")
    orders.send(Order("echo", "hello"), id="echo")
    with client.running():
        eventually(lambda: orders.get("waits").progress == {"waiting": True})
        (tmp_path / "go").touch()
        eventually(lambda: orders.get("echo").result == {"echo": "hello"})
    assert (orders.get("odd").state, orders.get("odd").attempt) == ("done", 1)


@pytest.mark.slow
def test_outage_shows_in_the_childs_lease_and_stops_nothing(connect, proxy, orders, tmp_path):
    cut_off = connect(proxy.url)
    cut_off.queue("orders", Order).handler(process=True, lease=2)(children.obey)
    orders.send(Order("wait_for", str(tmp_path / "go")))
    with cut_off.running():
        eventually(lambda: len(notes("held")) > 45)  # for longer than the first lease
        assert all(notes("held"))
        proxy.refuse()
        eventually(lambda: notes("held")[-5:] == [False] * 5)
        proxy.restore()
        (tmp_path / "go").touch()
        eventually(lambda: is_empty(orders))
    assert len(notes("pid")) == 1


def test_abort_kills_the_child(client, orders):
    orders.handler(process=True)(children.obey)
    orders.send(Order("hang_with_a_daemon"), id="slow")
    with client.running():
        eventually(lambda: len(notes("family")) == 2)
        orders.cancel("slow", abort=True)
        eventually(lambda: all(map(has_ended, notes("family"))) and is_empty(orders))


def test_run_that_outlasts_the_grace_is_killed_and_handed_back(client, orders):
    orders.handler(process=True)(children.obey)
    orders.send(Order("hang_with_a_daemon"), id="slow")
    with client.running(grace=0):
        eventually(lambda: len(notes("family")) == 2)
    assert all(map(has_ended, notes("family")))
    assert (orders.get("slow").state, orders.get("slow").attempt) == ("pending", 1)


def serve(url, namespace, **options):
    lw = latchwork.Client(url, namespace=namespace)
    lw.queue("orders", Order).handler(process=True, **options)(children.obey)
    lw.run()


def test_nothing_outlives_a_worker_that_is_killed(spawn, orders, url, namespace):
    orders.send(Order("hang_with_a_daemon"))
    worker = spawn(serve, url, namespace)
    eventually(lambda: len(notes("family")) == 2)
    family = {*notes("family"), *(one.pid for one in psutil.Process(worker.pid).children(recursive=True))}
    worker.kill()
    eventually(lambda: all(map(has_ended, family)))


def test_signal_to_every_process_leaves_a_run_its_grace(spawn, orders, url, namespace, tmp_path):
    orders.send(Order("wait_for", str(tmp_path / "go")))
    worker = spawn(serve, url, namespace)
    eventually(lambda: notes("held"))
    for process in *psutil.Process(worker.pid).children(recursive=True), worker.process:
        process.terminate()
    (tmp_path / "go").touch()
    assert worker.wait() == 0
    assert is_empty(orders)


def test_function_that_no_child_can_import_fails_at_the_start(lw):
    lw.queue("q").handler(process=True)(lambda message: None)
    with pytest.raises(ConfigError, match=r'handler of "q".*top level of a module'), lw.running():
        pass
    assert lw.workers() == []


SCRIPT = """
import dataclasses, logging, threading, latchwork
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

logging.basicConfig(level="INFO")
trace.set_tracer_provider(TracerProvider())
lw = latchwork.Client({url!r}, namespace={namespace!r})

@dataclasses.dataclass
class Number:
    value: int

questions, answers, done = lw.queue("questions", Number), lw.queue("answers", int), threading.Event()

@questions.handler(process=True)
def double(message):
    with lw.lock("double"):
        logging.info("doubling")
        answers.send(message.body.value * 2)

@answers.handler
def show(message):
    print(message.body, trace.get_current_span().get_span_context().trace_id == root.get_span_context().trace_id)
    done.set()

if {condition}:
    with lw.running(), trace.get_tracer("test").start_as_current_span("root") as root:
        questions.send(Number(21))
        assert done.wait(30)
"""


@pytest.fixture
def run_script(tmp_path, url, namespace):
    def run(condition):
        (tmp_path / "app.py").write_text(SCRIPT.format(url=url, namespace=namespace, condition=condition))
        with launch([sys.executable, tmp_path / "app.py"], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
            return [stream.decode() for stream in process.communicate(timeout=60)]

    return run


def test_script_uses_its_client_its_log_and_its_trace_from_a_child(run_script):
    output, log = run_script('__name__ == "__main__"')
    assert (output, log.count("doubling")) == ("42 True\n", 1), log


def test_script_that_would_start_a_worker_in_each_child_is_told_the_remedy(run_script):
    last_line = run_script("True")[1].splitlines()[-1]
    assert "importing it starts a worker" in last_line
    assert 'under `if __name__ == "__main__":`' in last_line


def test_sandbox_runs_them_in_the_tests_own_process(client, orders):
    pids = []
    orders.handler(process=True, timeout=5)(lambda message: pids.append(os.getpid()))
    with sandbox(client) as box:
        orders.send(Order())
        box.advance()
        orders.send(Order())
        with client.running():
            eventually(lambda: is_empty(orders))
    assert pids == [os.getpid()] * 2


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"timeout": 5}, ValueError, "unless process=True"),
        ({"max_memory": 10**9}, ValueError, "needs process=True"),
        ({"process": True, "max_memory": 512}, ValueError, "in bytes"),
        ({"process": "yes"}, TypeError, "True or False"),
    ],
)
def test_bad_option_is_explained(client, options, error, cause):
    with pytest.raises(error, match=cause):
        client.queue("q").handler(**options)(time.sleep)
    with pytest.raises(error, match=cause):
        client.every(60, name="j", **options)(time.sleep)


def test_run_whose_guard_is_killed_fails_and_leaves_no_child(client, orders, tmp_path):
    orders.handler(process=True, retries=0)(children.obey)
    orders.send(Order("wait_for", str(tmp_path / "never")), id="orphan")
    with client.running():
        (pid,) = eventually(lambda: notes("pid"))
        psutil.Process(pid).parent().kill()
        assert eventually(lambda: dead(orders))["orphan"].error_type == "ChildProcessError"
        eventually(lambda: has_ended(pid))


UNDER_GEVENT = """
from gevent import monkey; monkey.patch_all()
import sys, latchwork
from tests.worker.children import Order, obey
lw = latchwork.Client(sys.argv[1], namespace=sys.argv[2])
orders = lw.queue("orders", Order)
orders.handler(process=True, retries=0, retain=60)(obey)
with lw.running():
    orders.send(Order("die", "exit"), id="dies")
    orders.send(Order("echo", "hello"), id="echo")
    print(orders.wait("dies", timeout=30).state, orders.wait("echo", timeout=30).result)
"""


def test_children_work_under_gevent(url, namespace):
    with launch([sys.executable, "-c", UNDER_GEVENT, url, namespace], stdout=subprocess.PIPE, cwd=ROOT) as process:
        assert process.communicate(timeout=60)[0] == b"dead {'echo': 'hello'}\n"


async def test_async_run_is_cancelled_when_it_is_aborted(client):
    queue, started, leases = client.aio.queue("q"), asyncio.Event(), asyncio.Queue()

    @queue.handler
    async def hang(message):
        started.set()
        try:
            await asyncio.Event().wait()
        finally:
            leases.put_nowait(message.lease.held)

    async with client.aio.running():
        await queue.send(1, id="hangs")
        await started.wait()
        await queue.cancel("hangs", abort=True)
        assert await asyncio.wait_for(leases.get(), 30) is False


def test_child_is_killed_once_another_run_has_taken_over(spawn, client, orders, url, namespace, tmp_path):
    orders.send(Order("wait_for", str(tmp_path / "never")))
    worker = spawn(serve, url, namespace, lease=1)
    (pid,) = eventually(lambda: notes("pid"))
    worker.freeze()
    eventually(lambda: notes("held")[-1:] == [False])
    orders.handler(lambda message: None)
    with client.running():
        eventually(lambda: is_empty(orders))
    assert not has_ended(pid)
    worker.thaw()
    eventually(lambda: has_ended(pid))


def test_child_has_the_interpreters_flags_and_its_records_are_filtered_once(url, namespace, orders, tmp_path):
    (tmp_path / "app.py").write_text(f"""
import logging, sys, latchwork
log = logging.getLogger("app")
log.addFilter(lambda record: setattr(record, "msg", "[app] " + record.msg) or True)
lw = latchwork.Client({url!r}, namespace={namespace!r})

@lw.queue("orders").handler(process=True)
def tell(message):
    log.warning("optimize=%d", sys.flags.optimize)
""")
    orders.send(Order())
    command = [sys.executable, "-O", "-m", "latchwork", "run", "app:lw", "--until-idle"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=90, check=True).stderr
    assert "[app] optimize=1" in output
    assert "[app] [app]" not in output
