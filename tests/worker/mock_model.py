"""A scripted model on loopback that implements Anthropic's Messages API and OpenAI's Responses API."""

import json
import re
import threading
import traceback
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.harness import create_unique_name

INPUT_TOKENS, OUTPUT_TOKENS = 1000, 100
"""The token usage of every response."""


@dataclass
class ToolCall:
    """A call of the tool whose name ends with `tool`, with whatever prefix the agent has added."""

    tool: str
    arguments: dict = field(default_factory=dict)


@dataclass
class ErrorReply:
    message: str


class ScriptedModel:
    """`script` yields a `ToolCall`, an `ErrorReply` or text, and receives the next request as JSON."""

    def __init__(self):
        self.set_script(None)

    def set_script(self, script):
        self.script, self.requests = script, []

    def build_reply(self, request):
        if not request.get("tools"):  # Requests without tools are for titles and summaries.
            return "A title"
        self.requests.append(json.dumps(request))
        try:
            return self.script.send(self.requests[-1] if len(self.requests) > 1 else None)
        except StopIteration:
            return "That is all."
        except AssertionError:
            traceback.print_exc(limit=-1)
            return ErrorReply("The script did not get what it expected.")


@contextmanager
def serve_scripted_model():
    model = ScriptedModel()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            build_events = {"/v1/messages": build_anthropic_events, "/v1/responses": build_openai_events}.get(
                self.path.partition("?")[0]
            )
            reply = model.build_reply(request) if build_events else ErrorReply("No such route.")
            if isinstance(reply, ErrorReply):
                error = {"type": "error", "error": {"type": "invalid_request_error", "message": reply.message}}
                return self.send_body(400, "application/json", json.dumps(error))
            events = (
                f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in build_events(request, reply)
            )
            return self.send_body(200, "text/event-stream", "".join(events))

        def send_body(self, status, content_type, text):
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(text)))
            with suppress(ConnectionError):  # An interrupted agent abandons its request.
                self.end_headers()
                self.wfile.write(text.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        model.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield model
        server.shutdown()


def find_tool(request, tool_name):
    """Return the tool's name and namespace. A tool that the agent did not offer is called by `tool_name`."""
    for entry in request["tools"]:
        for tool in entry.get("tools", [entry]):
            if re.fullmatch(f"(.*swarm(let)?_+)?{tool_name.replace('-', '[-_]')}", tool.get("name", "")):
                return {"name": tool["name"]} | ({"namespace": entry["name"]} if "tools" in entry else {})
    return {"name": tool_name}


def build_anthropic_events(request, reply):
    if isinstance(reply, ToolCall):
        block = {"type": "tool_use", "id": create_unique_name("toolu"), "input": {}, **find_tool(request, reply.tool)}
        delta, stop = {"type": "input_json_delta", "partial_json": json.dumps(reply.arguments)}, "tool_use"
    else:
        block, delta, stop = {"type": "text", "text": ""}, {"type": "text_delta", "text": reply}, "end_turn"
    message = {
        "id": create_unique_name("msg"),
        "type": "message",
        "role": "assistant",
        "model": request["model"],
        "content": [],
    }
    return [
        {"type": "message_start", "message": message | {"usage": {"input_tokens": INPUT_TOKENS, "output_tokens": 0}}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": OUTPUT_TOKENS}},
        {"type": "message_stop"},
    ]


def build_openai_events(request, reply):
    item, response, deltas = (
        {"id": create_unique_name("item"), "status": "completed"},
        {"id": create_unique_name("resp")},
        [],
    )
    if isinstance(reply, ToolCall):
        item |= {
            "type": "function_call",
            "call_id": create_unique_name("call"),
            "arguments": json.dumps(reply.arguments),
        }
        item |= find_tool(request, reply.tool)
    else:
        item |= {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": reply}]}
        deltas = [
            {"type": "response.output_item.added", "output_index": 0, "item": item | {"content": []}},
            {"type": "response.output_text.delta", "output_index": 0, "item_id": item["id"], "delta": reply},
        ]
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS, "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS}
    return [
        {"type": "response.created", "response": response},
        *deltas,
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": response | {"output": [item], "usage": usage}},
    ]
