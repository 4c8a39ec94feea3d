import pytest

from tests.swarm.changes.support import Remote


@pytest.fixture
def remote(server, tmp_path):
    """A repository with `allowMerge` and no checks."""
    with Remote(server, tmp_path) as remote:
        yield remote
