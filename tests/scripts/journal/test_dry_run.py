import pytest

from tests.extensions.support import build_bundle
from tests.harness import create_unique_name
from tests.scripts.journal.support import get_kv_value, list_effect_statuses, list_tasks_with_prefix

pytestmark = pytest.mark.slow

KV = """const s = ctx.swarm, seen = [];
    const list = async (page = {}) => {
      const {entries, total} = (await s.kv_list(page)).data;
      seen.push([total, entries.map((each: any) => [each.key, each.value])]);
    };
    await s.kv_set({key: "b", value: "new"});
    seen.push((await s.kv_incr({key: "count"})).data.value, (await s.kv_incr({key: "count", by: 5})).data.value);
    await list();
    seen.push((await s.kv_incr({key: "b"})).success, (await s.kv_delete({key: "a"})).success);
    seen.push(await s.kv_getOrNull({key: "a"}), (await s.kv_delete({key: "a"})).status);
    await s.kv_delete({key: "count"});
    seen.push((await s.kv_incr({key: "count"})).data.value);
    await list({limit: 1, offset: 1});
    return seen"""
FILES = """const {fs, sh} = ctx, top = "/afs/private/top";
    await fs.appendFile(`${top}/log`, "two\\n");
    await fs.mv(`${top}/old`, `${top}/moved`);
    const before = await sh(`cd ${top}; chmod 600 moved/deep/file; find . | sort; cat log moved/deep/file`);
    await fs.rm(top, {recursive: true});
    await fs.mkdir(`${top}/old`, {recursive: true});
    return [before.stdout, await fs.readdir(top), await fs.readdir(`${top}/old`), await fs.exists(`${top}/log`)]"""


def test_dry_run_reads_its_own_kv_writes(worker):
    worker.call_tool("kv-set", key="a", value="old")
    worker.call_tool("kv-incr", key="count", by=10)
    before = worker.call_tool("kv-list")
    dry_run_result = worker.evaluate_script(KV, dryRun=True)
    assert worker.call_tool("kv-list") == before
    assert dry_run_result == worker.evaluate_script(KV)


def test_dry_run_reads_its_own_file_writes(worker):
    worker.evaluate_script(
        "await ctx.sh('cd /afs/private; mkdir -p top/old/deep; echo one | tee top/log top/old/deep/file')"
    )
    list_files = "return (await ctx.sh('ls -lR /afs/private; cat /afs/private/top/log')).stdout"
    before = worker.evaluate_script(list_files)
    dry_run_result = worker.evaluate_script(FILES, dryRun=True)
    assert worker.evaluate_script(list_files) == before
    assert dry_run_result == worker.evaluate_script(FILES)


def test_dry_run_covers_nested_runs_and_the_run_token(server, worker, remote):
    marker = create_unique_name("planned-only")
    waiting = server.operator.request_json("POST", "/api/tasks", {"task": "Wait", "agentId": worker.id})
    envelope = worker.run_script(
        """const {swarm} = ctx, {Redacted} = ctx.stdlib;
        const sent = await swarm.task_send({task: args.marker, idempotencyKey: args.marker});
        await swarm.kv_set({key: "outer", value: 1});
        const inner = await swarm.script_run({dryRun: false, source: `export default async (_, {swarm}) =>
          (await swarm.kv_set({key: "inner", value: (await swarm.kv_get({key: "outer"})).data.value + 1})).success`});
        await swarm.script_launchRun({source: "export default (_, ctx) => ctx.swarm.kv_incr({key: 'durable'})"});
        await swarm.memory_store({content: args.marker});
        await swarm.task_poll();
        const headers = {Authorization: `Bearer ${Redacted.value(swarm.config.apiKey)}`};
        await fetch(`${Redacted.value(swarm.config.mcpBaseUrl)}/api/poll`, {headers});
        const [read, posted] = [await fetch(args.url), await fetch(args.url, {method: "POST"})];
        return [sent.data.task.task, inner.success, (await swarm.kv_get({key: "inner"})).data.value,
          (await read.json()).method, await posted.json(), (await swarm.config_set({key: "A", value: "b",
          scope: "global"})).status]""",
        {"marker": marker, "url": remote.url},
        dryRun=True,
    )
    assert envelope.get("result") == [marker, True, 2, "GET", {}, 403], envelope
    planned = ["task_send", "kv_set", "kv_set", "script_launchRun", "memory_store", "task_poll", "fetch"]
    assert list_effect_statuses(envelope) == [*((op, "planned") for op in planned), ("config_set", "failed")]
    assert [request.method for request in remote.requests] == ["GET"]
    assert (list_tasks_with_prefix(worker, marker), worker.call_tool("kv-list")["total"]) == ([], 0)
    assert worker.request_json("GET", f"/api/tasks/{waiting['id']}")["status"] == "pending"
    assert [(run["id"], run["dryRun"]) for run in worker.request_json("GET", "/api/script-runs")["runs"]] == [
        (envelope["runId"], True)
    ]
    worker.call_tool("send-task", task=marker, idempotencyKey=marker)
    assert list_tasks_with_prefix(worker, marker) == [marker]


def test_dry_run_leaves_its_idempotency_key_unused(worker):
    for dry_run in (True, False, False):
        worker.evaluate_script('await ctx.swarm.kv_incr({key: "count"})', idempotencyKey="once", dryRun=dry_run)
    assert get_kv_value(worker, "count") == 1


def test_nested_dry_run_in_a_real_run_writes_nothing(worker):
    envelope = worker.run_script("""const source = "export default (_, ctx) => ctx.swarm.kv_incr({key: 'count'})";
        const {effects} = (await ctx.swarm.script_run({source, dryRun: true})).data;
        throw new Error(effects[0].status)""")
    assert (envelope["runtimeError"]["message"], envelope["effects"], get_kv_value(worker, "count")) == (
        "planned",
        [],
        None,
    )


def test_dry_run_neither_creates_nor_fires_a_schedule(lead):
    fields = {"intervalMs": 3_600_000, "taskTemplate": (marker := create_unique_name("scheduled"))}
    real = lead.request_json("POST", "/api/schedules", {"name": marker, **fields})
    envelope = lead.run_script(
        """const made = await ctx.swarm.schedule_create({...args.fields, name: "planned-only"});
        const fire = (id: string) => ctx.swarm.schedule_runNow({id});
        return [made.data.name, (await fire(args.id)).data.task.task, (await fire("absent")).status]""",
        {"fields": fields, "id": real["id"]},
        dryRun=True,
    )
    assert envelope.get("result") == ["planned-only", marker, 404], envelope
    assert "planned-only" not in str(lead.request_json("GET", "/api/schedules"))
    assert list_tasks_with_prefix(lead, marker) == []


def test_dry_run_polls_return_the_same_tasks_as_real_polls(server):
    agent = server.add_agent(isLead=True, maxTasks=2)
    for priority in (1, 3, 2):
        server.operator.request_json(
            "POST", "/api/tasks", {"task": f"At {priority}", "agentId": agent.id, "priority": priority}
        )
    script = """const taken = [];
        for (let got; got = (await ctx.swarm.task_poll()).data.trigger;) taken.push([got.task.task, got.task.status]);
        return taken"""
    assert (
        agent.evaluate_script(script, dryRun=True)
        == agent.evaluate_script(script)
        == [[f"At {n}", "in_progress"] for n in (3, 2)]
    )


def test_python_dry_run_plans_its_writes(worker):
    source = """async def main(args, ctx):
    await ctx.swarm.kv_set(key="a", value=1)
    return (await ctx.swarm.kv_get(key="a"))["value"]"""
    envelope = worker.call_tool("script-run", source=source, language="python", dryRun=True)["data"]
    assert (envelope["result"], list_effect_statuses(envelope), get_kv_value(worker, "a")) == (
        1,
        [("kv_set", "planned")],
        None,
    )


def test_dry_run_validates_an_extension_without_installing_it(lead):
    envelope = lead.evaluate_script(
        """const [good, bad] = await Promise.all(args.map(ctx.swarm.extension_install));
        return [good.data.name, good.data.version, bad.success]""",
        [build_bundle("", name := create_unique_name("ext")), build_bundle("api.on('no.such.event', () => {})")],
        dryRun=True,
    )
    assert envelope == [name, 1, False]
    assert name not in str(lead.request_json("GET", "/api/extensions"))
