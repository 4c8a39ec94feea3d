"""The page tables, their `db_query` view and their share of the storage quota."""

from sqlalchemy import BigInteger, Column, Index, Integer, Table

from swarmlet.core.storage_quota import StorageCategory
from swarmlet.storage.schema import String, metadata, sum_byte_lengths
from swarmlet.swarm.sql.views import View, label_in_camel_case

pages = Table(
    "pages",
    metadata,
    Column("id", String, primary_key=True),
    Column("agent_id", String, nullable=False),
    Column("slug", String, nullable=False),
    Column("key", String, nullable=False),
    Column("title", String, nullable=False),
    Column("description", String),
    Column("content_type", String, nullable=False),
    Column("auth_mode", String, nullable=False),
    Column("password_hash", String),
    Column("version", Integer, nullable=False),
    Column("view_count", BigInteger, nullable=False),
    Column("created_at", String, nullable=False),
    Column("updated_at", String, nullable=False, index=True),
    Index(None, "agent_id", "slug", unique=True),
)

# Includes the current version, which has the only copy of the current body.
page_versions = Table(
    "page_versions",
    metadata,
    Column("page_id", String, primary_key=True),
    Column("version", Integer, primary_key=True),
    Column("changed_by_agent_id", String, nullable=False, index=True),
    Column("created_at", String, nullable=False),
    Column("title", String, nullable=False),
    Column("description", String),
    Column("content_type", String, nullable=False),
    Column("auth_mode", String, nullable=False),
    Column("body", String, nullable=False),
)

pages_view = View("pages", pages, label_in_camel_case(pages, exclude=["password_hash"]))

_version = page_versions.c
page_storage = StorageCategory(
    "page versions", _version.changed_by_agent_id, sum_byte_lengths(_version.description, _version.body)
)
