"""The server's response time for each dashboard page, excluding rendering in the browser."""

import re
from urllib.parse import quote

from benchmarks.fixtures import report_both_sizes
from benchmarks.samples import sample_text, sample_word
from benchmarks.timing import format_number, measure_calls, time_call
from tests.surfaces.dashboard.support import DashboardClient

PAGES = """
    / /?by=day /agents /tasks /tasks?page=100 /tasks?status=failed /tasks?agentId=AGENT&status=failed
    /tasks?search=TICKET /tasks?search=WORD /tasks?search=PHRASE /tasks?search=absent /tasks?search=WORD&agentId=AGENT
    /tasks/TASK /scripts /scripts?search=WORD /scripts/SCRIPT /scripts/SCRIPT/runs /runs /runs?status=failed /runs/RUN
    /workflows /workflows/WORKFLOW /schedules /schedules/SCHEDULE /memory /memory?search=PHRASE /kv
    /kv?namespace=history /files /settings/config /settings/connections /settings/extensions /settings/budgets
    /settings/notifications /changes /changes/CHANGE /approval-requests /approval-requests/APPROVAL /pages /pages/PAGE
""".split()  # noqa: SIM905


def measure_pages(fixtures, **options):
    script_id = fixtures.lead.request_json("GET", "/api/scripts/echo")["script"]["id"]
    placeholders = {
        "AGENT": fixtures.pick_agent_id,
        "TASK": fixtures.pick_task_id,
        "CHANGE": lambda: fixtures.change_task_id,
        "APPROVAL": lambda: fixtures.approval_request_id,
        "PAGE": lambda: fixtures.page_id,
        "TICKET": lambda: f"OPS-{fixtures.pick_ticket_number()}:",
        "WORD": sample_word,
        "PHRASE": lambda: sample_text(3),
        "SCRIPT": lambda: script_id,
        "RUN": lambda: fixtures.run.id,
        "WORKFLOW": lambda: fixtures.workflow["id"],
        "SCHEDULE": lambda: fixtures.schedule["id"],
    }

    def fill_placeholders(page):
        return re.sub("[A-Z]{3,}", lambda match: quote(placeholders[match[0]](), safe=""), page)

    with DashboardClient(fixtures.server) as client:
        client.sign_in()
        cookie = {"Cookie": "; ".join(f"{name}={value}" for name, value in client.cookies.items())}

    def request_page(path):
        fixtures.server.operator.request_bytes("GET", path, headers=cookie)

    results = {
        f"`{page}`, for the first time": format_number(time_call(request_page, page) * 1000) for page in PAGES[:2]
    }
    for page in PAGES:
        results[f"`{page}`"] = measure_calls(
            request_page, build_argument=lambda _, page=page: fill_placeholders(page), **options
        )
    return results


def run_benchmark():
    report_both_sizes(
        lambda fixtures: measure_pages(fixtures, sample_count=50, warm_up_count=1, time_budget_seconds=0.4)
    )
