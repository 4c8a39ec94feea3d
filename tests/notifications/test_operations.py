import html

import pytest

from tests.connections.mock_http_server import MockResponse
from tests.errors import assert_error, assert_names
from tests.harness import create_unique_name
from tests.notifications.support import CHANNELS_PATH, get_channel
from tests.surfaces.dashboard.support import DashboardClient

pytestmark = pytest.mark.slow

URL = "{receiver}/hook"


@pytest.mark.parametrize(
    ("fields", "code", "expected_name"),
    [
        ({"type": "webhook"}, "invalid_arguments", "url"),
        ({"type": "webhook", "url": "/hook"}, "invalid_arguments", "url"),
        ({"type": "webhook", "url": f"{URL}?key=[REDACTED:KEY]"}, "invalid_arguments", "url"),
        ({"type": "slack", "channelId": "C123", "url": URL}, "invalid_arguments", "url"),
        ({"type": "slack", "channelId": "#alerts"}, "invalid_arguments", "channelId"),
        ({"type": "webhook", "url": URL, "events": []}, "invalid_arguments", "events"),
        ({"type": "webhook", "url": URL, "events": ["task.faild"]}, "unknown_event", "task.failed"),
        ({"type": "webhook", "url": URL, "events": ["task.progress"]}, "unknown_event", "post.task.progress"),
    ],
)
def test_an_invalid_channel_is_rejected(operator, receiver, fields, code, expected_name):
    fields = fields | ({"url": fields["url"].format(receiver=receiver.url)} if "url" in fields else {})
    assert_error(operator.request("POST", CHANNELS_PATH, {"name": "alerts", **fields}).json(), code, expected_name)


def test_only_the_operator_manages_channels_and_a_list_has_no_secret(operator, lead, webhook):
    path, duplicate = f"{CHANNELS_PATH}/{webhook.id}", {key: webhook.channel[key] for key in ("name", "type", "url")}
    requests = [("POST", CHANNELS_PATH, duplicate), ("GET", CHANNELS_PATH), ("POST", f"{path}/test"), ("DELETE", path)]

    assert [lead.request(*request).status_code for request in requests] == [403] * 4
    assert_error(operator.request("POST", CHANNELS_PATH, duplicate).json(), "name_taken", duplicate["name"])
    assert get_channel(operator, webhook.id) | {"secret": webhook.channel["secret"]} == webhook.channel
    assert "secret" not in get_channel(operator, webhook.id)


def test_the_commands_add_test_list_and_delete_a_channel(server, receiver):
    name = create_unique_name("alerts")
    url = receiver.set_responses(f"/{name}", MockResponse(status=500), MockResponse())

    assert "whsec_" in server.run_command("notification", "add", name, "--webhook", url, "--event", "run.failed").stdout
    failed_test = server.run_command("notification", "test", name)
    assert failed_test.returncode == 1
    assert_names(failed_test.stderr, name, 500)
    assert_names(server.run_command("notification", "list").stdout, "run.failed", 500)
    assert server.run_command("notification", "test", name).returncode == 0
    assert server.run_command("notification", "delete", name).returncode == 0
    assert_error(server.operator.request("POST", f"{CHANNELS_PATH}/{name}/test").json(), "unknown_channel", name)


def test_the_dashboard_adds_tests_and_deletes_a_channel(server, operator, receiver):
    client, path, name = DashboardClient(server).sign_in(), "/settings/notifications", create_unique_name("<b>alerts")
    events = operator.request_json("GET", CHANNELS_PATH)["events"]
    default_checkboxes = {event["name"]: "true" for event in events if event["isDefault"]}
    fields = {"type": "webhook", "url": receiver.set_responses("/dashboard", MockResponse(status=500))}

    assert "whsec_" in client.submit(path, {"name": name, **fields, **default_checkboxes}).text
    client.submit(path, {"name": "selective", **fields, "post.task.completed": "true"})
    default_channel, selective_channel = operator.request_json("GET", CHANNELS_PATH)["channels"]
    assert (default_channel.get("events"), selective_channel["events"]) == (None, ["post.task.completed"])
    client.submit(f"{path}/{default_channel['id']}/test", status=502)
    assert_names(client.read(path), html.escape(name), "Failing", 500)
    client.submit(f"{path}/{default_channel['id']}/delete")
    assert default_channel["id"] not in client.read(path)
