from swarmlet.core.features import Feature
from swarmlet.swarm.changes import events, jobs, merge_queue, tables
from swarmlet.swarm.changes.operations import checkouts, checks, repos, reviews

changes = Feature(
    operations=[
        repos.delete_repo,
        reviews.get_task_diff,
        reviews.list_changes,
        reviews.review_change,
        checkouts.open_checkout,
        checkouts.store_checkpoint,
        checkouts.wait_for_checkpoint_request,
        checks.claim_check,
        checks.renew_check,
        checks.report_check,
        checks.get_harness_token,
    ],
    outbox_handlers=[merge_queue.advance_merge_queue, merge_queue.refresh_diff, jobs.push_branch, jobs.expire_checkout],
    periodic_jobs=[jobs.compact_mirrors, jobs.delete_expired_changes],
    events=[
        events.CHANGE_MERGE,
        events.CHANGE_READY,
        events.CHANGE_REVIEWED,
        events.CHANGE_PUSHED,
        events.CHANGE_MERGED,
        events.CHANGE_FAILED,
    ],
    event_listeners=[jobs.record_task_end],
    contributions=[tables.changes_view, tables.reviews_view, tables.checkpoints_storage, jobs.diffstat_section],
)
