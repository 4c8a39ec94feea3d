"""A run's script id and planned writes, indexes on `resumed_by` and `finished_at`, and a case-folded text index."""

import sqlalchemy as sa
from alembic import op

revision = "0016"
down_revision = "0015"

STRING = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")

# A run that started before a script was created belongs to a deleted script of the same name.
_SET_ID_BY_NAME = """
UPDATE script_runs SET script_id = (
    SELECT id FROM scripts
    WHERE name = script_runs.script_name
      AND owner = CASE script_runs.script_scope WHEN 'global' THEN '' ELSE script_runs.agent_id END
      AND created_at <= script_runs.started_at
) WHERE script_scope IS NOT NULL
"""
# An endpoint may run a private script as an agent other than its owner.
_SET_ID_BY_ENDPOINT = """
UPDATE script_runs SET script_id = (SELECT script_id FROM script_endpoints WHERE id = script_runs.api_endpoint_id)
WHERE api_endpoint_id IN (SELECT id FROM script_endpoints)
"""


def upgrade() -> None:
    op.add_column("script_runs", sa.Column("script_id", STRING))
    op.add_column("script_runs", sa.Column("planned_writes", sa.Text()))
    op.execute(_SET_ID_BY_NAME)
    op.execute(_SET_ID_BY_ENDPOINT)
    for table, columns in (("effect_records", ["resumed_by"]), ("tasks", ["finished_at", "status"])):
        is_set = sa.text(f"{columns[0]} IS NOT NULL")
        op.create_index(f"ix_{table}_{'_'.join(columns)}", table, columns, sqlite_where=is_set, postgresql_where=is_set)
    # A periodic job rebuilds the index. Until then a search scans the tasks.
    op.execute("DELETE FROM task_trigrams")
