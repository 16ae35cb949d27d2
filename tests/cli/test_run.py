import sys

import pytest

from tests.support.waiting import eventually

APP = """
import latchwork
lw = latchwork.{kind}({url!r}, namespace={namespace!r})
for name in "ab":
    lw.queue(name).handler(lambda message: print(message.body, flush=True))
lw.cron("@yearly", name="job")(lambda: None)
"""


@pytest.fixture
def write_app(tmp_path, namespace, monkeypatch):
    """Also undoes what `run` does to this process."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)

    def write(kind="Client", url=None):
        (tmp_path / "shop_app.py").write_text(APP.format(kind=kind, url=url, namespace=namespace))

    yield write
    sys.modules.pop("shop_app", None)


@pytest.mark.parametrize(
    ("kind", "options", "served"),
    [
        ("Client", [], (["a", "b"], ["job"])),
        ("AsyncClient", ["--queue", "a", "--no-cron", "--grace", "1m"], (["a"], [])),
    ],
)
def test_application_is_served_until_sigterm(start, client, url, write_app, kind, options, served):
    write_app(kind)
    process = start("run", "shop_app:lw", "--url", url, *options, env={"LATCHWORK_URL": ""})
    (worker,) = eventually(client.workers)
    assert (worker.queues, worker.jobs) == served
    client.queue("a").send("hello")
    assert process.stdout.readline() == "hello\n"
    process.terminate()
    assert process.wait(30) == 0
    assert "INFO latchwork.worker: serving" in process.stderr.read()
    assert client.workers() == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("shop_app", "as in shop:lw"),
        ("no_such.app:lw", 'no module "no_such.app"'),
        ("shop_app.py:client", "did you mean shop_app:lw?"),
        ("shop_app:name", "is a str, not"),
        ("shop_app:lw --queue c", "has no handler"),
        ("shop_app:lw --namespace other", "--namespace cannot change"),
    ],
)
def test_bad_target_is_explained(cli, write_app, arguments, cause):
    write_app()
    assert cause in cli("run", *arguments.split(), status=1).stderr


def test_url_that_the_application_would_ignore_is_refused(cli, write_app, url, own_server):
    write_app(url=url)
    assert "--url cannot change" in cli("run", "shop_app:lw", "--url", own_server().url, status=1).stderr


def test_error_in_the_application_keeps_its_traceback(start, tmp_path):
    (tmp_path / "broken.py").write_text("import its_missing_dependency")
    process = start("run", "broken:lw")
    assert process.wait(30) == 1
    assert 'broken.py", line 1' in process.stderr.read()
