"""`fetch`, `stdlib.fetch` and `fetchJson`, from scripts."""

import gzip

import pytest

from swarmlet.connections.operations import fetch
from tests.connections.mock_http_server import DISCONNECT, HANG, MockHttpServer, MockResponse, build_redirect
from tests.errors import assert_names
from tests.harness import Server

pytestmark = pytest.mark.slow

CATCH_TEMPLATE = "try {{ {} }} catch (error) {{ return `${{error.name}}: ${{error.message}}` }}"


@pytest.fixture(scope="module")
def remotes():
    with MockHttpServer() as allowed, MockHttpServer() as also_allowed, MockHttpServer() as unlisted:
        yield allowed, also_allowed, unlisted


@pytest.fixture(scope="module")
def worker(tmp_path_factory, remotes):
    allowed, also_allowed, unlisted = remotes
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("http_proxy", unlisted.url)
        patch.setenv("no_proxy", "")
        with Server(tmp_path_factory.mktemp("data"), egress_allow=f"{allowed.host}, {also_allowed.host}") as server:
            patch.undo()
            yield server.add_agent()
    assert unlisted.requests == []


@pytest.fixture
def remote(remotes):
    remotes[0].requests.clear()
    return remotes[0]


def run_catching_errors(worker, body, args=None):
    return worker.evaluate_script(CATCH_TEMPLATE.format(body), args)


def test_fetch_returns_a_standard_response_object(worker, remote):
    url = remote.set_responses("/real", MockResponse("héllo", 201, {"Set-Cookie": ["a=1", "b=2"], "X-Latin": "é"}))
    assert worker.evaluate_script(
        """const r = await fetch(new Request(args + "#part")), copy = r.clone();
        return [r instanceof Response, r.ok, r.status, r.statusText, r.url, r.redirected, copy.status, copy.url,
          r.headers.getSetCookie(), r.headers.get("x-latin"), await r.text(), await copy.text(), r.bodyUsed]""",
        url,
    ) == [True, True, 201, "Created", url, False, 201, url, ["a=1", "b=2"], "é", "héllo", "héllo", True]


@pytest.mark.parametrize("status", [204, 304, 404, 999])
def test_any_status_is_returned(worker, remote, status):
    script = "const r = await fetch(args); return [r.status, r.ok, await r.text()]"
    assert worker.evaluate_script(script, remote.set_responses("/status", MockResponse(status=status))) == [
        status,
        status == 204,
        "",
    ]


def test_binary_body_round_trips(worker, remote):
    url = remote.set_responses("/mirror", lambda request: MockResponse(request.body))
    script = "const r = await fetch(args, {method: 'PUT', body: new Uint8Array(256).map((_, i) => i)});"
    assert worker.evaluate_script(f"{script} return [...await r.bytes()]", url) == list(range(256))


def test_forms_and_streams_are_sent(worker, remote):
    url = remote.set_responses(
        "/form", lambda request: MockResponse(request.body, headers={"Content-Type": request.headers["content-type"]})
    )
    assert worker.evaluate_script(
        """const form = new FormData();
        form.set("file", new File([new Uint8Array([0, 255])], "a.bin"));
        const post = (body, headers) => fetch(args, { method: "POST", body, headers });
        const file = (await (await post(form)).formData()).get("file");
        const pairs = await post(new URLSearchParams({ a: "b c" }));
        const stream = await post(new Blob(["streamed"]).stream(), { "content-type": "text/plain" });
        return [file.name, [...await file.bytes()], await pairs.text(), await stream.text()]""",
        url,
    ) == ["a.bin", [0, 255], "a=b+c", "streamed"]


def test_script_cannot_set_connection_headers(worker, remote):
    headers = {"Host": "other.test", "Accept-Encoding": "br", "Content-Length": "9", "X-Mine": "yes"}
    worker.evaluate_script("await fetch(args[0], {headers: args[1]})", [remote.url, headers])
    sent = remote.requests[0].headers
    assert (sent["host"], sent["accept-encoding"], sent["x-mine"]) == (remote.host, "gzip, deflate", "yes")
    assert "content-length" not in sent


def test_connections_are_reused_and_cookies_are_not(worker, remote):
    worker.evaluate_script(
        "await fetch(args); await fetch(args)",
        remote.set_responses("/cookie", MockResponse(headers={"Set-Cookie": "a=1"})),
    )
    first, second = remote.requests
    assert first.client_port == second.client_port
    assert "cookie" not in second.headers


def test_own_server_is_reachable_with_the_run_token(worker):
    assert worker.evaluate_script(
        """const { value } = ctx.stdlib.Redacted, { config } = ctx.swarm;
        await ctx.swarm.kv_set({ key: "own", value: 7 });
        const headers = { Authorization: `Bearer ${value(config.apiKey)}` };
        return (await ctx.stdlib.fetchJson(`${value(config.mcpBaseUrl)}/api/kv/own`, { headers })).value"""
    ) == 7  # fmt: skip


@pytest.mark.parametrize("notation", ["127.0.0.1", "2130706433", "0x7f.1", "[::ffff:127.0.0.1]"])
def test_unlisted_private_host_is_rejected_directly_and_by_redirect(worker, remote, remotes, notation):
    url = remotes[2].url.replace("127.0.0.1", notation)
    for start in (url, remote.set_responses("/away", build_redirect(url))):
        assert "SWARMLET_EGRESS_ALLOW" in run_catching_errors(worker, "await ctx.stdlib.fetch(args)", start)
    assert (remote.count_requests("/away"), remotes[2].requests) == (1, [])


@pytest.mark.parametrize("url", ["file:///nowhere", "ftp://{host}/", "http://me:pw@{host}/", "/relative"])
def test_only_plain_http_urls_are_fetched(worker, remote, url):
    assert "URL" in run_catching_errors(worker, "await fetch(args)", url.format(host=remote.host))
    assert remote.requests == []


@pytest.mark.parametrize(("status", "method"), [(301, "GET"), (302, "GET"), (303, "GET"), (307, "POST"), (308, "POST")])
def test_redirect_changes_the_method_as_a_browser_does(worker, remote, status, method):
    script = "const r = await fetch(args, {method: 'POST', body: 'x'}); return [r.url, r.redirected]"
    assert worker.evaluate_script(
        script, remote.set_responses("/old", build_redirect("new é".encode().decode("latin-1"), status))
    ) == [f"{remote.url}/new%20%C3%A9", True]
    last = remote.requests[-1]
    assert (last.method, last.body) == (method, b"x" if method == "POST" else b"")


def test_redirect_modes_apply_and_a_loop_stops_at_20(worker, remote):
    url = remote.set_responses("/loop", build_redirect("/loop"))
    manual = "const r = await fetch(args, {redirect: 'manual'}); return [r.status, r.headers.get('location')]"
    assert worker.evaluate_script(manual, url) == [302, "/loop"]
    assert_names(
        run_catching_errors(worker, "await fetch(args, {redirect: 'error'})", url),
        "TypeError",
        "`redirect`",
        remote.host,
    )
    assert_names(run_catching_errors(worker, "await ctx.stdlib.fetch(args)", url), "TypeError", 20, remote.host)
    assert remote.count_requests("/loop") == 23


def test_credential_headers_are_dropped_on_a_cross_origin_redirect(worker, remote, remotes):
    script = "return (await ctx.stdlib.fetchJson(args, {headers: {authorization: 'a', cookie: 'c', x: 'x'}})).headers"
    assert {"authorization", "cookie", "x"} <= worker.evaluate_script(
        script, remote.set_responses("/near", build_redirect("/"))
    ).keys()
    cross_origin_headers = worker.evaluate_script(script, remote.set_responses("/far", build_redirect(remotes[1].url)))
    assert {"authorization", "cookie", "x"} & cross_origin_headers.keys() == {"x"}


@pytest.mark.parametrize(
    ("call", "attempts"),
    [
        ("fetch(args)", 1),
        ("ctx.stdlib.fetch(args)", 3),
        ("ctx.stdlib.fetch(args, {retries: 0})", 1),
        ("ctx.stdlib.fetch(args, {method: 'POST'})", 1),
        ("ctx.stdlib.fetch(args, {method: 'PATCH'})", 1),
        ("ctx.stdlib.fetch(args, {method: 'POST', retries: 2})", 2),
    ],
)
def test_attempt_count_depends_on_the_method_and_retries_option(worker, remote, call, attempts):
    assert (
        worker.evaluate_script(f"return (await {call}).status", remote.set_responses("/down", MockResponse(status=503)))
        == 503
    )
    assert remote.count_requests("/down") == attempts


def test_disconnects_and_timeouts_are_retried(worker, remote):
    url = remote.set_responses("/flaky", DISCONNECT, MockResponse("up"))
    assert worker.evaluate_script("return ctx.stdlib.fetchJson(args)", url) == "up"
    timeout_error = run_catching_errors(
        worker, "await ctx.stdlib.fetch(args, {timeoutMs: 50, retries: 2})", remote.set_responses("/late", HANG)
    )
    assert timeout_error == f"TypeError: The request to {remote.host} timed out after 0.05 s."


def test_retry_after_is_honoured_within_the_retry_budget(worker, remote):
    script = "const began = Date.now(), r = await ctx.stdlib.fetch(args); return [r.status, Date.now() - began >= 990]"
    assert worker.evaluate_script(
        script, remote.set_responses("/soon", MockResponse(status=429, headers={"Retry-After": 1}), MockResponse())
    ) == [200, True]
    assert (
        worker.evaluate_script(
            script, remote.set_responses("/later", MockResponse(status=429, headers={"Retry-After": 3600}))
        )[0]
        == 429
    )
    assert remote.count_requests("/later") == 1


def test_abort_signal_cancels_pending_requests(worker, remote):
    script = """const signal = AbortSignal.timeout(100);
        const ends = await Promise.allSettled(Array.from({ length: 50 }, () => fetch(args, { signal })));
        await fetch(args, { signal: AbortSignal.abort("early") }).catch((reason) => ends.push({ reason }));
        return [...new Set(ends.map(({ reason }) => reason.name ?? reason))]"""
    assert worker.evaluate_script(script, remote.set_responses("/never", HANG), timeoutMs=10_000) == [
        "TimeoutError",
        "early",
    ]


def test_concurrent_requests_all_complete(worker, remote):
    script = "return Promise.all(Array.from({length: 60}, (_, n) => ctx.stdlib.fetchJson(`${args}?n=${n}`)))"
    assert worker.evaluate_script(
        script, remote.set_responses("/n", lambda request: MockResponse(request.query["n"]))
    ) == list(map(str, range(60)))


def test_response_limit_counts_decompressed_bytes(worker, remote):
    def serve_gzip(size):
        return remote.set_responses(
            "/zip", MockResponse(gzip.compress(bytes(size), 1), headers={"Content-Encoding": "gzip"})
        )

    assert worker.evaluate_script("return (await (await fetch(args)).bytes()).length", serve_gzip(32 << 20)) == 32 << 20
    assert "32 MiB" in run_catching_errors(worker, "await ctx.stdlib.fetch(args)", serve_gzip((32 << 20) + 1))
    assert remote.count_requests("/zip") == 2


@pytest.mark.parametrize(
    ("headers", "cause"),
    [
        ({"Content-Encoding": "br"}, "`br`"),
        ({"Content-Encoding": "gzip"}, "incorrect header check"),
        ({"Content-Length": 100, "Connection": "close"}, "without sending complete message body"),
        ({"Content-Length": 100}, "0.1 s"),
    ],
)
def test_unreadable_response_body_throws_with_the_cause(worker, remote, headers, cause):
    url, milliseconds = (
        remote.set_responses("/body", MockResponse("plain", headers=headers)),
        100 if cause == "0.1 s" else 10_000,
    )
    assert cause in run_catching_errors(
        worker, f"await ctx.stdlib.fetch(args, {{retries: 1, timeoutMs: {milliseconds}}})", url
    )


def test_request_body_over_16_mib_is_rejected(worker, remote):
    script = "return await (await fetch(args[0], {method: 'POST', body: new Uint8Array(args[1])})).text()"
    url = remote.set_responses("/length", lambda request: MockResponse(str(len(request.body))))
    assert run_catching_errors(worker, script, [url, 16 << 20]) == str(16 << 20)
    assert "16 MiB" in run_catching_errors(worker, script, [url, (16 << 20) + 1])


def test_fetch_json_parses_json_and_throws_on_an_error_status(worker, remote):
    def fetch_json(*response_fields):
        return run_catching_errors(
            worker,
            "return await ctx.stdlib.fetchJson(args)",
            remote.set_responses("/json", MockResponse(*response_fields)),
        )

    as_json = {"Content-Type": "application/vnd.api+json; charset=utf-8"}
    assert fetch_json('\ufeff{"id": 9007199254740993, "n": [1, 0.5]}', 200, as_json) == {
        "id": "9007199254740993",
        "n": [1, 0.5],
    }
    assert fetch_json("", 204, as_json) is None
    assert fetch_json("{}") == "{}"
    assert fetch_json("{", 200, as_json) == f"Error: {remote.url}/json answered 200 with malformed JSON: {{"
    assert fetch_json({"no": "such"}, 404) == f'Error: {remote.url}/json answered 404 Not Found: {{"no": "such"}}'


def test_network_error_reports_the_script_line(worker, remote):
    failed = worker.run_script("\nawait fetch(args)", remote.set_responses("/gone", DISCONNECT))["runtimeError"]
    assert (failed["name"], failed["userScriptLine"]) == ("TypeError", 3)
    assert remote.host in failed["message"]


def test_invalid_allow_list_fails_startup(tmp_path):
    process = Server(tmp_path, egress_allow="*.internal").run_command("serve")
    assert process.returncode == 1
    assert_names(process.stderr, "SWARMLET_EGRESS_ALLOW", "*.internal", "host:port")


@pytest.mark.parametrize(("method", "writes"), [("GET", False), ("head", False), ("OPTIONS", True), ("POST", True)])
def test_only_get_and_head_are_reads(method, writes):
    for operation in (fetch.fetch_url, fetch.fetch_with_retries):
        assert operation.is_write(operation.parser.parse({"url": "", "method": method})) is writes


def test_data_url_returns_its_content(worker):
    assert worker.evaluate_script("return ctx.stdlib.fetchJson(args)", 'data:application/json,{"ok":true}') == {
        "ok": True
    }
    assert worker.evaluate_script("return (await fetch(args)).text()", "data:;base64,Wm/Dqw==") == "Zoë"
    assert_names(run_catching_errors(worker, "await fetch(args)", "data:text/plain"), "TypeError", "data:", "base64")
