"""The set-ups side by side, each in a process of its own, and round after round if there is a goal."""

import os
import shutil
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from chaos import history
from chaos.checker import Verdict, check
from chaos.history import now
from chaos.run import perform
from tests.support.processes import Child

_SPARE_SECONDS = 600  # for a round in which every wait for recovery is in vain
_PROGRESS_EVERY = 30
_SET_UPS_PER_CORE = 2  # any more would starve the proxies, and the checker would blame latchwork


@dataclass(frozen=True)
class Goal:
    """Over all set-ups. With neither total, each has one round."""

    faults: float = 0
    operations: float = 0
    seconds: float = float("inf")
    """After so long the faults stop, whatever the totals."""

    def is_met(self, verdict):
        return verdict.faults.total() >= self.faults and verdict.operations.total() >= self.operations


class Rounds:
    """Each round has new servers, clients and a seed of its own, and is checked when it ends."""

    def __init__(self, goal, *, keep):
        self._goal, self._keep = goal, keep
        self._began = now()
        self._verdicts = defaultdict(Verdict)
        self._so_far, self._going = Verdict(), {}
        """Totals that include the rounds that are going, and for those how far their history has been read."""
        self._counting = threading.Lock()
        self._is_enough = False

    def conduct(self, plans):
        """Return each topology's verdict over all its rounds."""
        with ThreadPoolExecutor(_SET_UPS_PER_CORE * os.cpu_count()) as threads:
            series = [threads.submit(self._series, plan) for plan in plans]
            try:
                self._watch(series)
            finally:
                self._enough()
        for one in series:
            one.result()
        return {plan.topology: self._verdicts[plan.topology] for plan in plans}

    def _watch(self, series):
        has_totals, say_at = self._goal.faults or self._goal.operations, now() + _PROGRESS_EVERY
        while not all(one.done() for one in series):
            time.sleep(1)
            self._count()
            if (has_totals and self._goal.is_met(self._so_far)) or now() > self._began + self._goal.seconds:
                self._enough()
            if now() >= say_at:
                say_at += _PROGRESS_EVERY
                print(
                    f"{now() - self._began:9.0f} s: {_totals(self._so_far)}, load {os.getloadavg()[0]:.1f}", flush=True
                )

    def _count(self):
        with self._counting:
            for plan, offsets in self._going.items():
                for event in history.read(plan.folder, offsets):
                    self._so_far.count(event)
                    if event["topic"] == "wrong":
                        print(f"{plan.topology:>11}: {event['kind']}: {event['subject']}", flush=True)

    def _enough(self):
        with self._counting:
            self._is_enough = True
            for plan in self._going:
                plan.stop_file.touch()

    def _series(self, first):
        number = 0
        while not number or ((self._goal.faults or self._goal.operations) and not self._is_enough):
            plan = replace(
                first, folder=first.folder.with_name(f"{first.topology}-{number + 1}"), seed=first.seed + number
            )
            number += 1
            verdict = self._round(plan)
            self._verdicts[plan.topology].add(verdict)
            news = (
                f"round {number}, with seed {plan.seed}: {_totals(verdict)}, {verdict.violations.total():,} violations"
            )
            print("\n".join(f"{plan.topology:>11}: {line}" for line in [news, *verdict.evidence()]), flush=True)
            if not verdict.violations and not self._keep:
                shutil.rmtree(plan.folder)

    def _round(self, plan):
        plan.folder.mkdir(parents=True)
        with self._counting:
            self._going[plan] = {}
            if self._is_enough:
                plan.stop_file.touch()
        with Child(_perform_and_check, plan) as child:
            try:
                verdict = child.result(plan.seconds + _SPARE_SECONDS)
            except AssertionError as error:
                verdict = Verdict()
                verdict.note("run broke off", str(error))
        self._count()
        with self._counting:
            del self._going[plan]
        return verdict


def _perform_and_check(plan):
    perform(plan)
    os.nice(10)  # other set-ups are still held to their time limits
    return check(history.read(plan.folder))


def _totals(verdict):
    return f"{verdict.faults.total():,} faults, {verdict.operations.total():,} operations"
