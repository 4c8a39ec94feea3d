"""The day of a budget."""

import time

import pytest

from swarmlet.core import clock
from swarmlet.storage.engine import open_database, parse_url
from swarmlet.swarm.budgets.models import BudgetExceededError
from swarmlet.swarm.budgets.repository import get_spend, set_budget
from swarmlet.swarm.budgets.service import require_budget
from swarmlet.swarm.sessions.costs import UsageReport, price_report, store_cost

pytestmark = pytest.mark.anyio

MIDNIGHT = "2031-01-01T00:00:00.000Z"


@pytest.fixture
def local_time_behind_utc():
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("TZ", "PST8")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.usefixtures("local_time_behind_utc")
async def test_spend_resets_at_utc_midnight_and_a_running_session_adds_only_its_increase(database_url, monkeypatch):
    async with open_database(parse_url(database_url)) as database:

        async def report_total(usd, previous_row=None):
            row = await price_report(database, UsageReport(sessionId="s", totalCostUsd=usd)) | {"is_running": True}
            return (await database.write(lambda tx: store_cost(tx, "agent", row, previous_row)))[0]

        monkeypatch.setattr(clock, "now_ms", lambda: clock.to_epoch_ms(MIDNIGHT) - 1)
        await database.write(lambda tx: set_budget(tx, "global", "", 5))
        stored_row = await report_total(5)
        with pytest.raises(BudgetExceededError) as raised:
            await database.read(lambda tx: require_budget(tx, "agent"))
        assert raised.value.budget.reset_at == MIDNIGHT

        monkeypatch.setattr(clock, "now_ms", lambda: clock.to_epoch_ms(MIDNIGHT))
        await report_total(6, stored_row)
        assert await database.read(lambda tx: require_budget(tx, "agent"))
        assert (await database.read(get_spend)).spend_usd == 1
