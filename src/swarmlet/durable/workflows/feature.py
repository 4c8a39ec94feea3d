from swarmlet.core.features import Feature
from swarmlet.durable.workflows import executor, jobs, repository, tables, views
from swarmlet.durable.workflows.events import WORKFLOW_NOTIFIED
from swarmlet.durable.workflows.nodes.registry import STEP_OPERATIONS, STEP_RESOLVERS
from swarmlet.durable.workflows.operations import definitions, events, runs, triggers

workflows = Feature(
    operations=[
        definitions.create_workflow,
        definitions.update_workflow,
        definitions.get_workflow,
        definitions.list_workflows,
        definitions.delete_workflow,
        definitions.patch_workflow,
        definitions.patch_workflow_node,
        triggers.trigger_workflow,
        triggers.receive_webhook,
        runs.get_workflow_run,
        runs.list_workflow_runs,
        runs.retry_workflow_run,
        runs.cancel_workflow_run,
        events.send_workflow_run_event,
        events.send_workflow_event,
        *STEP_OPERATIONS,
    ],
    events=[WORKFLOW_NOTIFIED],
    event_listeners=[jobs.route_event, jobs.finish_workflow_run],
    outbox_handlers=[jobs.start_triggered_run, jobs.deliver_catalog_event, jobs.wake_parent_step],
    contributions=[
        *STEP_RESOLVERS,
        executor.execute_workflow_attempt,
        repository.disable_workflows,
        repository.list_workflows_using_script,
        repository.list_webhook_secrets,
        tables.workflows_view,
        tables.workflows_storage,
        views.script_runs_view,
        views.workflow_runs_view,
        views.workflow_run_steps_view,
    ],
)
