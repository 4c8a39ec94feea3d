"""`swarmlet approval`."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from swarmlet.surfaces.cli.client import Client, with_client
from swarmlet.surfaces.cli.console import (
    AsJson,
    escape_text,
    parse_json,
    print_json,
    print_table,
    print_truncation_notice,
    read_file,
)

app = typer.Typer(help="Read and answer the questions of agents and runs.", no_args_is_help=True)

RequestId = Annotated[str, typer.Argument(metavar="REQUEST", help="The approval request's id.")]

_BOOLEAN_WORDS = {"yes": True, "true": True, "approve": True, "no": False, "false": False, "reject": False}
_VALUE_HINTS = {
    "approval": "yes or no",
    "boolean": "yes or no",
    "text": "text",
    "single-select": "one value",
    "multi-select": "repeat for each value",
    "config": "the value to store; - reads standard input",
    "json": "JSON",
}


@app.command("list")
@with_client
def list_requests(
    client: Client,
    status: Literal["pending", "approved", "rejected", "timeout", "cancelled", "all"] = "pending",
    limit: int = 100,
    as_json: AsJson = False,
) -> None:
    """List approval requests, newest first."""
    page = client.call_operation("list_approval_requests", status=None if status == "all" else status, limit=limit)
    if as_json:
        print_json(page)
        return
    rows = [
        (request["id"], request["status"], request["createdByAgentId"] or "", request["createdAt"], request["title"])
        for request in page["approvalRequests"]
    ]
    print_table(("Request", "Status", "From", "Asked", "Title"), rows, empty_message="There is no such request.")
    print_truncation_notice(len(rows), page["total"])


@app.command("show")
@with_client
def show_request(client: Client, request_id: RequestId, as_json: AsJson = False) -> None:
    """Show a request's questions, and its answers if it has any."""
    response = client.call_operation("get_approval_request", requestId=request_id)
    if as_json:
        print_json(response)
        return
    request = response["approvalRequest"]
    lines = [request["title"], f"Status: {request['status']}. {request['resolutionReason'] or ''}".rstrip()]
    for question in request["questions"]:
        lines += ["", *_describe_question(question)]
        if question["id"] in (request["responses"] or {}):
            lines.append(f"  Answer: {json.dumps(request['responses'][question['id']], ensure_ascii=False)}")
    print(escape_text("\n".join(lines)))


def _describe_question(question: dict[str, Any]) -> list[str]:
    hint = _VALUE_HINTS[question["type"]] + ("" if question["required"] else "; optional")
    details = [question["description"]] if question.get("description") else []
    details += [
        f"{option['value']}: {option['label']} {option.get('description', '')}".rstrip()
        for option in question.get("options", ())
    ]
    details += [
        f"{name}: {json.dumps(question[name], ensure_ascii=False)}"
        for name in ("allowOther", "minSelections", "maxSelections", "config", "schema")
        if name in question
    ]
    # Indenting keeps a text of several lines from imitating another question.
    text = "\n".join([f"{question['id']} ({hint}): {question['label']}", *details])
    return [text.replace("\n", "\n  ")]


@app.command("answer")
@with_client
def answer_request(
    client: Client,
    request_id: RequestId,
    answers: Annotated[
        list[str] | None,
        typer.Argument(metavar="ID=VALUE...", help="A question's id and its answer. - reads standard input."),
    ] = None,
) -> None:
    """Answer a request. `swarmlet approval show` prints its question ids."""
    request = client.call_operation("get_approval_request", requestId=request_id)["approvalRequest"]
    questions = sorted(request["questions"], key=lambda question: -len(question["id"]))  # An id may contain `=`.
    responses: dict[str, Any] = {}
    for answer in answers or ():
        question = next((question for question in questions if answer.startswith(f"{question['id']}=")), None)
        if question is None:
            question_ids = ", ".join(question["id"] for question in request["questions"])
            sys.exit(escape_text(f"Write each answer as ID=VALUE. The ids are: {question_ids}."))
        question_id, text = question["id"], answer.removeprefix(f"{question['id']}=")
        value = _parse_value(
            question, read_file(Path("-")).removesuffix("\n").removesuffix("\r") if text == "-" else text
        )
        if question["type"] == "multi-select":
            responses.setdefault(question_id, []).extend([value] if value else [])
        elif responses.setdefault(question_id, value) != value:
            sys.exit(escape_text(f"`{question_id}` has two different answers. Pass one."))
    response = client.call_operation("respond_to_approval_request", requestId=request_id, responses=responses)
    print(f"The request {request_id} is {response['approvalRequest']['status']}.")


def _parse_value(question: dict[str, Any], text: str) -> Any:
    name = escape_text(f"The answer to `{question['id']}`")
    if question["type"] == "json":
        return parse_json(text, name)
    if question["type"] not in ("approval", "boolean"):
        return text
    if (flag := _BOOLEAN_WORDS.get(text.lower())) is None:
        sys.exit(f"{name} must be yes or no.")
    return {"approved": flag} if question["type"] == "approval" else flag


@app.command("cancel")
@with_client
def cancel_request(
    client: Client,
    request_id: RequestId,
    reason: Annotated[str | None, typer.Option(help="Shown to the agent.")] = None,
) -> None:
    """Cancel a request, and a run that waits for it."""
    response = client.call_operation("cancel_approval_request", requestId=request_id, reason=reason)
    print(f"The request {request_id} is cancelled{', and so is its run' if response['runCancelled'] else ''}.")
