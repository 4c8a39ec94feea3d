import re
from typing import Annotated

from pydantic import BaseModel, Field
from swarm_extension import ExtensionApi, ExtensionContext, PreResult, TaskCreateEvent, modify


class Config(BaseModel):
    priorities: dict[str, Annotated[int, Field(ge=0, le=100)]] = {"outage": 95, "security": 85}


def register(api: ExtensionApi) -> None:
    @api.on("pre.task.create", onError="continue")
    def triage_task(event: TaskCreateEvent, ctx: ExtensionContext[Config]) -> PreResult:
        words = set(re.findall(r"[\w-]+", event["description"].lower()))
        matches = {word: priority for word, priority in ctx.config.priorities.items() if word.lower() in words}
        if event["origin"] == "followUp" or not matches:
            return None
        options = event["options"]
        return modify(
            tags=[*(options.get("tags") or []), *matches],
            priority=max(options.get("priority") or 0, *matches.values()),
        )
