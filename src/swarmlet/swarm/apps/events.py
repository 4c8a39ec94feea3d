"""The events of an app's rows. A change of the app's definition emits none."""

from typing import Any, Literal

from swarmlet.core.events import EventMetadata, EventPayload, PostEvent
from swarmlet.core.identity import Role
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Row
from swarmlet.swarm.apps.models import SYSTEM_COLUMNS

RowOperation = Literal["created", "updated", "deleted"]


class AppRowEvent(EventPayload):
    app_id: str
    model: str
    row_id: str
    op: RowOperation
    before: dict[str, Any] | None
    """Null for a created row."""
    after: dict[str, Any] | None
    """Null for a deleted row."""
    changed: list[str]
    """The columns whose values differ, without the system columns."""

    def get_metadata(self) -> EventMetadata:
        return EventMetadata(ordering_key=self.row_id)


_DESCRIPTIONS: dict[RowOperation, str] = {
    "created": "A row was added to an app's model.",
    "updated": "A value in an app's row changed.",
    "deleted": "A row was deleted from an app's model.",
}
ROW_EVENTS = {
    operation: PostEvent(f"post.app.row.{operation}", description, AppRowEvent, read_role=Role.WORKER)
    for operation, description in _DESCRIPTIONS.items()
}


def emit_row_event(tx: Transaction, app_id: str, model: str, before: Row | None, after: Row | None) -> None:
    """An update that changes no value emits nothing."""
    old_values, new_values = before or {}, after or {}
    row = old_values | new_values
    changed = [name for name in row if name not in SYSTEM_COLUMNS and old_values.get(name) != new_values.get(name)]
    operation: RowOperation = "created" if before is None else "deleted" if after is None else "updated"
    if changed or operation != "updated":
        ROW_EVENTS[operation].emit(
            tx,
            lambda: AppRowEvent(
                app_id=app_id, model=model, row_id=row["id"], op=operation, before=before, after=after, changed=changed
            ),
        )
