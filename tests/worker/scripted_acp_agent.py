"""An ACP agent that replays the turns in `turns.json`: for each, session updates and extra fields of the response."""

import json
import sys
from pathlib import Path

EFFORT_OPTION = {
    "id": "reasoning",
    "name": "Reasoning",
    "type": "select",
    "category": "thought_level",
    "currentValue": "low",
    "options": [{"value": value, "name": value} for value in ("none", "low", "high")],
}


def send_message(**fields):
    print(json.dumps({"jsonrpc": "2.0", **fields}), flush=True)


def handle_request(method, params, turns):
    if method == "initialize":
        return {"protocolVersion": 1, "agentCapabilities": {"mcpCapabilities": {"http": True}}}
    if method == "session/new":
        return {"sessionId": "main", "configOptions": [EFFORT_OPTION]}
    if method == "session/set_config_option":
        Path(params["configId"]).write_text(params["value"])
        return {"configOptions": [EFFORT_OPTION]}
    notifications, response_fields = turns.pop(0)
    for notification in notifications:
        send_message(method="session/update", params=notification)
    return {"stopReason": "end_turn", **response_fields}


if __name__ == "__main__":
    remaining_turns = json.loads(Path("turns.json").read_text())
    for request in map(json.loads, sys.stdin):
        send_message(id=request["id"], result=handle_request(request["method"], request["params"], remaining_turns))
