"""Creates one resource of each kind on a seeded server, for the benchmarks to use."""

from benchmarks import database_seeder
from benchmarks.environment import start_server
from benchmarks.samples import rng, sample_text
from benchmarks.timing import print_header, print_row
from tests.durable import graphs
from tests.durable.support import DurableRun, build_durable_source
from tests.extensions.support import InstalledExtension, build_bundle
from tests.harness import create_unique_name
from tests.swarm.changes.support import Remote

_COLUMNS = {"title": {"kind": "string"}, "votes": {"kind": "number", "index": True}}
_QUERIES = {"top": {"model": "bug", "sort": {"column": "votes", "dir": "desc"}, "limit": 20}}


def build_skill_document():
    return f"---\nname: {create_unique_name('skill')}\ndescription: Helps with the build\n---\n{sample_text(300)}"


class Fixtures:
    def __init__(self, server, size):
        self.server, self.size = server, size
        self.operator = server.operator
        self.lead = lead = server.add_agent(isLead=True)
        self.worker = worker = server.add_agent(maxTasks=1000)
        lead.call_tool("script-upsert", name="echo", scope="global", source=build_durable_source("return args;"))
        lead.call_tool("set-config", key="DEPLOY_TOKEN", value="a-made-up-secret-value")
        worker.call_tool("kv-set", key="known", value=sample_text(20))
        self.memory_id = worker.call_tool("memory-store", content=sample_text(60))["memoryIds"][0]
        self.skill_id = worker.call_tool("skill-create", content=build_skill_document())["skill"]["id"]
        definition = {"models": {"bug": {"columns": _COLUMNS}}, "queries": _QUERIES}
        worker.call_tool("app-upsert", appId="bugs", name="Bugs", definition=definition)
        worker.call_tool(
            "app-create-rows", appId="bugs", model="bug", rows=[{"values": self.build_bug_values()} for _ in range(100)]
        )
        self.workflow = graphs.create_workflow(worker, graphs.build_script_node("only"))
        self.schedule = worker.request_json("POST", "/api/schedules", self.build_schedule())
        self.extension = InstalledExtension(
            server.operator, build_bundle('api.on("pre.task.create", () => undefined);')
        )
        self.run = DurableRun(worker, 'return await ctx.step.swarmScript("only", { name: "echo", args: 1 });')
        self.run.wait_for_output(60)
        (remote_directory := server.data / "remote").mkdir()
        self.remote = Remote(server, remote_directory)
        self.change_task_id = self.create_change()
        self.approval_request_id = self.create_approval_request()
        self.page_id = worker.request_json("POST", "/api/pages", self.build_page())["id"]

    def create_change(self):
        """Create a change of ten files that awaits review, and return its task's id."""
        files = {f"notes/{number}.txt": sample_text(200).replace(" ", "\n") for number in range(10)}
        return self.remote.make_change(self.worker, files).task_id

    def create_approval_request(self):
        return self.worker.request_json("POST", "/api/approval-requests", self.build_question())["approvalRequest"][
            "id"
        ]

    def start_task(self):
        """Create a task that the worker has in progress, and return its id."""
        task_id = self.create_task()
        self.worker.call_tool("store-progress", taskId=task_id, status="in_progress")
        return task_id

    def build_question(self):
        return {"title": create_unique_name("Deployment"), "questions": database_seeder.QUESTIONS}

    def build_page(self):
        return {"title": create_unique_name("Report"), "contentType": "text/html", "body": sample_text(500)}

    def pick_task_id(self):
        return database_seeder.format_task_id(rng.randrange(self.size.task_count))

    def pick_agent_id(self):
        return database_seeder.format_agent_id(rng.randrange(1, self.size.agent_count))

    def pick_ticket_number(self):
        return rng.randrange(self.size.task_count // 100)

    def create_task(self):
        """Create a task that is assigned to the worker, and return its id."""
        return self.server.operator.request_json(
            "POST", "/api/tasks", {"task": sample_text(40), "agentId": self.worker.id}
        )["id"]

    def build_schedule(self):
        return {"name": create_unique_name("yearly"), "cronExpression": "0 3 1 1 *", "taskTemplate": sample_text(20)}

    def build_bug_values(self):
        return {"title": sample_text(6), "votes": rng.randrange(1000)}


def report_both_sizes(measure):
    """Print a table of the results that `measure(fixtures)` returns for each database size."""
    columns = {}
    for size in (database_seeder.SMALL, database_seeder.LARGE):
        with start_server(size) as server:
            columns[f"{size.name} database"] = measure(Fixtures(server, size))
    print_header("Milliseconds", *columns)
    small, large = columns.values()
    for name in small:
        print_row(name, small[name], large[name])
