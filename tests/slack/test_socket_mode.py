import pytest

from tests.harness import wait_until
from tests.slack.mock import BOT

pytestmark = pytest.mark.slow


def get_connected_metric(server):
    lines = server.operator.request("GET", "/metrics").text.splitlines()
    return next(float(line.split()[1]) for line in lines if line.startswith("swarmlet_slack_connected "))


@pytest.mark.one_database
@pytest.mark.parametrize("failures", [[503, 503], ["hang"]])
def test_a_failed_handshake_is_retried_with_a_new_url_and_reported_in_the_metrics(
    server, slack, conversation, failures
):
    wait_until(lambda: get_connected_metric(server) == 1)
    slack.handshake_failures = failures[:]
    slack.send_frame({"type": "disconnect", "reason": "refresh_requested"})

    wait_until(lambda: get_connected_metric(server) == 0)
    wait_until(lambda: get_connected_metric(server) == 1)

    assert slack.handshake_failures == []
    assert len(conversation.request_tasks(f"<@{BOT}> after the failure")) == 1


def test_a_malformed_event_does_not_end_the_connection(slack, conversation):
    sockets = wait_until(lambda: slack.sockets[:])
    event = {"type": "message", "user": "U1", "text": "no channel"}
    slack.send_frame({"type": "events_api", "envelope_id": "malformed", "payload": {"event": event}})
    assert len(conversation.request_tasks(f"<@{BOT}> next")) == 1
    assert slack.sockets == sockets
