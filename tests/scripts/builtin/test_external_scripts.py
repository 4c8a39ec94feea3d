import pytest

from tests.connections.mock_http_server import MockHttpServer, MockResponse
from tests.errors import assert_names
from tests.scripts.builtin.support import run_builtin_script, run_expecting_error
from tests.slack.mock import MockSlack, generate_slack_id
from tests.slack.support import Channel, SlackServer

pytestmark = pytest.mark.slow

PAGE = """<!doctype html><html><head><meta charset="windows-1252"><title>Fish &amp; chips</title>
<style>p > a { color: red }</style><script>if (a < b) write("<p>No</p>")</script></head>
<body><nav><nav>Menu</nav>More menu</nav><form><H1 title="a > b">Café</H1><!-- <p>Hidden</p> -->
<p>One <b>bo</b>ld
   line, 1 < 2 &amp;lt; &#x1F600;&#99999999; &constructor;<svg/><br>Two</p><pre>
if x:
    y</pre><table><tr><td>a</td><td>b</td></table></form><footer>Legal</footer>"""


@pytest.fixture(scope="module")
def remote():
    with MockHttpServer() as running:
        yield running


@pytest.fixture(scope="module")
def server(tmp_path_factory, remote):
    with MockSlack() as slack, SlackServer(tmp_path_factory.mktemp("data"), slack, egress_allow=remote.host) as running:
        yield running


def test_fetch_readable_converts_html_to_text(worker, remote):
    url = remote.set_responses("/page", MockResponse(PAGE.encode("cp1252"), headers={"Content-Type": "text/html"}))
    result = run_builtin_script(worker, "fetch-readable", url=url)
    assert (result["title"], result["truncated"]) == ("Fish & chips", False)
    assert result["text"] == "Café\nOne bold line, 1 < 2 &lt; 😀\ufffd &constructor;\nTwo\nif x:\n    y\na b"
    plain = remote.set_responses("/plain", MockResponse("a <b> 😀", headers={"Content-Type": "text/plain"}))
    truncated = {"title": "", "text": "a <b> ", "url": plain, "length": 6, "truncated": True}
    assert run_builtin_script(worker, "fetch-readable", url=plain, maxChars=7) == truncated


@pytest.mark.parametrize(
    ("encoding", "content_type"),
    [
        ("utf-16", "text/html"),
        ("utf-16-be", 'text/html; charset="UTF-16BE"'),
        ("utf-8-sig", "text/html; charset=iso-8859-1"),
        ("shift_jis", "text/html; charset=Shift_JIS"),
        ("utf-8", "text/html; charset=unknown"),
    ],
)
def test_charset_and_named_entities_are_decoded(worker, remote, encoding, content_type):
    page = "<title>Cr&egrave;me</title><p>東京 &eacute;t&eacute; &Omega; &copy 2027 &#146;".encode(encoding)
    result = run_builtin_script(
        worker,
        "fetch-readable",
        url=remote.set_responses("/encoded", MockResponse(page, headers={"Content-Type": content_type})),
    )
    assert (result["title"], result["text"]) == ("Crème", "東京 été Ω © 2027 \u2019")


def test_an_error_page_or_a_binary_file_is_not_read_as_text(worker, remote):
    assert "404" in run_expecting_error(
        worker, "fetch-readable", url=remote.set_responses("/gone", MockResponse("<p>Gone</p>", 404))
    )
    pdf = remote.set_responses("/pdf", MockResponse("%PDF", headers={"Content-Type": "application/pdf"}))
    assert "application/pdf" in run_expecting_error(worker, "fetch-readable", url=pdf)


@pytest.mark.parametrize("markup", ["<!--", "<script ", "<a b='", "<a", "<nav>"])
def test_unclosed_markup_is_parsed_within_the_run_timeout(worker, remote, markup):
    assert (
        run_builtin_script(
            worker, "fetch-readable", url=remote.set_responses("/open", MockResponse("Hi" + markup * 100_000))
        )["text"]
        == "Hi"
    )


def test_pr_snapshot_counts_all_pages_and_uses_the_bound_token(worker, operator, remote):
    pull = {"title": "Fix", "state": "closed", "merged_at": "2027-01-01T00:00:00Z", "draft": False, "mergeable": None}
    pull |= {"html_url": "https://example.com/7", "head": {"sha": "abc"}, "requested_teams": [{}]}
    runs = [
        {"conclusion": conclusion} for conclusion in ["success"] * 100 + ["failure", "startup_failure", "skipped", None]
    ]
    verdicts = [("a", "CHANGES_REQUESTED"), ("a", "APPROVED"), ("a", "COMMENTED"), ("b", "CHANGES_REQUESTED")]
    verdicts += [("c", "APPROVED"), ("c", "DISMISSED")]

    def serve_check_runs(request):
        page, size = int(request.query["page"]), int(request.query["per_page"])
        return MockResponse({"check_runs": runs[(page - 1) * size : page * size]})

    remote.set_responses("/repos/o/r/pulls/7", MockResponse(pull))
    remote.set_responses(
        "/repos/o/r/pulls/7/reviews",
        MockResponse([{"user": {"login": login}, "state": state} for login, state in verdicts]),
    )
    remote.set_responses("/repos/o/r/commits/abc/check-runs", serve_check_runs)
    remote.set_responses(
        "/repos/o/r/commits/abc/status", MockResponse({"statuses": [{"state": "pending"}, {"state": "error"}]})
    )
    operator.call_tool("set-config", scope="global", key="GITHUB_API_URL", value=remote.url)
    assert run_builtin_script(worker, "gh-pr-snapshot", repo="o/r", number=7) == {
        "title": "Fix",
        "state": "merged",
        "draft": False,
        "mergeable": None,
        "url": "https://example.com/7",
        "checks": {"passed": 100, "failed": 3, "pending": 2, "skipped": 1},
        "reviews": {"approved": 1, "changesRequested": 1, "pending": 1},
    }
    assert "authorization" not in remote.requests[-1].headers

    operator.call_tool("set-config", scope="global", key="GITHUB_TOKEN", value="made-up-github-token", isSecret=True)
    binding = {"allowedHosts": [remote.host], "headerTemplate": "Authorization: Bearer [REDACTED:GITHUB_TOKEN]"}
    operator.call_tool("credential-bindings", action="upsert", configKey="GITHUB_TOKEN", **binding)
    remote.set_responses("/repos/o/r/commits/abc/check-runs", MockResponse({"message": "Rate limit exceeded"}, 403))
    assert "Rate limit" in run_expecting_error(worker, "gh-pr-snapshot", repo="o/r", number=7)
    assert remote.requests[-1].headers["authorization"] == "Bearer made-up-github-token"
    assert "owner/name" in run_expecting_error(worker, "gh-pr-snapshot", repo="o/..", number=7)


def test_full_thread_is_readable_by_a_lead_and_by_its_assigned_worker(server, lead, worker, other):
    talk = Channel(server, generate_slack_id("C"))
    thread = {"channelId": talk.channel, "threadTs": talk.create_task_for(worker)["slackThreadTs"]}
    for number in range(250):
        server.slack.store_message(talk.channel, f"{number} &lt; 250", thread_ts=thread["threadTs"], user="U1")
    server.slack.store_message(talk.channel, "Last", thread_ts=thread["threadTs"], user="U2", ts="4102444800.500000")
    result = run_builtin_script(lead, "slack-thread-flatten", **thread)
    assert (result["messageCount"], result["hasMore"]) == (252, False)
    assert result["transcript"].endswith("] U1: 249 < 250\n[2100-01-01T00:00:00.500Z] U2: Last")
    assert run_builtin_script(worker, "slack-thread-flatten", **thread) == result
    assert_names(run_expecting_error(other, "slack-thread-flatten", **thread), "lead")
    assert "thread_not_found" in run_expecting_error(
        lead, "slack-thread-flatten", channelId=talk.channel, threadTs="1.1"
    )
