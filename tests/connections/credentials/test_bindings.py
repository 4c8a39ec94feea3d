"""Credential bindings: managing them, secret injection and response redaction."""

import base64
import gzip
import html
import uuid
from urllib.parse import quote

import pytest

from tests.connections.mock_http_server import MockResponse, build_redirect
from tests.errors import assert_error, assert_names

pytestmark = pytest.mark.slow

FETCH_SCRIPT = """const [url, init] = args;
    try {
      const r = await fetch(url, init);
      // Returned as numbers, so that later redaction cannot hide what the script received.
      const seen = new TextEncoder().encode(JSON.stringify([r.url, ...r.headers]));
      return { body: [...await r.bytes()], head: [...seen] };
    } catch (error) { return { error: error.message }; }"""


@pytest.fixture
def server(each_server):
    return each_server


class BoundSecret:
    """A unique bound secret, with characters that every encoding escapes."""

    def __init__(self, lead, *hosts, **fields):
        self.key, self.value = f"KEY_{uuid.uuid4().hex[:8].upper()}", f's3/cr&t+"{uuid.uuid4().hex}'
        self.placeholder = f"[REDACTED:{self.key}]"
        self.init = {"headers": {"Authorization": f"Bearer {self.placeholder}", "X-Key": self.placeholder}}
        self.fields = {
            "configKey": self.key,
            "allowedHosts": hosts,
            "headerTemplate": f"Authorization: Bearer {self.placeholder}",
            "queryTemplate": f"api_key={self.placeholder}",
            **fields,
        }
        lead.call_tool("set-config", key=self.key, value=f"{self.value}\n")
        self.id = lead.call_tool("credential-bindings", action="upsert", **self.fields)["binding"]["id"]


def send_request(agent, url, init=None):
    result = agent.evaluate_script(FETCH_SCRIPT, [url, init or {}])
    return result.get("error") or (bytes(result["body"]), bytes(result["head"]))


def test_secret_is_injected_into_headers_and_the_named_parameter_but_not_the_body(lead, worker, remote):
    bound = BoundSecret(lead, remote.host)
    url = f"{remote.url}/?a=b%20c+d&api_key={quote(bound.placeholder)}"
    body, head = send_request(worker, url, {**bound.init, "method": "POST", "body": bound.placeholder})
    (request,) = remote.requests
    assert (request.headers["authorization"], request.query["api_key"]) == (f"Bearer {bound.value}", bound.value)
    assert (request.body.decode(), request.target.split("&")[0]) == (bound.placeholder, "/?a=b%20c+d")
    assert bound.value[-32:].encode() not in body + head
    assert f'"x-key": "{bound.placeholder}"'.encode() in body


def test_unfillable_placeholder_throws_before_sending(lead, worker, remote, other_remote):
    bound, unset = (
        BoundSecret(lead, remote.host),
        BoundSecret(lead, other_remote.host, configKey="UNSET", **build_templates("UNSET")),
    )
    lead.call_tool("set-config", key=unset.key, value="two\nlines")
    lead.call_tool("credential-bindings", configKey=unset.key, allowedHosts=[remote.host], **build_templates(unset.key))
    for target, path, key, *names in [
        (other_remote, "/", bound.key, "allowedHosts", remote.host),
        (other_remote, "/", "UNSET", "set-config"),
        (remote, "/", "UNKNOWN", "configKey"),
        (remote, "/", "GITHUB_TOKEN", "allowedHosts", "api.github.com"),
        (remote, "/", unset.key, "`value`"),
        (remote, f"/?other={bound.placeholder}", bound.key, "queryTemplate", "`other`"),
        (remote, f"/{bound.placeholder}", bound.key, "path"),
    ]:
        error = send_request(worker, target.url + path, {"headers": {"X-Key": f"[REDACTED:{key}]"}})
        assert_names(error, key, target.host, *names)
    assert remote.requests == other_remote.requests == []


def build_templates(key):
    return {"headerTemplate": f"X-Key: [REDACTED:{key}]", "queryTemplate": None}


def test_secret_is_dropped_on_a_cross_origin_redirect(lead, worker, remote, other_remote):
    bound = BoundSecret(lead, remote.host, other_remote.host)
    remote.set_responses("/first", lambda request: build_redirect(f"/second?{request.target.partition('?')[2]}"))
    remote.set_responses(
        "/second", lambda request: build_redirect(f"{other_remote.url}/?keep=1&{request.target.partition('?')[2]}")
    )
    other_remote.set_responses("/", build_redirect(f"{remote.url}/back"))
    _, head = send_request(worker, f"{remote.url}/first?api_key={bound.placeholder}", bound.init)
    _, second, back = remote.requests
    assert (second.headers["x-key"], second.query["api_key"]) == (bound.value, bound.value)
    assert other_remote.requests[0].target == "/?keep=1"
    assert not {"authorization", "x-key"} & {*other_remote.requests[0].headers, *back.headers}
    assert f"{remote.url}/back".encode() in head


def test_echoed_secret_is_redacted_in_common_encodings_and_later_responses(lead, worker, remote):
    bound = BoundSecret(lead, remote.host)
    value, placeholder = bound.value, bound.placeholder
    forms = [value, quote(value), html.escape(value), base64.b64encode(value.encode()).decode()]
    response = MockResponse(
        gzip.compress(" ".join(forms).encode()), headers={"Content-Encoding": "gzip", "X-Echo": value}
    )
    body, head = send_request(worker, remote.set_responses("/log", response))
    assert body.decode().split() == [placeholder] * 4
    assert f'["x-echo","{placeholder}"]'.encode() in head


def test_binary_body_is_unchanged_or_rejected_if_it_contains_a_secret(lead, worker, remote):
    bound, padding = BoundSecret(lead, remote.host), bytes(range(256))
    assert send_request(worker, remote.set_responses("/clean", MockResponse(padding)), bound.init)[0] == padding
    assert bound.key in send_request(
        worker, remote.set_responses("/bin", MockResponse(padding + bound.value.encode() + padding)), bound.init
    )
    latin_1 = MockResponse(b"\xe9 " + bound.value.encode(), headers={"Content-Type": "text/plain; charset=latin-1"})
    assert (
        send_request(worker, remote.set_responses("/text", latin_1), bound.init)[0]
        == b"\xe9 " + bound.placeholder.encode()
    )


def test_token_issued_by_the_remote_is_not_redacted(lead, worker, remote):
    BoundSecret(lead, remote.host)
    token = f"eyJ{'a' * 20}.{'b' * 20}.{'c' * 20}"
    body, head = send_request(worker, remote.set_responses("/login", MockResponse(token, headers={"X-Token": token})))
    assert (body, token.encode() in head) == (token.encode(), True)


def test_script_can_use_but_not_read_a_bound_key(lead, worker, remote):
    bound = BoundSecret(lead, remote.host)
    script = """const value = ctx.stdlib.Redacted.value(ctx.swarm.config.get(args[0]));
        await fetch(args[1], { headers: { "X-Key": value } });
        const plain = await ctx.swarm.config_get({ key: args[0] });
        const revealed = await ctx.swarm.config_get({ key: args[0], includeSecrets: true });
        return [...JSON.stringify([value, plain, revealed])].join(" ")"""
    for agent in (worker, lead):
        text = agent.evaluate_script(script, [bound.key, remote.url]).replace(" ", "")
        assert text.startswith(f'["{bound.placeholder}"')
        assert bound.value[-32:] not in text
    assert [text.headers["x-key"] for text in remote.requests] == [bound.value] * 2


def test_built_in_binding_hides_the_github_token_once_it_is_set(lead, worker):
    (built_in,) = [
        binding
        for binding in lead.request_json("GET", "/api/credential-bindings")["bindings"]
        if binding["source"] == "default"
    ]
    assert (built_in["configKey"], built_in["allowedHosts"]) == ("GITHUB_TOKEN", ["api.github.com"])
    script = "const found = ctx.swarm.config.get('GITHUB_TOKEN'); return found && ctx.stdlib.Redacted.value(found)"
    assert worker.evaluate_script(script) is None
    lead.call_tool("set-config", key="GITHUB_TOKEN", value="made-up-for-this-test", scope="agent", scopeId=worker.id)
    assert worker.evaluate_script(script) == "[REDACTED:GITHUB_TOKEN]"


def test_binding_scope_and_updates_apply_immediately(lead, worker, other, remote):
    bound = BoundSecret(lead, remote.host, scope="agent", scopeId=worker.id)
    assert "configKey" in send_request(other, remote.url, bound.init)
    assert "SWARMLET_EGRESS_ALLOW" in send_request(other, remote.url)
    send_request(worker, remote.url, bound.init)
    lead.call_tool("set-config", key=bound.key, value="the-own-value", scope="agent", scopeId=worker.id)
    send_request(worker, remote.url, bound.init)
    assert [request.headers["x-key"] for request in remote.requests] == [bound.value, "the-own-value"]

    lead.call_tool("credential-bindings", action="disable", id=bound.id)
    assert "SWARMLET_EGRESS_ALLOW" in send_request(worker, remote.url)
    read = "return ctx.stdlib.Redacted.value(ctx.swarm.config.get(args)) === `[REDACTED:${args}]`"
    assert lead.evaluate_script(read, bound.key) is other.evaluate_script(read, bound.key) is True
    upserted = lead.request_json("POST", "/api/credential-bindings", bound.fields)
    assert (upserted["binding"]["id"], upserted["binding"]["active"]) == (bound.id, True)
    remaining = lead.call_tool("credential-bindings", action="delete", id=bound.id)["bindings"]
    assert bound.id not in [binding["id"] for binding in remaining]
    assert lead.evaluate_script(read, bound.key) is False


def test_workers_and_scripts_cannot_manage_bindings(lead, worker, remote):
    fields = {"configKey": "KEY", "allowedHosts": [remote.host], **build_templates("KEY")}
    assert worker.request("GET", "/api/credential-bindings").status_code == 403
    assert worker.request("POST", "/api/credential-bindings", fields).status_code == 403
    script = """const { value } = ctx.stdlib.Redacted, { config } = ctx.swarm;
        const init = { method: "POST", body: JSON.stringify(args) };
        init.headers = { Authorization: `Bearer ${value(config.apiKey)}` };
        return (await fetch(`${value(config.mcpBaseUrl)}/api/credential-bindings`, init)).status"""
    assert lead.evaluate_script(script, fields) == 403


@pytest.mark.parametrize(
    ("changes", "code", "names"),
    [
        ({"allowedHosts": None}, "invalid_arguments", ["allowedHosts"]),
        (
            {"allowedHosts": ["https://api.example.test"]},
            "invalid_arguments",
            ["https://api.example.test", "host:port"],
        ),
        ({"headerTemplate": None}, "invalid_arguments", ["headerTemplate", "queryTemplate"]),
        ({"headerTemplate": "X-Key: [REDACTED:OTHER]"}, "invalid_arguments", ["header", "[REDACTED:KEY]"]),
        ({"queryTemplate": "[REDACTED:KEY]"}, "invalid_arguments", ["query", "api_key=[REDACTED:KEY]"]),
        ({"scope": "agent"}, "invalid_arguments", ["scopeId"]),
        ({"authKind": "oauth"}, "invalid_arguments", ["oauthAuthorizationId", "authKind"]),
        ({"oauthAuthorizationId": "none"}, "unknown_authorization", ["none"]),
        ({"id": "none"}, "unknown_binding", ["none"]),
        ({"configKey": "A_CLIENT_SECRET", **build_templates("A_CLIENT_SECRET")}, "forbidden", ["A_CLIENT_SECRET"]),
    ],
)
def test_invalid_binding_error_names_the_field(lead, changes, code, names):
    fields = {"configKey": "KEY", "allowedHosts": ["api.example.test"], **build_templates("KEY"), **changes}
    assert_error(lead.call_tool_expecting_error("credential-bindings", action="upsert", **fields), code, *names)
