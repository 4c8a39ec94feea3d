from contextlib import aclosing

from swarmlet.core.features import Feature
from swarmlet.core.services import Services
from swarmlet.swarm.sql import operations
from swarmlet.swarm.sql.service import QueryRunner
from swarmlet.swarm.sql.views import View


def _run_lifespan(services: Services) -> aclosing[QueryRunner]:
    views, timeout_seconds = services.registry.list_contributions(View), services.settings.query_timeout_seconds
    services.query_runner = QueryRunner(services.database.url, views, timeout_seconds, services.redactor)
    return aclosing(services.query_runner)


sql = Feature(operations=[operations.query_database], lifespan=_run_lifespan)
