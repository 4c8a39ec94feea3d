import asyncio

import pytest

from swarmlet.core.errors import InvalidError
from swarmlet.sandbox.python.packages import resolve_packages
from swarmlet.scripts.types.declarations import Declarations
from swarmlet.scripts.types.type_checker import TypeChecker
from swarmlet.server import registry


class SyncChecker:
    """A real type checker with synchronous methods."""

    def __init__(self, declarations):
        self.runner = asyncio.Runner()
        self.checker = TypeChecker(declarations, resolve_packages().module_names)

    def get_signature(self, source, **options):
        return self.runner.run(self.checker.check_typescript(source, **options))

    def get_error(self, source):
        with pytest.raises(InvalidError) as caught:
            self.get_signature(source)
        return caught.value

    def list_errors(self, source, **options):
        try:
            self.get_signature(source, **options)
        except InvalidError as error:
            if not error.details["structured"]:
                raise
            return error.details["structured"]
        return []

    def list_entry_errors(self, body, **options):
        """Return the errors of a script whose entry function has `body`, which starts on line 2."""
        return self.list_errors(
            f"export default async function (args: any, ctx: ScriptContext) {{\n{body}\n}}", **options
        )

    def close(self):
        self.runner.run(self.checker.aclose())
        self.runner.close()


@pytest.fixture(scope="session")
def sync_checker():
    sync_checker = SyncChecker(Declarations(registry))
    yield sync_checker
    sync_checker.close()


@pytest.fixture
def create_checker():
    """A factory of checkers for declarations other than the server's."""
    created = []
    yield lambda declarations: created.append(SyncChecker(declarations)) or created[-1]
    for sync_checker in created:
        sync_checker.close()
