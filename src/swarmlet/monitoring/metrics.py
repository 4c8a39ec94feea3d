"""Prometheus metrics: this server's calls, and the state of the whole swarm."""

from collections.abc import Iterable

from prometheus_client import CollectorRegistry, Gauge, generate_latest
from sqlalchemy import ColumnElement, func, select

from swarmlet.core.context import CallContext
from swarmlet.core.models import Arguments, Document
from swarmlet.core.operations import Access, operation
from swarmlet.core.outbox import outbox_table
from swarmlet.durable.tables import durable_runs
from swarmlet.extensions.tables import extensions
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Row
from swarmlet.swarm.tasks.tables import is_open, task_tallies, tasks


@operation("GET /metrics", name="get_metrics", topic="monitoring", access=Access.READ)
def get_metrics(call: CallContext, args: Arguments, tx: Transaction) -> Document:
    """Return metrics in the Prometheus text format."""

    def count_by_column(column: ColumnElement[str], *conditions: ColumnElement[bool]) -> list[Row]:
        return tx.all(select(column, func.count().label("total")).where(*conditions).group_by(column))

    swarm_registry = CollectorRegistry()

    def add_gauge(name: str, description: str, label: str, rows: Iterable[Row]) -> None:
        gauge = Gauge(f"swarmlet_{name}", description, (label,), registry=swarm_registry)
        for row in rows:
            gauge.labels(row[label]).set(row["total"])

    finished_query = select(task_tallies.c.status, func.sum(task_tallies.c.total).label("total")).group_by(
        task_tallies.c.status
    )
    add_gauge(
        "tasks", "Tasks in each state.", "status", [*count_by_column(tasks.c.status, is_open), *tx.all(finished_query)]
    )
    open_runs = count_by_column(durable_runs.c.phase, durable_runs.c.phase.in_(("active", "parked")))
    add_gauge("durable_runs", "Durable runs that have not ended.", "phase", open_runs)
    add_gauge("outbox_rows", "Outbox rows that are pending or delayed.", "kind", count_by_column(outbox_table.c.kind))
    add_gauge("extensions", "Installed extensions in each state.", "status", count_by_column(extensions.c.status))
    if call.services.settings.slack_app_token is not None:
        connected = Gauge(
            "swarmlet_slack_connected", "1 while this server receives Slack's events.", registry=swarm_registry
        )
        connected.set(call.services.slack_connection.is_connected)
    content = generate_latest(call.services.call_metrics) + generate_latest(swarm_registry)
    return Document(content=content.decode(), media_type="text/plain", status=200)
