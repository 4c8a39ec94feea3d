"""Computes each built-in script's signature with a real upsert. `make signatures` writes the results to the package."""

import json
import tempfile
from pathlib import Path

from swarmlet.scripts.builtin import seed
from tests.harness import Server


def compute_signature(agent, name, source):
    agent.call_tool("script-upsert", name=name, source=source)
    types = agent.request_json("GET", f"/api/scripts/{name}/types", params={"scope": "agent"})
    return {"signature": types["signature"], "args_json_schema": types["argsJsonSchema"]}


if __name__ == "__main__":
    # The server does not start if a source has no entry in the signatures file.
    sources, stored = seed.read_sources(), json.loads(seed.SIGNATURES_PATH.read_bytes())
    placeholder = {"signature": {"argsType": "", "resultType": "", "description": ""}, "args_json_schema": None}
    seed.SIGNATURES_PATH.write_text(json.dumps(dict.fromkeys(sources, placeholder) | stored))
    with tempfile.TemporaryDirectory() as directory, Server(Path(directory)) as server:
        agent = server.add_agent()
        signatures = {name: compute_signature(agent, name, source) for name, source in sources.items()}
    seed.SIGNATURES_PATH.write_text(json.dumps(signatures, indent=2) + "\n")
