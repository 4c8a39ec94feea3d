import re

import pytest

from tests.durable.support import DurableRun


@pytest.mark.slow
def test_the_example_of_the_skill_passes_the_type_check_and_runs(operator, worker):
    (source,) = re.findall(
        r"```typescript\n(.*?)```", worker.call_tool("skill-get", id="script-workflows")["skill"]["content"], re.DOTALL
    )
    worker.call_tool("script-upsert", name="review", source=source)
    run = DurableRun(worker, name="review", args={"files": ["a.py", "b.py"]})
    run.finish_task("review a.py", '{"isSafe": true}')
    run.finish_task("review b.py", '{"isSafe": false}')
    run.wait_for_step("approve")
    operator.request_json("POST", f"{run.path}/answer", {"answer": True})
    assert run.wait_for_output() == {"isApproved": True, "unsafeFiles": ["b.py"]}
