"""The set-ups side by side, each in a process of its own, and round after round if there is a goal."""

import itertools
import os
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial

import psutil

from chaos import history
from chaos.checker import Verdict, check
from chaos.history import now
from chaos.run import perform, seeded
from tests.support.processes import Child, report

_SPARE_SECONDS = 600  # for a round in which every wait for recovery is in vain
_PROGRESS_EVERY = 30


@dataclass(frozen=True)
class Goal:
    """Over all set-ups. With neither total, each has one round."""

    faults: float = 0
    operations: float = 0
    seconds: float = float("inf")
    """After so long the faults stop, whatever the totals."""

    @property
    def has_totals(self):
        return bool(self.faults or self.operations)

    def is_met(self, verdict):
        return verdict.faults.total() >= self.faults and verdict.operations.total() >= self.operations


class Rounds:
    """Each round has new servers, clients and a seed of its own, and is checked when it ends.

    One round is busy for each core. Any more would starve the proxies, and the checker would blame latchwork.
    """

    def __init__(self, goal, *, keep):
        self._goal, self._keep = goal, keep
        self._began = now()
        self._cores = threading.Semaphore(os.cpu_count())
        self._so_far, self._going = Verdict(), {}
        """Totals that include the rounds that are going, and for those how far their history has been read."""
        self._counting = threading.Lock()
        self._is_enough = False
        self._say_at = _PROGRESS_EVERY

    def conduct(self, plans):
        """Return each topology's verdict over all its rounds."""
        verdicts, rounds = {plan.topology: Verdict() for plan in plans}, []
        with ThreadPoolExecutor() as threads:
            try:
                for number, plan in self._turns(plans):
                    self._watch(until=lambda: self._cores.acquire(blocking=False))
                    if number > 1 and self._is_enough:
                        break
                    rounds.append((plan.topology, threads.submit(self._round, number, plan)))
                self._watch(until=lambda: all(one.done() for _, one in rounds))
            finally:
                self._enough()
        for topology, one in rounds:
            verdicts[topology].add(one.result())
        return verdicts

    def _turns(self, plans):
        plans = [plans[-1], *plans[:-1]]  # the Cluster, which costs most, beside the single server
        for number in itertools.count(1) if self._goal.has_totals else [1]:
            for plan in plans:
                folder = plan.folder.with_name(f"{plan.topology}-{number}")
                yield number, replace(plan, folder=folder, seed=plan.seed + number - 1)

    def _watch(self, until):
        while not until():
            time.sleep(1)
            self._count()
            elapsed = now() - self._began
            if (self._goal.has_totals and self._goal.is_met(self._so_far)) or elapsed > self._goal.seconds:
                self._enough()
            if elapsed >= self._say_at:
                self._say_at += _PROGRESS_EVERY
                _say(f"{elapsed:.0f} s", f"{_totals(self._so_far)}, with the CPU {psutil.cpu_percent():.0f}% busy")

    def _count(self):
        with self._counting:
            for plan, offsets in self._going.items():
                for event in history.read(plan.folder, offsets):
                    self._so_far.count(event)
                    if event["topic"] == "wrong":
                        _say(plan.topology, f"{event['kind']}: {event['subject']}")

    def _enough(self):
        with self._counting:
            self._is_enough = True
            for plan in self._going:
                plan.stop_file.touch()

    def _round(self, number, plan):
        plan.folder.mkdir(parents=True)
        with self._counting:
            self._going[plan] = {}
            if self._is_enough:
                plan.stop_file.touch()
        verdict = self._verdict(plan)
        self._count()
        with self._counting:
            del self._going[plan]
        if not verdict.operations:  # it could not start, and the totals would never be reached
            self._enough()
        violations = f"{verdict.violations.total():,} violations"
        _say(plan.topology, f"round {number}, seed {plan.seed}: {_totals(verdict)}, {violations}", *verdict.evidence())
        if not verdict.violations and not self._keep:
            shutil.rmtree(plan.folder)
        return verdict

    def _verdict(self, plan):
        with Child(_perform_and_check, plan) as child, ExitStack() as busy:
            busy.callback(self._cores.release)
            try:
                child.expect("quiet", plan.seconds + _SPARE_SECONDS)
                busy.close()
                return child.result(_SPARE_SECONDS)
            except AssertionError as error:
                verdict = Verdict()
                verdict.note("run broke off", str(error))
                return verdict


def _perform_and_check(plan):
    perform(plan, partial(seeded, on_quiet=partial(report, "quiet")))
    report("quiet")  # in case it broke off before
    os.nice(10)  # other set-ups are still held to their time limits
    return check(history.read(plan.folder))


def _say(about, *lines):
    print("\n".join(f"{about:>11}: {line}" for line in lines), flush=True)


def _totals(verdict):
    return f"{verdict.faults.total():,} faults, {verdict.operations.total():,} operations"
