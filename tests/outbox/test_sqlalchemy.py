import asyncio
import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
import sqlalchemy as sql
import time_machine
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

import latchwork
from latchwork.sqlalchemy import Outbox
from latchwork.testing import sandbox
from tests.support.waiting import eventually, eventually_async


@pytest.fixture
def make_app(cleanup):
    def make(lw, database):
        engine = sql.create_engine(database)
        cleanup.callback(engine.dispose)
        outbox = Outbox(lw, engine)
        outbox.create_table()

        def rows(*columns):
            with engine.connect() as connection:
                return connection.execute(sql.select(*outbox.table.c[columns or ("id",)])).all()

        return SimpleNamespace(lw=lw, engine=engine, outbox=outbox, rows=rows, queue=lw.queue("orders", int))

    return make


@pytest.fixture
def app(make_app, client, database):
    return make_app(client, database)


def bodies(queue):
    return [message.body for message in queue.messages()]


def relay(app):
    """With a worker that serves no queue."""
    with app.lw.running():
        eventually(lambda: all(set_aside for (set_aside,) in app.rows("set_aside")))


def test_only_what_commits_is_sent(app):
    with Session(app.engine) as session:
        app.outbox.send(session, app.queue, 1)
        session.rollback()
        id = app.outbox.send(session, app.queue, 2, tag="t", key="k", priority=3)
        with session.begin_nested() as savepoint:
            app.outbox.send(session, app.queue, 3)
            savepoint.rollback()
        with session.begin_nested():
            app.outbox.send(session, app.queue, 4, key="k")
        session.commit()
    relay(app)
    assert bodies(app.queue) == [2, 4]
    message = app.queue.get(id)
    assert (message.tag, message.key, message.priority) == ("t", "k", 3)
    assert [queue.name for queue in app.lw.queues()] == ["orders"]


def test_calls_take_effect_in_order(app):
    with app.engine.begin() as connection:
        for id in "abc":
            app.outbox.send(connection, app.queue, 1, id=id, delay=60)
            app.outbox.schedule(connection, app.queue, 1, id=id, every=3600)
        app.outbox.cancel(connection, app.queue, "a")
        app.outbox.send(connection, app.queue, 2, id="a", delay=60)
        app.outbox.send(connection, app.queue, 3, id="b", delay=60, if_exists="replace")
        app.outbox.cancel(connection, app.queue, "c")
        app.outbox.unschedule(connection, app.queue, "b")
        app.outbox.schedule(connection, app.queue, 5, id="c", cron="0 9 * * MON", tz="Europe/Paris")
    relay(app)
    assert {message.id: message.body for message in app.queue.messages()} == {"a": 2, "b": 3}
    assert {schedule.id: schedule.body for schedule in app.queue.schedules()} == {"a": 1, "c": 5}


def test_many_rows_for_several_queues_keep_their_order(app):
    queues = [app.queue, app.lw.queue("other", int)]
    with app.engine.begin() as connection:
        for n in range(1300):
            app.outbox.send(connection, queues[n // 300 % 2], n, delay=60, key="k")
    relay(app)
    assert [bodies(queue) for queue in queues] == [[n for n in range(1300) if n // 300 % 2 == i] for i in (0, 1)]


def test_large_bodies_are_read_a_few_at_a_time(app):
    queue = app.lw.queue("large", str)
    with app.engine.begin() as connection:
        for letter in "abcdefg":
            app.outbox.send(connection, queue, letter * 900_000)
    relay(app)
    assert bodies(queue) == [letter * 900_000 for letter in "abcdefg"]


def test_bad_calls_are_refused_and_leave_the_transaction_usable(app, connect):
    with app.engine.begin() as connection:
        with pytest.raises((TypeError, ValueError), match="int"):
            app.outbox.send(connection, app.queue, "one")
        with pytest.raises(ValueError, match="priority"):
            app.outbox.send(connection, app.queue, 1, priority=101)
        with pytest.raises(TypeError, match='send has no option "dealy"'):
            app.outbox.send(connection, app.queue, 1, dealy=1)
        with pytest.raises(ValueError, match="61"):
            app.outbox.schedule(connection, app.queue, 1, id=1, cron="61 * * * *")
        with pytest.raises(ValueError, match="another client"):
            app.outbox.send(connection, connect(namespace="other").queue("orders"), 1)
        with pytest.raises(TypeError, match="Session or Connection"):
            app.outbox.send(app.engine, app.queue, 1)
        app.outbox.send(connection, app.queue, 1)
    assert len(app.rows()) == 1


def test_a_delay_counts_from_the_call_by_the_databases_clock(app):
    before = datetime.now(UTC)
    with time_machine.travel(before + timedelta(days=1)), app.engine.begin() as connection:
        app.outbox.send(connection, app.queue, 1, id="later", delay=7200)
        app.outbox.send(connection, app.queue, 2, id="code", expires=60)
        connection.execute(app.outbox.table.update().values(created=app.outbox.table.c.created - 3600 * 10**6))
    relay(app)
    assert -0.01 < (app.queue.get("later").due - before).total_seconds() - 3600 < 10
    assert app.queue.receive() == []


def test_rows_that_cannot_be_applied_are_set_aside_and_block_no_other(app):
    app.queue.send(0, id="taken")
    with app.engine.begin() as connection:
        app.outbox.send(connection, app.queue, 1)
        connection.execute(app.outbox.table.update().values(payload=b"damaged"))
        app.outbox.send(connection, app.queue, 2, id="taken")
        app.outbox.send(connection, app.queue, 3)
    with app.lw.running():
        eventually(lambda: [(one.waiting, one.set_aside) for one in app.lw.outboxes()] == [(0, 2)])
        assert bodies(app.queue) == [0, 3]
        assert sorted(error.split()[1] for (error,) in app.rows("error")) == ["queue", "row"]
        app.queue.cancel("taken")
        with app.engine.begin() as connection:
            connection.execute(app.outbox.table.update().values(set_aside=False))
        eventually(lambda: bodies(app.queue) == [3, 2])


def test_commits_that_find_no_relay_show(app):
    with Session(app.engine) as session, session.begin():
        app.outbox.send(session, app.queue, 1)
        app.outbox.send(session, app.queue, 2)
    (status,) = eventually(app.lw.outboxes)
    assert (status.waiting, status.has_relay) == (2, False)
    with app.lw.running():
        eventually(lambda: [(one.waiting, one.has_relay) for one in app.lw.outboxes()] == [(0, True)])
    eventually(lambda: [(one.waiting, one.has_relay) for one in app.lw.outboxes()] == [(0, False)])


def test_a_commit_wakes_the_relay(app, monkeypatch):
    monkeypatch.setattr("latchwork._outbox.relay._POLL_EVERY", 1000)
    with app.lw.running():
        for n in range(1, 4):
            with Session(app.engine) as session, session.begin():
                app.outbox.send(session, app.queue, n)
            eventually(lambda n=n: len(bodies(app.queue)) == n)
            time.sleep(0.1)  # past the relay's second look


def test_a_commit_succeeds_while_the_server_is_away(make_app, connect, own_server, database):
    server = own_server()
    app = make_app(connect(server.url), database)
    with app.lw.running():
        server.kill()
        with app.engine.begin() as connection:
            app.outbox.send(connection, app.queue, 1)
        server.restart()
        eventually(lambda: bodies(app.queue) == [1], ignoring=latchwork.Unavailable)


def test_databases_and_namespaces_keep_apart(make_app, client, connect, namespace, new_database):
    first, second = new_database(), new_database()
    apps = [make_app(client, first), make_app(client, second), make_app(connect(namespace=f"{namespace}-2"), first)]
    for n, app in enumerate(apps):
        with app.engine.begin() as connection:
            app.outbox.send(connection, app.queue, n)
    with client.running():
        eventually(lambda: len(apps[0].rows()) == 1 and not apps[1].rows())
    assert sorted(bodies(apps[0].queue)) == [0, 1]
    relay(apps[2])
    assert bodies(apps[2].queue) == [2]


def test_a_later_row_with_the_id_of_an_applied_one_is_not_taken_for_it(app):
    for n in 1, 2:
        with app.engine.begin() as connection:
            app.outbox.send(connection, app.queue, n)
            connection.execute(app.outbox.table.update().values(id=7))
        relay(app)
    assert bodies(app.queue) == [1, 2]


def test_the_sandbox_relays_from_inside_a_tests_transaction(app):
    seen = []
    app.queue.handler(lambda message: seen.append(message.body))
    with sandbox(app.lw) as box, app.engine.connect() as connection:
        app.outbox.send(connection, app.queue, 1, delay=1800)
        assert (box.advance(1790), box.advance(10)) == (0, 1)
        app.outbox.send(connection, app.queue, 2)
        connection.commit()
        assert (box.advance(), seen) == (1, [1, 2])


@pytest.mark.parametrize(("if_exists", "runs", "set_aside"), [("error", 1, 1), ("keep", 1, 0), ("replace", 2, 0)])
def test_the_sandbox_applies_a_handlers_rows_while_its_id_is_in_use(app, if_exists, runs, set_aside):
    @app.queue.handler
    def count_down(message):
        if message.body:
            with app.engine.begin() as connection:
                app.outbox.send(connection, app.queue, message.body - 1, id=message.id, delay=60, if_exists=if_exists)

    with sandbox(app.lw) as box:
        app.queue.send(1, id="same")
        assert box.advance(100) == runs
    assert app.rows("set_aside") == [(True,)] * set_aside


def test_the_sandbox_applies_the_rows_of_a_handler_that_rejects_while_its_id_is_in_use(app):
    @app.queue.handler
    def resend(message):
        with app.engine.begin() as connection:
            app.outbox.send(connection, app.queue, 0, id=message.id, delay=60, if_exists="error")
        raise latchwork.Reject("not now")

    with sandbox(app.lw) as box:
        app.queue.send(1, id="same")
        assert box.advance(100) == 1
    assert app.rows("set_aside") == [(True,)]


@pytest.fixture
async def async_engine(database):
    engine = create_async_engine(database.replace("sqlite:", "sqlite+aiosqlite:"))
    yield engine
    await engine.dispose()


async def test_async_sessions(client, async_engine):
    outbox, queue = Outbox(client.aio, async_engine), client.aio.queue("orders", int)
    await outbox.aio.create_table()
    with client.running():  # on another loop than the sessions
        async with AsyncSession(async_engine) as session:
            await outbox.aio.send(session, queue, 1, id="rolled back")
            await session.rollback()
            await outbox.aio.send(session, queue, 2, id="cancelled")
            await outbox.aio.cancel(session, queue, "cancelled")
            await outbox.aio.schedule(session, queue, 0, id="removed", every=3600)
            await outbox.aio.unschedule(session, queue, "removed")
            await outbox.aio.send(session, queue, 3, id="kept")
            await session.commit()
        await eventually_async(lambda: queue.get("kept"))
    assert [message.body async for message in queue.messages()] == [3]
    assert await queue.get_schedule("removed") is None


async def test_the_sandbox_relays_for_an_async_engine(client, async_engine):
    outbox, queue = Outbox(client, async_engine), client.queue("orders", int)
    await asyncio.to_thread(outbox.create_table)
    queue.handler(lambda message: None)
    with sandbox(client) as box:
        async with async_engine.connect() as connection:
            await outbox.aio.send(connection, queue, 1)
            assert await box.aio.advance() == 1
            await outbox.aio.send(connection, queue, 2)
            await connection.commit()
        assert box.advance() == 1


@pytest.mark.slow
def test_a_long_transaction_is_neither_skipped_nor_waited_for(make_app, client, postgres):
    app = make_app(client, postgres.new_database())
    with client.running(), app.engine.connect() as long:
        app.outbox.send(long, app.queue, 1)
        with app.engine.begin() as short:
            app.outbox.send(short, app.queue, 2)
        eventually(lambda: bodies(app.queue) == [2] and not app.rows())
        long.commit()
        eventually(lambda: bodies(app.queue) == [2, 1])


@pytest.mark.slow
def test_nothing_is_relayed_from_a_database_that_cannot_be_written(make_app, client, connect, postgres, caplog):
    database = postgres.new_database()
    app, reader = make_app(client, database), connect()
    with app.engine.begin() as connection:
        app.outbox.send(connection, app.queue, 1)
    engine = sql.create_engine(
        database, connect_args={"options": "-c default_transaction_read_only=on"}, poolclass=sql.NullPool
    )
    Outbox(reader, engine)
    with reader.running():
        eventually(lambda: "is held up" in caplog.text)
    assert bodies(app.queue) == []


def test_a_row_that_is_tried_again_while_no_relay_runs_is_applied(app):
    app.queue.send(0, id="taken")
    with app.engine.begin() as connection:
        app.outbox.send(connection, app.queue, 1, id="taken")
    relay(app)
    app.queue.cancel("taken")
    with app.engine.begin() as connection:
        connection.execute(app.outbox.table.update().values(set_aside=False))
    relay(app)
    assert (bodies(app.queue), app.rows()) == ([1], [])


def test_a_test_needs_no_table_though_an_earlier_one_used_it(app):
    with app.engine.begin() as connection:
        app.outbox.send(connection, app.queue, 1)
    app.outbox.table.drop(app.engine)
    with sandbox(app.lw) as box:
        assert box.advance() == 0


@pytest.mark.slow
@pytest.mark.parametrize("is_async", [False, True])
def test_rows_go_to_the_schema_of_the_outboxs_engine(client, postgres, is_async):
    database = postgres.new_database()
    options = {"poolclass": sql.NullPool, "execution_options": {"schema_translate_map": {None: "Own"}}}
    engine, queue = sql.create_engine(database, **options), client.queue("orders", int)
    outbox = Outbox(client, create_async_engine(database, **options) if is_async else engine)
    for_tenant = engine.execution_options(schema_translate_map={None: "tenant"})
    with for_tenant.begin() as connection:
        connection.exec_driver_sql('CREATE SCHEMA "Own"; CREATE SCHEMA tenant')
        outbox.table.create(connection)  # as `create_all` does for each tenant
    outbox.create_table()
    for n, one in enumerate([engine, for_tenant]):
        with Session(one) as session, session.begin():
            outbox.send(session, queue, n)
    with client.running():
        eventually(lambda: bodies(queue) == [0, 1])
