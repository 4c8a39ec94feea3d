"""The `db_query` views of workflow runs. Like `get-workflow-run`, they derive each node's step from the journal."""

from dataclasses import replace
from typing import Any

from sqlalchemy import ColumnElement, Integer, Text, and_, case, cast, exists, func, null, select, type_coerce

from swarmlet.durable.workflows.models import CHECK_SUFFIX, JOIN_SUFFIX, VALIDATOR_SUFFIX
from swarmlet.durable.workflows.nodes.registry import NODE_TYPES_BY_STEP_TYPE
from swarmlet.durable.workflows.repository import RUN_STATUS
from swarmlet.durable.workflows.tables import workflow_runs
from swarmlet.scripts.journal.tables import ROOT_SCOPE, journal_entries
from swarmlet.scripts.tables import runs_view, script_runs
from swarmlet.storage.schema import find_substring
from swarmlet.swarm.sql.views import View, build_null_columns, caller_can_manage

_run, _attempt = script_runs.c, journal_entries.c


def _read_trigger_field(name: str) -> ColumnElement[str]:
    return func.json_extract(_run.trigger, f"$.{name}", type_=Text)


_trigger_type = _read_trigger_field("type")

workflow_runs_view = View(
    "workflow_runs",
    workflow_runs.join(script_runs, _run.id == workflow_runs.c.id),
    [
        workflow_runs.c.id,
        workflow_runs.c.workflow_id.label("workflowId"),
        RUN_STATUS.label("status"),
        _run.args.label("triggerData"),
        _run.output.label("context"),
        _run.error,
        _run.started_at.label("startedAt"),
        func.coalesce(_run.finished_at, _run.started_at).label("lastUpdatedAt"),
        _run.finished_at.label("finishedAt"),
        case({"webhook": "event", "sub-workflow": "api"}, value=_trigger_type, else_=_trigger_type).label(
            "triggerType"
        ),
        _read_trigger_field("scheduleId").label("scheduleId"),
        _read_trigger_field("by").label("triggeredByAgentId"),
        (workflow_runs.c.parent_run_id + ":" + _read_trigger_field("parentStep")).label("parentStepId"),
        *build_null_columns("created_by", "updated_by", "definitionHash", "sourceStepId"),
    ],
    row_filter=caller_can_manage(_run.agent_id),
    public_columns=["id", "workflowId"],
)

# The expressions below parse the labels of `NodeExecution`.
_label = _attempt.label
_retry_index = find_substring(_label, "#retry-")
_retry_text = func.substr(_label, _retry_index + len("#retry-"), 3, type_=Text)
# PostgreSQL may evaluate the cast for any entry's label, so it must not fail.
_has_retry_count = and_(_retry_index > 0, _retry_text != "", func.ltrim(_retry_text, "0123456789") == "")
_retry_count = case((_has_retry_count, cast(_retry_text, Integer)), else_=0)
_execution_label = case(
    (_retry_index > 0, func.substr(_label, 1, _retry_index - 1, type_=Text)),
    (find_substring(_label, "#") > 0, _label),
    else_=_label + "#1",
)
_node_id = func.substr(_label, 1, find_substring(_label + "#", "#") - 1, type_=Text)
_dot_index = find_substring(_node_id, ".")
_public_node_id = case(
    (
        _dot_index > 0,
        func.substr(_node_id, 1, _dot_index - 1, type_=Text) + "#" + func.substr(_node_id, _dot_index + 1),
    ),
    else_=_node_id,
)
_join, _check, _delay, _skip, _retry = (
    journal_entries.alias(f"{name}_entry") for name in ("join", "check", "delay", "skip", "retry")
)


def _is_entry(entry: Any, label: ColumnElement[str]) -> ColumnElement[bool]:
    return and_(entry.c.run_id == _attempt.run_id, entry.c.scope == ROOT_SCOPE, entry.c.key == "step:" + label)


_is_attempt = and_(
    _attempt.scope == ROOT_SCOPE,
    _attempt.type.in_(NODE_TYPES_BY_STEP_TYPE),
    find_substring(_label, VALIDATOR_SUFFIX) == 0,
)
_next_retry = cast(_retry_count + 1, Text)
_is_last_attempt = ~exists().where(
    _is_entry(_retry, _execution_label + "#retry-" + _next_retry), _retry.c.number > _attempt.number
)
_has_open_items = and_(_attempt.type == "foreach", _attempt.status == "completed", _join.c.status.is_(None))
_skip_port = func.json_extract(_skip.c.config, "$.port", type_=Text)
_status = case(
    (_delay.c.status == "waiting", "waiting"),
    (_skip.c.status == "completed", case((_skip_port != "success", "completed"), else_="failed")),
    (_has_open_items, case({"running": "waiting", "cancelled": "cancelled"}, value=_run.status, else_="failed")),
    else_=func.coalesce(_check.c.status, _join.c.status, _attempt.status),
)
_output = case((_has_open_items, null()), else_=func.coalesce(_skip.c.result, _join.c.result, _attempt.result))
_result_text = type_coerce(_attempt.result, Text)


def _read_result_field(name: str) -> ColumnElement[str]:
    # PostgreSQL cannot parse JSON that contains a NUL character.
    return func.json_extract(func.replace(_result_text, "\\u0000", "\\ufffd"), f"$.{name}", type_=Text)


def _select_port(field: str, true_port: str, false_port: str) -> ColumnElement[str]:
    """SQLite extracts a boolean as a number, and PostgreSQL as text."""
    return case((cast(_read_result_field(field), Text).in_(("1", "true")), true_port), else_=false_port)


_port = case(
    (_skip.c.status == "completed", _skip_port),
    (_status != "completed", null()),
    (_attempt.type == "property-match", _select_port("passed", "true", "false")),
    (_attempt.type == "validate", _select_port("pass", "pass", "fail")),
    (_attempt.type == "code-match", _read_result_field("port")),
    (_attempt.type == "workflow-approval", _read_result_field("status")),
    (_attempt.type.in_(("script", "sub-workflow")), "success"),
    (_attempt.type != "wait", null()),
    (_read_result_field("mode") == "time", "default"),
    (find_substring(_result_text, '"payload":') > 0, "event"),
    else_="timeout",
)

workflow_run_steps_view = View(
    "workflow_run_steps",
    journal_entries.join(workflow_runs, and_(workflow_runs.c.id == _attempt.run_id, _is_attempt))
    .join(script_runs, and_(_run.id == _attempt.run_id, _is_last_attempt))
    .outerjoin(_join, _is_entry(_join, _label + JOIN_SUFFIX))
    .outerjoin(_check, _is_entry(_check, _label + CHECK_SUFFIX))
    .outerjoin(_delay, _is_entry(_delay, _execution_label + "#pause-" + _next_retry))
    .outerjoin(_skip, _is_entry(_skip, _execution_label + "#passed-over")),
    [
        (_attempt.run_id + ":" + _label).label("id"),
        _attempt.run_id.label("runId"),
        _public_node_id.label("nodeId"),
        case(NODE_TYPES_BY_STEP_TYPE, value=_attempt.type).label("nodeType"),
        _status.label("status"),
        _attempt.config.label("input"),
        type_coerce(_output, Text).label("output"),
        func.coalesce(_check.c.error, _join.c.error, _attempt.error).label("error"),
        _attempt.started_at.label("startedAt"),
        case(
            (_has_open_items, _run.finished_at),
            else_=func.coalesce(_check.c.completed_at, _join.c.completed_at, _attempt.completed_at),
        ).label("finishedAt"),
        _retry_count.label("retryCount"),
        type_coerce(_port, Text).label("nextPort"),
        *build_null_columns("maxRetries", column_type=Integer),
        *build_null_columns("nextRetryAt", "idempotencyKey", "diagnostics", "created_by", "updated_by"),
    ],
    row_filter=caller_can_manage(_run.agent_id),
    public_columns=["runId"],
)

_workflow_run_id = select(workflow_runs.c.id).where(workflow_runs.c.id.in_([_run.id, _run.parent_run_id])).limit(1)
script_runs_view = replace(
    runs_view, columns=[*runs_view.columns, _workflow_run_id.scalar_subquery().label("workflowRunId")]
)
"""`script_runs`, with the workflow run that a row is or belongs to."""
