"""A server that is connected to the Slack mock, and a helper for one channel."""

from tests.harness import Server, wait_until
from tests.slack.mock import BOT


class SlackServer(Server):
    def __init__(self, data, slack, **settings):
        super().__init__(data, **slack.settings() | settings)
        self.slack = slack

    def build_environment(self):
        """slack-sdk would send even loopback requests through a proxy."""
        return {
            name: value for name, value in super().build_environment().items() if not name.lower().endswith("_proxy")
        }


class Channel:
    def __init__(self, server, channel_id):
        self.server, self.slack, self.channel = server, server.slack, channel_id

    def send_message(self, text, **fields):
        return self.slack.send_message(self.channel, text, **fields)

    def request_tasks(self, text, **fields):
        """Send a message, and return the tasks that it creates."""
        previous_count = len(self.list_tasks())
        message = self.send_message(text, **fields)
        wait_until(lambda: (self.channel, message["ts"]) in self.slack.reactions)
        return self.list_tasks()[previous_count:]

    def create_task_for(self, agent, text="Look into it"):
        (task,) = self.request_tasks(f"<@{BOT}> swarm#{agent.id} {text}")
        return task

    def list_tasks(self, source="slack"):
        response = self.server.operator.request_json(
            "GET", "/api/tasks", params={"source": source, "limit": 100, "fields": "full"}
        )
        return [task for task in response["tasks"] if task.get("slackChannelId") == self.channel][::-1]

    def wait_for_posts(self, count):
        """Wait until the app has posted at least `count` messages, and return the texts of all its posts."""
        wait_until(lambda: len(self.slack.list_posts(self.channel)) >= count)
        return [post["text"] for post in self.slack.list_posts(self.channel)]


def finish_task(agent, task, output=None, status="completed"):
    outcome = {"output" if status == "completed" else "failureReason": output}
    agent.call_tool("store-progress", taskId=task["id"], status=status, **outcome)
