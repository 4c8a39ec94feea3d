from typing import Literal

from swarmlet.core.models import Result


class Session(Result):
    id: str
    agent_id: str
    task_id: str | None
    trigger_type: str
    inbox_message_id: str | None
    task_description: str | None
    runner_session_id: str | None
    provider_session_id: str | None
    runtime_instance_id: str | None
    started_at: str
    last_heartbeat_at: str


StallClassification = Literal["no-session", "stale-session", "fresh-stalled"]
StallAction = Literal["record", "fail", "supersede-resume"]
