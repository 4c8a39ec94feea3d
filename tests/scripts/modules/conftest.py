import pytest

from tests.scripts.modules.support import ModuleAuthor


@pytest.fixture(params=["typescript", "python"])
def author(request, worker):
    return ModuleAuthor(worker, request.param)


@pytest.fixture
def global_author(author, operator):
    return author.with_agent(operator, "global")
