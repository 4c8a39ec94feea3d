"""Operations with which a worker runs the `prChecks` of a merge candidate."""

from functools import partial
from uuid import uuid4

from pydantic import Field

from swarmlet.core import clock
from swarmlet.core.context import CallContext
from swarmlet.core.errors import ConflictError
from swarmlet.core.long_poll import WaitMs, start_long_poll
from swarmlet.core.models import Acknowledgement, Arguments, Id, Result
from swarmlet.core.operations import Access, ArgumentPolicy, operation
from swarmlet.core.settings import Settings
from swarmlet.storage.database import Transaction
from swarmlet.swarm.changes import repository, service
from swarmlet.swarm.changes.merge_queue import prepare_failure
from swarmlet.swarm.changes.models import ChangeState
from swarmlet.swarm.changes.repository import lock_change, update_change
from swarmlet.swarm.repos.models import Repo
from swarmlet.swarm.repos.repository import get_repo

_MAX_ATTEMPT_COUNT = 10
"""A candidate that kills each worker that checks it must not block the queue."""


class ClaimArguments(Arguments):
    runner_id: Id
    """Identifies the worker across restarts, so that it can take over its own job before the lease expires."""
    wait_ms: WaitMs = 0


class CheckJob(Result):
    id: str
    repo: Repo
    commit: str
    tip_commit: str
    commands: list[str]
    timeout_seconds: float
    lease_seconds: float


class ClaimedCheck(Result):
    check: CheckJob | None


@operation(
    "POST /api/checks/claim",
    name="claim_check",
    topic="repos",
    access=Access.WRITE,
    argument_policy=ArgumentPolicy.UNCHECKED,
    returns_secrets=True,  # Redaction would change the commands.
    is_worker_protocol=True,
)
async def claim_check(call: CallContext, args: ClaimArguments) -> ClaimedCheck:
    """For workers: wait for a merge candidate whose checks must run, and lease it."""
    runner, services = (service.require_worker_process(call), args.runner_id), call.services

    def lease_job(tx: Transaction, change: ChangeState) -> CheckJob | None:
        change = lock_change(tx, change)
        if not (_is_claimable(change, runner) and change.candidate_commit and change.candidate_parent):
            return None
        update_change(
            tx,
            change,
            check_id=(check_id := str(uuid4())),
            check_agent_id=runner[0],
            check_runner_id=runner[1],
            check_expires_at_ms=_compute_lease_expiry(services.settings),
            check_attempt_count=change.check_attempt_count + 1,
        )
        return CheckJob(
            id=check_id,
            repo=get_repo(tx, change.repo_id),
            commit=change.candidate_commit,
            tip_commit=change.candidate_parent,
            commands=change.check_commands or [],
            timeout_seconds=services.settings.check_timeout_seconds,
            lease_seconds=services.settings.check_lease_seconds,
        )

    with services.database.listen(service.CHECKS_CHANGED) as event:
        async with start_long_poll(call, event, args.wait_ms) as long_poll:
            while not long_poll.is_aborted:
                merging = await services.database.lookup(repository.list_merging_changes)
                for change in (change for change in merging if _is_claimable(change, runner)):
                    if change.check_attempt_count >= _MAX_ATTEMPT_COUNT:
                        output = f"{_MAX_ATTEMPT_COUNT} attempts to run the checks ended without a result."
                        await services.database.write(await prepare_failure(services, change, "checks_failed", output))
                    elif job := await services.database.write(partial(lease_job, change=change)):
                        return ClaimedCheck(check=job)
                # No notification announces the expiry of a lease.
                timeout_seconds = services.settings.check_lease_seconds / 3 if merging else float("inf")
                if not await long_poll.wait_for_event(timeout_seconds=timeout_seconds):
                    break
    return ClaimedCheck(check=None)


def _is_claimable(change: ChangeState, runner: tuple[str, str]) -> bool:
    is_own_job = (change.check_agent_id, change.check_runner_id) == runner
    return change.merge_phase == "checking" and (is_own_job or (change.check_expires_at_ms or 0) <= clock.now_ms())


def _compute_lease_expiry(settings: Settings) -> int:
    return clock.now_ms() + round(settings.check_lease_seconds * 1000)


class CheckArguments(Arguments):
    check_id: Id


def _get_leased_change(tx: Transaction, check_id: str, agent_id: str, *, for_update: bool = False) -> ChangeState:
    for change in repository.list_merging_changes(tx):
        if change.check_id == check_id:
            current = lock_change(tx, change) if for_update else change
            if (current.check_id, current.check_agent_id) == (check_id, agent_id):
                return current
    raise ConflictError(f"Check {check_id} was withdrawn, finished or given to another worker.", code="stale_check")


@operation(
    "POST /api/checks/{checkId}/renew",
    name="renew_check",
    topic="repos",
    access=Access.WRITE,
    argument_policy=ArgumentPolicy.UNCHECKED,
    is_worker_protocol=True,
)
def renew_check(call: CallContext, args: CheckArguments, tx: Transaction) -> Acknowledgement:
    """For workers: extend the lease of a check."""
    change = _get_leased_change(tx, args.check_id, service.require_worker_process(call), for_update=True)
    update_change(tx, change, check_expires_at_ms=_compute_lease_expiry(call.services.settings))
    return Acknowledgement(success=True)


class ReportArguments(CheckArguments):
    passed: bool
    output: str = Field("", max_length=100_000)


@operation(
    "POST /api/checks/{checkId}/result",
    name="report_check",
    topic="repos",
    access=Access.WRITE,
    argument_policy=ArgumentPolicy.UNCHECKED,
    is_worker_protocol=True,
)
async def report_check(call: CallContext, args: ReportArguments) -> Acknowledgement:
    """For workers: report the result of a check."""
    agent_id, services = service.require_worker_process(call), call.services
    change = await services.database.lookup(lambda tx: _get_leased_change(tx, args.check_id, agent_id))
    fail_merge = None if args.passed else await prepare_failure(services, change, "checks_failed", args.output)

    def store_result(tx: Transaction) -> Acknowledgement:
        current = _get_leased_change(tx, args.check_id, agent_id, for_update=True)
        if fail_merge:
            fail_merge(tx)
        else:
            update_change(tx, current, merge_phase="checked", **service.NO_CHECK)
            service.wake_merge_queue(tx, current.repo_id)
        return Acknowledgement(success=True)

    return await call.commit(store_result)


class HarnessToken(Result):
    token: str


@operation(
    "POST /api/harness-token",
    name="get_harness_token",
    topic="agents",
    access=Access.WRITE,
    argument_policy=ArgumentPolicy.UNCHECKED,
    returns_secrets=True,
    is_worker_protocol=True,
)
def get_harness_token(call: CallContext, args: Arguments, tx: Transaction) -> HarnessToken:
    """For workers: get a token with your agent's rights, except that it cannot store checkpoints or report checks."""
    return HarnessToken(token=call.services.authenticator.issue_harness_token(tx, service.require_worker_process(call)))
