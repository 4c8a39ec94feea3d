from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.harness import create_unique_name, wait_until


@pytest.fixture
def server(each_server):
    return each_server


@pytest.mark.parametrize(
    "key", ["refs/heads/a#1|b", "_/x/y", "a/incr", "100% sure?", "%2F", "👩‍💻 né\u00a0", "x" * 512]
)
def test_printable_key_names_the_same_entry_over_mcp_and_rest(worker, key):
    namespace = create_unique_name("team/ns")
    worker.call_tool("kv-set", key=key, value=1)
    worker.call_tool("kv-set", key=key, value=2, namespace=namespace)

    assert worker.request_json("GET", f"/api/kv/{quote(key, safe='')}")["value"] == 1
    entry = worker.request_json("GET", f"/api/kv/_/{quote(namespace, safe='')}/{quote(key, safe='')}")
    assert (entry["key"], entry["value"]) == (key, 2)


@pytest.mark.parametrize("key", ["a\nb", "a\0", "", "x" * 513])
def test_empty_overlong_and_unprintable_keys_are_rejected(worker, key):
    assert "`key`" in worker.call_tool_expecting_error("kv-set", key=key, value=1)["message"]


@pytest.mark.parametrize("value", [None, False, 0, 1.5, "", '{"a":1}', "a\0b", [], {"z": 1, "a": {"\0": None}}])
def test_value_round_trips_exactly(worker, value):
    worker.call_tool("kv-set", key="k", value=value)
    stored = worker.call_tool("kv-get", key="k")["entry"]["value"]
    assert (stored, type(stored)) == (value, type(value))


def test_missing_key_is_404_over_rest_and_success_over_mcp(worker):
    assert worker.request("GET", "/api/kv/none").status_code == 404
    assert worker.request("DELETE", "/api/kv/none").status_code == 404
    assert worker.call_tool("kv-get", key="none")["entry"] is None
    assert worker.call_tool("kv-delete", key="none")["deleted"] is False

    worker.request_json("PUT", "/api/kv/some", {"value": 1})
    assert worker.request("DELETE", "/api/kv/some").status_code == 204


def test_expired_entry_is_absent_for_every_operation(worker):
    first = worker.call_tool("kv-set", key="n", value=7, valueType="integer", ttlSeconds=0.05)["entry"]
    wait_until(lambda: worker.call_tool("kv-get", key="n")["entry"] is None)

    assert worker.call_tool("kv-list")["total"] == 0
    assert worker.call_tool("kv-delete", key="n")["deleted"] is False
    recreated = worker.call_tool("kv-incr", key="n")["entry"]
    assert (recreated["value"], recreated["expiresAt"]) == (1, None)
    assert recreated["createdAt"] > first["createdAt"]


def test_increment_preserves_the_expiry_and_set_clears_it(worker):
    expiry = worker.call_tool("kv-set", key="n", value="41", valueType="integer", expiresInSec=600)["entry"][
        "expiresAt"
    ]
    entry = worker.call_tool("kv-incr", key="n")["entry"]
    assert (entry["value"], entry["expiresAt"]) == (42, expiry)
    assert worker.call_tool("kv-set", key="n", value=1)["entry"]["expiresAt"] is None


def test_concurrent_increments_are_atomic(worker):
    with ThreadPoolExecutor(8) as threads:
        values = list(threads.map(lambda _: worker.request_json("POST", "/api/kv/n/incr")["value"], range(80)))
    assert sorted(values) == list(range(1, 81))


def test_inexact_and_non_integer_counters_are_rejected(worker):
    worker.call_tool("kv-set", key="big", value=2**53 - 1, valueType="integer")
    assert worker.call_tool_expecting_error("kv-incr", key="big")["code"] == "inexact_integer"
    assert (
        worker.call_tool_expecting_error("kv-set", key="big", value="9" * 30, valueType="integer")["code"]
        == "inexact_integer"
    )
    worker.call_tool("kv-set", key="text", value="1")
    assert worker.request("POST", "/api/kv/text/incr").status_code == 409


def test_value_over_2_mib_is_rejected(worker):
    assert worker.request("PUT", "/api/kv/k", {"value": "x" * 2**21}).status_code == 413


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(keys=st.sets(st.text("aA%_\\é😀", min_size=1, max_size=3), max_size=6), prefix=st.text("aA%_\\é😀", max_size=2))
def test_a_prefix_is_matched_literally(worker, keys, prefix):
    namespace = create_unique_name("list")
    for key in keys:
        worker.call_tool("kv-set", namespace=namespace, key=key, value=0)

    page = worker.call_tool("kv-list", namespace=namespace, prefix=prefix, offset=1)
    expected = sorted(key for key in keys if key.startswith(prefix))
    assert ([entry["key"] for entry in page["entries"]], page["total"]) == (expected[1:], len(expected))


def test_private_namespace_is_forbidden_to_other_workers(worker, other, lead):
    namespace = worker.call_tool("kv-set", key="k", value="mine")["namespace"]
    assert namespace == f"task:agent:{worker.id}"

    assert other.call_tool_expecting_error("kv-get", namespace=namespace, key="k")["code"] == "forbidden"
    assert other.call_tool_expecting_error("kv-list", namespace=namespace)["code"] == "forbidden"
    assert other.call_tool_expecting_error("kv-set", namespace=namespace, key="k", value=1)["code"] == "forbidden"
    assert lead.call_tool("kv-get", namespace=namespace, key="k")["entry"]["value"] == "mine"


@pytest.mark.parametrize("namespace", ["apps", "apps:1", "task:page:1"])
def test_reserved_namespaces_reject_writes(lead, namespace):
    assert lead.call_tool_expecting_error("kv-set", namespace=namespace, key="k", value=1)["code"] == "forbidden"


def test_context_key_is_the_default_namespace_but_grants_no_private_access(worker, other):
    def put_in_context(context_key):
        task = worker.call_tool("send-task", task="work", contextKey=context_key)["task"]
        return worker.request("PUT", "/api/kv/k", {"value": 1}, headers={"X-Source-Task-Id": task["id"]})

    assert put_in_context("thread:1").json()["namespace"] == "thread:1"
    assert put_in_context(f"task:agent:{other.id}").status_code == 403
