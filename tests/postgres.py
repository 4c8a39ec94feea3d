"""A temporary PostgreSQL cluster on loopback."""

import atexit
import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from functools import cache
from pathlib import Path

import psycopg


def find_bin_directory():
    """Returns the directory of `initdb`, or None."""
    on_path = shutil.which("initdb")
    candidates = [Path(on_path).resolve()] if on_path else sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    return candidates[-1].parent if candidates else None


class Cluster:
    """Its databases belong to an unprivileged role, as on a managed service."""

    def __init__(self, **settings):
        self._options = " ".join(f"-c {name}={value}" for name, value in settings.items())
        # PostgreSQL will not run as root.
        self._user = "nobody" if os.geteuid() == 0 else None
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port = listener.getsockname()[1]
        self._directory = tempfile.mkdtemp(prefix="swarmlet-postgres-")
        if self._user:
            shutil.chown(self._directory, self._user)
        self._run_program("initdb", "--username=admin", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync")
        self.start()
        self.execute_as_admin("CREATE ROLE swarmlet LOGIN")

    def _run_program(self, program, *arguments):
        command = [find_bin_directory() / program, "-D", f"{self._directory}/data", *arguments]
        subprocess.run(command, check=True, user=self._user, cwd=self._directory, stdout=subprocess.DEVNULL)

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k '' -N 300 {self._options}"
        self._run_program("pg_ctl", "start", "-l", f"{self._directory}/log", "-o", options)

    def stop(self, mode="immediate"):
        self._run_program("pg_ctl", "stop", f"--mode={mode}")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def limit_file_size(self, size):
        """Simulates a full disk by limiting the file size of the current sessions to `size` bytes. Linux only."""
        for (pid,) in self.execute_as_admin("SELECT pid FROM pg_stat_activity WHERE usename = 'swarmlet'").fetchall():
            command = ["prlimit", f"--pid={pid}", f"--fsize={size}:"]
            subprocess.run(command, user=self._user, cwd=self._directory, stderr=subprocess.DEVNULL)

    def terminate_sessions(self, condition="true"):
        """Terminates the servers' sessions that match `condition` in `pg_stat_activity`. Returns their count."""
        sessions = f"pg_stat_activity WHERE usename = 'swarmlet' AND {condition}"
        return self.execute_as_admin(f"SELECT pg_terminate_backend(pid) FROM {sessions}").rowcount

    def close(self):
        self.stop()
        shutil.rmtree(self._directory)

    def execute_as_admin(self, sql):
        with psycopg.connect(f"postgresql://admin@127.0.0.1:{self.port}/postgres", autocommit=True) as connection:
            return connection.execute(sql)

    def create_database(self, template_name="template1"):
        """Returns the URL of the new database. By default it is empty."""
        name = f"test_{uuid.uuid4().hex}"
        self.execute_as_admin(f"CREATE DATABASE {name} OWNER swarmlet TEMPLATE {template_name}")
        return f"postgresql://swarmlet@127.0.0.1:{self.port}/{name}"


@cache
def get_shared_cluster():
    """The cluster starts on first use, and stops when this process exits. No test crashes it."""
    cluster = Cluster(fsync="off", full_page_writes="off", autovacuum="off")
    atexit.register(cluster.close)
    return cluster
