"""The server's long-lived components. Their types are imported only for type checking, to avoid import cycles."""

import asyncio
from typing import TYPE_CHECKING

from swarmlet.core.lease import ServerLease
from swarmlet.core.settings import Settings
from swarmlet.storage.database import Database

if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry

    from swarmlet.connections.clients.catalogs import CatalogService
    from swarmlet.connections.clients.mcp_session_pool import McpSessionPool
    from swarmlet.connections.egress.service import Egress
    from swarmlet.connections.oauth.service import TokenManager
    from swarmlet.core.encryption import Cipher
    from swarmlet.core.features import Registry
    from swarmlet.core.hooks import Observer
    from swarmlet.core.redaction import SecretRedactor
    from swarmlet.core.storage_quota import StorageQuota
    from swarmlet.durable.queue import AttemptQueue
    from swarmlet.durable.waits import RetainedProcesses
    from swarmlet.extensions.dispatcher import EventDispatcher
    from swarmlet.extensions.registry import ExtensionRegistry
    from swarmlet.extensions.run_log import RunLog
    from swarmlet.github.client import GitHubApi
    from swarmlet.monitoring.activity import PeriodCache
    from swarmlet.sandbox.executor import SandboxExecutor
    from swarmlet.scripts.files.operations import GrepPool
    from swarmlet.scripts.journal.open_runs import OpenRuns
    from swarmlet.scripts.runner import ScriptRunner, ShutdownDeadline
    from swarmlet.scripts.types.declarations import Declarations
    from swarmlet.scripts.types.service import GeneratedTypes
    from swarmlet.scripts.types.type_checker import TypeChecker
    from swarmlet.slack.client import SlackApi
    from swarmlet.slack.socket_mode import SlackConnection
    from swarmlet.swarm.agents.authentication import Authenticator, DashboardSessions
    from swarmlet.swarm.agents.service import ActivityRecorder
    from swarmlet.swarm.search.service import Searcher
    from swarmlet.swarm.sql.service import QueryRunner
    from swarmlet.swarm.tasks.operations.poll import PollNotifier
    from swarmlet.swarm.tasks.schema_validator import SchemaValidator


class Services:
    """The server's long-lived components. The lifespan of the feature that owns an attribute assigns it."""

    registry: Registry
    observer: Observer
    cipher: Cipher
    redactor: SecretRedactor
    storage_quota: StorageQuota
    settled_periods: PeriodCache
    call_metrics: CollectorRegistry
    authenticator: Authenticator
    sign_ins: DashboardSessions
    activity_recorder: ActivityRecorder
    task_pollers: PollNotifier
    schema_validator: SchemaValidator
    searcher: Searcher
    query_runner: QueryRunner
    sandbox: SandboxExecutor
    sdk_declarations: Declarations
    type_checker: TypeChecker
    generated_types: GeneratedTypes
    script_runner: ScriptRunner
    open_runs: OpenRuns
    shutdown_deadline: ShutdownDeadline
    grep_pool: GrepPool
    egress: Egress
    oauth_tokens: TokenManager
    connection_catalogs: CatalogService
    mcp_sessions: McpSessionPool
    extension_registry: ExtensionRegistry
    extension_run_log: RunLog
    extension_validation_lock: asyncio.Lock
    """Limits validations to one process, since workers may request them and it is outside the memory budget."""
    hooks: EventDispatcher
    retained_processes: RetainedProcesses
    attempt_queue: AttemptQueue
    github_api: GitHubApi
    slack_api: SlackApi
    slack_connection: SlackConnection

    def __init__(self, database: Database, settings: Settings, own_url: str) -> None:
        self.database, self.settings = database, settings
        self.own_url = own_url
        """The server URL that scripts receive."""
        self.public_url = (settings.public_url or own_url).rstrip("/")
        """The server URL for browsers and external callers."""
        self.shutdown_event = asyncio.Event()
        """Set when the server stops accepting requests. Long polls then return immediately."""
        self.supervisor = database.supervisor
        self.lease = ServerLease(database)
