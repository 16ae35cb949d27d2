"""URLs and connection settings, as people write them."""

import socket
from urllib.parse import quote

import pytest

import latchwork
from tests.support.servers import Server, certificates


def works(client):
    with client.lock("a") as lease:
        return lease.held


@pytest.fixture(scope="module")
def plain():
    with Server(unix=True) as server:
        yield server


@pytest.mark.parametrize(
    ("typed", "database"),
    [
        ("redis://{address}", 0),
        ("redis://{address}/", 0),
        ("redis://{address}/3", 3),
        ("redis://{address}/3/", 3),
        ("  redis://{address}/3\r\n", 3),
        ("\ufeffredis://{address}/3", 3),
        ("redis://{address},/3", 3),
        ("redis://{address};/3", 3),
        ("REDIS://LocalHost:{port}/3", 3),
        ("redis://:{port}/3", 3),
        ("redis://@{address}/3", 3),
        ("redis://{address}?db=3", 3),
        ("redis://{address}?DB=3&Socket_Timeout=9&ssl=false", 3),
        ("redis://{address}/3?client_name=web@host", 3),
        ("redis://{address}/3?decode_responses=true&protocol=3", 3),
        ("valkey://{address}/3", 3),
        ('"redis://{address}/3"', 3),
        ("redis+socket://{socket}?virtual_host=3", 3),
        ("unix://{socket}", 0),
        ("Unix://{socket}?db=3 ", 3),
    ],
)
def test_url_leads_to_its_database(plain, connect_lw, namespace, typed, database):
    assert works(connect_lw(typed.format(address=plain.address, port=plain.port, socket=plain.socket)))
    with plain.admin(db=database) as admin:
        assert admin.keys(f"{namespace}:*")


def test_ipv6_address(own_server, connect_lw):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    port = own_server("bind 127.0.0.1 ::1").port
    client = connect_lw(f"redis://[::1]:{port}/2")
    assert works(client)
    assert client.servers()[0].address == f"[::1]:{port}"


@pytest.mark.parametrize("password", ["p@ss:w/rd", "1234#5", "12?a=b&c", "[x] y+z", "pässwörd", "100%", "a@/b"])
def test_password_works_as_it_is_and_percent_encoded(own_server, connect_lw, password):
    server = own_server(password=password, unix=True)
    for typed in password, quote(password, safe=""):
        assert works(connect_lw(f"redis://:{typed}@{server.address}/1"))
        assert works(connect_lw(f"unix://default:{typed}@{server.socket}?db=1"))
    assert works(connect_lw(f"redis://{server.address}?password={quote(password, safe='')}"))
    assert works(connect_lw(f"redis://:stale@{server.address}", redis_options={"password": password}))


@pytest.mark.parametrize(
    "typed",
    [
        "localhost:6379",
        "http://127.0.0.1:1",
        "redis:127.0.0.1:1",
        "redis://127.0.0.1:port",
        "redis://127.0.0.1:0",
        "redis://127.0.0.1:70000",
        "redis://127.0.0.1:1/three",
        "redis://127.0.0.1:1/1/2",
        "redis://127.0.0.1:1?db=three",
        "redis://[::1:1",
        "redis://a..invalid:1",
        "redis+sentinel://127.0.0.1:1",
        "redis+sentinel://127.0.0.1:1/service/zero",
        "unix://",
    ],
)
def test_malformed_url_is_refused_with_the_known_forms(connect, typed):
    with pytest.raises(latchwork.ConfigError, match="redis://host:6379/0"):
        works(connect(typed))


@pytest.mark.parametrize(
    ("scheme", "options", "cause"),
    [
        ("redis", {"pasword": "x"}, "'pasword' is not"),
        ("redis", {"ssl_ca_certs": "ca.pem"}, "need a rediss:// URL"),
        ("redis", {"socket_timeout": "5"}, "socket_timeout must be a positive number"),
        ("redis", {"max_connections": -1}, "max_connections must be a positive number"),
        ("redis", {"password": "x", "credential_provider": object()}, "credential_provider"),
        ("redis", {"credential_provider": lambda: ("x",)}, "needs a get_credentials"),
        ("redis", {"password": ["x"]}, "wrong type"),
        ("rediss", {"ssl_ca_certs": "missing.pem"}, "ssl_ca_certs must be the path of a file"),
        ("rediss", {"ssl_cert_reqs": "perhaps"}, "perhaps"),
    ],
)
def test_bad_setting_is_named(plain, connect_lw, scheme, options, cause):
    with pytest.raises(latchwork.ConfigError, match=cause):
        works(connect_lw(f"{scheme}://{plain.address}", redis_options=options))


def test_settings_reach_the_connection_unless_they_would_break_it(plain, connect_lw, namespace):
    options = {"client_name": namespace, "decode_responses": True, "protocol": 3, "ssl_ca_certs": None}
    client = connect_lw(plain.url, redis_options=options)
    assert client.queue("q").get(client.queue("q").send("é").id).body == "é"
    assert namespace in {each["name"] for each in plain.redis.client_list()}


def test_tls_checks_the_certificate(own_server, connect_lw):
    server = own_server(tls=True, password="secret")
    assert works(connect_lw(server.url, redis_options=server.redis_options))
    with pytest.raises(latchwork.ConfigError, match="certificate"):
        works(connect_lw(server.url))
    with pytest.raises(latchwork.Unavailable, match=server.address):
        works(connect_lw(server.url.replace("rediss", "redis")))


@pytest.mark.parametrize("scheme", ["rediss", "valkeys"])
def test_certificate_requirement_as_others_spell_it(own_server, connect_lw, scheme):
    server = own_server(tls=True)
    for required in "CERT_REQUIRED", "ssl.CERT_REQUIRED", "Required":
        url = f"{scheme}://{server.address}?ssl_cert_reqs={required}"
        assert works(connect_lw(url, redis_options=server.redis_options))
        with pytest.raises(latchwork.ConfigError, match="certificate"):
            works(connect_lw(url))
    assert works(connect_lw(f"{scheme}://{server.address}?ssl_cert_reqs=CERT_NONE"))


def test_tls_with_a_client_certificate(own_server, connect_lw):
    server = own_server(tls=True)
    server.redis.config_set("tls-auth-clients", "yes")
    assert works(connect_lw(server.url, redis_options={**server.redis_options, "ssl_certfile": certificates()[1]}))
    with pytest.raises(latchwork.LatchworkError, match=server.address):
        works(connect_lw(server.url, redis_options=server.redis_options))


def test_url_comes_from_the_environment_at_first_use(plain, monkeypatch, namespace):
    monkeypatch.setenv("REDIS_URL", plain.url)
    with latchwork.Client(namespace=namespace) as client:
        with pytest.raises(latchwork.ConfigError, match="LATCHWORK_URL"):
            works(client)
        monkeypatch.setenv("LATCHWORK_URL", f"{plain.url}\n")
        assert works(client)


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"url": b"redis://"}, TypeError),
        ({"namespace": ""}, ValueError),
        ({"namespace": "n" * 2000}, ValueError),
        ({"replicas": -1}, ValueError),
        ({"replicas": "1"}, TypeError),
        ({"allow_eviction": "false"}, TypeError),
        ({"redis_options": "password=x"}, TypeError),
    ],
)
@pytest.mark.parametrize("kind", [latchwork.Client, latchwork.AsyncClient])
def test_bad_argument_is_named(kind, options, error):
    with pytest.raises(error, match=next(iter(options))):
        kind(**options)


def test_namespaces_and_databases_do_not_meet(plain, connect):
    clients = [connect(plain.url, namespace=name) for name in ("a", "a:", "{a}", "A")]
    clients.append(connect(f"{plain.url}?db=1", namespace="a"))
    leases = [client.lock("same").try_acquire() for client in clients]
    assert all(leases)
    assert [client.queue("same").send(1, id="same").is_new for client in clients] == [True] * 5
