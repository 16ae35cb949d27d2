"""Runs each recipe's command line as its supervisor would: with its probes, and with SIGTERM during a run."""

import configparser
import os
import re
import shlex
import subprocess
import sys

import httpx
import pytest
import yaml
from starlette.testclient import TestClient

from latchwork import web
from tests.messages.helpers import is_empty
from tests.support.docs import ROOT, unpack
from tests.support.reaper import Port, launch
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

APP = """
import os, time, latchwork
lw = latchwork.Client(namespace={namespace!r})

@lw.queue("exports").handler(process=True)
def export(message):
    open("began", "w").close()
    while not os.path.exists("go"):
        time.sleep(0.02)
"""


def recipe(title):
    return re.search(rf'title="{title}"\n(.*?)```', (ROOT / "docs/deployment.md").read_text("utf-8"), re.DOTALL)[1]


def grace_of(command):
    return float(command[command.index("--grace") + 1])


@pytest.fixture
def start_a_run(client, url, namespace, tmp_path, cleanup):
    def start(command):
        (tmp_path / "shop.py").write_text(APP.format(namespace=namespace))
        assert command[0].endswith("latchwork")
        environment = {**os.environ, "LATCHWORK_URL": url}
        process = launch([sys.executable, "-m", "latchwork", *command[1:]], cwd=tmp_path, env=environment)
        cleanup.enter_context(process)
        cleanup.callback(process.kill)
        client.queue("exports").send(1)
        eventually((tmp_path / "began").exists, 60)  # a claim that has not begun is handed back
        return process

    return start


def test_kubernetes_deployment_is_probed_and_stops_within_its_grace(start_a_run, client, tmp_path, cleanup):
    port = Port()
    cleanup.callback(port.release)
    deployment, autoscaler = yaml.safe_load_all(recipe("workers.yaml").replace("8378", str(port.number)))
    pod = deployment["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    assert grace_of(container["command"]) + 3 <= pod["terminationGracePeriodSeconds"]

    def probes():
        asked = [container[f"{kind}Probe"]["httpGet"] for kind in ("startup", "liveness", "readiness")]
        return [httpx.get("http://127.0.0.1:{port}{path}".format(**one), trust_env=False).is_success for one in asked]

    process = start_a_run(container["command"])
    eventually(lambda: probes() == [True, True, True])
    process.terminate()
    eventually(lambda: probes() == [True, True, False])
    (tmp_path / "go").touch()
    assert process.wait(30) == 0
    assert is_empty(client.queue("exports"))

    metric = autoscaler["spec"]["metrics"][0]["external"]["metric"]
    ((label, value),) = metric["selector"]["matchLabels"].items()
    with TestClient(web.create_app(client, token="t" * 32), "http://localhost") as dashboard:
        scraped = dashboard.get("/metrics", headers={"Authorization": f"Bearer {'t' * 32}"}).text
    assert f'{metric["name"]}{{{label}="{value}"}}' in scraped


def test_systemd_unit_stops_within_its_grace(start_a_run, client, tmp_path):
    unit = configparser.ConfigParser()
    unit.read_string(recipe("shop-worker.service"))
    command = shlex.split(unit["Service"]["ExecStart"])
    assert grace_of(command) + 3 <= unit["Service"].getfloat("TimeoutStopSec")
    process = start_a_run(command)
    process.terminate()
    (tmp_path / "go").touch()
    assert process.wait(30) == 0
    assert is_empty(client.queue("exports"))


def test_script_with_a_handler_in_children_serves(own_server, connect, tmp_path, cleanup):
    unpack("docs/workers.md", tmp_path, "exports.py")
    url = own_server().url
    environment = {**os.environ, "LATCHWORK_URL": url}
    process = launch([sys.executable, "exports.py"], cwd=tmp_path, env=environment, stdout=subprocess.PIPE, text=True)
    cleanup.enter_context(process)
    cleanup.callback(process.terminate)
    connect(url, namespace="latchwork").queue("exports").send(4)
    assert process.stdout.readline() == "14\n"
