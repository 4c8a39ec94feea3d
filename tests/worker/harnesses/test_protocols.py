"""Token counts and options of the ACP and Codex harnesses, with scripted programs as the agents."""

import json
import sys

import pytest

from tests.harness import Server
from tests.worker import scripted_acp_agent
from tests.worker.support import list_costs, read_transcript, run_worker

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("data")) as server:
        yield server


def run_acp_task(server, directory, turns, **task_fields):
    arguments = ("--harness", "acp", "--", sys.executable, scripted_acp_agent.__file__)
    directory.mkdir()
    (directory / "turns.json").write_text(json.dumps(turns))
    with run_worker(server, server.add_agent(), directory, *arguments) as worker:
        return worker.run_task("Anything", **task_fields)


def get_token_counts(server, task):
    (cost,) = list_costs(server, task["id"])
    return cost["inputTokens"], cost["outputTokens"], cost["cacheReadTokens"]


def build_usage(multiple):
    counts = {"totalTokens": 110, "inputTokens": 100, "outputTokens": 10, "cachedReadTokens": 40}
    return {name: count * multiple for name, count in counts.items()}


def build_update(multiple, session_id="main"):
    update = {"sessionUpdate": "usage_update", "used": 1, "size": 9, "cumulativeUsage": build_usage(multiple)}
    return {"sessionId": session_id, "update": update}


@pytest.mark.parametrize(
    "turns",
    [
        pytest.param([([], {"usage": build_usage(2)}), ([], {"usage": build_usage(1)})], id="per-turn"),
        pytest.param([([build_update(1), build_update(2)], {}), ([build_update(3)], {})], id="cumulative"),
        pytest.param([([build_update(total)], {"usage": build_usage(1)}) for total in (1, 3)], id="both"),
        pytest.param([([build_update(2)], {}), ([build_update(1)], {})], id="reset"),
        pytest.param([([build_update(2), build_update(1, "child")], {}), ([build_update(3)], {})], id="subagent"),
    ],
)
def test_acp_tokens_are_counted_once(server, tmp_path, turns):
    assert get_token_counts(server, run_acp_task(server, tmp_path / "work", turns)) == (180, 30, 120)


def test_acp_effort_sets_the_reasoning_option(server, tmp_path):
    task = run_acp_task(server, tmp_path / "work", [([], {})] * 2, effort="off")
    assert (tmp_path / "work/reasoning").read_text() == "none"
    assert "progress" not in task


def test_an_unsupported_effort_and_model_tier_are_reported_as_warnings(server, tmp_path):
    task = run_acp_task(server, tmp_path / "work", [([], {})] * 2, effort="max", modelTier="ultra")
    task_log = json.dumps(server.operator.call_tool("get-task-details", taskId=task["id"]))
    for text in (task_log, "".join(read_transcript(server, task["id"])), (tmp_path / "work.log").read_text()):
        assert "`modelTier`" in text
        assert "`effort`" in text


def test_codex_tokens_are_counted_once_across_turns_and_a_resume(server, tmp_path):
    """Codex's first event in a process has the thread's total, and each later one has its own turn's tokens."""

    def print_turns(*multiples):
        counts = {"input_tokens": 100, "cached_input_tokens": 40, "output_tokens": 10}
        usages = ({name: count * multiple for name, count in counts.items()} for multiple in multiples)
        events = [{"type": "thread.started", "thread_id": "t"}]
        events += [{"type": "turn.completed", "usage": usage} for usage in usages]
        return "; ".join(f"echo '{json.dumps(event)}'" for event in events)

    script = f'case "$*" in *" resume t "*) {print_turns(4, 1)};; *) {print_turns(1, 2)};; esac'
    arguments = ("--harness", "codex", "--", "sh", "-c", script, "sh")
    with run_worker(server, server.add_agent(), tmp_path / "work", *arguments, env={"HOME": str(tmp_path)}) as worker:
        assert get_token_counts(server, worker.run_task("Anything")) == (300, 50, 200)
