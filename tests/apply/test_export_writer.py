import pytest

from swarmlet.apply.export_writer import plan_export
from swarmlet.apply.layout import read_directory, write_directory

MANIFEST = {"extensions/a/manifest.yaml": "name: a\n"}


@pytest.mark.parametrize(
    ("stale_files", "exported_files"),
    [
        ({"extensions/a.yaml": "enabled: true"}, MANIFEST),
        ({"scripts/a.py": "", "scripts/a.yml": "description: Old."}, {"scripts/a.ts": ""}),
        ({"connections/a/openapi.json": "{}"}, {"connections/a.yaml": "kind: mcp\n"}),
        ({"apps/a.json": '{"a": 1}'}, {"apps/a.yaml": "a: true\n"}),
        ({"apps/a.yaml": "a: ["}, {"apps/a.yaml": "a: []\n"}),
    ],
)
def test_export_replaces_each_file_that_would_change_an_exported_resource(tmp_path, stale_files, exported_files):
    write_directory(tmp_path, stale_files)
    plan = plan_export(tmp_path, exported_files)
    plan.write_files(tmp_path)
    assert (plan.replaced_paths, read_directory(tmp_path)) == (list(stale_files), exported_files)


def test_export_keeps_files_with_equal_values_and_unrelated_files(tmp_path):
    existing_files = {
        "config/A.yml": "\ufeff# A comment.\r\nvalue: '1'\r\n",
        "extensions/a/README.md": "Notes.",
        "extensions/a/data.json": "{}",
        "extensions/a/manifest.json": '{"$schema": "s", "name": "a"}',
        "extensions/a.yaml": "# enabled: true\n",
        "scripts/other.ts": "",
    }
    write_directory(tmp_path, existing_files)
    new_file = {"extensions/a/data.yaml": "{}"}
    plan = plan_export(tmp_path, MANIFEST | new_file | {"config/A.yaml": 'value: "1"\n'})
    plan.write_files(tmp_path)
    assert (plan.replaced_paths, read_directory(tmp_path)) == ([], existing_files | new_file)


def test_hidden_file_that_differs_is_reported(tmp_path):
    write_directory(tmp_path, {"extensions/a/.task.md": "Mine."})
    assert plan_export(tmp_path, {"extensions/a/.task.md": "Other."}).replaced_paths == ["extensions/a/.task.md"]
