import pytest


@pytest.fixture
def server(each_server):
    return each_server
