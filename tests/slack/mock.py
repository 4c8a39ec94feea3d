"""A loopback mock of Slack's Web API and Socket Mode, based on Slack's documentation."""

import asyncio
import itertools
import threading
import time
import uuid
from collections import defaultdict

from aiohttp import web

from tests.harness import wait_until

BOT, TEAM, ENTERPRISE = "U0BOT", "T0OURS", "E0OURS"
BOT_TOKEN, APP_TOKEN = "made-up-bot-token-for-tests", "made-up-app-token-for-tests"


def generate_slack_id(letter):
    return letter + uuid.uuid4().hex[:10].upper()


class MockSlack:
    def __init__(self):
        self.channels = defaultdict(list)
        self.reactions, self.acknowledged, self.sockets = [], set(), []
        self.post_failures = defaultdict(list)
        """By channel, how the next posts fail: an HTTP status, or the name of an error."""
        self.attempts = defaultdict(list)
        self.after_post = defaultdict(list)
        """By channel, functions that run once the next posts are stored. Each returns the response's HTTP status."""
        self.unreadable_channels = set()
        """Channels whose history the app has no scope for."""
        self.users = {}
        """By id, what `users.info` returns: a user, or a list of errors and then a user, one for each request."""
        self.handshake_failures = []
        """How the next WebSocket handshakes fail: an HTTP status, or "hang"."""
        self.unused_tickets = set()
        self.ephemeral_posts = defaultdict(list)
        self._counter = itertools.count(1)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        app = web.Application()
        app.add_routes(
            [web.route("*", "/api/{method}", self._handle_api_request), web.get("/link", self._handle_socket)]
        )
        self._thread.start()
        self._runner = web.AppRunner(app, shutdown_timeout=0.1)
        self._run_coroutine(self._runner.setup())
        self._run_coroutine(web.TCPSite(self._runner, "127.0.0.1", 0).start())
        self.address = f"127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    def __exit__(self, *_):
        self._run_coroutine(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _run_coroutine(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(15)

    def settings(self):
        url = f"http://{self.address}/api/"
        return {"slack_bot_token": BOT_TOKEN, "slack_app_token": APP_TOKEN, "slack_api_url": url}

    def store_message(self, channel, text, **fields):
        """Store a user's message without sending an event to the app."""
        message = {
            "type": "message",
            "user": generate_slack_id("U"),
            "team": TEAM,
            "text": text,
            "ts": self._generate_ts(),
            **fields,
        }
        self.channels[channel].append(message)
        return {**message, "channel": channel}

    def send_message(self, channel, text, **fields):
        """Store a user's message, and deliver every event that it causes."""
        message = self.store_message(channel, text, **fields)
        self.deliver_event(message)
        if f"<@{BOT}>" in text:
            self.deliver_event({**message, "type": "app_mention"})
        return message

    def deliver_event(self, event, retry_attempt=0, is_ext_shared_channel=False):
        """Send `event`, and wait for its acknowledgement."""
        payload = {"type": "event_callback", "team_id": TEAM, "event_id": generate_slack_id("Ev"), "event": event}
        payload["is_ext_shared_channel"] = is_ext_shared_channel
        self._deliver_envelope("events_api", payload, retry_attempt=retry_attempt)

    def click_button(self, post, label, user_id, inputs=None):
        """Click a button of the app's `post`. `inputs` maps an input's label to a text or to option labels."""
        (action,) = [
            button | {"block_id": block["block_id"]}
            for block in post["blocks"]
            if block["type"] == "actions"
            for button in block["elements"]
            if button["text"]["text"] == label
        ]
        values = {
            block["block_id"]: _build_input_state(block["element"], (inputs or {}).get(block["label"]["text"]))
            for block in post["blocks"]
            if block["type"] == "input"
        }
        container = {"type": "message", "message_ts": post["ts"], "channel_id": post["channel"], "is_ephemeral": False}
        payload = {"type": "block_actions", "user": {"id": user_id, "team_id": TEAM}, "container": container}
        self._deliver_envelope(
            "interactive", payload | {"message": post, "state": {"values": values}, "actions": [action]}
        )

    def _deliver_envelope(self, envelope_type, payload, **fields):
        envelope = {"type": envelope_type, "envelope_id": str(uuid.uuid4()), "accepts_response_payload": False}
        self.send_frame({**envelope, "payload": payload, **fields})
        wait_until(lambda: envelope["envelope_id"] in self.acknowledged)

    def send_frame(self, frame):
        self._run_coroutine(wait_until(lambda: self.sockets[:])[-1].send_json(frame))

    def list_posts(self, channel):
        return [message for message in self.channels[channel] if "bot_id" in message]

    def _generate_ts(self):
        return f"{int(time.time())}.{next(self._counter):06}"

    async def _handle_socket(self, request):
        if request.query["ticket"] not in self.unused_tickets:
            return web.Response(status=401)
        self.unused_tickets.remove(request.query["ticket"])
        if self.handshake_failures:
            if (failure := self.handshake_failures.pop(0)) == "hang":
                while request.transport:  # noqa: ASYNC110 - aiohttp has no event for a client's disconnect
                    await asyncio.sleep(0.1)
                return web.Response(status=408)
            return web.Response(status=failure)
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        await socket.send_json({"type": "hello", "num_connections": len(self.sockets) + 1})
        self.sockets.append(socket)
        try:
            async for frame in socket:
                if frame.type is web.WSMsgType.TEXT:
                    self.acknowledged.add(frame.json()["envelope_id"])
        finally:
            self.sockets.remove(socket)
        return socket

    async def _handle_api_request(self, request):
        method = request.match_info["method"].replace(".", "_")
        body = await (request.json() if request.content_type == "application/json" else request.post())
        token = APP_TOKEN if method == "apps_connections_open" else BOT_TOKEN
        if request.headers.get("Authorization") != f"Bearer {token}":
            result = "invalid_auth"
        elif method.startswith("conversations_") and {**request.query, **body}["channel"] in self.unreadable_channels:
            result = "missing_scope"
        else:
            result = getattr(self, f"_{method.lower()}")({**request.query, **body})
        if result == 429:
            return web.json_response({"ok": False, "error": "ratelimited"}, status=429, headers={"Retry-After": "1"})
        if isinstance(result, int):
            return web.Response(status=result, text="Slack is having trouble.")
        return web.json_response({"ok": False, "error": result} if isinstance(result, str) else {"ok": True, **result})

    def _auth_test(self, _):
        return {"user_id": BOT, "team_id": TEAM, "enterprise_id": ENTERPRISE, "bot_id": "B0BOT"}

    def _apps_connections_open(self, _):
        self.unused_tickets.add(ticket := uuid.uuid4().hex)
        return {"url": f"ws://{self.address}/link?ticket={ticket}"}

    def _users_info(self, arguments):
        user = self.users.get(arguments["user"], "user_not_found")
        user = user.pop(0) if isinstance(user, list) else user
        return {"user": {"id": arguments["user"], **user}} if isinstance(user, dict) else user

    def _reactions_add(self, arguments):
        self.reactions.append((arguments["channel"], arguments["timestamp"]))
        return {}

    def _chat_postmessage(self, arguments):
        channel = arguments["channel"]
        self.attempts[channel].append(time.monotonic())
        if self.post_failures[channel]:
            return self.post_failures[channel].pop(0)
        if not arguments.get("text"):
            return "no_text"
        self.channels[channel].append({**arguments, "user": BOT, "bot_id": "B0BOT", "ts": (ts := self._generate_ts())})
        if self.after_post[channel]:
            return self.after_post[channel].pop(0)()
        return {"channel": channel, "ts": ts}

    def _chat_postephemeral(self, arguments):
        self.ephemeral_posts[arguments["channel"]].append(arguments)
        return {"message_ts": self._generate_ts()}

    def _chat_update(self, arguments):
        for post in self.list_posts(arguments["channel"]):
            if post["ts"] == arguments["ts"]:
                post.update(arguments)
                return {"channel": arguments["channel"], "ts": post["ts"]}
        return "message_not_found"

    def _conversations_replies(self, arguments):
        messages = self.channels[arguments["channel"]]
        thread = [message for message in messages if arguments["ts"] in (message["ts"], message.get("thread_ts"))]
        return _build_page(thread, arguments) if thread else "thread_not_found"

    def _conversations_history(self, arguments):
        return _build_page(
            [message for message in self.channels[arguments["channel"]] if not message.get("thread_ts")][::-1],
            arguments,
        )


def _build_input_state(element, entry):
    options = [option for option in element.get("options", ()) if option["text"]["text"] in (entry or ())]
    state = {
        "plain_text_input": {"value": entry},
        "static_select": {"selected_option": options[0] if options else None},
        "multi_static_select": {"selected_options": options},
    }[element["type"]]
    return {element["action_id"]: {"type": element["type"], **state}}


def _build_page(messages, arguments):
    messages = [message for message in messages if float(message["ts"]) > float(arguments.get("oldest", 0))]
    if arguments.get("include_all_metadata") not in ("1", "true"):
        messages = [{name: value for name, value in message.items() if name != "metadata"} for message in messages]
    start = int(arguments.get("cursor", 0))
    end = start + int(arguments["limit"])
    has_more = end < len(messages)
    cursor = {"response_metadata": {"next_cursor": str(end)}} if has_more else {}
    return {"messages": messages[start:end], "has_more": has_more, **cursor}
