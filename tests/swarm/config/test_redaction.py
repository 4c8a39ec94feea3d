"""Stored secrets are redacted on every surface of a running server."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness import ENCRYPTION_KEY, OPERATOR_KEY, Client, create_unique_name, wait_until

pytestmark = pytest.mark.slow

UNWRAP = "const secret = ctx.stdlib.Redacted.value(ctx.swarm.config.get(args));"


@pytest.fixture
def mask(set_config, key, secret):
    set_config(key, secret, isSecret=True, readableByScripts=True)
    return f"[REDACTED:config:{key}]"


def test_secret_used_by_a_run_is_redacted_in_results_logs_and_storage(server, worker, key, secret, mask):
    body = f"""{UNWRAP} console.log(secret); console.error(encodeURIComponent(secret));
        return [secret.length, JSON.stringify(secret), Buffer.from(secret).toString("base64")];"""
    envelope = worker.run_script(body, key, idempotencyKey=key)
    assert envelope["result"] == [len(secret), f'"{mask}"', mask]
    assert envelope["stdout"] == envelope["stderr"] == f"{mask}\n"
    source = f"export default (args, ctx) => {{ {UNWRAP} throw new Error(secret); }}"
    failed = worker.call_tool_raw("script-run", source=source, args=key)
    assert f"Error: {mask}" in failed["content"][0]["text"]
    assert secret[-12:] not in json.dumps(failed)
    assert worker.call_tool("get-script-run", id=envelope["runId"])["data"]["run"]["output"] == envelope["result"]
    assert not [file for file in server.data.glob("*.db*") if secret[-12:].encode() in file.read_bytes()]


def test_secret_replaced_during_a_run_is_still_redacted(set_config, worker, key, mask):
    body = f"""{UNWRAP} await ctx.swarm.kv_set({{ key: "waiting", value: 1 }});
        while (await ctx.swarm.kv_getOrNull({{ key: "waiting" }})) await new Promise((wake) => setTimeout(wake, 10));
        return secret;"""
    with ThreadPoolExecutor(1) as thread:
        future = thread.submit(worker.evaluate_script, body, key)
        wait_until(lambda: worker.call_tool("kv-get", key="waiting")["entry"])
        set_config(key, create_unique_name("new"))
        worker.call_tool("kv-delete", key="waiting")
        assert future.result() == mask


def test_run_token_cannot_reveal_secrets_over_rest(set_config, server, lead, worker, key, secret):
    set_config(key, secret, agent=worker, isSecret=True)
    body = """await ctx.swarm.kv_set({ key: "token", value: [...ctx.stdlib.Redacted.value(ctx.swarm.config.apiKey)] });
        while (await ctx.swarm.kv_getOrNull({ key: "token" })) await new Promise((wake) => setTimeout(wake, 10));"""
    with ThreadPoolExecutor(1) as thread:
        future = thread.submit(lead.evaluate_script, body)
        run_client = Client(
            server, "".join(wait_until(lambda: lead.call_tool("kv-get", key="token")["entry"])["value"])
        )
        rows = run_client.request_json(
            "GET", f"/api/config/resolved?includeSecrets=true&key={key}&agentId={worker.id}"
        )["configs"]
        status = run_client.request("GET", "/api/config/env").status_code
        lead.call_tool("kv-delete", key="token")
        future.result()
    assert ([row["value"] for row in rows], status) == (["********"], 403)


def test_pasted_secrets_are_redacted_on_every_surface(set_config, lead, worker, key, secret):
    entry_key, mask = {"namespace": key, "key": "note"}, f"[REDACTED:config:{key}]"
    lead.call_tool("kv-set", **entry_key, value=secret, valueType="string")
    set_config(key, secret, isSecret=True)
    task = lead.request_json("POST", "/api/tasks", {"task": f"Use {secret}", "agentId": worker.id})
    assert worker.request_json("GET", f"/api/tasks/{task['id']}")["task"] == f"Use {mask}"
    assert worker.call_tool("kv-get", **entry_key)["entry"]["value"] == mask
    assert worker.evaluate_script("return [...(await ctx.swarm.kv_getOrNull(args)).value]", entry_key) == list(mask)
    assert mask in worker.call_tool_expecting_error("get-task-details", taskId=secret)["message"]
    assert mask in worker.call_tool("kv-get", key=secret)["message"]
    sql = "SELECT hex(value), substr(task, 5), ? FROM kv_entries, agent_tasks WHERE namespace = ? AND id = ?"
    rows = worker.request_json("POST", "/api/db-query", {"sql": sql, "params": [secret, key, task["id"]]})["rows"]
    assert rows == [[mask.encode().hex().upper(), mask, mask]]


def test_task_search_does_not_reveal_a_secret(operator, worker, key, secret, mask):
    operator.request_json(
        "POST", "/api/tasks", {"task": f"{key} {secret}", "title": f"{key} {secret}", "agentId": worker.id}
    )
    assert [worker.call_tool("get-tasks", search=f"{key} {guess}")["total"] for guess in (secret[0], mask)] == [0, 1]


@pytest.mark.parametrize("overlap", [1, 11, 20])
def test_truncated_preview_and_follow_up_redact_a_value_that_later_became_a_secret(
    set_config, lead, worker, key, secret, overlap
):
    text = f"{'x' * (200 - overlap)}{secret}".ljust(300 - overlap, "x") + f"{secret} and more"
    task = lead.request_json("POST", "/api/tasks", {"task": text, "agentId": worker.id})
    set_config(key, secret, isSecret=True)
    mask = f"[REDACTED:config:{key}]"
    (slim,) = worker.call_tool("get-tasks", mineOnly=True)["tasks"]
    assert slim["task"] == text.removesuffix(" and more").replace(secret, mask) + "…"
    worker.call_tool("store-progress", taskId=task["id"], status="completed")
    (review,) = wait_until(lambda: lead.list_follow_ups(task["id"]))
    assert f"Task: {'x' * (200 - overlap)}{mask}…\n" in review["task"]


def test_a_url_is_a_secret_by_default_only_with_a_password(set_config, key):
    urls = ["postgres://app:hunter22@db/app", "redis://:hunter22@cache", "ssh://git@host:22/a", "http://host:80/@me"]
    rows = [set_config(f"{key}_{number}", url) for number, url in enumerate(urls)]
    assert [(row["isSecret"], row["exportToEnv"]) for row in rows] == [(True, False)] * 2 + [(False, True)] * 2


def test_server_keys_and_tokens_are_redacted(worker):
    body = "return [...args, ctx.stdlib.Redacted.value(ctx.swarm.config.apiKey)]"
    assert worker.evaluate_script(body, [OPERATOR_KEY, ENCRYPTION_KEY.rstrip("="), worker.token]) == [
        f"[REDACTED:{name}]" for name in ("operator_key", "encryption_key", "swarmlet_token", "AGENT_SWARM_API_KEY")
    ]


def test_redacted_read_cannot_be_written_back(set_config, worker, key, secret):
    def build_script(text):
        return f"// {text}\nexport default () => '[REDACTED:GITHUB_TOKEN]';"

    def build_skill(text):
        return f"---\nname: deploy\ndescription: Deploys\n---\n{text}"

    memory_id = worker.call_tool("memory-store", name="login", content=secret)["memoryIds"][0]
    skill_id = worker.call_tool("skill-create", content=build_skill(secret))["skill"]["id"]
    definition = {"models": {"login": {"columns": {"password": {"kind": "string"}}}}}
    model = {"appId": worker.call_tool("app-upsert", name=key, definition=definition)["appId"], "model": "login"}
    row_id = worker.call_tool("app-create-row", **model, values={})["row"]["id"]
    writes = {
        "kv-set": lambda text: {"key": "login", "value": {"password": text}},
        "app-update-row": lambda text: {**model, "rowId": row_id, "values": {"password": text}},
        "skill-update": lambda text: {"skillId": skill_id, "content": build_skill(text)},
        "script-upsert": lambda text: {"name": "login", "source": build_script(text)},
    }
    for tool, arguments in writes.items():
        worker.call_tool(tool, **arguments(f"{secret} and [REDACTED:{key}]"))
    set_config(key, secret, isSecret=True)
    mask = f"[REDACTED:config:{key}]"
    assert (
        worker.call_tool_expecting_error("memory-edit", memoryId=memory_id, content=f"{mask}, edited")["code"]
        == "masked_value"
    )
    for tool, arguments in writes.items():
        assert '"masked_value"' in json.dumps(worker.call_tool_expecting_error(tool, **arguments(f"{mask}, edited"))), (
            tool
        )
    set_config(key, isSecret=False)
    assert worker.call_tool("kv-get", key="login")["entry"]["value"] == {"password": f"{secret} and [REDACTED:{key}]"}
