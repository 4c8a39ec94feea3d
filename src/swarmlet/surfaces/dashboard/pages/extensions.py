"""Extensions: run log, source, versions, config and backtest."""

import asyncio
from typing import Any

import orjson

from swarmlet.apply.layout import format_yaml
from swarmlet.core.errors import NotFoundError
from swarmlet.extensions.operations.backtest import backtest_extension
from swarmlet.extensions.operations.lifecycle import (
    activate_extension_version,
    delete_extension,
    disable_extension,
    enable_extension,
    update_extension,
)
from swarmlet.extensions.operations.queries import (
    get_extension,
    get_extension_config_schema,
    list_extension_runs,
    list_extension_versions,
    list_extensions,
)
from swarmlet.extensions.run_log import MAX_STORED_RUNS
from swarmlet.extensions.runtime import detect_language
from swarmlet.surfaces.dashboard.forms import build_form_fields, parse_form_value
from swarmlet.surfaces.dashboard.request import DashboardRequest, Routes
from swarmlet.surfaces.dashboard.response import DashboardResponse
from swarmlet.surfaces.dashboard.widgets import compute_diff

_EXTENSION_PATH = "/settings/extensions/{id}"

routes = Routes()
routes.register_action(f"POST {_EXTENSION_PATH}/enable", enable_extension, "The extension is enabled.")
routes.register_action(
    f"POST {_EXTENSION_PATH}/versions/{{version}}/activate", activate_extension_version, "That version is now active."
)


@routes.register_view(f"POST {_EXTENSION_PATH}/shadow")
async def start_shadow_mode(request: DashboardRequest) -> DashboardResponse:
    result = await request.call_operation(enable_extension, **request.path_params, mode="shadow")
    return _report_stopped(request, "Its decisions are now logged, and not applied.", result)


@routes.register_view(f"POST {_EXTENSION_PATH}/disable")
async def stop_extension(request: DashboardRequest) -> DashboardResponse:
    return _report_stopped(
        request, "The extension is disabled.", await request.call_operation(disable_extension, **request.path_params)
    )


def _report_stopped(request: DashboardRequest, message: str, result: dict[str, Any]) -> DashboardResponse:
    if stopped := result.get("stopped"):
        return request.render_dialog("stopped.html", message=message, stopped=stopped)
    return request.render_toast(message)


async def _fetch_extension(request: DashboardRequest) -> dict[str, Any]:
    extension: dict[str, Any] = (await request.call_operation(get_extension, id=request.path_params["id"]))["extension"]
    return extension


async def _fetch_versions(request: DashboardRequest) -> tuple[list[dict[str, Any]], dict[int, str]]:
    versions = (await request.call_operation(list_extension_versions, id=request.path_params["id"]))["versions"]
    return versions, {entry["version"]: _join_files(entry) for entry in versions}


def _join_files(version: dict[str, Any]) -> str:
    """Return a lone hooks file as it is. With other assets, the manifest comes first, and each file has a heading."""
    manifest, files = orjson.loads(version["manifestJson"]), orjson.loads(version["filesJson"])
    if not any(value for name, value in manifest["assets"].items() if name != "hooks"):
        return "\n".join(files.values())
    return "\n".join(f"==> {path} <==\n{text}" for path, text in ({"manifest": format_yaml(manifest)} | files).items())


@routes.register_view("GET /settings")
async def redirect_to_extensions(request: DashboardRequest) -> DashboardResponse:
    return request.redirect_to("/settings/extensions")


@routes.register_view("GET /settings/extensions")
async def show_extensions(request: DashboardRequest) -> DashboardResponse:
    extensions = (await request.call_operation(list_extensions))["extensions"]
    return await request.render_page("extensions.html", extensions=request.paginate(extensions), total=len(extensions))


@routes.register_view(f"GET {_EXTENSION_PATH}")
async def show_run_log(request: DashboardRequest) -> DashboardResponse:
    runs = (await request.call_operation(list_extension_runs, id=request.path_params["id"], limit=MAX_STORED_RUNS))[
        "runs"
    ]
    runs = [run for run in runs if request.query.get("action") in (None, run["action"])]
    extension = await _fetch_extension(request)
    return await request.render_page(
        "extension_log.html", extension=extension, runs=request.paginate(runs), total=len(runs)
    )


@routes.register_view(f"GET {_EXTENSION_PATH}/source")
async def show_source(request: DashboardRequest) -> DashboardResponse:
    extension, (versions, sources) = await _fetch_extension(request), await _fetch_versions(request)
    version = request.get_query_integer("version", extension["activeVersion"])
    text = _get_version_source(sources, version)
    manifest = next(orjson.loads(entry["manifestJson"]) for entry in versions if entry["version"] == version)
    language = detect_language(manifest["assets"].get("hooks") or "")
    return await request.render_page(
        "extension_source.html", extension=extension, version=version, source=text, language=language
    )


@routes.register_view(f"GET {_EXTENSION_PATH}/versions")
async def show_versions(request: DashboardRequest) -> DashboardResponse:
    extension, (versions, sources) = await _fetch_extension(request), await _fetch_versions(request)
    new, active = request.get_query_integer("version", extension["version"]), extension["activeVersion"]
    default_old = new - 1 if new == active else active
    old = request.get_query_integer("against", default_old) if default_old or "against" in request.query else None
    return await request.render_page(
        "extension_versions.html",
        extension=extension,
        versions=request.paginate(versions),
        total=len(versions),
        old=old,
        new=new,
        lines=await asyncio.to_thread(
            compute_diff, _get_version_source(sources, old) if old else "", _get_version_source(sources, new)
        ),
    )


def _get_version_source(sources: dict[int, str], version: int) -> str:
    if version not in sources:
        raise NotFoundError(f"This extension has no version {version}.")
    return sources[version]


@routes.register_view(f"GET {_EXTENSION_PATH}/config")
async def show_config(request: DashboardRequest) -> DashboardResponse:
    extension, schema_response = (
        await _fetch_extension(request),
        await request.try_operation(get_extension_config_schema, request.path_params),
    )
    current = _get_editable_values(extension)
    fields = build_form_fields(schema_response.body.get("configJsonSchema"), "Config", current["config"])
    schema_error = schema_response.error and schema_response.message
    return await request.render_page(
        "extension_config.html", extension=extension, current=current, fields=fields, problem=schema_error
    )


def _get_editable_values(extension: dict[str, Any]) -> dict[str, Any]:
    return {"config": orjson.loads(extension["configJson"]), "priority": extension["priority"]}


@routes.register_view(f"POST {_EXTENSION_PATH}/config")
async def save_config(request: DashboardRequest) -> DashboardResponse:
    if conflict := request.check_revision(_get_editable_values(await _fetch_extension(request))):
        return conflict
    await request.call_operation(
        update_extension,
        **request.path_params,
        **request.get_form_fields("priority"),
        config=parse_form_value(request.form, {}),
    )
    return request.render_toast("The config is saved.")


@routes.register_view(f"GET {_EXTENSION_PATH}/backtest")
async def show_backtest_form(request: DashboardRequest) -> DashboardResponse:
    return await request.render_page("extension_backtest.html", extension=await _fetch_extension(request))


@routes.register_view(f"POST {_EXTENSION_PATH}/backtest")
async def submit_backtest(request: DashboardRequest) -> DashboardResponse:
    backtest = await request.call_operation(
        backtest_extension, **request.path_params, **request.get_form_fields("version", "limit")
    )
    return request.render_fragment("backtest.html", backtest=backtest)


@routes.register_view(f"POST {_EXTENSION_PATH}/delete")
async def remove_extension(request: DashboardRequest) -> DashboardResponse:
    await request.call_operation(delete_extension, **request.path_params)
    return request.redirect_to("/settings/extensions")
