def run_builtin_script(agent, name, /, **args):
    envelope = agent.request_json("POST", "/api/scripts/run", {"name": name, "args": args})
    assert envelope["exitCode"] == 0, envelope["message"]
    return envelope["result"]


def run_expecting_error(agent, name, /, **args):
    """Run a script that must fail, and return its error message."""
    return agent.call_tool_expecting_error("script-run", name=name, args=args)["data"]["runtimeError"]["message"]


def create_task(server, **fields):
    return server.operator.request_json("POST", "/api/tasks", {"task": "Work", **fields})["id"]


def supersede_task(agent, task_id):
    return agent.request_json("POST", f"/api/tasks/{task_id}/supersede", {"reason": "context_limits"})["resumeTaskId"]
