from urllib.parse import unquote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from swarmlet.apply.layout import (
    format_yaml,
    get_path_stem,
    normalize_text,
    read_directory,
    render_files,
    split_path,
    write_directory,
)
from swarmlet.core.errors import InvalidError
from swarmlet.core.yaml_parser import parse_yaml

TEXTS = st.text() | st.text("0189+-.eE:<# \n\r\t'\"~") | st.sampled_from(["null", "True", "no", "<<", "1e3"])
SCALARS = (
    TEXTS | st.none() | st.booleans() | st.integers(-(2**53), 2**53) | st.floats(allow_nan=False, allow_infinity=False)
)


@given(st.dictionaries(TEXTS, st.recursive(SCALARS, lambda values: st.lists(values) | st.dictionaries(TEXTS, values))))
def test_formatted_yaml_parses_to_the_same_value(value):
    assert parse_yaml(normalize_text(format_yaml(value)).encode()) == value


@given(st.text(min_size=1))
def test_any_name_becomes_one_visible_file_name(name):
    _, file_name = get_path_stem("scripts", name).split("/")
    assert (unquote(file_name), file_name.startswith(".")) == (name, False)


def test_read_directory_ignores_files_that_are_not_resources(tmp_path):
    ignored = [
        "README.md",
        "tests/a.py",
        "scripts/a.d.ts",
        "scripts/README.md",
        "scripts/.a.swp",
        "scripts/__pycache__/a",
    ]
    write_directory(tmp_path, dict.fromkeys([*ignored, "scripts/a.ts", "skills/b/SKILL.md"], ""))
    assert list(read_directory(tmp_path)) == ["scripts/a.ts", "skills/b/SKILL.md"]


def test_write_directory_rejects_a_path_outside_the_directory(tmp_path):
    with pytest.raises(InvalidError) as raised:
        write_directory(tmp_path / "out", {"../a.ts": ""})
    assert (raised.value.code, list(tmp_path.iterdir())) == ("invalid_path", [])


@pytest.mark.parametrize("name", ["a.test", "a.d", "..", "a.b"])
def test_script_is_read_back_under_its_name(tmp_path, name):
    write_directory(tmp_path, render_files({"scripts": {name: {"source": ""}}}))
    assert list(map(split_path, read_directory(tmp_path))) == [("scripts", name, ".ts")]


def test_yaml_scalars_parse_to_json_values():
    text = b"[no, 2024-01-01, 1.10, '1.10', 1234e567, -9999999999999999999]"
    assert parse_yaml(text) == ["no", "2024-01-01", 1.1, "1.10", "1234e567", -1e19]
