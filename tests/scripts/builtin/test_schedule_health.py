import pytest

from tests.harness import create_unique_name
from tests.scripts.builtin.support import run_builtin_script

pytestmark = pytest.mark.slow


def test_schedule_health_counts_outcomes_and_reports_unreadable_schedules(each_server):
    owner, other = each_server.add_agent(), each_server.add_agent()
    source, name = "export default () => { throw new Error('no'); };", create_unique_name("broken")
    each_server.operator.call_tool("script-upsert", name=name, source=source, scope="global")
    targets = {"taskTemplate": "Sweep", "targetAgentId": owner.id}, {"targetType": "script", "scriptName": name}
    sweep, broken = (
        owner.request_json(
            "POST", "/api/schedules", {"name": create_unique_name("job"), "intervalMs": 86_400_000, **item}
        )
        for item in targets
    )
    for status in ("failed", "completed", "completed"):
        task = owner.request_json("POST", f"/api/schedules/{sweep['id']}/run")["task"]
        owner.call_tool("store-progress", taskId=task["id"], status=status, output="Done")
    owner.request("POST", f"/api/schedules/{broken['id']}/run")

    def get_counts(agent):
        report = run_builtin_script(agent, "schedule-health")
        keys = "runs", "failed", "completed", "failureRate", "flagged"
        return {item["id"]: [item[key] for key in keys] for item in report["schedules"]}, report["unreadable"]

    counts, _ = get_counts(owner)
    assert (counts[sweep["id"]], counts[broken["id"]]) == ([3, 1, 2, 0.333, True], [1, 1, 0, 1, False])
    counts, unreadable = get_counts(other)
    assert counts[sweep["id"]] == [3, 1, 2, 0.333, True]
    assert broken["id"] not in counts
    assert broken["name"] in unreadable
