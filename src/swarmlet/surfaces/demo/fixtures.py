"""Creates the demo's sample agents, tasks, scripts and settings through the REST API."""

import asyncio
import json
import random
from importlib.resources import files
from typing import Any, Protocol

import httpx2

TASK_COUNT = 300

_AGENTS = ("backend", "frontend", "infra", "docs")
_TASK_PREFIXES = ("Fix the flaky test in", "Upgrade the dependencies of", "Add metrics to", "Review the open change to")
_SERVICES = ("billing", "search", "checkout", "notifications", "accounts")
# For each failure reason, its relative frequency for each of `_AGENTS`.
_FAILURE_WEIGHTS = {
    "Tests timed out after {} s": (9, 2, 1, 1),
    "Rate limited by the model API; retry in {} s": (3, 3, 3, 4),
    "Merge conflict in {} files": (1, 7, 1, 1),
    "Disk full on runner {}": (0, 0, 5, 0),
}


class RequestSender(Protocol):
    async def __call__(self, route: str, agent_id: str | None = None, /, **body: Any) -> Any:
        """Call `route` with the operator key, acting as `agent_id` if it is set."""


async def add_agents(send: RequestSender) -> dict[str, str]:
    """Return the ids of the new agents by name."""
    return {name: (await send("POST /api/agents", name=name, maxTasks=2))["id"] for name in _AGENTS}


async def add_sample_tasks(send: RequestSender, agents: list[str]) -> None:
    rng = random.Random(7)
    for _ in range(TASK_COUNT):
        agent_index = rng.randrange(len(agents))
        text = f"{rng.choice(_TASK_PREFIXES)} {rng.choice(_SERVICES)}"
        task = f"POST /api/tasks/{(await send('POST /api/tasks', task=text, agentId=agents[agent_index]))['id']}"
        outcome_draw = rng.random()
        if outcome_draw < 0.2:
            for _ in range(rng.randrange(3)):
                await send(f"{task}/progress", progress="Retrying")
            (cause,) = rng.choices(
                list(_FAILURE_WEIGHTS), [weights[agent_index] for weights in _FAILURE_WEIGHTS.values()]
            )
            await send(f"{task}/finish", status="failed", failureReason=cause.format(rng.randint(2, 90)))
        elif outcome_draw < 0.9:
            await send(f"{task}/finish", status="completed", output="Done, and the checks pass.")


_EXAMPLES = files("swarmlet.surfaces.cli") / "example_extensions"
_ACTIVE_TASKS = {
    "backend": ("Find the cause of the checkout outage", "The pool runs dry at 40 connections; trying a fix"),
    "frontend": ("Make the invoice table usable on a phone", "The layout is done; updating the snapshots"),
    "infra": ("Rotate the staging certificates after the security review", "Waiting for the DNS challenge"),
}
_TRANSCRIPT: list[tuple[str, dict[str, Any]]] = [
    ("assistant", {"type": "text", "text": "I will begin with the errors around 09:14, when checkout went down."}),
    ("assistant", {"type": "tool_use", "name": "Bash", "input": {"command": "grep -c 'pool timeout' checkout.log"}}),
    ("user", {"type": "tool_result", "content": "1284"}),
    ("assistant", {"type": "tool_use", "name": "Read", "input": {"file_path": "checkout/payments.py"}}),
    ("user", {"type": "tool_result", "content": "def charge(order):\n    with pool.connection():\n        pay(order)"}),
    ("assistant", {"type": "text", "text": "Each charge holds a connection while it waits for the payment gateway."}),
    ("assistant", {"type": "tool_use", "name": "Bash", "input": {"command": "pytest tests/test_payments.py -q"}}),
    ("user", {"type": "tool_result", "content": "18 passed in 2.41s"}),
    ("assistant", {"type": "text", "text": "I have moved that call out of the transaction. A load test is next."}),
]
_MEMORIES = {
    "The billing tests need the clock frozen": "Invoices round by the month, so they fail on the 31st without it.",
    "Staging shares one database": "Run migrations there one at a time, and tell the infra agent first.",
    "Search is reindexed at 03:00 UTC": "A release during that hour leaves the index half built.",
}
_OAUTH_APP = {"clientId": "a-made-up-client", "clientSecret": "a-made-up-client-secret"}
_REPORT_NODE_CONFIG = {"scriptName": "queue-report", "args": {"status": "failed"}}
_IS_SEVERE = {"conditions": [{"field": "trigger.severity", "op": "gt", "value": 2}]}
_INCIDENT_NODES = [
    {
        "id": "gather",
        "label": "Gather the facts",
        "type": "swarm-script",
        "config": _REPORT_NODE_CONFIG,
        "next": "severe",
    },
    {
        "id": "severe",
        "label": "Is it severe?",
        "type": "property-match",
        "config": _IS_SEVERE,
        "next": {"true": "fix", "false": "note"},
    },
    {
        "id": "fix",
        "label": "Fix it",
        "type": "agent-task",
        "config": {"template": "Fix {{trigger.title}}"},
        "next": "review",
    },
    {"id": "note", "label": "Note it down", "type": "swarm-script", "config": _REPORT_NODE_CONFIG},
    {"id": "review", "label": "Write the review", "type": "agent-task", "config": {"template": "Review the incident"}},
]


async def add_history(send: RequestSender, agents: dict[str, str]) -> None:
    await _add_scripts(send, agents)
    rng = random.Random(7)
    for task in (await send("GET /api/tasks", status="completed", limit=1000))["tasks"][::2]:
        tokens = rng.randint(20_000, 200_000)
        usage = {"inputTokens": tokens, "outputTokens": tokens // 20, "totalCostUsd": round(tokens * 4e-6, 2)}
        await send("POST /api/session-costs", task["agentId"], sessionId=task["id"], taskId=task["id"], **usage)


async def add_current_activity(send: RequestSender, agents: dict[str, str]) -> None:
    await _add_settings(send)
    await asyncio.gather(_start_tasks(send, agents), _add_automation(send))


def _read_script_source(name: str) -> str:
    return (files(__package__) / "scripts" / f"{name}.ts").read_text()


async def _add_scripts(send: RequestSender, agents: dict[str, str]) -> None:
    report = _read_script_source("queue-report")
    previous_source = "".join(line for line in report.splitlines(keepends=True) if "console.log" not in line)
    for name, source, description in (
        ("queue-report", previous_source.replace("default(100)", "default(25)"), ""),
        ("queue-report", report, "Counts the tasks in one state, by agent"),
        ("export-invoices", _read_script_source("export-invoices"), "Sends the day's invoices to accounting"),
        ("release", _read_script_source("release"), "Asks a person, and then has an agent release a service"),
    ):
        await send("POST /api/scripts/upsert", name=name, scope="global", source=source, description=description)
    await send("POST /api/scripts/queue-report/apis", label="Status page", agentId=agents["infra"])
    for index, agent in enumerate([*agents.values()] * 24):
        args = {"status": ("pending", "failed")[index % 2], "limit": 10 if index % 9 else 0, "keep": index > 92}
        await send("POST /api/scripts/run", agent, name="queue-report", args=args)


async def _add_settings(send: RequestSender) -> None:
    await send("PUT /api/config", key="DEFAULT_BRANCH", value="main", description="Where changes are merged")
    await send("PUT /api/config", key="TRACKER_TOKEN", value="a-made-up-token-for-the-demo", isSecret=True)
    auth = {"type": "bearer", "configKey": "TRACKER_TOKEN"}
    await send("POST /api/script-connections", kind="graphql", slug="tracker", url="https://example.com/api", auth=auth)
    await send("POST /api/credential-bindings", action="oauth-app-upsert", presetId="github", **_OAUTH_APP)
    for name in ("triage-by-keyword", "guard-tools"):
        manifest, hooks = (json.loads((_EXAMPLES / name / "manifest.json").read_text()), _EXAMPLES / name / "hooks.ts")
        await send("POST /api/extensions/install", manifest=manifest, files={"hooks.ts": hooks.read_text()})
    await send("POST /api/extensions/triage-by-keyword/enable")


async def _start_tasks(send: RequestSender, agents: dict[str, str]) -> None:
    for name, (text, progress) in _ACTIVE_TASKS.items():
        agent = agents[name]
        task = (await send("POST /api/tasks", task=text, agentId=agent))["id"]
        await send("POST /api/active-sessions", agent, taskId=task, triggerType="task_assigned")
        await send(f"POST /api/tasks/{task}/progress", agent, progress=progress, status="in_progress")
        if name == "backend":
            lines = [json.dumps({"type": role, "message": {"content": [block]}}) for role, block in _TRANSCRIPT]
            await send("POST /api/session-logs", agent, sessionId=task, taskId=task, lines=lines)
            usage = {"inputTokens": 48_200, "outputTokens": 3150, "cacheReadTokens": 310_400, "totalCostUsd": 0.42}
            await send("POST /api/session-costs", agent, sessionId=task, taskId=task, **usage)
            await send("POST /api/tasks", agent, task="Load-test the fix", agentId=agents["infra"], parentTaskId=task)
    for (name, content), agent in zip(_MEMORIES.items(), agents.values(), strict=False):
        await send("POST /api/memory", agent, name=name, content=content, scope="swarm")


async def _add_automation(send: RequestSender) -> None:
    standup = {"cronExpression": "30 9 * * MON-FRI", "timezone": "Europe/Berlin", "taskTemplate": "Sum up yesterday."}
    hourly = {"intervalMs": 3_600_000, "scriptName": "queue-report", "scriptArgs": {"keep": True}}
    nightly = {"cronExpression": "0 2 * * *", "scriptName": "export-invoices"}
    for name, fields in (("standup", standup), ("hourly-report", hourly), ("nightly-export", nightly)):
        await send(
            f"POST /api/schedules/{(await send('POST /api/schedules', name=name, **fields))['id']}/run", waitMs=0
        )
    description = "Sorts an alert by its severity, and has a bad one fixed and reviewed"
    workflow = await send(
        "POST /api/workflows", name="incident", description=description, definition={"nodes": _INCIDENT_NODES}
    )
    for data in ({"title": "a slow query", "severity": 1}, {"title": "the search outage", "severity": 3}):
        await send(f"POST /api/workflows/{workflow['id']}/trigger", **data)
    await send("POST /api/script-runs", source=_read_script_source("backfill"), scriptName="backfill")
    await send("POST /api/script-runs", name="release", args={"service": "billing"})


def create_request_sender(operator: httpx2.AsyncClient, url: str) -> RequestSender:
    async def send(route: str, agent_id: str | None = None, /, **body: Any) -> Any:
        method, path = route.split(" ")
        response = await operator.request(method, url + path, json=body, headers={"X-Agent-ID": agent_id or ""})
        if response.is_error:
            raise RuntimeError(f"{route}: {response.text}")
        return response.json()

    return send
