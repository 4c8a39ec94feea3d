"""Saved scripts. An agent's private script is saved and run as that agent, with its permissions."""

import asyncio
from dataclasses import replace
from typing import Any

import orjson

from swarmlet.core.errors import ConflictError
from swarmlet.core.responses import OperationResponse
from swarmlet.durable.operations import launch_run
from swarmlet.scripts.operations.catalog import (
    delete_script,
    get_script,
    list_script_versions,
    list_scripts,
    roll_back_script,
    search_scripts,
    upsert_script,
)
from swarmlet.scripts.operations.runs import get_script_run, list_script_runs, run_script
from swarmlet.surfaces.dashboard.formatters import format_run_error
from swarmlet.surfaces.dashboard.forms import build_form_fields, parse_form_value
from swarmlet.surfaces.dashboard.renderer import build_url
from swarmlet.surfaces.dashboard.request import DashboardRequest, OperationFailedError, Routes
from swarmlet.surfaces.dashboard.response import DashboardResponse
from swarmlet.surfaces.dashboard.widgets import compute_diff

_MAX_SEMANTIC_MATCHES = 10
_SOURCE_TEMPLATES = {
    "typescript": """import type { ScriptContext } from "swarm-sdk";
import { z } from "zod";

export const argsSchema = z.object({ limit: z.number().int().default(5) });

export default async function (args: z.infer<typeof argsSchema>, ctx: ScriptContext) {
  const { tasks } = (await ctx.swarm.task_list({ limit: args.limit })).data;
  return tasks.map((task) => task.status);
}
""",
    "python": """async def main(args, ctx):
    return {"args": args}
""",
}

routes = Routes()


async def fetch_script(request: DashboardRequest) -> dict[str, Any]:
    script: dict[str, Any] = (await request.call_operation(get_script, name=request.path_params["id"]))["script"]
    return script


def _build_owner_arguments(script: dict[str, Any]) -> dict[str, Any]:
    return {"acting_as": script["scopeId"], "name": script["name"], "scope": script["scope"]}


@routes.register_view("GET /scripts")
async def show_scripts(request: DashboardRequest) -> DashboardResponse:
    result = await request.call_operation(
        list_scripts, **request.get_query_fields("scope", "search"), **request.pagination
    )
    scripts, search = result["scripts"], request.query.get("search", "").strip()
    # If the text search has few matches, append semantic matches among global scripts.
    if search and result["total"] < request.page_size - _MAX_SEMANTIC_MATCHES and request.query.get("scope") != "agent":
        global_names = {script["name"] for script in scripts if script["scope"] == "global"}
        for match in (
            await request.call_operation(search_scripts, query=search, scope="global", limit=_MAX_SEMANTIC_MATCHES)
        )["results"]:
            if match["name"] not in global_names:
                scripts.append((await request.call_operation(get_script, name=match["name"], scope="global"))["script"])
    return await request.render_page("scripts.html", scripts=scripts, total=result["total"])


@routes.register_view("GET /scripts/new")
async def show_new_form(request: DashboardRequest) -> DashboardResponse:
    language = "python" if request.query.get("language") == "python" else "typescript"
    return await request.render_page("script_new.html", language=language, source=_SOURCE_TEMPLATES[language])


@routes.register_view("POST /scripts")
async def add_script(request: DashboardRequest) -> DashboardResponse:
    fields = {"scope": "global", **request.get_form_fields("name", "description", "language", "source")}
    existing = await request.try_operation(get_script, {"name": fields.get("name"), "scope": "global"})
    if existing.success:
        raise ConflictError(f"A global script named `{fields['name']}` already exists. Open it to change it.")
    response = await request.try_operation(upsert_script, fields)
    if response.error:
        return _render_type_errors(request, response)
    script = await request.call_operation(get_script, name=fields["name"], scope="global")
    return request.redirect_to(build_url("/scripts", script["script"]["id"]))


@routes.register_view("POST /scripts/check")
async def check_source(request: DashboardRequest) -> DashboardResponse:
    """Return the diagnostics of a dry-run save, which the editor displays."""
    fields = {"name": "draft", "scope": "agent" if request.query.get("as") else "global"}
    fields |= request.get_form_fields("source", "language")
    response = await request.try_operation(upsert_script, fields, acting_as=request.query.get("as"), is_dry_run=True)
    return DashboardResponse(
        orjson.dumps(response.body.get("structured", [])), headers={"content-type": "application/json"}
    )


@routes.register_view("GET /scripts/{id}")
async def show_script(request: DashboardRequest) -> DashboardResponse:
    script = await fetch_script(request)
    return await request.render_page(
        "script.html", script=script, fields=build_form_fields(script["argsJsonSchema"], "Arguments")
    )


@routes.register_view("POST /scripts/{id}")
async def save_source(request: DashboardRequest) -> DashboardResponse:
    script = await fetch_script(request)
    if request.form.get("base") != str(script["version"]):
        message = (
            f"Not saved: version {script['version']} was saved after you opened this page. Save again to replace it."
        )
        return replace(
            request.render_fragment("saved.html", message=message, version=script["version"], status=409), status=409
        )
    fields = {name: script[name] for name in ("name", "scope", "language")} | request.get_form_fields("source")
    if "keepDescription" not in request.form:
        fields["description"] = request.form.get("description", "")
    response = await request.try_operation(upsert_script, fields, acting_as=script["scopeId"])
    if response.error:
        return _render_type_errors(request, response)
    version = response.body["version"]
    message = f"Saved as version {version}."
    if names := ", ".join(broken["name"] for broken in response.body.get("brokenScripts", [])):
        warning = f"These scripts import it and now fail their type check: {names}."
        return request.render_fragment("saved.html", message=message, warning=warning, version=version)
    return request.render_toast(message, "saved.html", version=version)


def _render_type_errors(request: DashboardRequest, response: OperationResponse) -> DashboardResponse:
    if not (problems := response.body.get("structured")):
        raise OperationFailedError(response)
    return replace(request.render_fragment("problems.html", problems=problems), status=response.status)


@routes.register_view("POST /scripts/{id}/run")
async def submit_run(request: DashboardRequest) -> DashboardResponse:
    script = await fetch_script(request)
    if request.form.get("base") not in (None, str(script["version"])):
        raise ConflictError(f"Not run: this script is now at version {script['version']}. Reload the page to see it.")
    arguments = _build_owner_arguments(script) | {"args": parse_form_value(request.form)}
    arguments["acting_as"] = arguments["acting_as"] or request.form.get("as")
    if request.form.get("how") == "durable":
        return request.redirect_to(build_url("/runs", (await request.call_operation(launch_run, **arguments))["id"]))
    result = await request.call_operation(run_script, **arguments, dryRun=request.form.get("how") == "dry")
    failed_run = (
        result.get("error") and (await request.call_operation(get_script_run, id=result["runId"], limit=0))["run"]
    )
    return request.render_fragment("outcome.html", result=result, error=failed_run and format_run_error(failed_run))


@routes.register_view("GET /scripts/{id}/versions")
async def show_versions(request: DashboardRequest) -> DashboardResponse:
    script = await fetch_script(request)
    new = request.get_query_integer("version", script["version"])
    old = request.get_query_integer("against", new - 1) if new > 1 or "against" in request.query else None

    async def fetch_source(version: int | None) -> str:
        return (
            str((await request.call_operation(get_script, name=script["id"], version=version))["script"]["source"])
            if version
            else ""
        )

    version_page = await request.call_operation(list_script_versions, name=script["id"], **request.pagination)
    lines = await asyncio.to_thread(compute_diff, await fetch_source(old), await fetch_source(new))
    return await request.render_page(
        "script_versions.html", script=script, **version_page, old=old, new=new, lines=lines
    )


@routes.register_view("POST /scripts/{id}/versions/{version}/restore")
async def restore_version(request: DashboardRequest) -> DashboardResponse:
    await request.call_operation(
        roll_back_script, **_build_owner_arguments(await fetch_script(request)), version=request.path_params["version"]
    )
    return request.redirect_to(build_url("/scripts", request.path_params["id"], "versions"))


@routes.register_view("GET /scripts/{id}/runs")
async def show_runs(request: DashboardRequest) -> DashboardResponse:
    script = await fetch_script(request)
    result = await request.call_operation(list_script_runs, scriptId=script["id"], **request.pagination)
    return await request.render_page("script_runs.html", script=script, **result)


@routes.register_view("POST /scripts/{id}/delete")
async def remove_script(request: DashboardRequest) -> DashboardResponse:
    script = await fetch_script(request)
    try:
        await request.call_operation(
            delete_script, **_build_owner_arguments(script), **request.get_form_fields("force")
        )
    except OperationFailedError as error:
        if uses := error.response.body.get("usedBy"):
            return request.render_dialog("script_in_use.html", script=script, uses=uses)
        raise
    return request.redirect_to("/scripts")
