"""Each function binds an SDK method name to a callable that invokes it through one interface.

An operation that has no SDK method is given by its own name. The result is None if the interface lacks the operation.
"""

import re
from urllib.parse import quote, urlencode

from swarmlet.server import registry
from tests.scripts.languages.support import build_python_script


def get_operation(method):
    return registry.methods.get(method) or next(entry for entry in registry.operations if entry.name == method)


def bind_rest_call(client, method):
    verb, template = get_operation(method).routes[0].split()

    def send_request(arguments):
        fields = dict(arguments)
        path = re.sub(r"\{(\w+)[^}]*\}", lambda match: quote(fields.pop(match[1]), safe=""), template)
        if verb == "GET" and not any(isinstance(value, dict) for value in fields.values()):
            return client.request_json(verb, f"{path}?{urlencode(fields, doseq=True)}")
        return client.request_json(verb, path, fields)

    return send_request


def bind_mcp_call(client, method):
    tool = get_operation(method).tool
    return tool and (lambda arguments: client.call_tool(tool, **arguments))


def bind_typescript_call(client, method):
    if method not in registry.methods:
        return None
    body = f"const result = await ctx.swarm.{method}(args); if (!result.success) throw new Error(result.data.message);"
    return lambda arguments: client.evaluate_script(body, arguments)


def bind_python_call(client, method):
    if method not in registry.methods:
        return None
    source = build_python_script(f"await ctx.swarm.{method}(**args)")
    return lambda arguments: client.evaluate_script("", arguments, source=source, language="python")


INTERFACES = {
    "REST": bind_rest_call,
    "MCP": bind_mcp_call,
    "TypeScript": bind_typescript_call,
    "Python": bind_python_call,
}
