"""The lazily loaded HTML functions of the stdlib."""

from tests.durable.support import DurableRun

BODY = """const pending = Array.from({ length: 20 }, (_, index) => ctx.swarm.kv_get({ key: `absent-${index}` }));
    await pending[0];
    const { text } = ctx.stdlib.htmlToText("<p>caf&eacute;");
    return [text, (await Promise.all(pending)).length];"""


def test_library_loads_while_calls_are_pending(worker, other):
    assert worker.evaluate_script(BODY) == ["café", 20]
    assert DurableRun(other, BODY).wait_for_output() == ["café", 20]
