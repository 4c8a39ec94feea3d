"""Shows an approval request as a Block Kit form, and reads the submitted form. All text is literal `plain_text`."""

from typing import Any

from swarmlet.swarm.approvals.answers import (
    Choice,
    build_answer,
    find_button_question,
    format_answer,
    list_choices,
)
from swarmlet.swarm.approvals.models import ApprovalRequest, StoredQuestion

type Block = dict[str, Any]

ACTIONS_BLOCK_ID = "swarmlet-approval"
_SUBMIT_ACTION_ID = "submit"
_MAX_BLOCK_COUNT, _MAX_OPTION_COUNT = 50, 100
_MAX_SECTION_LENGTH, _MAX_LABEL_LENGTH, _MAX_OPTION_LENGTH = 3000, 2000, 75


class _UnsupportedFormError(Exception):
    """The form would omit part of a question, or ask for a value that must not pass through Slack."""


def _build_text(text: str, max_length: int) -> Block:
    if len(text) > max_length:
        raise _UnsupportedFormError
    return {"type": "plain_text", "text": text, "emoji": False}


def _build_section(text: str) -> Block:
    return {"type": "section", "text": _build_text(text, _MAX_SECTION_LENGTH)}


def _build_excerpt(text: str) -> Block:
    return _build_section(text if len(text) <= _MAX_SECTION_LENGTH else f"{text[: _MAX_SECTION_LENGTH - 1]}…")


def _build_link(url: str, label: str) -> Block:
    return {"type": "context", "elements": [{"type": "mrkdwn", "text": f"<{url}|{label}>", "verbatim": True}]}


def format_heading(request: ApprovalRequest) -> str:
    return f"Question from {request.created_by_agent_id or 'the server'}: {request.title}"


def build_form_blocks(request: ApprovalRequest, url: str) -> list[Block] | None:
    """Return the form, or None if Slack cannot show every question in full."""
    button_question = find_button_question(request.questions)
    try:
        blocks = [_build_section(format_heading(request))]
        for index, question in enumerate(request.questions):
            is_button_question = question is button_question
            blocks += [_build_section(question.label)] if is_button_question else _build_inputs(question, index)
            if question.description:
                blocks.append(_build_section(question.description))
    except _UnsupportedFormError:
        return None
    labels = {_SUBMIT_ACTION_ID: "Send answer"}
    if button_question:
        labels = {str(index): choice.label for index, choice in enumerate(list_choices(button_question))}
    buttons = [
        {"type": "button", "action_id": action_id, "value": request.id, "text": _build_text(label, _MAX_OPTION_LENGTH)}
        for action_id, label in labels.items()
    ]
    blocks += [{"type": "actions", "block_id": ACTIONS_BLOCK_ID, "elements": buttons}, _build_link(url, "Dashboard")]
    return blocks if len(blocks) <= _MAX_BLOCK_COUNT else None


def _build_inputs(question: StoredQuestion, index: int) -> list[Block]:
    choices = list_choices(question)
    if question.type in ("config", "json") or len(choices) > _MAX_OPTION_COUNT:
        raise _UnsupportedFormError

    def build_input(name: str, label: str, element: Block) -> Block:
        return {
            "type": "input",
            "block_id": f"{name}:{index}",
            "label": _build_text(label, _MAX_LABEL_LENGTH),
            "optional": not question.required or bool(question.allow_other),
            "element": element | {"action_id": "value"},
        }

    text_input = {"type": "plain_text_input", "multiline": bool(question.multiline)}
    if not choices:
        return [build_input("text", question.label, text_input)]
    select = {
        "type": "multi_static_select" if question.type == "multi-select" else "static_select",
        "options": [_build_option(choice_index, choice) for choice_index, choice in enumerate(choices)],
    }
    other_inputs = [build_input("text", "Other", text_input)] if question.allow_other else []
    return [build_input("choice", question.label, select), *other_inputs]


def _build_option(index: int, choice: Choice) -> Block:
    option: Block = {"text": _build_text(choice.label, _MAX_OPTION_LENGTH), "value": str(index)}
    if choice.description:
        option["description"] = _build_text(choice.description, _MAX_OPTION_LENGTH)
    return option


def build_link_blocks(request: ApprovalRequest, url: str) -> list[Block]:
    return [_build_excerpt(format_heading(request)), _build_link(url, "Answer in the dashboard")]


def build_outcome_blocks(request: ApprovalRequest, url: str) -> list[Block]:
    responses = request.responses or {}
    status = request.status_label.capitalize()
    lines = [
        f"{status} by {request.resolved_by}." if request.resolved_by else f"{status}.",
        request.resolution_reason,
        *(
            f"{question.label[:200]} → {format_answer(question, responses[question.id])}"
            for question in request.questions
            if question.id in responses
        ),
    ]
    outcome = "\n".join(filter(None, lines))
    return [_build_excerpt(format_heading(request)), _build_excerpt(outcome), _build_link(url, "Dashboard")]


def read_responses(request: ApprovalRequest, action_id: str, state_values: dict[str, Any]) -> dict[str, Any]:
    """Return the answers in the `state.values` of a click on the button `action_id`."""
    button_question, responses = find_button_question(request.questions), {}
    for index, question in enumerate(request.questions):
        select, text_input = (state_values.get(f"{name}:{index}", {}).get("value", {}) for name in ("choice", "text"))
        options = select.get("selected_options") or filter(None, [select.get("selected_option")])
        indexes = [int(action_id)] if question is button_question else [int(option["value"]) for option in options]
        responses[question.id] = build_answer(question, indexes, text_input.get("value"))
    return responses
