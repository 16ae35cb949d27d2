"""A server that is wrong, dead or silent gives a clear error, with no password in it."""

import logging
import socket
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest

import latchwork
from tests.support.reaper import Port
from tests.support.servers import HOST
from tests.support.waiting import eventually

SECRET = "hunter2hunter2"


@pytest.fixture
def refusal(connect_lw, caplog):
    """`refusal(url)` is the error of a first use, checked for the password."""
    caplog.set_level(logging.DEBUG)

    def refusal(url, **options):
        client = connect_lw(url, **options)
        with pytest.raises(latchwork.LatchworkError) as caught:
            client.lock("a").acquire()
        seen, error = [repr(client), repr(client.lock("a")), repr(client.queue("q")), caplog.text], caught.value
        seen += traceback.format_exception(error)
        while error:
            seen.append(repr(error.args))
            error = error.__cause__ or error.__context__
        assert SECRET not in "".join(seen)
        return f"{caught.typename}: {caught.value}"

    return refusal


@pytest.fixture
def free_port(cleanup):
    port = Port()
    cleanup.callback(port.release)
    return port.number


@pytest.mark.parametrize("credentials", [f":{SECRET}@", f"nobody:{SECRET}@", f"{SECRET}@", ""])
def test_wrong_credentials(own_server, refusal, credentials):
    server = own_server(password="right")
    assert f"ConfigError: {server.address} refused the user name" in refusal(f"redis://{credentials}{server.address}")


@pytest.mark.parametrize("config", [[], ['rename-command AUTH ""']])
def test_password_for_a_server_that_takes_none(own_server, refusal, config):
    address = own_server(*config).address
    assert refusal(f"redis://:{SECRET}@{address}").startswith(f"ConfigError: {address} refused")


@pytest.mark.parametrize("typed", ["redis://:{}", "redis://user:{}/0", "reddis://:{}@x", "redis://:{}@x:y", "{}"])
def test_malformed_url_is_not_quoted(refusal, typed):
    assert refusal(typed.format(SECRET)).startswith("ConfigError: the server's URL")


def test_wrong_database(own_server, refusal):
    server = own_server(password=SECRET)
    assert "does not have the URL's database number" in refusal(f"redis://:{SECRET}@{server.address}/99")


@pytest.mark.parametrize("typed", ["redis://:{}@{}:{}", "redis+sentinel://:{}@{}:{}/service"])
def test_wrong_port(refusal, free_port, typed):
    assert f"Unavailable: {HOST}:{free_port} is not available" in refusal(typed.format(SECRET, HOST, free_port))


def test_missing_socket(refusal, tmp_path):
    assert f"Unavailable: {tmp_path}/none is not available" in refusal(f"unix://:{SECRET}@{tmp_path}/none")


def test_server_that_accepts_and_never_answers(refusal, free_port):
    with socket.create_server((HOST, free_port)):
        error = refusal(f"redis://:{SECRET}@{HOST}:{free_port}", redis_options={"socket_timeout": 0.3})
    assert error == f"Unavailable: {HOST}:{free_port} did not answer in time"


def test_server_of_another_protocol(refusal, free_port):
    def answer():
        with listener.accept()[0] as connection:
            connection.recv(1000)
            connection.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")
            while connection.recv(1000):
                pass

    with socket.create_server((HOST, free_port)) as listener:
        threading.Thread(target=answer, daemon=True).start()
        assert "does not speak the Redis protocol" in refusal(f"redis://:{SECRET}@{HOST}:{free_port}")


def test_replica_is_refused(own_server, refusal):
    replica = own_server(f"replicaof {HOST} {own_server().port}")
    assert "is a replica" in refusal(replica.url)


def test_lease_and_message_outlive_a_restart(own_server, connect_lw):
    server = own_server(persistent=True)
    client = connect_lw(server.url)
    client.queue("q").send("kept", id=1)
    with client.lock("a"):
        server.restart()
        assert client.queue("q").get(1).body == "kept"
        assert connect_lw(server.url).lock("a").try_acquire() is None


def test_client_recovers_after_a_first_use_that_failed(own_server, connect_lw):
    server = own_server()
    server.kill()
    queue = connect_lw(server.url).queue("q")
    with pytest.raises(latchwork.Unavailable):
        queue.send(1)
    server.start()
    assert queue.send(1).is_new


def test_late_reply_is_never_taken_for_the_next(proxy, connect_lw):
    queue = connect_lw(proxy.url, redis_options={"socket_timeout": 1}).queue("q")
    queue.send("first", id=1)
    held = proxy.hold_replies(b"too-late")
    with pytest.raises(latchwork.Unavailable, match="did not answer in time"):
        queue.send("too-late", id=2)
    assert held.is_set()
    proxy.release()
    assert queue.get(1).body == "first"
    assert proxy.count(b"too-late") == 1


def test_send_that_never_left_is_repeated(proxy, connect_lw):
    client = connect_lw(proxy.url, redis_options={"client_name": "greeting", "socket_connect_timeout": 0.5})
    queue = client.queue("q")
    queue.send(1)
    proxy.hold_requests(b"greeting")
    proxy.cut()
    before = proxy.count(b"greeting")
    with ThreadPoolExecutor() as pool:
        sending = pool.submit(queue.send, 2)
        eventually(lambda: sending.done() or proxy.count(b"greeting") > before + 1)
        proxy.release()
        assert sending.result().is_new
    assert queue.stats().pending == 2
