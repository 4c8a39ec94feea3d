from contextlib import AbstractAsyncContextManager, nullcontext

from swarmlet.core.errors import StartupError
from swarmlet.core.features import Feature
from swarmlet.core.services import Services
from swarmlet.slack import approvals, events, jobs, operations
from swarmlet.slack.client import SlackApi
from swarmlet.slack.socket_mode import SlackConnection


def _run_lifespan(services: Services) -> AbstractAsyncContextManager[None]:
    services.slack_api = api = SlackApi(services.settings)
    app_token = services.settings.slack_app_token
    if app_token is None:
        return nullcontext()
    if api.client is None:
        raise StartupError("SWARMLET_SLACK_APP_TOKEN is set, so SWARMLET_SLACK_BOT_TOKEN is required.")
    services.slack_connection = connection = SlackConnection(services, app_token.get_secret_value().strip())
    return services.supervisor.supervise_service("Slack connection", connection.run_receive_loop)


slack = Feature(
    operations=[operations.post_to_slack, operations.reply_in_slack, operations.read_slack],
    outbox_handlers=[
        jobs.check_sender,
        jobs.create_tasks,
        jobs.post_task_result,
        jobs.deliver_post,
        jobs.call_slack,
        approvals.post_request,
    ],
    periodic_jobs=[jobs.delete_expired_post_attempts, jobs.delete_expired_messages, jobs.delete_expired_replies],
    events=[events.SLACK_ROUTE, events.SLACK_MESSAGE],
    event_listeners=[jobs.enqueue_task_result, approvals.enqueue_request_posts, approvals.replace_forms_with_outcome],
    lifespan=_run_lifespan,
)
