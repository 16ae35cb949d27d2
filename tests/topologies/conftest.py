import pytest

from tests.support.servers import Cluster, SentinelGroup


@pytest.fixture(params=[SentinelGroup, Cluster])
def cut_replica(request, own_server, connect):
    """Servers, a client, and the primary and replica of its queue "q", which were cut apart after it sent "kept"."""
    servers = own_server(kind=request.param, proxied=True)
    client, primary = connect(servers.url), servers.primary_of("{queue:q}")
    replica = next(node for node in servers.nodes if node.follows(primary))
    client.queue("q").send("kept")
    servers.network.cut(primary, replica)
    return servers, client, primary, replica
