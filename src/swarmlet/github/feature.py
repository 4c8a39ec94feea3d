from contextlib import AbstractAsyncContextManager, nullcontext

from swarmlet.core.features import Feature
from swarmlet.core.services import Services
from swarmlet.github import api_requests, events, jobs, operations
from swarmlet.github.client import GitHubApi


def _run_lifespan(services: Services) -> AbstractAsyncContextManager[None]:
    services.github_api = GitHubApi(services)
    return nullcontext()


github = Feature(
    operations=[operations.receive_github_webhook],
    outbox_handlers=[
        jobs.retry_delivery,
        api_requests.add_reaction,
        api_requests.post_comment,
        api_requests.upsert_pull_request,
        api_requests.check_commit_runs,
    ],
    periodic_jobs=[jobs.delete_expired_receipts, jobs.delete_threads_of_deleted_tasks],
    events=[events.VCS_EVENT, events.PULL_REQUEST_MERGED, events.CHECKS_DONE, *events.GITHUB_EVENTS.values()],
    event_listeners=[jobs.enqueue_answer, jobs.enqueue_pull_request],
    lifespan=_run_lifespan,
)
