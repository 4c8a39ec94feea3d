"""The server's settings. Each is also read from the environment variable `SWARMLET_<NAME>`."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict

from swarmlet.core.defaults import DEFAULT_DATA_DIRECTORY, DEFAULT_PORT
from swarmlet.core.models import Pattern
from swarmlet.storage.database import TAKEOVER_SECONDS

_MAX_SQL_INTEGER = 2**31 - 1

BaseUrl = Annotated[str, Pattern(r"^https?://[^\s?#]+$", "an http or https URL without a query or a fragment")]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="SWARMLET_", env_ignore_empty=True, use_attribute_docstrings=True)

    host: str = "127.0.0.1"
    """The address that the server listens on."""
    port: int = Field(DEFAULT_PORT, ge=0, le=65535)
    """The port that the server listens on. 0 selects a free port."""
    data: Path = DEFAULT_DATA_DIRECTORY
    """The data directory, which holds the SQLite database and the generated keys."""
    database: str | None = None
    """A `postgresql://` or `sqlite:///` URL. If unset, the server uses SQLite in the data directory."""
    takeover_seconds: float = Field(TAKEOVER_SECONDS, ge=1, le=3600)
    """On PostgreSQL, the seconds without a heartbeat after which other servers take over this server's work."""
    operator_key: SecretStr | None = None
    """The operator's key. If unset, one is generated as `operator.key` in the data directory."""
    encryption_key: SecretStr | None = None
    """The key for secrets at rest: 32 bytes in base64, as `openssl rand -base64 32` prints.

    If unset, one is generated as `encryption.key` in the data directory.
    """
    public_url: BaseUrl | None = None
    """The URL at which browsers and outside callers reach the server. OAuth's `redirectUri` starts with it.

    If unset, it is the listening address.
    """
    egress_allow: str = ""
    """Private hosts that every script may reach, comma-separated: `host`, `host:port` or a range, as `10.0.0.0/8`."""
    sandbox_memory_mb: int = Field(4096, ge=128)
    """The total memory of all sandbox processes, above which further runs queue."""
    warm_up: bool = True
    """Keep the type checkers running, and start a sandbox process for each agent that connects, so that a first save
    or script is fast. `false` saves about 100 MB while the server is idle.
    """
    python_packages: str = ""
    """Installed packages that Python scripts may import besides the bundled ones, comma-separated: `numpy,pandas`."""
    drive_mb: int = Field(10_240, ge=1)
    """The total size limit of the files under `/afs`."""
    agent_storage_mb: int = Field(4096, ge=1)
    """The storage quota of each agent."""
    durable_concurrency: int = Field(32, ge=1)
    """The number of durable runs that one server executes at a time. Suspended runs do not count; others queue."""
    llm_model: str = "google/gemini-3-flash-preview"
    """The model of a `rawLlm` step that has no `model`."""
    anthropic_url: str = "https://api.anthropic.com"
    """The API URL for `claude-…` models."""
    openrouter_url: str = "https://openrouter.ai/api/v1"
    """The API URL for models named `maker/model`."""
    openai_url: str | None = None
    """An OpenAI-compatible API URL that replaces OpenAI and OpenRouter for every model."""
    query_timeout_seconds: float = Field(10, gt=0)
    """The timeout of one `db_query`."""
    history_days: float = Field(14, gt=0)
    """The retention period of script runs and idempotency keys."""
    history_runs: Annotated[int, AfterValidator(lambda count: min(count, _MAX_SQL_INTEGER))] = Field(100_000, ge=1)
    """The number of script runs that are retained. As many resumable failed runs per agent are retained in addition."""
    task_days: float | None = Field(None, gt=0)
    """The retention period of finished tasks and session costs. If unset, they are never deleted."""
    audit_days: float = Field(365, gt=0)
    """The retention period of the audit trail."""
    log_level: Literal["debug", "info", "warning", "error"] = "warning"
    """`debug`, `info`, `warning` or `error`. `info` logs each write and rejected call, and `debug` also each read."""
    otlp_url: BaseUrl | None = None
    """The HTTP URL of an OpenTelemetry collector, such as `http://localhost:4318`. If unset, tracing is off."""
    transcript_days: float = Field(30, gt=0)
    """The retention period of session transcripts."""
    task_max_cost_usd: float | None = Field(None, gt=0, le=10**9)
    """The `maxCostUsd` of a task that is created without one. If unset, such a task has no limit of its own."""
    task_timeout_seconds: int | None = Field(None, ge=1, le=365 * 24 * 3600)
    """The `timeoutSeconds` of a task that is created without one. If unset, such a task has no timeout."""
    heartbeat_interval_seconds: float = Field(90, gt=0)
    """The interval of the sweep for stalled tasks."""
    stall_no_session_minutes: float = Field(5, gt=0)
    """A task in progress with no session and no update for this long is resumed."""
    stall_stale_session_minutes: float = Field(15, gt=0)
    """A task with no session heartbeat and no update for this long is resumed."""
    stall_quiet_minutes: float = Field(30, gt=0)
    """A task with heartbeats but no update for this long gets `task_stalled` in its log."""
    resume_pin_minutes: float = Field(10, gt=0)
    """A resumed task that its agent has not started after this long goes to the pool.

    The lead then gets a `reroute-decision` task.
    """
    final_checkpoint_seconds: float = Field(45, gt=0)
    """How long reviews, follow-ups and later tasks wait for the last files of a task that has ended."""
    check_timeout_seconds: float = Field(1800, gt=0)
    """The timeout of a repository's `prChecks`."""
    check_lease_seconds: float = Field(30, gt=0)
    """If a worker that runs `prChecks` sends no heartbeat for this long, another worker runs them."""
    checklist_minutes: float = Field(30, gt=0)
    """The interval at which the lead gets its `heartbeatMd`, if it has one, as a task."""
    extension_timeout_seconds: float = Field(5, gt=0)
    """The timeout of one call of an extension's handler."""
    extension_max_failures: int = Field(5, ge=1)
    """The number of consecutive failures of one handler that sets its extension to `auto-disabled`."""
    notification_interval_seconds: float = Field(15, gt=0, le=3600)
    """After a burst of five, a notification channel gets one grouped delivery in this interval."""
    embedding_model: str = "Xenova/all-MiniLM-L6-v2"
    """A Hugging Face model name or a directory. With `none`, search matches words only."""
    github_webhook_secret: SecretStr | None = None
    """The secret of the GitHub webhook. With it, assignments, mentions and reviews create tasks."""
    github_token: SecretStr | None = None
    """The token with which the server opens pull requests, reacts and answers on GitHub."""
    github_api_url: BaseUrl = "https://api.github.com"
    """The URL of GitHub's REST API. For GitHub Enterprise Server, it is `https://HOST/api/v3`."""
    github_bot_name: str = "agent-swarm-bot"
    """The GitHub login that people assign, mention and ask for a review."""
    github_bot_aliases: str = ""
    """Further logins or names for the bot, comma-separated."""
    github_allowed_senders: str = ""
    """Logins that may create tasks, besides the repository's owner, members and collaborators, comma-separated."""
    github_event_labels: str = "swarm-review"
    """The labels that request a review task, comma-separated."""
    slack_bot_token: SecretStr | None = None
    """The Slack bot token. By itself, it lets the swarm post and read messages."""
    slack_app_token: SecretStr | None = None
    """The Slack app token. With the bot token, it opens a Socket Mode connection, and messages create tasks."""
    slack_api_url: str = "https://slack.com/api/"
    """The URL of Slack's Web API."""
    slack_allowed_users: str = ""
    """The Slack user ids that may create tasks, comma-separated.

    If unset, all members and guests of the app's workspace or Enterprise Grid organisation may.
    """
    slack_thread_needs_mention: bool = False
    """Whether a reply in a task's thread must mention the bot to create a task."""
