"""`swarmlet schedule` and `swarmlet workflow`, in addition to the examples in the docs."""

import json

from tests.durable.graphs import WorkflowRun, build_task_node
from tests.errors import assert_names
from tests.harness import create_unique_name


def test_schedule_save_changes_only_the_specified_fields(server):
    def run_schedule_command(*arguments):
        return server.run_command("schedule", *arguments)

    name = create_unique_name("a/b")
    assert_names(run_schedule_command("save", name, "--task", "Sweep.").stderr, "--cron", "--every")
    assert "Every 2 hours" in run_schedule_command("save", name, "--task", "Sweep.", "--every", "2h").stdout
    assert "disabled" in run_schedule_command("disable", name).stdout
    saved = json.loads(run_schedule_command("save", name, "--cron", "@daily", "--json").stdout)
    assert (saved["taskTemplate"], saved["enabled"], "intervalMs" in saved) == ("Sweep.", False, False)
    assert f"{name} At 00:00" in " ".join(run_schedule_command("list").stdout.split())


def test_workflow_is_saved_from_a_file_and_retried(server, operator, tmp_path):
    def run_workflow_command(*arguments):
        return server.run_command("workflow", *arguments)

    def save_workflow(template):
        text = json.dumps({"definition": {"nodes": [build_task_node("work", template)]}}, indent=1)
        file.write_text(text, encoding="utf-8-sig", newline="\r\n")
        return json.loads(run_workflow_command("save", file, "--json").stdout)["id"]

    file = tmp_path / f"{create_unique_name('flow')}.json"
    file.write_text("definition:\n  nodes: []\n")
    assert_names(run_workflow_command("save", file).stderr, file.name, "JSON")
    file.write_text('{"definition": {"nodes": [{"id": "a", "next": "b", "next": "c"}]}}')
    assert_names(run_workflow_command("save", file).stderr, file.name, "`next`")
    workflow_id = save_workflow("{{trigger.absent}}")
    run = WorkflowRun(operator, run_workflow_command("trigger", file.stem, "--args", '{"path": "a.py"}').stdout.strip())
    assert_names(run.wait_for_error(), "work", "`template`")
    assert save_workflow("Read {{trigger.path}}.") == workflow_id
    assert run_workflow_command("retry", run.id).returncode == 0
    assert run.wait_for_step("work")["config"] == {"template": "Read a.py."}
