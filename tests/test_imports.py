import subprocess
import sys


def test_importing_latchwork_loads_neither_the_command_line_nor_the_dashboard():
    program = "import sys, latchwork; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert "latchwork" in loaded
    assert not loaded & {"latchwork._cli", "latchwork.web", "typer", "click", "rich", "starlette", "prometheus_client"}
