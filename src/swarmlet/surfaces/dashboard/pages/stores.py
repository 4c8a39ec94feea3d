"""Memories, key-value entries and files."""

from pathlib import PurePosixPath

from swarmlet.scripts.files.operations import list_files, read_file
from swarmlet.scripts.files.paths import DRIVE_ROOT
from swarmlet.surfaces.dashboard.request import DashboardRequest, OperationFailedError, Routes
from swarmlet.surfaces.dashboard.response import DashboardResponse
from swarmlet.swarm.kv.operations import list_entries, list_namespaces
from swarmlet.swarm.kv.tables import PRIVATE_PREFIXES
from swarmlet.swarm.memory.operations import delete_memory, list_memories, search_memories

routes = Routes()
routes.register_action("POST /memory/{id}/delete", delete_memory, "The memory is deleted.")


@routes.register_view("GET /memory")
async def show_memories(request: DashboardRequest) -> DashboardResponse:
    if search := request.query.get("search", "").strip():
        result = (await request.call_operation(search_memories, query=search, limit=request.page_size))["results"]
        return await request.render_page("memory.html", memories=result, total=len(result))
    return await request.render_page("memory.html", **await request.call_operation(list_memories, **request.pagination))


@routes.register_view("GET /kv")
async def show_kv_entries(request: DashboardRequest) -> DashboardResponse:
    if namespace := request.query.get("namespace"):
        result = await request.call_operation(
            list_entries, **request.get_query_fields("namespace", "prefix"), **request.pagination
        )
        # Reading a private namespace writes an audit entry, which would make a live page refresh in a loop.
        return await request.render_page(
            "kv_entries.html", **result, is_static=namespace.startswith(tuple(PRIVATE_PREFIXES))
        )
    result = await request.call_operation(list_namespaces, limit=request.page_size + 1, offset=request.offset)
    namespaces = list(result["namespaces"].items())
    return await request.render_page(
        "kv.html", namespaces=namespaces[: request.page_size], more=len(namespaces) > request.page_size
    )


@routes.register_view("GET /files")
async def show_files(request: DashboardRequest) -> DashboardResponse:
    path, owner = PurePosixPath(request.query.get("path", DRIVE_ROOT)), request.query.get("as")
    path_chain = [*reversed(path.parents[:-1]), path]
    response = await request.try_operation(list_files, {"path": str(path)}, acting_as=owner)
    if response.body.get("code") == "ENOTDIR":
        content = await request.call_operation(read_file, acting_as=owner, path=str(path), exact=True)
        return await request.render_page(
            "files.html", path_chain=path_chain, content=content, is_file=True, is_static=True
        )
    if response.error:
        raise OperationFailedError(response)
    entries = sorted(response.body["entries"], key=lambda entry: not entry["isDirectory"])
    return await request.render_page(
        "files.html", path_chain=path_chain, entries=request.paginate(entries), total=len(entries)
    )
