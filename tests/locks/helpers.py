import latchwork
from tests.support.processes import listen, report
from tests.support.waiting import eventually


def queued(client, name, count):
    eventually(lambda: client.lock(name).status().waiting == count)


def hold(url, namespace, limit=1, **options):
    """In a child: hold "a", and when told to, report the first look at the lease."""
    lease = latchwork.Client(url, namespace=namespace).semaphore("a", limit, **options).acquire()
    report("held", lease.token)
    listen()
    return lease.held
