"""Inbound and outbound requests on loopback: `fetch`, `ctx.api`, a public endpoint and Slack."""

import json

from benchmarks.environment import create_temporary_directory, start_server
from benchmarks.socket_client import SocketClient
from benchmarks.timing import measure_calls, measure_in_script, print_header, report_result
from tests.connections.mock_http_server import MockHttpServer, MockResponse
from tests.connections.support import build_pet_spec
from tests.durable.support import build_durable_source
from tests.slack.mock import BOT, MockSlack, generate_slack_id
from tests.slack.support import SlackServer

_SECRET = "a-made-up-secret-value"
_BOUND_HEADERS = {"Authorization": "Bearer [REDACTED:KEY]"}


def measure_fetch(lead, remote):
    small, large = (
        remote.set_responses("/small", MockResponse({"id": 1})),
        remote.set_responses("/large", MockResponse("x" * (8 << 20))),
    )
    lead.call_tool("set-config", key="KEY", value=_SECRET)
    binding = {"configKey": "KEY", "allowedHosts": [remote.host], "headerTemplate": "X-Key: [REDACTED:KEY]"}
    lead.call_tool("credential-bindings", **binding)

    def build_fetch_call(url, headers):
        return f"(await fetch('{url}', {{ headers: {json.dumps(headers)} }})).arrayBuffer()"

    report_result("A bare request, from httpx2", measure_calls(lambda _: lead.server.http.get(small), 500))
    report_result("`fetch`", measure_in_script(lead, build_fetch_call(small, {}), 500))
    report_result("`fetch` with a bound secret", measure_in_script(lead, build_fetch_call(small, _BOUND_HEADERS), 500))
    report_result("A bare request for 8 MiB", measure_calls(lambda _: lead.server.http.get(large), 10, 1))
    report_result(
        "`fetch` of 8 MiB with a bound secret", measure_in_script(lead, build_fetch_call(large, _BOUND_HEADERS), 10)
    )


def measure_api_connection(lead, remote):
    remote.set_responses("/pets/1", MockResponse({"id": 1, "name": "Rex"}))
    spec, auth = (
        remote.set_responses("/spec", MockResponse(build_pet_spec(remote.url))),
        {"type": "bearer", "secret": _SECRET},
    )
    lead.call_tool("script-connections", action="upsert-openapi", slug="pets", openapiSpecUrl=spec, auth=auth)
    report_result("`ctx.api` with a secret", measure_in_script(lead, "ctx.api.pets.petsGet({ path: { id: 1 } })", 500))


def measure_endpoint(lead):
    lead.call_tool("script-upsert", name="echo", source=build_durable_source("return args;"))
    endpoint = lead.request_json("POST", "/api/scripts/echo/apis", {"rateLimitPerMinute": 1000})
    client, path = SocketClient(lead.server, endpoint["token"]), f"/api/x/script/{endpoint['id']}"
    report_result(
        "A call of a public endpoint",
        measure_calls(lambda number: client.request_json("POST", path, {"number": number})),
    )


def measure_slack():
    with create_temporary_directory() as data, MockSlack() as mock, SlackServer(data, mock) as server:
        lead = server.add_agent(isLead=True, maxTasks=1000)

        def send_mention(_):
            mock.send_message(generate_slack_id("C"), f"<@{BOT}> Look into the build")
            assert lead.request_json("GET", "/api/poll?waitMs=10000")["trigger"]

        report_result("From a mention in Slack to its task being claimed", measure_calls(send_mention, 100))
        report_result(
            "`slack-post`",
            measure_calls(
                lambda _: lead.call_tool("slack-post", channelId=generate_slack_id("C"), message="Done."), 100
            ),
        )


def run_benchmark():
    print_header("Case", "Result")
    with MockHttpServer() as remote, start_server() as server:
        lead = server.add_agent(isLead=True)
        measure_fetch(lead, remote)
        measure_api_connection(lead, remote)
        measure_endpoint(lead)
    measure_slack()
