"""Builds an agent's instructions, and the prompt with its task, related tasks and memories."""

import asyncio
import json
from collections.abc import Mapping
from pathlib import Path

from swarmlet.worker.api_client import ApiClient, Json

_MAX_PARENTS, _MAX_DEPENDENCIES, _MAX_MEMORIES = 5, 10, 5
_EXCERPT_LENGTH = 4000
_QUERY_LENGTH = 1000

_AGENT_INSTRUCTIONS = """\
You are {name} (agent id {id}), {role} in a team of coding agents. The MCP server `swarm` has the team's tools.
This session is unattended, so nobody reads your messages. Your working directory persists unless it is a git worktree.
- Report milestones with store-progress.
- A task is finished only by store-progress with `status`: `completed` with an `output`, or `failed` with a \
`failureReason`. Your last message is not its result.
- If you need a person's decision or a secret, call request-human-input and end your turn. The answer comes as a new \
task that continues this one. Decide minor matters yourself.
- Never sleep or poll. await-tasks waits for other tasks, and defer-task for a time or a pull request. When either \
says that your task is deferred, end your turn: a later task continues it.
- To make many similar tool calls or filter a long result, use script-search and script-run.
- Call a tool that is not in your list from a script. script-query-types, with its name in `methods`, gives the method.
- Store information that later tasks need with memory-store."""

_LEAD_INSTRUCTIONS = """\
- You coordinate. get-swarm lists the workers, and send-task gives them work. Then finish your own task, and a \
follow-up task will bring you each result. If your task's output needs their results, use await-tasks."""

REMINDER = """\
Task {id} is still in progress. Continue if work remains, and then finish it with store-progress: \
`status` `completed` with an `output`, or `failed` with a `failureReason`."""

CONTINUE = "The worker ended your turn only to record its usage. Continue the task."


def format_instructions(agent: Json) -> str:
    text = _AGENT_INSTRUCTIONS.format(
        name=agent["name"], id=agent["id"], role="the lead" if agent["isLead"] else "a worker"
    )
    return f"{text}\n{_LEAD_INSTRUCTIONS}" if agent["isLead"] else text


def format_skill_list(skills: Mapping[Path, Json]) -> str:
    """Skills are listed because some harnesses do not discover them, or not from every directory."""
    entries = [f"- {file}: {skill['description'][:300]}" for file, skill in skills.items()]
    return "\n".join(["# Skills", "Read a skill when it is relevant to your task.", *entries]) if entries else ""


async def build_task_prompt(api: ApiClient, task: Json) -> str:
    parents, memories, *dependencies = await asyncio.gather(
        _build_parent_sections(api, task),
        _build_memory_section(api, task),
        *(
            _build_dependency_section(api, "A task that this one waited for", task_id)
            for task_id in task["dependsOn"][:_MAX_DEPENDENCIES]
        ),
    )
    if omitted_ids := task["dependsOn"][_MAX_DEPENDENCIES:]:
        heading = "# More tasks that this one waited for\nRead their outputs with get-task-details."
        dependencies.append("\n".join([heading, *omitted_ids]))
    return "\n\n".join(filter(None, [_format_task(task), parents, *dependencies, memories]))


def _format_task(task: Json) -> str:
    parts = [f"# Your task (taskId {task['id']})", task["task"]]
    if repository := task.get("vcsRepo"):
        parts.append(f"Repository: {repository}")
    if progress := task.get("progress"):
        parts.append(f"Progress so far: {_truncate_text(progress)}")
    if task.get("slackChannelId"):
        parts.append("This came from Slack. slack-reply writes in its thread.")
    if (schema := task.get("outputSchema")) is not None:
        parts.append(f"The output must be JSON that matches this schema: {json.dumps(schema)}")
    return "\n\n".join(parts)


async def _build_parent_sections(api: ApiClient, task: Json) -> str:
    sections: list[str] = []
    while len(sections) < _MAX_PARENTS and (parent_id := task.get("parentTaskId")):
        child, task = task, await api.try_call("get_task_details", taskId=parent_id)
        if task.get("supersededBy") == child["id"]:
            ending = "was deferred" if task["status"] == "completed" else "was interrupted"
            sections.append(_format_summary(f"An earlier attempt that {ending}", task | {"task": None}))
        elif task:
            sections.append(_format_summary("Its parent task", task))
    return "\n\n".join(sections)


async def _build_dependency_section(api: ApiClient, heading: str, task_id: str) -> str:
    task = await api.try_call("get_task_details", taskId=task_id)
    return _format_summary(heading, task) if task else ""


def _format_summary(heading: str, task: Json) -> str:
    labels = {"task": "Task", "progress": "Progress", "output": "Output", "failureReason": "Reason"}
    lines = (f"{label}: {_truncate_text(task[name])}" for name, label in labels.items() if task.get(name))
    return "\n".join([f"# {heading} ({task['id']}, {task['status']})", *lines])


async def _build_memory_section(api: ApiClient, task: Json) -> str:
    response = await api.try_call("memory_search", query=task["task"][:_QUERY_LENGTH], limit=_MAX_MEMORIES)
    entries = [
        f"## {memory['name']} ({memory['id']})\n{_truncate_text(memory['content'], 'memory-get')}"
        for memory in response.get("results", ())
    ]
    return "\n\n".join(["# Memories that may be relevant", *entries]) if entries else ""


def _truncate_text(text: str, tool_name: str = "get-task-details") -> str:
    if len(text) <= _EXCERPT_LENGTH:
        return text
    return f"{text[:_EXCERPT_LENGTH]}… (truncated from {len(text):,} characters; {tool_name} returns all of it)"
