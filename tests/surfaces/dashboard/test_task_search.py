import httpx2
import pytest

from swarmlet.core.settings import Settings
from swarmlet.server import start_services
from swarmlet.surfaces.app import create_app
from swarmlet.surfaces.dashboard.pages import tasks
from tests.harness import OPERATOR_KEY


@pytest.mark.anyio
async def test_search_of_a_long_history_requires_three_characters(tmp_path, monkeypatch):
    settings = Settings(data=tmp_path, embedding_model="none", operator_key=OPERATOR_KEY)
    async with (
        start_services(settings, "http://127.0.0.1") as services,
        create_app(services) as app,
        httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://127.0.0.1") as browser,
    ):
        await browser.post("/sign-in", data={"key": OPERATOR_KEY})
        assert "Nothing matches" in (await browser.get("/tasks?search=zq")).text

        monkeypatch.setattr(tasks, "LONG_HISTORY_TASK_COUNT", 0)
        assert "Type a little more" in (await browser.get("/tasks?search=zq")).text
        assert "Nothing matches" in (await browser.get("/tasks?search=zqx")).text
