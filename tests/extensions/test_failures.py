from tests.extensions.support import post_task
from tests.harness import wait_until


def test_five_failures_disable_an_extension_despite_a_healthy_handler(operator, install):
    extension = install(
        """
      api.on("pre.task.create", (e) => { if (e.description !== "fine") throw new Error("Broken"); }, options);
      api.on("pre.task.create", () => {}, options);
    """,
        before='const options = { onError: "continue" } as const;',
    ).enable()
    for text in ("x", "x", "fine", "x", "x", "x", "x"):
        assert post_task(operator, text).status_code == 201
    assert (extension.get_record()["status"], extension.get_record()["consecutiveFailures"]) == ("enabled", 4)
    post_task(operator, "x")
    record = extension.get_record()
    assert (record["status"], record["enabled"], record["blocking"]) == ("auto-disabled", False, False)
    assert record["lastError"].startswith("hooks.ts:5:")
    assert record["lastError"].endswith("Error: Broken")
    (entry,) = operator.request_json("GET", "/api/audit?actor=server&limit=1")["entries"]
    assert (entry["operation"], entry["subject"]["name"]) == ("auto_disable_extension", extension.name)
    assert 'swarmlet_extensions{status="auto-disabled"} 1.0' in operator.request("GET", "/metrics").text


def test_guard_fails_closed_until_disabled_and_the_lead_is_notified(operator, lead, install):
    extension = install("""
      api.on("pre.task.create", (e) => { if (e.description === "x") throw new Error("Broken"); }, { onError: "block" });
    """).enable()
    assert [post_task(operator, text).status_code for text in ("fine", *"xxxxx", "fine")] == [201, *[422] * 5, 201]
    assert extension.get_record()["blocking"]
    (notice,) = wait_until(lambda: lead.call_tool("get-tasks", search=extension.name)["tasks"])
    assert notice["agentId"] == lead.id
    assert lead.request("DELETE", extension.path).status_code == 409
    extension.post("disable")
    assert post_task(operator, "x").status_code == 201
