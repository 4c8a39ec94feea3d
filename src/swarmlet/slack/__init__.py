"""Slack integration: messages create tasks, and task results are posted to the thread."""
