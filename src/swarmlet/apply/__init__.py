"""Applies and exports a directory of resources."""
