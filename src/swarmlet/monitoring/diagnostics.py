"""The checks of `swarmlet doctor`. They change nothing, so they can run beside a server."""

import shutil
import stat
import sys
from asyncio import to_thread
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from alembic.runtime.migration import MigrationContext
from sqlalchemy import select

from swarmlet.core import keys
from swarmlet.core.defaults import OPERATOR_KEY_FILE
from swarmlet.core.encryption import key_fingerprints, load_cipher
from swarmlet.core.errors import StartupError
from swarmlet.core.settings import Settings
from swarmlet.sandbox.confinement.self_test import get_unavailable_reason
from swarmlet.sandbox.executor import SandboxExecutor
from swarmlet.sandbox.models import Language
from swarmlet.storage.engine import list_revisions, open_transaction, resolve_database_url
from swarmlet.storage.errors import StorageError
from swarmlet.supervisor import TaskSupervisor

_MIN_FREE_MB = 500
_TEST_SCRIPTS: dict[Language, str] = {
    "typescript": "export default () => 1;",
    "python": "async def main(args, ctx):\n    return 1\n",
}


@dataclass(frozen=True)
class CheckResult:
    subject: str
    has_passed: bool
    text: str


async def run_diagnostics(settings: Settings) -> list[CheckResult]:
    checks: dict[str, Callable[[], Awaitable[str]]] = {
        "Data directory": partial(to_thread, _check_data_directory, settings),
        "Disk": partial(to_thread, _check_disk_space, settings),
        "Database": partial(to_thread, _check_database, settings),
        "Confinement": partial(to_thread, _check_confinement),
        **{f"Sandbox, {language}": partial(_check_sandbox, language, settings) for language in _TEST_SCRIPTS},
    }
    results = []
    for subject, check in checks.items():
        try:
            results.append(CheckResult(subject, True, await check()))
        except (StartupError, StorageError, OSError) as error:
            results.append(CheckResult(subject, False, str(error)))
    return results


def _check_data_directory(settings: Settings) -> str:
    if not settings.data.exists():
        return f"{settings.data} will be created at the first start."
    for path in (settings.data, settings.data / OPERATOR_KEY_FILE, settings.data / keys.ENCRYPTION_KEY_FILE):
        if path.exists() and path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO):
            raise StartupError(f"Other users can open {path}. Remove that permission with `chmod go=`.")
    return f"Only its owner can access {settings.data}."


def _check_disk_space(settings: Settings) -> str:
    directory = settings.data.absolute()
    free_mb = shutil.disk_usage(next(path for path in (directory, *directory.parents) if path.exists())).free >> 20
    if free_mb < _MIN_FREE_MB:
        raise StartupError(f"Only {free_mb} MB are free. Writes fail once the disk is full.")
    return f"{free_mb:,} MB are free."


def _check_database(settings: Settings) -> str:
    url = resolve_database_url(settings.database, settings.data)
    empty_message = "It is empty, and will be set up at the first start."
    if url.drivername != "sqlite":
        url = url.update_query_dict({"connect_timeout": "5"})
    elif not Path(str(url.database)).exists():
        return empty_message  # Connecting would create the file.
    with open_transaction(url) as connection:
        if not (revision := MigrationContext.configure(connection).get_current_revision()):
            return empty_message
        revisions = list_revisions()
        if revision not in revisions:
            raise StorageError(f"It is at revision {revision}, which a newer Swarmlet wrote.")
        if expected := connection.scalar(select(key_fingerprints)):
            load_cipher(settings, expected)
        if connection.dialect.name == "sqlite":
            integrity_result = connection.exec_driver_sql("PRAGMA quick_check(1)").scalar()
            if integrity_result != "ok":
                raise StorageError(f"It is corrupt: {integrity_result}. Restore a backup.")
    upgrade_note = "" if revision == revisions[0] else f" The next start migrates it to {revisions[0]}."
    return f"It is at revision {revision}, and the encryption key matches.{upgrade_note}"


def _check_confinement() -> str:
    if reason := get_unavailable_reason():
        raise StartupError(f"{reason} Python is rejected, and TypeScript runs in Deno's own sandbox only.")
    mechanism = "Seatbelt" if sys.platform == "darwin" else "seccomp and Landlock"
    return f"Sandbox processes are confined with {mechanism}, and the self-test passed."


async def _check_sandbox(language: Language, settings: Settings) -> str:
    memory_budget = settings.sandbox_memory_mb << 20
    async with SandboxExecutor(
        TaskSupervisor(), methods=[], memory_budget=memory_budget, python_packages=settings.python_packages
    ) as executor:
        if failure := (await executor.validate_args("doctor", _TEST_SCRIPTS[language], None, language)).failure:
            raise StartupError(failure.report)
    return "It starts, and loads a script."
