"""The specification's own bundle, unchanged."""

import json
import re
from pathlib import Path

import pytest

from tests.extensions.support import InstalledExtension, post_task
from tests.harness import wait_until

pytestmark = [pytest.mark.one_database, pytest.mark.slow]

SPECIFICATION = Path(__file__).parents[3] / "shared" / "spec" / "extensions.txt"


@pytest.mark.skipif(not SPECIFICATION.exists(), reason="the specification is not beside this checkout")
def test_require_ticket_ref_bundle_blocks_tasks_without_a_ticket(operator, lead, worker):
    page = re.sub(r"^\+", "", SPECIFICATION.read_text(), flags=re.MULTILINE)  # It is a diff.
    blocks = dict(re.findall(r"^```(\w+)\n(.*?)^```", page, re.DOTALL | re.MULTILINE))
    bundle = json.loads(blocks["json"]) | {"files": {"hooks.ts": blocks["ts"]}}
    lead.call_tool("extension-install", **bundle)
    (listed,) = [
        entry for entry in lead.call_tool("extension-list")["extensions"] if entry["name"] == "require-ticket-ref"
    ]
    assert (listed["version"], listed["enabled"]) == (1, False)
    assert post_task(operator, "Fix it").status_code == 201

    extension = InstalledExtension(operator, bundle).enable()
    blocked, reason = post_task(operator, "Fix it"), r"Task must reference a ticket matching DES-\d+"
    assert (blocked.status_code, blocked.json()["error"]) == (422, reason)
    assert worker.call_tool_expecting_error("send-task", task="Fix it")["message"] == reason
    task = post_task(operator, "Fix DES-7", agentId=worker.id).json()
    worker.call_tool("store-progress", taskId=task["id"], status="completed", output="Fixed")
    assert extension.wait_for_log_lines(1) == [f'task completed {{"id":"{task["id"]}"}}']
    assert extension.get_state("completed") == 1
    assert wait_until(lambda: lead.list_follow_ups(task["id"]))
