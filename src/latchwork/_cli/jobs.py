"""Looking at jobs and tending them, previewing a schedule, and running a command on one."""

import asyncio
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated, TypeAlias

import typer
from rich.text import Text

from latchwork import Client, Job, JobRun, LeaseLost, LockTimeout, Outcome, Schedule, Tick
from latchwork._cli import output
from latchwork._cli.arguments import Grace, JobName, Program, instant
from latchwork._cli.command import GONE, Options, process_names, unknown
from latchwork._cli.schedules import OfQueue, known_schedule
from latchwork._cli.supervise import Supervised
from latchwork._core.headlines import headline
from latchwork._core.logs import Log
from latchwork._core.plurals import counted

log = Log("latchwork.cron")

_Expression: TypeAlias = Annotated[
    str, typer.Argument(metavar="EXPRESSION", help="Five fields as in crontab, six as in Spring, or @hourly.")
]
_Zone: TypeAlias = Annotated[str, typer.Option(metavar="ZONE", help="The zone whose clock the expression reads.")]

_COLOURS = {"done": "green", "failed": "red", "crashed": "red", "skipped": "yellow", "missed": "yellow"}
_COMMAND_TTL = 10  # as long as a dead worker keeps its runs
_LOCK_POLL = 0.5  # seconds after which a run that waits for the lock looks whether it is still wanted


def jobs(
    lw: Client,
    options: Options,
    name: Annotated[str | None, typer.Argument(metavar="JOB", help="Show this job's history.")] = None,
) -> None:
    """List the jobs, those in trouble first, or show one's history."""
    if name is not None:
        _show_one(lw, _known(lw, name), options)
        return
    found = sorted(lw.jobs(), key=_is_well)
    if options.json:
        output.json_array(map(output.record, found))
        return
    rows = ([job.name, _schedule(job), _last(job), _next(job)] for job in found)
    output.table(["Job", "Schedule", "Last run", "Next run"], rows, f'No jobs in the namespace "{lw.namespace}".')


def trigger(
    lw: Client,
    name: JobName,
    due: Annotated[datetime | None, instant("--due", "The tick's time, to make up for a missed one.")] = None,
    schedule: OfQueue = None,
) -> None:
    """Add one run of a job, or of a queue's schedule."""
    if schedule is not None:
        known_schedule(lw, name, schedule).trigger(due)
        output.say(f'Triggered "{schedule}".')
        return
    job = _known(lw, name)
    job.trigger(due)
    ahead = f" It already had {counted(len(job.runs), 'run')} going or waiting." if job.runs else ""
    output.say(
        f'Triggered "{name}".{ahead}' + ("" if job.declared else " It will run once a live process declares it.")
    )


def untrigger(lw: Client, options: Options, name: JobName) -> None:
    """Cancel a job's runs that have not started."""
    job = _known(lw, name)
    if not (waiting := len(job.runs) - job.running):
        raise ValueError(f'no run of "{name}" is waiting')
    options.confirm(f'Cancel {counted(waiting, "waiting run")} of "{name}"?')
    output.say(f'Cancelled {counted(job.cancel(), "waiting run")} of "{name}".')


def forget(lw: Client, options: Options, name: JobName) -> None:
    """Delete a job that no live process declares."""
    job = _known(lw, name)
    options.confirm(f'Delete the job "{name}" and its history?')
    job.forget()
    output.say(f'Forgot "{name}".')


def preview(
    options: Options,
    expression: _Expression,
    tz: _Zone = "UTC",
    count: Annotated[int, typer.Option(min=1, max=10_000, metavar="N", help="How many to show.")] = 5,
    after: Annotated[datetime | None, instant("--after", "Start here instead of now.")] = None,
) -> None:
    """Show when an expression fires. Needs no server."""
    schedule = Schedule(expression, tz)
    firings: list[datetime] = []
    while len(firings) < count and (after := schedule.next(after or datetime.now(UTC))):
        firings.append(after)
    if not firings:
        raise ValueError(f'"{schedule.expression}" never fires')
    if options.json:
        output.json_array(firings)
    else:
        output.table(["", "", ""], ([f"{one:%a}", one.isoformat(" "), output.relative(one)] for one in firings))


def run_on_schedule(
    lw: Client, name: JobName, expression: _Expression, command: Program, tz: _Zone = "UTC", grace: Grace = 25
) -> None:
    """Stay up, and run a command once per tick across all hosts."""
    threads = ThreadPoolExecutor()

    @lw.cron(expression, name=name, tz=tz)
    async def launch(tick: Tick) -> None:
        # Async, so that the end of the grace cancels it, which hands the run back without waiting for the command.
        is_over = threading.Event()
        try:
            await asyncio.wrap_future(threads.submit(_run_command, lw, name, command, tick, is_over))
        finally:
            is_over.set()

    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # as under cron
    output.start_logging("info")
    with threads:  # waits for a command that is slow to stop, as closing the client would release its lock
        lw.run(grace=grace)


def _run_command(lw: Client, name: str, command: list[str], tick: Tick, is_over: threading.Event) -> None:
    """Under a lock, as a tick's own lease cannot be revoked, and ends at a hand-back while the command still stops."""

    def must_stop() -> bool:
        return is_over.is_set() or not tick.lease.held

    lock = lw.lock(f"cron:{name}", ttl=_COMMAND_TTL, wait=_LOCK_POLL)
    variables = {"LATCHWORK_DUE": output.stamp(tick.due), "LATCHWORK_ATTEMPT": str(tick.attempt)}
    status = None
    while status is None:
        if must_stop():
            raise LeaseLost("the run's lease ended before the command could start")
        with suppress(LockTimeout), lock as lease:
            status = Supervised(lease, _COMMAND_TTL).run(command, variables, must_stop)
    log.info("the command for %s exited with status %d", output.stamp(tick.due), status, extra={"job": name})
    if status:
        raise ChildProcessError(f"the command exited with status {status}")


def _known(lw: Client, name: str) -> Job:
    try:
        return lw.job(name)
    except ValueError:
        raise unknown(lw, "job", name, [job.name for job in lw.jobs()]) from None


def _show_one(lw: Client, job: Job, options: Options) -> None:
    if options.json:
        output.json_value(output.record(job))
        return
    facts = {"Job": job.name, "Schedule": _schedule(job), "Last run": _last(job), "Next run": _next(job)}
    output.table(["", ""], ([output.styled(label, "bold"), fact] for label, fact in facts.items()))
    output.say("")
    if job.runs:
        workers = process_names(lw)
        output.table(["Tick", "Run", "Worker"], (_run_row(run, workers) for run in job.runs))
        output.say("")
    output.table(["Due", "Outcome", "Took", "Detail"], map(_history_row, job.history[:20]), "It has no history yet.")
    if failure := next((one for one in job.history if one.error), None):
        output.block(f"Latest error, due {output.stamp(failure.due)}", failure.error or "")


def _run_row(run: JobRun, workers: dict[str, str]) -> list[output.Cell]:
    if run.started is None:
        return [output.stamp(run.due), output.styled("waiting", "yellow"), ""]
    return [output.stamp(run.due), f"started {output.when(run.started)}", workers.get(run.worker or "", GONE)]


def _history_row(outcome: Outcome) -> list[output.Cell]:
    detail = headline(outcome)[:100]
    if outcome.last_due and outcome.last_due != outcome.due:
        detail = f"through {output.stamp(outcome.last_due)}"
    if outcome.attempt and outcome.attempt > 1:
        detail = f"attempt {outcome.attempt}. {detail}"
    took = "" if outcome.duration is None else output.span(outcome.duration)
    return [output.stamp(outcome.due), output.styled(outcome.status, _COLOURS[outcome.status]), took, detail]


def _is_well(job: Job) -> bool:
    return job.declared and not job.paused and all(outcome.status == "done" for outcome in job.history[:1])


def _schedule(job: Job) -> str:
    return job.schedule if job.tz == "UTC" else f"{job.schedule} {job.tz}"


def _last(job: Job) -> output.Cell:
    if job.running:
        return "running now"
    if last := job.last_run:
        return Text.assemble((last.status, _COLOURS[last.status]), f" {output.when(last.started or last.due)}")
    return "never"


def _next(job: Job) -> output.Cell:
    waiting = f", {len(job.runs) - job.running} waiting" if len(job.runs) > job.running else ""
    if job.next_run:
        return output.when(job.next_run) + waiting
    reasons = {"paused": job.paused, "no worker declares it": not job.declared}
    return output.styled((", ".join(why for why, applies in reasons.items() if applies) or "never") + waiting, "red")
