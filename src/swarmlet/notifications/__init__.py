"""Notification channels, which send catalog events to a webhook or to Slack."""
