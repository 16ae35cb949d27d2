"""A pool of daemon threads that grows so that no job waits for another, and shrinks to nothing."""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from latchwork._core.logs import Log
from latchwork._core.times import clock

log = Log("latchwork")

_T = TypeVar("_T")

# Seconds for which threads stay that are not needed.
_LINGER = 30


class Threads:
    def __init__(self, name: str) -> None:
        self._name = name
        self._jobs: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._mutex = threading.RLock()
        self._threads: set[threading.Thread] = set()
        self._unfinished = 0
        self._all_busy_at = 0.0
        self._closed = False

    @property
    def is_behind(self) -> bool:
        """Whether a job waits for a thread, because none could be started."""
        return self._unfinished > len(self._threads)

    def catch_up(self) -> bool:
        """Try again to start threads for the jobs that wait. False if some still do."""
        with self._mutex:
            if self.is_behind:
                self._make_room()
            return not self.is_behind

    def submit(self, job: Callable[[], object]) -> None:
        with self._mutex:
            self._make_room()
            self._unfinished += 1
            if self._unfinished >= len(self._threads):
                self._all_busy_at = clock()
            self._jobs.put(job)

    def submit_or_run(self, job: Callable[[], object]) -> None:
        """For a job that the caller is going to wait for: if no thread can be started, do it here."""
        with self._mutex:
            if self._make_room():
                self.submit(job)
                return
        job()

    def attempt(self, job: Callable[[], _T]) -> Future[_T | Exception]:
        """`submit_or_run`, with the job's result or its error as the future's value."""
        future: Future[_T | Exception] = Future()

        def run() -> None:
            try:
                future.set_result(job())
            except Exception as error:
                future.set_result(error)

        self.submit_or_run(run)
        return future

    def close(self, wait: float) -> None:
        """Let each thread end once it is out of work, and give them `wait` seconds for that."""
        with self._mutex:
            self._closed = True
            threads = self._threads - {threading.current_thread()}
            for _ in threads:
                self._jobs.put(None)
        deadline = clock() + wait
        for thread in threads:
            thread.join(max(0, deadline - clock()))

    def _make_room(self) -> bool:
        while self._unfinished >= len(self._threads):
            thread = threading.Thread(target=self._serve, name=self._name, daemon=True)
            try:
                thread.start()
            except RuntimeError:  # the system has no more, or this is an atexit handler on Python 3.12
                return False
            self._threads.add(thread)
        return True

    def _serve(self) -> None:
        while True:
            try:
                job = self._jobs.get(timeout=0 if self._closed else _LINGER)
            except queue.Empty:
                job = None
            has_worked = job is not None
            if job is not None:
                try:
                    job()
                except BaseException:
                    log.exception("a background job failed")
                job = None  # or an idle thread would keep alive whatever the job refers to
            with self._mutex:
                self._unfinished -= has_worked
                # Jobs go to the threads by turns, so after a burst a mere trickle of them keeps any from idling.
                is_spare = not has_worked or clock() - self._all_busy_at > _LINGER
                if is_spare and self._unfinished < len(self._threads):
                    self._threads.discard(threading.current_thread())
                    return
