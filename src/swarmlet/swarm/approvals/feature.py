from swarmlet.core.features import Feature
from swarmlet.swarm.approvals import events, jobs, operations, service, tables

approvals = Feature(
    operations=[
        operations.request_human_input,
        operations.create_approval_request,
        operations.list_approval_requests,
        operations.get_approval_request,
        operations.respond_to_approval_request,
        operations.cancel_approval_request,
    ],
    events=[events.APPROVAL_REQUESTED, events.APPROVAL_RESOLVED],
    outbox_handlers=[service.expire_due_request, jobs.create_follow_up],
    periodic_jobs=[jobs.delete_expired_requests],
    event_listeners=[jobs.deliver_outcome, jobs.cancel_task_requests],
    contributions=[tables.approval_requests_view, tables.approval_requests_storage],
)
