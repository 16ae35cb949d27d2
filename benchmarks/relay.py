"""A slow network: `python -m benchmarks.relay PORT` prints a port of its own, which adds 1 ms to each round trip."""

import select
import selectors
import socket
import sys
import time
from collections import deque
from contextlib import suppress

ONE_WAY = 0.0005
LOOPBACK = "127.0.0.1"


def main(server_port):
    listener = socket.create_server((LOOPBACK, 0), backlog=1024)
    selector = selectors.DefaultSelector()
    selector.register(listener, selectors.EVENT_READ)
    print(listener.getsockname()[1], flush=True)
    in_flight = deque()
    while True:
        # epoll rounds its timeout up to a millisecond; select, on the epoll object, keeps the microseconds.
        select.select([selector], [], [], max(0, in_flight[0][0] - time.perf_counter()) if in_flight else None)
        for key, _ in selector.select(0):
            if key.fileobj is listener:
                _connect(selector, listener.accept()[0], socket.create_connection((LOOPBACK, server_port)))
            else:
                in_flight.append((time.perf_counter() + ONE_WAY, key.fileobj, key.data, _read(selector, key.fileobj)))
        while in_flight and in_flight[0][0] <= time.perf_counter():
            _deliver(*in_flight.popleft()[1:])


def _connect(selector, client, server):
    for source, destination in ((client, server), (server, client)):
        source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        selector.register(source, selectors.EVENT_READ, destination)


def _read(selector, source):
    with suppress(ConnectionError):
        if data := source.recv(1 << 16):
            return data
    selector.unregister(source)
    return b""


def _deliver(source, destination, data):
    with suppress(OSError):  # the other side has gone, and its own read will say so
        if data:
            destination.sendall(data)
        else:
            source.close()
            destination.shutdown(socket.SHUT_RDWR)


if __name__ == "__main__":
    main(int(sys.argv[1]))
