"""The types of each app's rows and queries, for TypeScript and Python scripts."""

import re
from collections.abc import Iterator
from pathlib import Path

from sqlalchemy import select

from swarmlet.core.identity import Caller
from swarmlet.core.schemas import Schema
from swarmlet.core.services import Services
from swarmlet.core.type_model import NO_FIELDS, NUMBER, build_intersection, build_object, build_union
from swarmlet.core.type_sources import Narrowing, Stub, StubWriters, TypeFragment, TypeSource
from swarmlet.storage.database import Transaction
from swarmlet.swarm.apps import repository
from swarmlet.swarm.apps.models import AppColumn, AppModel, AppQuery, Layout
from swarmlet.swarm.apps.tables import apps

_MODEL_METHODS = (
    *("app_listRows", "app_createRow", "app_createRows", "app_getRow", "app_updateRow"),
    *("app_rows_list", "app_row_create", "app_rows_create", "app_row_get", "app_row_patch"),
)
_SELECT_REVISIONS = select(apps.c.id, apps.c.revision).order_by(apps.c.id)


def _list_app_revisions(tx: Transaction, caller: Caller) -> list[TypeFragment]:
    return [TypeFragment(app["id"], app["id"], app["revision"]) for app in tx.all(_SELECT_REVISIONS)]


def _build_interfaces(tx: Transaction, fragment: TypeFragment) -> dict[str, Schema]:
    if (app := repository.find_app(tx, fragment.id)) is None:
        return {}
    layout = repository.parse_layout(app["layout"])
    models = {name: _build_model_type(model) for name, model in layout.models.items()}
    queries = {name: _build_query_type(fragment.id, query, layout) for name, query in layout.queries.items()}
    app_type = build_object({"models": build_object(models), "queries": build_object(queries)})
    return {"SwarmApps": build_object({fragment.id: app_type | {"description": app["name"]}})}


async def _build_stub(services: Services, fragment: TypeFragment, _selection: object) -> Stub:
    app = await services.database.read(lambda tx: repository.find_app(tx, fragment.id))
    return Stub(list(_build_narrowings(fragment.id, repository.parse_layout(app["layout"]))) if app else ())


def _build_narrowings(app_id: str, layout: Layout) -> Iterator[Narrowing]:
    # The escape is reversible, so that two apps never get the same type name.
    escaped_id = re.sub(r"[^A-Za-z0-9]", lambda match: f"_{ord(match[0]):x}", app_id)
    for name, model in layout.models.items():
        row = {"$ref": (title := f"Row_{escaped_id}__{name}")}
        fields: dict[str, Schema] = {"row": row, "rows": {"type": "array", "items": row}}
        definitions = {title: _build_row_type(model)}
        yield Narrowing(_MODEL_METHODS, {"appId": app_id, "model": name}, fields, definitions)
        for query_name, query in layout.queries.items():
            if query.model == name:
                yield Narrowing(["app_query"], {"appId": app_id, "query": query_name}, fields, definitions)


def _build_row_type(model: AppModel) -> Schema:
    fields = {name: _build_column_type(column) for name, column in model.readable_columns.items()}
    return build_object(fields, (name for name, column in model.readable_columns.items() if column.required))


def _build_model_type(model: AppModel) -> Schema:
    values = {
        name: build_union([_build_column_type(column), *([] if column.required else [{"type": "null"}])])
        for name, column in model.visible_columns.items()
    }
    required = [name for name, column in model.visible_columns.items() if column.required and column.default is None]
    return build_object({"row": _build_row_type(model), "input": build_object(values, required)})


def _build_query_type(app_id: str, query: AppQuery, layout: Layout) -> Schema:
    params: dict[str, Schema] = {}
    for column, name in query.params_by_column.items():
        # A parameter that filters several columns must match all of their types.
        column_type = _build_column_type(layout.models[query.model].readable_columns[column])
        params[name] = build_intersection([params.get(name, {}), column_type])
    arguments = build_object({"params": build_object(params)}) if params else build_object({"params": NO_FIELDS}, ())
    row = {"$ref": f'SwarmApps["{app_id}"]["models"]["{query.model}"]["row"]'}
    return build_object({"row": row, "input": arguments})


def _build_column_type(column: AppColumn) -> Schema:
    if column.enum:
        return {"enum": column.enum}
    return NUMBER if column.kind == "number" else {"type": "string" if column.kind == "date" else column.kind}


def _emit_model_signature(argument_type: str, result_type: str) -> str:
    parameter = f"args: AppModelArgs<A, M> & {argument_type}"
    return f"<A extends string, M extends string>({parameter}): Promise<SdkResponse<{result_type}>>"


_ROW_RESULT = "{ row: AppRow<A, M> }"
_SIGNATURES = {
    "app_query": (
        "<A extends string, Q extends string>("
        'args: { appId: A; query: AppPartName<A, "queries", Q>; offset?: number } & AppPart<A, "queries", Q>["input"]'
        '): Promise<SdkResponse<{ rows: AppPart<A, "queries", Q>["row"][]; count: number; hasMore: boolean; '
        "success: boolean; message: string } & AppIssues>>"
    ),
    "app_listRows": _emit_model_signature(
        "{ filter?: Partial<AppRow<A, M>>; sort?: AppSort<AppRow<A, M>>; limit?: number; offset?: number }",
        "{ rows: AppRow<A, M>[]; total: number }",
    ),
    "app_createRow": _emit_model_signature("{ values: AppValues<A, M> }", f"{_ROW_RESULT} & AppIssues"),
    "app_createRows": _emit_model_signature(
        "{ rows: { values: AppValues<A, M> }[] }", "{ rows: AppRow<A, M>[] } & AppIssues"
    ),
    "app_getRow": _emit_model_signature("AppRowId", _ROW_RESULT),
    "app_updateRow": _emit_model_signature(
        "AppRowId & { values: Partial<AppValues<A, M>> }", f"{_ROW_RESULT} & AppIssues"
    ),
    "app_deleteRow": _emit_model_signature("AppRowId", "{ deleted: boolean; ok: boolean }"),
    "app_rows_list": _emit_model_signature(
        "{ equals?: Partial<AppRow<A, M>>; sort?: AppSort<AppRow<A, M>>; limit?: number; offset?: number }",
        "{ rows: AppRow<A, M>[]; total: number }",
    ),
    "app_rows_create": _emit_model_signature("{ rows: AppValues<A, M>[] }", "{ rows: AppRow<A, M>[] } & AppIssues"),
    "app_rows_delete": _emit_model_signature(
        "{ equals: Partial<AppRow<A, M>>; limit?: number }", "{ deleted: number; hasMore: boolean }"
    ),
}
_SIGNATURES |= {
    f"app_row_{verb}": _SIGNATURES[f"app_{method}Row"]
    for verb, method in {"create": "create", "get": "get", "patch": "update", "delete": "delete"}.items()
}

app_types = TypeSource(
    topic="apps",
    trigger=re.compile(r"app_|AppRow|AppValues|SwarmApps"),
    channel=repository.APPS_CHANNEL,
    list_fragments=_list_app_revisions,
    write_declarations=_build_interfaces,
    python=StubWriters(_build_stub, _build_stub),
    signatures=_SIGNATURES,
    common_declarations=Path(__file__).with_name("apps.d.ts").read_text(encoding="utf-8"),
)
