import json
from concurrent.futures import ThreadPoolExecutor

from tests.errors import assert_names
from tests.harness import wait_until


def test_send_with_watch_follows_a_superseded_task_to_its_output(server, worker):
    name = worker.request_json("GET", "/me")["name"]
    with ThreadPoolExecutor(1) as threads:
        send_future = threads.submit(server.run_command, "task", "send", "-", "--to", name, "--watch", input="Fix\nit")
        task = wait_for_assigned_task(worker)
        resumed = worker.request_json("POST", f"/api/tasks/{task['id']}/supersede", {"reason": "context_limits"})[
            "resumeTaskId"
        ]
        worker.call_tool("store-progress", taskId=resumed, status="completed", output="Fixed\x1b[2J")
        process_result = send_future.result()
    assert (task["task"], process_result.returncode, process_result.stdout) == ("Fix\nit", 0, "Fixed\\u001b[2J\n")
    assert f"{resumed}  completed" in process_result.stderr


def wait_for_assigned_task(worker):
    return wait_until(lambda: worker.call_tool("get-tasks", mineOnly=True)["tasks"])[0]


def test_task_is_listed_cancelled_and_shown_with_its_reason(server, worker):
    task = json.loads(server.run_command("task", "send", "Tidy up", "--to", worker.id, "--json").stdout)
    listed = server.run_command("task", "list", "--of", worker.id, "--status", "pending").stdout.splitlines()
    assert [(line.split()[0], line.split()[-1]) for line in listed] == [("Id", "Task"), (task["id"], "up")]

    assert server.run_command("task", "cancel", task["id"], "--reason", "Not needed").returncode == 0
    details = server.run_command("task", "show", task["id"]).stdout
    assert all(part in details for part in ("cancelled", worker.id, "Tidy up", "Not needed"))
    watched = server.run_command("task", "watch", task["id"], "--json")
    assert (watched.returncode, json.loads(watched.stdout)["status"], watched.stderr) == (
        1,
        "cancelled",
        "Not needed\n",
    )


def test_send_to_an_unknown_agent_fails_with_its_name(server):
    process_result = server.run_command("task", "send", "work", "--to", "nobody")
    assert (process_result.returncode, "Traceback" in process_result.stderr) == (1, False)
    assert_names(process_result.stderr, "nobody")
