"""Starts the servers under test, with an empty or a seeded database."""

import atexit
import hashlib
import os
import shutil
import sys
from contextlib import contextmanager
from datetime import date
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from benchmarks import database_seeder
from benchmarks.socket_client import SocketClient
from swarmlet.storage import engine
from tests import harness, postgres

CACHE_DIRECTORY = Path(__file__).parent.parent / ".bench"
"""The system's temporary directory can be in memory, which would make commits unrealistically fast."""


class Server(harness.Server):
    def __init__(self, data, **settings):
        super().__init__(data, **{"warm_up": True, **settings})
        self.sockets = []
        self.operator = SocketClient(self, self.operator.token)

    def __exit__(self, *error):
        super().__exit__(*error)
        for connection in self.sockets:
            connection.close()

    @property
    def database_url(self):
        return engine.resolve_database_url(self.settings.get("database"), self.data)

    def add_agent(self, **fields):
        agent = super().add_agent(**fields)
        return SocketClient(self, agent.token, agent.id)

    def list_processes(self):
        return list_process_tree(psutil.Process(self.process.pid))

    def get_memory_mb(self):
        """Return the memory of the server and of its children. Shared pages count once if the system reports PSS."""
        usages = _read_processes(self.list_processes(), lambda process: process.memory_full_info())
        server_mb, *children = (getattr(usage, "pss", usage.uss) / 2**20 for usage in usages)
        return server_mb, sum(children)

    def get_cpu_seconds(self):
        return sum_cpu_seconds(self.list_processes())


def list_process_tree(process):
    return [process, *process.children(recursive=True)]


def sum_cpu_seconds(processes):
    """Include the CPU time of terminated children. Unlike wall-clock time, this barely depends on other load."""
    return sum(_read_processes(processes, lambda process: sum(process.cpu_times()[:4])))


def _read_processes(processes, read):
    for process in processes:
        try:
            yield read(process)
        except psutil.Error:
            continue


@contextmanager
def create_temporary_directory():
    CACHE_DIRECTORY.mkdir(exist_ok=True)
    with TemporaryDirectory(dir=CACHE_DIRECTORY) as name:
        yield Path(name)


@contextmanager
def start_server(size=None, *, prepare=lambda url: None, **settings):
    """`prepare` may change the database before the server starts."""
    with create_temporary_directory() as data:
        if harness.SELECTED_DATABASE == "postgresql" and "database" not in settings:
            settings["database"] = _create_postgres_database(size)
        server = Server(data, **settings)
        url = server.database_url
        if size is database_seeder.LARGE and url.drivername == "sqlite":
            shutil.copyfile(_get_large_database(), url.database)
        elif size and url.drivername == "sqlite":
            database_seeder.seed_database(url, size)
        prepare(url)
        if size is database_seeder.LARGE:
            os.sync()  # Otherwise the first commits would wait for the copy to be flushed.
        with server:
            yield server


@cache
def _get_postgres_cluster():
    """Unlike the cluster that the tests share, it has PostgreSQL's default durability."""
    cluster = postgres.Cluster()
    atexit.register(cluster.close)
    return cluster


def _create_postgres_database(size):
    """Return the URL of a new database, which is a copy of the template for `size`."""
    cluster = _get_postgres_cluster()
    return cluster.create_database(_get_postgres_template_name(size)) if size else cluster.create_database()


@cache
def _get_postgres_template_name(size):
    url = engine.parse_url(_get_postgres_cluster().create_database())
    database_seeder.seed_database(url, size)
    return url.database


def _get_large_database():
    """The file is cached until the schema or the seeder changes, and for at most a week, since old runs expire."""
    sources = [Path(database_seeder.__file__), *sorted(Path(engine.__file__).parent.glob("migrations/versions/*.py"))]
    cache_key = b"".join(source.read_bytes() for source in sources) + date.today().strftime("%G%V").encode()
    cached_path = CACHE_DIRECTORY / f"large-{hashlib.sha256(cache_key).hexdigest()[:12]}.db"
    if not cached_path.exists():
        print("Building the large database, which takes a few minutes and is cached in .bench/", file=sys.stderr)
        for stale in CACHE_DIRECTORY.glob("large-*"):
            stale.unlink()
        with create_temporary_directory() as build_directory:
            database_seeder.seed_database(engine.build_sqlite_url(build_directory / "large.db"), database_seeder.LARGE)
            (build_directory / "large.db").rename(cached_path)
    return cached_path
