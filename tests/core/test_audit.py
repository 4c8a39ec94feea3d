"""The audit wrapper's memory use. `tests/monitoring/test_audit.py` tests its entries."""

import gc
import weakref
from types import SimpleNamespace

import pytest

from swarmlet.core.audit import execute_with_audit
from swarmlet.core.context import CallContext
from swarmlet.core.identity import ANONYMOUS
from swarmlet.swarm.kv.operations import SetArguments, set_entry


@pytest.mark.anyio
async def test_arguments_are_freed_without_a_garbage_collection():
    async def execute_nothing(*_):
        pass

    args = SetArguments(key="key", value=1)
    reference = weakref.ref(args)
    gc.disable()
    try:
        call = CallContext(ANONYMOUS, "rest", SimpleNamespace(redactor=None))
        await execute_with_audit(execute_nothing, set_entry, call, args)
        del call, args
        assert reference() is None
    finally:
        gc.enable()
