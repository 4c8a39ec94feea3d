"""Asking, answering and cancelling approval requests."""

import json
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from swarmlet.durable.operations import answer_run
from swarmlet.swarm.approvals.operations import respond_to_approval_request
from tests.durable.support import DurableRun
from tests.errors import assert_error, assert_names
from tests.extensions.support import InstalledExtension, build_bundle
from tests.harness import Server, create_unique_name, wait_until
from tests.swarm.approvals.support import (
    APPROVAL,
    APPROVED,
    BOOLEAN,
    MULTI_SELECT,
    OPTIONS,
    SINGLE_SELECT,
    TEXT,
    build_config_question,
    claim_next_task,
    create_request,
    defer_until_answer,
    get_request,
    send_responses,
    start_task,
    wait_for_pending_request,
    wait_for_resolution,
)
from tests.worker.support import get_task, list_child_tasks


@pytest.fixture(scope="module")
def server(module_server):
    return module_server


def test_answers_of_all_types_reach_the_agent_in_a_follow_up_without_the_secret(each_module_server):
    server, worker = each_module_server, each_module_server.add_agent()
    key, secret = create_unique_name("KEY"), create_unique_name("made-up-value")
    task = start_task(worker, slackChannelId="C0ASK", slackThreadTs="1.2")
    questions = APPROVAL, TEXT, SINGLE_SELECT, MULTI_SELECT, BOOLEAN, build_config_question(key)
    request_id = create_request(worker, *questions)
    worker.call_tool("store-progress", taskId=task["id"], status="completed")
    answers = APPROVED | {"notes": "Größe\0!", "region": "us", "backups": ["us", "eu"], "announce": False}

    request = send_responses(server.operator, request_id, answers | {"token": secret}).json()["approvalRequest"]

    (config,) = server.operator.request_json("GET", f"/api/config?key={key}&includeSecrets=true")["configs"]
    assert (config["value"], config["isSecret"]) == (secret, True)
    receipt = {"key": key, "scope": "global", "isSecret": True, "status": "set", "updatedAt": config["lastUpdatedAt"]}
    assert (request["status"], request["resolvedBy"]) == ("approved", "operator")
    assert request["responses"] == answers | {"token": receipt}
    follow_up = claim_next_task(worker)
    expected_fields = {"taskType": "hitl-follow-up", "tags": ["hitl", "follow-up"], "source": "system"}
    expected_fields |= {"parentTaskId": task["id"], "slackChannelId": "C0ASK", "slackThreadTs": "1.2"}
    assert {name: follow_up[name] for name in expected_fields} == expected_fields
    assert_names(follow_up["task"], request_id, "approved", "Größe", '["us","eu"]', key, task["task"])
    assert "made-up-value" not in follow_up["task"]
    assert "REDACTED" not in follow_up["task"]


@pytest.mark.parametrize(
    ("questions", "expected_name"),
    [
        ([], "questions"),
        ([TEXT, TEXT], "notes"),
        ([{"id": "a", "type": "text"}], "label"),
        ([TEXT | {"type": "date"}], "type"),
        ([TEXT | {"options": OPTIONS}], "options"),
        ([SINGLE_SELECT | {"options": []}], "options"),
        ([SINGLE_SELECT | {"options": OPTIONS[:1] * 2}], "eu"),
        ([MULTI_SELECT | {"minSelections": 3}], "minSelections"),
        ([MULTI_SELECT | {"minSelections": 2, "maxSelections": 1}], "minSelections"),
        ([{"id": "a", "type": "config"}], "config"),
        ([build_config_question("SWARMLET_OPERATOR_KEY")], "SWARMLET_OPERATOR_KEY"),
        ([{"id": "a", "type": "config", "config": {"key": "A", "scope": "agent"}}], "scopeId"),
        ([{"id": "a", "type": "config", "config": {"key": "A", "scope": "global", "helpUrl": "data:,"}}], "helpUrl"),
    ],
)
def test_invalid_question_is_rejected(operator, questions, expected_name):
    error = operator.request("POST", "/api/approval-requests", {"title": "Invalid", "questions": questions}).json()
    assert_error(error, "invalid_arguments", expected_name)


@pytest.mark.parametrize(
    ("question", "invalid_answers", "valid_answer"),
    [
        (APPROVAL, [None, True, {"approved": 0}, {"approved": "no"}, {"approved": True, "x": 1}], {"approved": True}),
        (TEXT, [None, " \n", 1, "x" * 100_001], "ok"),
        (BOOLEAN, [None, 0, "true"], False),
        (SINGLE_SELECT, ["Europe", ["eu"], {}], "eu"),
        (SINGLE_SELECT | {"allowOther": True}, [""], "asia"),
        (MULTI_SELECT, [[], "eu", ["eu", "eu"], ["asia"], [["eu"]]], ["eu"]),
        (MULTI_SELECT | {"minSelections": 0, "maxSelections": 1}, [["eu", "us"]], []),
        (MULTI_SELECT | {"allowOther": True, "minSelections": 2}, [["eu"], ["asia", "africa"]], ["eu", "asia"]),
    ],
)
def test_invalid_answer_leaves_the_request_open(operator, worker, question, invalid_answers, valid_answer):
    request_id, question_id = create_request(worker, question), question["id"]
    for answer in invalid_answers:
        error = send_responses(operator, request_id, {question_id: answer}).json()
        assert_error(error, "invalid_arguments", question_id)
    error = send_responses(operator, request_id, {question_id: valid_answer, "other": 1}).json()
    assert_error(error, "invalid_arguments", "other")
    response = send_responses(operator, request_id, {question_id: valid_answer}).json()
    assert response["approvalRequest"]["responses"] == {question_id: valid_answer}


def test_oversized_questions_are_rejected(operator):
    questions = [TEXT | {"id": str(index), "description": "x" * 100_000} for index in range(5)]
    error = operator.request("POST", "/api/approval-requests", {"title": "Large", "questions": questions}).json()
    assert_error(error, "too_large", "questions")


def test_rejection_needs_no_other_answers(operator, worker):
    request_id = create_request(worker, APPROVAL, TEXT)
    assert_error(send_responses(operator, request_id, APPROVED).json(), "invalid_arguments", "notes")
    response = send_responses(operator, request_id, {"deploy": {"approved": False}})
    assert response.json()["approvalRequest"]["status"] == "rejected"


def test_only_one_of_concurrent_answers_is_accepted(each_module_server):
    worker = each_module_server.add_agent()
    task, request_id = start_task(worker), create_request(worker, TEXT)
    with ThreadPoolExecutor(6) as pool:
        responses = list(
            pool.map(lambda text: send_responses(each_module_server.operator, request_id, {"notes": text}), "abcdef")
        )
    assert sorted(response.status_code for response in responses) == [200] + [409] * 5
    accepted_text = "abcdef"[[response.status_code for response in responses].index(200)]
    (follow_up,) = wait_until(lambda: list_child_tasks(each_module_server, task["id"]))
    assert follow_up["task"].endswith(f'"{accepted_text}"')


def test_no_agent_or_script_can_answer(server, operator, worker, lead):
    request_id = create_request(worker)
    for agent in (worker, lead):
        assert_error(send_responses(agent, request_id, APPROVED).json(), "forbidden")
        assert_error(
            send_responses(operator, request_id, APPROVED, headers={"X-Agent-ID": agent.id}).json(), "forbidden"
        )
    # The operator's own scripts are the most privileged code that an agent can write.
    body = """
      const [url, token] = [ctx.swarm.config.mcpBaseUrl, ctx.swarm.config.apiKey].map(ctx.stdlib.Redacted.value);
      const init = { method: "POST", headers: { Authorization: `Bearer ${token}` }, body: JSON.stringify(args.body) };
      return (await fetch(url + args.path, init)).status;
    """
    args = {"path": f"/api/approval-requests/{request_id}/respond", "body": {"responses": APPROVED}}
    assert operator.evaluate_script(body, args) == 403
    assert DurableRun(operator, body, args).wait_for_output() == 403
    for operation in (respond_to_approval_request, answer_run):
        assert not any([operation.sdk, operation.tool, operation.runtime])  # The other ways to call one from code.
    assert get_request(server, request_id)["status"] == "pending"


def test_worker_reads_and_cancels_only_its_own_requests(each_module_server):
    worker, other, lead = (
        each_module_server.add_agent(),
        each_module_server.add_agent(),
        each_module_server.add_agent(isLead=True),
    )
    request_id, query = create_request(worker), "SELECT status FROM approval_requests WHERE id = ?"
    path = f"/api/approval-requests/{request_id}"
    for agent, expected_rows in ((worker, [["pending"]]), (lead, [["pending"]]), (other, [])):
        result = agent.request_json("POST", "/api/db-query", {"sql": query, "params": [request_id]})
        assert result["rows"] == expected_rows
        assert agent.request("GET", path).status_code == (200 if expected_rows else 403)
    assert other.request_json("GET", "/api/approval-requests") == {"approvalRequests": [], "total": 0}
    assert_error(other.call_tool_expecting_error("cancel-approval-request", requestId=request_id), "forbidden")
    results = [agent.call_tool("cancel-approval-request", requestId=request_id) for agent in (worker, lead)]
    assert [(result["alreadyCancelled"], result["runCancelled"]) for result in results] == [
        (False, False),
        (True, False),
    ]
    assert_error(
        send_responses(each_module_server.operator, request_id, APPROVED).json(), "already_resolved", "cancelled"
    )


def test_request_cannot_name_another_agents_task_or_a_slack_channel(worker, other):
    body = {"title": "Deployment", "questions": [APPROVAL]}
    for fields in (
        {"sourceTaskId": start_task(other)["id"]},
        {"notifications": [{"channel": "slack", "target": "C1"}]},
    ):
        assert_error(worker.request("POST", "/api/approval-requests", body | fields).json(), "forbidden")
    approvers = {"users": ["someone"], "policy": "all"}
    response = worker.request_json("POST", "/api/approval-requests", body | {"approvers": approvers})
    assert response["approvalRequest"]["approvers"] == approvers
    assert_names(response["warning"], "approvers")


def test_timeout_is_delivered_and_a_detached_request_has_no_follow_up(server, worker):
    task = start_task(worker)
    detached_id = create_request(worker, detached=True, timeoutSeconds=1)
    request_id = create_request(worker, timeoutSeconds=1)
    assert [wait_for_resolution(server, id)["status"] for id in (detached_id, request_id)] == ["timeout"] * 2
    (follow_up,) = wait_until(lambda: list_child_tasks(server, task["id"]))
    assert_names(follow_up["task"], request_id, "timeout")
    assert_error(send_responses(server.operator, request_id, APPROVED).json(), "already_resolved")


def test_request_without_a_timeout_is_cancelled_after_seven_days_unless_a_step_made_it(tmp_path):
    path = tmp_path / "swarmlet.db"
    with Server(tmp_path, database=f"sqlite:///{path}") as server:
        worker = server.add_agent()
        run = DurableRun(worker, 'await ctx.step.humanInTheLoop("ship", { question: "Ship it?" });')
        run.wait_for_step("ship")
        task, request_id = start_task(worker), create_request(worker)
        defer_until_answer(worker, task, request_id)
        server.stop()
        with closing(sqlite3.connect(path, autocommit=True)) as database:
            ((due_at_ms,),) = database.execute("SELECT due_at FROM outbox WHERE kind = 'approval.expire'")
            database.execute("UPDATE outbox SET due_at = 0 WHERE kind = 'approval.expire'")
        server.start()
        assert round((due_at_ms / 1000 - time.time()) / 3600) == 7 * 24
        assert_names(claim_next_task(worker)["task"], request_id, "cancelled")


def test_waiting_task_frees_its_agent_and_its_follow_up_delivers_the_result(each_module_server):
    server, worker, schema = each_module_server, each_module_server.add_agent(), {"type": "integer"}
    task = start_task(worker, outputSchema=schema)
    dependent = server.operator.request_json(
        "POST", "/api/tasks", {"task": "Next", "agentId": worker.id, "dependsOn": [task["id"]]}
    )
    request_id = create_request(worker)
    follow_up_id = defer_until_answer(worker, task, request_id)["continuationTaskId"]
    assert worker.call_tool("poll-task", waitMs=0)["trigger"] is None
    assert get_task(server, dependent["id"])["dependsOn"] == [follow_up_id]

    send_responses(server.operator, request_id, APPROVED)

    follow_up = claim_next_task(worker)
    assert (follow_up["id"], follow_up["taskType"], follow_up["outputSchema"]) == (
        follow_up_id,
        "hitl-follow-up",
        schema,
    )
    assert_names(follow_up["task"], "Apply the answer", '{"approved":true}')
    worker.call_tool("store-progress", taskId=follow_up_id, status="completed", output="7")
    assert claim_next_task(worker)["id"] == dependent["id"]
    assert len(list_child_tasks(server, task["id"])) == 1


def test_answer_that_arrives_before_the_wait_is_delivered_once(server, worker):
    task, request_id = start_task(worker, outputSchema={"type": "integer"}), create_request(worker)
    send_responses(server.operator, request_id, APPROVED)
    (follow_up,) = wait_until(lambda: list_child_tasks(server, task["id"]))
    assert defer_until_answer(worker, task, request_id)["continuationTaskId"] == follow_up["id"]
    assert claim_next_task(worker)["outputSchema"] == {"type": "integer"}
    wake_on = {"event": "approval.resolved", "requestId": request_id}
    error = worker.call_tool_expecting_error(
        "defer-task", taskId=follow_up["id"], summary="a", note="b", wakeOn=wake_on
    )
    assert_error(error, "already_happened", request_id)


@pytest.mark.parametrize("is_waiting", [False, True])
def test_cancelling_the_task_cancels_its_request(server, worker, is_waiting):
    task, request_id = start_task(worker), create_request(worker)
    task_id = defer_until_answer(worker, task, request_id)["continuationTaskId"] if is_waiting else task["id"]
    server.operator.request_json("POST", f"/api/tasks/{task_id}/cancel")
    assert get_request(server, request_id)["status"] == "cancelled"


def test_cancelling_a_continuation_cancels_the_request_of_the_deferred_task(server, worker):
    task, request_id = start_task(worker), create_request(worker)
    server.operator.request_json("POST", f"/api/tasks/{defer_for_an_hour(worker, task)}/cancel")
    assert get_request(server, request_id)["status"] == "cancelled"


def answer_text(server, request_id, text):
    """Return the id of the task that gets the answer."""
    send_responses(server.operator, request_id, {"notes": text})
    return wait_until(lambda: get_request(server, request_id).get("followUpTaskId"))


def defer_for_an_hour(agent, task):
    deferral = agent.call_tool("defer-task", taskId=task["id"], summary="Built", note="Go on", delayMs=3_600_000)
    return deferral["continuationTaskId"]


@pytest.mark.parametrize("early_answer_count", [0, 1, 2])
def test_answers_to_two_requests_reach_one_continuation(each_module_server, early_answer_count):
    server, worker = each_module_server, each_module_server.add_agent()
    task = start_task(worker)
    answers = [(create_request(worker, TEXT), text) for text in ("First answer", "Second answer")]
    for request_id, text in answers[:early_answer_count]:
        answer_text(server, request_id, text)
    continuation_id = defer_until_answer(worker, task, answers[1][0])["continuationTaskId"]
    for request_id, text in answers[early_answer_count:]:
        assert get_task(server, continuation_id)["status"] == "backlog"
        assert answer_text(server, request_id, text) == continuation_id

    continuation = claim_next_task(worker)
    assert [continuation["task"].count(text) for _, text in answers] == [1, 1]
    assert [child["id"] for child in list_child_tasks(server, task["id"])] == [continuation["id"]]


def test_answer_wakes_a_task_that_was_deferred_for_a_time_and_stays_in_later_continuations(server, worker):
    task, request_id = start_task(worker), create_request(worker, TEXT)
    continuation_id = defer_for_an_hour(worker, task)
    assert answer_text(server, request_id, "Never on Friday") == continuation_id
    continuation = claim_next_task(worker)
    assert (continuation["id"], continuation["task"].count("Never on Friday")) == (continuation_id, 1)

    defer_until_answer(worker, continuation, request_id := create_request(worker, TEXT))
    answer_text(server, request_id, "Europe first")
    text = get_task(server, defer_for_an_hour(worker, claim_next_task(worker)))["task"]
    assert [text.count(answer) for answer in ("Never on Friday", "Europe first")] == [1, 1]


def test_task_that_is_deferred_after_an_answer_continues_in_the_follow_up(server, worker):
    task, request_id = start_task(worker), create_request(worker, TEXT)
    follow_up_id = answer_text(server, request_id, "Never on Friday")
    assert defer_for_an_hour(worker, task) == follow_up_id
    assert_names(claim_next_task(worker)["task"], "Never on Friday", "Go on")
    assert len(list_child_tasks(server, task["id"])) == 1


def test_extension_receives_both_events(operator, worker):
    handlers = """
      api.on("post.approval.requested", (event, ctx) => ctx.log.info(`${event.requestId} ${event.questions[0].id}`));
      api.on("post.approval.resolved", (event, ctx) => ctx.log.info(JSON.stringify([event.status, event.responses])));
    """
    extension = InstalledExtension(operator, build_bundle(handlers)).enable()
    try:
        send_responses(operator, request_id := create_request(worker), APPROVED)
        requested_line, resolved_line = extension.wait_for_log_lines(2)
    finally:
        extension.post("disable")
    assert (requested_line, json.loads(resolved_line)) == (f"{request_id} deploy", ["approved", APPROVED])


def test_dry_run_creates_no_request(worker):
    body = "return (await ctx.swarm.request_humanInput(args)).success;"
    assert worker.evaluate_script(body, {"title": "Deployment", "questions": [APPROVAL]}, dryRun=True) is True
    assert worker.request_json("GET", "/api/approval-requests")["total"] == 0


def test_cli_shows_answers_and_cancels_requests(server, worker):
    key = create_unique_name("KEY")
    request_id = create_request(worker, APPROVAL, MULTI_SELECT, BOOLEAN, build_config_question(key))
    assert request_id in server.run_command("approval", "list").stdout
    assert_names(server.run_command("approval", "show", request_id).stdout, "deploy", "Deploy?", "eu", "Two zones", key)
    assert_names(server.run_command("approval", "answer", request_id, "deploy=maybe").stderr, "deploy")
    answers = "deploy=yes", "backups=eu", "backups=us", "announce=no", "token=-"
    assert server.run_command("approval", "answer", request_id, *answers, input=f"value-of-{key}\r\n").returncode == 0
    responses = get_request(server, request_id)["responses"]
    assert responses | {"token": None} == APPROVED | {"backups": ["eu", "us"], "announce": False, "token": None}
    (config,) = server.operator.request_json("GET", f"/api/config?key={key}&includeSecrets=true")["configs"]
    assert config["value"] == f"value-of-{key}"
    server.run_command("approval", "cancel", request_id := create_request(worker), "--reason", "Not today")
    assert get_request(server, request_id)["resolutionReason"] == "Not today"


class TestDurableSteps:
    ASK_BODY = 'return await ctx.step.humanInTheLoop("ship", { question: "Ship it?", ...args });'

    @pytest.mark.parametrize(
        ("schema", "question_type", "invalid_answer", "answer"),
        [
            (None, "text", " ", "Yes"),
            ({"type": "boolean"}, "boolean", "no", False),
            ({"enum": ["now", "later"]}, "single-select", "never", "later"),
            ({"type": ["integer", "null"]}, "json", "1", None),
        ],
    )
    def test_step_is_answered_as_a_request(self, server, worker, schema, question_type, invalid_answer, answer):
        run = DurableRun(worker, self.ASK_BODY, {"schema": schema})
        request = wait_for_pending_request(server, workflowRunId=run.id)
        assert [(question["id"], question["type"]) for question in request["questions"]] == [("answer", question_type)]
        assert send_responses(server.operator, request["id"], {"answer": invalid_answer}).status_code == 400
        assert send_responses(server.operator, request["id"], {"answer": answer}).status_code == 200
        assert run.wait_for_output() == answer

    def test_cancelling_the_request_or_the_run_cancels_the_other(self, each_module_server):
        worker = each_module_server.add_agent()
        runs = [DurableRun(worker, self.ASK_BODY) for _ in range(2)]
        request_ids = [wait_for_pending_request(each_module_server, workflowRunId=run.id)["id"] for run in runs]
        assert worker.call_tool("cancel-approval-request", requestId=request_ids[0])["runCancelled"]
        worker.request_json("DELETE", runs[1].path)
        assert [run.wait_for_end()["status"] for run in runs] == ["cancelled"] * 2
        assert [get_request(each_module_server, id)["status"] for id in request_ids] == ["cancelled"] * 2

    def test_repeated_answer_does_not_apply_to_the_next_question(self, server, operator, worker):
        body = (
            'for (const label of ["staging", "production"]) await ctx.step.humanInTheLoop(label, { question: label });'
        )
        run = DurableRun(worker, body)
        run.wait_for_step("staging")
        operator.request_json("POST", f"{run.path}/answer", {"answer": "Yes"})
        run.wait_for_step("production")
        error = operator.request("POST", f"{run.path}/answer", {"answer": "Yes"}).json()
        assert_error(error, "ambiguous_question", "label", "production")
        operator.request_json("POST", f"{run.path}/answer", {"answer": "Yes", "label": "production"})
        run.wait_for_output()

    def test_answer_does_not_apply_to_a_question_that_a_resume_changed(self, server, operator, worker):
        run = DurableRun(worker, self.ASK_BODY, {"timeoutMs": 1})
        run.wait_for_error()
        run.resume('return await ctx.step.humanInTheLoop("ship", { question: "Delete it?" });')
        request_id = wait_for_pending_request(server, workflowRunId=run.id)["id"]
        error = operator.request("POST", f"{run.path}/answer", {"answer": "Yes", "label": "ship"}).json()
        assert_error(error, "ambiguous_question", "requestId", request_id)
        operator.request_json("POST", f"{run.path}/answer", {"answer": "No", "requestId": request_id})
        assert run.wait_for_output() == "No"
