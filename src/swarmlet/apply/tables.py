from sqlalchemy import Boolean, Column, Table

from swarmlet.core.encryption import Encrypted
from swarmlet.storage.schema import String, metadata

applied_resources = Table(
    "applied_resources",
    metadata,
    Column("kind", String, primary_key=True),
    Column("name", String, primary_key=True),
    # The `name` of the directory that applied it, or an extension's agent id.
    Column("manager", String, nullable=False),
    # False if the resource existed before its first apply. It is then never pruned.
    Column("is_created", Boolean, nullable=False),
    # The digests of the applied document and of the resulting state, and the resource's id. The digests cover secrets,
    # which may be guessable.
    Column("digests", Encrypted, nullable=False),
)
