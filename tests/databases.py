"""Creates the tests' databases. A migrated one is a copy of a template, which each test process migrates once."""

import tempfile
from functools import cache
from pathlib import Path

from swarmlet.storage.engine import build_sqlite_url, migrate_database, parse_url
from tests import postgres


def create_empty_database(kind, directory):
    """Returns the URL of a database of `kind`, `sqlite` or `postgresql`. A SQLite file goes in `directory`."""
    if kind == "sqlite":
        return f"sqlite:///{directory}/swarmlet.db"
    return postgres.get_shared_cluster().create_database()


def create_migrated_database(kind, directory):
    """Like `create_empty_database`, with the latest schema."""
    if kind == "sqlite":
        copy_sqlite_template(directory)
        return create_empty_database(kind, directory)
    return postgres.get_shared_cluster().create_database(_get_postgres_template_name())


def copy_sqlite_template(directory):
    """Creates `swarmlet.db` in `directory`, unless the file exists or the server has yet to create `directory`."""
    file = Path(directory, "swarmlet.db")
    if file.parent.is_dir() and not file.exists():
        file.touch(mode=0o600)
        file.write_bytes(_get_sqlite_template_bytes())


@cache
def _get_sqlite_template_bytes():
    with tempfile.TemporaryDirectory() as directory:
        migrate_database(build_sqlite_url(file := Path(directory, "template.db")))
        return file.read_bytes()


@cache
def _get_postgres_template_name():
    migrate_database(url := parse_url(postgres.get_shared_cluster().create_database()))
    return url.database
