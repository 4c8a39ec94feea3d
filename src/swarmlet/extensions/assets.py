"""The interface to the apply engine, which stores an extension's scripts, schedules, workflows and skills."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from swarmlet.core.context import CallContext, run_and_roll_back
from swarmlet.core.errors import SwarmError
from swarmlet.core.models import Result
from swarmlet.extensions.bundles import build_validation_error
from swarmlet.storage.database import Transaction, TransactionFunction
from swarmlet.storage.statements import Row


class AssetName(Result):
    kind: str
    name: str


class AssetReport(Result):
    created: list[AssetName]
    updated: list[AssetName]
    skipped: list[AssetName]
    """Not updated, because they were edited on the server."""
    deleted: list[AssetName]
    detached: list[AssetName]
    """No longer part of the extension, and not deleted: edited on the server, or used by an edited asset."""


@dataclass(frozen=True)
class AssetInstaller:
    """Contributed by the apply engine, which this package cannot import."""

    prepare_assets: Callable[[CallContext, str, Row | None, bool], Awaitable[TransactionFunction[AssetReport]]]


async def prepare_assets(
    call: CallContext, name: str, version: Row | None, *, is_enabled: bool
) -> TransactionFunction[AssetReport]:
    """Validate the assets of `version`, and return the function that stores them. With None, it deletes all assets."""
    (installer,) = call.services.registry.list_contributions(AssetInstaller)
    if version is None:  # A problem is then a reference to an asset, and not an invalid bundle.
        return await installer.prepare_assets(call, name, None, is_enabled)
    with _convert_problems():
        write = await installer.prepare_assets(call, name, version, is_enabled)

    def write_assets(tx: Transaction) -> AssetReport:
        with _convert_problems():
            return write(tx)

    return write_assets


async def check_assets(call: CallContext, version: Row) -> None:
    """Validate the assets of a version that does not become active now."""
    dry_call = replace(call, caller=replace(call.caller, is_dry_run=True))
    write_assets = await prepare_assets(dry_call, version["manifest"]["name"], version, is_enabled=False)
    await run_and_roll_back(call.services.database, write_assets)


@contextmanager
def _convert_problems() -> Iterator[None]:
    try:
        yield
    except SwarmError as error:
        if "problems" not in error.details:
            raise
        diagnostics = ["{file}:{line}: {message}".format_map(problem) for problem in error.details["problems"]]
        raise build_validation_error(diagnostics) from None
