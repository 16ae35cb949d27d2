"""One measurement: `python -m benchmarks.child REQUEST`. The runner ends whatever processes it leaves behind."""

import asyncio
import importlib
import inspect
import json
import os
import pkgutil
import sys
import traceback
from pathlib import Path

from .meter import Meter
from .workloads import Trial


def main(workload, adapter, output, **settings):
    library = importlib.import_module(f"benchmarks.adapters.{adapter}")
    trial = Trial(library=library, meter=Meter(settings["direct_url"], library.DIRECT), **settings)
    figures = pkgutil.resolve_name(f"benchmarks.workloads.{workload}")(trial)
    if inspect.iscoroutine(figures):
        figures = asyncio.run(figures)
    Path(output).write_text(json.dumps(figures))


if __name__ == "__main__":
    try:
        main(**json.loads(sys.argv[1]))
    except Exception:
        traceback.print_exc()
    os._exit(0)  # an orderly exit would wait for the workers, which never stop
