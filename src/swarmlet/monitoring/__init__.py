"""Logs, metrics, traces, readiness, diagnostics and the audit trail API."""
