"""The `wait` node."""

from typing import Any, Literal, Self

from pydantic import model_validator

from swarmlet.core import clock
from swarmlet.core.context import CallContext
from swarmlet.core.models import Id
from swarmlet.durable.models import DurationMs
from swarmlet.durable.step_resolvers import step_resolver
from swarmlet.durable.workflows import event_waits
from swarmlet.durable.workflows.models import EventFilter
from swarmlet.durable.workflows.nodes.base import NodeHandler, get_workflow_owner, node_operation
from swarmlet.scripts.journal.models import StepArguments, WaitingStep
from swarmlet.storage.database import Transaction

_FIELDS_BY_MODE = {"time": ["durationMs"], "event": ["eventName", "filter", "scope", "timeoutMs"]}
"""The first field of each mode is required."""


class WaitNode(StepArguments):
    step_type = "wait"

    mode: Literal["time", "event"]
    duration_ms: DurationMs | None = None
    event_name: Id | None = None
    filter: EventFilter | None = None
    scope: Literal["run", "global"] | None = None
    timeout_ms: DurationMs | None = None

    @model_validator(mode="after")
    def _require_fields_of_mode(self) -> Self:
        given_names = self.model_dump(by_alias=True, exclude_none=True, exclude={"label", "mode"}).keys()
        mode_names = _FIELDS_BY_MODE[self.mode]
        if mode_names[0] not in given_names:
            raise ValueError(f"the `mode` `{self.mode}` requires `{mode_names[0]}`")
        if other_names := sorted(given_names - set(mode_names)):
            raise ValueError(f"the `mode` `{self.mode}` has no `{other_names[0]}`")
        return self


@node_operation("wait_node")
def run_wait_node(call: CallContext, args: WaitNode, tx: Transaction) -> WaitingStep:
    run_id, now_ms = call.caller.run_id or "", clock.now_ms()
    delay_ms = args.duration_ms if args.mode == "time" else args.timeout_ms
    due_at = None if delay_ms is None else now_ms + round(delay_ms)
    state: dict[str, Any] = {"runId": run_id, "label": args.label, "mode": args.mode, "firedAtMs": due_at}
    if args.event_name:
        wait: dict[str, Any] = {
            "run_id": run_id,
            "label": args.label,
            "event_name": args.event_name,
            "filter": args.filter,
        }
        wait["is_global"] = args.scope == "global"
        if received := event_waits.open_wait(tx, call.services, get_workflow_owner(call), wait):
            state, due_at = state | {"firedAtMs": now_ms, "payload": received["payload"]}, now_ms
    return WaitingStep(value=state, due_at=due_at)


@step_resolver(WaitNode)
def resolve_wait_node(tx: Transaction, state: Any, task_id: str | None) -> Any:
    event_waits.close_wait(tx, state["runId"], state["label"])
    fired_at = clock.format_epoch_ms(state["firedAtMs"])
    output = {"waitId": f"{state['runId']}:{state['label']}", "mode": state["mode"], "firedAt": fired_at}
    return output | ({"payload": state["payload"]} if "payload" in state else {})


WAIT = NodeHandler(
    run_wait_node,
    typed_fields=["filter"],
    literal_fields=["mode"],
    list_ports=lambda config: ["default"] if config["mode"] == "time" else ["event", "timeout"],
    get_port=lambda output: "default" if output["mode"] == "time" else "event" if "payload" in output else "timeout",
    is_waiting=True,
)
