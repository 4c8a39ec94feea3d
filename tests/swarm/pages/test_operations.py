"""Publishing, versioning and viewing pages."""

import httpx2
import pytest

from tests.errors import assert_error
from tests.harness import create_unique_name

HTML = "<!doctype html><h1>Résumé 😀</h1>\r\n"


@pytest.fixture(scope="module")
def server(each_server):
    return each_server


def publish_page(agent, **fields):
    return agent.call_tool(
        "create_page", **{"title": "Weekly report", "body": HTML, "contentType": "text/html"} | fields
    )


def view_page(page, suffix="", **options):
    return httpx2.get(page["api_url"] + suffix, trust_env=False, **options)


def test_publishing_a_slug_again_adds_a_version_and_keeps_the_old_one(worker, other):
    first, second = publish_page(worker), publish_page(worker, body="<p>new</p>", description="Second")
    assert (second["id"], first["version"], second["version"]) == (first["id"], 1, 2)
    assert publish_page(worker, body="<p>new</p>", description="Second")["version"] == 2
    assert publish_page(other)["id"] != first["id"]
    path = f"/api/pages/{first['id']}"
    page = other.request_json("GET", path)
    assert (page["slug"], page["body"], page["app_url"]) == ("weekly-report", "<p>new</p>", first["app_url"])
    assert [entry["version"] for entry in worker.request_json("GET", f"{path}/versions")["versions"]] == [2, 1]
    assert worker.request_json("GET", f"{path}/versions/1")["body"] == HTML
    assert other.request("GET", f"{path}/versions/1").status_code == 403


def test_rest_rejects_an_existing_slug_and_put_changes_only_the_given_fields(worker):
    fields = {"title": "A", "body": HTML, "contentType": "text/html", "authMode": "public", "description": "d"}
    page = worker.request_json("POST", "/api/pages", fields)
    assert worker.request("POST", "/api/pages", fields).status_code == 409
    path = f"/api/pages/{page['id']}"
    assert worker.request_json("PUT", path, {"title": "B", "description": None})["version"] == 2
    stored = worker.request_json("GET", path)
    assert (stored["title"], stored["slug"], stored["authMode"], stored["body"]) == ("B", "a", "public", HTML)
    assert "description" not in stored
    publish_page(worker, slug="taken")
    assert worker.request("PUT", path, {"slug": "taken"}).status_code == 409


def test_only_the_owner_or_a_lead_changes_or_deletes_a_page(worker, other, lead):
    page = publish_page(worker, authMode="public")
    assert other.request("PUT", f"/api/pages/{page['id']}", {"body": "x"}).status_code == 403
    assert_error(other.call_tool_expecting_error("delete-page", pageId=page["id"]), "forbidden")
    assert_error(other.call_tool_expecting_error("delete-page", slug="weekly-report"), "not_found")
    assert lead.request("DELETE", f"/api/pages/{page['id']}").status_code == 204
    assert view_page(page).status_code == 404
    publish_page(worker)
    worker.call_tool("delete-page", slug="weekly-report")
    assert worker.request_json("GET", "/api/pages", params={"agentId": worker.id})["total"] == 0


@pytest.mark.parametrize("content_type", ["text/html", "image/svg+xml"])
def test_public_page_is_served_unchanged_in_an_opaque_origin_and_counts_views(worker, content_type):
    page = publish_page(worker, authMode="public", contentType=content_type)
    response = view_page(page)
    assert (response.content, response.headers["content-type"]) == (HTML.encode(), f"{content_type}; charset=utf-8")
    policy = response.headers["content-security-policy"]
    assert policy.startswith("sandbox ")
    assert "allow-same-origin" not in policy
    assert view_page(page, ".json").json()["body"] == HTML
    assert worker.request_json("GET", f"/api/pages/{page['id']}")["viewCount"] == 2


def test_authed_page_requires_a_token_or_its_own_session(worker, other):
    page, second_page = publish_page(worker), publish_page(worker, slug="second")
    assert [view_page(page, suffix).status_code for suffix in ("", ".json")] == [401, 401]
    assert view_page(page, headers={"Accept": "text/html"}).headers["location"] == f"/pages/{page['id']}"
    assert view_page(page, headers={"Authorization": f"Bearer {other.token}"}).text == HTML
    cookie = other.request("POST", f"/api/pages/{page['id']}/launch").headers["set-cookie"].partition(";")[0]
    assert view_page(page, ".json", headers={"Cookie": cookie}).json()["body"] == HTML
    assert view_page(page, headers={"Cookie": cookie.replace("=1", "=2")}).status_code == 401
    assert view_page(second_page, headers={"Cookie": cookie.replace(page["id"], second_page["id"])}).status_code == 401


def test_password_page_requires_its_password_on_every_route(worker, other):
    page = publish_page(worker, authMode="password", password="pässword: 1")
    assert view_page(page).headers["www-authenticate"].startswith("Basic")
    assert view_page(page, ".json", params={"key": "wrong"}).status_code == 401
    assert view_page(page, headers={"Authorization": "Basic a"}).status_code == 401
    assert view_page(page, params={"key": "pässword: 1"}).text == HTML
    assert view_page(page, auth=("", "pässword: 1")).text == HTML
    assert other.request("GET", f"/api/pages/{page['id']}").status_code == 403
    assert other.request("POST", f"/api/pages/{page['id']}/launch").status_code == 400
    publish_page(worker)
    assert view_page(page, params={"key": "pässword: 1"}).status_code == 401


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"authMode": "password"}, "invalid_arguments"),
        ({"authMode": "public", "password": "p"}, "invalid_arguments"),
        ({"contentType": "application/json"}, "invalid_json"),
        ({"body": "é" * (3 << 20)}, "too_large"),
    ],
)
def test_invalid_page_is_rejected(worker, fields, code):
    response = worker.request("POST", "/api/pages", {"title": "t", "body": HTML, "contentType": "text/html"} | fields)
    assert response.json()["code"] == code


def test_list_filters_by_text_and_key_and_pages(worker):
    prefix = f"shared/{create_unique_name('k')}/"
    for title in ("100% done", "100 done", "Other"):
        publish_page(worker, title=title, slug=title, key=prefix + title)

    def list_titles(**query):
        result = worker.request_json("GET", "/api/pages", params={"keyPrefix": prefix, **query})
        return sorted(page["title"] for page in result["pages"]), result["total"]

    assert list_titles(q="0% DONE") == (["100% done"], 1)
    assert list_titles(key=f"{prefix}Other") == (["Other"], 1)
    assert list_titles(offset=3) == ([], 3)


def test_script_publishes_with_a_warning_for_theme_and_a_dry_run_stores_nothing(worker):
    fields = "{ title: 'T', body: 'b', contentType: 'text/html', designVersion: 1 }"
    body = f"return (await ctx.swarm.page_create({fields})).data"
    worker.evaluate_script(body, dryRun=True)
    assert worker.request_json("GET", "/api/pages", params={"agentId": worker.id})["total"] == 0
    page = worker.evaluate_script(body)
    assert "designVersion" in page["warning"]
    assert worker.call_tool("db-query", sql="SELECT slug FROM pages WHERE id = ?", params=[page["id"]])["rows"] == [
        ["t"]
    ]


def test_secret_in_a_body_is_masked(operator, worker):
    key, secret = create_unique_name("PAGE_TOKEN").upper().replace("-", "_"), create_unique_name("secret-value")
    operator.request_json("PUT", "/api/config", {"scope": "global", "key": key, "value": secret, "isSecret": True})
    assert (
        view_page(publish_page(worker, authMode="public", body=f"<p>{secret}</p>")).text
        == f"<p>[REDACTED:config:{key}]</p>"
    )
