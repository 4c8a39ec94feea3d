"""An ACP agent that loops, asks a person or waits for steering, as its task says. It calls tools over MCP."""

import itertools
import json
import re
import sys
import threading
import time
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

is_cancelled, output_lock, mcp_server = threading.Event(), threading.Lock(), {}


def send_message(**fields):
    with output_lock:
        print(json.dumps({"jsonrpc": "2.0", **fields}), flush=True)


def send_update(kind, **fields):
    send_message(method="session/update", params={"sessionId": "main", "update": {"sessionUpdate": kind, **fields}})


def send_text(text):
    send_update("agent_message_chunk", content={"type": "text", "text": text})


def send_cost(amount):
    send_update("usage_update", used=1, size=100, cost={"amount": amount, "currency": "USD"})


def call_tool(name, **arguments):
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name, "arguments": arguments}}
    headers = {header["name"]: header["value"] for header in mcp_server["headers"]}
    headers |= {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
    request = Request(mcp_server["url"], json.dumps(message).encode(), headers | {"MCP-Protocol-Version": "2025-06-18"})
    with build_opener(ProxyHandler({})).open(request) as response:
        assert not json.load(response)["result"]["isError"]


def run_turn(request_id, prompt, task_id):
    with Path("turns").open("a") as turns:
        turns.write(f"{task_id}\n")
    if steering := re.search(r"\[steering (\S+)\].*\n(.*)", prompt):
        call_tool("accept-steer", steeringMessageId=steering[1])
        call_tool("store-progress", taskId=task_id, status="completed", output=f"Followed: {steering[2]}")
    elif answer := re.search(r'Answer: "(\w+)"', prompt):
        call_tool("store-progress", taskId=task_id, status="completed", output=f"Deployed to {answer[1]}")
    elif "Ask for the region" in prompt:
        questions = [{"id": "region", "type": "text", "label": "Which region?"}]
        call_tool("request-human-input", title="Deployment region", questions=questions)
        send_text("The build is ready, and I have asked for the region.")
        send_cost(0.25)
    elif "Defer for an hour" in prompt:
        call_tool("defer-task", taskId=task_id, summary="Started", note="Check", delayMs=3_600_000)
        if not is_cancelled.wait(1):  # The end of the turn, which the worker must not interrupt.
            send_cost(0.5)
    else:
        send_text("Working.")
        for step in itertools.takewhile(lambda _: not is_cancelled.is_set(), itertools.count(1)):
            if "Loop forever" in prompt:
                send_cost(step / 100)
            time.sleep(0.02)
    send_message(id=request_id, result={"stopReason": "cancelled" if is_cancelled.is_set() else "end_turn"})


def serve_requests():
    task_id = None
    for request in map(json.loads, sys.stdin):
        match request["method"]:
            case "initialize":
                capabilities = {"mcpCapabilities": {"http": True}}
                send_message(id=request["id"], result={"protocolVersion": 1, "agentCapabilities": capabilities})
            case "session/new":
                mcp_server.update(request["params"]["mcpServers"][0])
                send_message(id=request["id"], result={"sessionId": "main"})
            case "session/cancel":
                is_cancelled.set()
            case "session/prompt":
                is_cancelled.clear()
                prompt = request["params"]["prompt"][0]["text"]
                task_id = task_id or re.search(r"taskId ([\w-]+)\)", prompt)[1]
                threading.Thread(target=run_turn, args=(request["id"], prompt, task_id), daemon=True).start()


if __name__ == "__main__":
    serve_requests()
