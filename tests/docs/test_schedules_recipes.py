import runpy
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from zoneinfo import ZoneInfo

from latchwork.testing import sandbox
from tests.support import docs

WEEK, A_WEDNESDAY = timedelta(weeks=1), datetime(2025, 1, 1, tzinfo=UTC)


def recipe(tmp_path, title):
    return SimpleNamespace(**runpy.run_path(docs.unpack("docs/schedules.md", tmp_path, title) / title))


def test_each_customer_gets_a_weekly_report_until_they_opt_out(tmp_path, capsys):
    app = recipe(tmp_path, "weekly.py")
    customers = [app.Customer(1, "MON", 9, "Asia/Tokyo"), app.Customer(2, "FRI", 17, "America/Phoenix")]
    with app.lw, sandbox(app.lw) as box:
        box.advance(WEEK - (box.now - A_WEDNESDAY) % WEEK)  # no tick is near, as real time passes too
        assert app.load(customers) == 2
        assert f"{app.reports.get_schedule(1).next_run.astimezone(ZoneInfo('Asia/Tokyo')):%a %H}" == "Mon 09"
        assert box.advance(timedelta(weeks=1)) == 2
        customers[0].wants_report = False
        app.on_save(customers[0])
        app.load(customers)
        capsys.readouterr()
        box.advance(timedelta(weeks=2))
    assert capsys.readouterr().out == "report for 2\n" * 2


def test_beats_rows_are_copied(tmp_path, client):
    def row(name, crontab=None, interval=None):
        rest = {"args": "[1]", "kwargs": "{}", "start_time": None, "expires": None, "expire_seconds": 60}
        return SimpleNamespace(name=name, crontab=crontab, interval=interval, **rest)

    days = {"day_of_month": "13", "month_of_year": "*", "day_of_week": "*/5"}
    crontab = SimpleNamespace(minute="0, 30", hour="12", timezone=ZoneInfo("Europe/Paris"), **days)
    rows, queue = [row("a", crontab), row("b", interval=SimpleNamespace(period="minutes", every=5))], client.queue("q")
    assert recipe(tmp_path, "from_beat.py").copy(rows, queue) == 2
    first, second = queue.schedules()
    assert (first.tz, f"{first.next_run:%a %d}" in ("Sun 13", "Fri 13")) == ("Europe/Paris", True)
    assert (second.every, second.expires, second.body) == (300, 60, {"args": [1], "kwargs": {}})
