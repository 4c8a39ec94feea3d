"""A workflow's definition, settings and results, and the journal labels of its nodes."""

import hashlib
import re
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import AfterValidator, Field

from swarmlet.core.backoff import compute_backoff_delay
from swarmlet.core.models import Arguments, Id, Pattern, Result
from swarmlet.durable.models import DurationMs
from swarmlet.durable.workflows.templates import PATH, SEGMENT, TemplateRenderer, is_constant
from swarmlet.durable.workflows.webhooks import validate_hmac_secret
from swarmlet.scripts.models import DescriptionText

MAX_NODES = 200
DRIVER_NAME = "workflow"
JOIN_SUFFIX, VALIDATOR_SUFFIX, CHECK_SUFFIX = "#join", "#validation", "#check"
"""Appended to an attempt's label, for the steps that follow it."""

NodeId = Annotated[
    str, Field(max_length=100), Pattern(r'^[^\s\x00.#{}"]+$', 'a name without whitespace or any of `.#{}"`')
]
ValidatorType = Literal["swarm-script", "script", "raw-llm", "property-match", "code-match", "validate"]
NodeType = Literal[ValidatorType, "agent-task", "foreach", "human-in-the-loop", "notify", "wait", "sub-workflow"]
OnFailure = Literal["fail", "continue"]
DottedPath = Annotated[
    str,
    Field(max_length=500),
    Pattern(f"^{PATH}$", "a dotted path such as `trigger.title`, without spaces, braces or quotes"),
]
Alias = Annotated[str, Field(max_length=100), Pattern(f"^{SEGMENT}$", 'a name without whitespace or any of `.{}"`')]
EventFilter = Annotated[dict[DottedPath, Any], Field(max_length=100)]

_LABEL = re.compile(r"([^#]*)(?:#([0-9]+))?(?:#retry-([0-9]+))?")
_PLAIN_ITEM_KEY = re.compile(r"[^#\x00]{1,64}")
_VARIABLE_REFERENCE = re.compile(r"\$\{.+\}|secret\.\S+")
HeaderName = Annotated[
    str, Pattern(r"^[A-Za-z0-9-]{1,100}$", "a header name of 1 to 100 ASCII letters, digits and `-`")
]


class RetryPolicy(Arguments):
    max_retries: int = Field(3, ge=0, le=100)
    strategy: Literal["exponential", "linear", "static"] = "exponential"
    base_delay_ms: DurationMs = 1000
    max_delay_ms: DurationMs = 60_000

    def compute_delay_ms(self, failure_count: int) -> float:
        if self.strategy == "exponential":
            return compute_backoff_delay(failure_count - 1, self.base_delay_ms, self.max_delay_ms)
        return min(self.base_delay_ms * (failure_count if self.strategy == "linear" else 1), self.max_delay_ms)


class NodeValidation(Arguments):
    executor: ValidatorType = "validate"
    config: dict[str, Any]
    """It reads the node's output under the node's id."""
    must_pass: bool = False
    retry: RetryPolicy | None = None

    def build_config(self, node_id: str) -> dict[str, Any]:
        return {"targetNodeId": node_id} | self.config if self.executor == "validate" else self.config


class NodeFields(Arguments):
    type: NodeType | None = None
    config: dict[str, Any] | None = None
    """Its strings may contain `{{trigger.a}}`, `{{input.b}}` and paths that start with one of the node's `inputs`."""
    label: Id | None = None
    next: str | list[str] | dict[str, str] | None = None
    """The next node, a list of nodes that run in parallel, or a node for each port."""
    inputs: dict[Alias, DottedPath] | None = None
    """Names for earlier nodes' outputs, as in `{"found": "scan.result"}`."""
    retry: RetryPolicy | None = None
    output_schema: dict[str, Any] | None = None
    """A JSON Schema that the node's output must match."""
    validation: NodeValidation | None = None


class WorkflowNode(NodeFields):
    id: NodeId
    type: NodeType
    config: dict[str, Any]

    def iter_configs(self) -> Iterator[tuple[NodeType, dict[str, Any]]]:
        """Yield the type and config of this validated node, of its validator, and of its body.

        If a body's script or workflow depends on the item, it is yielded for each one that the items name.
        """
        yield self.type, self.config
        if self.validation:
            yield self.validation.executor, self.validation.config
        if self.type != "foreach":
            return
        body_type, body = self.config["body"]["type"], self.config["body"]["config"]
        field = {"swarm-script": "scriptName", "sub-workflow": "workflowId"}.get(body_type)
        if field is None or is_constant(body[field]):
            yield body_type, body
            return
        renderers = TemplateRenderer({}, {}, {}).create_item_renderers(self.config["over"])
        for name in dict.fromkeys(renderer.render_value(body[field]) for renderer in renderers):
            yield body_type, body | {field: name}

    def list_links(self) -> list[tuple[str, str]]:
        """Return `(port, target node id)` for each outgoing edge."""
        if isinstance(self.next, dict):
            return list(self.next.items())
        return [("default", target) for target in ([self.next] if isinstance(self.next, str) else self.next or [])]

    def list_successors(self, port: str | None) -> list[str]:
        """Return the targets of `port`. If `port` is None, return those of every port except `fallbackPort`."""
        if not isinstance(self.next, dict):
            return [target for _, target in self.list_links()]
        fallback = self.config.get("fallbackPort")
        return [target for name, target in self.list_links() if name == port or (port is None and name != fallback)]


class WorkflowDefinition(Arguments):
    nodes: list[WorkflowNode] = Field(min_length=1, max_length=MAX_NODES)
    on_node_failure: OnFailure = "fail"
    """With `continue`, a node that fails after its retries passes its `error` to its successors."""

    def to_dict(self) -> dict[str, Any]:
        nodes = [{"id": node.id} | node.model_dump(by_alias=True, exclude_none=True) for node in self.nodes]
        return {"nodes": nodes, "onNodeFailure": self.on_node_failure}


class NodeExecution(NamedTuple):
    """One execution of a node. A node in a loop has one per iteration, and a `foreach` also one per item."""

    node_id: str
    """For an item: the id of its `foreach`, a dot and its key."""
    iteration: int

    @classmethod
    def from_label(cls, label: str) -> Self:
        node_id, iteration, _ = _split_label(label)
        return cls(node_id, int(iteration or 1))

    @property
    def graph_node_id(self) -> str:
        return self.node_id.partition(".")[0]

    @property
    def public_node_id(self) -> str:
        return self.node_id.replace(".", "#", 1)

    def get_item(self, key: str) -> Self:
        """A key that does not fit in a label is replaced by its hash."""
        label_key = key if _PLAIN_ITEM_KEY.fullmatch(key) else hashlib.sha256(key.encode()).hexdigest()
        return self._replace(node_id=f"{self.node_id}.{label_key}")

    def get_attempt_label(self, retry_count: int) -> str:
        if retry_count:
            return f"{self.node_id}#{self.iteration}#retry-{retry_count}"
        return self.node_id if self.iteration == 1 else f"{self.node_id}#{self.iteration}"

    def get_delay_label(self, retry_count: int) -> str:
        return f"{self.node_id}#{self.iteration}#pause-{retry_count}"

    @property
    def skip_label(self) -> str:
        return f"{self.node_id}#{self.iteration}#passed-over"


def _split_label(label: str) -> tuple[str, ...]:
    match = _LABEL.match(label)
    assert match
    return match.groups("")


def parse_retry_count(label: str) -> int:
    return int(_split_label(label)[2] or 0)


def _reject_reference(value: Any) -> Any:
    if isinstance(value, str) and _VARIABLE_REFERENCE.fullmatch(value):
        raise ValueError("refers to a secret or to the server's environment, which `input` does not resolve")
    return value


class WebhookTrigger(Arguments):
    type: Literal["webhook"]
    hmac_secret: Annotated[str, Field(min_length=1, max_length=1000), AfterValidator(validate_hmac_secret)] | None = (
        None
    )
    """The signing key, or `secret.KEY` for a config secret. Omit it only to keep the stored value."""
    hmac_header: HeaderName = "X-Hub-Signature-256"


class ScheduleTrigger(Arguments):
    type: Literal["schedule"]
    schedule_id: Id


class EventMatch(Arguments):
    repo: Id | None = None
    label: Id | None = None
    assignee: Id | None = None
    status: Id | None = None
    app_id: Id | None = None
    model: Id | None = None
    changed: Annotated[list[Id], Field(min_length=1, max_length=100)] | None = None
    where: EventFilter | None = None
    """The expected value at each dotted path of the event."""


class EventTrigger(Arguments):
    type: Literal["event"]
    event_name: Id
    """A post event, such as `task.failed`."""
    match: EventMatch | None = None


class Cooldown(Arguments):
    hours: float = Field(0, ge=0)
    minutes: float = Field(0, ge=0)
    seconds: float = Field(0, ge=0)
    start_point: Literal["finish", "start"] | None = Field(None, alias="from")


Trigger = Annotated[WebhookTrigger | ScheduleTrigger | EventTrigger, Field(discriminator="type")]


class WorkflowSettings(Arguments):
    description: DescriptionText | None = None
    enabled: bool | None = None
    triggers: Annotated[list[Trigger], Field(max_length=20)] | None = None
    """Schedule, webhook and event triggers. trigger-workflow works without any."""
    input: dict[str, Annotated[Any, AfterValidator(_reject_reference)]] | None = None
    """Constant values, which templates read as `input`."""
    trigger_schema: dict[str, Any] | None = None
    """A JSON Schema that the trigger's data must match."""
    cooldown: Cooldown | None = None
    """Triggers are skipped for this long after a run starts and, unless `from` is `start`, after it completes."""


class WorkflowEdge(Result):
    id: str
    source: str
    source_port: str
    target: str


class Workflow(Result):
    id: str
    name: str
    description: str | None = None
    enabled: bool
    node_count: int
    definition: dict[str, Any] | None = None
    """Like `edges` and `input`, visible only to the owner and leads. A list has it only with `includeFull`."""
    edges: list[WorkflowEdge] | None = None
    input: dict[str, Any] | None = None
    triggers: list[dict[str, Any]]
    """A webhook's `hmacSecret` is never returned."""
    webhook_url: str | None = None
    trigger_schema: dict[str, Any] | None = None
    cooldown: dict[str, Any] | None = None
    created_by_agent_id: str | None = None
    created_at: str
    last_updated_at: str
    last_run_at: str | None = None
    warnings: list[str] = []
    """Settings that were saved and have no effect."""


class WorkflowArguments(Arguments):
    aliases: ClassVar = {"workflowId": "id"}

    id: Id
    """The workflow's id, or its name."""


class TriggerResult(Result):
    run_id: str
    skipped: bool
    """Whether the trigger was skipped because of `cooldown`."""
    duplicate: bool = False
    """Whether this delivery id was received before. `runId` is then the first delivery's run."""

    def get_http_status(self) -> int | None:
        return 200 if self.duplicate else None
