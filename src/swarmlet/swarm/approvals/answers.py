"""Validates a person's answers, and converts the input of a form into an answer."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import orjson

from swarmlet.core.errors import ArgumentsError, format_suggestion
from swarmlet.swarm.approvals.models import StoredQuestion

_MAX_TEXT_LENGTH = 100_000


def is_rejection(questions: Sequence[StoredQuestion], responses: Mapping[str, Any]) -> bool:
    return any(
        question.type == "approval" and responses.get(question.id) == {"approved": False} for question in questions
    )


def validate_responses(questions: Sequence[StoredQuestion], responses: Mapping[str, Any]) -> dict[str, Any]:
    """Return `responses` without null answers, or raise ArgumentsError. A rejection may omit required answers.

    The caller validates the answer to a `json` question against its schema.
    """
    question_ids = [question.id for question in questions]
    if unknown_id := next((f"`{key[:200]}`" for key in responses if key not in question_ids), None):
        hint = format_suggestion(unknown_id, question_ids) or f" The ids are: {', '.join(question_ids)}."
        raise ArgumentsError(f"`responses` has the key {unknown_id}, which is not a question's id.{hint}")
    is_rejected, answers = is_rejection(questions, responses), {}
    for question in questions:
        answer = responses.get(question.id)
        if answer is not None or (question.type == "json" and question.id in responses):
            if expected := _describe_unmet_constraint(question, answer):
                raise ArgumentsError(f"The answer to `{question.id}` must be {expected}.")
            answers[question.id] = answer
        elif question.required and not is_rejected:
            raise ArgumentsError(f"The question `{question.id}` requires an answer.")
    return answers


def _describe_unmet_constraint(question: StoredQuestion, answer: Any) -> str | None:
    """The description never quotes `answer`, which may be a secret."""
    match question.type:
        case "approval":
            is_valid = type(answer) is dict and list(answer) == ["approved"] and type(answer["approved"]) is bool
            return None if is_valid else '{"approved": true} or {"approved": false}'
        case "boolean":
            return None if type(answer) is bool else "true or false"
        case "text" | "config":
            return None if _is_text(answer) else f"a string of up to {_MAX_TEXT_LENGTH:,} characters that is not blank"
        case "single-select":
            return None if _is_selection(question, [answer], 1, 1) else f"one of {_describe_options(question)}"
        case "multi-select":
            minimum = int(question.required) if question.min_selections is None else question.min_selections
            maximum = question.max_selections or len(question.options) + bool(question.allow_other)
            if type(answer) is list and _is_selection(question, answer, minimum, maximum):
                return None
            return f"a list of {minimum} to {maximum} distinct values from {_describe_options(question)}"
        case "json":
            return None


def _is_text(value: Any) -> bool:
    return type(value) is str and len(value) <= _MAX_TEXT_LENGTH and bool(value.strip())


def _is_selection(question: StoredQuestion, values: list[Any], minimum: int, maximum: int) -> bool:
    if not (minimum <= len(values) <= maximum and all(map(_is_text, values)) and len(set(values)) == len(values)):
        return False
    return len(set(values) - {option.value for option in question.options}) <= bool(question.allow_other)


def _describe_options(question: StoredQuestion) -> str:
    values = ", ".join(f"`{option.value[:100]}`" for option in question.options)
    return f"{values}, or one other string" if question.allow_other else values


class Choice(NamedTuple):
    label: str
    value: Any
    description: str | None = None


def list_choices(question: StoredQuestion) -> list[Choice]:
    """Return what a form offers for `question`. The list is empty if the answer is typed."""
    match question.type:
        case "approval":
            return [Choice("Approve", {"approved": True}), Choice("Reject", {"approved": False})]
        case "boolean":
            return [Choice("Yes", True), Choice("No", False)]
    return [Choice(option.label, option.value, option.description) for option in question.options]


def find_button_question(questions: Sequence[StoredQuestion]) -> StoredQuestion | None:
    """Return the question whose choices a form shows as its submit buttons: the only approval, or a lone boolean."""
    types = ("approval", "boolean") if len(questions) == 1 else ("approval",)
    candidates = [question for question in questions if question.type in types]
    return candidates[0] if len(candidates) == 1 else None


def build_answer(question: StoredQuestion, selected_indexes: Sequence[int], text: str | None) -> Any:
    """Return the answer for the selected entries of `list_choices` and the typed `text`, or None if there is none."""
    values = [choice.value for index, choice in enumerate(list_choices(question)) if index in selected_indexes]
    if text and text.strip():
        values.append(text)
    if question.type == "multi-select":
        return values if values or question.required else None
    return values[-1] if values else None


def format_answer(question: StoredQuestion, answer: Any) -> str:
    """Return `answer` as a person reads it."""
    if question.type == "config":
        return f"{answer['key']} was set"
    choices = list_choices(question)
    values = answer if question.type == "multi-select" else [answer]
    labels = (next((choice.label for choice in choices if choice.value == value), value) for value in values)
    return ", ".join(label if isinstance(label, str) else orjson.dumps(label).decode() for label in labels)
