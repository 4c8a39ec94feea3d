"""Secrets that no lead has bound, in workers' TypeScript and Python scripts."""

import base64
import hmac
import uuid

import pytest

from tests.connections.mock_http_server import MockHttpServer, build_redirect
from tests.errors import assert_names
from tests.harness import Server, create_unique_name
from tests.scripts.languages.support import ScriptAuthor

pytestmark = pytest.mark.slow

READ_TS = "const value = ctx.stdlib.Redacted.value(ctx.swarm.config.get(args.key));"
READ_PY = 'value = ctx.stdlib.Redacted.value(ctx.swarm.config.get(args["key"]))'
SEND = f"""{READ_TS}
    const init = {{ headers: {{ "X-Key": value }}, ...args.init }};
    return await fetch(args.url, init).then((response) => response.status, (error) => error.message);"""


@pytest.fixture(scope="module")
def remotes():
    with MockHttpServer() as first, MockHttpServer() as second:
        yield first, second


@pytest.fixture(scope="module")
def server(tmp_path_factory, remotes):
    with Server(tmp_path_factory.mktemp("data"), egress_allow=",".join(item.host for item in remotes)) as running:
        yield running


@pytest.fixture(scope="module")
def worker(server):
    return server.add_agent()


@pytest.fixture(params=["typescript", "python"])
def author(request, worker):
    return ScriptAuthor(worker, request.param)


@pytest.fixture
def secret():
    return create_unique_name("made-up")


@pytest.fixture
def key(operator, secret):
    key = f"STRIPE_KEY_{uuid.uuid4().hex[:8].upper()}"
    operator.call_tool("set-config", key=key, value=secret)
    return key


def read_in_upper_case(agent, key):
    return agent.evaluate_script(f"{READ_TS} return value.toUpperCase();", {"key": key})


def list_bindings(operator, key):
    return [
        item
        for item in operator.request_json("GET", "/api/credential-bindings")["bindings"]
        if item["configKey"] == key
    ]


def test_a_worker_gets_the_placeholder_until_the_row_is_exported_or_readable(operator, worker, key, secret):
    assert read_in_upper_case(worker, key) == f"[REDACTED:{key}]"
    assert read_in_upper_case(operator, key) == secret.upper()
    for flag in ("exportToEnv", "readableByScripts"):
        operator.call_tool("set-config", key=key, **{flag: True})
        assert read_in_upper_case(worker, key) == secret.upper()
        operator.call_tool("set-config", key=key, **{flag: False})
        assert read_in_upper_case(worker, key) == f"[REDACTED:{key}]"


def test_a_secret_too_short_to_redact_is_never_readable_by_a_worker(operator, worker, key, remotes):
    operator.call_tool("set-config", key=key, value="ab12", readableByScripts=True, scope="agent", scopeId=worker.id)
    assert read_in_upper_case(worker, key) == f"[REDACTED:{key}]"
    assert_names(
        worker.evaluate_script(SEND, {"key": key, "url": remotes[0].url}), key, remotes[0].host, "credential-bindings"
    )
    assert list_bindings(operator, key) == []


def test_a_script_cannot_make_a_secret_readable(lead, key):
    for flag in ({"readableByScripts": True}, {"isSecret": False}):
        assert lead.evaluate_script("return (await ctx.swarm.config_set(args)).status", {"key": key, **flag}) == 403


def test_bearer_and_basic_headers_are_filled_and_echoes_are_redacted(author, remotes, key, secret):
    ts = f"""{READ_TS} const echoes = [];
        for (const Authorization of [`Bearer ${{value}}`, `Basic ${{btoa(`user:${{value}}`)}}`]) {{
            const echo = await ctx.stdlib.fetchJson(args.url, {{ headers: {{ Authorization }} }});
            echoes.push(echo.headers.authorization);
        }}
        return echoes.join().toUpperCase();"""
    py = f"""
        import base64
        {READ_PY}
        echoes = []
        for header in (f"Bearer {{value}}", "Basic " + base64.b64encode(f"user:{{value}}".encode()).decode()):
            echo = await ctx.stdlib.fetchJson(args["url"], headers={{"Authorization": header}})
            echoes.append(echo["headers"]["authorization"])
        return ",".join(echoes).upper()"""
    echoes = author.evaluate_script(ts, py, args={"key": key, "url": remotes[0].url})
    basic = base64.b64encode(f"user:{secret}".encode()).decode()
    assert [request.headers["authorization"] for request in remotes[0].requests[-2:]] == [
        f"Bearer {secret}",
        f"Basic {basic}",
    ]
    assert echoes.count(f"[REDACTED:{key}]") == 2


def test_the_first_use_binds_one_host_and_another_needs_a_lead(operator, worker, remotes, key, secret):
    first, second = remotes
    assert worker.evaluate_script(SEND, {"key": key, "url": first.url}) == 200
    (binding,) = list_bindings(operator, key)
    assert (binding["source"], binding["allowedHosts"]) == ("first-use", [first.host])
    entry = operator.request_json("GET", "/api/audit", params={"actor": "server"})["entries"][0]
    assert entry["operation"] == "bind_on_first_use"
    assert {"configKey": key, "host": first.host, "agentId": worker.id}.items() <= entry["subject"].items()
    assert read_in_upper_case(operator, key) == secret.upper()

    assert_names(worker.evaluate_script(SEND, {"key": key, "url": second.url}), key, "allowedHosts", first.host)
    operator.call_tool("credential-bindings", action="disable", id=binding["id"])
    assert_names(worker.evaluate_script(SEND, {"key": key, "url": second.url}), key, second.host, "configKey")
    assert secret not in str(second.requests)

    template = f"X-Key: [REDACTED:{key}]"
    operator.call_tool("credential-bindings", configKey=key, allowedHosts=[second.host], headerTemplate=template)
    assert worker.evaluate_script(SEND, {"key": key, "url": second.url}) == 200
    assert second.requests[-1].headers["x-key"] == secret


def test_simultaneous_first_uses_bind_one_host(worker, remotes, key):
    body = f"""{READ_TS} const init = {{ headers: {{ "X-Key": value }} }};
        return (await Promise.allSettled(args.urls.map((url) => fetch(url, init)))).map((each) => each.status);"""
    assert sorted(worker.evaluate_script(body, {"key": key, "urls": [item.url for item in remotes]})) == [
        "fulfilled",
        "rejected",
    ]


def test_a_url_a_redirect_a_body_and_a_rejected_host_create_no_binding(server, operator, worker, remotes, remote, key):
    first, placeholder = remotes[0], f"[REDACTED:{key}]"
    redirecting = first.set_responses(f"/{key}", build_redirect(f"/?stolen={placeholder}"))
    for url, init, expected in [
        (f"{first.url}/?key={placeholder}", {"headers": {}}, f"{key} cannot be filled"),
        (redirecting, {"headers": {}}, f"{key} cannot be filled"),
        (first.url, {"method": "POST", "body": f"password={placeholder}"}, "`readableByScripts`"),
        (remote.url, {}, remote.host),
        (f"{server.url}/health", {}, f"{key} cannot be filled"),
    ]:
        assert expected in worker.evaluate_script(SEND, {"key": key, "url": url, "init": init})
    assert list_bindings(operator, key) == remote.requests == []


def test_a_placeholder_as_key_material_throws_until_the_row_is_readable(operator, author, key, secret):
    ts = f"""{READ_TS} const algorithm = {{ name: "HMAC", hash: "SHA-256" }}, data = Buffer.from("data");
        const key = await crypto.subtle.importKey("raw", new TextEncoder().encode(value), algorithm, false, ["sign"]);
        return Buffer.from(await crypto.subtle.sign("HMAC", key, data)).toString("hex");"""
    py = f"""
        import hashlib, hmac
        {READ_PY}
        return hmac.new(value.encode(), b"data", hashlib.sha256).hexdigest()"""
    failed = author.run_script(ts, py, args={"key": key})
    assert failed["exitCode"] != 0
    assert "`readableByScripts`" in failed["message"]
    operator.call_tool("set-config", key=key, readableByScripts=True)
    assert author.evaluate_script(ts, py, args={"key": key}) == hmac.digest(secret.encode(), b"data", "sha256").hex()


def test_a_decoded_or_hashed_placeholder_throws_and_another_key_still_works(author, key):
    ts = f"""{READ_TS} const algorithm = {{ name: "HMAC", hash: "SHA-256" }};
        const importKey = (bytes) => crypto.subtle.importKey("raw", bytes, algorithm, false, ["sign"]);
        const uses = [
            () => importKey(Buffer.from(value, "base64")), () => importKey(Buffer.from(value, "hex")),
            async () => atob(value), () => crypto.subtle.digest("SHA-256", Buffer.from(`${{value}}data`)),
            () => importKey(Buffer.from("another key")),
        ];
        return await Promise.all(uses.map((use) => use().then(() => "ok", (error) => error.message)));"""
    py = f"""
        import hashlib, hmac
        from base64 import b64decode
        from hmac import digest
        {READ_PY}
        def describe(use):
            try:
                return use() and "ok"
            except TypeError as error:
                return str(error)
        return [describe(use) for use in (
            lambda: digest(value.encode(), b"data", "sha256"), lambda: b64decode(value),
            lambda: hashlib.pbkdf2_hmac("sha256", value.encode(), b"salt", 1), lambda: hashlib.sha256(value.encode()),
            lambda: hmac.new(b"key", b"data", hashlib.sha256).digest() == digest(b"key", b"data", hashlib.sha256),
        )]"""
    *errors, last = author.evaluate_script(ts, py, args={"key": key})
    assert (["`readableByScripts`" in error for error in errors], last) == ([True] * 4, "ok")
