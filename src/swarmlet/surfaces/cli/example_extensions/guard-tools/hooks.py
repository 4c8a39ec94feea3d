from pydantic import BaseModel, Field
from swarm_extension import ExtensionApi, ExtensionContext, PreResult, ToolCallEvent, block


class Config(BaseModel):
    tools: list[str] = ["script-delete", "memory-delete"]
    trusted_agents: list[str] = Field([], alias="trustedAgents")


def register(api: ExtensionApi) -> None:
    @api.on("pre.tool.call")
    def guard_tool(event: ToolCallEvent, ctx: ExtensionContext[Config]) -> PreResult:
        if event["tool"] not in ctx.config.tools or event["requestInfo"].get("agentId") in ctx.config.trusted_agents:
            return None
        return block(f"You may not use {event['tool']}. Ask the operator.")
