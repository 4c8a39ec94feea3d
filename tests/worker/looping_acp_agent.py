"""An ACP agent that calls tools until it is cancelled, and only then reports its cost. It saves each prompt."""

import json
import sys
import threading
from itertools import count
from pathlib import Path

USD_PER_CALL = 0.01


def send_message(**fields):
    print(json.dumps({"jsonrpc": "2.0", **fields}), flush=True)


def send_update(kind, **fields):
    send_message(method="session/update", params={"sessionId": "main", "update": {"sessionUpdate": kind, **fields}})


def run_turn(request, call_numbers, cancellation):
    """A prompt that contains `slowly` gets a pause after each call, as a model's latency would cause."""
    text = request["params"]["prompt"][0]["text"]
    with Path("prompts").open("a") as file:
        print(json.dumps(text), file=file)
    for call_number in call_numbers:
        send_update("tool_call", toolCallId=str(call_number), title="Loop", status="completed")
        if cancellation.wait(2 if "slowly" in text else 0.01):
            break
    send_update("usage_update", used=1, size=9, cost={"amount": call_number * USD_PER_CALL, "currency": "USD"})
    send_message(id=request["id"], result={"stopReason": "cancelled"})


def serve_requests():
    call_numbers, cancellation = count(1), threading.Event()
    for request in map(json.loads, sys.stdin):
        match request["method"]:
            case "initialize":
                capabilities = {"mcpCapabilities": {"http": True}}
                send_message(id=request["id"], result={"protocolVersion": 1, "agentCapabilities": capabilities})
            case "session/new":
                send_message(id=request["id"], result={"sessionId": "main"})
            case "session/prompt":
                cancellation.clear()
                threading.Thread(target=run_turn, args=(request, call_numbers, cancellation), daemon=True).start()
            case "session/cancel":
                cancellation.set()


if __name__ == "__main__":
    serve_requests()
