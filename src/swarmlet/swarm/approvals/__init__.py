"""Approval requests: questions that only a person can answer."""
