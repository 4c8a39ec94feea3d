"""Registering, finding and updating repositories."""

import asyncio
import json

import pytest

from swarmlet.swarm.repos import git
from tests.errors import assert_error, assert_names
from tests.harness import create_unique_name
from tests.swarm.changes.support import commit_files, run_git


def send_repo(client, **fields):
    name = create_unique_name("repo")
    return client.request("POST", "/api/repos", {"name": name, "url": f"https://git.invalid/acme/{name}.git", **fields})


@pytest.fixture
def repo(operator):
    return send_repo(operator, guidelines={"prChecks": ["make test"]}).json()


def test_a_new_repository_has_safe_defaults_and_is_listed(operator, worker):
    response = send_repo(operator)
    repo = response.json()
    assert response.status_code == 201
    expected = {"defaultBranch": "main", "autoClone": True, "hooks": {"enabled": False}, "guidelines": None}
    assert repo | expected == repo
    assert worker.call_tool("get-repos", name=repo["name"])["repos"] == [repo]
    rows = worker.request_json(
        "POST", "/api/db-query", {"sql": f"SELECT name FROM swarm_repos WHERE id = '{repo['id']}'"}
    )
    assert rows["rows"] == [[repo["name"]]]


@pytest.mark.parametrize(
    "template",
    ["{}", "acme/{}", "https://git.invalid/ACME/{}/", "git@git.invalid:acme/{}.git", "ssh://git.invalid/acme/{}"],
)
def test_a_repository_is_found_by_its_name_or_any_form_of_its_url(repo, operator, template):
    page = operator.request("GET", "/api/changes", params={"repo": template.format(repo["name"])})
    assert page.json() == {"changes": [], "total": 0}


def test_a_duplicate_name_or_url_is_a_conflict(repo, operator):
    assert_error(send_repo(operator, name=repo["name"]).json(), "repo_exists", "name")
    assert_error(send_repo(operator, url=f"git@git.invalid:acme/{repo['name']}").json(), "repo_exists", "url")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("url", url) for url in ("--upload-pack=x", "ext::sh -c x", "ssh://-oProxyCommand=x/a", "-o@git.invalid:a")],
        *[("url", url) for url in ("git.invalid:-a", "relative/path", "https://me:pw@git.invalid/a", "/a\nb", "")],
        *[("defaultBranch", branch) for branch in ("--force", "a:b", "a..b", "a b", "*", "a.lock", "HEAD")],
    ],
)
def test_a_value_that_git_could_misread_is_rejected(operator, name, value):
    assert_error(send_repo(operator, **{name: value}).json(), "invalid_arguments", name)


def test_a_worker_cannot_change_what_a_merge_requires(repo, worker):
    for name, fields in {
        "prChecks": {"guidelines": None},
        "allowMerge": {"guidelines": {"allowMerge": True}},
        "defaultBranch": {"defaultBranch": "other"},
        "url": {"url": "https://git.invalid/other"},
    }.items():
        assert_error(worker.call_tool_expecting_error("update-repo", id=repo["id"], **fields), "forbidden", name)
    updated = worker.call_tool("update-repo", id=repo["id"], guidelines={"review": ["Check names"]})["repo"]
    assert updated["guidelines"] == repo["guidelines"] | {"review": ["Check names"]}


def test_only_the_operator_registers_a_path_on_the_server(repo, lead, worker):
    assert_error(send_repo(lead, url="/srv/git/app.git").json(), "forbidden", "url")
    assert (send_repo(lead).status_code, send_repo(worker).status_code) == (201, 403)


@pytest.mark.parametrize("url", ["https://other.invalid/a", "git@other.invalid:/srv/a", "https://git.invalid:8443/a"])
def test_a_lead_cannot_name_a_host_that_no_repository_uses(repo, lead, url):
    assert_error(send_repo(lead, url=url).json(), "forbidden", "url", ".invalid")
    assert_error(lead.call_tool_expecting_error("update-repo", id=repo["id"], url=url), "forbidden", "url")


def test_a_git_error_omits_the_credentials_of_a_url(tmp_path):
    with pytest.raises(git.GitError) as raised:
        asyncio.run(git.run_git(tmp_path, "help", "--https://made-up-token@git.invalid/a"))
    assert ("made-up-token" in raised.value.message, "https://git.invalid/a" in raised.value.message) == (False, True)


def test_repo_add_warns_if_it_cannot_read_the_repository(server, tmp_path):
    result = server.run_command("repo", "add", str(tmp_path / create_unique_name("missing")))
    assert (result.returncode, "`main`" in result.stderr) == (0, True)


def test_a_field_without_effect_is_named_in_a_warning(operator):
    assert_names(
        send_repo(operator, clonePath="/work/app", autoClone=False).json()["warning"], "clonePath", "autoClone"
    )


def test_repo_add_derives_the_name_and_the_default_branch(server, tmp_path):
    path = tmp_path / f"{create_unique_name('app')}.git"
    run_git(tmp_path, "init", "--quiet", "--initial-branch=trunk", path)
    commit_files(path, {"a.txt": "a\n"}, "Start")
    result = server.run_command("repo", "add", str(path), "--check", "make test", "--allow-merge", "--json")
    repo = json.loads(result.stdout)
    assert (repo["name"], repo["defaultBranch"], repo["guidelines"]["prChecks"]) == (path.stem, "trunk", ["make test"])
    assert_names(repo["warning"], path)
    assert server.run_command("repo", "update", path.stem, "--no-allow-merge").returncode == 0
    assert f"{path.stem} trunk no make test" in " ".join(server.run_command("repo", "list").stdout.split())
    assert server.run_command("repo", "remove", path.stem).returncode == 0
    assert_error(server.operator.request("GET", f"/api/repos/{repo['id']}").json(), "unknown_repo", repo["id"])
