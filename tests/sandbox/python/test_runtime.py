"""What the Python runtime adds to CPython: exceptions, argument models, files and additional packages."""

import pytest

from swarmlet.core.errors import StartupError
from swarmlet.sandbox.python.packages import resolve_packages
from tests.durable.support import get_counter
from tests.harness import Server, create_unique_name
from tests.scripts.languages.support import build_python_script

pytestmark = pytest.mark.slow

MODEL = """
from datetime import date
from pydantic import BaseModel, Field

class Line(BaseModel):
    count: int = Field(gt=0)

class Order(BaseModel):
    due: date
    lines: list[Line] = []

async def main(args: Order, ctx) -> Order:
    assert isinstance(args.due, date)
    return args
"""


@pytest.fixture(scope="module")
def agent(server):
    return server.add_agent()


def run_source(agent, source, **options):
    return agent.request_json("POST", "/api/scripts/run", {"source": source, "language": "python", **options})


def get_result(agent, body, prelude="", **options):
    envelope = run_source(agent, build_python_script(body, prelude), **options)
    assert envelope["exitCode"] == 0, envelope["message"]
    return envelope["result"]


def test_a_generator_makes_only_the_writes_that_are_consumed(agent):
    get_result(
        agent, "any(ctx.swarm.kv_incr(**args) for _ in range(3))", args={"key": (key := create_unique_name("key"))}
    )
    assert get_counter(agent, key) == 1


@pytest.mark.parametrize(
    ("call", "class_name", "code"),
    [
        ("ctx.swarm.kv_get(key='absent')", "NotFoundError", "not_found"),
        ("ctx.swarm.task_get(taskId='absent')", "NotFoundError", "unknown_task"),
        ("ctx.swarm.kv_set(value=1)", "InvalidArgumentsError", "invalid_arguments"),
        ("ctx.fs.readFile('/afs/absent')", "FileError", "ENOENT"),
    ],
)
def test_a_rejected_call_raises_a_typed_runtime_error(agent, call, class_name, code):
    body = f"try: await {call}\nexcept {class_name} as error: return [error.code, isinstance(error, RuntimeError)]"
    assert get_result(agent, body, f"from swarm_sdk import {class_name}\n") == [code, True]


@pytest.mark.parametrize(
    "body",
    [
        "asyncio.create_task(ctx.swarm.kv_set(value=1))",
        "asyncio.gather(ctx.swarm.kv_set(value=1))",
        "asyncio.gather(ctx.swarm.kv_set(value=1))\nawait asyncio.sleep(0.5)",
        "async def write(): await ctx.swarm.kv_set(value=1)\nasyncio.create_task(write())\nawait asyncio.sleep(0.5)",
    ],
)
def test_a_rejected_call_in_a_task_that_nothing_awaits_fails_the_run(agent, body):
    error = run_source(agent, build_python_script(body, "import asyncio\n"))["runtimeError"]
    assert (error["message"].partition(":")[0], error["userScriptLine"]) == ("invalid_arguments", 3)


def test_a_read_follows_the_earlier_writes_that_were_not_awaited(agent):
    body = """
        for _ in range(20):  # No asyncio here.
            ctx.swarm.kv_incr(**args)
        return (await ctx.swarm.kv_get(**args))["value"]"""
    assert get_result(agent, body, args={"key": create_unique_name("key")}) == 20


def test_a_call_without_await_is_made_although_the_script_then_hangs(agent):
    source, key = build_python_script("ctx.swarm.kv_incr(**args)\nwhile True: pass"), create_unique_name("key")
    assert run_source(agent, source, args={"key": key}, timeoutMs=1000)["error"] == "timeout"
    assert get_counter(agent, key) == 1


def test_a_script_that_looks_for_a_file_when_it_is_loaded_can_be_saved(agent):
    source = build_python_script("return HAS_DRIVE", "import os\nHAS_DRIVE = os.path.isdir('/afs')\n")
    agent.call_tool("script-upsert", name=(name := create_unique_name("script")), source=source, language="python")
    assert agent.call_tool("script-run", name=name)["data"]["result"] is True


def test_a_synchronous_entry_may_call_asyncio_run(agent):
    source = "import asyncio\ndef main(args, ctx):\n    return asyncio.run(ctx.swarm.kv_getOrNull(key='absent')) or 1"
    assert run_source(agent, source)["result"] == 1


def test_a_command_line_block_is_skipped(agent):
    assert (
        run_source(agent, build_python_script("return 1") + "if __name__ == '__main__':\n    raise SystemExit(1)")[
            "result"
        ]
        == 1
    )


def test_a_traceback_has_only_the_frames_of_the_script(agent):
    body = """
        try:
            await ctx.swarm.kv_get(key="absent")
        except RuntimeError as error:
            traceback.print_exc()
            raise ValueError("é") from error"""
    envelope = run_source(agent, build_python_script(body, "import traceback\n"))
    assert envelope["stderr"].count('File "') == envelope["stderr"].count('File "user-script.py"') == 1
    assert envelope["runtimeError"]["stack"] == "ValueError: é\n    at main (user-script.py:7:9)"
    assert "RuntimeError: not_found" in envelope["message"]


def test_a_pydantic_model_validates_args_and_is_published(agent):
    args = {"due": "2027-01-02", "lines": [{"count": 2}]}
    assert run_source(agent, MODEL, args=args)["result"] == args
    error = run_source(agent, MODEL, args={"due": "2027-01-02", "lines": [{"count": 0}]})["runtimeError"]
    assert (error["name"], "\nlines.0.count: " in error["message"]) == ("ArgsError", True)
    agent.call_tool("script-upsert", name=(name := create_unique_name("order")), source=MODEL, language="python")
    schema = agent.call_tool("script-query-types", name=name)["data"]["argsJsonSchema"]
    assert (schema["required"], schema["$defs"]["Line"]["properties"]["count"]["exclusiveMinimum"]) == (["due"], 0)


def test_a_dataclass_field_may_have_any_type_that_pydantic_validates(agent):
    source = """
from __future__ import annotations
import dataclasses, datetime, enum

class Speed(enum.Enum):
    FAST = "fast"

@dataclasses.dataclass
class Args:
    speed: Speed
    due: datetime.date | None = None

def main(args: Args):
    return [args.speed.name, args.due.year, args]
"""
    args = {"speed": "fast", "due": "2027-01-02"}
    assert run_source(agent, source, args=args)["result"] == ["FAST", 2027, args]
    assert "\nspeed: " in run_source(agent, source, args={"speed": "warp"})["runtimeError"]["message"]


def test_open_shares_its_files_with_ctx_fs_and_the_shell(agent):
    body = """
        Path(args["path"]).write_text("b\\na\\n")
        await ctx.sh(f"sort {args['path']} > /tmp/sorted")
        return [await ctx.fs.readFile(f"/afs/{args['path']}"), open("/tmp/sorted").read()]"""
    result = get_result(agent, body, "from pathlib import Path\n", args={"path": create_unique_name("file")})
    assert result == ["b\na\n", "a\nb\n"]


@pytest.mark.parametrize(
    ("statements", "expected_files"),
    [
        ("with open('a', 'a') as file: file.write(str(file.tell()))", {"a": "1233"}),
        ("with open('a', 'a', encoding='utf-8-sig') as file: file.write('4')", {"a": "1234"}),
        ("with open('a', 'a') as file: file.write('45'); file.truncate(4); file.write('6')", {"a": "12346"}),
        ("with open('a', 'a') as file: os.rename('a', 'b'); file.write('4')", {"b": "1234"}),
        ("with open('a', 'a') as file: os.remove('a'); file.write('4')", {}),
        ("with tempfile.TemporaryFile(dir='.') as file: file.write(b'4')", {"a": "123"}),
        ("os.truncate('a', 4)", {"a": "123\0"}),
    ],
)
def test_file_operations_leave_the_files_that_posix_leaves(agent, statements, expected_files):
    body = f"""
        os.chdir(tempfile.mkdtemp())
        Path("a").write_text("123")
        {statements}
        return {{name: Path(name).read_text() for name in os.listdir()}}"""
    assert get_result(agent, body, "import os, tempfile\nfrom pathlib import Path\n") == expected_files


def test_sqlite_sorts_more_rows_than_its_cache_holds(agent):
    body = """
        connection = sqlite3.connect(":memory:")
        connection.execute("CREATE TABLE lines(text)")
        connection.executemany("INSERT INTO lines VALUES (?)", [(f"{index:1000}",) for index in range(5000)])
        return len(connection.execute("SELECT text FROM lines ORDER BY text DESC").fetchall())"""
    assert get_result(agent, body, "import sqlite3\n") == 5000


def test_a_file_that_is_never_closed_is_saved_as_one_effect(agent):
    path = f"/afs/{create_unique_name('file')}"
    body = f"global file\nfile = open({path!r}, 'w')\nfile.write('a')\nfile.write('b')\nraise ValueError"
    envelope = run_source(agent, build_python_script(body))
    assert [effect["status"] for effect in envelope["effects"]] == ["done"]
    assert agent.request_json("GET", "/api/files/content", params={"path": path})["text"] == "ab"


def test_a_rejected_write_of_a_dropped_file_fails_the_run(agent):
    assert run_source(agent, build_python_script("open('/afs', 'w').write('a')"))["runtimeError"]["message"].startswith(
        "EISDIR"
    )


def test_a_dry_run_reads_the_file_that_it_wrote_and_saves_nothing(agent):
    path = f"/afs/{create_unique_name('file')}"
    assert get_result(agent, f"open({path!r}, 'w').write('a')\nreturn open({path!r}).read()", dryRun=True) == "a"
    assert agent.request("GET", "/api/files/content", params={"path": path}).status_code == 404


def test_open_masks_a_secret_and_cannot_overwrite_it_with_its_mask(agent):
    key, secret, path = (
        create_unique_name("KEY").replace("-", "_").upper(),
        create_unique_name("made-up-secret"),
        f"/afs/{create_unique_name('file')}",
    )
    get_result(agent, "open(args['path'], 'w').write(args['secret'])", args={"path": path, "secret": secret})
    agent.server.operator.call_tool("set-config", key=key, value=secret, isSecret=True)
    body = """
        text = open(args["path"]).read()
        try:
            with open(args["path"], "w") as file:
                file.write(text + "!")
        except PermissionError:
            return [text.startswith("[REDACTED:"), open(args["path"]).read() == text]"""
    assert get_result(agent, body, args={"path": path}) == [True, True]


@pytest.mark.parametrize(
    ("statement", "alternative"),
    [
        ("subprocess.run(['true'])", "ctx.sh"),
        ("os.system('true')", "ctx.sh"),
        ("await asyncio.create_subprocess_exec('true')", "ctx.sh"),
        ("socket.socket()", "ctx.stdlib.fetch"),
        ("urllib.request.urlopen(ctx.stdlib.Redacted.value(ctx.swarm.config.mcpBaseUrl))", "ctx.stdlib.fetch"),
    ],
)
def test_a_function_that_needs_the_host_names_its_alternative(agent, statement, alternative):
    envelope = run_source(
        agent, build_python_script(statement, "import asyncio, os, socket, subprocess, urllib.request\n")
    )
    assert alternative in envelope["runtimeError"]["message"]


@pytest.mark.parametrize("module", ["numpy", "orjson"])
def test_a_package_of_the_server_cannot_be_imported(agent, module):
    assert run_source(agent, build_python_script(f"import {module}"))["error"] == "import_violation"


def test_a_package_that_the_operator_lists_can_be_imported_and_saved(tmp_path):
    source = build_python_script("return [int(numpy.arange(5).sum()), numpy.random.rand()]", "import numpy\n")
    with Server(tmp_path, python_packages="numpy") as server:
        agent = server.add_agent()
        agent.call_tool("script-upsert", name="sum", source=source, language="python")
        first, second = (agent.call_tool("script-run", name="sum")["data"]["result"] for _ in range(2))
    assert first[0] == second[0] == 10
    assert first[1] != second[1]


def test_a_listed_package_that_is_not_installed_is_a_startup_error():
    with pytest.raises(StartupError, match="absent-package"):
        resolve_packages("numpy, absent-package")
