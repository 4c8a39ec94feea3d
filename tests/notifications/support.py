"""A webhook channel whose receiver is a loopback server."""

import json

from tests.harness import create_unique_name, wait_until

CHANNELS_PATH = "/api/notification-channels"


def create_channel(operator, **fields):
    return operator.request_json("POST", CHANNELS_PATH, {"name": create_unique_name("channel"), **fields})


def get_channel(operator, channel_id):
    channels = operator.request_json("GET", CHANNELS_PATH)["channels"]
    return next(channel for channel in channels if channel["id"] == channel_id)


def fail_task(worker, text="Work", reason="No disk", **fields):
    task_id = worker.request_json("POST", "/api/tasks", {"task": text, "agentId": worker.id, **fields})["id"]
    worker.call_tool("store-progress", taskId=task_id, status="failed", failureReason=reason)
    return task_id


class Webhook:
    def __init__(self, operator, receiver, **fields):
        self.operator, self.receiver, self.path = operator, receiver, f"/{create_unique_name('hook')}"
        self.channel = create_channel(operator, type="webhook", url=receiver.url + self.path, **fields)
        self.id = self.channel["id"]

    def set_responses(self, *responses):
        self.receiver.set_responses(self.path, *responses)

    def list_requests(self):
        return [request for request in self.receiver.requests if request.path == self.path]

    def list_notifications(self):
        """Return the notifications of each delivery once, however many attempts it took."""
        deliveries = {request.headers["webhook-id"]: json.loads(request.body) for request in self.list_requests()}
        return [notification for delivery in deliveries.values() for notification in delivery["notifications"]]

    def wait_for_notifications(self, subject_id, count=1):
        def find_notifications():
            matches = [entry for entry in self.list_notifications() if entry["id"] == subject_id]
            return len(matches) >= count and matches

        return wait_until(find_notifications, 30)

    def wait_until_idle(self):
        """Return the channel once it has no pending notification."""
        return wait_until(lambda: not (channel := get_channel(self.operator, self.id))["pendingCount"] and channel)
