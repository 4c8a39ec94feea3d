"""Specs, mock handlers and registration helpers for tests that use connections."""

import json
import uuid

from tests.connections.mock_agent_fs import DRIVE, ORG
from tests.connections.mock_http_server import MockResponse


def create_agent_fs_agent(server, service, key):
    agent = server.add_agent()
    settings = {"API_URL": service.url, "DEFAULT_ORG_ID": ORG, "DEFAULT_DRIVE_ID": DRIVE, "API_KEY": key}
    for name, value in settings.items():
        if value:
            server.operator.call_tool(
                "set-config", key=f"AGENT_FS_{name}", value=value, scope="agent", scopeId=agent.id
            )
    return agent


LONG_ID = 2**63 - 1
TEXT, INTEGER = {"type": "string"}, {"type": "integer", "format": "int64"}
PET = {"$ref": "#/components/schemas/Pet"}
SCHEMAS = {
    "Pet": {
        "type": "object",
        "required": ["name"],
        "properties": {"id": INTEGER, "name": TEXT, "friends": {"items": PET}, "lost": {"$ref": "#/nowhere"}},
    }
}


def build_parameter(location, name, schema=TEXT, **fields):
    return {"in": location, "name": name, "schema": schema, **fields}


def build_content(schema, media="application/json"):
    return {"content": {media: {"schema": schema}}}


def build_pet_spec(url):
    upload = {"properties": {"note": TEXT, "photo": {"type": "string", "format": "binary"}}}
    form = {"properties": {"a": TEXT, "tags": {"type": "array", "items": TEXT}}}
    get_pet = {
        "operationId": "pets/get",
        "parameters": [
            build_parameter("path", "id"),
            build_parameter("query", "per_page", INTEGER),
            build_parameter("header", "X-Why"),
        ],
        "responses": {"200": build_content(PET)},
    }
    paths = {
        "/pets/{id}": {"get": get_pet},
        "/pets": {"post": {"operationId": "addPet", "requestBody": {"required": True, **build_content(PET)}}},
        "/form": {"post": {"requestBody": build_content(form, "application/x-www-form-urlencoded")}},
        "/photos": {"put": {"requestBody": build_content(upload, "multipart/form-data")}},
        "/api": {
            "get": {"operationId": "whoami", "responses": {"200": build_content({"properties": {"email": TEXT}})}}
        },
    }
    return {"openapi": "3.0.3", "servers": [{"url": url}], "paths": paths, "components": {"schemas": SCHEMAS}}


def generate_slug():
    return f"c{uuid.uuid4().hex[:10]}"


def build_typed_script(body):
    head = 'import type { ScriptContext } from "swarm-sdk";\nexport default async function (_: any, ctx: ScriptContext)'
    return f"{head} {{\n{body}\n}}"


class PetApi:
    def __init__(self, lead, remote, **settings):
        self.lead, self.remote, self.slug, self.spec = lead, remote, generate_slug(), build_pet_spec(remote.url)
        url = remote.set_responses("/spec", lambda _: MockResponse(self.spec))
        self.registered = self.run_action("upsert-openapi", openapiSpecUrl=url, **settings)

    def run_action(self, action, **settings):
        return self.lead.call_tool("script-connections", action=action, slug=self.slug, **settings)

    def evaluate_script(self, agent, body):
        return agent.evaluate_script(f"const api = ctx.api.{self.slug};\n{body}")

    def get_error_message(self, agent, call):
        return self.evaluate_script(agent, f"return await api.{call}.then(() => null, (error) => error.message)")


def register_connection(lead, kind, url, **settings):
    slug = generate_slug()
    lead.call_tool("script-connections", action=f"upsert-{kind}", slug=slug, url=url, **settings)
    return slug


def declare_tool(name, schema=None, **fields):
    return {"name": name, "inputSchema": schema or {"type": "object"}, **fields}


def create_mcp_handler(get_page):
    """Return a stateless MCP endpoint whose tools each reply with their own name."""

    def handle_request(http_request):
        request = json.loads(http_request.body or "{}")
        params = request.get("params") or {}
        match request.get("method"):
            case "initialize":
                server_info = {"name": "mock", "version": "1"}
                result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": server_info}
            case "tools/list":
                result = get_page(params.get("cursor"))
            case "tools/call":
                result = {"content": [{"type": "text", "text": params["name"]}]}
            case _:
                return MockResponse(status=400 if "id" in request else 202)
        return MockResponse({"jsonrpc": "2.0", "id": request["id"], "result": result})

    return handle_request


def create_result_handler(get_result, media_type):
    """Return an MCP endpoint with the tool `read`, whose result is `get_result(arguments)`."""
    handle_other_request = create_mcp_handler(lambda _: {"tools": [declare_tool("read")]})

    def handle_request(http_request):
        request = json.loads(http_request.body or "{}")
        if request.get("method") != "tools/call":
            return handle_other_request(http_request)
        body = json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": get_result(request["params"]["arguments"])})
        if media_type == "text/event-stream":
            body = f": comment\r\n\r\nevent: message\r\ndata: {body}\r\n\r\n"
        return MockResponse(body, headers={"Content-Type": media_type})

    return handle_request


def register_tool(lead, remote, get_result, media_type):
    slug, url = generate_slug(), remote.set_responses("/mcp", create_result_handler(get_result, media_type))
    lead.call_tool("script-connections", action="upsert-mcp", slug=slug, url=url)
    return slug
