from swarmlet.core.features import Feature
from swarmlet.swarm.apps import codegen, events, tables
from swarmlet.swarm.apps.operations import definitions, rows

apps = Feature(
    operations=[
        definitions.upsert_app,
        definitions.get_app,
        definitions.list_apps,
        definitions.delete_app,
        rows.query_app,
        rows.list_rows,
        rows.create_row,
        rows.create_rows,
        rows.create_rows_from_values,
        rows.get_row,
        rows.update_row,
        rows.delete_row,
        rows.delete_rows,
    ],
    events=[*events.ROW_EVENTS.values()],
    contributions=[codegen.app_types, tables.rows_storage],
)
