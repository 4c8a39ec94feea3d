import json

import pytest

from tests.connections.mock_http_server import DISCONNECT, HANG, MockResponse
from tests.harness import create_unique_name
from tests.scripts.journal.support import list_effect_statuses

pytestmark = pytest.mark.slow


def test_a_failed_run_lists_its_writes_and_none_of_its_reads(worker, remote):
    envelope = worker.run_script(
        """await ctx.swarm.kv_set({key: "a", value: 1});
        await ctx.swarm.kv_get({key: "a"});
        (await ctx.swarm.kv_incr({key: "a"})).success;
        await ctx.fs.writeFile("/tmp/scratch", "x");
        await ctx.fs.writeFile("/afs/private/kept", "x");
        await fetch(args.ok);
        for (const url of Object.values(args)) await fetch(url, {method: "POST", body: "hi"}).catch(() => {});
        throw new Error("halfway")""",
        {
            "ok": remote.url + "/ok",
            "refused": remote.set_responses("/refused", MockResponse(status=422)),
            "broken": remote.set_responses("/broken", DISCONNECT),
            "unsent": remote.url + "/?key=[REDACTED:UNBOUND]",
        },
    )
    assert list_effect_statuses(envelope) == [
        ("kv_set", "done"),
        ("kv_incr", "failed"),
        ("ctx.fs.writeFile", "done"),
        ("fetch", "done"),
        ("fetch", "failed"),
        ("fetch", "unknown"),
        ("fetch", "failed"),
    ]
    assert envelope["effects"][0]["args"] == {"key": "a", "value": 1}
    assert envelope["effects"][3]["args"]["body"] == "hi"
    assert f'resumeFrom: "{envelope["runId"]}"' in envelope["message"]


def test_successful_run_lists_its_writes_only_in_the_journal(worker, other):
    envelope = worker.run_script('await ctx.swarm.kv_set({key: "a", value: 1})')
    assert "effects" not in envelope
    (entry,) = worker.call_tool("get-script-run", id=envelope["runId"], includeCalls=True)["data"]["journal"]
    assert (entry["stepType"], entry["status"], entry["config"]) == ("kv_set", "completed", {"key": "a", "value": 1})
    assert other.call_tool_expecting_error("get-script-run", id=envelope["runId"], includeCalls=True)["status"] == 403


def test_a_write_in_flight_at_the_timeout_is_unknown(worker, remote):
    envelope = worker.run_script(
        'await fetch(args, {method: "POST"})', remote.set_responses("/slow", HANG), timeoutMs=3000
    )
    assert (envelope["error"], list_effect_statuses(envelope)) == ("timeout", [("fetch", "unknown")])


def test_secrets_are_redacted_before_arguments_are_truncated(lead, remote):
    secret, name = create_unique_name("s3cret"), create_unique_name("KEY").upper().replace("-", "_")
    envelope = lead.run_script(
        """await ctx.swarm.config_set({key: args.name, value: args.secret, scope: "global", isSecret: true});
        await ctx.swarm.kv_set({key: "a", value: "x".repeat(150) + args.secret + "y".repeat(900)});
        await fetch(args.url, {method: "POST", headers: {Authorization: "Bearer from-a-login"}, body: args.secret});
        throw 1""",
        {"name": name, "secret": secret, "url": remote.set_responses("/quiet", MockResponse())},
    )
    journal = lead.call_tool("get-script-run", id=envelope["runId"], includeCalls=True)["data"]["journal"]
    assert [effect["status"] for effect in envelope["effects"]] == ["done", "failed", "done"]
    for serialized in (json.dumps(envelope["effects"]), json.dumps(journal)):
        assert "s3cret" not in serialized
        assert "from-a-login" not in serialized


def test_effects_are_truncated_and_all_writes_are_counted(worker):
    envelope = worker.run_script("""
        await Promise.all(Array.from({length: 1000}, (_, n) =>
          ctx.swarm.kv_set({key: n === 500 ? "" : `k${n}`, value: "x".repeat(1000)})))""")
    assert envelope["effectCounts"] == {"kv_set": {"done": 999, "failed": 1}}
    assert ("kv_set", "failed") in list_effect_statuses(envelope)
    assert len(json.dumps(envelope)) < 20_000
