"""Defers the task of an agent that asked a person and ended its turn, so that the wait holds no worker."""

from swarmlet.worker.api_client import ApiClient

_MAX_SUMMARY_LENGTH = 4000


async def defer_until_answer(api: ApiClient, task_id: str, last_message: str) -> bool:
    """Return whether the task was deferred. An answer that arrived during the turn wakes it immediately."""
    page = await api.try_call("list_approval_requests", sourceTaskId=task_id)
    requests = [request for request in page.get("approvalRequests", ()) if request["status"] != "cancelled"]
    for request in requests:
        if await api.try_call(
            "defer_task",
            taskId=task_id,
            summary=last_message.strip()[-_MAX_SUMMARY_LENGTH:] or f"Asked a person: {request['title']}",
            note="Continue with the answer.",
            wakeOn={"event": "approval.resolved", "requestId": request["id"]},
        ):
            return True
    return False
