"""The table of repositories and its `db_query` view."""

from sqlalchemy import Boolean, Column, Table

from swarmlet.storage.schema import Json, String, metadata
from swarmlet.swarm.sql.views import View, label_in_camel_case

repos = Table(
    "repos",
    metadata,
    Column("id", String, primary_key=True),
    Column("name", String, nullable=False, index=True, unique=True),
    Column("url", String, nullable=False),
    Column("location", String, nullable=False, index=True, unique=True),
    Column("clone_path", String),
    Column("default_branch", String, nullable=False),
    Column("auto_clone", Boolean, nullable=False),
    Column("hooks", Json, nullable=False),
    Column("guidelines", Json),
    Column("created_at", String, nullable=False),
    Column("last_updated_at", String, nullable=False),
)

repos_view = View("swarm_repos", repos, label_in_camel_case(repos, exclude=["location"]))
