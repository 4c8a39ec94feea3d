import pytest

from tests.harness import create_unique_name

pytestmark = pytest.mark.slow


@pytest.fixture
def server(each_server):
    return each_server


def list_entries(operator, actor, **options):
    return operator.request_json("GET", "/api/audit", params={"actor": actor.id, **options})["entries"]


def test_privileged_write_is_recorded_without_its_value(operator, lead):
    key = create_unique_name("K").replace("-", "_").upper()
    lead.call_tool("set-config", scope="global", key=key, value="not-for-the-trail", isSecret=True)
    (entry,) = list_entries(operator, lead)
    assert (entry["operation"], entry["via"]) == ("set_config", "mcp")
    assert entry["subject"] == {"scope": "global", "key": key}


def test_privilege_used_in_a_worker_operation_is_recorded(operator, lead):
    source, name = "export default async function () { return 1; }", create_unique_name("shared")
    lead.call_tool("script-upsert", name="own", source=source)
    lead.request_json("GET", "/api/config")
    assert list_entries(operator, lead) == []

    lead.call_tool("script-upsert", name=name, source=source, scope="global")
    lead.request_json("GET", "/api/config", params={"includeSecrets": True})
    revealed, shared = list_entries(operator, lead)
    assert (shared["rights"], shared["subject"]["name"]) == (["change a global script"], name)
    assert revealed["operation"] == "list_config"
    assert list_entries(operator, lead, before=revealed["seq"]) == [shared]


def test_call_from_a_script_is_recorded_with_its_run_id(operator, lead, worker):
    namespace = f"task:agent:{worker.id}"
    envelope = lead.run_script(
        "await ctx.swarm.kv_set({namespace: args.namespace, key: 'k', value: 1})", {"namespace": namespace}
    )
    (entry,) = list_entries(operator, lead)
    assert (entry["via"], entry["runId"]) == ("script", envelope["runId"])
    assert entry["subject"] == {"namespace": namespace, "key": "k"}


def test_rejected_call_is_not_recorded(operator, lead):
    assert lead.request("DELETE", "/api/config/absent").status_code == 404
    assert list_entries(operator, lead) == []


def test_only_the_operator_can_read_the_audit_trail(server, lead):
    assert lead.request("GET", "/api/audit").status_code == 403
    newest = server.run_command("audit", "--limit", 1).stdout.splitlines()[-1]
    assert "register_agent" in newest
    assert "isLead=True" in newest
