"""The structure of a definition: its entry node, reachability and joins."""

from collections.abc import Mapping, Sequence, Set

from swarmlet.durable.workflows.models import WorkflowDefinition

type Edges = Mapping[str, Sequence[str]]


class Graph:
    """Every `next` in the definition must refer to an existing node."""

    def __init__(self, definition: WorkflowDefinition) -> None:
        self.nodes = {node.id: node for node in definition.nodes}
        self._edges = {node.id: [target for _, target in node.list_links()] for node in definition.nodes}
        successor_ids = {target for targets in self._edges.values() for target in targets}
        # If a loop gives every node a predecessor, the entry is the first node in the definition.
        self.entry_ids = [name for name in self.nodes if name not in successor_ids] or [definition.nodes[0].id]
        self.descendants = compute_transitive_closure(self._edges)
        """The nodes that are reachable from each node."""
        self._acyclic_descendants = compute_transitive_closure(self._remove_back_edges())

    def must_wait(self, name: str, active: Set[str]) -> bool:
        """Return whether a node in `active` can still reach `name`, which then waits so that the branches join."""
        return any(
            name in (self._acyclic_descendants if other in self.descendants[name] else self.descendants)[other]
            for other in active
        )

    def _remove_back_edges(self) -> Edges:
        forward_edges: dict[str, list[str]] = {}
        ancestors: set[str] = set()

        def visit_node(name: str) -> None:
            ancestors.add(name)
            forward_edges[name] = [target for target in self._edges[name] if target not in ancestors]
            for target in forward_edges[name]:
                if target not in forward_edges:
                    visit_node(target)
            ancestors.remove(name)

        visit_node(self.entry_ids[0])
        return forward_edges


def compute_transitive_closure(edges: Edges) -> dict[str, set[str]]:
    closure = {name: set(targets) for name, targets in edges.items()}
    for intermediate, intermediate_targets in closure.items():
        for reachable in closure.values():
            if intermediate in reachable:
                reachable |= intermediate_targets
    return closure
