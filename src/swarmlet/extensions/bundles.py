"""Validates a bundle before it is stored."""

import hashlib
from contextlib import aclosing
from typing import Annotated, Any

import orjson
from pydantic import Field

from swarmlet.core.errors import InvalidError
from swarmlet.core.models import Arguments
from swarmlet.core.services import Services
from swarmlet.core.yaml_parser import parse_yaml
from swarmlet.extensions import repository
from swarmlet.extensions.declarations import build_python_target, build_typescript_target
from swarmlet.extensions.manifest import parse_manifest
from swarmlet.extensions.runtime import ExtensionRuntime, LoadError, Registration, detect_language
from swarmlet.storage.statements import Row

_MAX_SOURCE_LENGTH = 1_000_000


class BundleArguments(Arguments):
    manifest: dict[str, Any] | Annotated[str, Field(max_length=100_000)]
    """`{name, description, version, runtime: "api", assets: {hooks: "hooks.ts"}}`, or YAML. A `.py` file is Python."""
    files: dict[str, str]
    """The text of each file that `assets` names, keyed by its path."""
    config: dict[str, Any] | None = None
    """Validated against the `config` schema that the hooks file exports."""


def build_validation_error(diagnostics: list[str]) -> InvalidError:
    code, details = "extension_validation_failed", "\n".join(diagnostics)
    message = f"The extension is not valid.\n{details}"
    return InvalidError(message, code=code, error=code, diagnostics=diagnostics, details=details)


def read_bundle(manifest: dict[str, Any] | str, files: dict[str, str]) -> tuple[Row, list[str]]:
    """Validate the bundle. Return the columns of its `extension_versions` row, and warnings about ignored parts."""
    try:
        parsed = parse_manifest(parse_yaml(manifest.encode()) if isinstance(manifest, str) else manifest)
    except InvalidError as error:
        raise build_validation_error([f"manifest: {error.message.removeprefix('Invalid arguments. ')}"]) from None
    try:
        selected_files = parsed.select_files(files)
    except InvalidError as error:
        raise build_validation_error([f"files: {error.message}"]) from None
    # Other files may belong to the unsupported assets that the warnings name.
    if not (warnings := parsed.list_warnings(files)) and (other_paths := sorted(files.keys() - selected_files.keys())):
        raise build_validation_error([f"files: `assets` does not name `{other_paths[0][:256]}`."])
    for path, text in selected_files.items():
        if len(text) > _MAX_SOURCE_LENGTH:
            raise build_validation_error([f"{path}: exceeds the limit of {_MAX_SOURCE_LENGTH:,} characters."])
    bundle = {"manifest": parsed.to_dict(), "files": selected_files}
    content_hash = hashlib.sha256(orjson.dumps(bundle, option=orjson.OPT_SORT_KEYS)).hexdigest()
    return bundle | {"content_hash": content_hash}, warnings


async def check_types(services: Services, bundle: Row) -> None:
    checker, source, path = services.type_checker, repository.get_source(bundle), repository.get_hooks_path(bundle)
    if not path:
        return
    try:
        if detect_language(path) == "python":
            await checker.check_python(source, target=build_python_target(services.registry, path))
        else:
            await checker.check_typescript(source, target=build_typescript_target(services.registry, path))
    except InvalidError as error:
        raise build_validation_error(error.details.get("diagnostics", [error.message])) from None


async def check_loading(
    services: Services, bundle: Row, config: Any, *, is_redacted: bool = False
) -> list[Registration]:
    """Load the bundle, and return its handlers.

    With `is_redacted`, config errors are ignored: the real config is validated on enabling.
    """
    async with aclosing(ExtensionRuntime(services, bundle, config)) as runtime:
        try:
            await runtime.load_module()
        except LoadError as error:
            if not (is_redacted and error.is_config_error):
                raise build_validation_error(error.diagnostics) from None
        return runtime.registrations
