"""No library and no work: a PING on a bare socket for each round trip that the job needs."""

import asyncio
import socket
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

from . import Sender

DIRECT = {"ping"}
PING = b"*1\r\n$4\r\nPING\r\n"


class Pinger:
    def __init__(self, url):
        address = urlsplit(url)
        self.socket = socket.create_connection((address.hostname, address.port))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def ping(self, *_):
        self.socket.sendall(PING)
        self.socket.recv(64)

    __enter__ = __exit__ = ping


def locks(url, tuned):
    pinger = Pinger(url)
    return lambda name: pinger


@asynccontextmanager
async def sender(url, tuned):
    reader, writer = await asyncio.open_connection(sock=Pinger(url).socket)

    def send(body, due):
        writer.write(PING)
        return reader.readline()

    yield Sender(send)
    writer.close()
