"""A loopback server with the routes and response shapes of agent-swarm 2.25.6 that an import reads."""

import json
import re
from urllib.parse import quote

from tests.connections.mock_http_server import MockHttpServer, MockResponse

API_KEY = "canary-source-key-0001"
LEAD_ID, CODER_ID = "11111111-1111-4111-8111-111111111111", "22222222-2222-4222-8222-222222222222"
BILLING_TOKEN, WEBHOOK_SECRET = "canary-billing-9f8e7d6c", "canary-hmac-00112233"
LONG_MEMORY = " ".join(f"Sentence {index} of a long note." for index in range(120))
BULK_ENTRY_COUNT = 130
_MAX_PAGE_SIZE = 100
_SEEDED_AT = "2026-03-01 10:00:00"
_HOOKS = """import type { SwarmExtension } from "swarm-extension";
const extension: SwarmExtension = (api) => api.on("pre.task.create", () => undefined);
export default extension;"""
_SPEC = {
    "openapi": "3.0.0",
    "info": {"title": "Billing", "version": "1"},
    "paths": {"/x": {"get": {"operationId": "getX", "responses": {"200": {"description": "ok"}}}}},
}


def _build_script(name, body, owner=None):
    source = f"export default async function (args: any, ctx: any) {{\n  {body}\n}}"
    scope = {"scope": "agent" if owner else "global", "scopeId": owner}
    return {"name": name, "source": source, "description": "", "intent": "", "contentHash": "hash"} | scope


def _build_config(key, value, *, is_secret=False, owner=None):
    scope = {"scope": "agent" if owner else "global", "scopeId": owner}
    return {"key": key, "value": value, "isSecret": is_secret, "description": None, "exportToEnv": True} | scope


def _build_extension(name, files, config, assets=()):
    manifest = {"name": name, "description": "d", "version": "1.0.0", "runtime": "api", "assets": {"hooks": "hooks.ts"}}
    row = {"name": name, "version": 1, "activeVersion": 1, "enabled": False, "priority": 100}
    return row | {"configJson": json.dumps(config), "manifest": manifest, "files": files, "assets": list(assets)}


def _build_skill(name, updated_at):
    content = f"---\nname: {name}\ndescription: A skill\n---\nBe brief."
    return {"name": name, "content": content, "scope": "swarm", "isEnabled": True, "lastUpdatedAt": updated_at}


def _build_workflow(workflow_id, nodes, triggers=()):
    row = {"id": workflow_id, "name": workflow_id.removeprefix("id-"), "enabled": True, "triggers": list(triggers)}
    return row | {"definition": {"nodes": nodes, "onNodeFailure": "fail"}, "params": {}, "requiredParams": []}


def _build_schedule(name, target_type, **fields):
    row = {"id": f"id-{name}", "name": name, "scheduleType": "recurring", "targetType": target_type, "enabled": True}
    return row | {"cronExpression": "0 3 1 1 *", "timezone": "UTC", "priority": 50, "tags": []} | fields


def _build_chunk(name, content, index=0, total=1, day=1, **fields):
    """Without a given `key`, each chunk has its own."""
    chunk_id = f"{name}-{day}-{index}"
    row = {"id": chunk_id, "key": f"agent/manual/{chunk_id}", "name": name, "agentId": CODER_ID, "scope": "agent"}
    row |= {"chunkIndex": index, "totalChunks": total, "createdAt": f"2026-03-0{day}T10:00:00.000Z"}
    return row | {"content": content, "tags": [], "expiresAt": None} | fields


_SCRIPTS = [
    _build_script("digest", 'return (await ctx.swarm.kv_get({ namespace: "team", key: "count" })).data.value;'),
    _build_script("../../outside", "return 1;"),
    _build_script("uses-chat", 'return ctx.swarm.message_post({ content: "hi" });'),
    _build_script("mistyped", 'const count: number = "one";'),
    _build_script("pasted", f'return "{BILLING_TOKEN}";'),
    _build_script("delegate", "return 0;"),
    _build_script("swarm-update-check", "return 4;"),
    _build_script("mine", "return 2;", CODER_ID),
    _build_script("n" * 300, "return 3;"),
]
_EXTENSIONS = [
    _build_extension("audit", {"hooks.ts": _HOOKS}, {"apiToken": "canary-extension-aabbcc", "limit": 1}),
    _build_extension("traversal", {"hooks.ts": _HOOKS, "../../../outside.ts": "1"}, {}),
]
_CONNECTION = {
    "slug": "billing",
    "kind": "openapi",
    "scope": "global",
    "baseUrl": "https://billing.example.com",
    "enabled": True,
    "openapiSpecSourceKind": "inline",
    "auth": {"type": "header", "configKey": "BILLING_TOKEN", "paramName": "X-Key"},
    "specPreview": {"json": json.dumps(_SPEC), "truncated": False},
}
_APP = {"name": "Bug list", "definition": {"models": {"bug": {"columns": {"title": {"kind": "string"}}}}}}
_LISTS = {
    "agents": {
        "agents": [{"id": LEAD_ID, "name": "Lead", "isLead": True}, {"id": CODER_ID, "name": "Coder", "isLead": False}]
    },
    "config": {
        "configs": [
            _build_config("BILLING_TOKEN", BILLING_TOKEN, is_secret=True),
            _build_config("DB_PASSWORD", "canary-unmarked-1a2b3c"),
            _build_config("TEAM_NAME", "Platform"),
            _build_config("STYLE", "short", owner=CODER_ID),
            _build_config("telemetry_org_id", "org_1"),
        ]
    },
    "workflows": [
        _build_workflow("id-child", [{"id": "a", "type": "swarm-script", "config": {"scriptName": "digest"}}]),
        _build_workflow(
            "id-release",
            [
                {"id": "a", "type": "agent-task", "config": {"template": "Build", "agentId": CODER_ID}, "next": "b"},
                {"id": "b", "type": "sub-workflow", "config": {"workflowId": "id-child"}},
            ],
            [{"type": "webhook", "hmacSecret": WEBHOOK_SECRET}, {"type": "schedule", "scheduleId": "id-nightly"}],
        ),
        _build_workflow("id-issue", [{"id": "a", "type": "vcs", "config": {"action": "create-issue"}}]),
    ],
    "schedules": {
        "schedules": [
            _build_schedule("nightly", "script", scriptName="digest"),
            _build_schedule("standup", "agent-task", taskTemplate="Write it", targetAgentId=CODER_ID),
            _build_schedule("dependant", "workflow", workflowId="id-issue"),
            _build_schedule("literal", "script", scriptName="digest", scriptArgs={"apiKey": "canary-argument-7788"}),
            _build_schedule("once", "agent-task", scheduleType="one_time"),
        ]
    },
    "skills": {
        "skills": [
            _build_skill("boards", "2026-03-01T10:00:00.400Z"),
            _build_skill("style", "2026-04-01T00:00:00.000Z"),
        ]
    },
    "credential-bindings": {
        "bindings": [
            {
                "configKey": "BILLING_TOKEN",
                "scope": "global",
                "allowedHosts": ["billing.example.com"],
                "headerTemplate": f"{header}: [REDACTED:BILLING_TOKEN]",
            }
            for header in ("Authorization", "X-Token")
        ]
    },
    "repos": {"repos": [{"name": "shop", "url": "https://bot:canary-repo-77@git.example.com/shop.git"}]},
    "budgets": {"budgets": [{"scope": "agent", "scopeId": CODER_ID, "dailyBudgetUsd": 5}]},
}
_KV_ENTRIES = {
    "bulk": [{"key": f"k{index}", "value": {"index": index}} for index in range(BULK_ENTRY_COUNT)],
    "team": [
        {"key": "count", "value": 3, "valueType": "integer"},
        {"key": "lease", "value": "x", "valueType": "string", "expiresAt": 2_000_000_000_000},
        {"key": "leak", "value": BILLING_TOKEN},
    ],
    f"task:agent:{CODER_ID}": [{"key": "a/b", "value": [1]}],
    "worker-credential": [{"key": "token", "value": "canary-worker-5566"}],
}
_MEMORY_CHUNKS = [
    _build_chunk("long", LONG_MEMORY[1900:], 1, 2),
    _build_chunk("long", LONG_MEMORY[:2000], 0, 2),
    _build_chunk("long", "Later.", 0, 2, day=2),
    _build_chunk("long", "End.", 1, 2, day=2),
    _build_chunk("shared", "Use the VPN.", 1, 2, scope="swarm", key="deploy"),
    _build_chunk("shared", "Deploy.", 0, 2, day=2, scope="swarm", key="deploy"),
    _build_chunk("expired", "Old.", expiresAt="2020-01-01T00:00:00.000Z"),
]


def _get_page(rows, limit, offset):
    return rows[int(offset) :][: min(int(limit), _MAX_PAGE_SIZE)]


def _run_query(request, kv_entries):
    sql = json.loads(request.body)["sql"]
    if "seed_state" in sql:
        rows = [
            *(["script", name, "hash", _SEEDED_AT] for name in ("delegate", "swarm-update-check")),
            *(["skill", name, "", _SEEDED_AT] for name in ("boards", "style")),
        ]
    else:
        rows = [[namespace, len(entries)] for namespace, entries in kv_entries.items()]
    return {"rows": _get_page(rows, *re.search(r"LIMIT (\d+) OFFSET (\d+)", sql).groups())}


class MockAgentSwarm(MockHttpServer):
    def __init__(self, extra_script_count=0, extra_key_count=0, extra_memory_count=0):
        super().__init__()
        scripts = _SCRIPTS + [_build_script(f"s{index}", f"return {index};") for index in range(extra_script_count)]
        chunks = _MEMORY_CHUNKS + [_build_chunk(f"m{index}", LONG_MEMORY[:500]) for index in range(extra_memory_count)]
        kv_entries = _KV_ENTRIES | {"extra": [{"key": f"k{index}", "value": index} for index in range(extra_key_count)]}
        for path, body in _LISTS.items():
            self._add_route(path, body)
        self._add_collection("scripts", "scripts", scripts, "script")
        self._add_collection("extensions", "extensions", _EXTENSIONS, None)
        self._add_collection("script-connections", "connections", [_CONNECTION], "connection")
        self._add_collection("apps", "apps", [_APP], "app")
        self._add_route("db-query", lambda request: _run_query(request, kv_entries))
        self._add_route("memory/list", lambda call: {"results": _get_page(chunks, **json.loads(call.body))})
        for namespace, entries in kv_entries.items():
            rows = [{"namespace": namespace, "valueType": "json", "expiresAt": None} | entry for entry in entries]
            path = f"kv/_/{quote(namespace)}"
            self._add_route(path, lambda request, rows=rows: {"entries": _get_page(rows, **request.query)})

    def _add_collection(self, path, list_key, rows, detail_key):
        rows = [row | {"id": f"{path}-{index}"} for index, row in enumerate(rows)]
        self._add_route(path, {list_key: rows})
        for row in rows:
            self._add_route(f"{path}/{row['id']}", {detail_key: row} if detail_key else row)

    def _add_route(self, path, body):
        def respond(request):
            if request.headers.get("authorization") != f"Bearer {API_KEY}":
                return MockResponse({"error": "Unauthorized"}, 401)
            return MockResponse(body(request) if callable(body) else body)

        self.set_responses(f"/api/{path}", respond)
