"""The fields of each kind's YAML file. The single operations check the rules that depend on several fields."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from swarmlet.connections.clients.models import ConnectionKind
from swarmlet.connections.credentials.models import Auth, Template
from swarmlet.connections.egress.hosts import HostName, HttpUrl
from swarmlet.core.models import Arguments, Id, Pattern
from swarmlet.durable.workflows.models import (
    EventTrigger,
    WebhookTrigger,
    WorkflowDefinition,
    WorkflowSettings,
)
from swarmlet.extensions.models import Mode
from swarmlet.notifications.models import ChannelType
from swarmlet.swarm.budgets.models import Usd
from swarmlet.swarm.config.models import ConfigKey
from swarmlet.swarm.repos.models import BranchName, NewGuidelines, NewHooks, RepoUrl

SECRET_FIELD = "$secret"


class DirectorySettings(Arguments):
    """`swarm.yaml`."""

    name: Annotated[str, Pattern(r"^[\w.-]{1,100}$", "up to 100 letters, digits and `_.-`")] = "default"
    """Distinguishes the directories that are applied to one server. Each prunes only its own resources."""


class SecretReference(Arguments):
    key: ConfigKey = Field(alias="$secret")
    """The key of a global config secret."""


def _reject_unquoted_scalar(value: Any) -> Any:
    if isinstance(value, bool | int | float):
        raise ValueError("must be a string. Put a number, `true` or `false` in quotes")
    return value


class ConfigDocument(Arguments):
    """A global config value that is not a secret."""

    value: Annotated[str, BeforeValidator(_reject_unquoted_scalar)]
    description: str = ""
    export_to_env: bool = True
    """Has no effect if the key is not a valid variable name."""


class RepositoryDocument(Arguments):
    """A git repository."""

    url: RepoUrl
    default_branch: BranchName = "main"
    guidelines: NewGuidelines | None = None
    hooks: NewHooks | None = None
    auto_clone: bool = True
    clone_path: str | None = None


class BudgetDocument(Arguments):
    """The daily budget of the agent that the file is named after, or in `_global.yaml` that of the swarm."""

    daily_budget_usd: Usd


class ChannelDocument(Arguments):
    """A notification channel."""

    type: ChannelType
    url: SecretReference | str | None = None
    channel_id: Id | None = None
    events: list[Id] | None = None
    signing_secret: SecretReference | None = None
    """The key of a webhook's signatures. If omitted, it is generated."""


class BindingDocument(Arguments):
    """A global credential binding of the config key that the file is named after."""

    allowed_hosts: list[HostName]
    header_template: Template | None = None
    query_template: Template | None = None
    oauth_authorization: str | None = None
    """`PROVIDER/LABEL`."""
    active: bool = True


class ConnectionDocument(Arguments):
    """A global connection. An inline OpenAPI spec is the file `SLUG/openapi.yaml`."""

    kind: ConnectionKind
    display_name: str = ""
    base_url: HttpUrl | None = None
    openapi_spec_url: HttpUrl | None = None
    allowed_hosts: list[HostName] = []
    auth: Auth | None = None
    """It has `configKey` instead of `secret`, and `authorizationId` is `PROVIDER/LABEL`."""
    binding: str | None = None
    """Instead of `auth`: the name of a binding."""
    enabled: bool = True

    @model_validator(mode="after")
    def _reject_literal_secret(self) -> Self:
        if self.auth and self.auth.secret:
            raise ValueError("`auth.secret` must not be in a file. Store it as a config secret, and set `configKey`")
        return self


class AppDocument(Arguments):
    """An app, whose id is the name of the file."""

    name: str
    description: str = ""
    definition: dict[str, Any]


class ScriptDocument(Arguments):
    """The metadata of the global script `NAME.ts` or `NAME.py`."""

    description: str = ""
    intent: str = ""


class SkillDocument(Arguments):
    """The settings of the shared skill `NAME/SKILL.md`."""

    scope: Literal["swarm", "global"] = "swarm"
    system_default: bool = False
    enabled: bool = True


class NamedScheduleTrigger(Arguments):
    type: Literal["schedule"]
    schedule: str
    """The schedule's name."""


_Trigger = Annotated[WebhookTrigger | NamedScheduleTrigger | EventTrigger, Field(discriminator="type")]


class WorkflowDocument(WorkflowSettings):
    """A workflow. A sub-workflow's `workflowId` and a task's `agentId` are names."""

    enabled: bool = True
    triggers: list[_Trigger] = []  # type: ignore[assignment]
    definition: WorkflowDefinition


class ScheduleDocument(Arguments):
    """A recurring schedule. It has one of `scriptName`, `workflow` and `taskTemplate`."""

    description: str | None = None
    enabled: bool = True
    cron_expression: str | None = None
    interval_ms: int | None = None
    timezone: str = "UTC"
    script_name: str | None = None
    script_args: Any = None
    workflow: str | None = None
    """The workflow's name."""
    task_template: str | None = None
    task_type: str | None = None
    tags: list[str] = []
    priority: int = 50
    model: str | None = None
    target_agent: str | None = None
    """The name of the task's assignee."""

    @model_validator(mode="after")
    def _require_one_target_and_timing(self) -> Self:
        if [self.script_name, self.workflow, self.task_template].count(None) != 2:
            raise ValueError("a schedule has exactly one of `scriptName`, `workflow` and `taskTemplate`")
        if (self.cron_expression is None) == (self.interval_ms is None):
            raise ValueError("a schedule has exactly one of `cronExpression` and `intervalMs`")
        return self


class ExtensionDocument(Arguments):
    """The settings of the extension whose bundle is the directory `NAME`."""

    enabled: bool = False
    mode: Mode = "enforce"
    priority: int = 100
    config: dict[str, Any] = {}
    """A secret is `{$secret: KEY}`, with the key of a global config secret."""
