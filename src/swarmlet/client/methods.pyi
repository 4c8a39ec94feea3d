# Generated from the operations by `make docs`.
# ruff: noqa
# fmt: off
from collections.abc import Sequence
from typing import Any, Literal, NotRequired, TypedDict

class Methods:
    def get_activity(self, *, by: Literal['hour', 'day'] | None = ...) -> Activity:
        """Count the tasks and runs that ended in each period, and sum the session costs."""
    def list_audit_trail(self, *, actor: str | None = ..., before: int | None = ..., limit: int | None = ...) -> AuditTrail:
        """List the privileged actions of leads and the operator, newest first."""
    def register_agent(self, *, id: str | None = ..., name: str, isLead: bool | None = ..., description: str | None = ..., role: str | None = ..., capabilities: Sequence[str] | None = ..., maxTasks: int | None = ...) -> RegisteredAgent:
        """Add an agent and return its token. For an existing `id`, update the fields that are passed."""
    def join_swarm(self, *, id: str | None = ..., name: str, isLead: bool | None = ..., description: str | None = ..., role: str | None = ..., capabilities: Sequence[str] | None = ..., maxTasks: int | None = ..., lead: bool | None = ..., requestedId: str | None = ...) -> RegisteredAgent:
        """Set your name, description, role and capabilities. An agent with a token is already a member."""
    def rotate_agent_token(self, *, id: str) -> RegisteredAgent:
        """Issue a new token for an agent. Its previous token is revoked immediately."""
    def revoke_agent_token(self, *, id: str) -> TokenRevocation:
        """Revoke an agent's token. The agent and its data are not deleted."""
    def list_agent_tokens(self) -> TokenIssueTimes:
        """List the agents that have a token, and when each token was issued."""
    def my_agent_info(self) -> OwnAgent:
        """Get your own id, name, role and capacity."""
    def get_swarm(self, *, includeFull: bool | None = ..., limit: int | None = ..., offset: int | None = ...) -> Swarm:
        """List the agents, oldest first, each with its status and capacity."""
    def ping(self) -> None:
        """Mark yourself online. After your first ping, prolonged inactivity marks you offline."""
    def mark_offline(self) -> None:
        """Mark yourself offline until your next ping or poll."""
    def get_environment(self) -> Environment:
        """Get your exported variables with their real values. `swarmlet worker` reads them for each task."""
    def get_config(self, *, key: str | None = ..., includeSecrets: bool | None = ..., agentId: str | None = ..., repoId: str | None = ...) -> ConfigList:
        """Get your effective config: your own rows override global ones. Secrets are shown as `********`."""
    def list_config(self, *, key: str | None = ..., includeSecrets: bool | None = ..., scope: Literal['global', 'agent', 'repo'] | None = ..., scopeId: str | None = ...) -> ConfigList:
        """List the stored config rows of every scope. Only a lead and the operator see other agents' rows."""
    def set_config(self, *, scope: Literal['global', 'agent', 'repo'] | None = ..., scopeId: str | None = ..., key: str, value: str | None = ..., isSecret: bool | None = ..., exportToEnv: bool | None = ..., readableByScripts: bool | None = ..., envPath: str | None = ..., description: str | None = ...) -> StoredEntry:
        """Store a config value or a secret. For an existing key, omitted fields are unchanged."""
    def delete_config(self, *, id: str) -> ConfigDeletion:
        """Delete one config row."""
    def list_budgets(self) -> BudgetList:
        """List the daily budgets, each with today's spend."""
    def list_budget_refusals(self, *, limit: int | None = ...) -> RefusalList:
        """List the tasks that were not started because a budget was spent, newest first."""
    def get_budget(self, *, scope: Literal['global', 'agent'], scopeId: str) -> Budget:
        """Get one daily budget, with today's spend."""
    def set_budget(self, *, scope: Literal['global', 'agent'], scopeId: str, dailyBudgetUsd: float) -> Budget:
        """Set the daily budget of the swarm or of one agent."""
    def delete_budget(self, *, scope: Literal['global', 'agent'], scopeId: str) -> None:
        """Delete a daily budget."""
    def list_model_prices(self) -> PriceList:
        """List the prices that the operator has set."""
    def set_model_price(self, *, model: str, inputUsd: float, outputUsd: float, cacheReadUsd: float | None = ..., cacheWriteUsd: float | None = ...) -> ModelPrice:
        """Set a model's price. It overrides the bundled price, for usage that is later reported without a cost."""
    def delete_model_price(self, *, model: str) -> None:
        """Delete a price that the operator has set."""
    def send_task(self, *, task: str, agentId: str | None = ..., routingReason: Literal['human_pinned', 'skill', 'continuity', 'reroute_fault', 'overflow'] | None = ..., routingNote: str | None = ..., offeredTo: str | None = ..., title: str | None = ..., taskType: str | None = ..., tags: Sequence[str] | None = ..., priority: int | None = ..., dependsOn: Sequence[str] | None = ..., parentTaskId: str | None = ..., requiredCapabilities: Sequence[str] | None = ..., outputSchema: dict[str, Any] | None = ..., followUpConfig: FollowUpConfig | dict[str, Any] | None = ..., key: str | None = ..., source: str | None = ..., contextKey: str | None = ..., dir: str | None = ..., vcsRepo: str | None = ..., model: str | None = ..., modelTier: Literal['smol', 'regular', 'smart', 'ultra'] | None = ..., effort: Literal['off', 'low', 'medium', 'high', 'xhigh', 'max'] | None = ..., maxCostUsd: float | None = ..., timeoutSeconds: int | None = ..., slackChannelId: str | None = ..., slackThreadTs: str | None = ..., slackUserId: str | None = ..., requestedByUserId: str | None = ..., idempotencyKey: str | None = ..., offerMode: bool | None = ..., allowDuplicate: bool | None = ...) -> SentTask:
        """Assign or offer a task to an agent, by its id or its name, or add the task to the pool for any worker."""
    def get_task_details(self, *, taskId: str | None = ..., id: str | None = ...) -> TaskDetails:
        """Get one task with its full text, output, change log and attachments."""
    def get_tasks(self, *, status: Sequence[Literal['backlog', 'unassigned', 'offered', 'reviewing', 'pending', 'in_progress', 'paused', 'completed', 'failed', 'cancelled', 'skipped', 'superseded']] | Literal['backlog', 'unassigned', 'offered', 'reviewing', 'pending', 'in_progress', 'paused', 'completed', 'failed', 'cancelled', 'skipped', 'superseded'] | None = ..., agentId: str | None = ..., mineOnly: bool | None = ..., unassigned: bool | None = ..., offeredToMe: bool | None = ..., readyOnly: bool | None = ..., taskType: str | None = ..., tags: Sequence[str] | None = ..., source: Sequence[str] | str | None = ..., parentTaskId: str | None = ..., scheduleId: str | None = ..., search: str | None = ..., createdAfter: str | None = ..., createdBefore: str | None = ..., includeHeartbeat: bool | None = ..., orderBy: Literal['lastUpdatedAt', 'createdAt'] | None = ..., limit: int | None = ..., offset: int | None = ..., countUpTo: int | None = ..., fields: Literal['slim', 'full'] | None = ..., includeFull: bool | None = ...) -> TaskPage:
        """List the tasks that match all of the filters."""
    def wait_task(self, *, taskId: str | None = ..., status: Literal['backlog', 'unassigned', 'offered', 'reviewing', 'pending', 'in_progress', 'paused', 'completed', 'failed', 'cancelled', 'skipped', 'superseded'] | None = ..., waitMs: int | None = ..., id: str | None = ...) -> Task:
        """Wait until a task finishes or `waitMs` elapses, and return the task. Check its `status`."""
    def poll_task(self, *, waitMs: int | None = ...) -> Poll:
        """Claim your next task: an offer, then a task assigned to you, then (for a worker) a pool task."""
    def task_action(self, *, action: Literal['create', 'claim', 'release', 'accept', 'reject', 'to_backlog', 'from_backlog'], taskId: str | None = ..., reason: str | None = ..., task: str | None = ..., taskType: str | None = ..., tags: Sequence[str] | None = ..., priority: int | None = ..., dependsOn: Sequence[str] | None = ..., vcsRepo: str | None = ..., maxCostUsd: float | None = ..., timeoutSeconds: int | None = ...) -> Task:
        """Create a pool task, claim or release a task, accept or reject an offer, or move a task to or from the backlog."""
    def cancel_task(self, *, taskId: str | None = ..., reason: str | None = ..., id: str | None = ...) -> Changed:
        """Cancel an open task. Tasks that depend on it fail. Only its creator or a lead may call this."""
    def pause_task(self, *, taskId: str | None = ..., id: str | None = ...) -> Changed:
        """Pause your in-progress task. It stays assigned to you, uses no capacity and is never considered stalled."""
    def resume_task(self, *, taskId: str | None = ..., id: str | None = ...) -> Changed:
        """Return a paused task to `in_progress`. Its agent must have capacity and budget for it."""
    def store_progress(self, *, taskId: str | None = ..., progress: str | None = ..., status: Literal['in_progress', 'completed', 'failed', 'skipped'] | None = ..., output: str | None = ..., failureReason: str | None = ..., force: bool | None = ..., attachments: Sequence[Attachment | dict[str, Any]] | None = ..., citations: Sequence[Citation | dict[str, Any]] | None = ..., learning: str | Learning | dict[str, Any] | None | None = ..., chainedTaskId: str | None = ..., uiSpec: Any | None = ..., claimEpoch: int | None = ..., persistMemory: bool | None = ..., id: str | None = ...) -> Progress:
        """Report progress on your task, or finish it with `status`. A report on a new pool task claims it."""
    def supersede_task(self, *, taskId: str | None = ..., reason: Literal['graceful_shutdown', 'context_limits', 'manual_supersede', 'crash_recovery'], id: str | None = ...) -> SupersedeResult:
        """End your attempt at a task. A new task resumes it, and its dependents wait for the new task."""
    def declare_model_tiers(self, *, modelTiers: Sequence[Literal['smol', 'regular', 'smart', 'ultra']]) -> None:
        """Declare that you apply a task's `effort` and these `modelTier` values. `swarmlet worker` does so at start-up."""
    def open_session(self, *, agentId: str | None = ..., taskId: str | None = ..., triggerType: str, inboxMessageId: str | None = ..., taskDescription: str | None = ..., runnerSessionId: str | None = ..., providerSessionId: str | None = ..., runtimeInstanceId: str | None = ...) -> OpenSessionResult:
        """Record the start of your session on a task. It replaces any previous session of that task."""
    def list_sessions(self, *, agentId: str | None = ...) -> SessionList:
        """List the active sessions, oldest first."""
    def beat_session(self, *, taskId: str | None = ..., id: str | None = ...) -> HeartbeatResult:
        """Send a heartbeat for your session on this task."""
    def close_session(self, *, taskId: str | None = ..., id: str | None = ...) -> CloseSessionResult:
        """Close your session on this task. It is also closed when the task finishes."""
    def store_transcript(self, *, idempotencyKey: str | None = ..., sessionId: str, iteration: int | None = ..., lines: Sequence[str], taskId: str | None = ..., cli: str | None = ...) -> StoreTranscriptResult:
        """Append lines to your session's transcript. Secrets are redacted before the lines are stored."""
    def read_transcript(self, *, taskId: str | None = ..., limit: int | None = ..., end: int | None = ..., id: str | None = ...) -> Transcript:
        """Read a task's transcript, oldest line first. Only its agent or a lead may call this."""
    def record_cost(self, *, sessionId: str, taskId: str | None = ..., totalCostUsd: float | None = ..., inputTokens: int | None = ..., outputTokens: int | None = ..., cacheReadTokens: int | None = ..., cacheWriteTokens: int | None = ..., reasoningOutputTokens: int | None = ..., thinkingTokens: int | None = ..., durationMs: int | None = ..., numTurns: int | None = ..., model: str | None = ..., provider: str | None = ..., isError: bool | None = ..., idempotencyKey: str | None = ..., agentId: str | None = ...) -> RecordCostResult:
        """Record token usage and its cost. Each call adds a row, and a task that passes a cost limit is stopped."""
    def update_cost(self, *, sessionId: str, taskId: str, totalCostUsd: float | None = ..., inputTokens: int | None = ..., outputTokens: int | None = ..., cacheReadTokens: int | None = ..., cacheWriteTokens: int | None = ..., reasoningOutputTokens: int | None = ..., thinkingTokens: int | None = ..., durationMs: int | None = ..., numTurns: int | None = ..., model: str | None = ..., provider: str | None = ..., isError: bool | None = ..., isRunning: bool | None = ...) -> UpdateCostResult:
        """Report your session's totals so far, which replace its earlier totals. No total decreases."""
    def list_costs(self, *, taskId: str | None = ..., agentId: str | None = ..., limit: int | None = ...) -> CostList:
        """List the token usage and cost of sessions, newest first. Use db_query for totals."""
    def list_stalled_tasks(self) -> StalledTasks:
        """List the stalled tasks among the 100 in-progress tasks that have been inactive longest."""
    def sweep_now(self) -> SweepResult:
        """Run the sweep for stalled tasks now. The server also runs it periodically."""
    def create_repo(self, *, url: str, name: str, clonePath: str | None = ..., defaultBranch: str | None = ..., autoClone: bool | None = ..., hooks: NewHooks | dict[str, Any] | None = ..., guidelines: NewGuidelines | dict[str, Any] | None = ...) -> SavedRepo:
        """Register a git repository. A task whose `vcsRepo` is its name or URL then gets a worktree and a branch."""
    def get_repos(self, *, name: str | None = ..., autoClone: bool | None = ...) -> RepoList:
        """List the registered git repositories and their guidelines."""
    def get_repo(self, *, id: str) -> Repo:
        """Get one repository."""
    def update_repo(self, *, id: str, url: str | None = ..., name: str | None = ..., clonePath: str | None = ..., defaultBranch: str | None = ..., autoClone: bool | None = ..., hooks: NewHooks | dict[str, Any] | None = ..., guidelines: NewGuidelines | dict[str, Any] | None = ...) -> SavedRepo:
        """Update a repository. A worker may change only `autoClone`, `mergeChecks` and `review`."""
    def delete_repo(self, *, id: str, force: bool | None = ...) -> Acknowledgement:
        """Unregister a repository, and delete its stored changes. The remote is not changed."""
    def get_task_diff(self, *, taskId: str | None = ..., offset: int | None = ..., limit: int | None = ..., patchOffset: int | None = ..., maxPatchLength: int | None = ..., waitMs: int | None = ..., id: str | None = ...) -> Diff:
        """Get the diff and merge status of a task's branch. If the result has `next`, pass it to get the next page."""
    def list_changes(self, *, repo: str | None = ..., reviewStatus: Literal['draft', 'awaiting_review', 'approved', 'changes_requested'] | None = ..., mergeStatus: Literal['pending', 'queued', 'merged', 'checks_failed', 'conflict'] | None = ..., limit: int | None = ..., offset: int | None = ...) -> ChangePage:
        """List the changes that tasks made to repositories, last updated first."""
    def review_change(self, *, taskId: str | None = ..., decision: Literal['approve', 'request_changes'], commit: str | None = ..., body: str | None = ..., comments: Sequence[ReviewComment | dict[str, Any]] | None = ..., id: str | None = ...) -> ReviewResult:
        """Approve another agent's change for merging, or send it back with comments as a task on the same branch."""
    def open_checkout(self, *, taskId: str, waitMs: int | None = ...) -> CheckoutResult:
        """For workers: get the branch and the start commit of your task. An earlier checkout of it becomes stale."""
    def store_checkpoint(self, *, checkoutId: str, headCommit: str | None = ..., bundle: str | None = ..., isFinal: bool | None = ..., error: str | None = ...) -> StoredCheckpoint:
        """For workers: store the current state of a task's branch."""
    def wait_checkpoint_request(self, *, checkoutId: str, waitMs: int | None = ...) -> CheckpointRequest:
        """For workers: wait until a child task or the end of the task needs a checkpoint."""
    def claim_check(self, *, runnerId: str, waitMs: int | None = ...) -> ClaimedCheck:
        """For workers: wait for a merge candidate whose checks must run, and lease it."""
    def renew_check(self, *, checkId: str) -> Acknowledgement:
        """For workers: extend the lease of a check."""
    def report_check(self, *, checkId: str, passed: bool, output: str | None = ...) -> Acknowledgement:
        """For workers: report the result of a check."""
    def get_harness_token(self) -> HarnessToken:
        """For workers: get a token with your agent's rights, except that it cannot store checkpoints or report checks."""
    def request_human_input(self, *, idempotencyKey: str | None = ..., title: str, questions: Sequence[Question | dict[str, Any]], timeoutSeconds: int | None = ..., detached: bool | None = ..., taskId: str | None = ...) -> HumanInputReceipt:
        """Ask a person. Returns at once; the outcome reaches you as a `hitl-follow-up` task."""
    def create_approval_request(self, *, title: str, questions: Sequence[Question | dict[str, Any]], approvers: Approvers | dict[str, Any] | None = ..., timeoutSeconds: int | None = ..., notifications: Sequence[NotificationTarget | dict[str, Any]] | None = ..., idempotencyKey: str | None = ..., sourceTaskId: str | None = ...) -> ApprovalRequestResult:
        """Create an approval request."""
    def list_approval_requests(self, *, status: Literal['pending', 'approved', 'rejected', 'timeout', 'cancelled'] | None = ..., workflowRunId: str | None = ..., sourceTaskId: str | None = ..., limit: int | None = ..., offset: int | None = ...) -> ApprovalRequestList:
        """List approval requests, newest first. A worker sees only its own."""
    def get_approval_request(self, *, requestId: str | None = ..., id: str | None = ...) -> ApprovalRequestResult:
        """Read an approval request. For the asking agent or a lead."""
    def respond_to_approval_request(self, *, requestId: str | None = ..., responses: dict[str, Any], respondedBy: str | None = ..., id: str | None = ...) -> ApprovalRequestResult:
        """Answer an approval request. Only the first answer is accepted."""
    def cancel_approval_request(self, *, requestId: str | None = ..., reason: str | None = ..., id: str | None = ...) -> CancellationResult:
        """Cancel a pending approval request, and a run that waits for it. For the asking agent or a lead."""
    def steer_task(self, *, taskId: str | None = ..., idempotencyKey: str | None = ..., message: str, mode: Literal['queue', 'steer'] | None = ..., onUnsupported: Literal['degrade', 'fail'] | None = ..., id: str | None = ...) -> SteeringOutcome:
        """Send a message to the agent that works on a task. Only its creator or a lead may call this."""
    def accept_steer(self, *, steeringMessageId: str | None = ..., note: str | None = ..., id: str | None = ...) -> MessageResult:
        """Acknowledge a message that was marked `[steering <id>]`."""
    def list_steering_messages(self, *, taskId: str | None = ..., id: str | None = ...) -> MessageList:
        """List a task's steering messages, oldest first. Those of a superseded task are with its successor."""
    def poll_steering_messages(self, *, taskId: str | None = ..., after: str | None = ..., waitMs: int | None = ..., id: str | None = ...) -> MessageList:
        """List a task's pending steering messages, oldest first."""
    def mark_steering_delivered(self, *, steeringMessageId: str | None = ..., mode: Literal['queue', 'steer'], id: str | None = ...) -> MessageResult:
        """Report that your harness has received a pending message."""
    def mark_steering_undeliverable(self, *, steeringMessageId: str | None = ..., reason: str, id: str | None = ...) -> MessageResult:
        """Report that your harness cannot receive a pending message, which then becomes a follow-up task."""
    def declare_steer_modes(self, *, steerModes: Sequence[Literal['queue', 'steer']]) -> None:
        """Declare how you deliver steering messages to a running task. `swarmlet worker` does so at start-up."""
    def kv_get(self, *, namespace: str | None = ..., key: str) -> KvEntry:
        """Read one entry of the key-value store."""
    def kv_set(self, *, namespace: str | None = ..., key: str, value: Any, valueType: Literal['json', 'string', 'integer'] | None = ..., expiresInSec: float | None = ..., ttlSeconds: float | None = ...) -> KvEntry:
        """Store a value under a key, replacing any existing value."""
    def kv_incr(self, *, namespace: str | None = ..., key: str, by: int | None = ...) -> KvEntry:
        """Increment a counter atomically. A missing key starts at 0. An existing expiry is preserved."""
    def kv_delete(self, *, namespace: str | None = ..., key: str) -> None:
        """Delete one entry."""
    def kv_list(self, *, namespace: str | None = ..., prefix: str | None = ..., limit: int | None = ..., offset: int | None = ...) -> KvListData:
        """List a namespace's entries in key order."""
    def list_namespaces(self, *, limit: int | None = ..., offset: int | None = ...) -> Namespaces:
        """List the namespaces that have entries."""
    def memory_store(self, *, intent: str | None = ..., content: str, name: str | None = ..., scope: Literal['agent', 'swarm'] | None = ..., tags: Sequence[str] | None = ..., key: str | None = ..., taskId: str | None = ...) -> StoredMemory:
        """Store a fact or lesson for later tasks. Search first, and edit an existing memory instead of duplicating it."""
    def memory_search(self, *, intent: str | None = ..., query: str, scope: Literal['all', 'agent', 'swarm'] | None = ..., source: Literal['manual', 'file_index', 'session_summary', 'task_completion'] | None = ..., limit: int | None = ...) -> MemoryMatches:
        """Search your own and the swarm's memories, best match first."""
    def memory_get(self, *, intent: str | None = ..., memoryId: str | None = ..., id: str | None = ...) -> MemoryDetails:
        """Read one memory, with its version and key."""
    def memory_edit(self, *, intent: str | None = ..., memoryId: str | None = ..., key: str | None = ..., scope: Literal['agent', 'swarm'] | None = ..., mode: Literal['replace', 'exact'] | None = ..., content: str | None = ..., oldString: str | None = ..., newString: str | None = ..., expectedVersion: int | None = ..., id: str | None = ...) -> EditedMemory:
        """Replace a memory's content, or one substring of it. The id does not change."""
    def memory_delete(self, *, intent: str | None = ..., memoryId: str | None = ..., id: str | None = ...) -> MemoryDeletion:
        """Delete one of your memories. A lead can delete any memory in the `swarm` scope."""
    def memory_rate(self, *, id: str | None = ..., useful: bool, note: str | None = ..., taskId: str | None = ..., referencesSource: str | None = ..., memoryId: str | None = ...) -> Rating:
        """Record whether a memory was useful. Replaces your previous rating of it."""
    def list_memories(self, *, limit: int | None = ..., offset: int | None = ...) -> MemoryPage:
        """List all agents' memories, most recently updated first. Does not increment `accessCount`."""
    def inject_learning(self, *, agentId: str, learning: str, category: Literal['mistake-pattern', 'best-practice', 'codebase-knowledge', 'preference']) -> InjectedLearning:
        """Store your feedback as a memory that a worker owns and all agents can find."""
    def skill_get(self, *, skillId: str | None = ..., id: str | None = ..., name: str | None = ...) -> Skill:
        """Read a skill, including its content. Your own skill takes precedence over a shared skill of the same name."""
    def skill_list(self, *, scope: Literal['agent', 'swarm', 'global'] | None = ..., agentId: str | None = ..., type: Literal['personal', 'remote'] | None = ..., enabled: bool | None = ..., search: str | None = ..., installed: bool | None = ..., includeContent: bool | None = ..., fields: Literal['slim', 'full'] | None = ..., installedOnly: bool | None = ..., scopeId: str | None = ...) -> SkillList:
        """List shared skills and your own, ordered by name. A lead and the operator see all agents' skills."""
    def skill_search(self, *, query: str, limit: int | None = ...) -> SkillList:
        """Search enabled skills by name and description, best match first. skill-get returns the content."""
    def skill_create(self, *, content: str, scope: Literal['agent', 'swarm', 'global'] | None = ..., systemDefault: bool | None = ..., isEnabled: bool | None = ...) -> SavedSkill:
        """Create a skill and install it for yourself. It applies from your next task."""
    def skill_update(self, *, skillId: str | None = ..., content: str | None = ..., isEnabled: bool | None = ..., scope: Literal['agent', 'swarm', 'global'] | None = ..., systemDefault: bool | None = ..., id: str | None = ...) -> SavedSkill:
        """Update a skill that you own. New content increments its version."""
    def skill_delete(self, *, skillId: str | None = ..., id: str | None = ...) -> Acknowledgement:
        """Delete a skill that you own, and uninstall it for all agents."""
    def skill_install(self, *, skillId: str | None = ..., agentId: str | None = ..., id: str | None = ...) -> SkillInstallation:
        """Install a skill. It applies from the agent's next task."""
    def skill_uninstall(self, *, skillId: str | None = ..., agentId: str | None = ..., id: str | None = ...) -> Acknowledgement:
        """Uninstall a skill, including a default skill. The skill is not deleted."""
    def skill_publish(self, *, skillId: str | None = ..., id: str | None = ...) -> SkillReview:
        """Create a task for the lead to review one of your private skills and share it with the swarm."""
    def get_profile(self, *, agentId: str | None = ..., id: str | None = ...) -> Profile:
        """Read an agent with its six profile texts."""
    def update_profile(self, *, agentId: str | None = ..., name: str | None = ..., description: str | None = ..., role: str | None = ..., capabilities: Sequence[str] | None = ..., soulMd: str | None = ..., identityMd: str | None = ..., claudeMd: str | None = ..., toolsMd: str | None = ..., heartbeatMd: str | None = ..., setupScript: str | None = ..., expectedHashes: dict[str, Any] | None = ..., changeSource: Literal['self_edit', 'lead_coaching', 'api', 'system', 'session_sync'] | None = ..., changeReason: str | None = ..., changedByAgentId: str | None = ..., id: str | None = ...) -> Profile:
        """Update an agent's description and profile texts. Each text replaces the whole field; an empty one clears it."""
    def context_history(self, *, agentId: str | None = ..., field: Literal['soulMd', 'identityMd', 'claudeMd', 'toolsMd', 'heartbeatMd', 'setupScript'] | None = ..., limit: int | None = ..., id: str | None = ...) -> History:
        """List the versions of an agent's profile texts, newest first."""
    def context_diff(self, *, versionId: str, compareToVersionId: str | None = ...) -> VersionDiff:
        """Return the unified diff between two versions of a profile text."""
    def create_page(self, *, slug: str | None = ..., description: str | None = ..., password: str | None = ..., key: str | None = ..., theme: Any | None = ..., themeTokens: Any | None = ..., designVersion: Any | None = ..., needsCredentials: Any | None = ..., title: str, body: str, contentType: Literal['text/html', 'image/svg+xml', 'application/json'], authMode: Literal['authed', 'public', 'password'] | None = ...) -> SavedPage:
        """Publish an HTML, SVG or JSON page for people to read."""
    def update_page(self, *, slug: str | None = ..., description: str | None = ..., password: str | None = ..., key: str | None = ..., theme: Any | None = ..., themeTokens: Any | None = ..., designVersion: Any | None = ..., needsCredentials: Any | None = ..., id: str, title: str | None = ..., body: str | None = ..., contentType: Literal['text/html', 'image/svg+xml', 'application/json'] | None = ..., authMode: Literal['authed', 'public', 'password'] | None = ...) -> SavedPage:
        """Change the given fields of a page that you own, as a new version."""
    def get_page(self, *, id: str) -> Page:
        """Read a page. One with a password is for its owner, leads and the operator."""
    def list_pages(self, *, agentId: str | None = ..., q: str | None = ..., key: str | None = ..., keyPrefix: str | None = ..., limit: int | None = ..., offset: int | None = ...) -> PageList:
        """List pages without their bodies, the most recently updated first."""
    def list_page_versions(self, *, id: str) -> PageVersionList:
        """List the versions of a page that you own, without their bodies, newest first."""
    def get_page_version(self, *, id: str, version: int) -> PageVersion:
        """Read one version of a page that you own."""
    def delete_page(self, *, pageId: str | None = ..., slug: str | None = ..., id: str | None = ...) -> None:
        """Delete a page that you own, with all its versions."""
    def app_upsert(self, *, appId: str | None = ..., name: str | None = ..., description: str | None = ..., definition: dict[str, Any] | None = ...) -> SavedApp:
        """Create or update an app: typed tables shared by the swarm, with named queries. An update deletes no values."""
    def app_get(self, *, appId: str) -> AppDetails:
        """Read an app's definition."""
    def app_list(self) -> AppList:
        """List the swarm's apps by name, without their definitions."""
    def app_delete(self, *, appId: str) -> AppDeletion:
        """Delete an app that you created, with all its rows."""
    def app_query(self, *, appId: str, query: str, params: dict[str, Any] | None = ..., offset: int | None = ...) -> AppQueryResult:
        """Run one of an app's named queries. In a script, a literal `appId` and `query` give typed rows."""
    def app_list_rows(self, *, appId: str, model: str, filter: dict[str, Any] | None = ..., sort: str | None = ..., limit: int | None = ..., offset: int | None = ..., equals: dict[str, Any] | None = ...) -> RowPage:
        """List the rows of an app's model."""
    def app_create_row(self, *, appId: str, model: str, values: dict[str, Any]) -> RowResult:
        """Add a row to an app's model."""
    def app_create_rows(self, *, appId: str, model: str, rows: Sequence[NewRow | dict[str, Any]]) -> CreatedRows:
        """Add several rows to an app's model atomically."""
    def create_rows_from_values(self, *, appId: str, model: str, rows: Sequence[dict[str, Any]]) -> CreatedRows:
        """Like `app_createRows`, but each row is its values."""
    def get_row(self, *, appId: str, model: str, rowId: str | None = ..., id: str | None = ...) -> RowResult:
        """Read one row of an app's model."""
    def app_update_row(self, *, appId: str, model: str, rowId: str | None = ..., values: dict[str, Any], id: str | None = ...) -> RowResult:
        """Update columns of a row."""
    def app_delete_row(self, *, appId: str, model: str, rowId: str | None = ..., id: str | None = ...) -> RowDeletion:
        """Delete one row."""
    def delete_rows(self, *, appId: str, model: str, equals: dict[str, Any], limit: int | None = ...) -> BulkDeletion:
        """Delete the matching rows atomically, oldest first."""
    def db_query(self, *, sql: str | None = ..., params: Sequence[Any] | dict[str, Any] | None = ..., query: str | None = ...) -> QueryResult:
        """Run one read-only SQL query, to count, group or join without fetching lists."""
    def script_run(self, *, idempotencyKey: str | None = ..., name: str | None = ..., source: str | None = ..., language: Literal['typescript', 'python'] | None = ..., args: Any | None = ..., scope: Literal['agent', 'global'] | None = ..., intent: str | None = ..., timeoutMs: int | None = ..., fsMode: Literal['none', 'workspace-rw'] | None = ..., dryRun: bool | None = ..., resumeFrom: str | None = ..., onUnknown: Literal['stop', 'repeat'] | None = ..., onUnmatched: Literal['stop', 'continue'] | None = ...) -> RunEnvelope:
        """Run a TypeScript or Python script instead of a chain of tool calls. You receive only its return value."""
    def script_upsert(self, *, name: str, scope: Literal['agent', 'global'] | None = ..., source: str, language: Literal['typescript', 'python'] | None = ..., description: str | None = ..., intent: str | None = ..., fsMode: Literal['none', 'workspace-rw'] | None = ...) -> SavedScript:
        """Type-check a script and save it as a new version of `name`. Use it for logic that will run more than once."""
    def script_rollback(self, *, name: str, scope: Literal['agent', 'global'] | None = ..., version: int) -> SavedScript:
        """Save an earlier version of a script as its latest version. The versions in between are retained."""
    def script_delete(self, *, name: str, scope: Literal['agent', 'global'] | None = ..., force: bool | None = ...) -> ScriptDeletion:
        """Delete a saved script and all its versions. Its run history is retained."""
    def script_search(self, *, query: str | None = ..., scope: Literal['agent', 'global'] | None = ..., limit: int | None = ...) -> ScriptMatches:
        """Search your private scripts and the global ones by what they do. Search before you write a new script."""
    def list_scripts(self, *, scope: Literal['agent', 'global'] | None = ..., includeScratch: bool | None = ..., search: str | None = ..., limit: int | None = ..., offset: int | None = ...) -> ScriptList:
        """List the global scripts and your own, by name. A lead and the operator see every agent's."""
    def script_get(self, *, name: str | None = ..., scope: Literal['agent', 'global'] | None = ..., version: int | None = ..., id: str | None = ...) -> ScriptSource:
        """Get a saved script's source, in its latest or an earlier version."""
    def list_script_versions(self, *, name: str | None = ..., scope: Literal['agent', 'global'] | None = ..., limit: int | None = ..., offset: int | None = ..., id: str | None = ...) -> ScriptVersions:
        """List a script's versions, newest first."""
    def script_query_types(self, *, methods: Sequence[str] | None = ..., topics: Sequence[str] | None = ..., name: str | None = ..., scope: Literal['agent', 'global'] | None = ..., language: Literal['typescript', 'python'] | None = ...) -> ScriptTypes:
        """Get the script SDK's types. Without `methods` or `topics` you get all of them, which is long."""
    def get_script_run(self, *, id: str | None = ..., stepStatus: Literal['running', 'waiting', 'completed', 'failed', 'cancelled'] | None = ..., includeCalls: bool | None = ..., limit: int | None = ..., offset: int | None = ..., runId: str | None = ...) -> RunDetails:
        """Get a run's source, arguments, result or error, logs and steps. Requires the run's owner or a lead."""
    def list_script_runs(self, *, status: Literal['running', 'paused', 'completed', 'failed', 'cancelled', 'aborted_limit'] | None = ..., awaitsAnswer: bool | None = ..., agentId: str | None = ..., scriptId: str | None = ..., scriptName: str | None = ..., apiEndpointId: str | None = ..., limit: int | None = ..., offset: int | None = ...) -> RunPage:
        """List your runs, newest first. A lead and the operator see every agent's."""
    def read_file(self, *, path: str, exact: bool | None = ...) -> FileContent:
        """Read a file on the drive, with its secrets redacted."""
    def list_files(self, *, path: str | None = ...) -> Listing:
        """List a directory on the drive. `/afs/private` is the caller's; the operator selects one with `X-Agent-ID`."""
    def list_endpoints(self, *, scriptId: str | None = ..., scope: Literal['agent', 'global'] | None = ..., includeSecrets: bool | None = ..., name: str | None = ..., scriptName: str | None = ...) -> Endpoints:
        """List a script's public endpoints."""
    def create_endpoint(self, *, scriptId: str | None = ..., scope: Literal['agent', 'global'] | None = ..., enabled: bool | None = ..., label: str | None = ..., version: int | Literal['latest'] | None = ..., rateLimitPerMinute: int | None = ..., authMode: Literal['none', 'bearer'] | None = ..., agentId: str | None = ..., name: str | None = ..., scriptName: str | None = ...) -> Endpoint:
        """Expose a saved script to callers outside the swarm. The response has the URL and the token."""
    def update_endpoint(self, *, scriptId: str | None = ..., scope: Literal['agent', 'global'] | None = ..., endpointId: str, enabled: bool | None = ..., label: str | None = ..., version: int | Literal['latest'] | None = ..., rateLimitPerMinute: int | None = ..., name: str | None = ..., scriptName: str | None = ...) -> Endpoint:
        """Update an endpoint. Omitted fields are unchanged."""
    def rotate_endpoint_token(self, *, scriptId: str | None = ..., scope: Literal['agent', 'global'] | None = ..., endpointId: str, name: str | None = ..., scriptName: str | None = ...) -> Endpoint:
        """Replace an endpoint's token. The old token is invalid immediately."""
    def delete_endpoint(self, *, scriptId: str | None = ..., scope: Literal['agent', 'global'] | None = ..., endpointId: str, name: str | None = ..., scriptName: str | None = ...) -> EndpointDeletion:
        """Delete an endpoint. Its run history is retained."""
    def reveal_endpoint_token(self, *, scriptId: str | None = ..., scope: Literal['agent', 'global'] | None = ..., endpointId: str, name: str | None = ..., scriptName: str | None = ...) -> EndpointToken:
        """Read an endpoint's token."""
    def list_bindings(self) -> BindingList:
        """List the credential bindings."""
    def list_oauth_apps(self) -> OAuthAppList:
        """List the OAuth apps, each with the accounts that have authorized it."""
    def credential_bindings(self, *, action: Literal['list', 'upsert', 'disable', 'delete', 'oauth-app-upsert', 'oauth-authorize-url', 'oauth-authorizations-list', 'oauth-revoke'] | None = ..., id: str | None = ..., configKey: str | None = ..., allowedHosts: Sequence[str] | None = ..., headerTemplate: str | None = ..., queryTemplate: str | None = ..., scope: Literal['global', 'agent', 'repo'] | None = ..., scopeId: str | None = ..., active: bool | None = ..., authKind: Literal['config', 'oauth'] | None = ..., oauthAuthorizationId: str | None = ..., provider: str | None = ..., presetId: Literal['github', 'google', 'jira', 'linear', 'notion', 'slack'] | None = ..., resource: str | None = ..., clientId: str | None = ..., clientSecret: str | None = ..., authorizeUrl: str | None = ..., tokenUrl: str | None = ..., userinfoUrl: str | None = ..., revocationUrl: str | None = ..., scopes: Sequence[str] | None = ..., scopeSeparator: Literal[' ', ','] | None = ..., extraParams: dict[str, Any] | None | None = ..., tokenAuthStyle: Literal['body', 'basic', 'none'] | None = ..., tokenBodyFormat: Literal['form', 'json'] | None = ..., label: str | None = ...) -> ManageBindingsResult:
        """Let scripts use a secret without seeing it: `[REDACTED:KEY]` in a request is filled in for the allowed hosts."""
    def delete_oauth_app(self, *, provider: str) -> Acknowledgement:
        """Delete an OAuth app. Revoke its authorizations first, so that the provider is notified."""
    def list_connections(self) -> ConnectionList:
        """List the global connections and your own. A lead and the operator see all."""
    def script_connections(self, *, action: Literal['list', 'upsert-openapi', 'upsert-graphql', 'upsert-mcp', 'refresh', 'disable', 'enable', 'delete'] | None = ..., kind: Literal['openapi', 'graphql', 'mcp'] | None = ..., id: str | None = ..., slug: str | None = ..., displayName: str | None = ..., scope: Literal['global', 'agent', 'repo'] | None = ..., scopeId: str | None = ..., enabled: bool | None = ..., baseUrl: str | None = ..., openapiSpecUrl: str | None = ..., openapiSpecJson: str | None = ..., allowedHosts: Sequence[str] | None = ..., auth: Auth | dict[str, Any] | None = ..., credentialBindingId: str | None = ..., configKey: str | None = ..., headerTemplate: str | None = ..., queryTemplate: str | None = ..., mcpServerId: str | None = ..., specSource: dict[str, Any] | None = ..., url: str | None = ..., openapiSpec: str | None = ...) -> ManageConnectionsResult:
        """List the APIs and MCP servers that scripts call as `ctx.api.<slug>` and `ctx.mcp.<slug>`. A lead registers them."""
    def get_connection(self, *, id: str) -> ConnectionResult:
        """Read one connection."""
    def refresh_connection(self, *, id: str) -> ManageConnectionsResult:
        """Import a connection's operations again, and list the saved scripts that no longer type-check."""
    def disable_connection(self, *, id: str) -> ManageConnectionsResult:
        """Make a connection unavailable to scripts. Its settings are preserved."""
    def call_connection_tool(self, *, id: str, tool: str, arguments: dict[str, Any] | None = ...) -> McpCallResult:
        """Call one tool of an MCP connection that your scripts could use."""
    def extension_install(self, *, manifest: dict[str, Any] | str, files: dict[str, Any], config: dict[str, Any] | None = ..., priority: int | None = ..., activate: bool | None = ...) -> InstalledExtension:
        """Validate a bundle and store it, disabled. Changed content becomes a new, inactive version."""
    def extension_validate(self, *, manifest: dict[str, Any] | str, files: dict[str, Any], config: dict[str, Any] | None = ...) -> ValidBundle:
        """Check a bundle as extension-install does, and store nothing. A worker may call this."""
    def update_extension(self, *, id: str, priority: int | None = ..., config: dict[str, Any] | None = ..., description: str | None = ...) -> ChangedExtension:
        """Update an extension's description, config or priority. If it is enabled, the last two require the operator."""
    def enable_extension(self, *, id: str, mode: Literal['enforce', 'shadow'] | None = ...) -> ChangedExtension:
        """Load the active version, start sending events to it, and switch on its assets."""
    def disable_extension(self, *, id: str) -> ChangedExtension:
        """Disable an extension, and stop the runs, schedules, workflows and endpoints that it owns."""
    def activate_extension_version(self, *, id: str, version: int, mode: Literal['enforce', 'shadow'] | None = ...) -> ChangedExtension:
        """Set the active version. It is loaded first, and if loading fails the previous version keeps running."""
    def delete_extension(self, *, id: str) -> ExtensionDeletion:
        """Delete a disabled extension, with its versions, assets, run log and state."""
    def extension_list(self, *, enabledOnly: bool | None = ...) -> ExtensionList:
        """List the installed extensions, by priority and then name."""
    def get_extension(self, *, id: str) -> ExtensionBundle:
        """Read an extension, with the files of its newest version."""
    def list_extension_versions(self, *, id: str) -> ExtensionVersions:
        """List an extension's versions, newest first."""
    def list_extension_runs(self, *, id: str, limit: int | None = ...) -> ExtensionRuns:
        """List the calls of the extension's handlers, newest first. A worker gets no subjects, changes or log lines."""
    def list_task_hooks(self, *, taskId: str | None = ..., id: str | None = ...) -> ExtensionRuns:
        """List the `pre.task.create` handler calls for a task that are still in the run logs, in execution order."""
    def get_extension_config_schema(self, *, id: str) -> ConfigSchema:
        """Return the JSON Schema of the `config` that the active version exports, or null if it exports none."""
    def extension_backtest(self, *, id: str, limit: int | None = ..., version: int | None = ...) -> ExtensionBacktest:
        """Replay recent events through a stored version, enabled or not, and count what it would have done."""
    def launch_script_run(self, *, idempotencyKey: str | None = ..., source: str | None = ..., language: Literal['typescript', 'python'] | None = ..., name: str | None = ..., scope: Literal['agent', 'global'] | None = ..., args: Any | None = ..., scriptName: str | None = ..., intent: str | None = ..., requestedByUserId: str | None = ..., background: bool | None = ..., dryRun: bool | None = ..., stepResults: dict[str, Any] | None = ...) -> LaunchResult:
        """Start a script as a durable run, which can wait for days and survives restarts without repeating a write."""
    def cancel_script_run(self, *, id: str | None = ..., runId: str | None = ...) -> None:
        """Cancel a durable run and its open tasks. A run that has ended is unchanged. For its owner or a lead."""
    def resume_script_run(self, *, id: str | None = ..., source: str | None = ..., onUnmatched: Literal['stop', 'continue'] | None = ..., runId: str | None = ...) -> LaunchResult:
        """Resume a failed durable run. Completed steps are replayed. Failed steps run again, and may have a new config."""
    def list_approvals(self, *, runId: str | None = ..., limit: int | None = ..., offset: int | None = ...) -> Approvals:
        """List the unanswered `humanInTheLoop` steps of durable runs, oldest first."""
    def answer_run(self, *, id: str | None = ..., label: str | None = ..., requestId: str | None = ..., answer: Any, runId: str | None = ...) -> AnswerResult:
        """Answer a run's `humanInTheLoop` step. Only the first answer is accepted."""
    def create_workflow(self, *, description: str | None = ..., enabled: bool | None = ..., triggers: Sequence[WebhookTrigger | dict[str, Any] | ScheduleTrigger | dict[str, Any] | EventTrigger | dict[str, Any]] | None = ..., input: dict[str, Any] | None = ..., triggerSchema: dict[str, Any] | None = ..., cooldown: Cooldown | dict[str, Any] | None = ..., name: str, definition: WorkflowDefinition | dict[str, Any]) -> Workflow:
        """Save a graph of nodes, which runs durably with your permissions."""
    def update_workflow(self, *, id: str | None = ..., description: str | None = ..., enabled: bool | None = ..., triggers: Sequence[WebhookTrigger | dict[str, Any] | ScheduleTrigger | dict[str, Any] | EventTrigger | dict[str, Any]] | None = ..., input: dict[str, Any] | None = ..., triggerSchema: dict[str, Any] | None = ..., cooldown: Cooldown | dict[str, Any] | None = ..., name: str | None = ..., definition: WorkflowDefinition | dict[str, Any] | None = ..., workflowId: str | None = ...) -> Workflow:
        """Replace the given fields of a workflow. Null removes an optional one. For its owner or a lead."""
    def get_workflow(self, *, id: str | None = ..., workflowId: str | None = ...) -> Workflow:
        """Read a workflow, with its definition and edges. For its owner or a lead."""
    def list_workflows(self, *, enabled: bool | None = ..., includeFull: bool | None = ...) -> list[Any]:
        """List the swarm's workflows by name."""
    def delete_workflow(self, *, id: str | None = ..., workflowId: str | None = ...) -> None:
        """Delete a workflow. Its runs continue and stay in the history. For its owner or a lead."""
    def patch_workflow(self, *, id: str | None = ..., description: str | None = ..., enabled: bool | None = ..., triggers: Sequence[WebhookTrigger | dict[str, Any] | ScheduleTrigger | dict[str, Any] | EventTrigger | dict[str, Any]] | None = ..., input: dict[str, Any] | None = ..., triggerSchema: dict[str, Any] | None = ..., cooldown: Cooldown | dict[str, Any] | None = ..., name: str | None = ..., delete: Sequence[str] | None = ..., create: Sequence[WorkflowNode | dict[str, Any]] | None = ..., update: Sequence[NodeUpdate | dict[str, Any]] | None = ..., onNodeFailure: Literal['fail', 'continue'] | None = ..., workflowId: str | None = ...) -> Workflow:
        """Delete, create and update a workflow's nodes, atomically and in that order. For its owner or a lead."""
    def patch_workflow_node(self, *, id: str | None = ..., type: Literal['swarm-script', 'script', 'raw-llm', 'property-match', 'code-match', 'validate', 'agent-task', 'foreach', 'human-in-the-loop', 'notify', 'wait', 'sub-workflow'] | None = ..., config: dict[str, Any] | None = ..., label: str | None = ..., next: str | Sequence[str] | dict[str, Any] | None = ..., inputs: dict[str, Any] | None = ..., retry: RetryPolicy | dict[str, Any] | None = ..., outputSchema: dict[str, Any] | None = ..., validation: NodeValidation | dict[str, Any] | None = ..., nodeId: str, workflowId: str | None = ...) -> Workflow:
        """Replace the given fields of one node. Null removes an optional one. For its owner or a lead."""
    def trigger_workflow(self, *, id: str | None = ..., triggerData: Any | None = ..., workflowId: str | None = ...) -> TriggerResult:
        """Start a workflow run, which has the permissions of the workflow's creator. For that agent or a lead."""
    def get_workflow_run(self, *, id: str | None = ..., includeDefinition: bool | None = ..., runId: str | None = ...) -> WorkflowRunDetails:
        """Read a workflow's run, with the input and output of each step. For its owner or a lead."""
    def list_workflow_runs(self, *, workflowId: str, status: Literal['running', 'waiting', 'completed', 'failed', 'skipped', 'cancelled'] | None = ..., limit: int | None = ..., offset: int | None = ...) -> WorkflowRuns:
        """List a workflow's runs, newest first. For its owner or a lead."""
    def retry_workflow_run(self, *, id: str | None = ..., onUnmatched: Literal['stop', 'continue'] | None = ..., runId: str | None = ...) -> Acknowledgement:
        """Resume a failed run with the current definition. Completed nodes do not run again. For its owner or a lead."""
    def cancel_workflow_run(self, *, id: str | None = ..., reason: str | None = ..., runId: str | None = ...) -> Acknowledgement:
        """Cancel a run, with its open tasks, requests and sub-workflows. For its owner or a lead."""
    def send_workflow_run_event(self, *, name: str, payload: dict[str, Any] | None = ..., runId: str) -> EventResult:
        """Send an event to a run's `wait` nodes. If none waits for it yet, the next one receives it."""
    def send_workflow_event(self, *, name: str, payload: dict[str, Any] | None = ...) -> EventResult:
        """Send an event to the current `wait` nodes with the scope `global`. A worker's reaches only its own runs."""
    def create_schedule(self, *, description: str | None = ..., enabled: bool | None = ..., scheduleType: Literal['recurring', 'one_time'] | None = ..., cronExpression: str | None = ..., intervalMs: int | None = ..., delayMs: int | None = ..., runAt: str | None = ..., timezone: str | None = ..., targetType: Literal['agent-task', 'workflow', 'script'] | None = ..., taskTemplate: str | None = ..., taskType: str | None = ..., tags: Sequence[str] | None = ..., priority: int | None = ..., targetAgentId: str | None = ..., model: str | None = ..., workflowId: str | None = ..., scriptName: str | None = ..., scriptVersion: int | None = ..., scriptArgs: Any | None = ..., name: str) -> Schedule:
        """Create a schedule that sends a task or runs a script or workflow: by cron expression, at an interval or once."""
    def update_schedule(self, *, description: str | None = ..., enabled: bool | None = ..., scheduleType: Literal['recurring', 'one_time'] | None = ..., cronExpression: str | None = ..., intervalMs: int | None = ..., delayMs: int | None = ..., runAt: str | None = ..., timezone: str | None = ..., targetType: Literal['agent-task', 'workflow', 'script'] | None = ..., taskTemplate: str | None = ..., taskType: str | None = ..., tags: Sequence[str] | None = ..., priority: int | None = ..., targetAgentId: str | None = ..., model: str | None = ..., workflowId: str | None = ..., scriptName: str | None = ..., scriptVersion: int | None = ..., scriptArgs: Any | None = ..., id: str | None = ..., name: str | None = ..., newName: str | None = ..., scheduleId: str | None = ...) -> Schedule:
        """Change the given fields of a schedule. Null removes an optional one. For its owner or a lead."""
    def patch_schedule(self, *, description: str | None = ..., enabled: bool | None = ..., scheduleType: Literal['recurring', 'one_time'] | None = ..., cronExpression: str | None = ..., intervalMs: int | None = ..., delayMs: int | None = ..., runAt: str | None = ..., timezone: str | None = ..., targetType: Literal['agent-task', 'workflow', 'script'] | None = ..., taskTemplate: str | None = ..., taskType: str | None = ..., tags: Sequence[str] | None = ..., priority: int | None = ..., targetAgentId: str | None = ..., model: str | None = ..., workflowId: str | None = ..., scriptName: str | None = ..., scriptVersion: int | None = ..., scriptArgs: Any | None = ..., id: str | None = ..., name: str | None = ..., newName: str | None = ..., scheduleId: str | None = ...) -> Schedule:
        """The same as update-schedule."""
    def list_schedules(self, *, enabled: bool | None = ..., name: str | None = ..., scheduleType: Literal['recurring', 'one_time'] | None = ..., targetType: Literal['agent-task', 'workflow', 'script'] | None = ..., scriptName: str | None = ..., workflowId: str | None = ..., hideCompleted: bool | None = ..., includeFull: bool | None = ..., limit: int | None = ..., offset: int | None = ...) -> ScheduleList:
        """List the swarm's schedules by name, with their next fire times."""
    def get_schedule(self, *, id: str | None = ..., name: str | None = ..., scheduleId: str | None = ...) -> Schedule:
        """Read one schedule."""
    def list_schedule_runs(self, *, id: str | None = ..., name: str | None = ..., limit: int | None = ..., offset: int | None = ..., scheduleId: str | None = ...) -> RunPage:
        """List the runs that a schedule started, newest first. For its owner or a lead."""
    def delete_schedule(self, *, id: str | None = ..., name: str | None = ..., scheduleId: str | None = ...) -> ScheduleDeletion:
        """Delete a schedule. Its runs continue and stay in the history. For its owner or a lead."""
    def run_schedule_now(self, *, id: str | None = ..., name: str | None = ..., waitMs: int | None = ..., scheduleId: str | None = ...) -> FiringResult:
        """Fire a schedule now and return the run. For its owner or a lead."""
    def defer_task(self, *, taskId: str | None = ..., summary: str, note: str, delayMs: int | None = ..., runAt: str | None = ..., checks: Sequence[str] | None = ..., output: str | None = ..., wakeOn: WakeOn | dict[str, Any] | None = ..., id: str | None = ...) -> Deferral:
        """End your session now, and continue your task in a new one after `delayMs` or at `runAt`. Waiting is free."""
    def await_tasks(self, *, taskIds: Sequence[str], mode: Literal['all', 'any'] | None = ..., waitSeconds: float | None = ..., note: str | None = ..., ceilingMs: int | None = ..., output: str | None = ..., taskId: str | None = ...) -> AwaitResult:
        """Wait for tasks and return their results. After `waitSeconds`, your task is deferred until they end: stop then."""
    def slack_post(self, *, idempotencyKey: str | None = ..., message: str, blocks: Sequence[dict[str, Any]] | None = ..., channelId: str, threadTs: str | None = ...) -> SlackPostResult:
        """Post a message to a Slack channel or thread."""
    def slack_reply(self, *, idempotencyKey: str | None = ..., message: str, blocks: Sequence[dict[str, Any]] | None = ..., taskId: str) -> SlackPostResult:
        """Reply in the Slack thread of your task."""
    def slack_read(self, *, taskId: str | None = ..., channelId: str | None = ..., threadTs: str | None = ..., limit: int | None = ..., cursor: str | None = ..., includeFiles: bool | None = ...) -> Conversation:
        """Read the Slack thread of your task. A lead may read any thread or channel that the app is in."""
    def create_notification_channel(self, *, name: str, type: Literal['webhook', 'slack'], url: str | None = ..., channelId: str | None = ..., events: Sequence[str] | None = ..., signingSecret: str | None = ...) -> CreatedChannel:
        """Send notifications to a webhook or a Slack channel."""
    def replace_notification_channel(self, *, name: str, type: Literal['webhook', 'slack'], url: str | None = ..., channelId: str | None = ..., events: Sequence[str] | None = ..., signingSecret: str | None = ...) -> NotificationChannel:
        """Replace a channel's settings. Its pending notifications are kept."""
    def list_notification_channels(self) -> NotificationChannels:
        """List the notification channels with their delivery status, and the events that a channel can select."""
    def test_notification_channel(self, *, id: str | None = ..., name: str | None = ...) -> Acknowledgement:
        """Send a test notification now, without retries. If it is not delivered, the call fails with the cause."""
    def delete_notification_channel(self, *, id: str | None = ..., name: str | None = ...) -> Acknowledgement:
        """Delete a notification channel and its pending notifications."""
    def apply_resources(self, *, files: dict[str, Any], dryRun: bool | None = ..., prune: bool | None = ..., force: bool | None = ...) -> ApplyResult:
        """Make the server match a directory of resources, in one transaction."""
    def export_resources(self) -> ExportResult:
        """Return the swarm's resources as the files of a directory. They hold no secret."""

class Activity(TypedDict):
    periods: list[Period]
    """Oldest first. The last period is the current one."""

class AuditTrail(TypedDict):
    entries: list[AuditEntry]

class RegisteredAgent(TypedDict):
    id: str
    name: str
    isLead: bool
    status: Literal['idle', 'busy', 'offline', 'waiting_for_credentials']
    description: NotRequired[str]
    role: NotRequired[str]
    capabilities: list[str]
    maxTasks: int
    capacity: Capacity
    lastActivityAt: NotRequired[str]
    createdAt: str
    lastUpdatedAt: str
    token: NotRequired[str]
    """Returned only once, when the token is created."""

class TokenRevocation(TypedDict):
    revoked: bool
    """False if the agent had no token."""

class TokenIssueTimes(TypedDict):
    issuedAt: dict[str, str]
    """By agent id. An agent whose token was revoked is omitted."""

class OwnAgent(TypedDict):
    id: str
    name: str
    isLead: bool
    status: Literal['idle', 'busy', 'offline', 'waiting_for_credentials']
    description: NotRequired[str]
    role: NotRequired[str]
    capabilities: list[str]
    maxTasks: int
    capacity: Capacity
    lastActivityAt: NotRequired[str]
    createdAt: str
    lastUpdatedAt: str
    shouldBlockPolling: bool
    """Whether the agent has no capacity for another task."""

class Swarm(TypedDict):
    agents: list[AgentWithTexts]
    total: int
    """The number of agents on all pages."""

class Environment(TypedDict):
    env: dict[str, str]
    secrets: list[str]
    """The names in `env` whose values are secrets."""

class ConfigList(TypedDict):
    configs: list[ConfigEntry]
    count: int

class StoredEntry(TypedDict):
    id: str
    scope: Literal['global', 'agent', 'repo']
    scopeId: str | None
    key: str
    value: str
    """`********` for a secret."""
    isSecret: bool
    encrypted: bool
    exportToEnv: bool
    readableByScripts: bool
    note: NotRequired[str]
    """`not in agent env` if `exportToEnv` is false."""
    envPath: str | None
    description: str | None
    createdAt: str
    lastUpdatedAt: str
    warning: NotRequired[str]
    """Set for a secret that is too short to be redacted, and for `envPath`."""

class ConfigDeletion(TypedDict):
    success: bool
    key: str

class BudgetList(TypedDict):
    budgets: list[Budget]
    today: Spend
    """The spend of the whole swarm."""

class RefusalList(TypedDict):
    refusals: list[BudgetRefusal]

class Budget(TypedDict):
    spendUsd: float
    """The known cost of the current UTC day."""
    unpricedCount: int
    """The number of that day's sessions and `rawLlm` calls whose cost is unknown, and so not in `spendUsd`."""
    scope: Literal['global', 'agent']
    scopeId: str
    """The agent's id. Empty for the global budget."""
    dailyBudgetUsd: float
    resetAt: str
    """The start of the next UTC day."""
    createdAt: int
    lastUpdatedAt: int

class PriceList(TypedDict):
    prices: list[ModelPrice]

class ModelPrice(TypedDict):
    """US dollars per million tokens."""
    model: str
    inputUsd: float
    outputUsd: float
    cacheReadUsd: float
    cacheWriteUsd: float

class SentTask(TypedDict):
    id: str
    key: str
    agentId: str | None
    """Null while the task is not assigned to an agent."""
    creatorAgentId: NotRequired[str]
    task: str
    """The task's instructions."""
    title: NotRequired[str]
    status: Literal['backlog', 'unassigned', 'offered', 'reviewing', 'pending', 'in_progress', 'paused', 'completed', 'failed', 'cancelled', 'skipped', 'superseded']
    source: str
    taskType: NotRequired[str]
    tags: list[str]
    priority: int
    dependsOn: list[str]
    parentTaskId: NotRequired[str]
    supersededBy: NotRequired[str]
    """The id of the task that continues this superseded or deferred task."""
    offeredTo: NotRequired[str]
    offeredAt: NotRequired[str]
    acceptedAt: NotRequired[str]
    rejectionReason: NotRequired[str]
    requiredCapabilities: NotRequired[list[str]]
    routingReason: NotRequired[Literal['human_pinned', 'skill', 'continuity', 'reroute_fault', 'overflow']]
    routingNote: NotRequired[str]
    progress: NotRequired[str]
    output: NotRequired[str]
    failureReason: NotRequired[str]
    createdAt: str
    lastUpdatedAt: str
    finishedAt: NotRequired[str]
    scheduleId: NotRequired[str]
    workflowRunId: NotRequired[str]
    workflowRunStepId: NotRequired[str]
    contextKey: NotRequired[str]
    outputSchema: NotRequired[dict[str, Any]]
    followUpConfig: NotRequired[FollowUpConfig]
    slackChannelId: NotRequired[str]
    slackThreadTs: NotRequired[str]
    slackUserId: NotRequired[str]
    dir: NotRequired[str]
    vcsRepo: NotRequired[str]
    vcsProvider: NotRequired[str]
    vcsEventType: NotRequired[str]
    vcsNumber: NotRequired[int]
    vcsCommentId: NotRequired[int]
    vcsAuthor: NotRequired[str]
    vcsUrl: NotRequired[str]
    vcsInstallationId: NotRequired[int]
    vcsNodeId: NotRequired[str]
    model: NotRequired[str]
    modelTier: NotRequired[str]
    effort: NotRequired[str]
    requestedByUserId: NotRequired[str]
    maxCostUsd: NotRequired[float]
    timeoutSeconds: NotRequired[int]
    exceededLimit: NotRequired[Literal['maxCostUsd', 'timeoutSeconds', 'dailyBudgetUsd']]
    """The limit that stopped this failed task."""
    causes: NotRequired[list[str]]
    """The hooks and follow-ups that led to this task, oldest first."""
    warning: NotRequired[str]
    """Present if `modelTier` or `effort` can have no effect."""

class FollowUpConfig(TypedDict):
    disabled: NotRequired[bool]
    """Do not create a follow-up task for the lead when this task ends."""
    onCompleted: NotRequired[str]
    """Added to the lead's follow-up if the task completes."""
    onFailed: NotRequired[str]
    """Added to the lead's follow-up if the task fails."""

class TaskDetails(TypedDict):
    id: str
    key: str
    agentId: str | None
    """Null while the task is not assigned to an agent."""
    creatorAgentId: NotRequired[str]
    task: str
    """The task's instructions."""
    title: NotRequired[str]
    status: Literal['backlog', 'unassigned', 'offered', 'reviewing', 'pending', 'in_progress', 'paused', 'completed', 'failed', 'cancelled', 'skipped', 'superseded']
    source: str
    taskType: NotRequired[str]
    tags: list[str]
    priority: int
    dependsOn: list[str]
    parentTaskId: NotRequired[str]
    supersededBy: NotRequired[str]
    """The id of the task that continues this superseded or deferred task."""
    offeredTo: NotRequired[str]
    offeredAt: NotRequired[str]
    acceptedAt: NotRequired[str]
    rejectionReason: NotRequired[str]
    requiredCapabilities: NotRequired[list[str]]
    routingReason: NotRequired[Literal['human_pinned', 'skill', 'continuity', 'reroute_fault', 'overflow']]
    routingNote: NotRequired[str]
    progress: NotRequired[str]
    output: NotRequired[str]
    failureReason: NotRequired[str]
    createdAt: str
    lastUpdatedAt: str
    finishedAt: NotRequired[str]
    scheduleId: NotRequired[str]
    workflowRunId: NotRequired[str]
    workflowRunStepId: NotRequired[str]
    contextKey: NotRequired[str]
    outputSchema: NotRequired[dict[str, Any]]
    followUpConfig: NotRequired[FollowUpConfig]
    slackChannelId: NotRequired[str]
    slackThreadTs: NotRequired[str]
    slackUserId: NotRequired[str]
    dir: NotRequired[str]
    vcsRepo: NotRequired[str]
    vcsProvider: NotRequired[str]
    vcsEventType: NotRequired[str]
    vcsNumber: NotRequired[int]
    vcsCommentId: NotRequired[int]
    vcsAuthor: NotRequired[str]
    vcsUrl: NotRequired[str]
    vcsInstallationId: NotRequired[int]
    vcsNodeId: NotRequired[str]
    model: NotRequired[str]
    modelTier: NotRequired[str]
    effort: NotRequired[str]
    requestedByUserId: NotRequired[str]
    maxCostUsd: NotRequired[float]
    timeoutSeconds: NotRequired[int]
    exceededLimit: NotRequired[Literal['maxCostUsd', 'timeoutSeconds', 'dailyBudgetUsd']]
    """The limit that stopped this failed task."""
    causes: NotRequired[list[str]]
    """The hooks and follow-ups that led to this task, oldest first."""
    logs: list[TaskLog]
    """The last 200 changes, newest first."""
    attachments: list[Attachment]
    citations: NotRequired[list[Citation]]
    isLeadTask: bool
    supportedSteerModes: list[Literal['queue', 'steer']]

class TaskPage(TypedDict):
    tasks: list[Task]
    total: int
    """The number of matching tasks on all pages."""

class Task(TypedDict):
    id: str
    key: str
    agentId: str | None
    """Null while the task is not assigned to an agent."""
    creatorAgentId: NotRequired[str]
    task: str
    """The task's instructions."""
    title: NotRequired[str]
    status: Literal['backlog', 'unassigned', 'offered', 'reviewing', 'pending', 'in_progress', 'paused', 'completed', 'failed', 'cancelled', 'skipped', 'superseded']
    source: str
    taskType: NotRequired[str]
    tags: list[str]
    priority: int
    dependsOn: list[str]
    parentTaskId: NotRequired[str]
    supersededBy: NotRequired[str]
    """The id of the task that continues this superseded or deferred task."""
    offeredTo: NotRequired[str]
    offeredAt: NotRequired[str]
    acceptedAt: NotRequired[str]
    rejectionReason: NotRequired[str]
    requiredCapabilities: NotRequired[list[str]]
    routingReason: NotRequired[Literal['human_pinned', 'skill', 'continuity', 'reroute_fault', 'overflow']]
    routingNote: NotRequired[str]
    progress: NotRequired[str]
    output: NotRequired[str]
    failureReason: NotRequired[str]
    createdAt: str
    lastUpdatedAt: str
    finishedAt: NotRequired[str]
    scheduleId: NotRequired[str]
    workflowRunId: NotRequired[str]
    workflowRunStepId: NotRequired[str]
    contextKey: NotRequired[str]
    outputSchema: NotRequired[dict[str, Any]]
    followUpConfig: NotRequired[FollowUpConfig]
    slackChannelId: NotRequired[str]
    slackThreadTs: NotRequired[str]
    slackUserId: NotRequired[str]
    dir: NotRequired[str]
    vcsRepo: NotRequired[str]
    vcsProvider: NotRequired[str]
    vcsEventType: NotRequired[str]
    vcsNumber: NotRequired[int]
    vcsCommentId: NotRequired[int]
    vcsAuthor: NotRequired[str]
    vcsUrl: NotRequired[str]
    vcsInstallationId: NotRequired[int]
    vcsNodeId: NotRequired[str]
    model: NotRequired[str]
    modelTier: NotRequired[str]
    effort: NotRequired[str]
    requestedByUserId: NotRequired[str]
    maxCostUsd: NotRequired[float]
    timeoutSeconds: NotRequired[int]
    exceededLimit: NotRequired[Literal['maxCostUsd', 'timeoutSeconds', 'dailyBudgetUsd']]
    """The limit that stopped this failed task."""
    causes: NotRequired[list[str]]
    """The hooks and follow-ups that led to this task, oldest first."""

class Poll(TypedDict):
    trigger: Trigger | None
    task: NotRequired[Task]
    """The task now assigned to you. This field and those after it are returned only over MCP."""
    offeredTasks: NotRequired[list[Task]]
    availableCount: NotRequired[int]
    """The number of tasks remaining in the pool."""
    waitedForSeconds: NotRequired[int]
    shouldExit: NotRequired[bool]
    """True if no task was available."""

class Changed(TypedDict):
    success: bool
    task: Task

class Progress(TypedDict):
    success: bool
    alreadyFinished: bool
    """Whether the task had finished before this call."""
    task: Task
    warning: NotRequired[str]
    """The arguments that had no effect."""

class Attachment(TypedDict):
    kind: Literal['url', 'agent-fs', 'shared-fs', 'page']
    name: str
    url: NotRequired[str]
    path: NotRequired[str]
    pageId: NotRequired[str]
    orgId: NotRequired[str]
    driveId: NotRequired[str]
    mimeType: NotRequired[str]
    sizeBytes: NotRequired[int]
    sha256: NotRequired[str]
    intent: NotRequired[str]
    description: NotRequired[str]
    isPrimary: NotRequired[bool]

class Citation(TypedDict):
    index: int
    kind: Literal['task', 'memory', 'github', 'slack', 'agent-fs', 'page', 'script-run', 'url']
    ref: str
    label: NotRequired[str]
    quote: NotRequired[str]
    verifies: NotRequired[str]
    general: NotRequired[bool]

class Learning(TypedDict):
    text: str
    workstream: NotRequired[str]
    tags: NotRequired[list[str]]

class SupersedeResult(TypedDict):
    success: bool
    kind: Literal['resumed', 'alreadyFinished', 'workflow-failed', 'blocked']
    task: Task
    resumeTaskId: str | None

class OpenSessionResult(TypedDict):
    session: Session

class SessionList(TypedDict):
    sessions: list[Session]

class HeartbeatResult(TypedDict):
    updated: bool
    """False if the task has no session, for example because it has finished."""

class CloseSessionResult(TypedDict):
    deleted: bool

class StoreTranscriptResult(TypedDict):
    success: bool
    count: int

class Transcript(TypedDict):
    logs: list[TranscriptLine]
    total: int
    """The number of lines in the whole transcript."""

class RecordCostResult(TypedDict):
    success: bool
    cost: Cost

class UpdateCostResult(TypedDict):
    cost: Cost
    hasCostLimit: bool
    """Whether `maxCostUsd` or a daily budget applies to the running task."""

class CostList(TypedDict):
    costs: list[Cost]

class StalledTasks(TypedDict):
    stalled: list[StalledTask]

class SweepResult(TypedDict):
    success: bool
    message: str

class SavedRepo(TypedDict):
    id: str
    url: str
    name: str
    clonePath: str | None
    defaultBranch: str
    autoClone: bool
    hooks: RepoHooks
    guidelines: Guidelines | None
    createdAt: str
    lastUpdatedAt: str
    warning: NotRequired[str]

class NewHooks(TypedDict):
    enabled: NotRequired[bool]

class NewGuidelines(TypedDict):
    prChecks: NotRequired[list[str]]
    """Shell commands that must pass before a merge."""
    mergeChecks: NotRequired[list[str]]
    review: NotRequired[list[str]]
    allowMerge: NotRequired[bool]
    """Merge approved changes into the default branch."""
    mergePolicy: NotRequired[str]

class RepoList(TypedDict):
    repos: list[Repo]
    count: int

class Repo(TypedDict):
    id: str
    url: str
    name: str
    clonePath: str | None
    defaultBranch: str
    autoClone: bool
    hooks: RepoHooks
    guidelines: Guidelines | None
    createdAt: str
    lastUpdatedAt: str

class Acknowledgement(TypedDict):
    success: bool

class Diff(TypedDict):
    id: str
    """The id of the first task on the branch."""
    taskId: str
    """The latest task on the branch."""
    repoId: str
    branch: str
    title: str
    baseCommit: str
    headCommit: str
    mergeStatus: Literal['pending', 'queued', 'merged', 'checks_failed', 'conflict']
    reviewStatus: Literal['draft', 'awaiting_review', 'approved', 'changes_requested']
    isActive: bool
    """Whether a task is still working on the branch."""
    authorIds: list[str]
    fileCount: int
    additions: int
    deletions: int
    mergedCommit: NotRequired[str]
    pushedCommit: NotRequired[str]
    """The commit that was last pushed to `branch`."""
    output: NotRequired[str]
    """Why the last merge or push failed."""
    checkpointError: NotRequired[str]
    """Why the task's last files were not stored. The diff is then incomplete, and cannot be approved."""
    createdAt: str
    lastUpdatedAt: str
    repo: str
    """The repository's name."""
    files: list[ChangedFile]
    patch: str
    next: NotRequired[DiffCursor]
    """The arguments of the next page."""
    reviews: NotRequired[list[Review]]
    """On the first page: the latest reviews, newest first."""

class ChangePage(TypedDict):
    changes: list[Change]
    total: int

class ReviewResult(TypedDict):
    id: str
    """The id of the first task on the branch."""
    taskId: str
    """The latest task on the branch."""
    repoId: str
    branch: str
    title: str
    baseCommit: str
    headCommit: str
    mergeStatus: Literal['pending', 'queued', 'merged', 'checks_failed', 'conflict']
    reviewStatus: Literal['draft', 'awaiting_review', 'approved', 'changes_requested']
    isActive: bool
    """Whether a task is still working on the branch."""
    authorIds: list[str]
    fileCount: int
    additions: int
    deletions: int
    mergedCommit: NotRequired[str]
    pushedCommit: NotRequired[str]
    """The commit that was last pushed to `branch`."""
    output: NotRequired[str]
    """Why the last merge or push failed."""
    checkpointError: NotRequired[str]
    """Why the task's last files were not stored. The diff is then incomplete, and cannot be approved."""
    createdAt: str
    lastUpdatedAt: str
    revisionTaskId: NotRequired[str]
    """The task that makes the requested changes."""

class ReviewComment(TypedDict):
    path: str
    line: NotRequired[int]
    side: NotRequired[Literal['new', 'old']]
    """With `old`, `line` is a line of the base commit."""
    body: str

class CheckoutResult(TypedDict):
    status: Literal['none', 'waiting', 'ready']
    """`none` if the task has no registered repository. After `waiting`, call again."""
    checkout: NotRequired[Checkout]

class StoredCheckpoint(TypedDict):
    headCommit: str

class CheckpointRequest(TypedDict):
    isRequested: bool

class ClaimedCheck(TypedDict):
    check: CheckJob | None

class HarnessToken(TypedDict):
    token: str

class HumanInputReceipt(TypedDict):
    requestId: str
    url: str
    sourceTaskId: NotRequired[str]

class Question(TypedDict):
    id: str
    type: Literal['approval', 'text', 'single-select', 'multi-select', 'boolean', 'config']
    label: NotRequired[str]
    """Required, except for `config`."""
    required: NotRequired[bool]
    description: NotRequired[str]
    placeholder: NotRequired[str]
    multiline: NotRequired[bool]
    options: NotRequired[list[QuestionOption]]
    allowOther: NotRequired[bool]
    minSelections: NotRequired[int]
    maxSelections: NotRequired[int]
    defaultValue: NotRequired[bool]
    config: NotRequired[ConfigTarget]

class ApprovalRequestResult(TypedDict):
    approvalRequest: ApprovalRequest
    warning: NotRequired[str]

class Approvers(TypedDict):
    """Stored, but not applied: one answer by the operator or an allow-listed Slack user resolves a request."""
    users: NotRequired[list[str]]
    roles: NotRequired[list[str]]
    policy: NotRequired[Literal['any', 'all'] | MinimumApprovals]

class NotificationTarget(TypedDict):
    channel: Literal['slack', 'email']
    """`email` has no effect."""
    target: str
    """A Slack channel id."""

class ApprovalRequestList(TypedDict):
    approvalRequests: list[ApprovalRequest]
    total: int
    """The number of matches across all pages."""

class CancellationResult(TypedDict):
    approvalRequest: ApprovalRequest
    alreadyCancelled: bool
    runCancelled: bool

class SteeringOutcome(TypedDict):
    outcome: Literal['steered', 'queued', 'promoted']
    effectiveMode: Literal['queue', 'steer']
    degradedFrom: NotRequired[Literal['queue', 'steer']]
    steeringMessageId: str
    promotedTaskId: NotRequired[str]
    """The follow-up task that has the message."""

class MessageResult(TypedDict):
    message: SteeringMessage
    promotedTaskId: NotRequired[str]

class MessageList(TypedDict):
    messages: list[SteeringMessage]

class KvEntry(TypedDict):
    namespace: str
    key: str
    value: Any
    valueType: Literal['json', 'string', 'integer']
    expiresAt: int | None
    """Milliseconds since the Unix epoch, like `createdAt` and `updatedAt`."""
    createdAt: int
    updatedAt: int

class KvListData(TypedDict):
    entries: list[KvEntry]
    total: int
    """The number of matching entries on all pages."""
    namespace: str

class Namespaces(TypedDict):
    namespaces: dict[str, int]
    """The number of entries in each namespace."""

class StoredMemory(TypedDict):
    memoryIds: list[str]
    """Always one id: a memory is not split into chunks."""
    chunks: int
    queued: bool

class MemoryMatches(TypedDict):
    results: list[MemoryMatch]

class MemoryDetails(TypedDict):
    memory: Memory
    links: list[Any]
    """`links` and `backlinks` are always empty."""
    backlinks: list[Any]

class EditedMemory(TypedDict):
    memory: Memory
    changed: bool
    previousVersion: int
    version: int

class MemoryDeletion(TypedDict):
    deleted: bool

class Rating(TypedDict):
    applied: int
    rejected: list[Any]
    """Always empty: a rating that cannot be applied fails the call."""

class MemoryPage(TypedDict):
    memories: list[Memory]
    total: int

class InjectedLearning(TypedDict):
    memoryId: str

class Skill(TypedDict):
    id: str
    name: str
    description: str
    content: str
    """The full SKILL.md. Empty in a list unless `includeContent` is true."""
    type: Literal['personal', 'remote']
    scope: Literal['agent', 'swarm', 'global']
    ownerAgentId: str | None
    version: int
    isEnabled: bool
    systemDefault: bool
    """Whether every agent has it without installing it."""
    createdAt: str
    lastUpdatedAt: str

class SkillList(TypedDict):
    skills: list[Skill]
    total: int

class SavedSkill(TypedDict):
    skill: Skill

class SkillInstallation(TypedDict):
    agentSkill: AgentSkill

class SkillReview(TypedDict):
    taskId: str

class Profile(TypedDict):
    id: str
    name: str
    isLead: bool
    status: Literal['idle', 'busy', 'offline', 'waiting_for_credentials']
    description: NotRequired[str]
    role: NotRequired[str]
    capabilities: list[str]
    maxTasks: int
    capacity: Capacity
    lastActivityAt: NotRequired[str]
    createdAt: str
    lastUpdatedAt: str
    soulMd: NotRequired[str]
    identityMd: NotRequired[str]
    claudeMd: NotRequired[str]
    toolsMd: NotRequired[str]
    heartbeatMd: NotRequired[str]
    setupScript: NotRequired[str]
    contentHashes: dict[str, str]
    """The SHA-256 of each text, for `expectedHashes`."""
    staleFields: NotRequired[list[Literal['soulMd', 'identityMd', 'claudeMd', 'toolsMd', 'heartbeatMd', 'setupScript']]]
    """The fields that were not written, because their `expectedHashes` entry is out of date."""

class History(TypedDict):
    versions: list[VersionSummary]

class VersionDiff(TypedDict):
    field: Literal['soulMd', 'identityMd', 'claudeMd', 'toolsMd', 'heartbeatMd', 'setupScript']
    fromVersion: int
    """0 for the empty text before the first version."""
    toVersion: int
    diff: str
    changeSource: Literal['self_edit', 'lead_coaching', 'api', 'system', 'session_sync']
    createdAt: str

class SavedPage(TypedDict):
    id: str
    key: str
    version: int
    api_url: str
    """Serves the content."""
    app_url: str
    """Shows the page in the dashboard."""
    warning: NotRequired[str]

class Page(TypedDict):
    id: str
    key: str
    version: int
    api_url: str
    """Serves the content."""
    app_url: str
    """Shows the page in the dashboard."""
    agentId: str
    slug: str
    title: str
    description: NotRequired[str]
    contentType: Literal['text/html', 'image/svg+xml', 'application/json']
    authMode: Literal['authed', 'public', 'password']
    viewCount: int
    createdAt: str
    updatedAt: str
    body: str

class PageList(TypedDict):
    pages: list[PageSummary]
    total: int
    limit: int
    offset: int

class PageVersionList(TypedDict):
    versions: list[PageVersionSummary]

class PageVersion(TypedDict):
    pageId: str
    version: int
    title: str
    description: NotRequired[str]
    contentType: Literal['text/html', 'image/svg+xml', 'application/json']
    authMode: Literal['authed', 'public', 'password']
    changedByAgentId: str
    createdAt: str
    body: str

class SavedApp(TypedDict):
    appId: str
    url: str
    created: bool
    setAside: NotRequired[list[str]]
    """Models and columns removed from the definition. Their values are retained, and reappear if they are re-added."""
    warning: NotRequired[str]
    """Names the parts of the definition that have no effect."""
    app: NotRequired[App]
    """Over REST only."""

class AppDetails(TypedDict):
    app: App
    rowCounts: dict[str, int]
    """By model name, including models that were removed from the definition."""

class AppList(TypedDict):
    apps: list[AppSummary]

class AppDeletion(TypedDict):
    deleted: bool

class AppQueryResult(TypedDict):
    rows: list[dict[str, Any]]
    count: int
    """The length of `rows`."""
    hasMore: bool
    """Whether more rows match than the query's limit. Use `offset` to read them."""

class RowPage(TypedDict):
    rows: list[dict[str, Any]]
    total: int
    """The number of matching rows on all pages."""

class RowResult(TypedDict):
    row: dict[str, Any]

class CreatedRows(TypedDict):
    rows: list[dict[str, Any]]

class NewRow(TypedDict):
    values: dict[str, Any]
    """A value for each column to set. Null leaves a column unset."""

class RowDeletion(TypedDict):
    deleted: bool
    ok: bool

class BulkDeletion(TypedDict):
    deleted: int
    hasMore: bool
    """Whether rows beyond `limit` still match."""

class QueryResult(TypedDict):
    columns: list[str]
    rows: list[list[Any]]
    """Each row's values, in the order of `columns`."""
    elapsed: float
    """Milliseconds."""
    total: int
    """The number of rows that the query returned."""
    dialect: Literal['sqlite', 'postgres']
    """The SQL that the server accepts. It is `sqlite` on either database."""
    truncated: NotRequired[bool]
    """MCP only: whether `rows` has fewer than `total` rows."""

class RunEnvelope(TypedDict):
    result: NotRequired[Any]
    """The script's return value. Absent if the run failed."""
    runId: str
    script: NotRequired[ScriptIdentity]
    """The saved script that ran."""
    durationMs: int
    exitCode: int
    stdout: str
    stderr: str
    truncated: Truncated
    error: NotRequired[Literal['eval_error', 'import_violation', 'timeout', 'oom', 'killed', 'executor_error']]
    runtimeError: NotRequired[ScriptError]
    message: NotRequired[str]
    """The failure report: its source location, its causes and the last log lines."""
    warnings: NotRequired[list[str]]
    """Up to 10 paths at which the result had an object that serializes to `{}`, such as a RegExp."""
    dryRun: NotRequired[bool]
    effects: NotRequired[list[Effect]]
    """The writes of a failed run or of a dry run."""
    effectCounts: NotRequired[dict[str, dict[str, int]]]
    """The number of writes by operation and status. Set only if `effects` is truncated."""

class SavedScript(TypedDict):
    name: str
    scope: Literal['agent', 'global']
    version: int
    contentDeduped: bool
    """Whether this source was already the current version."""
    brokenScripts: NotRequired[list[BrokenScript]]
    """The saved scripts that import this one, directly or indirectly, and now fail their type check."""
    uncheckedScripts: NotRequired[int]
    """The number of those importers that were not checked within the time limit."""

class ScriptDeletion(TypedDict):
    deleted: bool
    """False if the script did not exist."""

class ScriptMatches(TypedDict):
    results: list[ScriptMatch]

class ScriptList(TypedDict):
    scripts: list[Script]
    total: NotRequired[int]
    """The number of matching scripts on all pages. Set only with `limit`."""

class ScriptSource(TypedDict):
    script: ScriptWithSource

class ScriptVersions(TypedDict):
    versions: list[ScriptVersion]
    total: int

class ScriptTypes(TypedDict):
    sdkTypes: str
    stdlibTypes: str
    signature: NotRequired[Signature]
    argsJsonSchema: NotRequired[dict[str, Any]]

class RunDetails(TypedDict):
    run: ScriptRun
    journal: list[JournalEntry]
    """A durable run's steps, including those in flight. For an ordinary run with `includeCalls`, its writes."""
    journalTotal: NotRequired[int]

class RunPage(TypedDict):
    runs: list[RunSummary]
    total: int

class FileContent(TypedDict):
    text: NotRequired[str]
    base64: NotRequired[str]

class Listing(TypedDict):
    entries: list[FileEntry]
    """Sorted by name."""

class Endpoints(TypedDict):
    apis: list[Endpoint]

class Endpoint(TypedDict):
    id: str
    scriptId: str
    agentId: str
    """The agent that the script runs as."""
    authMode: Literal['none', 'bearer']
    enabled: bool
    label: str | None
    version: int | None
    """The pinned script version. If null, the latest version runs."""
    rateLimitPerMinute: int
    callCount: int
    lastUsedAt: str | None
    createdAt: str
    token: str | None
    url: str
    curl: str

class EndpointDeletion(TypedDict):
    deleted: bool

class EndpointToken(TypedDict):
    token: str | None

class BindingList(TypedDict):
    bindings: list[CredentialBinding]
    """Excludes the bindings that connections own."""

class OAuthAppList(TypedDict):
    apps: list[OAuthApp]
    redirectUri: str

class ManageBindingsResult(TypedDict):
    bindings: list[CredentialBinding]
    """Excludes the bindings that connections own."""
    binding: NotRequired[CredentialBinding]
    provider: NotRequired[str]
    redirectUri: NotRequired[str]
    """The redirect URI to register with the provider."""
    clientRegistered: NotRequired[bool]
    """Whether the server registered the client itself, with `redirectUri`."""
    authorizeUrl: NotRequired[str]
    state: NotRequired[str]
    label: NotRequired[str]
    authorizations: NotRequired[list[OAuthAuthorization]]
    warning: NotRequired[str]

class ConnectionList(TypedDict):
    connections: list[ScriptConnection]

class ManageConnectionsResult(TypedDict):
    connections: list[ScriptConnection]
    connection: NotRequired[ScriptConnection]
    unmapped: NotRequired[list[str]]
    """The spec's operations that cannot be called, each with the reason."""
    warnings: NotRequired[list[str]]
    brokenScripts: NotRequired[list[BrokenScript]]
    """The saved scripts that use the connection and no longer type-check."""
    error: NotRequired[str]
    """Why the import of the connection's operations failed. The previous operations remain in use."""

class Auth(TypedDict):
    type: Literal['none', 'bearer', 'header', 'query', 'oauth']
    secret: NotRequired[str]
    """For `bearer`, `header` and `query`: the value, which is stored as `connection.<slug>.secret`."""
    configKey: NotRequired[str]
    """Instead of `secret`: the config key that contains it."""
    headerName: NotRequired[str]
    paramName: NotRequired[str]
    authorizationId: NotRequired[str]
    """For `oauth`: an authorization id from credential-bindings."""
    template: NotRequired[str]
    """The complete header or parameter, such as `Authorization: Token [REDACTED:KEY]`."""
    hosts: NotRequired[list[str]]
    """The hosts that may receive the secret. Defaults to the connection's allowed hosts."""

class ConnectionResult(TypedDict):
    connection: ScriptConnection

class McpCallResult(TypedDict):
    ok: bool
    result: NotRequired[dict[str, Any]]
    error: NotRequired[str]

class InstalledExtension(TypedDict):
    id: str
    name: str
    version: int
    """The newest stored version."""
    activeVersion: int
    shadowVersion: NotRequired[int]
    """A version that runs in shadow mode beside the active one."""
    enabled: bool
    status: Literal['disabled', 'enabled', 'error', 'auto-disabled']
    mode: Literal['enforce', 'shadow']
    blocking: bool
    """Whether it was auto-disabled and its fail-closed handlers still run."""
    priority: int
    consecutiveFailures: int
    extension: Extension
    manifest: dict[str, Any]
    contentDeduped: bool
    """Whether the newest version already had this content."""
    assets: NotRequired[AssetReport]
    """Set if the assets were installed, which happens when their version becomes the active one."""
    warnings: NotRequired[list[str]]
    """The parts of the bundle that have no effect."""

class ValidBundle(TypedDict):
    name: str
    events: list[str]
    """The events that its handlers subscribe to."""
    warnings: NotRequired[list[str]]
    """The parts of the bundle that have no effect."""

class ChangedExtension(TypedDict):
    extension: Extension
    stopped: NotRequired[list[str]]
    """The extension's runs, schedules, workflows and endpoints that were cancelled or disabled."""
    assets: NotRequired[AssetReport]
    """Set if the call activated a version or switched its assets on."""

class ExtensionDeletion(TypedDict):
    deleted: bool
    assets: NotRequired[AssetReport]
    """Set if it had assets."""

class ExtensionList(TypedDict):
    extensions: list[Extension]

class ExtensionBundle(TypedDict):
    extension: Extension
    manifest: dict[str, Any]
    files: dict[str, str]

class ExtensionVersions(TypedDict):
    versions: list[ExtensionVersion]

class ExtensionRuns(TypedDict):
    runs: list[ExtensionRun]

class ConfigSchema(TypedDict):
    configJsonSchema: dict[str, Any] | None

class ExtensionBacktest(TypedDict):
    version: int
    events: int
    blocked: int
    modified: int
    errors: int
    samples: list[ExtensionDecision]
    """Up to 10 each of the blocks, changes and failures."""
    truncated: bool
    """Whether the backtest stopped at its 30 s timeout, before the last event."""

class LaunchResult(TypedDict):
    id: str
    status: Literal['running', 'completed', 'failed']
    """Only a dry run has already ended."""
    url: str
    dryRun: NotRequired[bool]
    output: NotRequired[Any]
    """This and the following fields are set only for a dry run."""
    error: NotRequired[str]
    effects: NotRequired[list[Effect]]
    effectCounts: NotRequired[dict[str, dict[str, int]]]

class Approvals(TypedDict):
    approvals: list[Approval]

class AnswerResult(TypedDict):
    label: str

class Workflow(TypedDict):
    id: str
    name: str
    description: NotRequired[str]
    enabled: bool
    nodeCount: int
    definition: NotRequired[dict[str, Any]]
    """Like `edges` and `input`, visible only to the owner and leads. A list has it only with `includeFull`."""
    edges: NotRequired[list[WorkflowEdge]]
    input: NotRequired[dict[str, Any]]
    triggers: list[dict[str, Any]]
    """A webhook's `hmacSecret` is never returned."""
    webhookUrl: NotRequired[str]
    triggerSchema: NotRequired[dict[str, Any]]
    cooldown: NotRequired[dict[str, Any]]
    createdByAgentId: NotRequired[str]
    createdAt: str
    lastUpdatedAt: str
    lastRunAt: NotRequired[str]
    warnings: NotRequired[list[str]]
    """Settings that were saved and have no effect."""

class WebhookTrigger(TypedDict):
    type: Literal['webhook']
    hmacSecret: NotRequired[str]
    """The signing key, or `secret.KEY` for a config secret. Omit it only to keep the stored value."""
    hmacHeader: NotRequired[str]

class ScheduleTrigger(TypedDict):
    type: Literal['schedule']
    scheduleId: str

class EventTrigger(TypedDict):
    type: Literal['event']
    eventName: str
    """A post event, such as `task.failed`."""
    match: NotRequired[EventMatch]

Cooldown = TypedDict('Cooldown', {'hours': 'NotRequired[float]', 'minutes': 'NotRequired[float]', 'seconds': 'NotRequired[float]', 'from': "NotRequired[Literal['finish', 'start']]"})

class WorkflowDefinition(TypedDict):
    nodes: list[WorkflowNode]
    onNodeFailure: NotRequired[Literal['fail', 'continue']]
    """With `continue`, a node that fails after its retries passes its `error` to its successors."""

class WorkflowNode(TypedDict):
    type: Literal['swarm-script', 'script', 'raw-llm', 'property-match', 'code-match', 'validate', 'agent-task', 'foreach', 'human-in-the-loop', 'notify', 'wait', 'sub-workflow']
    config: dict[str, Any]
    label: NotRequired[str]
    next: NotRequired[str | list[str] | dict[str, str]]
    """The next node, a list of nodes that run in parallel, or a node for each port."""
    inputs: NotRequired[dict[str, Any]]
    """Names for earlier nodes' outputs, as in `{\"found\": \"scan.result\"}`."""
    retry: NotRequired[RetryPolicy]
    outputSchema: NotRequired[dict[str, Any]]
    """A JSON Schema that the node's output must match."""
    validation: NotRequired[NodeValidation]
    id: str

class NodeUpdate(TypedDict):
    nodeId: str
    node: NodeFields
    """Each field that is passed replaces the node's value."""

class RetryPolicy(TypedDict):
    maxRetries: NotRequired[int]
    strategy: NotRequired[Literal['exponential', 'linear', 'static']]
    baseDelayMs: NotRequired[float]
    maxDelayMs: NotRequired[float]

class NodeValidation(TypedDict):
    executor: NotRequired[Literal['swarm-script', 'script', 'raw-llm', 'property-match', 'code-match', 'validate']]
    config: dict[str, Any]
    """It reads the node's output under the node's id."""
    mustPass: NotRequired[bool]
    retry: NotRequired[RetryPolicy]

class TriggerResult(TypedDict):
    runId: str
    skipped: bool
    """Whether the trigger was skipped because of `cooldown`."""
    duplicate: NotRequired[bool]
    """Whether this delivery id was received before. `runId` is then the first delivery's run."""

class WorkflowRunDetails(TypedDict):
    run: WorkflowRun
    steps: list[WorkflowStep]
    definition: NotRequired[dict[str, Any]]
    """This and `edges` require `includeDefinition`. A skipped run has neither."""
    edges: NotRequired[list[WorkflowEdge]]

class WorkflowRuns(TypedDict):
    runs: list[WorkflowRun]
    page: PageOfRuns

class EventResult(TypedDict):
    ok: bool
    name: str
    runId: NotRequired[str]
    deliveredCount: int
    """The number of `wait` nodes that received the event."""

class Schedule(TypedDict):
    id: str
    name: str
    description: NotRequired[str]
    enabled: bool
    scheduleType: Literal['recurring', 'one_time']
    cronExpression: NotRequired[str]
    intervalMs: NotRequired[int]
    timezone: str
    when: str
    """A description of its timing."""
    targetType: Literal['agent-task', 'workflow', 'script']
    taskTemplate: NotRequired[str]
    taskTemplatePreview: NotRequired[str]
    """Replaces `taskTemplate` in a list."""
    taskType: NotRequired[str]
    tags: list[str]
    priority: int
    targetAgentId: NotRequired[str]
    model: NotRequired[str]
    workflowId: NotRequired[str]
    scriptName: NotRequired[str]
    scriptVersion: NotRequired[int]
    """The pinned version. If absent, each firing runs the newest."""
    scriptArgs: NotRequired[Any]
    waitingTaskId: NotRequired[str]
    """For the timer of `defer-task`: the continuation that it wakes."""
    lastRunAt: NotRequired[str]
    nextRunAt: NotRequired[str]
    nextRuns: list[str]
    """Its next five fire times."""
    consecutiveErrors: int
    lastErrorAt: NotRequired[str]
    lastErrorMessage: NotRequired[str]
    createdByAgentId: NotRequired[str]
    createdAt: str
    lastUpdatedAt: str

class ScheduleList(TypedDict):
    schedules: list[Schedule]
    count: int
    total: int
    """The number of matches across all pages."""

class ScheduleDeletion(TypedDict):
    success: bool
    deletedSchedule: Schedule

class FiringResult(TypedDict):
    schedule: Schedule
    runId: str
    run: NotRequired[ScriptRun]
    """Absent if the run belongs to another agent's workflow."""
    task: NotRequired[Task]
    workflowRunIds: NotRequired[list[str]]

class Deferral(TypedDict):
    taskId: str
    continuationTaskId: str
    scheduleId: NotRequired[str]
    """Absent if the continuation is an approval request's follow-up, like `nextRunAt`."""
    nextRunAt: NotRequired[str]

class WakeOn(TypedDict):
    event: Literal['task.completed', 'task.failed', 'settled', 'vcs.pr.merged', 'vcs.pr.checks_done', 'approval.resolved']
    taskId: NotRequired[str]
    taskIds: NotRequired[list[str]]
    mode: NotRequired[Literal['all', 'any']]
    source: NotRequired[Literal['github']]
    match: NotRequired[PullRequestMatch]
    """For `vcs.pr.*`."""
    requestId: NotRequired[str]
    """For `approval.resolved`, which takes no `delayMs` or `runAt`."""

class AwaitResult(TypedDict):
    done: bool
    deferred: bool
    mode: Literal['all', 'any']
    waitedSeconds: int
    tasks: list[AwaitedTask]
    continuationTaskId: NotRequired[str]
    scheduleId: NotRequired[str]
    nextRunAt: NotRequired[str]

class SlackPostResult(TypedDict):
    messageTs: str

class Conversation(TypedDict):
    channelId: str
    threadTs: NotRequired[str]
    messages: list[SlackMessage]
    """Oldest first."""
    hasMore: bool
    nextCursor: NotRequired[str]

class CreatedChannel(TypedDict):
    id: str
    name: str
    type: Literal['webhook', 'slack']
    url: NotRequired[str]
    channelId: NotRequired[str]
    events: NotRequired[list[str]]
    """Absent if the channel receives the default events."""
    createdAt: str
    pendingCount: int
    """The number of notifications that have not been delivered yet."""
    lastDeliveredAt: NotRequired[str]
    consecutiveFailures: int
    lastError: NotRequired[str]
    """The error of the last attempt, if it failed."""
    secret: NotRequired[str]
    """The key of a webhook's signatures. Only this response contains it."""

class NotificationChannel(TypedDict):
    id: str
    name: str
    type: Literal['webhook', 'slack']
    url: NotRequired[str]
    channelId: NotRequired[str]
    events: NotRequired[list[str]]
    """Absent if the channel receives the default events."""
    createdAt: str
    pendingCount: int
    """The number of notifications that have not been delivered yet."""
    lastDeliveredAt: NotRequired[str]
    consecutiveFailures: int
    lastError: NotRequired[str]
    """The error of the last attempt, if it failed."""

class NotificationChannels(TypedDict):
    channels: list[NotificationChannel]
    events: list[NotifiableEvent]
    """The events that a channel can select."""

class ApplyResult(TypedDict):
    changes: list[ResourceChange]
    unchangedCount: int
    warnings: list[str]

class ExportResult(TypedDict):
    files: dict[str, str]
    warnings: list[str]
    """What the files do not reproduce."""

class Period(TypedDict):
    start: str
    tasks: dict[str, int]
    """The number of tasks that ended as `completed`, `failed` and `cancelled`."""
    runs: dict[str, int]
    """The number of runs that ended, by status."""
    costUsd: float
    unpricedCount: int
    """The number of sessions whose cost is unknown, and so not in `costUsd`."""

class AuditEntry(TypedDict):
    seq: int
    at: str
    actor: str
    via: str
    runId: str | None
    operation: str
    rights: list[str]
    """The privileged actions that the call took, if the operation itself is open to workers."""
    subject: dict[str, Any]
    """The arguments that identify the call's target."""

class Capacity(TypedDict):
    current: int
    """The number of tasks in progress."""
    max: int
    available: int

class AgentWithTexts(TypedDict):
    """An agent with the profile texts that every agent may read."""
    id: str
    name: str
    isLead: bool
    status: Literal['idle', 'busy', 'offline', 'waiting_for_credentials']
    description: NotRequired[str]
    role: NotRequired[str]
    capabilities: list[str]
    maxTasks: int
    capacity: Capacity
    lastActivityAt: NotRequired[str]
    createdAt: str
    lastUpdatedAt: str
    soulMd: NotRequired[str]
    identityMd: NotRequired[str]
    claudeMd: NotRequired[str]
    toolsMd: NotRequired[str]
    heartbeatMd: NotRequired[str]

class ConfigEntry(TypedDict):
    id: str
    scope: Literal['global', 'agent', 'repo']
    scopeId: str | None
    key: str
    value: str
    """`********` for a secret."""
    isSecret: bool
    encrypted: bool
    exportToEnv: bool
    readableByScripts: bool
    note: NotRequired[str]
    """`not in agent env` if `exportToEnv` is false."""
    envPath: str | None
    description: str | None
    createdAt: str
    lastUpdatedAt: str

class Spend(TypedDict):
    spendUsd: float
    """The known cost of the current UTC day."""
    unpricedCount: int
    """The number of that day's sessions and `rawLlm` calls whose cost is unknown, and so not in `spendUsd`."""

class BudgetRefusal(TypedDict):
    cause: Literal['global', 'agent']
    agentSpendUsd: NotRequired[float]
    agentBudgetUsd: NotRequired[float]
    globalSpendUsd: NotRequired[float]
    globalBudgetUsd: NotRequired[float]
    taskId: str
    agentId: str
    date: str
    """The UTC day. A task has one refusal for each day."""
    createdAt: int

class TaskLog(TypedDict):
    id: str
    taskId: str
    eventType: Literal['task_status_change', 'task_progress', 'task_stalled', 'task_follow_up_joined']
    agentId: NotRequired[str]
    oldValue: NotRequired[str]
    newValue: NotRequired[str]
    createdAt: str

class Trigger(TypedDict):
    type: Literal['task_offered', 'task_assigned', 'budget_refused', 'start_blocked']
    """The last two mean that a budget or an extension keeps the task queued. Wait before you poll again."""
    taskId: str
    task: NotRequired[Task]
    """Absent if the task stays queued."""
    reason: NotRequired[str]
    """Why the task stays queued."""
    cause: NotRequired[Literal['global', 'agent']]
    """The scope of the spent budget. Only its two amounts are present."""
    resetAt: NotRequired[str]
    agentSpend: NotRequired[float]
    agentBudget: NotRequired[float]
    globalSpend: NotRequired[float]
    globalBudget: NotRequired[float]

class Session(TypedDict):
    id: str
    agentId: str
    taskId: str | None
    triggerType: str
    inboxMessageId: str | None
    taskDescription: str | None
    runnerSessionId: str | None
    providerSessionId: str | None
    runtimeInstanceId: str | None
    startedAt: str
    lastHeartbeatAt: str

class TranscriptLine(TypedDict):
    id: str
    taskId: str
    sessionId: str
    iteration: int
    cli: str
    content: str
    lineNumber: int
    """The zero-based index within the session."""
    createdAt: str

class Cost(TypedDict):
    id: str
    sessionId: str
    taskId: NotRequired[str]
    agentId: str
    totalCostUsd: float | None
    """Null if the cost is unknown."""
    isEstimated: NotRequired[bool]
    """Whether the server computed `totalCostUsd` from the tokens."""
    isRunning: NotRequired[bool]
    """Whether the session has not sent its final totals."""
    inputTokens: int
    outputTokens: int
    cacheReadTokens: int
    cacheWriteTokens: int
    reasoningOutputTokens: int
    thinkingTokens: int
    durationMs: int
    numTurns: int | None
    model: str | None
    provider: NotRequired[str]
    isError: bool
    createdAt: str

class StalledTask(TypedDict):
    task: Task
    classification: Literal['no-session', 'stale-session', 'fresh-stalled']
    reason: str

class RepoHooks(TypedDict):
    enabled: bool

class Guidelines(TypedDict):
    prChecks: list[str]
    mergeChecks: list[str]
    review: list[str]
    allowMerge: bool
    mergePolicy: NotRequired[str]

class ChangedFile(TypedDict):
    path: str
    """A byte that is not UTF-8 appears as an escape, such as `\\xe9`."""
    additions: int
    deletions: int
    status: Literal['added', 'modified', 'deleted', 'renamed']
    oldPath: NotRequired[str]
    isBinary: NotRequired[bool]

class DiffCursor(TypedDict):
    offset: int
    patchOffset: int

class Review(TypedDict):
    commit: str
    decision: Literal['approve', 'request_changes']
    reviewerId: str
    body: NotRequired[str]
    comments: list[ReviewComment]
    createdAt: str

class Change(TypedDict):
    id: str
    """The id of the first task on the branch."""
    taskId: str
    """The latest task on the branch."""
    repoId: str
    branch: str
    title: str
    baseCommit: str
    headCommit: str
    mergeStatus: Literal['pending', 'queued', 'merged', 'checks_failed', 'conflict']
    reviewStatus: Literal['draft', 'awaiting_review', 'approved', 'changes_requested']
    isActive: bool
    """Whether a task is still working on the branch."""
    authorIds: list[str]
    fileCount: int
    additions: int
    deletions: int
    mergedCommit: NotRequired[str]
    pushedCommit: NotRequired[str]
    """The commit that was last pushed to `branch`."""
    output: NotRequired[str]
    """Why the last merge or push failed."""
    checkpointError: NotRequired[str]
    """Why the task's last files were not stored. The diff is then incomplete, and cannot be approved."""
    createdAt: str
    lastUpdatedAt: str

class Checkout(TypedDict):
    id: str
    repo: Repo
    branch: str
    tipCommit: str
    """The tip of the default branch."""
    startCommit: str
    notes: list[str]
    """Text for the agent's prompt."""
    maxBundleBytes: int

class CheckJob(TypedDict):
    id: str
    repo: Repo
    commit: str
    tipCommit: str
    commands: list[str]
    timeoutSeconds: float
    leaseSeconds: float

class QuestionOption(TypedDict):
    value: str
    label: str
    description: NotRequired[str]

class ConfigTarget(TypedDict):
    key: str
    scope: Literal['global', 'agent', 'repo']
    scopeId: NotRequired[str]
    isSecret: NotRequired[bool]
    helpUrl: NotRequired[str]

class ApprovalRequest(TypedDict):
    id: str
    title: str
    questions: list[StoredQuestion]
    approvers: dict[str, Any]
    status: Literal['pending', 'approved', 'rejected', 'timeout', 'cancelled']
    responses: dict[str, Any] | None
    """The answers, by question id."""
    sourceTaskId: str | None
    followUpTaskId: str | None
    """The task that receives the outcome."""
    workflowRunId: str | None
    """The durable run or workflow run that waits for the answer."""
    workflowRunStepId: str | None
    resolvedBy: str | None
    resolvedAt: str | None
    resolutionReason: str | None
    timeoutSeconds: int | None
    expiresAt: str | None
    notificationChannels: list[dict[str, str]]
    createdByAgentId: str | None
    createdAt: str
    updatedAt: str

class MinimumApprovals(TypedDict):
    min: int

class SteeringMessage(TypedDict):
    id: str
    taskId: str
    body: str
    status: Literal['pending', 'delivered', 'handled', 'promoted', 'cancelled']
    mode: Literal['queue', 'steer']
    deliveredMode: NotRequired[Literal['queue', 'steer']]
    source: Literal['api', 'mcp', 'script', 'slack', 'ui']
    createdByKind: Literal['user', 'agent', 'system']
    createdByAgentId: NotRequired[str]
    createdByUserId: NotRequired[str]
    promotedTaskId: NotRequired[str]
    createdAt: str
    deliveredAt: NotRequired[str]
    handledAt: NotRequired[str]
    handledNote: NotRequired[str]

class MemoryMatch(TypedDict):
    id: str
    name: str
    content: str
    similarity: float
    """From 0 to 1. At 0.85 or above, the memory is a near-duplicate of `query`."""
    source: Literal['manual', 'file_index', 'session_summary', 'task_completion']
    scope: Literal['agent', 'swarm']
    tags: list[str]
    createdAt: str

class Memory(TypedDict):
    id: str
    agentId: str | None
    """The author. Null for the operator."""
    scope: Literal['agent', 'swarm']
    key: str
    name: str
    content: str
    summary: str | None
    source: Literal['manual', 'file_index', 'session_summary', 'task_completion']
    sourceTaskId: str | None
    tags: list[str]
    version: int
    accessCount: int
    createdAt: str
    updatedAt: str
    accessedAt: str
    expiresAt: str | None

class AgentSkill(TypedDict):
    agentId: str
    skillId: str
    isActive: bool
    installedAt: str

class VersionSummary(TypedDict):
    id: str
    field: Literal['soulMd', 'identityMd', 'claudeMd', 'toolsMd', 'heartbeatMd', 'setupScript']
    version: int
    changeSource: Literal['self_edit', 'lead_coaching', 'api', 'system', 'session_sync']
    changedByAgentId: str | None
    changeReason: str | None
    contentLength: int
    createdAt: str

class PageSummary(TypedDict):
    id: str
    key: str
    version: int
    api_url: str
    """Serves the content."""
    app_url: str
    """Shows the page in the dashboard."""
    agentId: str
    slug: str
    title: str
    description: NotRequired[str]
    contentType: Literal['text/html', 'image/svg+xml', 'application/json']
    authMode: Literal['authed', 'public', 'password']
    viewCount: int
    createdAt: str
    updatedAt: str

class PageVersionSummary(TypedDict):
    pageId: str
    version: int
    title: str
    description: NotRequired[str]
    contentType: Literal['text/html', 'image/svg+xml', 'application/json']
    authMode: Literal['authed', 'public', 'password']
    changedByAgentId: str
    createdAt: str

class App(TypedDict):
    id: str
    name: str
    description: str
    createdByAgentId: str | None
    createdAt: str
    updatedAt: str
    definition: dict[str, Any]

class AppSummary(TypedDict):
    id: str
    name: str
    description: str
    createdByAgentId: str | None
    createdAt: str
    updatedAt: str

class ScriptIdentity(TypedDict):
    name: str
    scope: Literal['agent', 'global']
    version: int
    notice: NotRequired[str]
    """Set if your private script ran although a global script of the same name is newer."""

class Truncated(TypedDict):
    stdout: bool
    stderr: bool

class ScriptError(TypedDict):
    name: str
    message: str
    stack: str
    userFrames: list[UserFrame]
    userScriptLine: NotRequired[int]
    userScriptColumn: NotRequired[int]

class Effect(TypedDict):
    op: str
    args: Any
    """Redacted, and truncated if long."""
    status: Literal['done', 'failed', 'unknown', 'planned']
    """`unknown` means that the write was sent and got no response."""
    error: NotRequired[str]
    reused: NotRequired[bool]
    """Whether the write was made by the run that this one resumed."""

class BrokenScript(TypedDict):
    name: str
    scope: Literal['agent', 'global']
    scopeId: str | None
    diagnostics: list[str]

class ScriptMatch(TypedDict):
    name: str
    scope: Literal['agent', 'global']
    version: int
    description: str
    intent: str
    language: Literal['typescript', 'python']
    signature: Signature
    argsJsonSchema: dict[str, Any] | None
    score: float
    """From 0 to 1."""

class Script(TypedDict):
    id: str
    name: str
    scope: Literal['agent', 'global']
    scopeId: str | None
    """The id of the agent that owns this private script."""
    description: str
    intent: str
    version: int
    language: Literal['typescript', 'python']
    isScratch: bool
    typeChecked: bool
    fsMode: Literal['none']
    createdByAgentId: str | None
    createdAt: str
    updatedAt: str

class ScriptWithSource(TypedDict):
    id: str
    name: str
    scope: Literal['agent', 'global']
    scopeId: str | None
    """The id of the agent that owns this private script."""
    description: str
    intent: str
    version: int
    language: Literal['typescript', 'python']
    isScratch: bool
    typeChecked: bool
    fsMode: Literal['none']
    createdByAgentId: str | None
    createdAt: str
    updatedAt: str
    source: str
    contentHash: str
    signature: Signature
    signatureJson: str
    argsJsonSchema: dict[str, Any] | None

class ScriptVersion(TypedDict):
    id: str
    scriptId: str
    version: int
    source: str
    language: Literal['typescript', 'python']
    description: str
    intent: str
    signatureJson: str
    contentHash: str
    changedByAgentId: str | None
    changedAt: str
    changeReason: str | None

class Signature(TypedDict):
    argsType: str
    resultType: str
    description: str
    """The entry function's doc comment."""

class ScriptRun(TypedDict):
    id: str
    agentId: str
    kind: Literal['inline', 'workflow']
    """`workflow` is a durable run."""
    status: Literal['running', 'paused', 'completed', 'failed', 'cancelled', 'aborted_limit']
    awaitsAnswer: NotRequired[bool]
    """Whether the run is `running` and has an open question for the operator."""
    scriptId: NotRequired[str]
    scriptName: NotRequired[str]
    scriptScope: NotRequired[Literal['agent', 'global']]
    scriptVersion: NotRequired[int]
    parentRunId: NotRequired[str]
    trigger: NotRequired[dict[str, Any]]
    """The trigger that started the run, if it was not started by a call."""
    requestedByUserId: NotRequired[str]
    apiEndpointId: NotRequired[str]
    """The public endpoint that started the run."""
    dryRun: NotRequired[bool]
    intent: str
    idempotencyKey: NotRequired[str]
    startedAt: str
    finishedAt: NotRequired[str]
    durationMs: NotRequired[int]
    error: NotRequired[str]
    errorCode: NotRequired[str]
    """Set if the server stopped the run (such as `write_unmatched`) or it is resumable (`failed_after_writes`)."""
    errorDetails: NotRequired[dict[str, Any]]
    """The values that `error` names."""
    source: str
    modules: NotRequired[list[ImportedModule]]
    """The saved scripts that `source` imports, directly or indirectly."""
    language: Literal['typescript', 'python']
    args: Any
    output: NotRequired[Any]
    stdout: NotRequired[str]
    stderr: NotRequired[str]
    resumedFrom: NotRequired[str]
    """The run that this one resumed with `resumeFrom`."""
    resumedBy: NotRequired[str]
    """The run that resumed this one."""
    effects: NotRequired[list[Effect]]
    """The planned writes of a dry run."""
    effectCounts: NotRequired[dict[str, dict[str, int]]]
    """The number of writes by operation and status. Set only if `effects` is truncated."""

class JournalEntry(TypedDict):
    id: str
    runId: str
    stepKey: str
    """The step's label."""
    stepType: str
    config: dict[str, Any] | None
    status: Literal['running', 'waiting', 'completed', 'failed', 'cancelled']
    """A step in flight is `running` or `waiting`."""
    result: NotRequired[Any]
    error: NotRequired[str]
    taskId: NotRequired[str]
    startedAt: str
    completedAt: NotRequired[str]
    durationMs: NotRequired[int]

class RunSummary(TypedDict):
    id: str
    agentId: str
    kind: Literal['inline', 'workflow']
    """`workflow` is a durable run."""
    status: Literal['running', 'paused', 'completed', 'failed', 'cancelled', 'aborted_limit']
    awaitsAnswer: NotRequired[bool]
    """Whether the run is `running` and has an open question for the operator."""
    scriptId: NotRequired[str]
    scriptName: NotRequired[str]
    scriptScope: NotRequired[Literal['agent', 'global']]
    scriptVersion: NotRequired[int]
    parentRunId: NotRequired[str]
    trigger: NotRequired[dict[str, Any]]
    """The trigger that started the run, if it was not started by a call."""
    requestedByUserId: NotRequired[str]
    apiEndpointId: NotRequired[str]
    """The public endpoint that started the run."""
    dryRun: NotRequired[bool]
    intent: str
    idempotencyKey: NotRequired[str]
    startedAt: str
    finishedAt: NotRequired[str]
    durationMs: NotRequired[int]
    error: NotRequired[str]
    errorCode: NotRequired[str]
    """Set if the server stopped the run (such as `write_unmatched`) or it is resumable (`failed_after_writes`)."""
    errorDetails: NotRequired[dict[str, Any]]
    """The values that `error` names."""

class FileEntry(TypedDict):
    name: str
    isFile: bool
    isDirectory: bool
    isSymbolicLink: bool
    size: int
    mode: int
    mtime: str

class CredentialBinding(TypedDict):
    id: str
    configKey: str
    allowedHosts: list[str]
    headerTemplate: NotRequired[str]
    queryTemplate: NotRequired[str]
    scope: Literal['global', 'agent', 'repo']
    scopeId: str | None
    authKind: Literal['config', 'oauth']
    oauthAuthorizationId: NotRequired[str]
    tokenStatus: NotRequired[Literal['ok', 'expiring', 'refresh-failed', 'revoked', 'missing']]
    active: bool
    """False if it is disabled, or if its config key is not set. In the second case `tokenStatus` is `missing`."""
    source: Literal['default', 'user', 'first-use', 'connection']
    createdAt: str
    updatedAt: str

class OAuthApp(TypedDict):
    provider: str
    clientId: str
    authorizeUrl: str
    tokenUrl: str
    userinfoUrl: NotRequired[str]
    revocationUrl: NotRequired[str]
    resource: NotRequired[str]
    scopes: list[str]
    authorizations: list[OAuthAuthorization]

class OAuthAuthorization(TypedDict):
    id: str
    label: str
    accountEmail: str | None
    status: Literal['active', 'refresh-failed', 'revoked']
    expiresAt: str | None
    scope: str | None
    lastError: NotRequired[str]

class ScriptConnection(TypedDict):
    id: str
    slug: str
    displayName: str | None
    kind: Literal['openapi', 'graphql', 'mcp']
    scope: Literal['global', 'agent', 'repo']
    scopeId: str | None
    baseUrl: str | None
    baseUrlSource: Literal['user', 'spec']
    openapiSpecUrl: str | None
    allowedHosts: list[str]
    credentialBindingId: str | None
    authType: str
    authConfigKey: str | None
    mcpServerId: None
    operationCount: int
    generatedAt: str | None
    generationError: str | None
    enabled: bool
    version: int
    createdAt: str
    updatedAt: str

class Extension(TypedDict):
    id: str
    name: str
    version: int
    """The newest stored version."""
    activeVersion: int
    shadowVersion: NotRequired[int]
    """A version that runs in shadow mode beside the active one."""
    enabled: bool
    status: Literal['disabled', 'enabled', 'error', 'auto-disabled']
    mode: Literal['enforce', 'shadow']
    blocking: bool
    """Whether it was auto-disabled and its fail-closed handlers still run."""
    priority: int
    consecutiveFailures: int
    description: str
    runtime: Literal['api']
    manifestJson: str
    contentHash: str
    configJson: str
    lastError: str | None
    agentId: str
    createdByAgentId: str | None
    createdAt: str
    updatedAt: str

class AssetReport(TypedDict):
    created: list[AssetName]
    updated: list[AssetName]
    skipped: list[AssetName]
    """Not updated, because they were edited on the server."""
    deleted: list[AssetName]
    detached: list[AssetName]
    """No longer part of the extension, and not deleted: edited on the server, or used by an edited asset."""

class ExtensionVersion(TypedDict):
    id: str
    extensionId: str
    version: int
    manifestJson: str
    filesJson: str
    contentHash: str
    changedByAgentId: str | None
    changedAt: str
    changeReason: str

class ExtensionRun(TypedDict):
    event: str
    action: Literal['continue', 'modify', 'block', 'error', 'timeout', 'load-error', 'log']
    """`log` is for a line that was logged after its handler had returned."""
    durationMs: float
    message: str | None
    """The reason of a block, or the error."""
    createdAt: str
    eventId: str
    agentId: NotRequired[str]
    subject: NotRequired[str]
    changes: NotRequired[dict[str, Any]]
    logs: NotRequired[list[dict[str, str]]]
    causes: NotRequired[list[str]]
    id: str
    extensionId: str
    version: int
    shadow: NotRequired[bool]
    """Whether the extension was in shadow mode, so that the decision was not applied."""

class ExtensionDecision(TypedDict):
    event: str
    action: Literal['continue', 'modify', 'block', 'error', 'timeout', 'load-error', 'log']
    """`log` is for a line that was logged after its handler had returned."""
    durationMs: float
    message: str | None
    """The reason of a block, or the error."""
    createdAt: str
    eventId: str
    agentId: NotRequired[str]
    subject: NotRequired[str]
    changes: NotRequired[dict[str, Any]]
    logs: NotRequired[list[dict[str, str]]]
    causes: NotRequired[list[str]]

class Approval(TypedDict):
    requestId: str
    runId: str
    label: str
    question: str
    schema: NotRequired[dict[str, Any]]
    askedAt: str
    expiresAt: NotRequired[str]

class WorkflowEdge(TypedDict):
    id: str
    source: str
    sourcePort: str
    target: str

class EventMatch(TypedDict):
    repo: NotRequired[str]
    label: NotRequired[str]
    assignee: NotRequired[str]
    status: NotRequired[str]
    appId: NotRequired[str]
    model: NotRequired[str]
    changed: NotRequired[list[str]]
    where: NotRequired[dict[str, Any]]
    """The expected value at each dotted path of the event."""

class NodeFields(TypedDict):
    type: NotRequired[Literal['swarm-script', 'script', 'raw-llm', 'property-match', 'code-match', 'validate', 'agent-task', 'foreach', 'human-in-the-loop', 'notify', 'wait', 'sub-workflow']]
    config: NotRequired[dict[str, Any]]
    """Its strings may contain `{{trigger.a}}`, `{{input.b}}` and paths that start with one of the node's `inputs`."""
    label: NotRequired[str]
    next: NotRequired[str | list[str] | dict[str, str]]
    """The next node, a list of nodes that run in parallel, or a node for each port."""
    inputs: NotRequired[dict[str, Any]]
    """Names for earlier nodes' outputs, as in `{\"found\": \"scan.result\"}`."""
    retry: NotRequired[RetryPolicy]
    outputSchema: NotRequired[dict[str, Any]]
    """A JSON Schema that the node's output must match."""
    validation: NotRequired[NodeValidation]

class WorkflowRun(TypedDict):
    id: str
    workflowId: str
    status: Literal['running', 'waiting', 'completed', 'failed', 'skipped', 'cancelled']
    trigger: dict[str, Any]
    """The trigger that started the run. Its `type` is `manual`, `schedule`, `webhook`, `event` or `sub-workflow`."""
    triggerData: Any
    context: NotRequired[dict[str, Any]]
    """The trigger's data as `trigger`, and each node's last output under its id. Omitted in a list."""
    error: NotRequired[str]
    startedAt: str
    finishedAt: NotRequired[str]

class WorkflowStep(TypedDict):
    id: str
    runId: str
    nodeId: str
    """For an item of a `foreach`: that node's id, `#` and the item's key."""
    nodeType: str
    status: Literal['running', 'waiting', 'completed', 'failed', 'cancelled']
    """`waiting` means for a task, an answer, an event, other steps or the next retry."""
    input: dict[str, Any] | None
    """The node's config, with its templates rendered."""
    output: NotRequired[Any]
    error: NotRequired[str]
    retryCount: int
    nextPort: NotRequired[str]
    validationPassed: NotRequired[bool]
    """The result of the node's `validation`, unless that failed the step."""
    taskId: NotRequired[str]
    childRunId: NotRequired[str]
    """The run that a `sub-workflow` node started."""
    startedAt: str
    finishedAt: NotRequired[str]

class PageOfRuns(TypedDict):
    limit: int
    offset: int
    total: int
    hasMore: bool
    nextOffset: NotRequired[int]

class PullRequestMatch(TypedDict):
    repo: str
    number: int

class AwaitedTask(TypedDict):
    taskId: str
    currentTaskId: str
    """The latest task that resumes or continues it. The other fields describe that task."""
    status: Literal['backlog', 'unassigned', 'offered', 'reviewing', 'pending', 'in_progress', 'paused', 'completed', 'failed', 'cancelled', 'skipped', 'superseded']
    settled: bool
    title: NotRequired[str]
    output: NotRequired[str]
    failureReason: NotRequired[str]

class SlackMessage(TypedDict):
    ts: str
    user: NotRequired[str]
    username: NotRequired[str]
    isBot: bool
    text: str
    files: NotRequired[list[SlackFile]]

class NotifiableEvent(TypedDict):
    name: str
    description: str
    isDefault: bool

class ResourceChange(TypedDict):
    kind: str
    name: str
    action: Literal['create', 'update', 'delete']
    diff: str
    """A unified diff of its files."""

class StoredQuestion(TypedDict):
    id: str
    type: Literal['approval', 'text', 'single-select', 'multi-select', 'boolean', 'config', 'json']
    """`json` is a `humanInTheLoop` step whose `schema` no other type can express."""
    label: str
    required: bool
    description: NotRequired[str]
    placeholder: NotRequired[str]
    multiline: NotRequired[bool]
    options: NotRequired[list[StoredOption]]
    allowOther: NotRequired[bool]
    minSelections: NotRequired[int]
    maxSelections: NotRequired[int]
    defaultValue: NotRequired[bool]
    config: NotRequired[StoredConfigTarget]
    schema: NotRequired[dict[str, Any]]

class UserFrame(TypedDict):
    file: str
    line: int
    column: int
    raw: str

class ImportedModule(TypedDict):
    name: str
    scope: Literal['agent', 'global']
    version: int

class AssetName(TypedDict):
    kind: str
    name: str

class SlackFile(TypedDict):
    id: str
    name: NotRequired[str]
    mimetype: NotRequired[str]
    size: NotRequired[int]
    permalink: NotRequired[str]

class StoredOption(TypedDict):
    value: str
    label: str
    description: NotRequired[str]

class StoredConfigTarget(TypedDict):
    key: str
    scope: Literal['global', 'agent', 'repo']
    scopeId: NotRequired[str]
    isSecret: NotRequired[bool]
    helpUrl: NotRequired[str]
