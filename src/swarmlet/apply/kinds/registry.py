"""The resource kinds, by the name of their directory."""

from swarmlet.apply.kinds.base import ResourceKind
from swarmlet.apply.kinds.connections import BindingKind, ConnectionKind
from swarmlet.apply.kinds.content import AppKind, ScriptKind, SkillKind
from swarmlet.apply.kinds.durable import ScheduleKind, WorkflowKind
from swarmlet.apply.kinds.extensions import ExtensionKind
from swarmlet.apply.kinds.settings import BudgetKind, ChannelKind, ConfigKind, RepositoryKind

KINDS: dict[str, ResourceKind] = {
    kind.name: kind
    for kind in (
        ConfigKind(),
        RepositoryKind(),
        BudgetKind(),
        ChannelKind(),
        BindingKind(),
        ConnectionKind(),
        AppKind(),
        ScriptKind(),
        SkillKind(),
        WorkflowKind(),
        ScheduleKind(),
        ExtensionKind(),
    )
}
