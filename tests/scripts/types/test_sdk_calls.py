"""Loosely typed SDK calls pass the type check, and calls that cannot work are rejected."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

LIST = "const res = await ctx.swarm.task_list();"

PASSING = [
    'const { data } = await ctx.swarm.script_run<number>({ args: "a" }); return data.error || data.result;',
    'return (await ctx.swarm.db_query({ query: "SELECT ?", params: [1] })).data.rows.map(([n]) => n + 1);',
    'return (await ctx.swarm.script_delete({ name: "s" })).data.data.deleted;',
    LIST + "const first: string = res.data.tasks[0].id; const total: number = (res?.data ?? res).total;",
    LIST + "if (!res.success || res.data.success === false) return res.data.error.slice(0, 9);",
    LIST + "return ctx.stdlib.table(res.data.tasks);",
    LIST + "const rows: Record<string, unknown>[] = res.data.tasks;",
    LIST + "return [res as { tasks: string[] }, res as string, res.data as number[], <Date>res];",
    LIST + "const { data } = res; return [data as string[], res.data.tasks as string[], res.data.total as string];",
    LIST + "return ((res as { data?: unknown }).data ?? res) as { title?: string };",
    LIST + 'return typeof res === "string" ? res.length : 0;',
    "return (await ctx.swarm.task_list()) as { rows: unknown[][] };",
    "return ctx.swarm.task_list() as Promise<{ rows: unknown[][] }>;",
    "return await Promise.all([ctx.swarm.task_list(), ctx.swarm.agent_info()]) as [{ a: 1 }, { b: 2 }];",
    "return await Promise.allSettled([1].map(() => ctx.swarm.task_list())) as PromiseSettledResult<string>[];",
    "let res = await ctx.swarm.task_list(); res = await ctx.swarm.agent_info();",
    'const res = await ctx.swarm.kv_get<{ n: number }>({ key: "k" }); const n: number = res.data.value.n;',
    'const entry = await ctx.swarm.kv_getOrNull<string>({ key: "k" }); return entry?.value.length;',
    "const all: number[] = (await ctx.swarm.kv_list<number>()).data.entries.map((entry) => entry.value);",
    'return (await ctx.swarm.kv_incr({ key: "k" })).data.value + 1;',
    'return (await ctx.swarm.kv_set({ key: "k", value: { n: 1 }, ttlSeconds: 5 })).data.value.n;',
    'await ctx.swarm.task_get({ id: "t" }); await ctx.swarm.task_cancel({ taskId: "t", reason: "r" });',
    'return (await ctx.swarm.task_send({ task: "t" })).data.task.id;',
    "const status: string = args.status; await ctx.swarm.task_list({ status, orderBy: status });",
    "const status: string = args.status; await ctx.swarm.task_list({ status: [status, 'failed'] });",
    'const filter = { status: "failed", limit: 5 }; await ctx.swarm.task_list(filter);',
    "const all: Record<string, unknown> = {}; await ctx.swarm.task_send(all); await ctx.swarm.task_list(all);",
    "const all: Record<string, unknown> = {}; await ctx.swarm.task_send({ ...all, priority: 1 });",
    "const all: Record<string, unknown> = {}; await ctx.swarm.task_send({ task: all.task, tags: all.tags });",
    "await ctx.swarm.task_send({ task: args.task as string | undefined, agentId: null });",
    'const tags = ["a"] as const; await ctx.swarm.task_send({ task: "t", tags });',
    'await ctx.swarm.task_send({ task: "t", ...(args.to ? { routingReason: String(args.why) } : {}) });',
    "await ctx.swarm.task_list({ createdAfter: new Date() }); await ctx.swarm.agent_info({});",
    "const { task_list } = ctx.swarm; await task_list({ status: String(args) });",
    'return ctx.stdlib.Redacted.value(ctx.swarm.config.get("KEY") ?? ctx.swarm.config.apiKey).length;',
    "return [...Object.keys(ctx.api ?? {}), ...Object.keys(ctx.mcp ?? {})];",
]

REJECTED = [
    ("await ctx.swarm.task_lst();", "task_list"),
    ("await ctx.swarm.task_list({ limt: 1 });", "limit"),
    ("await ctx.swarm.task_list({ status: String(args), limt: 1 });", "limit"),
    ("const filter = { limt: 1 }; await ctx.swarm.task_list(filter);", "limit"),
    ('await ctx.swarm.task_list({ status: "faild" });', "failed"),
    ('await ctx.swarm.task_list({ status: [String(args), "faild"] });', "failed"),
    ('await ctx.swarm.task_list({ status: args ? "pending" : "faild" });', "failed"),
    ('await ctx.swarm.task_get({ taskID: "t" });', "taskId"),
    ('await ctx.swarm.task_send({ task: "t", followUpConfig: { disable: true } });', "disabled"),
    ('await ctx.swarm.task_storeProgress({ taskId: "t", status: "complete" });', "completed"),
    (LIST + "return res.data.taks;", "tasks"),
    (LIST + "return res.data.tasks[0].failureReson;", "failureReason"),
    (LIST + "return res.tasks;", None),
    (LIST + 'return res.data.tasks[0].status === "done";', None),
    ('return (await ctx.swarm.kv_get({ key: "k" })).data.entry;', None),
    ('return (await ctx.swarm.kv_getOrNull({ key: "k" })).value;', None),
    ('await ctx.swarm.kv_set<number>({ key: "k", value: "1" });', None),
    ('await ctx.swarm.kv_set({ key: "k" });', None),
    ("await ctx.swarm.task_get({});", None),
    ("await ctx.swarm.task_get();", None),
    ('await ctx.swarm.task_get("t");', None),
    ("await ctx.swarm.task_get({ taskId: null });", None),
    ('await ctx.swarm.task_list({ limit: "5" });', None),
    ("await ctx.swarm.task_list({ tags: [1] });", None),
    ("await ctx.swarm.task_list({ limit: Math.abs('1') });", None),
    ("await ctx.swarm.agent_info({ id: 1 });", None),
    ("await ctx.swarm.kv_get({ key: ctx.swarm.config.agentId });", None),
    ('return "text" as number;', None),
    ("return ctx.swarm.config.apiKey as string;", None),
    ("return ctx.api.github;", None),
]


@pytest.mark.parametrize("body", PASSING)
def test_valid_sdk_call_passes(sync_checker, body):
    assert sync_checker.list_entry_errors(body) == []


@pytest.mark.parametrize(("body", "suggestion"), REJECTED)
def test_invalid_sdk_call_is_rejected_with_a_suggestion(sync_checker, body, suggestion):
    (diagnostic,) = sync_checker.list_entry_errors(body)
    assert (diagnostic["line"], diagnostic.get("suggestion")) == (2, suggestion)


@settings(max_examples=25)
@given(st.lists(st.sampled_from([*PASSING, *(body for body, _ in REJECTED)]), min_size=1, max_size=4))
def test_shared_checker_reports_the_same_errors_as_a_new_one(sync_checker, bodies):
    def list_positions(body):
        return [
            (diagnostic["code"], diagnostic["line"], diagnostic["column"])
            for diagnostic in sync_checker.list_entry_errors(body)
        ]

    body = "\n".join(f"if (args) {{ {body} }}" for body in bodies)
    # A script with an error-suppression directive is checked by a new checker.
    assert list_positions(body) == list_positions(f"{body}\n// @ts-ignore")


def test_documented_type_names_are_exported(sync_checker):
    source = """
        import type {
          JsonValue, KvEntry, KvListData, KvSdkResponse, Redacted, ScriptApiRegistry, ScriptContext, ScriptFsMode,
          ScriptLogger, ScriptMain, ScriptMcpRegistry, ScriptScope, ScriptStdlib, SwarmConfig, SwarmSdk,
        } from "swarm-sdk";
        export default async function (args: JsonValue, ctx: ScriptContext) {
          const one: KvSdkResponse<KvEntry<number>, 200> = await ctx.swarm.kv_get({ key: "k" });
          const all: KvSdkResponse<KvListData> = await ctx.swarm.kv_list();
        }"""
    assert sync_checker.list_errors(source) == []
