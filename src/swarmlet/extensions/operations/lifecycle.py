"""Installing, updating, enabling, disabling and deleting extensions. Only the operator enables code."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any
from uuid import uuid4

from pydantic import Field
from sqlalchemy import delete, insert

from swarmlet.core import clock
from swarmlet.core.context import CallContext
from swarmlet.core.errors import ConflictError
from swarmlet.core.identity import EXTENSION_PREFIX, Role
from swarmlet.core.models import Result
from swarmlet.core.operations import Access, ArgumentPolicy, Shape, SideEffects, operation
from swarmlet.core.redaction import SECRETS_CHANGED
from swarmlet.extensions import assets, bundles, config_secrets, repository, service
from swarmlet.extensions.assets import AssetReport
from swarmlet.extensions.handlers import LoadedExtension
from swarmlet.extensions.manifest import Description
from swarmlet.extensions.models import (
    Extension,
    ExtensionArguments,
    ExtensionResult,
    ExtensionSummary,
    HandlerOutcome,
    HookEvent,
    Mode,
    VersionNumber,
)
from swarmlet.extensions.runtime import ExtensionRuntime, LoadError
from swarmlet.extensions.service import build_extension_record
from swarmlet.extensions.tables import extension_versions, extensions
from swarmlet.storage.database import Transaction, TransactionFunction
from swarmlet.storage.statements import Row
from swarmlet.swarm.kv.tables import AGENT_PREFIX, kv_entries

_DEFAULT_PRIORITY = 100
Priority = Annotated[int, Field(ge=-1_000_000, le=1_000_000, description="Lower values run first. Initially 100.")]

MAX_EXTENSIONS = 200


class InstallArguments(bundles.BundleArguments):
    priority: Priority | None = None
    activate: bool = False
    """Make a new version the active one, together with `config`. Only the operator may."""


class InstalledExtension(ExtensionSummary):
    extension: Extension
    manifest: dict[str, Any]
    content_deduped: bool
    """Whether the newest version already had this content."""
    assets: AssetReport | None = None
    """Set if the assets were installed, which happens when their version becomes the active one."""
    warnings: list[str] = []
    """The parts of the bundle that have no effect."""


def _format_install_message(result: InstalledExtension) -> str:
    return " ".join([_describe_next_steps(result), *result.warnings])


def _describe_next_steps(result: InstalledExtension) -> str:
    if result.enabled and result.version == result.active_version:
        return f"Version {result.version} of {result.name} is stored and enabled."
    steps = ["activates it"] * (result.version != result.active_version) + ["enables it"] * (not result.enabled)
    return f"Version {result.version} of {result.name} is stored. It runs once the operator {' and '.join(steps)}."


@operation(
    "POST /api/extensions/install",
    name="install_extension",
    topic="extensions",
    access=Access.WRITE,
    role=Role.LEAD,
    side_effects=SideEffects.DATABASE,
    unchecked_arguments=["config"],
    quota=None,
    tool="extension-install",
    sdk={"extension_install": Shape.TOOL},
    format_message=_format_install_message,
)
async def install_extension(call: CallContext, args: InstallArguments) -> InstalledExtension:
    """Validate a bundle and store it, disabled. Changed content becomes a new, inactive version.

    `GET /api/extensions/type-defs` returns the type declarations.
    """
    services, (bundle, warnings) = call.services, bundles.read_bundle(args.manifest, args.files)
    name = bundle["manifest"]["name"]
    if args.activate:
        call.caller.require_role(Role.OPERATOR, "activate a version of an extension")
    await bundles.check_types(services, bundle)

    def build_result(tx: Transaction, row: Row, is_deduped: bool, report: AssetReport | None) -> InstalledExtension:
        record = build_extension_record(tx, services, row)
        details = {
            "manifest": bundle["manifest"],
            "content_deduped": is_deduped,
            "assets": report,
            "warnings": warnings,
        }
        return InstalledExtension(**dict(record), extension=record, **details)

    async with services.database.advisory_lock(f"extension:{name}"):
        row = await services.database.lookup(lambda tx: repository.find_extension(tx, name))
        if row is None:
            await bundles.check_loading(services, bundle, args.config or {})
            new_row = _build_new_row(call, name, args)
            write_first_assets = await assets.prepare_assets(call, name, bundle, is_enabled=False)

            def insert_extension(tx: Transaction) -> InstalledExtension:
                inserted = _add_version(tx, call, _insert_extension(tx, new_row), bundle)
                return build_result(tx, inserted, False, write_first_assets(tx))

            return await call.commit(insert_extension)
        newest = await services.database.lookup(lambda tx: repository.get_version(tx, row, row["version"]))
        is_deduped = newest["content_hash"] == bundle["content_hash"]
        version = bundle | {"version": row["version"] + (not is_deduped)}
        changes = _build_changed_settings(call, row, args.priority, args.config)
        await _check_config(call, bundle, row | changes)
        if args.activate:
            changes |= _build_activation_columns(version["version"])
        else:
            await assets.check_assets(call, bundle)
        async with _reload_extension(call, row, changes, version) as (columns, write_assets):

            def add_version(tx: Transaction) -> InstalledExtension:
                changed = _update_if_unchanged(tx, row, columns)
                changed = changed if is_deduped else _add_version(tx, call, changed, bundle)
                return build_result(tx, changed, is_deduped, write_assets(tx))

            return await call.commit(add_version)


class ChangedExtension(ExtensionResult):
    stopped: list[str] = []
    """The extension's runs, schedules, workflows and endpoints that were cancelled or disabled."""
    assets: AssetReport | None = None
    """Set if the call activated a version or switched its assets on."""


class UpdateArguments(ExtensionArguments):
    priority: Priority | None = None
    config: dict[str, Any] | None = None
    """Replaces the stored config. A redacted value that is sent back keeps the stored secret."""
    description: Description | None = None


@operation(
    "PATCH /api/extensions/{id}",
    name="update_extension",
    topic="extensions",
    access=Access.WRITE,
    role=Role.LEAD,
    unchecked_arguments=["config"],
    quota=None,
)
async def update_extension(call: CallContext, args: UpdateArguments) -> ChangedExtension:
    """Update an extension's description, config or priority. If it is enabled, the last two require the operator."""
    async with _lock_extension(call, args.id) as row:
        changes = _build_changed_settings(call, row, args.priority, args.config)
        if "config" in changes and not repository.is_active(row):
            version = await call.services.database.lookup(
                lambda tx: repository.get_version(tx, row, row["active_version"])
            )
            await _check_config(call, version, row | changes)
        return await _apply_changes(call, row, changes, args.model_dump(include={"description"}, exclude_none=True))


class EnableArguments(ExtensionArguments):
    mode: Mode = "enforce"
    """With `shadow`, its decisions are logged but not applied."""


@operation(
    "POST /api/extensions/{id}/enable",
    name="enable_extension",
    topic="extensions",
    access=Access.WRITE,
    role=Role.OPERATOR,
    argument_policy=ArgumentPolicy.UNCHECKED,
)
async def enable_extension(call: CallContext, args: EnableArguments) -> ChangedExtension:
    """Load the active version, start sending events to it, and switch on its assets."""
    async with _lock_extension(call, args.id) as row:
        return await _apply_changes(call, row, {"status": "enabled", "shadow": args.mode == "shadow"})


@operation(
    "POST /api/extensions/{id}/disable",
    name="disable_extension",
    topic="extensions",
    access=Access.WRITE,
    role=Role.OPERATOR,
    argument_policy=ArgumentPolicy.UNCHECKED,
)
async def disable_extension(call: CallContext, args: ExtensionArguments) -> ChangedExtension:
    """Disable an extension, and stop the runs, schedules, workflows and endpoints that it owns.

    This also stops the fail-closed handlers of an auto-disabled extension.
    """
    async with _lock_extension(call, args.id) as row:
        return await _apply_changes(
            call,
            row,
            {"status": "disabled", "shadow": False, "shadow_version": None, "revision": repository.generate_revision()},
        )


class ActivateArguments(ExtensionArguments):
    version: VersionNumber
    mode: Mode = "enforce"
    """With `shadow`, the version runs beside the active one, and its decisions are logged but not applied."""


@operation(
    "POST /api/extensions/{id}/activate-version",
    name="activate_extension_version",
    topic="extensions",
    access=Access.WRITE,
    role=Role.OPERATOR,
    argument_policy=ArgumentPolicy.UNCHECKED,
)
async def activate_extension_version(call: CallContext, args: ActivateArguments) -> ChangedExtension:
    """Set the active version. It is loaded first, and if loading fails the previous version keeps running.

    Activating any version ends the shadow mode of another.
    """
    async with _lock_extension(call, args.id) as row:
        await call.services.database.lookup(lambda tx: repository.get_version(tx, row, args.version))
        if args.mode == "enforce":
            return await _apply_changes(call, row, _build_activation_columns(args.version))
        if row["status"] != "enabled" or args.version == row["active_version"]:
            raise ConflictError(
                "The `mode` `shadow` requires an enabled extension, and a `version` other than its active one.",
                code="shadow_version_unavailable",
            )
        return await _apply_changes(call, row, {"shadow_version": args.version})


def _build_activation_columns(version_number: int) -> Row:
    return {"active_version": version_number, "shadow_version": None}


class ExtensionDeletion(Result):
    deleted: bool
    assets: AssetReport | None = None
    """Set if it had assets."""


@operation(
    "DELETE /api/extensions/{id}",
    name="delete_extension",
    topic="extensions",
    access=Access.WRITE,
    role=Role.LEAD,
    argument_policy=ArgumentPolicy.UNCHECKED,
)
async def delete_extension(call: CallContext, args: ExtensionArguments) -> ExtensionDeletion:
    """Delete a disabled extension, with its versions, assets, run log and state."""
    async with _lock_extension(call, args.id) as row:
        if repository.is_active(row):
            raise ConflictError(f"The operator must disable `{row['name']}` first.", code="extension_enabled")

        delete_assets = await assets.prepare_assets(call, row["name"], None, is_enabled=False)

        def delete_rows(tx: Transaction) -> ExtensionDeletion:
            tx.run(delete(kv_entries).where(kv_entries.c.namespace == AGENT_PREFIX + EXTENSION_PREFIX + row["name"]))
            tx.run(delete(extensions).where(extensions.c.id == row["id"]))
            tx.notify(SECRETS_CHANGED)
            report = delete_assets(tx)
            return ExtensionDeletion(deleted=True, assets=report if report.deleted or report.detached else None)

        return await call.commit(delete_rows)


@asynccontextmanager
async def _lock_extension(call: CallContext, id_or_name: str) -> AsyncIterator[Row]:
    database = call.services.database
    row = await database.lookup(lambda tx: repository.get_extension(tx, id_or_name))
    async with database.advisory_lock(f"extension:{row['name']}"):
        yield await database.lookup(lambda tx: repository.get_extension(tx, row["id"]))


def _build_changed_settings(call: CallContext, row: Row, priority: int | None, config: dict[str, Any] | None) -> Row:
    cipher, changes = call.services.cipher, dict[str, Any]()
    if priority not in (None, row["priority"]):
        changes["priority"] = priority
    if config is not None:
        config = config_secrets.restore_redacted_values(call.services, row, config)
        if config != cipher.decrypt(row["config"]):
            changes["config"] = cipher.encrypt(config)
    if changes and repository.is_active(row):
        call.caller.require_role(Role.OPERATOR, "change the config or priority of an enabled extension")
    return changes


async def _check_config(call: CallContext, version: Row, row: Row) -> None:
    config = config_secrets.get_trial_config(call, row)
    is_redacted = config != call.services.cipher.decrypt(row["config"])
    await bundles.check_loading(call.services, version, config, is_redacted=is_redacted)


async def _apply_changes(
    call: CallContext, row: Row, changes: Row, descriptive_columns: Row | None = None
) -> ChangedExtension:
    async with _reload_extension(call, row, changes) as (columns, write_assets):

        def update_row(tx: Transaction) -> ChangedExtension:
            changed = _update_if_unchanged(tx, row, columns | (descriptive_columns or {}))
            should_stop = "status" in columns and not service.can_call_operations(changed)
            stopped = service.stop_extension_resources(tx, call.services, row["name"]) if should_stop else []
            record = build_extension_record(tx, call.services, changed)
            return ChangedExtension(extension=record, stopped=stopped, assets=write_assets(tx))

        return await call.commit(update_row)


@asynccontextmanager
async def _reload_extension(
    call: CallContext, row: Row, changes: Row, new_version: Row | None = None
) -> AsyncIterator[tuple[Row, TransactionFunction[AssetReport | None]]]:
    """Yield the columns to commit, and the function that updates the assets.

    The new runtime is loaded before the block, and replaces the old one after it. `new_version` is not stored yet.
    """
    services, new_row = call.services, row | changes

    async def get_version(number: int) -> Row:
        if new_version and new_version["version"] == number:
            return new_version
        return await services.database.lookup(lambda tx: repository.get_version(tx, row, number))

    version = await get_version(new_row["active_version"])
    is_enabled = new_row["status"] == "enabled" and not new_row["shadow"]
    write_assets: TransactionFunction[AssetReport | None] = lambda tx: None  # noqa: E731
    if "active_version" in changes or ("status" in changes and is_enabled):
        write_assets = await assets.prepare_assets(call, row["name"], version, is_enabled=is_enabled)
    if not changes or not repository.is_active(new_row):
        yield changes, write_assets
        await services.extension_registry.reloader.refresh(force=True)
        return
    config, revision = services.cipher.decrypt(new_row["config"]), repository.generate_revision()
    if new_row["shadow_version"]:
        registrations = await bundles.check_loading(services, await get_version(new_row["shadow_version"]), config)
        changes = changes | {"shadow_handlers": [registration.model_dump() for registration in registrations]}
    runtime = ExtensionRuntime(services, version, config)
    async with services.extension_registry.stage_runtime(revision, runtime):
        try:
            await runtime.load_module()
        except LoadError as error:
            await _record_failed_load(
                call, row, LoadedExtension(row["id"], row["name"], version["version"], runtime), error
            )
            raise bundles.build_validation_error(error.diagnostics) from None
        handlers = [registration.model_dump() for registration in runtime.registrations]
        reset_columns = {"consecutive_failures": 0, "last_error": None, "status": "enabled"}
        columns = changes | (reset_columns if new_row["status"] == "enabled" else {})
        yield columns | {"handlers": handlers, "revision": revision}, write_assets


async def _record_failed_load(call: CallContext, row: Row, extension: LoadedExtension, error: LoadError) -> None:
    if call.defers_commit:  # A failed apply changes nothing.
        return
    services = call.services
    services.extension_run_log.record_run(extension, HookEvent("load", {}), HandlerOutcome("load-error", str(error)))
    if not repository.is_active(row):
        message = services.redactor.redact_text(str(error))
        await services.database.write(
            lambda tx: repository.update_extension(tx, row["id"], status="error", last_error=message)
        )


def _update_if_unchanged(tx: Transaction, row: Row, columns: Row) -> Row:
    tx.acquire_lock(f"extension:{row['name']}")
    if any(repository.get_extension(tx, row["id"])[name] != row[name] for name in ("revision", "version")):
        raise ConflictError(f"`{row['name']}` was changed concurrently. Read it again, and retry.")
    if "config" in columns:
        tx.notify(SECRETS_CHANGED)
    if columns.get("status") == "enabled":
        service.ensure_extension_agent(tx, row["name"])
    return repository.update_extension(tx, row["id"], **columns)


def _build_new_row(call: CallContext, name: str, args: InstallArguments) -> Row:
    return {
        "id": str(uuid4()),
        "name": name,
        "description": "",
        "version": 0,
        "active_version": 1,
        "status": "disabled",
        "shadow": False,
        "priority": _DEFAULT_PRIORITY if args.priority is None else args.priority,
        "config": call.services.cipher.encrypt(args.config or {}),
        "handlers": [],
        "revision": repository.generate_revision(),
        "consecutive_failures": 0,
        "created_by_agent_id": call.caller.agent_id,
        "created_at": clock.now(),
        "updated_at": clock.now(),
    }


def _insert_extension(tx: Transaction, row: Row) -> Row:
    tx.acquire_lock("extensions")
    if repository.find_extension(tx, row["name"]):
        raise ConflictError(f"`{row['name']}` was installed concurrently. Retry.")
    if tx.count_rows(extensions) >= MAX_EXTENSIONS:
        raise ConflictError(
            f"A swarm holds at most {MAX_EXTENSIONS} extensions. Delete one first.", code="too_many_extensions"
        )
    tx.notify(SECRETS_CHANGED)
    return tx.one(insert(extensions).returning(extensions), **row)


def _add_version(tx: Transaction, call: CallContext, row: Row, bundle: Row) -> Row:
    description = bundle["manifest"]["description"]
    row = repository.update_extension(tx, row["id"], version=row["version"] + 1, description=description)
    author = {"changed_by_agent_id": call.caller.agent_id, "changed_at": clock.now()}
    tx.run(insert(extension_versions), extension_id=row["id"], version=row["version"], **bundle, **author)
    return row
