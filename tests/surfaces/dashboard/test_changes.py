"""The list of changes and the review page."""

from playwright.sync_api import expect

from tests.errors import assert_names
from tests.surfaces.dashboard.support import DashboardClient, click_button
from tests.swarm.changes.support import Remote


def test_line_comments_reach_the_author_and_the_revision_is_approved(page, server, worker, operator, tmp_path):
    with Remote(server, tmp_path, {"a:b.txt": "one\ntwo\n"}) as remote:
        first = remote.make_change(worker, {"a:b.txt": "one\n<b>2</b>\n"}, f"Number {remote.name}")
        page.goto("/changes")
        page.locator("#awaiting").get_by_role("link", name=f"Number {remote.name}").click()
        expect(page.locator(".diff .added")).to_contain_text("<b>2</b>")
        for side in ("new", "old"):
            page.get_by_label(f"Comment on {side} line 2").click()
            page.keyboard.insert_text(f"About the {side} line")
        click_button(page, "Request changes")
        expect(page.locator(".diff .comment")).to_have_text(["About the old line", "About the new line"])
        revision_id = first.get_diff()["taskId"]
        assert_names(operator.request_json("GET", f"/api/tasks/{revision_id}")["task"], "a:b.txt:2\nAbout the new line")

        second = remote.open_checkout(worker, revision_id)
        second.commit_files({"a:b.txt": "one\nTWO\n"})
        second.complete_task()
        expect(page.locator(".diff .added")).to_contain_text("TWO")
        click_button(page, "Approve")
        expect(page.locator("h1 .badge")).to_have_text("Merged")
        assert remote.read_file("a:b.txt") == "one\nTWO"


def test_a_long_diff_has_pages_and_shows_mode_changes_and_direction_overrides(server, worker, tmp_path):
    with Remote(server, tmp_path) as remote, DashboardClient(server) as client:
        checkout = remote.start_task(worker)
        (checkout.path / "README.md").chmod(0o755)
        checkout.commit_files({"large.txt": f"{'x' * 999}\n" * 500, "text.py": "a\u202eb\n"})
        checkout.complete_task()
        client.sign_in()
        pages = [client.read(f"/changes/{checkout.task_id}?file={number}") for number in (1, 2, 3)]
        assert "new mode 100755" in pages[0]
        assert ["truncated" in text for text in pages] == [False, True, False]
        assert "a&lt;U+202E&gt;b" in pages[2]
        assert client.read(f"/changes/{checkout.task_id}/patch") == checkout.get_diff()["patch"]
        assert f"/changes/{checkout.task_id}" in client.read(f"/tasks/{checkout.task_id}")
