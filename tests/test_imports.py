import subprocess
import sys


def test_importing_latchwork_loads_neither_the_command_line_nor_the_dashboard():
    program = "import sys, latchwork; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert "latchwork" in loaded
    assert not loaded & {"latchwork._cli", "latchwork.web", "typer", "click", "rich", "starlette", "prometheus_client"}


def test_client_that_starts_no_worker_does_not_load_one():
    program = "import sys, latchwork; latchwork.Client().queue('q').handler(print); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert "latchwork._worker.declarations" in loaded
    assert not loaded & {"latchwork._worker.worker", "latchwork._worker.consumer", "latchwork._worker.processes"}
