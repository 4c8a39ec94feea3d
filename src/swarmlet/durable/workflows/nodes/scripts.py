"""The nodes that run code in a sandbox: `swarm-script`, `script` and `code-match`."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any

import orjson
from pydantic import Field

from swarmlet.core import json_codec
from swarmlet.core.context import CallContext
from swarmlet.core.errors import InvalidError
from swarmlet.core.models import Id, Pattern
from swarmlet.core.responses import OperationResponse
from swarmlet.durable.steps import require_recorder
from swarmlet.durable.workflows.nodes import programs
from swarmlet.durable.workflows.nodes.base import NodeHandler, get_workflow_owner, node_operation
from swarmlet.durable.workflows.repository import resolve_node_script
from swarmlet.sandbox.models import CallReply, ModuleGraph
from swarmlet.scripts import repository as scripts_repository
from swarmlet.scripts.journal.models import StepArguments, StepValue, build_step_failure
from swarmlet.scripts.models import DEFAULT_TIMEOUT_MS, FsMode, Scope, ScriptName, Source
from swarmlet.scripts.operations.runs import run_script
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Row

_ENVELOPE_KEYS = ("result", "stdout", "stderr", "truncated", "durationMs", "exitCode", "runId")
_CODE_MATCH_TIMEOUT_MS = 5000
_MAX_REPORTED_STDERR = 2000

TimeoutMs = Annotated[int, Field(ge=1, le=300_000)]


async def _delegate_to_script(
    call: CallContext, label: str, arguments: Row, build_output: Callable[[OperationResponse], Row]
) -> StepValue:
    """Call `script-run` on the step's entry. `build_output` raises `InvalidError` to fail the step."""

    def build_reply(response: OperationResponse) -> CallReply:
        try:
            return CallReply(orjson.dumps(build_output(response)))
        except InvalidError as error:
            return build_step_failure(label, error.message)

    await require_recorder(call).delegate_call(run_script, arguments, build_reply).execute_call(call)
    return StepValue(value=None)


def _require_success(response: OperationResponse) -> Row:
    if not response.success:
        raise InvalidError(response.message)
    return response.body


def _parse_result(response: OperationResponse) -> Any:
    """A large result is an unparsed fragment."""
    return orjson.loads(orjson.dumps(_require_success(response)["result"]))


class SavedScriptNode(StepArguments):
    step_type = "swarm-script"

    script_name: ScriptName
    scope: Scope | None = None
    pin_hash: Id | None = None
    args: dict[str, Any] = {}
    timeout_ms: TimeoutMs = DEFAULT_TIMEOUT_MS
    fs_mode: FsMode = "none"


@node_operation("script_node")
async def run_saved_script_node(call: CallContext, args: SavedScriptNode) -> StepValue:
    def resolve_script(tx: Transaction) -> tuple[str, str, Row, ModuleGraph | None]:
        script = resolve_node_script(tx, get_workflow_owner(call).id, args.script_name, args.scope, args.pin_hash)
        identity = {
            "name": script["name"],
            "scope": scripts_repository.get_script_scope(script),
            "version": script["version"],
        }
        return script["source"], script["language"], identity, script["modules"]

    # Pin the script on the journal entry, where `run_script` reads it as it does in a replay.
    source, _, script, *_ = await require_recorder(call).pin_script(
        lambda: call.services.database.lookup(resolve_script)
    )
    script_identity = {"scriptName": script["name"], "version": script["version"]}
    script_identity["contentHash"] = hashlib.sha256(source.encode()).hexdigest()

    def build_output(response: OperationResponse) -> Row:
        envelope = _require_success(response)
        return {name: envelope[name] for name in _ENVELOPE_KEYS} | script_identity

    arguments = {"name": args.script_name, "args": args.args, "timeoutMs": args.timeout_ms}
    return await _delegate_to_script(call, args.label, arguments, build_output)


VariableName = Annotated[str, Pattern(r"^[A-Za-z_][A-Za-z0-9_]*$", "a variable name of letters, digits and `_`")]


class ProgramNode(StepArguments):
    step_type = "script"

    runtime: programs.Runtime
    script: Source
    args: list[str] = Field([], max_length=1000)
    env: dict[VariableName, str] = {}
    cwd: str = Field("/tmp", min_length=1, max_length=4096)
    timeout: TimeoutMs = DEFAULT_TIMEOUT_MS


@node_operation("program_node")
async def run_program_node(call: CallContext, args: ProgramNode) -> StepValue:
    arguments = programs.build_run_arguments(args.runtime, args.script, args.args, args.env, args.cwd)
    arguments |= {"timeoutMs": args.timeout, "intent": f"The workflow node {args.label}"}
    return await _delegate_to_script(call, args.label, arguments, _build_program_output)


def _build_program_output(response: OperationResponse) -> Row:
    envelope = response.body
    result = programs.find_exit_result(envelope) or _parse_result(response)
    stdout, stderr = (programs.normalize_output(result.get(name, envelope[name])) for name in ("stdout", "stderr"))
    if result["exitCode"]:
        reason = (stderr or stdout)[-_MAX_REPORTED_STDERR:]
        raise InvalidError(f"The script exited with code {result['exitCode']}. {reason}".rstrip())
    if envelope["truncated"]["stdout"] or len(stdout.encode()) > programs.MAX_OUTPUT_BYTES:
        raise InvalidError(f"The script's stdout exceeds the limit of {programs.MAX_OUTPUT_BYTES >> 20} MiB.")
    fields: Row = {}
    if stdout.lstrip().startswith("{"):
        with suppress(InvalidError):
            fields = json_codec.parse_json(stdout.encode(), long_integers_as_text=True)
    return fields | {"exitCode": 0, "stdout": stdout, "stderr": stderr[: programs.MAX_OUTPUT_BYTES]}


class CodeMatchNode(StepArguments):
    step_type = "code-match"

    code: Source
    output_ports: Annotated[list[Id], Field(min_length=1, max_length=100)]
    variables: dict[str, Any] = {}


@node_operation("code_match_node")
async def run_code_match_node(call: CallContext, args: CodeMatchNode) -> StepValue:
    def build_output(response: OperationResponse) -> Row:
        result = _parse_result(response)
        if (port := result["port"]) not in args.output_ports:
            raise InvalidError(f"`code` returned `{port[:100]}`, but `outputPorts` has {', '.join(args.output_ports)}.")
        return {"port": port, "rawResult": result.get("rawResult")}

    arguments: Row = {"source": programs.build_predicate_source(args.code), "args": args.variables}
    arguments |= {"timeoutMs": _CODE_MATCH_TIMEOUT_MS, "intent": f"The workflow node {args.label}"}
    return await _delegate_to_script(call, args.label, arguments, build_output)


SAVED_SCRIPT = NodeHandler(
    run_saved_script_node, typed_fields=["args"], literal_fields=["scriptName", "scope", "pinHash"]
)
PROGRAM = NodeHandler(
    run_program_node,
    literal_fields=["runtime"],
    source_field="script",
    list_ports=lambda _: ["success"],
    get_port=lambda _: "success",
    failure_port="success",
)
CODE_MATCH = NodeHandler(
    run_code_match_node,
    literal_fields=["outputPorts"],
    source_field="code",
    executor_fields=["variables"],
    read_variables=lambda _, renderer: {"variables": renderer.read_declared_variables()},
    list_ports=lambda config: config["outputPorts"],
    get_port=lambda output: output["port"],
)
