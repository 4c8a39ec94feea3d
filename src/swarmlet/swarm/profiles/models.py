"""The profile fields, their limits and their versions."""

from typing import Literal

from swarmlet.core.models import Result

ProfileField = Literal["soulMd", "identityMd", "claudeMd", "toolsMd", "heartbeatMd", "setupScript"]
ChangeSource = Literal["self_edit", "lead_coaching", "api", "system", "session_sync"]


class VersionSummary(Result):
    id: str
    field: ProfileField
    version: int
    change_source: ChangeSource
    changed_by_agent_id: str | None
    change_reason: str | None
    content_length: int
    created_at: str
