import pytest

from latchwork.testing import sandbox
from tests.web.support import bury


def test_halted_key_is_trouble_until_its_message_is_deleted(client, api):
    queue = client.queue("q", int)
    queue.handler(ordered=True, retain=600)(lambda message: None)
    for id, body in ("a1", "no number"), ("a2", 2):
        api.post("messages/send", queue="q", body=body, id=id, key="a", priority=3, expires=600)
    assert queue.receive() == []
    # The message behind the dead one is overdue, but no worker could take it.
    assert [text for kind, _, text in api.troubles() if kind == "queue"] == [
        "1 key halted by a dead message",
        "1 dead message",
    ]
    assert [(one["key"], one["halted"]) for one in api.get("keys", queue="q", troubled=True)["keys"]] == [("a", True)]
    assert [one["priority"] for one in api.get("messages", queue="q", key="a")["messages"]] == [3]

    api.post("messages/delete", queue="q", id="a1")
    queue.receive()[0].ack()
    assert [one["id"] for one in api.get("messages", queue="q", state="done")["messages"]] == ["a2"]
    assert api.get("queue", name="q")["done"] == 1


@pytest.mark.own_server
@pytest.mark.parametrize("state", ["running", "pending", "dead"])
def test_a_troubled_key_names_the_message_that_it_waits_for(client, open_api, state):
    queue = client.queue("q")
    queue.handler(ordered=True, retries=0)(lambda message: 1 / 0)
    with sandbox(client) as box:
        for id in "first", "second":
            queue.send(1, id=id, key="a")
        if state == "dead":
            with pytest.raises(ZeroDivisionError):
                box.advance()
        else:
            [delivery] = queue.receive(lease=86400)
            if state == "pending":
                delivery.retry(delay=86400)
            box.advance(7200)
        [key] = open_api(client).get("keys", queue="q", troubled=True)["keys"]
        assert (key["blocker"]["id"], key["blocker"]["state"]) == ("first", state)


def test_time_of_the_send_picks_one_of_several_dead(client, api):
    queue = client.queue("q")
    for body in "older", "newer":
        bury(queue, body, id="same")
    older = api.get("messages", queue="q", state="dead")["messages"][0]
    api.post("messages/requeue", queue="q", id="same", sent=older["sent"])
    assert queue.get("same").body == "older"
