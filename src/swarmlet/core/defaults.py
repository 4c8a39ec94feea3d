"""Defaults shared by the server and the CLI. This module has no heavy imports, so that commands start quickly."""

from pathlib import Path

DEFAULT_PORT = 3013
DEFAULT_DATA_DIRECTORY = Path("swarmlet-data")
OPERATOR_KEY_FILE = "operator.key"
DEFAULT_WORK_DIRECTORY = Path("swarmlet-work")

MCP_TOOL_TIMEOUT_SECONDS = 600
"""The tool timeout for MCP clients. Their default timeouts are shorter than a script's maximum `timeoutMs`."""
