"""Generates documentation and client files from the operations."""
