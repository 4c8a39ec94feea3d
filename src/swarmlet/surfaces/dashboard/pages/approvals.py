"""The list of approval requests, one request, and the answer form that the task and run pages also show."""

from dataclasses import dataclass
from typing import Any, get_args

from swarmlet.core.errors import InvalidError
from swarmlet.surfaces.dashboard.forms import FormField, build_form_fields, parse_form_value, strip_final_newline
from swarmlet.surfaces.dashboard.request import DashboardRequest, Routes
from swarmlet.surfaces.dashboard.response import DashboardResponse
from swarmlet.swarm.approvals.answers import Choice, build_answer, find_button_question, format_answer, list_choices
from swarmlet.swarm.approvals.models import ApprovalRequest, ApprovalStatus, StoredQuestion
from swarmlet.swarm.approvals.operations import (
    cancel_approval_request,
    get_approval_request,
    list_approval_requests,
    respond_to_approval_request,
)

routes = Routes()
routes.register_action(
    "POST /approval-requests/{requestId}/cancel", cancel_approval_request, "The request is cancelled."
)


@dataclass(frozen=True)
class QuestionView:
    question: StoredQuestion
    choices: list[Choice]
    has_buttons: bool
    """Whether `choices` are the form's submit buttons."""
    schema_fields: list[FormField]
    answer_text: str | None


@dataclass(frozen=True)
class RequestView:
    approval: ApprovalRequest
    questions: list[QuestionView]


def _parse_request(body: dict[str, Any]) -> ApprovalRequest:
    return ApprovalRequest.model_validate(body, by_alias=True)


def _build_view(approval: ApprovalRequest) -> RequestView:
    button_question, responses = find_button_question(approval.questions), approval.responses or {}
    question_views = [
        QuestionView(
            question,
            list_choices(question),
            question is button_question,
            build_form_fields(question.answer_schema, "Answer") if question.type == "json" else [],
            format_answer(question, responses[question.id]) if question.id in responses else None,
        )
        for question in approval.questions
    ]
    return RequestView(approval, question_views)


async def list_pending_views(request: DashboardRequest, **filters: str) -> list[RequestView]:
    """Return the pending requests that match `filters`, oldest first."""
    page = await request.call_operation(list_approval_requests, status="pending", **filters)
    return [_build_view(_parse_request(body)) for body in reversed(page["approvalRequests"])]


async def _fetch_request(request: DashboardRequest) -> ApprovalRequest:
    return _parse_request(
        (await request.call_operation(get_approval_request, **request.path_params))["approvalRequest"]
    )


@routes.register_view("GET /approval-requests")
async def show_requests(request: DashboardRequest) -> DashboardResponse:
    filters = request.get_query_fields("status")
    page = await request.call_operation(list_approval_requests, **filters, **request.pagination)
    return await request.render_page(
        "approvals.html",
        approvals=list(map(_parse_request, page["approvalRequests"])),
        total=page["total"],
        states=get_args(ApprovalStatus),
        is_filtered=bool(filters),
    )


@routes.register_view("GET /approval-requests/{requestId}")
async def show_request(request: DashboardRequest) -> DashboardResponse:
    return await request.render_page("approval.html", view=_build_view(await _fetch_request(request)))


@routes.register_view("POST /approval-requests/{requestId}/respond")
async def submit_answers(request: DashboardRequest) -> DashboardResponse:
    approval = await _fetch_request(request)
    responses = {
        question.id: _read_answer(request.form, question, index) for index, question in enumerate(approval.questions)
    }
    if (question := find_button_question(approval.questions)) and responses[question.id] is None:
        raise InvalidError(f"Click one of the buttons to answer `{question.id}`.")
    await request.call_operation(respond_to_approval_request, requestId=approval.id, responses=responses)
    return request.render_toast("The answer is sent.")


def _read_answer(form: dict[str, str], question: StoredQuestion, index: int) -> Any:
    if question.type == "json":
        schema = question.answer_schema or {}
        # A form with a field for each property may be empty, since all may be optional.
        value = parse_form_value(form, {} if schema.get("type") == "object" and schema.get("properties") else "")
        if isinstance(value, str) and not value.strip():
            raise InvalidError("The answer is empty. The run is still waiting.")
        return value
    # Radio buttons share one name. Checkboxes cannot, because the form keeps one value for each name.
    selected_indexes = [
        choice_index
        for choice_index in range(len(list_choices(question)))
        if form.get(f"choice-{index}") == str(choice_index) or f"choice-{index}-{choice_index}" in form
    ]
    return build_answer(question, selected_indexes, strip_final_newline(form.get(f"text-{index}", "")))
