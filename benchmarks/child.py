"""One side of a case: `python -m benchmarks.child REQUEST` measures once for each line on its input.

It imports its library once, and forks for each measurement. So each starts afresh, and yet the sides can take turns
within a fraction of a second. Each reply is a line of JSON: the figures, or the text of an error.
"""

import importlib
import json
import os
import pkgutil
import signal
import sys
import traceback
from contextlib import suppress
from multiprocessing.connection import wait

from .meter import Meter
from .workloads import FORK, Trial, complete, fork

TIMEOUT = 300


def main(workload, adapter, **settings):
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # what a library prints is no reply
    library = importlib.import_module(f"benchmarks.adapters.{adapter}")
    function = pkgutil.resolve_name(f"benchmarks.workloads.{workload}")

    def measure():
        return complete(function, Trial(library, Meter(settings["direct_url"], library.DIRECT), **settings))

    print("{}", file=replies)
    while sys.stdin.readline():
        print(json.dumps(_in_own_group(measure)), file=replies)


def _in_own_group(measure):
    """Ends the measurement's process and all the workers that it started, which never stop by themselves."""
    reader, writer = FORK.Pipe(duplex=False)

    def run():
        os.setpgid(0, 0)
        try:
            writer.send(measure())
        except Exception:
            writer.send(traceback.format_exc())

    process = fork(run)
    writer.close()
    try:
        # The input becomes readable only when the runner has gone.
        return reader.recv() if reader in wait([reader, sys.stdin], TIMEOUT) else f"no result in {TIMEOUT} s"
    except EOFError:
        return "the measuring process died"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.kill()
        process.join()


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
