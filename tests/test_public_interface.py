"""No released name disappears."""

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.harness import Server, wait_until
from tests.public_interface import list_interface, read_snapshot

pytestmark = pytest.mark.slow

RELEASED_METRIC_LABELS = {
    "swarmlet_calls_total": {"operation", "via", "outcome"},
    "swarmlet_call_seconds_bucket": {"operation", "le"},
    "swarmlet_tasks": {"status"},
    "swarmlet_durable_runs": {"phase"},
    "swarmlet_outbox_rows": {"kind"},
    "swarmlet_extensions": {"status"},
}


def test_every_name_in_the_snapshot_still_exists():
    interface = list_interface()
    missing_names = {
        subject: sorted(names - interface.get(subject, set()))
        for subject, names in read_snapshot().items()
        if subject not in interface or not names <= interface[subject]
    }
    assert missing_names == {}


def test_released_metrics_keep_their_names_and_labels(tmp_path):
    def read_samples():
        families = text_string_to_metric_families(server.operator.request("GET", "/metrics").text)
        return [sample for family in families for sample in family.samples]

    with Server(tmp_path) as server:
        worker = server.add_agent()
        worker.call_tool("send-task", task="Counted")
        worker.call_tool_expecting_error("get-task-details", taskId="absent")
        source = "export default (_: unknown, ctx: any) => ctx.step.sleep('wait', { ms: 3_600_000 })"
        worker.call_tool("launch-script-run", source=source)
        assert server.run_command("extension", "new", tmp_path / "counted").returncode == 0
        assert server.run_command("extension", "install", tmp_path / "counted").returncode == 0
        wait_until(lambda: any(sample.labels == {"phase": "parked"} for sample in read_samples()))
        samples = read_samples()
    labels = {sample.name: set(sample.labels) for sample in samples}
    assert {name: labels.get(name) for name in RELEASED_METRIC_LABELS} == RELEASED_METRIC_LABELS
    assert {"ok", "refused"} <= {sample.labels.get("outcome") for sample in samples}
