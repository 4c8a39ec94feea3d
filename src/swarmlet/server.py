"""Assembles the features and starts the server's services."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from swarmlet.apply.feature import apply
from swarmlet.connections.feature import connections
from swarmlet.core import idempotency
from swarmlet.core.encryption import open_cipher
from swarmlet.core.event_bus import EventBus
from swarmlet.core.features import Feature, Registry
from swarmlet.core.keys import create_data_directory
from swarmlet.core.outbox import run_outbox_worker
from swarmlet.core.redaction import open_secret_redactor
from swarmlet.core.services import Services
from swarmlet.core.settings import Settings
from swarmlet.core.storage_quota import StorageCategory, StorageQuota
from swarmlet.durable.feature import durable
from swarmlet.durable.schedules.feature import schedules
from swarmlet.durable.workflows.feature import workflows
from swarmlet.extensions.feature import extensions
from swarmlet.github.feature import github
from swarmlet.monitoring.feature import monitoring
from swarmlet.notifications.feature import notifications
from swarmlet.scripts.builtin.feature import builtin_scripts
from swarmlet.scripts.endpoints.feature import endpoints
from swarmlet.scripts.feature import scripts
from swarmlet.scripts.files.feature import files
from swarmlet.slack.feature import slack
from swarmlet.storage.engine import open_database, resolve_database_url
from swarmlet.swarm.agents.feature import agents
from swarmlet.swarm.approvals.feature import approvals
from swarmlet.swarm.apps.feature import apps
from swarmlet.swarm.budgets.feature import budgets
from swarmlet.swarm.changes.feature import changes
from swarmlet.swarm.config.feature import config
from swarmlet.swarm.kv.feature import kv
from swarmlet.swarm.memory.feature import memory
from swarmlet.swarm.pages.feature import pages
from swarmlet.swarm.profiles.feature import profiles
from swarmlet.swarm.repos.feature import repos
from swarmlet.swarm.search.feature import search
from swarmlet.swarm.sessions.feature import sessions
from swarmlet.swarm.skills.feature import skills
from swarmlet.swarm.sql.feature import sql
from swarmlet.swarm.steering.feature import steering
from swarmlet.swarm.tasks.feature import tasks

FEATURES = (
    Feature(periodic_jobs=[idempotency.delete_expired_idempotency_keys]),
    monitoring,
    agents,
    config,
    budgets,
    tasks,
    sessions,
    repos,
    changes,
    approvals,
    steering,
    kv,
    search,
    memory,
    skills,
    profiles,
    pages,
    apps,
    sql,
    scripts,
    files,
    endpoints,
    builtin_scripts,
    connections,
    extensions,
    durable,
    workflows,
    schedules,
    github,
    slack,
    notifications,
    apply,
)
"""In start-up order."""

registry = Registry(FEATURES)


@asynccontextmanager
async def start_services(settings: Settings, own_url: str) -> AsyncIterator[Services]:
    create_data_directory(settings)
    url = resolve_database_url(settings.database, settings.data)
    async with open_database(url, settings.takeover_seconds) as database, AsyncExitStack() as stack:
        services = Services(database, settings, own_url)
        services.registry = registry
        categories = registry.list_contributions(StorageCategory)
        services.storage_quota = StorageQuota(database, settings.agent_storage_mb, categories)
        services.cipher = await open_cipher(database, settings)
        database.emit_event = EventBus(services).emit_event
        await stack.enter_async_context(open_secret_redactor(services))
        supervise = services.supervisor.supervise_service
        await stack.enter_async_context(supervise("lease", services.lease.run_renewal_loop))
        for feature in FEATURES:
            await stack.enter_async_context(feature.lifespan(services))
        await stack.enter_async_context(
            supervise("outbox", lambda: run_outbox_worker(registry.outbox_handlers, services))
        )
        for job in registry.periodic_jobs:
            await stack.enter_async_context(job.start_loop(services))
        yield services
