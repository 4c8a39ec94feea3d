"""Agents and authentication."""
