"""Validates a definition when it is saved, so that its errors do not first appear in a run."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import islice

import orjson
from pydantic import ValidationError

from swarmlet.core.errors import InvalidError, TooLargeError, format_suggestion
from swarmlet.durable.workflows import templates
from swarmlet.durable.workflows.graph import Graph, compute_transitive_closure
from swarmlet.durable.workflows.models import NodeType, WorkflowDefinition, WorkflowNode
from swarmlet.durable.workflows.nodes.foreach import ITEM_VARIABLES
from swarmlet.durable.workflows.nodes.registry import NODE_HANDLERS
from swarmlet.durable.workflows.templates import BUILTIN_VARIABLES
from swarmlet.storage.statements import Row

_MAX_DEFINITION_BYTES = 1 << 20
_MAX_REPORTED_ERRORS = 10


def validate_definition(definition: WorkflowDefinition) -> None:
    if len(orjson.dumps(definition.to_dict())) > _MAX_DEFINITION_BYTES:
        raise TooLargeError("The definition exceeds the limit of 1 MiB.")
    raise_if_errors(_find_id_errors(definition))
    graph = Graph(definition)
    raise_if_errors(_find_reachability_errors(graph))
    raise_if_errors(
        f"Node `{node.id}`: {error}" for node in definition.nodes for error in _find_node_errors(node, graph)
    )
    raise_if_errors(_find_loop_errors(graph))


def raise_if_errors(errors: Iterator[str]) -> None:
    if reported_errors := list(islice(errors, _MAX_REPORTED_ERRORS)):
        raise InvalidError(f"The definition is not valid. {' '.join(reported_errors)}", code="invalid_definition")


def _find_id_errors(definition: WorkflowDefinition) -> Iterator[str]:
    names = Counter(node.id for node in definition.nodes)
    for node in definition.nodes:
        if names[node.id] > 1:
            yield f"Several nodes have the id `{node.id}`."
        if node.id in BUILTIN_VARIABLES:
            yield f"The node id `{node.id}` is reserved for templates."
        for _, target in node.list_links():
            if target not in names:
                yield f"Node `{node.id}`: `next` names no node `{target[:100]}`.{format_suggestion(target, names)}"


def _find_reachability_errors(graph: Graph) -> Iterator[str]:
    entry_id = graph.entry_ids[0]
    if len(graph.entry_ids) > 1:
        yield f"A workflow has one entry node, but these nodes have no predecessor: {_format_names(graph.entry_ids)}."
    elif unreachable_ids := [
        name for name in graph.nodes if name != entry_id and name not in graph.descendants[entry_id]
    ]:
        yield f"These nodes are unreachable from `{entry_id}`: {_format_names(unreachable_ids)}."


def _find_loop_errors(graph: Graph) -> Iterator[str]:
    unconditional_descendants = compute_transitive_closure(
        {name: _list_unconditional_successors(node) for name, node in graph.nodes.items()}
    )
    if cycle_ids := [name for name, descendants in unconditional_descendants.items() if name in descendants]:
        yield f"The loop through {_format_names(cycle_ids)} never ends. Route it through a property-match port."


def _list_unconditional_successors(node: WorkflowNode) -> list[str]:
    ports: Sequence[str | None] = NODE_HANDLERS[node.type].list_ports(node.config)
    ports = ports or [None, node.config.get("fallbackPort")]
    return list(set.intersection(*(set(node.list_successors(port)) for port in ports)))


def _find_node_errors(node: WorkflowNode, graph: Graph) -> Iterator[str]:
    ancestor_ids = [name for name, descendants in graph.descendants.items() if node.id in descendants]
    variables = [*BUILTIN_VARIABLES, *(node.inputs or ())]
    if config_errors := list(_find_config_errors(node.type, node.config, "config", variables, ancestor_ids)):
        yield from config_errors
        return
    for alias, path in (node.inputs or {}).items():
        if (root := path.partition(".")[0]) not in (*BUILTIN_VARIABLES, *ancestor_ids):
            hint = format_suggestion(root, ancestor_ids)
            yield f"the input `{alias}` reads `{root}`, which is not an earlier node.{hint}"
    if validation := node.validation:
        config = validation.build_config(node.id)
        yield from _find_config_errors(
            validation.executor, config, "validation.config", [*variables, node.id], [*ancestor_ids, node.id]
        )
        if validation.retry and not validation.must_pass:
            yield "`validation.retry` requires `mustPass`."
    if node.type == "foreach":
        yield from _find_body_errors(node, [*variables, *ITEM_VARIABLES], ancestor_ids)
    yield from _find_port_errors(node)


def _find_body_errors(node: WorkflowNode, variables: list[str], ancestor_ids: list[str]) -> Iterator[str]:
    if node.validation and node.validation.retry:
        yield "a foreach node has no `validation.retry`. Its `retry` applies to each item."
    if isinstance(over := node.config["over"], str) and len(templates.parse_template(over)) > 1:
        yield "`config.over` must be a list, or a single template."
    if not isinstance(body := node.config.get("body"), dict):
        yield "`config.body` is required, with a `type` and a `config`."
    elif body["type"] not in NODE_HANDLERS or body["type"] == "foreach" or not isinstance(body["config"], dict):
        yield "`config.body` must have a `config` and any `type` but `foreach`. Nest a loop in a sub-workflow."
    else:
        constants = ITEM_VARIABLES if templates.is_constant(over) else ()
        yield from _find_config_errors(
            body["type"], body["config"], "config.body.config", variables, ancestor_ids, constants
        )


def _find_port_errors(node: WorkflowNode) -> Iterator[str]:
    if not isinstance(node.next, dict):
        if node.next and node.type == "human-in-the-loop":
            yield 'its `next` must name ports, as in `{"approved": …}`, so that a rejection does not continue.'
        return
    ports = NODE_HANDLERS[node.type].list_ports(node.config)
    if ports and (unknown_ports := sorted(node.next.keys() - set(ports))):
        yield f"its ports are {_format_names(ports)}, not {_format_names(unknown_ports)}."
    if (port := node.config.get("fallbackPort")) and port not in node.next:
        yield f"`next` has no port `{port}`, which `fallbackPort` names."


def _find_config_errors(
    node_type: NodeType,
    config: Row,
    location: str,
    variables: list[str],
    ancestor_ids: list[str],
    constants: Collection[str] = (),
) -> Iterator[str]:
    """`location` is the config's path in its node. The `constants` are variables that a literal field may read."""
    handler = NODE_HANDLERS[node_type]
    unrendered_names = (handler.source_field, "body" if node_type == "foreach" else None)
    try:
        roots_by_field = {
            name: {path[0] for path in templates.iter_template_paths(value)}
            for name, value in config.items()
            if name not in unrendered_names
        }
    except InvalidError as error:
        yield error.message
        return
    field_errors = list(_find_field_errors(node_type, config, location))
    for name in handler.literal_fields:
        allowed_roots = constants if name in ("scriptName", "workflowId") else ()
        if roots_by_field.get(name, set()).difference(allowed_roots):
            field_errors.append(f"`{location}.{name}` must be plain text, with no template.")
    if field_errors:
        yield from field_errors
        return
    for root in sorted(set().union(*roots_by_field.values()).difference(variables)):
        hint = (
            f' Add `"inputs": {{"{root}": "{root}"}}`.' if root in ancestor_ids else format_suggestion(root, variables)
        )
        yield f"a template reads `{root[:100]}`, which is not in `inputs` or {_format_names(BUILTIN_VARIABLES)}.{hint}"
    readable_names = [*variables, *ancestor_ids]
    if handler.source_field:
        for root in templates.list_unrendered_roots(config[handler.source_field], readable_names):
            yield f"`{location}.{handler.source_field}` is code, so `{root}` must reach it as an argument or input."
    for condition in config["conditions"] if node_type == "property-match" else ():
        if (root := condition["field"].partition(".")[0]) not in readable_names:
            hint = format_suggestion(root, readable_names)
            yield f"a condition reads `{root}`, which is neither an input nor an earlier node.{hint}"
    if node_type == "validate" and (target := config["targetNodeId"]) not in ancestor_ids:
        yield f"`{location}.targetNodeId` `{target}` is not an earlier node.{format_suggestion(target, ancestor_ids)}"


def _find_field_errors(node_type: NodeType, config: Row, location: str) -> Iterator[str]:
    handler, config = NODE_HANDLERS[node_type], dict(config)
    if node_type == "raw-llm" and location == "config" and isinstance(config.get("fallbackPort"), str | None):
        config.pop("fallbackPort", None)
    field_names = {field.alias or name for name, field in handler.arguments.model_fields.items()}
    field_names -= {"label", *handler.executor_fields}
    for name in [name for name in config if name not in field_names]:
        yield f"a {node_type} node has no `{location}.{name[:100]}`.{format_suggestion(name, field_names)}"
    try:
        handler.arguments.model_validate(
            {name: config[name] for name in field_names if config.get(name) is not None} | {"label": "-"}
        )
    except ValidationError as error:
        for detail in error.errors():
            # A templated value is validated at run time, after rendering.
            is_templated = isinstance(detail["input"], str) and "{{" in detail["input"]
            field_name = detail["loc"][0] if detail["loc"] else None
            is_read_unrendered = field_name in ("conditions", "body", "mode", "outputPorts", handler.source_field)
            if not is_templated or detail["type"] == "extra_forbidden" or is_read_unrendered:
                yield f"`{'.'.join(map(str, (location, *detail['loc'])))[:200]}`: {detail['msg']}."


def _format_names(names: Sequence[str]) -> str:
    return ", ".join(f"`{name[:100]}`" for name in names[:20])
