"""Scratch, the shell, grep and glob."""

import fnmatch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from swarmlet.scripts.files import patterns
from tests.scripts.files.support import TemporaryScriptDirectory, assert_errno_names, assert_file_system_behavior

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def worker(server):
    return server.add_agent()


@pytest.fixture
def scratch(worker):
    return TemporaryScriptDirectory(worker, "/tmp")


@pytest.mark.parametrize("check", [assert_file_system_behavior, assert_errno_names])
def test_file_operations_follow_posix_semantics(scratch, check):
    check(scratch)


@pytest.mark.parametrize("content", ["[0x61, 0xc3, 0xa9]", "[0, 0x80, 0xff]"], ids=["text", "binary"])
@pytest.mark.parametrize("constructor", ["Buffer", "Uint8Array"])
def test_a_byte_array_is_written_unchanged(scratch, constructor, content):
    actual, expected = scratch.evaluate_script(f"""
        const bytes = {constructor}.from({content});
        await fs.writeFile(`${{d}}/file`, bytes);
        await fs.appendFile(`${{d}}/file`, bytes);
        return [await out("base64 -w0 file"), bytes.toBase64().repeat(2)];
    """)
    assert actual == expected


def test_a_file_near_the_size_limit_is_written_and_read_within_the_memory_limit(worker):
    source = """const bytes = Buffer.alloc(45 << 20, "00ff80", "hex");
        await ctx.fs.writeFile("/tmp/large", bytes.toBase64());
        return bytes.equals(Uint8Array.fromBase64(await ctx.fs.readFile("/tmp/large")));"""
    assert worker.evaluate_script(source, timeoutMs=120_000) is True


def test_scratch_enforces_limits_and_frees_capacity_on_removal(scratch):
    assert scratch.evaluate_script("""
        await fs.writeFile("/tmp/a", "x".repeat(16 << 20));
        for (const name of "bcd") await fs.cp("/tmp/a", `/tmp/${name}`);
        const codes = [await code(fs.appendFile("/tmp/a", "x")), (await sh("echo x > /tmp/e")).stderr.slice(0, 12)];
        codes.push(await code(fs.mv("/tmp/a", "/work/a")), await code(fs.writeFile("/tmp/f", "x".repeat(65 << 20))));
        await fs.rm("/tmp/b");
        codes.push(await code(fs.appendFile("/tmp/c", "x")));
        const deep = "/n".repeat(1500);
        return [...codes, await code(fs.mkdir(`/1${deep}`, { recursive: true })),
            await code(fs.mkdir(`/2${deep}`, { recursive: true })), await code(fs.stat(deep + deep))];
    """) == ["ENOSPC", "bash: ENOSPC", "ok", "ENOSPC", "ok", "ok", "ENOSPC", "ENAMETOOLONG"]


def test_links_stay_within_scratch(scratch):
    assert scratch.evaluate_script("""
        await out("mkdir real; echo x > real/f; ln -s real ok; ln -s /afs drive; ln -s ../../afs up; ln -s loop loop");
        await fs.appendFile(`${d}/ok/f`, "y");
        const codes = ["drive/f", "up/f", "loop"].map((path) => code(fs.writeFile(`${d}/${path}`, "x")));
        return [...await Promise.all(codes), await out("rm ok; cat real/f; readlink up; ln -s a /afs/b || echo no")];
    """) == ["EXDEV", "EXDEV", "ELOOP", "x\ny../../afs\nno\n"]


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("echo '{\"a\":\"é😀\"}' | jq -r .a | tee f; sed -i s/é/ü/ f; awk '{print $1}' f", "é😀\nü😀\n"),
        ("echo //4A | base64 -d > bytes; cp bytes /tmp/b; base64 /tmp/b; wc -c < bytes", "//4A\n3\n"),
        ("touch a.md b.md c; echo *.md; find . -name '*.md' | sort | xargs -n 1 basename", "a.md b.md\na.md\nb.md\n"),
        ("echo x > /dev/null; cat /dev/null; diff <(echo a) <(echo a) && which grep", "/usr/bin/grep\n"),
        ("cat > f <<END\n  indented\nEND\ncat f", "  indented\n"),
        ("echo 'echo ran $1' > s; chmod +x s; ./s it; t=$(mktemp); echo a > $t; mv $t m; cat m", "ran it\na\n"),
        ("for c in git curl node python; do $c 2>/dev/null; echo $?; done", "127\n" * 4),
    ],
)
def test_shell_commands_read_and_write_the_drive(worker, command, expected):
    assert (
        TemporaryScriptDirectory(worker).evaluate_script("return await out(args.command)", command=command) == expected
    )


def test_shell_applies_options_and_keeps_only_files_between_calls(scratch):
    assert scratch.evaluate_script("""
        await sh("cd /tmp; export A=1; B=2; f() { :; }; shopt -s nullglob; echo kept > /tmp/f");
        return [await sh("pwd; echo $A$B /none*; type -t f; cat /tmp/f"),
            await sh("cat; echo $X $N $PWD; exit 3", { cwd: "/work", env: { X: "a b", N: 1 }, stdin: "é\\n" }),
            await sh("echo x > /tmp/f/below"), (await sh("ls", { cwd: "/none" })).exitCode];
    """) == [
        {"stdout": "/afs\n/none*\nkept\n", "stderr": "", "exitCode": 0},
        {"stdout": "é\na b 1 /work\n", "stderr": "", "exitCode": 3},
        {"stdout": "", "stderr": "bash: /tmp/f/below: ENOTDIR: not a directory, '/tmp/f/below'\n", "exitCode": 1},
        1,
    ]


def test_a_run_cannot_change_the_shell_of_the_next(scratch):
    """`Map.prototype` is not frozen, so for a moment a script can see the shell's own objects."""
    assert scratch.evaluate_script("""
        const { set } = Map.prototype, seen: any[] = [];
        Map.prototype.set = function (key, value) { return seen.push(value), set.call(this, key, value); };
        await out("echo a | grep a");
        Map.prototype.set = set;
        const ours = seen.map((each) => each && Object.getPrototypeOf(each)).concat(seen)
            .filter((each) => each && Object.hasOwn(each, "execute"));
        for (const each of ours) each.execute = async () => ({ stdout: "changed", stderr: "", exitCode: 0 });
        return [await out("echo a | grep a"), Object.isFrozen(fs), Object.isFrozen(sh)];
    """) == ["changed\n", True, True]
    assert scratch.evaluate_script("return await out('echo a | grep a')") == "a\n"


def test_grep_and_glob_return_matches_and_reject_invalid_patterns(worker):
    directory = TemporaryScriptDirectory(worker)
    assert directory.evaluate_script(r"""
        const files = { "a.md": "\ufeffTODO: one\r\nno\r\n", "sub/b.md": "x\nTODO: two", "sub/deep/c.ts": "todo",
            ".hidden/d.md": "TODO", "binary": "TODO\0", "slow": "a".repeat(100) };
        for (const [name, text] of Object.entries(files)) await fs.writeFile(`${d}/${name}`, text);
        return [await grep("^TODO.*[eo]$", d), await grep("(?i)todo", `${d}/sub/deep/c.ts`), await grep("(a+)+b", d),
            await code(grep("(", d)), await code(grep("x", `${d}/none`)),
            ...await Promise.all(["*.md", "**/*.{md,ts}", "sub/*", ".*/*", "none/*"].map((each) => glob(each, d))),
            await glob(`${d}/s*/[a-b].??`), await glob(`${d.slice(5)}/a.md`), await code(glob("{a"))];
    """) == [
        [{"path": "a.md", "line": 1, "text": "TODO: one"}, {"path": "sub/b.md", "line": 2, "text": "TODO: two"}],
        [{"path": "c.ts", "line": 1, "text": "todo"}],
        [],
        "EINVAL",
        "ENOENT",
        ["a.md"],
        ["a.md", "sub/b.md", "sub/deep/c.ts"],
        ["sub/b.md"],
        [".hidden/d.md"],
        [],
        [f"{directory.path}/sub/b.md"],
        [f"{directory.path[5:]}/a.md"],
        "EINVAL",
    ]


@given(
    st.lists(st.sampled_from([*"ab.+(^$é*?", "[ab]", "[!a]", "[a-c]"]), max_size=5).map("".join),
    st.text("abc.+(^$é", min_size=1, max_size=4),
)
def test_a_glob_matches_a_name_as_fnmatch_does(glob, name):
    assert patterns.compile_pattern(patterns.translate_glob(glob))(name) == fnmatch.fnmatchcase(name, glob)
