import pytest

from tests.sandbox.support import RecordingHost, SandboxClient, create_executor


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio", {"use_uvloop": True}


@pytest.fixture(scope="module")
async def sandbox(anyio_backend):
    async with create_executor() as executor:
        yield SandboxClient(executor)


@pytest.fixture
def host():
    return RecordingHost()
