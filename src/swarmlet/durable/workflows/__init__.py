"""Workflows: graphs of nodes, executed as durable runs."""
