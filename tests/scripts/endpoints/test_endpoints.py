import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness import create_unique_name

pytestmark = pytest.mark.slow

GREETER = """import * as z from "zod";
export const argsSchema = z.object({ name: z.string(), fail: z.enum(["throw", "hang"]).optional() });
export default async function (args: z.infer<typeof argsSchema>, ctx: ScriptContext) {
  if (args.fail === "throw") throw new Error("an inner detail");
  if (args.fail === "hang") await new Promise((resolve) => setTimeout(resolve, 60_000));
  return { hello: args.name, as: ctx.stdlib.Redacted.value(ctx.swarm.config.agentId) };
}"""


@pytest.fixture(scope="module")
def server(each_server):
    return each_server


@pytest.fixture(scope="module")
def lead(server):
    return server.add_agent(isLead=True)


def save_script(agent, source=GREETER, name=None, **options):
    name = name or create_unique_name("script")
    agent.request_json("POST", "/api/scripts/upsert", {"name": name, "source": source, **options})
    return name


def manage_endpoints(agent, action, script, **arguments):
    return agent.call_tool("script-apis", action=action, scriptId=script, **arguments)["data"]


def call_endpoint(server, endpoint, body=None, headers=None, **options):
    headers = {"Authorization": f"Bearer {endpoint['token']}", **(headers or {})}
    return server.http.post(endpoint["url"], json=body, headers=headers, **options)


def test_endpoint_call_runs_the_script_and_is_recorded_in_the_history(server, lead):
    name = save_script(lead)
    endpoint = manage_endpoints(lead, "create", name, label="greeter")
    assert endpoint["token"].startswith("xsk_")
    assert endpoint["url"] == f"{server.url}/api/x/script/{endpoint['id']}"

    response = call_endpoint(server, endpoint, {"name": "Ada"}).json()
    assert (response["ok"], response["result"], response["error"]) == (True, {"hello": "Ada", "as": lead.id}, None)
    (run,) = lead.request_json("GET", "/api/script-runs", params={"apiEndpointId": endpoint["id"]})["runs"]
    assert (run["id"], run["apiEndpointId"], run["scriptName"]) == (response["runId"], endpoint["id"], name)
    (listed,) = manage_endpoints(lead, "list", endpoint["scriptId"])["apis"]
    assert (listed["callCount"], bool(listed["lastUsedAt"])) == (1, True)


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_curl_command_calls_the_endpoint(lead):
    endpoint = manage_endpoints(lead, "create", save_script(lead, "export default () => 6 * 7;"))
    output = subprocess.check_output(["sh", "-c", endpoint["curl"] + " --silent --noproxy '*'"], text=True)
    assert '"result":42' in output


def test_failed_call_returns_a_run_id_and_no_stack(server, lead):
    endpoint = manage_endpoints(lead, "create", save_script(lead))

    failed = call_endpoint(server, endpoint, {"name": "x", "fail": "throw"})
    assert (failed.status_code, failed.json()["ok"], failed.json()["error"]["type"]) == (200, False, "runtime_error")
    assert "inner detail" not in failed.text
    assert "user-script" not in failed.text
    assert "an inner detail" in lead.request_json("GET", f"/api/script-runs/{failed.json()['runId']}")["run"]["error"]

    for body in ({"name": 1}, None):
        error = call_endpoint(server, endpoint, body).json()["error"]
        assert (error["type"], error["details"][0][:5]) == ("args_validation", "name:")
    assert call_endpoint(server, endpoint, content=b"{").json()["error"]["type"] == "invalid_json"
    assert call_endpoint(server, endpoint, {"name": "x" * (1 << 20)}).status_code == 413
    timed_out = call_endpoint(server, endpoint, {"name": "x", "fail": "hang"}, {"X-Swarm-Timeout-Ms": "1"}).json()
    assert timed_out["error"]["type"] == "timeout"


def test_endpoint_accepts_only_its_current_token_while_enabled(server, lead):
    name = save_script(lead)
    first = manage_endpoints(lead, "create", name)
    selector = {"endpointId": first["id"]}
    second = manage_endpoints(lead, "rotate", name, **selector)

    for token in (first["token"], lead.token, server.operator.token, "********"):
        rejected = call_endpoint(server, first | {"token": token}, {"name": "x"})
        assert (rejected.status_code, rejected.json()["error"]["type"]) == (401, "unauthorized")
    assert call_endpoint(server, second, {"name": "x"}).json()["ok"]
    manage_endpoints(lead, "update", name, **selector, enabled=False)
    assert call_endpoint(server, second, {"name": "x"}).json()["error"]["type"] == "not_found"
    assert manage_endpoints(lead, "delete", name, **selector) == {"deleted": True}
    assert manage_endpoints(lead, "delete", name, **selector) == {"deleted": False}

    open_endpoint = lead.request_json("POST", f"/api/scripts/{name}/apis", {"authMode": "none"})
    assert server.http.post(open_endpoint["url"], json={"name": "x"}).json()["ok"]
    assert lead.request("POST", f"/api/scripts/{name}/apis/{open_endpoint['id']}/rotate").status_code == 400


def test_tokens_are_redacted_and_a_worker_can_only_list(server, lead, worker):
    name = save_script(lead, scope="global")
    endpoint = manage_endpoints(lead, "create", name)
    manage_endpoints(lead, "create", name, authMode="none")
    token, secret = endpoint["token"], f"/api/scripts/{name}/apis/{endpoint['id']}/secret"

    (listed,) = manage_endpoints(worker, "list", name)["apis"]
    assert listed["token"] == "********"
    assert token not in listed["curl"]
    assert token in [item["token"] for item in manage_endpoints(lead, "list", name, includeSecrets=True)["apis"]]
    assert lead.request_json("GET", secret) == {"token": token}
    assert worker.evaluate_script("return args", token) == f"[REDACTED:endpoint:{endpoint['id']}]"
    assert not any(token.encode() in file.read_bytes() for file in server.data.glob("swarmlet.db*"))

    assert worker.request("GET", secret).status_code == 403
    assert (
        worker.call_tool_expecting_error("script-apis", action="list", scriptId=name, includeSecrets=True)["status"]
        == 403
    )
    for action in ("create", "update", "rotate", "delete"):
        assert (
            worker.call_tool_expecting_error("script-apis", action=action, scriptId=name, endpointId=endpoint["id"])[
                "status"
            ]
            == 403
        )
    from_script = """const { apiKey, mcpBaseUrl } = ctx.swarm.config, { value } = ctx.stdlib.Redacted;
        const headers = { Authorization: `Bearer ${value(apiKey)}` };
        return (await fetch(value(mcpBaseUrl) + args, { headers })).status"""
    assert lead.evaluate_script(from_script, secret) == 403


def test_private_script_that_runs_as_another_agent_stays_pinned(server, lead, worker):
    name = save_script(worker, "export default () => 1;")
    script = worker.request_json("GET", f"/api/scripts/{name}")["script"]["id"]
    as_author, as_lead = (
        manage_endpoints(lead, "create", script),
        manage_endpoints(lead, "create", script, agentId=lead.id),
    )
    assert (as_author["agentId"], as_author["version"], as_lead["version"]) == (worker.id, None, 1)

    save_script(worker, "export default () => 2;", name)
    assert [call_endpoint(server, item).json()["result"] for item in (as_author, as_lead)] == [2, 1]
    update = {"action": "update", "scriptId": script, "endpointId": as_lead["id"]}
    assert lead.call_tool_expecting_error("script-apis", **update, version="latest")["status"] == 403
    assert lead.call_tool_expecting_error("script-apis", **update, version=3)["status"] == 404
    lead.call_tool("script-apis", **update, version=2)
    assert call_endpoint(server, as_lead).json()["result"] == 2
    assert (
        lead.call_tool_expecting_error("script-apis", action="create", scriptId=script, agentId="operator")["status"]
        == 403
    )


def test_rate_limit_applies_to_concurrent_calls(server, lead):
    endpoint = manage_endpoints(lead, "create", save_script(lead), rateLimitPerMinute=3)
    assert call_endpoint(server, endpoint | {"token": "wrong"}).status_code == 401
    with ThreadPoolExecutor(8) as threads:
        responses = list(threads.map(lambda _: call_endpoint(server, endpoint, {"name": "x"}), range(8)))

    rejected = [response for response in responses if response.status_code == 429]
    assert len(rejected) == 5
    assert rejected[0].json()["error"]["type"] == "rate_limited"
    assert 0 < int(rejected[0].headers["retry-after"]) <= 60


def test_deleting_a_script_with_an_endpoint_requires_force(server, lead):
    name = save_script(lead)
    endpoint = manage_endpoints(lead, "create", name, label="billing")
    error = lead.call_tool_expecting_error("script-delete", name=name)
    assert error["data"]["usedBy"] == [{"kind": "endpoint", "id": endpoint["id"], "name": "billing"}]

    lead.call_tool("script-delete", name=name, force=True)
    save_script(lead, name=name)
    assert call_endpoint(server, endpoint, {"name": "x"}).status_code == 404
