import pytest

from tests.harness import create_unique_name
from tests.scripts.files.support import TemporaryScriptDirectory

TOKEN = "AKIA" + "A1B2C3D4" * 2
MASKED = "a=1\nkey=[REDACTED:aws_access_key]"


@pytest.fixture(scope="module")
def worker(server):
    return server.add_agent()


@pytest.fixture
def directory(worker):
    """A directory with a file `env` that ends in a token."""
    directory = TemporaryScriptDirectory(worker)
    directory.evaluate_script("await fs.writeFile(`${d}/env`, args.text)", text=f"a=1\nkey={TOKEN}")
    return directory


def test_every_read_method_redacts_secrets(directory, operator):
    assert directory.evaluate_script("""
        await fs.cp(`${d}/env`, "/tmp/copy");
        const copy = await fs.readFile("/tmp/copy");
        const appended = [await code(fs.appendFile(`${d}/env`, "X")), await code(fs.appendFile("/tmp/copy", "X"))];
        return [[...copy].reverse().join(""), await out("rev env"), await grep("AKIA", d), await grep("AKIA", "/tmp"),
            ...appended, await code(fs.appendFile("/tmp/copy", "\\nb=2"))];
    """) == [MASKED[::-1], "1=a\n" + MASKED[4:][::-1], [], [], "EPERM", "EPERM", "ok"]
    assert operator.request_json("GET", f"/api/files/content?path={directory.path}/env") == {"text": MASKED}


@pytest.mark.parametrize("name_length", [4, 200], ids=["small response", "large response"])
def test_secret_is_redacted_in_a_list_that_is_encoded_in_batches(worker, operator, name_length):
    key, secret = create_unique_name("KEY"), create_unique_name("made-up")
    directory, names = TemporaryScriptDirectory(worker), [str(index).zfill(name_length) for index in range(1025)]
    directory.evaluate_script(
        "await Promise.all(args.names.map((name) => fs.writeFile(`${d}/${name}`, '')))", names=[*names, secret]
    )
    operator.call_tool("set-config", key=key, value=secret, isSecret=True, scope="agent", scopeId=worker.id)
    entries = operator.request_json("GET", f"/api/files?path={directory.path}")["entries"]
    assert [entry["name"] for entry in entries] == [*names, f"[REDACTED:config:{key}]"]


def test_secret_is_redacted_across_appends_and_in_binary_content(worker, operator):
    key, secret = create_unique_name("KEY"), create_unique_name("made-up")
    directory = TemporaryScriptDirectory(worker)
    directory.evaluate_script(
        """await out("echo /w== | base64 -d > f");
        for (const half of args.halves) await fs.appendFile(`${d}/f`, half);""",
        halves=[secret[:9], secret[9:]],
    )
    operator.call_tool("set-config", key=key, value=secret, isSecret=True, scope="agent", scopeId=worker.id)
    read = directory.evaluate_script('return await out("cat f | rev")')
    assert read[::-1][1:] == f"[REDACTED:config:{key}]"


@pytest.mark.parametrize(
    "change",
    [
        "await code(fs.writeFile(`${d}/env`, await fs.readFile(`${d}/env`) + '!'))",
        "await out('sed -i s/1/2/ env')",
        "await out('sed s/1/2/ env > /tmp/new; cat /tmp/new > env')",
        "await out('sed s/1/2/ env > /tmp/new; mv /tmp/new env')",
        "await out('sed s/1/2/ env > new; mv new env; cp new env; cat new | tee env')",
        "await out('mv env /tmp/env; mv /tmp/env env')",
    ],
)
def test_a_mask_never_replaces_its_secret(directory, change):
    assert directory.evaluate_script(
        f"{change}; return [await fs.readFile(`${{d}}/env`), (await fs.stat(`${{d}}/env`)).size]"
    ) == [
        MASKED,
        len(f"a=1\nkey={TOKEN}"),
    ]


@pytest.mark.parametrize(("command", "expected"), [("echo new > env", "new\n"), (": > env", "")])
def test_a_file_with_a_secret_can_be_replaced(directory, command, expected):
    assert (
        directory.evaluate_script("await out(args.command); return await out('cat env')", command=command) == expected
    )


def test_glob_does_not_match_a_secret_in_a_file_name(directory):
    script = "await fs.writeFile(`${d}/${args.token}`, ''); return await glob('AKIA*', d)"
    assert directory.evaluate_script(script, token=TOKEN) == []


def test_own_scratch_content_is_not_redacted(directory):
    script = "await fs.writeFile('/tmp/t', args.token); return await out('cat /tmp/t') === args.token"
    assert directory.evaluate_script(script, token=TOKEN)
