from types import SimpleNamespace

import pytest

from swarmlet import Client
from swarmlet.apply.layout import read_directory
from swarmlet.surfaces.importer.data_copy import join_chunks
from tests.connections.mock_http_server import MockResponse
from tests.harness import Server
from tests.surfaces.importer import mock_agent_swarm as mock

pytestmark = pytest.mark.slow


def run_import(server, source, directory, *options, key=mock.API_KEY):
    return server.run_command("import", "agent-swarm", source.url, str(directory), "--key", key, *options)


@pytest.fixture(scope="module")
def imported(tmp_path_factory):
    parent = tmp_path_factory.mktemp("import")
    directory = parent / "a" / "b" / "swarm"
    with mock.MockAgentSwarm() as source, Server(tmp_path_factory.mktemp("data")) as server:
        process = run_import(server, source, directory, "--secrets", "--kv", "--memories")
        assert process.returncode == 0, process.stderr
        sections = dict(part.split("\n", 1) for part in (directory / "IMPORT.md").read_text().split("\n## ")[1:])
        with Client(server.url, server.operator.token) as operator:
            yield SimpleNamespace(
                parent=parent,
                directory=directory,
                source=source,
                server=server,
                operator=operator,
                process=process,
                sections=sections,
            )


def test_directory_applies_and_its_script_reads_the_copied_data(imported):
    changes = imported.operator.apply_resources(files=read_directory(imported.directory))["changes"]
    assert {f"{change['kind']}/{change['name']}" for change in changes} >= {
        *("scripts/digest", "workflows/child", "workflows/release", "schedules/nightly", "schedules/standup"),
        *("extensions/audit", "skills/style", "connections/billing", "apps/bug-list", "budgets/Coder"),
        *("bindings/BILLING_TOKEN", "bindings/BILLING_TOKEN~2", "config/TEAM_NAME"),
    }
    assert imported.operator.script_run(name="digest")["result"] == 3
    task_node = imported.operator.get_workflow(id="release")["definition"]["nodes"][0]
    assert task_node["config"]["agentId"] == mock.CODER_ID


@pytest.mark.parametrize(
    ("stem", "expected_cause"),
    [
        ("scripts/uses-chat", "`message_post`"),
        ("scripts/mistyped", "mistyped.ts:2"),
        ("scripts/swarm-update-check", "version"),
        ("scripts/pasted", "[REDACTED:"),
        ("schedules/literal", "[REDACTED:"),
        ("workflows/issue", "vcs"),
        ("schedules/dependant", "issue"),
        ("repositories/shop", "`url`"),
        (f"private/{mock.CODER_ID}/scripts/mine", "Coder"),
    ],
)
def test_resource_that_needs_an_edit_is_written_apart_with_its_cause(imported, stem, expected_cause):
    causes = imported.sections["Needs an edit"].partition(f"- `needs-edit/{stem}`\n")[2].partition("\n- ")[0]
    assert expected_cause in causes
    assert list(imported.directory.glob(f"needs-edit/{stem}.*"))
    assert not list(imported.directory.glob(f"{stem}.*"))


def test_report_names_each_skipped_item(imported):
    names = [
        *("scripts/delegate", f"scripts/{'n' * 300}", "skills/boards", "schedules/once", "extensions/traversal"),
        *("config/STYLE", "config/telemetry_org_id", "kv/worker-credential", "KV entries/team/leak"),
    ]
    assert [name for name in names if f"`{name}`" not in imported.sections["Skipped"]] == []


def test_no_secret_is_written_and_no_file_is_outside_the_directory(imported):
    paths = [path for path in imported.parent.rglob("*") if path.is_file()]
    assert [path for path in paths if "canary" in path.read_text() or imported.directory not in path.parents] == []
    assert "canary" not in imported.process.stdout + imported.process.stderr


def test_source_receives_only_reads(imported):
    posted_paths = {request.path for request in imported.source.requests if request.method != "GET"}
    assert posted_paths == {"/api/db-query", "/api/memory/list"}


def test_secrets_are_copied_under_the_keys_that_the_files_name(imported):
    entries = imported.operator.list_config(includeSecrets=True)["configs"]
    secrets = {entry["key"]: entry["value"] for entry in entries if entry["isSecret"]}
    assert secrets.keys() == {"BILLING_TOKEN", "DB_PASSWORD", "RELEASE_WEBHOOK_SECRET", "AUDIT_API_TOKEN"}
    assert secrets["RELEASE_WEBHOOK_SECRET"] == mock.WEBHOOK_SECRET


def test_kv_entries_keep_their_type_expiry_and_owner(imported):
    assert imported.operator.kv_list(namespace="bulk")["total"] == mock.BULK_ENTRY_COUNT
    entries = {entry["key"]: entry for entry in imported.operator.kv_list(namespace="team")["entries"]}
    assert (entries.keys(), entries["count"]["valueType"]) == ({"count", "lease"}, "integer")
    assert entries["lease"]["expiresAt"] == pytest.approx(2_000_000_000_000, abs=60_000)
    with Client(imported.server.url, imported.server.operator.token, agent_id=mock.CODER_ID) as coder:
        assert coder.kv_get(key="a/b")["value"] == [1]


def test_memories_are_whole_and_a_second_import_adds_none(imported, tmp_path):
    assert run_import(imported.server, imported.source, tmp_path, "--memories").returncode == 0
    memories = imported.operator.list_memories()["memories"]
    assert sorted((memory["key"], memory["scope"], memory["agentId"], memory["content"]) for memory in memories) == [
        ("agent/manual/long-1-0", "agent", mock.CODER_ID, f"{mock.LONG_MEMORY[:2000]}\n{mock.LONG_MEMORY[2000:]}"),
        ("agent/manual/long-2-0", "agent", mock.CODER_ID, "Later.\n\nEnd."),
        ("deploy", "swarm", mock.CODER_ID, "Deploy.\n\nUse the VPN."),
    ]


@pytest.mark.parametrize(
    ("chunks", "expected"),
    [
        (["# A\n\nfirst", "# B\n\nsecond"], "# A\n\nfirst\n\n# B\n\nsecond"),
        (["# A\n\n" + "x" * 150, "# A\n\n" + "x" * 100 + "y"], "# A\n\n" + "x" * 150 + "\ny"),
    ],
)
def test_join_chunks_removes_only_the_overlap(chunks, expected):
    assert join_chunks(chunks) == expected


def test_wrong_key_or_used_directory_writes_nothing(imported, tmp_path):
    process = run_import(imported.server, imported.source, tmp_path, key="wrong")
    assert (process.returncode, "--key" in process.stderr, list(tmp_path.iterdir())) == (1, True, [])
    process = run_import(imported.server, imported.source, imported.directory)
    assert (process.returncode, str(imported.directory) in process.stderr) == (1, True)


def test_copy_is_refused_if_the_target_is_agent_swarm(imported, tmp_path):
    with mock.MockAgentSwarm() as source:
        source.set_responses("/api/approvals", MockResponse({"error": "Not found"}, 404))
        process = run_import(imported.server, source, tmp_path, "--kv", "--url", source.url)
        assert (process.returncode, [request.method for request in source.requests]) == (1, ["GET"])
