from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager

from swarmlet.core.features import Feature
from swarmlet.core.services import Services
from swarmlet.sandbox.executor import SandboxExecutor
from swarmlet.sandbox.python.packages import resolve_packages
from swarmlet.scripts import dependants, jobs, tables
from swarmlet.scripts.journal import random_values
from swarmlet.scripts.journal.open_runs import OpenRuns
from swarmlet.scripts.journal.tables import journal_view
from swarmlet.scripts.operations import catalog, runs
from swarmlet.scripts.runner import ScriptRunner, ShutdownDeadline
from swarmlet.scripts.types.declarations import Declarations
from swarmlet.scripts.types.service import GeneratedTypes
from swarmlet.scripts.types.type_checker import TypeChecker


@asynccontextmanager
async def _run_lifespan(services: Services) -> AsyncIterator[None]:
    registry, memory_budget = services.registry, services.settings.sandbox_memory_mb << 20
    python_packages = services.settings.python_packages
    python_modules = resolve_packages(python_packages).module_names
    services.sandbox = sandbox = SandboxExecutor(
        services.supervisor,
        methods=list(registry.methods),
        runtime_calls=list(registry.runtime_calls),
        memory_budget=memory_budget,
        python_packages=python_packages,
        preloads_zod=services.settings.warm_up,
    )
    services.sdk_declarations = Declarations(registry)
    services.type_checker = checker = TypeChecker(services.sdk_declarations, python_modules)
    services.generated_types = GeneratedTypes(services)
    services.script_runner = ScriptRunner(services)
    services.open_runs = open_runs = OpenRuns(services)
    await open_runs.close_orphaned_runs()
    services.shutdown_deadline = deadline = ShutdownDeadline()
    async with (
        services.supervisor.supervise_service(
            "shutdown deadline", lambda: deadline.start_when_set(services.shutdown_event)
        ),
        sandbox,
        aclosing(checker),
    ):
        if services.settings.warm_up:
            checker.start_warm_up()
        yield


scripts = Feature(
    operations=[
        runs.run_script,
        catalog.upsert_script,
        catalog.roll_back_script,
        catalog.delete_script,
        catalog.search_scripts,
        catalog.list_scripts,
        catalog.get_script,
        catalog.list_script_versions,
        catalog.query_script_types,
        runs.get_script_run,
        runs.list_script_runs,
        random_values.record_random_value,
    ],
    periodic_jobs=[jobs.recover_interrupted_runs, jobs.delete_expired_runs, jobs.delete_expired_effects],
    contributions=[
        tables.scripts_view,
        tables.versions_view,
        journal_view,
        tables.scripts_storage,
        dependants.find_import_references,
    ],
    lifespan=_run_lifespan,
)
