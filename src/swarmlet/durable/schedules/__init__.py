"""Schedules: start a task, a script or a workflow at set times."""
