"""Published pages in a browser."""

from playwright.sync_api import expect

from tests.harness import create_unique_name

PROBE = """<!doctype html><p id="result"></p><script>
const attempts = { cookie: () => document.cookie, parent: () => parent.document.title, storage: () => localStorage };
const denied = Object.entries(attempts).filter(([, attempt]) => { try { attempt() } catch { return true } });
result.textContent = `${origin} denies ${denied.map(([name]) => name)}`;
</script>"""


def test_page_is_listed_and_its_script_runs_without_the_dashboard_origin(page, worker):
    title = create_unique_name("<b>Report")
    fields = {"title": title, "contentType": "text/html"}
    worker.call_tool("create_page", **fields, body="<p>first</p>")
    published = worker.call_tool("create_page", **fields, body=PROBE, authMode="public")
    page.goto("/pages")
    page.get_by_role("link", name=title).click()
    frame = page.frame_locator("iframe")
    expect(frame.locator("p")).to_have_text("null denies cookie,parent,storage")
    page.get_by_role("link", name="Version 1").click()
    expect(frame.locator("p")).to_have_text("first")
    for path in (f"/p/{published['id']}", f"/pages/{published['id']}/versions/2"):
        page.goto(path)
        expect(page.locator("p")).to_have_text("null denies cookie,storage")


def test_json_page_is_shown_as_text_and_can_be_deleted(page, worker):
    published = worker.call_tool("create_page", title="Data", contentType="application/json", body='{"a":"<i>"}')
    page.goto(published["api_url"])
    expect(page.locator("pre")).to_contain_text('"a": "<i>"')
    page.get_by_role("button", name="Delete").click()
    page.wait_for_url("**/pages")
    assert worker.request("GET", f"/api/pages/{published['id']}").status_code == 404
