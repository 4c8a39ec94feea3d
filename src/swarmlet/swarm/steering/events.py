"""The events before and after a steering message is stored."""

from swarmlet.core.events import Modify, PostEvent, PreEvent
from swarmlet.swarm.steering.models import SteeringSender, SteeringSource, SteeringText
from swarmlet.swarm.tasks.events import TaskEvent, build_task_notification
from swarmlet.swarm.tasks.models import SteerMode


class TaskSteerEvent(TaskEvent):
    message: str
    mode: SteerMode
    source: SteeringSource
    sender: SteeringSender


class TaskSteerModify(Modify):
    message: SteeringText = ""


TASK_STEER = PreEvent(
    "pre.task.steer",
    "A steering message is about to be stored. A block prevents it, and REST returns 422 with the reason.",
    TaskSteerEvent,
    modify=TaskSteerModify,
    default_on_error="block",
)
TASK_STEERED = PostEvent(
    "post.task.steered",
    "A steering message was stored.",
    TaskSteerEvent,
    build_notification=lambda event: build_task_notification(event.task, "steered", event.message),
)
