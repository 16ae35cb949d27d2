import os
import re
import signal
import socket
import subprocess
import sys

import httpx
import pytest

import latchwork
from latchwork.web import serve
from tests.support.reaper import launch
from tests.web.support import BEARER, TOKEN

PROGRAM = """
import logging, signal, sys, latchwork.web
signal.signal(signal.SIGINT, signal.default_int_handler)
logging.basicConfig(level=logging.DEBUG)
latchwork.web.serve(latchwork.Client(sys.argv[1], namespace=sys.argv[2]), port=0)
"""


@pytest.fixture
def start(url, namespace, cleanup):
    def start(**env):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        process = launch([sys.executable, "-c", PROGRAM, url, namespace], env=os.environ | env, **pipes)
        cleanup.enter_context(process)
        cleanup.callback(process.kill)
        return process

    return start


def test_it_prints_a_link_serves_on_loopback_and_logs_no_token(start):
    process = start()
    address, token = re.search(r"(http://127\.0\.0\.1:\d+/)#token=(\S{32})$", process.stdout.readline()).groups()
    with httpx.Client(base_url=address, trust_env=False, timeout=30) as http:
        assert http.get("api/queues").status_code == 401
        assert http.get("api/queues", headers={"Authorization": f"Bearer {token}"}).json()["queues"] == []
    process.send_signal(signal.SIGINT)
    assert token not in "".join(process.communicate(timeout=30))
    assert process.returncode == 0


def test_a_configured_token_is_used_and_not_printed(start):
    line = start(LATCHWORK_WEB_TOKEN=TOKEN).stdout.readline()
    assert TOKEN not in line
    assert httpx.get(f"{line.split()[1]}api/queues", headers=BEARER, trust_env=False, timeout=30).is_success


def test_a_port_in_use_is_a_clear_error(client):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(latchwork.LatchworkError, match=f"port {port}: Address already in use"):
            serve(client, port=port)


def test_without_the_extra_the_error_names_it():
    program = "import sys; sys.modules['uvicorn'] = None; import latchwork.web"
    error = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr.splitlines()[-1]
    assert re.match(r"ImportError: .*latchwork\[web\]", error)
