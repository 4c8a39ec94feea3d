"""Each feature through each interface, on a small database and a large one."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

from benchmarks.database_seeder import LARGE, REPO_NAME, SMALL
from benchmarks.environment import start_server
from benchmarks.fixtures import Fixtures, build_skill_document
from benchmarks.interfaces import INTERFACES
from benchmarks.samples import sample_text, sample_word
from benchmarks.scenarios import SCENARIOS, serve_mock_services
from benchmarks.timing import measure_calls, print_header, print_row
from swarmlet.core import clock
from tests.durable.support import build_durable_source
from tests.harness import create_unique_name, wait_until


@dataclass(frozen=True)
class Case:
    name: str
    method: str
    build_arguments: Callable[[], dict] = dict
    caller: Literal["worker", "lead", "operator"] = "worker"


def build_cases(fixtures: Fixtures) -> list[Case]:
    def build_list_case(name, filters):
        return Case(name, "task_list", filters)

    def build_search_case(name, build_query):
        return build_list_case(name, lambda: {"search": build_query(), "countUpTo": 1000})

    def prepare_poll():
        fixtures.create_task()
        return {"waitMs": 0}

    def bind_sql(sql, build_parameter):
        return lambda: {"sql": sql, "params": [build_parameter()]}

    completion = {"status": "completed", "output": "Done."}
    routing = {"agentId": fixtures.lead.id, "routingReason": "skill", "routingNote": "It knows this code."}
    by_status = "SELECT status, count(*) FROM agent_tasks WHERE createdAt > ? GROUP BY 1"
    by_agent = (
        "SELECT name, count(t.id) FROM agents a LEFT JOIN agent_tasks t ON t.agentId = a.id AND t.createdAt > ? "
        "GROUP BY a.id"
    )
    get_window_start = partial(clock.get_past_timestamp, minutes=60)
    script_file = {"scripts/applied.ts": build_durable_source("return 1;")}
    return [
        Case("List agents", "swarm_get"),
        Case("Poll, with no task available", "task_poll", lambda: {"waitMs": 0}),
        Case("Poll, and claim a task", "task_poll", prepare_poll),
        Case("Send a task", "task_send", lambda: {"task": sample_text(40), **routing}),
        Case("Finish a task", "task_storeProgress", lambda: {"taskId": fixtures.create_task(), **completion}),
        Case("Get a task", "task_get", lambda: {"taskId": fixtures.pick_task_id()}),
        build_list_case("List tasks", dict),
        build_list_case("… by agent and state", lambda: {"agentId": fixtures.pick_agent_id(), "status": "failed"}),
        build_list_case("… by type and source", lambda: {"taskType": "bug", "source": "slack"}),
        build_list_case("… by tag", lambda: {"tags": [f"ticket-{fixtures.pick_ticket_number()}"]}),
        build_list_case("… of the last hour", lambda: {"createdAfter": get_window_start()}),
        build_search_case("… with a ticket's number", lambda: f"ops-{fixtures.pick_ticket_number()}:"),
        build_search_case("… with a word", sample_word),
        build_search_case("… with a phrase", lambda: sample_text(3)),
        Case("Set a key", "kv_set", lambda: {"key": create_unique_name("key"), "value": sample_text(20)}),
        Case("Get a key", "kv_get", lambda: {"key": "known"}),
        Case("List keys", "kv_list", lambda: {"namespace": "history"}),
        Case("Store a memory", "memory_store", lambda: {"content": sample_text(60)}),
        Case("Search memories", "memory_search", lambda: {"query": sample_text(6)}),
        Case("Get a memory", "memory_get", lambda: {"memoryId": fixtures.memory_id}),
        Case("Search skills", "skill_search", lambda: {"query": sample_word()}),
        Case("Create a skill", "skill_create", lambda: {"content": build_skill_document()}),
        Case("Get config", "config_get"),
        Case(
            "Set config",
            "config_set",
            lambda: {"key": "REGION", "value": sample_word(), "isSecret": False},
            caller="lead",
        ),
        Case(
            "Add an app's row",
            "app_createRow",
            lambda: {"appId": "bugs", "model": "bug", "values": fixtures.build_bug_values()},
        ),
        Case("Query an app", "app_query", lambda: {"appId": "bugs", "query": "top"}),
        Case("SQL: one task", "db_query", bind_sql("SELECT * FROM agent_tasks WHERE id = ?", fixtures.pick_task_id)),
        Case("SQL: the last hour by state", "db_query", bind_sql(by_status, get_window_start)),
        Case("SQL: the last hour for each agent", "db_query", bind_sql(by_agent, get_window_start)),
        Case("Run a saved script", "script_run", lambda: {"name": "echo", "args": {"text": sample_text(5)}}),
        Case(
            "Save a script",
            "script_upsert",
            lambda: {"name": "a", "source": build_durable_source(f"return '{create_unique_name('a')}';")},
        ),
        Case("Search scripts", "script_search", lambda: {"query": sample_text(6)}),
        Case("List runs", "script_listRuns", caller="lead"),
        Case("Get a run", "script_getRun", lambda: {"id": fixtures.run.id}),
        Case("Launch a durable run", "script_launchRun", lambda: {"name": "echo", "args": {}}),
        Case("… as a dry run", "script_launchRun", lambda: {"name": "echo", "args": {}, "dryRun": True}),
        Case("Trigger a workflow", "workflow_trigger", lambda: {"id": fixtures.workflow["id"]}),
        Case("List a workflow's runs", "workflow_listRuns", lambda: {"workflowId": fixtures.workflow["id"]}),
        Case("List schedules", "schedule_list"),
        Case("Create a schedule", "schedule_create", fixtures.build_schedule),
        Case("List extensions", "extension_list"),
        Case("Export all resources", "export_resources", caller="lead"),
        Case("Apply an unchanged script", "apply_resources", lambda: {"files": script_file}, caller="lead"),
        *_build_change_cases(fixtures),
        *_build_supervision_cases(fixtures),
        *_build_content_cases(fixtures),
    ]


def _build_change_cases(fixtures):
    def prepare_review():
        task_id = fixtures.create_change()
        commit = fixtures.lead.call_tool("get-task-diff", taskId=task_id)["headCommit"]
        return {"taskId": task_id, "commit": commit, "decision": "request_changes", "body": sample_text(20)}

    return [
        Case("List repositories", "repo_list"),
        Case("List changes", "change_list"),
        Case("… of a repository", "change_list", lambda: {"repo": REPO_NAME}),
        Case("… that await review", "change_list", lambda: {"reviewStatus": "awaiting_review"}),
        Case("… that are queued", "change_list", lambda: {"mergeStatus": "queued"}),
        Case("Get a diff of ten files", "task_diff", lambda: {"taskId": fixtures.change_task_id}),
        Case("Request changes", "task_review", prepare_review, caller="lead"),
    ]


def _build_supervision_cases(fixtures):
    """Budgets, approval requests, steering, deferral and notifications."""

    def build_cost():
        return {"sessionId": create_unique_name("session"), "taskId": fixtures.start_task(), "totalCostUsd": 0.01}

    def prepare_answer():
        return {"requestId": fixtures.create_approval_request(), "responses": {"deploy": {"approved": True}}}

    def prepare_deferral():
        return {"taskId": fixtures.start_task(), "summary": "Pushed.", "note": "Check CI.", "delayMs": 86_400_000}

    def prepare_await():
        return {"taskId": fixtures.start_task(), "taskIds": [fixtures.change_task_id]}

    def pick_task():
        return {"taskId": fixtures.pick_task_id()}

    budget = {"scope": "agent", "scopeId": fixtures.worker.id, "dailyBudgetUsd": 1000}
    return [
        Case("Set a budget", "set_budget", lambda: budget, caller="operator"),
        Case("List budgets", "list_budgets", caller="operator"),
        Case("List budget refusals", "list_budget_refusals", caller="operator"),
        Case("Record a cost", "record_cost", build_cost),
        Case("List an agent's costs", "list_costs", lambda: {"agentId": fixtures.pick_agent_id()}, caller="lead"),
        Case("Ask a person", "request_humanInput", lambda: fixtures.build_question() | {"detached": True}),
        Case("Get an approval request", "approval_get", lambda: {"requestId": fixtures.approval_request_id}),
        Case(
            "Cancel an approval request", "approval_cancel", lambda: {"requestId": fixtures.create_approval_request()}
        ),
        Case("List approval requests", "list_approval_requests", caller="operator"),
        Case("Answer an approval request", "respond_to_approval_request", prepare_answer, caller="operator"),
        Case(
            "Steer a task",
            "task_steer",
            lambda: {"taskId": fixtures.start_task(), "message": sample_text(20)},
            caller="lead",
        ),
        Case("List a task's steering messages", "list_steering_messages", pick_task, caller="lead"),
        Case("Defer a task", "task_defer", prepare_deferral),
        Case("Await a finished task", "await_tasks", prepare_await),
        Case("List notification channels", "list_notification_channels", caller="operator"),
    ]


def _build_content_cases(fixtures):
    """Pages and profiles."""
    profile = {"agentId": fixtures.worker.id}
    return [
        Case("Create a page", "page_create", fixtures.build_page),
        Case("Get a page", "page_get", lambda: {"id": fixtures.page_id}),
        Case("Update a page", "update_page", lambda: {"id": fixtures.page_id, "body": sample_text(500)}),
        Case("List a page's versions", "list_page_versions", lambda: {"id": fixtures.page_id}),
        Case("List pages", "page_list"),
        Case("… with a word", "page_list", lambda: {"q": sample_word()}),
        Case("Update a profile", "profile_update", lambda: profile | {"soulMd": sample_text(200)}),
        Case("Get a profile", "profile_get", lambda: profile),
        Case("List a profile's versions", "context_history", lambda: profile),
    ]


def measure_features(fixtures, **options):
    print_header(f"{fixtures.size.name} database", *INTERFACES)
    for case in build_cases(fixtures):
        client = getattr(fixtures, case.caller)
        calls = (interface(client, case.method) for interface in INTERFACES.values())
        print_row(
            case.name,
            *(
                measure_calls(call, build_argument=lambda _, case=case: case.build_arguments(), **options)
                if call
                else "-"
                for call in calls
            ),
        )
        # Wait for launched runs, which would slow the next case.
        wait_until(lambda: not fixtures.worker.request_json("GET", "/api/script-runs?status=running&limit=1")["runs"])


def run_benchmark():
    print("\nMilliseconds. A language's column times a whole run, over REST, of a script that makes the call.")
    for size in (SMALL, LARGE):
        with serve_mock_services() as settings, start_server(size, **settings) as server:
            # Each of the four interfaces creates this many skills, and the limit is 500.
            options = {"sample_count": 100, "warm_up_count": 2, "time_budget_seconds": 0.25}
            fixtures = Fixtures(server, size)
            for measure in (measure_features, *SCENARIOS):
                measure(fixtures, **options)
