"""Fixtures for every test. The rig behind them is in `tests/support`.

Most tests take `lw`, and so run once with each client. An `async def` test simply works.
"""

import os
import uuid
from contextlib import ExitStack, suppress

import hypothesis
import pytest
import redis

import latchwork
from tests.leaks import leaks
from tests.support.blocking import BackgroundLoop, Blocking
from tests.support.processes import Child
from tests.support.proxy import Proxy
from tests.support.servers import HOST, TOPOLOGIES, Server
from tests.support.waiting import eventually

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=[hypothesis.HealthCheck.too_slow]
)
hypothesis.settings.load_profile("seeded")

os.environ.pop("LATCHWORK_URL", None)  # no test may reach a developer's own server


def pytest_addoption(parser):
    parser.addoption("--topology", choices=list(TOPOLOGIES), default="single", help="what the shared server is")


@pytest.hookimpl(tryfirst=True)  # before `-m` looks at the marks
def pytest_collection_modifyitems(config, items):
    for item in items:
        if {"own_server", "proxy"} & set(item.fixturenames):
            item.add_marker("own_server")
    if config.getoption("topology") != "single":
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("own_server")])
        items[:] = [item for item in items if not item.get_closest_marker("own_server")]


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def server(request):
    """The shared `Server`, `SentinelGroup` or `Cluster`, as `--topology` says. Never harm or reconfigure it.

    `server.primaries()` and `server.primary_of(key)` lead to an administrator's `.redis` on every topology.
    """
    with TOPOLOGIES[request.config.getoption("topology")]() as shared:
        yield shared


@pytest.fixture
def url(server):
    return server.url


@pytest.fixture
def namespace():
    """This test's own namespace, which `connect` and the clients below use."""
    return f"test-{uuid.uuid4().hex[:12]}"


@pytest.fixture(autouse=True)
def no_leaked_keys(request, namespace):
    """Ends each test, after its clients are closed, with a look at what they have left on the shared server."""
    shared = request.getfixturevalue("server") if "server" in request.fixturenames else None
    yield
    could_release = "proxy" not in request.fixturenames
    for node in shared.primaries() if shared else []:
        assert list(leaks(node.redis, namespace, could_release=could_release)) == []


@pytest.fixture
def cleanup():
    """One `ExitStack` for the fixtures below. What a test made last ends first, so clients end before their servers."""
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def own_server(cleanup, namespace):
    """Starts a server to configure or harm: `own_server("maxmemory 5mb", tls=True)`, `own_server(kind=Cluster)`."""

    def check(servers):
        for node in servers.nodes:
            # The test may have left it dead, or locked. And its clients may not have reached it.
            with suppress(redis.RedisError):
                assert not node.up or list(leaks(node.redis, namespace, could_release=False)) == []

    def start(*config, kind=Server, **options):
        servers = cleanup.enter_context(kind(*config, **options))
        cleanup.callback(check, servers)
        return servers

    return start


@pytest.fixture
def replicated(own_server):
    """`replicated(*config, replicas=1)` starts a primary that nothing watches. Returns it, and then its replicas."""

    def start(*config, replicas=1):
        primary = own_server(*config)
        followers = [own_server(f"replicaof {HOST} {primary.port}") for _ in range(replicas)]
        eventually(lambda: all(follower.follows(primary) for follower in followers))
        return primary, *followers

    return start


@pytest.fixture
def proxy(server, cleanup):
    """A `Proxy` before the shared server: `connect(proxy.url)`. Its faults end before the clients are closed."""
    proxy = cleanup.enter_context(Proxy(server))
    yield proxy
    proxy.restore()


@pytest.fixture
def spawn(cleanup):
    """`spawn(function, *args, skew=0, env=None, **kwargs)` starts a `Child`, which is killed after the test."""
    return lambda function, /, *args, **kwargs: cleanup.enter_context(Child(function, *args, **kwargs))


@pytest.fixture
def connect(server, namespace, cleanup):
    """`connect(url=None, **options)` makes a `Client`, by default on the shared server, closed after the test."""

    def connect(url=None, **options):
        client = latchwork.Client(url or server.url, **{"namespace": namespace, **options})
        cleanup.callback(client.close)
        return client

    return connect


@pytest.fixture(params=["sync", "async"])
def face(request):
    """Which client `lw` and `connect_lw` give in this run of the test."""
    return request.param


@pytest.fixture
def connect_lw(face, connect, server, namespace, cleanup):
    """`connect` for both clients: in the test's async run it makes an `AsyncClient`, behind `Blocking`."""
    if face == "sync":
        return connect
    background = cleanup.enter_context(BackgroundLoop())

    def connect_async(url=None, **options):
        client = latchwork.AsyncClient(url or server.url, **{"namespace": namespace, **options})
        cleanup.callback(background.call, client.close)
        return Blocking(client, background)

    return connect_async


@pytest.fixture
def client(connect):
    """A plain `Client`. In an async test, use `client.aio`."""
    return connect()


@pytest.fixture
def lw(connect_lw):
    """A `Client`, and in a second run of the test an `AsyncClient` that looks like one."""
    return connect_lw()
