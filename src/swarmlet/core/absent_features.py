"""The features of agent-swarm that Swarmlet does not have, so that a script that uses one is told the cause."""

import re
from typing import NamedTuple

ABSENT_FEATURE_CODE = "feature_absent"


class AbsentFeature(NamedTuple):
    name: str
    methods: str = ""
    """A regular expression for the names of its `ctx.swarm` methods. It is also evaluated as JavaScript."""
    tables: str = ""
    """A regular expression for the names of its `db_query` tables."""
    columns: str = ""
    """A regular expression for the lowercase names of the columns that it adds to other tables."""

    @property
    def message(self) -> str:
        return f'The feature "{self.name}" is absent from Swarmlet.'


ABSENT_FEATURES = (
    AbsentFeature("users and roles", r"user_\w+", r"users|user_\w+|roles", "ishumanfree"),
    AbsentFeature("chat channels", r"chat_\w+|message_(read|post)", r"channels|channel_\w+|chat_\w+"),
    AbsentFeature("sheets", r"sheets_\w+|data_query", r"sheets|sheet_\w+"),
    AbsentFeature("boards", r"boards_\w+", r"boards|board_\w+"),
    AbsentFeature("trackers other than GitHub", r"tracker_\w+|integration_status", r"tracker_\w+"),
    AbsentFeature("runtime pools", r"runtime_\w+", r"runtime_\w+"),
    AbsentFeature("decision models", r"systemOne_\w+"),
    AbsentFeature("model catalogs", r"model(Catalog|Profile)_\w+"),
    AbsentFeature("prompt templates", r"prompt_\w+", r"prompt_templates"),
    AbsentFeature("design systems", r"designSystem_\w+"),
    AbsentFeature("durable objects and rooms", r"objects_\w+|room_\w+"),
    AbsentFeature("links between entities", r"link_\w+"),
    AbsentFeature("MCP servers for agents", r"mcpServer_\w+", r"mcp_servers"),
    AbsentFeature("app sources, actions and history", r"app_(sync|actionRun|history|diff|rollback)"),
    AbsentFeature("memory retrieval history", tables="memory_retrieval"),
    AbsentFeature("earlier versions of memories", tables="agent_memory_version"),
    AbsentFeature("built-in workflows", tables="seed_state"),
    AbsentFeature("skill and tool usage events", tables="events|skill_invocations", columns="lastinvokedat"),
)


def find_feature_of_method(method: str) -> AbsentFeature | None:
    return next((feature for feature in ABSENT_FEATURES if _matches_pattern(feature.methods, method)), None)


def find_feature_of_table(table: str) -> AbsentFeature | None:
    return next((feature for feature in ABSENT_FEATURES if _matches_pattern(feature.tables, table.lower())), None)


def find_feature_of_column(column: str) -> AbsentFeature | None:
    return next((feature for feature in ABSENT_FEATURES if _matches_pattern(feature.columns, column.lower())), None)


def _matches_pattern(pattern: str, name: str) -> bool:
    return bool(pattern and re.fullmatch(pattern, name))
