import json

import pytest

from tests.errors import assert_error

pytestmark = pytest.mark.slow

SCRIPT_PRELUDE = "const { value, meta } = ctx.stdlib.Redacted, { get } = ctx.swarm.config;"


@pytest.fixture
def server(each_server):
    return each_server


def get_config_values(client, **arguments):
    return [row["value"] for row in client.call_tool("get-config", **arguments)["configs"]]


def get_environment(client):
    return client.request_json("GET", "/api/config/env")["env"]


def test_only_a_lead_can_set_update_and_delete_a_row(lead, worker, key):
    first = lead.call_tool("set-config", scope="global", key=key, value="1", description="kept")["config"]
    second = lead.call_tool("set-config", scope="global", key=key, value="")["config"]
    assert (second["id"], second["description"], second["scopeId"]) == (first["id"], "kept", None)
    assert worker.call_tool("list-config", key=key)["configs"] == [second]
    assert worker.call_tool_expecting_error("set-config", key=key, value="2")["code"] == "forbidden"
    assert worker.call_tool_expecting_error("delete-config", id=first["id"])["code"] == "forbidden"
    lead.call_tool("delete-config", id=first["id"])
    assert get_config_values(worker, key=key) == []
    assert lead.call_tool_expecting_error("delete-config", id=first["id"])["code"] == "unknown_config"


def test_narrower_scope_overrides_wider_scope(set_config, worker, other, lead, key):
    set_config(key, "own", agent=worker)
    set_config(key, "shared")
    set_config(key, "of the repository", scope="repo", scopeId="site")
    assert get_config_values(worker, key=key) == get_config_values(lead, key=key, agentId=worker.id) == ["own"]
    assert get_config_values(other, key=key) == ["shared"]
    assert get_config_values(worker, key=key, repoId="site") == ["of the repository"]
    assert (get_environment(worker)[key], get_environment(other)[key]) == ("own", "shared")
    script = f"{SCRIPT_PRELUDE} return [value(get(args)), meta(get(args)), get('UNSET') === undefined];"
    assert worker.evaluate_script(script, key) == ["own", {"type": "user", "isSecret": False}, True]
    assert other.evaluate_script(script, key)[0] == "shared"
    set_config(key, "changed")
    assert other.evaluate_script(script, key)[0] == "changed"
    assert other.call_tool_expecting_error("get-config", agentId=worker.id)["code"] == "forbidden"
    assert other.call_tool("list-config", scopeId=worker.id)["configs"] == []


def test_secret_is_not_in_the_environment_until_exported(set_config, worker, key, secret):
    set_config(key, "shared")
    assert set_config(key, secret, agent=worker, isSecret=True)["note"] == "not in agent env"
    assert key not in get_environment(worker)
    assert "note" not in set_config(key, agent=worker, exportToEnv=True)
    assert get_environment(worker)[key] == secret
    set_config(key, f"{secret}, rotated", agent=worker)
    assert get_environment(worker)[key] == f"{secret}, rotated"
    assert set_config(key, isSecret=True)["exportToEnv"] is False


def test_a_credential_is_a_secret_by_default(set_config, worker):
    expected = {
        ("STRIPE_API_KEY", "value"): (True, False),
        ("dbPassword", "value"): (True, False),
        ("ANYTHING", "ghp_" + "a1" * 18): (True, False),
        ("GITHUB_TOKEN", "value"): (True, True),
        ("ANTHROPIC_API_KEY", "value"): (True, True),
        ("MAX_TOKENS", "4096"): (False, True),
        ("NEXT_PAGE_TOKEN", "value"): (False, True),
        ("not.a.variable", "value"): (False, False),
    }
    rows = {pair: set_config(*pair, agent=worker) for pair in expected}
    assert {pair: (row["isSecret"], row["exportToEnv"]) for pair, row in rows.items()} == expected
    assert "placeholder" in rows["dbPassword", "value"]["warning"]


def test_only_a_lead_or_the_operator_can_reveal_secrets(set_config, operator, lead, worker, key, secret):
    assert set_config(key, secret, isSecret=True)["value"] == "********"
    assert get_config_values(worker, key=key) == get_config_values(operator, key=key) == ["********"]
    assert (
        get_config_values(lead, key=key, includeSecrets=True)
        == get_config_values(operator, key=key, includeSecrets=True)
        == [secret]
    )
    for tool in ("get-config", "list-config"):
        assert worker.call_tool_expecting_error(tool, includeSecrets=True)["code"] == "forbidden"
    assert worker.request("GET", "/api/config?includeSecrets=true").status_code == 403
    assert worker.evaluate_script("return (await ctx.swarm.config_get({ includeSecrets: true })).status") == 403


def test_a_run_gets_only_the_secrets_of_its_own_scope(set_config, lead, worker, key, secret):
    set_config(key, secret, isSecret=True)
    set_config(key, f"another's {secret}", agent=worker, isSecret=True)
    body = f"""{SCRIPT_PRELUDE} const {{ data }} = await ctx.swarm.config_list({{ key: args, includeSecrets: true }});
        return data.configs.map((row) => row.value === value(get(args)) || row.value);"""
    assert lead.evaluate_script(body, key) == ["********", True]


def test_server_only_key_is_readable_only_by_the_operator(set_config, operator, lead, secret):
    key = "SLACK_SIGNING_SECRET"
    assert set_config(key, secret, isSecret=False)["isSecret"]
    assert lead.call_tool_expecting_error("set-config", key=key, exportToEnv=True)["code"] == "not_exportable"
    assert key not in get_environment(lead)
    assert get_config_values(lead, key=key, includeSecrets=True) == ["********"]
    assert get_config_values(operator, key=key, includeSecrets=True) == [secret]
    body = """const { data } = await ctx.swarm.config_get({ key: args, includeSecrets: true });
        return [ctx.swarm.config.get(args) === undefined, data.configs[0].value];"""
    assert operator.evaluate_script(body, key) == [True, "********"]


def test_invalid_input_is_rejected_and_the_secret_is_unchanged(set_config, lead, key, secret):
    set_config(key, secret, isSecret=True)
    for arguments, code, *names in [
        ({"value": "********"}, "masked_value", "********"),
        ({"value": "<redacted>"}, "masked_value", "<redacted>"),
        ({"value": f"Bearer [REDACTED:config:{key}]"}, "masked_value", key),
        ({"value": "a\0b"}, "invalid_arguments", "`value`", "NUL"),
        ({"value": "x" * 32_001}, "invalid_arguments", "`value`", 32000),
        ({"scope": "agent", "value": "x"}, "invalid_arguments", "scopeId"),
        ({"scope": "agent", "scopeId": "nobody", "value": "x"}, "unknown_agent", "nobody"),
        ({"key": "UNSET"}, "invalid_request", "UNSET", "`value`"),
        ({"key": "API_KEY", "value": "x"}, "invalid_arguments", "API_KEY"),
        ({"key": "A=B", "value": "x"}, "invalid_arguments", "`key`"),
    ]:
        assert_error(lead.call_tool_expecting_error("set-config", **{"key": key} | arguments), code, *names)
    assert get_config_values(lead, key=key, includeSecrets=True) == [secret]


@pytest.mark.parametrize("each_server", ["sqlite"], indirect=True)
def test_cli_sets_lists_and_deletes_a_secret(server, worker, key, secret):
    def run_config_command(*arguments, **options):
        completed = server.run_command("config", *arguments, "--for", worker.id, **options)
        assert completed.returncode == 0, completed.stderr
        return completed.stdout

    assert "not in agent env" in run_config_command("set", key, "-", "--secret", input=f"\ufeff{secret}\r\n")
    rows = json.loads(run_config_command("list", "--reveal", "--json"))["configs"]
    assert [row["value"] for row in rows if row["key"] == key] == [secret]
    run_config_command("delete", key)
    assert get_config_values(worker, key=key) == []
