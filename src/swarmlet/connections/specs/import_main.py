"""The process that imports a spec. It is separate from the server because a spec may be very large or malicious."""

import gc
import os
from collections.abc import Iterator, Sequence
from typing import Any

import orjson

from swarmlet.connections.specs import parser
from swarmlet.connections.specs.document import Node, SpecDocument, get_dict, get_schema_types
from swarmlet.connections.specs.models import CatalogTypes, ImportReport, OperationPlan, SpecError, TypeDeclaration
from swarmlet.connections.specs.names import PreviousNames, assign_method_names
from swarmlet.connections.specs.openapi import OpenApiImporter
from swarmlet.connections.specs.schema_converter import SchemaConverter
from swarmlet.core.subprocess_main import serve_requests


def _import_tools(
    tools: list[Node], converter: SchemaConverter, warnings: list[str]
) -> Iterator[tuple[OperationPlan, TypeDeclaration]]:
    """Yield each callable tool, and append a line to `warnings` for each other one."""
    for name, tool in {tool["name"]: tool for tool in tools}.items():
        input_types = get_schema_types(get_dict(tool.get("inputSchema")))
        if input_types and "object" not in input_types:
            warnings.append(f"The tool `{name}` was skipped because its `inputSchema` does not describe an object.")
        else:
            yield _import_tool(tool, converter)


def _import_tool(tool: Node, converter: SchemaConverter) -> tuple[OperationPlan, TypeDeclaration]:
    input_document = SpecDocument(get_dict(tool.get("inputSchema")))
    output_document = SpecDocument(get_dict(tool.get("outputSchema")))
    plan: OperationPlan = {
        "key": tool["name"],
        "given_name": tool["name"],
        "reads": get_dict(tool.get("annotations")).get("readOnlyHint") is True,
        "arguments": input_document.build_shape(input_document.root),
    }
    arguments = converter.convert_schema(input_document, input_document.root, is_input=True)
    result = converter.convert_schema(output_document, output_document.root, is_input=False)
    return plan, converter.declare_method("ScriptMcpMethod", arguments, result, tool.get("description"))


MAX_OPERATIONS = 20_000
_MAX_REPORT_LINES = 50


def build_catalog(
    content: bytes, kind: str, previous_names: PreviousNames, spec_url: str | None = None, supplied: Sequence[str] = ()
) -> tuple[ImportReport, dict[str, OperationPlan], CatalogTypes]:
    """Return the import report, and the plans and types by method name. Raises SpecError."""
    value, converter, unresolved = parser.parse_spec(content), SchemaConverter(), {}
    report: ImportReport = {"server": None, "unmapped": [], "warnings": []}
    if kind == "mcp":
        report["warnings"] = list(dict.fromkeys(value["warnings"]))
        operations = list(_import_tools(value["tools"], converter, report["warnings"]))
    else:
        spec = OpenApiImporter(SpecDocument(get_dict(value)), converter, spec_url, supplied)
        operations = list(spec.import_operations())
        report = spec.report
        unresolved = spec.document.unresolved_references
        if not operations:
            raise SpecError(
                " ".join(["The spec has no operation that can be called.", *report["unmapped"][:3]]),
                code="no_operations",
            )
    if len(operations) > MAX_OPERATIONS:
        raise SpecError(f"The spec exceeds the limit of {MAX_OPERATIONS:,} operations.")
    operations_by_name = dict(
        zip(assign_method_names([plan for plan, _ in operations], previous_names), operations, strict=True)
    )
    methods = {name: declaration for name, (_, declaration) in operations_by_name.items()}
    types: CatalogTypes = {"operations": methods, "named": converter.declare_named_types()}
    report["warnings"] += [f"`{ref}` is not defined in this file, so its type is `any`." for ref in unresolved]
    report["unmapped"] = _truncate_lines(report["unmapped"])
    report["warnings"] = _truncate_lines(report["warnings"])
    return report, {name: plan for name, (plan, _) in operations_by_name.items()}, types


def _truncate_lines(lines: list[str]) -> list[str]:
    omitted_count = len(lines) - _MAX_REPORT_LINES
    return [line[:300] for line in lines[:_MAX_REPORT_LINES]] + (
        [f"And {omitted_count} more."] if omitted_count > 0 else []
    )


def _handle_request(frame: bytes) -> bytes:
    """Both frames are JSON lines, so that the server can store the plans and types without parsing them."""
    options, _, content = frame.partition(b"\n")
    lines: list[Any]
    try:
        report, plans, types = build_catalog(content, **orjson.loads(options))
        lines = [{**report, "count": len(plans)}, plans, types]
    except SpecError as error:
        lines = [{"error": str(error)[:1000]}]
    return b"\n".join(map(orjson.dumps, lines))


if __name__ == "__main__":
    os.nice(10)
    # The process is short-lived, and parsing a spec would trigger many garbage collections.
    gc.disable()
    serve_requests(_handle_request)
