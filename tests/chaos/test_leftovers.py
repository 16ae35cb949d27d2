import latchwork
from chaos.leftovers import leftovers


def test_idle_keys_pass_and_anything_more_is_found(own_server):
    server = own_server()
    with latchwork.Client(server.url, namespace="chaos") as lw:
        lw.lock("a").acquire().release()
        queue = lw.queue("red")
        queue.cancel(queue.send(1).id)
        assert not leftovers(lw, server)

        queue.send(1, delay=60)
        server.redis.rpush("chaos:{lock:1}:gate", "")
        with lw.lock("a"):
            found = leftovers(lw, server)
    assert found.keys() >= {"a", "chaos:{queue:red}:records", "chaos:{lock:1}:gate"}
