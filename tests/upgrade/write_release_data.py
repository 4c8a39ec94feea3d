"""Writes the data that the upgrade tests open. Run it with the code of a release, from that release's checkout:

    PYTHONPATH=. .venv/bin/python PATH/TO/write_release_data.py PATH/TO/data/SCHEMA_REVISION

It uses that checkout's test harness, and needs PostgreSQL.
"""

import json
import lzma
import os
import signal
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx2
from sqlalchemy import text

from swarmlet.storage.engine import open_transaction, parse_url
from tests import postgres
from tests.connections.mock_http_server import MockHttpServer
from tests.connections.mock_oauth_provider import MockOAuthProvider
from tests.harness import wait_until
from tests.slack.mock import MockSlack
from tests.slack.support import Channel, SlackServer

# Task steps time out in the year 2200, so that the data does not expire.
PATCHED_MAIN = """
import asyncio, swarmlet.server, swarmlet.surfaces.cli, swarmlet.durable.steps as step
step._compute_due_time = lambda _: 7_258_118_400_000
if {pause_outbox}:
    swarmlet.server.carry_out = lambda *_: asyncio.Event().wait()
swarmlet.surfaces.cli.main()
"""
SECRET = "made-up-secret-for-the-upgrade-test"
HOOKS = """import { block, type SwarmExtension } from "swarm-extension";
import { z } from "zod";

export const config = z.object({ word: z.string(), apiToken: z.string() });
const extension: SwarmExtension<{ config: typeof config }> = (api) => {
  api.on("pre.task.create", (event, ctx) => {
    if (event.description.includes(ctx.config.word)) return block("The word is not allowed.");
  });
  api.on("post.task.completed", async (event, ctx) => {
    await ctx.swarm.task_send({ task: `Hook saw: ${event.task.task}` });
  });
};
export default extension;
"""
SUSPENDED_TYPESCRIPT = """export default async function (_: unknown, ctx: any) {
  const token = `${crypto.randomUUID()} ${Math.random()} ${Date.now()}`;
  await ctx.swarm.task_send({ task: `TypeScript before: ${token}` });
  await ctx.fs.writeFile("/tmp/token.txt", token);
  const output = await ctx.step.agentTask("review", { task: "TypeScript step" });
  await ctx.swarm.task_send({ task: `TypeScript after: ${token}` });
  return [output, token, await ctx.fs.readFile("/tmp/token.txt")];
}"""
SUSPENDED_PYTHON = """import asyncio

async def main(args, ctx):
    await asyncio.gather(*[ctx.swarm.task_send(task=f"Python before {index}") for index in range(2)])
    count = await ctx.swarm.kv_incr(key="python-count")
    answer = await ctx.step.humanInTheLoop("ship", question="Ship it?")
    await ctx.swarm.task_send(task="Python after")
    return [answer, count["value"]]
"""
SUSPENDED_PYTHON_WITH_RANDOMNESS = """import datetime, os, random, time

async def main(args, ctx):
    token = f"{os.urandom(8).hex()} {random.random()} {random.randint(1, 10**6)} {time.time()}"
    token += " " + datetime.datetime.now().isoformat()
    await ctx.swarm.task_send(task=f"Random before: {token}")
    output = await ctx.step.agentTask("review", task="Random step")
    await ctx.swarm.task_send(task=f"Random after: {token}")
    return [output, token]
"""
FAILING_SCRIPT = """export default async function (_: unknown, ctx: any) {
  await ctx.swarm.task_send({ task: `Sent before the failure: ${crypto.randomUUID()}` });
  if (!(await ctx.swarm.kv_getOrNull({ key: "fixed" }))) throw new Error("Not fixed yet.");
  return "resumed";
}"""
INTERRUPTED_SCRIPT = """export default async function (_: unknown, ctx: any) {
  await ctx.swarm.task_send({ task: "Sent before the crash" });
  if (!(await ctx.swarm.kv_getOrNull({ key: "fixed" }))) await new Promise((done) => setTimeout(done, 25_000));
  return "resumed";
}"""


def start_server(server, *, pause_outbox):
    command = [sys.executable, "-c", PATCHED_MAIN.format(pause_outbox=pause_outbox)]
    server.launch_process = lambda arguments, **options: subprocess.Popen([*command, *arguments], **options)
    server.start()


def find_task(server, prefix):
    tasks = server.operator.request_json("GET", "/api/tasks", params={"limit": 100, "fields": "full"})["tasks"]
    return next((task for task in tasks if task["task"].startswith(prefix)), None)


def write_shared_data(server, lead, worker):
    """Write config, KV, memory, a skill, an app, scripts, an endpoint, a file and a sign-in. Return their paths."""
    lead.call_tool("set-config", key="SERVICE_TOKEN", value=SECRET, isSecret=True)
    lead.call_tool("set-config", key="REGION", value="north")
    worker.call_tool("kv-set", key="greeting", value={"text": "Grüße", "numbers": [1, 2.5]})
    memory = worker.request_json("POST", "/api/memory", {"content": "Deploys need two approvals.", "name": "deploys"})
    memory_id = memory["memoryIds"][0]
    worker.call_tool("memory_rate", id=memory_id, useful=True)
    skill = worker.call_tool("skill-create", content="---\nname: notes\ndescription: Writes notes\n---\nBe brief.")[
        "skill"
    ]
    worker.call_tool("skill-install", skillId=skill["id"])
    definition = {"models": {"bug": {"columns": {"title": {"kind": "string", "index": True}}}}}
    worker.call_tool("app-upsert", appId="bugs", name="Bugs", definition=definition)
    worker.call_tool("app-create-row", appId="bugs", model="bug", values={"title": "Slow start"})
    for factor in (2, 3):
        source = f"export default (args: {{ n: number }}) => args.n * {factor};"
        lead.call_tool("script-upsert", name="multiply", scope="global", source=source)
    worker.call_tool(
        "script-upsert", name="add", language="python", source="async def main(args, ctx):\n    return 1 + 1\n"
    )
    script_id = lead.request_json("GET", "/api/scripts/multiply")["script"]["id"]
    endpoint = lead.request_json("POST", f"/api/scripts/{script_id}/apis", {"agentId": lead.id})
    worker.evaluate_script('await ctx.fs.writeFile("/afs/notes.txt", "line one\\r\\nline two")')
    signed_in = server.http.post(f"{server.url}/sign-in", data={"key": server.operator.token})
    assert signed_in.cookies, signed_in.text
    paths = [
        *("/api/config", "/api/memory", f"/api/skills/{skill['id']}", "/api/apps/bugs"),
        *(f"/api/kv/_/task:agent:{worker.id}/greeting", "/api/apps/bugs/models/bug/rows"),
        *("/api/scripts/multiply/versions", f"/api/scripts/{script_id}/apis", "/api/files/content?path=/afs/notes.txt"),
    ]
    return paths, {"endpoint": endpoint}


def write_tasks(server, lead, worker):
    """Write a finished task with its session, transcript, cost and attachment, and a dependent task."""
    fields = {"tags": ["release"], "requiredCapabilities": ["python"], "followUpConfig": {"disabled": True}}
    task = lead.request_json("POST", "/api/tasks", {"task": "Привет Über", "agentId": worker.id, **fields})
    dependent = lead.request_json("POST", "/api/tasks", {"task": "Dependent", "dependsOn": [task["id"]]})
    worker.call_tool("poll-task", waitMs=0)
    worker.request_json(
        "POST", "/api/session-logs", {"sessionId": "first", "taskId": task["id"], "lines": ["one", "two"]}
    )
    worker.request_json(
        "POST", "/api/session-costs", {"sessionId": "first", "taskId": task["id"], "totalCostUsd": 0.25}
    )
    attachments = [{"kind": "url", "name": "Report", "url": "https://example.com/report"}]
    worker.call_tool("store-progress", taskId=task["id"], status="completed", output="Done", attachments=attachments)
    worker.request_json("POST", "/api/active-sessions", {"triggerType": "manual"})
    paths = [f"/api/tasks/{each['id']}" for each in (task, dependent)]
    return [*paths, f"/api/tasks/{task['id']}/session-logs", "/api/session-costs"]


def write_connections(server, lead, remote):
    """Write an OAuth app with one authorization and one open request, and a connection with its credential."""
    provider = MockOAuthProvider(remote)
    lead.call_tool("credential-bindings", action="oauth-app-upsert", **provider.settings)
    for label in ("default", "unfinished"):
        request = lead.call_tool(
            "credential-bindings", action="oauth-authorize-url", provider=provider.name, label=label
        )
        if label == "default":
            assert server.http.get(request["authorizeUrl"], follow_redirects=True).status_code == 200
    paths = {"/orders": {"get": {"operationId": "listOrders", "responses": {"200": {"description": "Orders"}}}}}
    spec = json.dumps({"openapi": "3.0.3", "info": {"title": "Shop", "version": "1"}, "paths": paths})
    auth = {"type": "bearer", "secret": "made-up-secret-of-the-shop"}
    lead.call_tool(
        "script-connections", action="upsert-openapi", slug="shop", baseUrl=remote.url, openapiSpecJson=spec, auth=auth
    )
    return ["/api/oauth/apps", "/api/credential-bindings", "/api/script-connections"]


def write_extension(server):
    manifest = {"name": "guard", "description": "Blocks a word", "version": "1.0.0", "runtime": "api"}
    bundle = {"manifest": manifest | {"assets": {"hooks": "hooks.ts"}}, "files": {"hooks.ts": HOOKS}}
    config = {"word": "forbidden-word", "apiToken": "made-up-token-of-the-extension"}
    extension = server.operator.request_json("POST", "/api/extensions/install", bundle | {"config": config})[
        "extension"
    ]
    server.operator.request_json("POST", f"/api/extensions/{extension['id']}/enable", {})
    return [f"/api/extensions/{extension['id']}/versions"]


def write_runs(server, worker):
    """Write the suspended runs and a failed run. Return their ids."""
    run_ids = {}
    for name, language, source in [
        ("typescript", "typescript", SUSPENDED_TYPESCRIPT),
        ("python", "python", SUSPENDED_PYTHON),
        ("random", "python", SUSPENDED_PYTHON_WITH_RANDOMNESS),
    ]:
        run_ids[name] = worker.request_json("POST", "/api/script-runs", {"source": source, "language": language})["id"]
    multiply = {"scriptName": "multiply", "args": {"n": 7}}
    nodes = [
        {"id": "compute", "type": "swarm-script", "config": multiply, "next": "before"},
        *(
            {"id": name, "type": "agent-task", "config": {"template": f"Workflow {name}"}, **link}
            for name, link in [("before", {"next": "after"}), ("after", {})]
        ),
    ]
    triggers = [{"type": "webhook", "hmacSecret": "made-up-secret-of-the-webhook"}]
    workflow = worker.request_json(
        "POST", "/api/workflows", {"name": "flow", "definition": {"nodes": nodes}, "triggers": triggers}
    )
    run_ids["workflow"] = worker.request_json("POST", f"/api/workflows/{workflow['id']}/trigger", {})["runId"]
    run_ids["failed"] = worker.request_json("POST", "/api/scripts/run", {"source": FAILING_SCRIPT})["runId"]
    wait_until(lambda: 'durable_runs{phase="parked"} 4' in server.operator.request("GET", "/metrics").text)
    return run_ids, workflow["id"]


def fill_trigram_block(database_url):
    """Move the task sequence past the first block of 4,096, so that the next server indexes that block."""
    with open_transaction(parse_url(database_url)) as connection:
        connection.execute(text("UPDATE tasks SET seq = 5000 WHERE task = 'Last of the block'"))
        if connection.dialect.name == "postgresql":
            connection.execute(text("SELECT setval(pg_get_serial_sequence('tasks', 'seq'), 5000)"))


def count_rows(database_url, table):
    with open_transaction(parse_url(database_url)) as connection:
        return connection.execute(text(f"SELECT count(*) FROM {table}")).scalar()


def leave_pending_work(server, lead, worker, slack_task):
    """Write outbox rows and an open run on a server whose outbox is paused."""
    worker.call_tool("poll-task", waitMs=0)
    worker.call_tool("store-progress", taskId=slack_task["id"], status="completed", output="Answer for Slack")
    task = lead.request_json("POST", "/api/tasks", {"task": "Finished last", "agentId": worker.id})
    worker.call_tool("poll-task", waitMs=0)
    worker.call_tool("store-progress", taskId=task["id"], status="completed", output="Last output")
    lead.call_tool("create-schedule", name="once", scheduleType="one_time", delayMs=1000, taskTemplate="Scheduled once")

    def run_until_killed():
        with suppress(httpx2.TransportError):
            worker.request("POST", "/api/scripts/run", {"source": INTERRUPTED_SCRIPT})

    threading.Thread(target=run_until_killed).start()
    wait_until(lambda: find_task(server, "Sent before the crash"))


def write_database(data_directory, database_url):
    """Fill the database through a server, kill that server, and return the manifest."""
    with MockSlack() as slack, MockHttpServer() as remote:
        server = SlackServer(data_directory, slack, database=database_url, egress_allow=remote.host)
        start_server(server, pause_outbox=False)
        lead = server.add_agent(isLead=True, maxTasks=20)
        worker = server.add_agent(capabilities=["python"], maxTasks=20)
        paths, manifest = write_shared_data(server, lead, worker)
        paths += write_tasks(server, lead, worker) + write_connections(server, lead, remote) + write_extension(server)
        schedule = lead.request_json(
            "POST",
            "/api/schedules",
            {"name": "manual", "cronExpression": "0 9 * * *", "taskTemplate": "Scheduled by hand"},
        )
        lead.call_tool("run-schedule-now", name="manual")
        lead.call_tool("update-schedule", name="manual", enabled=False)
        paths += [f"/api/schedules/{schedule['id']}", f"/api/schedules/{schedule['id']}/runs"]
        request = {"task": "Sent with a key", "idempotencyKey": "used-key"}
        manifest["idempotent"] = {
            "request": request,
            "taskId": worker.request_json("POST", "/api/tasks", request)["id"],
        }
        manifest["runIds"], manifest["workflowId"] = write_runs(server, worker)
        slack_task = Channel(server, "C0RELEASE").create_task_for(worker, "Question from Slack")
        replied_task = Channel(server, "C0REPLIED").create_task_for(lead, "Question with a reply")
        lead.call_tool("slack-reply", taskId=replied_task["id"], message="Reply before the upgrade")
        lead.call_tool("send-task", task="Last of the block")
        wait_until(lambda: count_rows(database_url, "extension_runs"))
        server.stop()
        fill_trigram_block(database_url)
        start_server(server, pause_outbox=True)
        server.operator.request_json("GET", "/api/tasks", params={"search": "block"})
        wait_until(lambda: count_rows(database_url, "task_trigrams"), 90)
        leave_pending_work(server, lead, worker, slack_task)
        paths += [f"/api/workflows/{manifest['workflowId']}", "/api/agent-tokens"]
        manifest["responses"] = {path: server.operator.request_json("GET", path) for path in paths}
        manifest["agents"] = {"lead": [lead.token, lead.id], "worker": [worker.token, worker.id]}
        server.stop(signal.SIGKILL)
        return manifest


def write_release_data(output_directory):
    def save(name, content):
        (output_directory / name).write_bytes(lzma.compress(content) if name.endswith(".xz") else content)

    output_directory.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory() as temporary, postgres.Cluster() as cluster:
        os.chdir(temporary)
        save("sqlite.json", json.dumps(write_database(Path("a"), "sqlite:///a/swarmlet.db"), indent=1).encode())
        subprocess.run([sys.executable, "-m", "swarmlet", "backup", "backup.db", "--data", "a"], check=True)
        save("backup.db.xz", Path("backup.db").read_bytes())
        with closing(sqlite3.connect("a/swarmlet.db")) as connection:
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        save("sqlite.db.xz", Path("a/swarmlet.db").read_bytes())
        url = cluster.create_database()
        save("postgresql.json", json.dumps(write_database(Path("b"), url), indent=1).encode())
        save(
            "postgresql.sql.xz", subprocess.check_output([postgres.find_bin_directory() / "pg_dump", "--no-owner", url])
        )


if __name__ == "__main__":
    write_release_data(Path(sys.argv[1]).resolve())
