"""`ctx.sh` gives the output of bash with the GNU tools and jq, or fails and names what it does not support."""

import os
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

LINES = Path(__file__).with_name("everyday_commands.txt").read_text().splitlines()
COMMANDS = [line for line in LINES if line and not line.startswith("#")]
FILES = {
    "fruit.txt": "banana\napple\ncherry\napple\n",
    "numbers.txt": "10\n9\n100\n-2\n",
    "people.csv": "name,age,city\nAda,36,Oslo\nBo,7,Lima\nCy,101,Oslo\n",
    "app.log": (
        "2027-03-01 10:00:01 INFO started\n2027-03-01 10:00:02 WARN slow query took 1200ms\n"
        "2027-03-02 11:30:00 ERROR failed after 30ms\n2027-03-02 11:31:00 INFO stopped\n"
    ),
    "data.json": (
        '{"owner": {"name": "A & B\'s", "mail": "ab@example.com", "active": true}, "items": ['
        '{"id": 1, "name": "Apple", "kind": "fruit", "price": 1.5, "tags": ["red", "sweet"]},'
        '{"id": 2, "name": "Leek, raw", "kind": "vegetable", "price": 4},'
        '{"id": 3, "name": "Pear", "kind": "fruit", "price": 2.25, "tags": ["sweet"]}]}\n'
    ),
    "events.jsonl": '{"n": 1}\n{"n": 2}\n{"n": 3}\n',
    "config.yaml": "server:\n  port: 8080\n  hosts: [a, b]\n",
    "src/main.py": "import util\n# TODO: parse\n",
    "src/README": "Sources\n",
    "src/lib/util.py": "import os\n",
}
RUN_ALL = """const results = [];
    for (const [index, command] of args.commands.entries()) {
      const cwd = `/tmp/${index}`;
      for (const [path, text] of Object.entries(args.files)) await ctx.fs.writeFile(`${cwd}/${path}`, text);
      results.push(await ctx.sh(command, { cwd }));
    }
    return results;"""
UNSUPPORTED_FEATURES = {
    "seq 9007199254740993 9007199254740995": "9007199254740993",
    "trap 'echo cleanup' EXIT; echo work": "trap",
    "awk '{ values[NR] = $1 } END { print asort(values) }' numbers.txt": "asort",
    """awk '{ system("echo " $1) }' fruit.txt""": "system",
    "echo héllo | wc -m; echo héllo | wc -c; wc -L < fruit.txt": "-L",
    "seq -f '%03g' 2": "-f",
    "seq -f '%03g' 2 2>/dev/null | cat": "-f",
    "realpath --relative-to=src src/lib/util.py": "realpath",
    "cmp fruit.txt fruit.txt; echo $?": "cmp",
}


@pytest.fixture
def run_in_bash(tmp_path):
    """A function that returns a command's output in the real bash, and whether it succeeded."""
    if sys.platform != "linux" or not (shutil.which("gawk") and shutil.which("jq")):
        assert not os.environ.get("REQUIRE_GNU_TOOLS"), "gawk and jq are required, and not installed"
        pytest.skip("needs the GNU tools, gawk and jq")
    (tmp_path / "awk").symlink_to(shutil.which("gawk"))
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "LC_ALL": "C.UTF-8", "TZ": "UTC", "TMPDIR": tmp_path}

    def run_command(command):
        directory = Path(tempfile.mkdtemp(dir=tmp_path))
        for name, text in FILES.items():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_text(text)
        process = subprocess.run(
            ["bash", "-c", command], cwd=directory, env=environment, input=b"", capture_output=True
        )
        return process.stdout.decode(), process.returncode == 0

    return run_command


def run_in_sandbox(agent, commands):
    results = agent.evaluate_script(RUN_ALL, {"commands": commands, "files": FILES}, timeoutMs=120_000)
    return dict(zip(commands, results, strict=True))


def assert_same_as_bash(results, run_in_bash):
    actual = {command: (result["stdout"], result["exitCode"] == 0) for command, result in results.items()}
    assert actual == {command: run_in_bash(command) for command in results}


def test_everyday_commands_match_bash_or_name_what_is_unsupported(worker, run_in_bash):
    results = run_in_sandbox(worker, COMMANDS)
    for command, feature in UNSUPPORTED_FEATURES.items():
        result = results.pop(command)
        assert (result["exitCode"] != 0, feature in result["stderr"]) == (True, True), result
    assert len(results) >= 150
    assert_same_as_bash(results, run_in_bash)


def generate_expression(generator, operands, templates, depth=3):
    if depth == 0 or generator.random() < 0.2:
        return generator.choice(operands)
    parts = [generate_expression(generator, operands, templates, depth - 1) for _ in range(3)]
    return generator.choice(templates).format(*parts)


def test_random_arithmetic_patterns_and_awk_expressions_match_bash(worker, run_in_bash):
    generator = random.Random(1)

    def generate_script(command, operands, templates):
        return "\n".join(command.replace("@", generate_expression(generator, operands, templates)) for _ in range(60))

    common = [
        "{} + {}",
        "{} - {}",
        "{} * {}",
        "({}) % 7",
        "({} < {})",
        "({} == {})",
        "({} ? {} : {})",
        "-({})",
        "!({})",
    ]
    bitwise = ["{} & {}", "{} | {}", "{} ^ {}", "({} << 13)", "({} >> 5)", "~({})", "({}) / 3", "({}) ** 3"]
    integers = ["0", "7", "4294967297", "9007199254740993", "0x7fffffffffffffff", "n"]
    pattern_templates = ["{}{}", "{}{}{}", "{}|{}", "({})", "({})?", "[ab]+{}", "{}b*"]
    scripts = [
        generate_script("n=1799353897123456789; echo $((@))", integers, common + bitwise),
        generate_script(
            "echo 3 04 x | awk '{ print @ }'",
            ["$1", "$2", "$3", "2", "0.5", '"10"', "NF", "unset"],
            [*common, "({}) ({})"],
        ),
        generate_script(
            "echo 'abba.cab c' | sed -E 's/@/<&>/g'", ["a", "b", "c", ".", "\\.", "[^a]", "\\w"], pattern_templates
        ),
    ]
    assert_same_as_bash(run_in_sandbox(worker, scripts), run_in_bash)


def test_yq_filters_yaml(worker):
    expected = {
        "yq .server.port config.yaml": "8080\n",
        "yq '.server.hosts[]' < config.yaml": "a\nb\n",
        "yq e '.server.port = 1' config.yaml": "server:\n  port: 1\n  hosts:\n    - a\n    - b\n",
        "yq -o=json -I=0 .server config.yaml": '{"port":8080,"hosts":["a","b"]}\n',
        "printf 'id: 1799353897123456789\\n---\\nid: 2' | yq .id": "1799353897123456789\n2\n",
    }
    assert {command: result["stdout"] for command, result in run_in_sandbox(worker, list(expected)).items()} == expected


def test_rg_and_column_match_their_documented_output(worker):
    expected = {
        "rg apple fruit.txt": "apple\napple\n",
        "rg -in APPLE fruit.txt": "2:apple\n4:apple\n",
        "printf 'a,,c\\nd,e,f\\n' | column -t -s,": "a     c\nd  e  f\n",
    }
    assert {command: result["stdout"] for command, result in run_in_sandbox(worker, list(expected)).items()} == expected


def test_rm_rejects_the_root_directory(worker):
    source = """await ctx.fs.writeFile("/tmp/kept", "text");
        return [(await ctx.sh('rm -rf "$unset/"')).exitCode, await ctx.fs.readFile("/tmp/kept")];"""
    assert worker.evaluate_script(source) == [1, "text"]
