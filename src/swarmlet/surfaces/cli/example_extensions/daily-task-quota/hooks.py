from pydantic import BaseModel, Field
from swarm_extension import ExtensionApi, ExtensionContext, PreResult, TaskCreateEvent, block


class Config(BaseModel):
    tasks_per_day: int = Field(200, gt=0, alias="tasksPerDay")


def register(api: ExtensionApi) -> None:
    # It runs late, so that a task which another extension blocks is not counted.
    @api.on("pre.task.create", priority=1000)
    async def count_task(event: TaskCreateEvent, ctx: ExtensionContext[Config]) -> PreResult:
        request_info = event.get("requestInfo")
        if not (request_info and (agent_id := request_info.get("agentId"))):
            return None
        task_count = await ctx.state.incr(f"{ctx.event['at'][:10]}:{agent_id}")
        if task_count <= ctx.config.tasks_per_day:
            return None
        return block(f"An agent may create {ctx.config.tasks_per_day} tasks a day. Try again after midnight UTC.")
