"""The features that are not a single operation: script facilities, workflow nodes, triggers, merges and webhooks."""

from contextlib import contextmanager
from functools import partial

from benchmarks.database_seeder import QUESTIONS
from benchmarks.timing import measure_calls, print_header, print_row
from tests.connections.mock_http_server import MockHttpServer
from tests.durable import graphs
from tests.durable.support import build_durable_source, serve_mock_api
from tests.github import support as github
from tests.harness import create_unique_name, wait_until
from tests.notifications.support import Webhook
from tests.scripts.languages.support import build_python_script

poll_until = partial(wait_until, interval_seconds=0.002)
_QUERY = 'ctx.db.query("SELECT id, status FROM agent_tasks ORDER BY createdAt DESC LIMIT 100")'
_SCRIPT_CASES = {
    # The import and the expression in TypeScript, then in Python.
    "No import": (("", "1"), ("", "1")),
    "`ctx.db`, 100 rows": (("", f"(await {_QUERY}).length"), ("", f"len(await {_QUERY})")),
    "YAML": (('import { parse } from "yaml";', 'parse("a: 1")'), ("import yaml", 'yaml.safe_load("a: 1")')),
    "CSV": (
        ('import { parse } from "csv-parse/sync";', 'parse("a,b")'),
        ("import csv", 'list(csv.reader(["a,b"]))'),
    ),
    "Dates": (
        ('import { format } from "date-fns";', 'format(new Date(), "yyyy")'),
        ("from datetime import date", 'date.today().strftime("%Y")'),
    ),
    "SHA-256": (
        ('import { createHash } from "node:crypto";', 'createHash("sha256").update("a").digest("hex")'),
        ("import hashlib", 'hashlib.sha256(b"a").hexdigest()'),
    ),
    "A shared module": (
        ('import { double } from "script:ts_math";', "double(2)"),
        ("from scripts.py_math import double", "double(2)"),
    ),
}


@contextmanager
def serve_mock_services():
    """Yield the server settings for a loopback model API and for GitHub's webhook."""
    choice = {"index": 0, "message": {"role": "assistant", "content": "Done."}, "finish_reason": "stop"}
    with serve_mock_api(lambda *_: (200, {"id": "completion", "choices": [choice]})) as url:
        yield {"openai_url": url, "github_webhook_secret": github.SECRET}


def measure_scripts(fixtures, **options):
    worker = fixtures.worker
    worker.call_tool("script-upsert", name="ts_math", source="export const double = (value: number) => value * 2;")
    worker.call_tool("script-upsert", name="py_math", language="python", source="def double(value): return value * 2")

    def measure_source(source, language):
        return measure_calls(lambda _: worker.evaluate_script("", source=source, language=language), **options)

    print_header("A script that uses", "TypeScript", "Python")
    for name, ((ts_import, ts_expression), (python_import, python_expression)) in _SCRIPT_CASES.items():
        print_row(
            name,
            measure_source(f"{ts_import}\n{build_durable_source(f'return {ts_expression};')}", "typescript"),
            measure_source(build_python_script(f"return {python_expression}", f"{python_import}\n"), "python"),
        )


def measure_workflows(fixtures, **options):
    lead, operator = fixtures.lead, fixtures.operator
    sub_workflow = {"type": "sub-workflow", "config": {"workflowId": fixtures.workflow["id"]}}
    items = [{"id": str(number)} for number in range(5)]
    nodes = {
        "`swarm-script`": graphs.build_script_node("only"),
        "`property-match`": graphs.build_match_node("only", "trigger.absent", "exists"),
        "`code-match`": graphs.build_node(
            "only", "code-match", {"code": "() => true", "outputPorts": ["true", "false"]}
        ),
        "`script`, bash": graphs.build_program_node("only", "bash", "echo 1"),
        "`script`, TypeScript": graphs.build_program_node("only", "ts", "console.log(1)"),
        "`script`, Python": graphs.build_program_node("only", "python", "print(1)"),
        "`sub-workflow`": {"id": "only", **sub_workflow},
        "`foreach` of five sub-workflows": graphs.build_node(
            "only", "foreach", {"over": items, "itemKey": "id", "body": sub_workflow}
        ),
        "`raw-llm`, with a loopback model": graphs.build_node("only", "raw-llm", {"prompt": "Go.", "model": "mock"}),
        "`notify`": graphs.build_node("only", "notify", {"channel": "swarm", "template": "Done."}),
        "`wait` for 1 ms": graphs.build_node("only", "wait", {"mode": "time", "durationMs": 1}),
    }

    def finish_task(run, step):
        operator.request_json("POST", f"/api/tasks/{step['taskId']}/finish", {"status": "completed"})

    def approve_request(run, step):
        (request,) = operator.request_json("GET", "/api/approval-requests", params={"workflowRunId": run.id})[
            "approvalRequests"
        ]
        responses = {"deploy": {"approved": True}}
        operator.request_json("POST", f"/api/approval-requests/{request['id']}/respond", {"responses": responses})

    approval = {"title": "Deployment", "questions": QUESTIONS}
    waiting_nodes = {
        "`agent-task`": (graphs.build_task_node("only"), finish_task),
        "`human-in-the-loop`": (graphs.build_node("only", "human-in-the-loop", approval), approve_request),
        "`wait` for an event": (graphs.build_wait_node("only", "go"), lambda run, step: run.send_event("go")),
    }

    def measure_runs(workflow, start_run):
        path = f"/api/workflows/{workflow['id']}/runs?status=completed&limit=1"

        def complete_run(index):
            start_run(workflow)
            poll_until(lambda: lead.request_json("GET", path)["page"]["total"] > index)

        return measure_calls(complete_run, **options)

    def trigger_and_answer(answer, workflow):
        run = graphs.trigger_workflow(lead, workflow)
        answer(run, *poll_until(lambda: run.get_details(stepStatus="waiting")["journal"]))

    trigger = partial(graphs.trigger_workflow, lead)
    print_header("A workflow of one node", "From its trigger to its end")
    for name, node in nodes.items():
        print_row(name, measure_runs(graphs.create_workflow(lead, node), trigger))
    for name, (node, answer) in waiting_nodes.items():
        workflow = graphs.create_workflow(lead, node)
        print_row(f"{name}, answered at once", measure_runs(workflow, partial(trigger_and_answer, answer)))
    validation = graphs.build_node("check", "validate", {"targetNodeId": "only", "schema": {"type": "object"}})
    workflow = graphs.create_workflow(lead, graphs.build_script_node("only", next="check"), validation)
    print_row("`swarm-script`, then `validate`", measure_runs(workflow, trigger))
    triggers = [{"type": "event", "eventName": "task.created"}]
    workflow = graphs.create_workflow(lead, nodes["`property-match`"], triggers=triggers)
    print_row("`property-match`, triggered by a new task", measure_runs(workflow, lambda _: fixtures.create_task()))
    lead.call_tool("delete-workflow", id=workflow["id"])


def measure_changes(fixtures, **options):
    def prepare_change(_):
        return fixtures.remote.make_change(fixtures.worker, {f"{create_unique_name('note')}.txt": "A line.\n"})

    def merge_change(checkout):
        checkout.review_change()
        poll_until(lambda: checkout.get_diff()["mergeStatus"] == "merged")

    def assign_issue(_):
        assert github.Item(fixtures.server).send_event("assigned", assignee=github.BOT)["taskId"]

    print_header("Code changes", "Milliseconds")
    timing = measure_calls(merge_change, build_argument=prepare_change, **options)
    print_row("From a change's approval to its merge, with no checks", timing)
    print_row("A GitHub webhook that creates a task", measure_calls(assign_issue, **options))


def measure_notifications(fixtures, **options):
    """A channel batches the notifications after its first few, so each sample has a new channel."""
    operator = fixtures.operator
    with MockHttpServer() as receiver:

        def prepare_failure(_):
            for channel in operator.request_json("GET", "/api/notification-channels")["channels"]:
                operator.request_json("DELETE", f"/api/notification-channels/{channel['id']}")
            return Webhook(operator, receiver), fixtures.start_task()

        def deliver_failure(arguments):
            webhook, task_id = arguments
            fixtures.worker.call_tool("store-progress", taskId=task_id, status="failed", failureReason="No disk")
            poll_until(webhook.list_requests)

        print_header("A notification", "Milliseconds")
        timing = measure_calls(deliver_failure, build_argument=prepare_failure, **options)
        print_row("From a task's failure to the webhook's request", timing)


SCENARIOS = measure_scripts, measure_workflows, measure_changes, measure_notifications
