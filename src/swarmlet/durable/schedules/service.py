"""Schedule targets. Each is prepared without a lock, and returns the transaction function that starts it."""

from typing import Any

import orjson

from swarmlet.core.context import CallContext
from swarmlet.core.errors import InvalidError, NotFoundError
from swarmlet.core.identity import SCHEDULE_ID
from swarmlet.core.services import Services
from swarmlet.durable.executor import Attempt, run_driver
from swarmlet.durable.models import NewRun
from swarmlet.durable.service import create_run, get_creator_id, get_run_owner, record_instant_run
from swarmlet.durable.workflows import repository as workflows_repository
from swarmlet.durable.workflows import service as workflows_service
from swarmlet.sandbox.models import ExecutionResult, SandboxJob
from swarmlet.scripts import repository as scripts_repository
from swarmlet.scripts.journal.durable_recorder import DurableRecorder
from swarmlet.scripts.models import ScriptIdentity
from swarmlet.scripts.modules import resolve_script_modules
from swarmlet.storage.database import Transaction, TransactionFunction
from swarmlet.storage.statements import Row
from swarmlet.swarm.tasks.models import NewTask
from swarmlet.swarm.tasks.service import insert_task, prepare_task_row

SCRIPT_TIMEOUT_SECONDS = 60

type StartFunction = TransactionFunction[str]
"""Returns a run id. If it raises `SwarmError`, it does so before its first write."""


async def prepare_task_target(
    services: Services, schedule: Row, trigger: Row, call: CallContext | None
) -> StartFunction:
    new_task = NewTask.model_construct(
        task=schedule["task_template"],
        tags=list(dict.fromkeys([*schedule["tags"], "scheduled", f"schedule:{schedule['name']}"])),
        agent_id=schedule["target_agent_id"],
        routing_reason=schedule["target_agent_id"] and "human_pinned",
        context_key=f"task:schedule:{schedule['id']}",
        **{name: schedule[name] for name in ("task_type", "priority", "model")},
    )
    creator, causes = get_creator_id(schedule), call.caller.causes if call else ()
    prepared = await prepare_task_row(
        services, new_task, origin="schedule", creator_id=creator, call=call, causes=causes, schedule_id=schedule["id"]
    )

    def start_task(tx: Transaction) -> str:
        output = {"taskId": insert_task(tx, prepared).id}
        return record_firing(tx, services, schedule, trigger, status="completed", output=output)

    return start_task


def record_firing(tx: Transaction, services: Services, schedule: Row, trigger: Row, **columns: Any) -> str:
    """Record a firing that ends immediately, and return its run id."""
    source = schedule["task_template"] if schedule["target_type"] == "agent-task" else ""
    return record_instant_run(
        tx, services, get_run_owner(schedule, SCHEDULE_ID), source=source, trigger=trigger, **columns
    )


def get_scheduled_script(tx: Transaction, schedule: Row) -> Row:
    """Return the script with the `source` and `modules` of its pinned version, or else of its newest."""
    caller, name = get_run_owner(schedule, SCHEDULE_ID), schedule["script_name"]
    scripts_by_scope = scripts_repository.find_scripts_by_name(tx, caller, name)
    if list(scripts_by_scope) == ["agent"]:
        raise InvalidError(
            f"A schedule runs only global scripts, and `{name}` is private. A lead can save it with the scope `global`."
        )
    script = scripts_repository.select_script(tx, caller, name, "global", scripts_by_scope)
    if (version := schedule["script_version"]) is None:
        return script | {"modules": resolve_script_modules(tx, script)}
    if schedule["pinned_script_id"] not in (None, script["id"]):
        raise NotFoundError(
            f"The pinned version {version} of `{name}` was deleted with its script. Set `scriptVersion` again.",
            code="unknown_version",
        )
    script = script | scripts_repository.get_version(tx, script, version) | {"id": script["id"]}
    modules = schedule["pinned_modules"] if schedule["pinned_script_id"] else resolve_script_modules(tx, script)
    return script | {"modules": modules}


def start_script_target(tx: Transaction, services: Services, schedule: Row, trigger: Row) -> str:
    script = get_scheduled_script(tx, schedule)
    new_run = NewRun(
        owner=get_run_owner(schedule, SCHEDULE_ID),
        driver=execute_scheduled_script_attempt.name,
        source=script["source"],
        language=script["language"],
        modules=script["modules"],
        args=get_script_args(schedule),
        script=ScriptIdentity(id=script["id"], name=script["name"], scope="global", version=script["version"]),
        trigger=trigger,
    )
    return create_run(tx, services, new_run)


def get_script_args(schedule: Row) -> object:
    return {} if schedule["script_args"] is None else schedule["script_args"]


@run_driver("scheduled-script")
async def execute_scheduled_script_attempt(attempt: Attempt) -> ExecutionResult:
    """Run an ordinary script with a journal, so that it continues after an interruption without repeating a write."""
    attempt.journal.can_suspend = False
    job = SandboxJob(
        attempt.owner.id, attempt.source, orjson.dumps(attempt.args), SCRIPT_TIMEOUT_SECONDS, attempt.language
    )
    job.script_id, job.modules = attempt.script_id, attempt.modules
    return await attempt.services.script_runner.execute_job(
        attempt.owner, attempt.run_id, job, DurableRecorder(attempt.journal)
    )


async def prepare_workflow_target(services: Services, workflow_id: str, trigger: Row) -> StartFunction:
    workflow = await services.database.lookup(lambda tx: workflows_repository.get_workflow_row(tx, workflow_id))
    data = {name: trigger[name] for name in ("scheduleId", "scheduleName", "firedAt")}
    await workflows_service.validate_trigger_data(services, workflow, data)
    return lambda tx: workflows_service.start_workflow_run(tx, services, workflow_id, trigger, data).run_id
