"""The comparisons of a `property-match` node."""

import pytest

from swarmlet.core.errors import InvalidError
from swarmlet.durable.workflows.conditions import Condition, evaluate_conditions
from tests.durable.graphs import build_match_node, create_workflow, trigger_workflow


def evaluate_field(actual, *comparisons, mode="all"):
    conditions = [Condition(field="trigger.size", op=op, value=value) for op, value in comparisons]
    return evaluate_conditions(conditions, [actual] * len(conditions), mode)["passed"]


def test_gt_on_a_non_number_fails_the_run(worker):
    workflow = create_workflow(worker, build_match_node("urgent", "trigger.severity", "gt", 2))
    error = trigger_workflow(worker, workflow, severity="critical").wait_for_error()
    assert "`trigger.severity`" in error
    assert '"critical"' in error


@pytest.mark.parametrize("op", ["gt", "lt"])
@pytest.mark.parametrize("operand", [None, "", "1,000", "2027-01-01", "NaN", True, [3], {}])
def test_non_numeric_operand_is_rejected_on_either_side(op, operand):
    for actual, expected in ((operand, 2), (2, operand)):
        with pytest.raises(InvalidError, match=r"`trigger\.size`"):
            evaluate_field(actual, (op, expected))


def test_non_numeric_operand_is_ignored_if_another_condition_decides():
    assert evaluate_field(None, ("exists", None), ("gt", 2)) is False
    assert evaluate_field("large", ("gt", 2), ("eq", "large"), mode="any") is True


@pytest.mark.parametrize(
    ("actual", "op", "value", "expected"),
    [
        ("10", "gt", 9, True),
        (0.1, "lt", "0.1", False),
        ("9223372036854775807", "gt", "9223372036854775806", True),
        ("7", "eq", 7, True),
        ("1.10", "eq", "1.1", False),
        (True, "eq", 1, False),
        ("null", "eq", None, False),
    ],
)
def test_numeric_text_is_compared_exactly(actual, op, value, expected):
    assert evaluate_field(actual, (op, value)) is expected
