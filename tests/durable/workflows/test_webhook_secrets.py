"""A webhook's `hmacSecret` as a reference to a config secret."""

import hmac

import pytest

from swarmlet.durable.workflows.webhooks import is_literal_key
from tests.durable.graphs import build_match_node, create_workflow
from tests.harness import create_unique_name

NODE = build_match_node("check", "trigger.n", "exists")


def deliver_webhook(server, workflow, signing_key):
    headers = {"X-Hub-Signature-256": "sha256=" + hmac.digest(signing_key.encode(), b"{}", "sha256").hex()}
    return server.http.post(f"{server.url}/api/webhooks/{workflow['id']}", content=b"{}", headers=headers)


@pytest.mark.parametrize("syntax", ["secret.KEY", "{{secrets.KEY}}"])
def test_reference_signs_with_the_current_value_and_never_with_its_own_text(server, operator, worker, syntax):
    key, first, second = create_unique_name("HOOK"), create_unique_name("made-up"), create_unique_name("made-up")
    reference = syntax.replace("KEY", key)
    row = operator.call_tool("set-config", key=key, value=first, isSecret=True)["config"]
    workflow = create_workflow(worker, NODE, triggers=[{"type": "webhook", "hmacSecret": reference}])
    assert [deliver_webhook(server, workflow, candidate_key).status_code for candidate_key in (first, reference)] == [
        201,
        401,
    ]
    operator.call_tool("set-config", key=key, value=second)
    assert [deliver_webhook(server, workflow, candidate_key).status_code for candidate_key in (first, second)] == [
        401,
        201,
    ]
    operator.call_tool("delete-config", id=row["id"])
    assert {
        deliver_webhook(server, workflow, candidate_key).json()["code"] for candidate_key in (second, reference, "")
    } == {"unresolved_secret"}


def test_reference_to_an_unset_plain_or_foreign_row_is_rejected(operator, worker, other):
    unset, plain, foreign = (create_unique_name("HOOK") for _ in range(3))
    operator.call_tool("set-config", key=plain, value=create_unique_name("plain"), scope="agent", scopeId=worker.id)
    operator.call_tool(
        "set-config", key=foreign, value=create_unique_name("made-up"), isSecret=True, scope="agent", scopeId=other.id
    )
    for key in (unset, plain, foreign):
        triggers = [{"type": "webhook", "hmacSecret": f"secret.{key}"}]
        error = worker.call_tool_expecting_error(
            "create-workflow", name=key, definition={"nodes": [NODE]}, triggers=triggers
        )
        assert (error["code"], key in error["message"]) == ("unresolved_secret", True)


@pytest.mark.parametrize(
    "text",
    [
        *("$X", "$hook_secret", "$secret", "$hookSecret", "$env:X", "${X}", "%X%", "env:X", "<redacted>"),
        *("{{ env.X }}", "${{ secrets.X }}", "secrets.X", "{secrets.X}"),
    ],
)
def test_literal_that_looks_like_a_variable_is_rejected(server, text):
    triggers = [{"type": "webhook", "hmacSecret": text}]
    error = server.operator.call_tool_expecting_error(
        "create-workflow", name="rejected", definition={"nodes": [NODE]}, triggers=triggers
    )
    assert (error["code"], "hmacSecret" in error["message"]) == ("invalid_arguments", True)


@pytest.mark.parametrize("text", ["$2b$10$N9qo8uLOickgx2ZMRZoMye", "$uperSecret!", "secret-4f1c9a", "a{b}c$d"])
def test_password_with_punctuation_is_a_literal_key(text):
    assert is_literal_key(text)
