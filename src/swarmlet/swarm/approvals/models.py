"""Approval request models and question types."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel

from swarmlet.core.models import Arguments, Id, Pattern, Result, Trimmed, require_non_blank
from swarmlet.swarm.config import key_names
from swarmlet.swarm.config.models import ConfigKey, Scope

ResolvedStatus = Literal["approved", "rejected", "timeout", "cancelled"]
ApprovalStatus = Literal["pending", ResolvedStatus]
QuestionType = Literal["approval", "text", "single-select", "multi-select", "boolean", "config"]

_MAX_TIMEOUT_SECONDS = 366 * 86_400
_FIELDS_BY_TYPE: dict[QuestionType, set[str]] = {
    "approval": set(),
    "text": {"placeholder", "multiline"},
    "single-select": {"options", "allow_other"},
    "multi-select": {"options", "allow_other", "min_selections", "max_selections"},
    "boolean": {"default_value"},
    "config": {"config"},
}
_TYPE_SPECIFIC_FIELDS = set[str]().union(*_FIELDS_BY_TYPE.values())

Title = Annotated[str, Field(min_length=1, max_length=1000), Trimmed]
_Label = Annotated[str, Field(max_length=10_000), AfterValidator(require_non_blank)]


class QuestionOption(Arguments):
    value: _Label
    label: _Label
    description: _Label | None = None


class ConfigTarget(Arguments):
    key: ConfigKey
    scope: Scope
    scope_id: Id | None = None
    is_secret: bool | None = None
    help_url: Annotated[str, Field(max_length=2000), Pattern(r"^https?://\S+$", "an HTTP or HTTPS URL")] | None = None

    @model_validator(mode="after")
    def _validate_target(self) -> Self:
        key_names.validate_entry_key(self.key, self.scope, self.scope_id)
        return self


class Question(Arguments):
    id: Id
    type: QuestionType
    label: _Label | None = None
    """Required, except for `config`."""
    required: bool = True
    description: Annotated[str, Field(max_length=100_000)] | None = None
    placeholder: Annotated[str, Field(max_length=1000)] | None = None
    multiline: bool | None = None
    options: Annotated[list[QuestionOption], Field(max_length=100)] | None = None
    allow_other: bool | None = None
    min_selections: int | None = Field(None, ge=0, le=100)
    max_selections: int | None = Field(None, ge=1, le=100)
    default_value: bool | None = None
    config: ConfigTarget | None = None

    @model_validator(mode="after")
    def _validate_fields(self) -> Self:
        allowed_fields = _FIELDS_BY_TYPE[self.type]
        for name in sorted(_TYPE_SPECIFIC_FIELDS):
            value = getattr(self, name)
            if name not in allowed_fields and value not in (None, False, [], ""):
                raise ValueError(f"`{to_camel(name)}` does not apply to the type `{self.type}`")
            if name in allowed_fields and name in ("options", "config") and not value:
                raise ValueError(f"the type `{self.type}` requires `{name}`")
        self.label = self.label or (self.config.key if self.config else None)
        if self.label is None:
            raise ValueError("`label` is required")
        _require_unique([option.value for option in self.options or ()], "value")
        selectable_count = len(self.options or ()) + bool(self.allow_other)
        if (self.min_selections or 0) > min(selectable_count, self.max_selections or selectable_count):
            raise ValueError("`minSelections` exceeds `maxSelections` or the number of `options`")
        return self


def _require_unique(values: list[str], field_name: str) -> None:
    if duplicates := [value for index, value in enumerate(values) if value in values[:index]]:
        raise ValueError(f"`{duplicates[0][:100]}` is the `{field_name}` of two entries")


def _require_unique_ids(questions: list[Question]) -> list[Question]:
    _require_unique([question.id for question in questions], "id")
    return questions


Questions = Annotated[list[Question], Field(min_length=1, max_length=50), AfterValidator(_require_unique_ids)]
TimeoutSeconds = Annotated[int, Field(ge=1, le=_MAX_TIMEOUT_SECONDS)]


class MinimumApprovals(Arguments):
    min: int = Field(ge=1)


class Approvers(Arguments):
    """Stored, but not applied: one answer by the operator or an allow-listed Slack user resolves a request."""

    users: Annotated[list[Id], Field(max_length=100)] | None = None
    roles: Annotated[list[Id], Field(max_length=100)] | None = None
    policy: Literal["any", "all"] | MinimumApprovals = "any"


def describe_approvers_warning(approvers: Approvers) -> str | None:
    """Return a warning if `approvers` restricts who answers, or requires more than one answer."""
    if approvers.users or approvers.roles or approvers.policy not in ("any", MinimumApprovals(min=1)):
        return "`approvers` has no effect: the operator answers every request, and one answer resolves it."
    return None


class NotificationTarget(Arguments):
    channel: Literal["slack", "email"]
    """`email` has no effect."""
    target: Id
    """A Slack channel id."""


class NewApprovalRequest(Arguments):
    title: Title
    questions: Questions
    approvers: Approvers = Approvers()
    timeout_seconds: TimeoutSeconds | None = None
    """Without it, the request is cancelled after 7 days."""
    notifications: list[NotificationTarget] = Field([], max_length=10)
    """Further destinations for the request. For a lead or the operator."""


class _StoredModel(Result):
    """Parsed from camel-case JSON. It has no length limits, because redaction can lengthen a text."""

    model_config = ConfigDict(validate_by_alias=True)


class StoredOption(_StoredModel):
    value: str
    label: str
    description: str | None = None


class StoredConfigTarget(_StoredModel):
    key: str
    scope: Scope
    scope_id: str | None = None
    is_secret: bool | None = None
    help_url: str | None = None


class StoredQuestion(_StoredModel):
    id: str
    type: Literal[QuestionType, "json"]
    """`json` is a `humanInTheLoop` step whose `schema` no other type can express."""
    label: str
    required: bool
    description: str | None = None
    placeholder: str | None = None
    multiline: bool | None = None
    options: list[StoredOption] = []
    allow_other: bool | None = None
    min_selections: int | None = None
    max_selections: int | None = None
    default_value: bool | None = None
    config: StoredConfigTarget | None = None
    answer_schema: dict[str, Any] | None = Field(None, alias="schema")


class ApprovalRequest(Result):
    id: str
    title: str
    questions: list[StoredQuestion]
    approvers: dict[str, Any]
    status: ApprovalStatus
    responses: dict[str, Any] | None
    """The answers, by question id."""
    source_task_id: str | None
    follow_up_task_id: str | None
    """The task that receives the outcome."""
    workflow_run_id: str | None
    """The durable run or workflow run that waits for the answer."""
    workflow_run_step_id: str | None
    resolved_by: str | None
    resolved_at: str | None
    resolution_reason: str | None
    timeout_seconds: int | None
    expires_at: str | None
    notification_channels: list[dict[str, str]]
    created_by_agent_id: str | None
    created_at: str
    updated_at: str
    due_at: int | None = Field(None, exclude=True)

    @property
    def status_label(self) -> str:
        """For display. `approved` would misdescribe a request that asked for no approval."""
        has_approval = any(question.type == "approval" for question in self.questions)
        return "answered" if self.status == "approved" and not has_approval else self.status

    @property
    def dashboard_path(self) -> str:
        return f"/approval-requests/{self.id}"
