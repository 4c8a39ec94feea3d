"""Computes the data that the chart, diff and workflow graph templates draw."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from difflib import SequenceMatcher
from graphlib import TopologicalSorter
from typing import Any, NamedTuple


class BarSegment(NamedTuple):
    """`top` and `height` are percentages of the chart's height."""

    series: str
    top: float
    height: float


class Bar(NamedTuple):
    tooltip: str
    segments: list[BarSegment]


class Chart(NamedTuple):
    title: str
    total: str
    totals: dict[str, str]
    axis_maximum: str
    bars: list[Bar]


def build_chart(
    title: str, labels: Sequence[str], series: Mapping[str, Sequence[float]], format_amount: Callable[[float], str]
) -> Chart:
    stacks = [dict(zip(series, amounts, strict=True)) for amounts in zip(*series.values(), strict=True)]
    axis_maximum = _compute_axis_maximum(max(sum(stack.values()) for stack in stacks))
    bars = []
    for label, stack in zip(labels, stacks, strict=True):
        top, segments = 100.0, []
        for name, amount in stack.items():
            if amount:
                top -= (height := 100 * amount / axis_maximum)
                segments.append(BarSegment(name, round(top, 2), round(height, 2)))
        bars.append(
            Bar(f"{label}: {', '.join(f'{format_amount(amount)} {name}' for name, amount in stack.items())}", segments)
        )
    totals = {name: sum(amounts) for name, amounts in series.items()}
    return Chart(
        title,
        format_amount(sum(totals.values())),
        {name: format_amount(total) for name, total in totals.items()},
        format_amount(axis_maximum),
        bars,
    )


def _compute_axis_maximum(max_total: float) -> float:
    step = 10 ** math.floor(math.log10(max(max_total, 1)))
    return float(max(1, math.ceil(max_total / step)) * step)


_MAX_DIFF_LINES = 3000
"""`SequenceMatcher` is quadratic in the worst case."""


class DiffLine(NamedTuple):
    kind: str
    """`unchanged`, `removed`, `added`, or `gap` between two hunks."""
    old: int | None
    new: int | None
    text: str


def compute_diff(before: str, after: str) -> list[DiffLine] | None:
    """Return the changed lines with context, or None if a text has more than `_MAX_DIFF_LINES` lines."""
    old, new = before.splitlines(), after.splitlines()
    if max(len(old), len(new)) > _MAX_DIFF_LINES:
        return None
    lines: list[DiffLine] = []
    for hunk in SequenceMatcher(None, old, new).get_grouped_opcodes(4):
        lines += [DiffLine("gap", None, None, "")] * bool(lines)
        for change, old_from, old_to, new_from, new_to in hunk:
            if change == "equal":
                lines += [
                    DiffLine("unchanged", index + 1, index + 1 + new_from - old_from, old[index])
                    for index in range(old_from, old_to)
                ]
            else:
                lines += [DiffLine("removed", index + 1, None, old[index]) for index in range(old_from, old_to)]
                lines += [DiffLine("added", None, index + 1, new[index]) for index in range(new_from, new_to)]
    return lines


NODE_WIDTH, NODE_HEIGHT = 180, 52
_COLUMN_WIDTH, _ROW_HEIGHT, _MARGIN = NODE_WIDTH + 72, NODE_HEIGHT + 24, 24


class GraphEdge(NamedTuple):
    path: str
    port: str
    label_position: tuple[float, float]


class GraphLayout(NamedTuple):
    width: float
    height: float
    nodes: list[tuple[dict[str, Any], float, float]]
    edges: list[GraphEdge]
    node_size: tuple[int, int] = (NODE_WIDTH, NODE_HEIGHT)


def build_graph_layout(nodes: list[dict[str, Any]], edges: list[dict[str, Any]]) -> GraphLayout:
    columns = _assign_columns([node["id"] for node in nodes], [(edge["source"], edge["target"]) for edge in edges])
    heights, row_counts, positions = Counter(columns.values()), Counter[int](), {}
    max_row_count = max(heights.values(), default=1)
    for node in nodes:
        column = columns[node["id"]]
        row = row_counts[column] + (max_row_count - heights[column]) / 2
        row_counts[column] += 1
        positions[node["id"]] = (_MARGIN + column * _COLUMN_WIDTH, _MARGIN + row * _ROW_HEIGHT)
    bottom_y = _MARGIN + max_row_count * _ROW_HEIGHT
    graph_edges = [
        _route_edge(positions[edge["source"]], positions[edge["target"]], edge["sourcePort"], bottom_y)
        for edge in edges
    ]
    width = 2 * _MARGIN + (len(heights) - 1) * _COLUMN_WIDTH + NODE_WIDTH
    return GraphLayout(width, bottom_y + _MARGIN / 2, [(node, *positions[node["id"]]) for node in nodes], graph_edges)


def _assign_columns(node_ids: list[str], edges: list[tuple[str, str]]) -> dict[str, int]:
    """Return the column index of each node: one more than its furthest predecessor. Back edges are ignored."""
    sources: dict[str, list[str]] = {}

    def visit_node(node: str, ancestors: tuple[str, ...]) -> None:
        sources[node] = []
        for target in (target for source, target in edges if source == node and target not in ancestors):
            if target not in sources:
                visit_node(target, (*ancestors, target))
            sources[target].append(node)

    targets = {target for _, target in edges}
    for node in sorted(node_ids, key=targets.__contains__):
        if node not in sources:
            visit_node(node, (node,))
    columns: dict[str, int] = {}
    for node in TopologicalSorter(sources).static_order():
        columns[node] = max((columns[source] + 1 for source in sources[node]), default=0)
    return columns


def _route_edge(source: tuple[float, float], target: tuple[float, float], port: str, bottom_y: float) -> GraphEdge:
    label = "" if port == "default" else port
    (x1, y1), (x2, y2) = source, target
    if x2 - x1 == _COLUMN_WIDTH:
        x1, y1, y2, middle = x1 + NODE_WIDTH, y1 + NODE_HEIGHT / 2, y2 + NODE_HEIGHT / 2, (x1 + NODE_WIDTH + x2) / 2
        return GraphEdge(f"M{x1} {y1}C{middle} {y1} {middle} {y2} {x2} {y2}", label, (middle, (y1 + y2) / 2 - 5))
    # An edge that points backward or skips a column is routed below the nodes.
    radius = 8 if x2 > x1 else -8
    x1, y1, x2, y2 = x1 + NODE_WIDTH / 2 + 16, y1 + NODE_HEIGHT, x2 + NODE_WIDTH / 2 - 16, y2 + NODE_HEIGHT
    path = f"M{x1} {y1}V{bottom_y - 8}q0 8 {radius} 8H{x2 - radius}q{radius} 0 {radius} -8V{y2}"
    return GraphEdge(path, label, ((x1 + x2) / 2, bottom_y - 5))
