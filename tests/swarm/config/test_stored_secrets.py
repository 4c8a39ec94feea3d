"""A known secret is never stored as plain text, and a copy has the same bytes or fails with `masked_value`."""

import pytest

from tests.harness import create_unique_name, wait_until
from tests.scripts.files.support import TemporaryScriptDirectory

AWS_KEY = "AKIAIOSFODNN7EXAMPLE"
AWS_MASK = "[REDACTED:aws_access_key]"
ENV_FILE = f"a=1\nkey={AWS_KEY}\n"


@pytest.fixture(scope="module")
def worker(server):
    return server.add_agent()


@pytest.fixture
def directory(worker):
    """A directory with a file `F` that contains a token."""
    directory = TemporaryScriptDirectory(worker)
    directory.evaluate_script("await fs.writeFile(`${d}/F`, args.text)", text=ENV_FILE)
    return directory


def list_writes(worker, text):
    """Return the tool, the arguments and the name of the parameter with `text`, for each store."""
    definition = {"models": {"note": {"columns": {"text": {"kind": "string"}}}}}
    model = {
        "appId": worker.call_tool("app-upsert", name=create_unique_name("app"), definition=definition)["appId"],
        "model": "note",
    }
    schedule = {"name": create_unique_name("schedule"), "cronExpression": "0 0 1 1 *"}
    node = {"id": "only", "type": "agent-task", "config": {"template": text}}
    return [
        ("kv-set", {"key": "copy", "value": {"nested": [text]}}, "value"),
        ("kv-set", {"key": text, "value": 1}, "key"),
        ("kv-incr", {"key": "count", "namespace": text}, "namespace"),
        ("app-create-row", {**model, "values": {"text": text}}, "values"),
        ("app-create-rows", {**model, "rows": [{"values": {"text": text}}]}, "rows"),
        ("send-task", {"task": "Tagged", "tags": [text]}, "tags"),
        ("skill-create", {"content": f"---\nname: copy\ndescription: Copies\n---\n{text}"}, "content"),
        ("script-upsert", {"name": "copy", "source": f"// {text}\nexport default () => 1"}, "source"),
        ("create-schedule", {**schedule, "taskTemplate": text}, "taskTemplate"),
        ("create-workflow", {"name": create_unique_name("workflow"), "definition": {"nodes": [node]}}, "definition"),
        ("join-swarm", {"name": create_unique_name("agent"), "description": text}, "description"),
    ]


def assert_writes_are_rejected(worker, text, code):
    for tool, arguments, parameter in list_writes(worker, text):
        error = worker.call_tool_expecting_error(tool, **arguments)
        assert error.get("data", error)["code"] == code, (tool, error)
        assert f"`{parameter}`" in error["message"], (tool, error)


def test_a_known_secret_is_rejected_by_every_store_and_never_reaches_the_disk(
    server, set_config, worker, directory, key
):
    set_config(key, secret := create_unique_name("made-up"), isSecret=True)
    assert_writes_are_rejected(worker, secret, "secret_value")
    script = """
        const { secret } = args, path = `${d}/new`;
        await fs.writeFile("/tmp/copy", secret);
        await fs.writeFile(`${d}/half`, secret.slice(0, 9));
        const writes = [fs.writeFile(path, secret), fs.appendFile(path, secret), fs.cp("/tmp/copy", path),
            fs.mv("/tmp/copy", path), fs.appendFile(`${d}/half`, secret.slice(9)), fs.mkdir(`${d}/${secret}`)];
        return (await Promise.allSettled(writes)).map((outcome) => outcome.reason?.message);
    """
    *content_errors, path_error = directory.evaluate_script(script, secret=secret)
    assert [message[:19] for message in content_errors] == ["EPERM: secret_value"] * 5
    assert "`path`" in path_error
    assert not [file for file in server.data.glob("*.db*") if secret.encode() in file.read_bytes()]


def test_a_mask_is_rejected_by_every_store(worker):
    assert_writes_are_rejected(worker, AWS_MASK, "masked_value")


def test_a_kv_value_with_a_token_is_not_copied_with_its_mask(worker):
    worker.call_tool("kv-set", key="original", value={"id": AWS_KEY})
    run = worker.run_script("""const { value } = await ctx.swarm.kv_getOrNull({ key: "original" });
        return (await ctx.swarm.kv_set({ key: "moved", value })).data.code;""")
    assert run["result"] == "masked_value"
    assert worker.call_tool("kv-get", key="moved")["entry"] is None


def test_a_placeholder_and_an_identifier_are_stored_unchanged(worker):
    text = "Fix sk-toggleableContentWrapper, and send [REDACTED:GITHUB_TOKEN]"
    assert worker.call_tool("kv-set", key="note", value=text)["entry"]["value"] == text
    assert worker.request_json("POST", "/api/tasks", {"task": text})["task"] == text


@pytest.mark.parametrize(
    "command",
    [
        "mv F F.old && sed s/=1/=2/ F.old > F && rm F.old",
        "sed s/=1/=2/ F > /tmp/new && rm F && mv /tmp/new F",
        "sed s/=1/=2/ F | tee G; mv G F",
        "cat F >> G; rm F",
        "base64 F > G && rm F",
        "tr a-z A-Z < F > G && cp G F",
        "base64 F > G && mv F H && rm -r $PWD",
    ],
)
def test_a_shell_command_that_would_lose_a_token_fails_and_keeps_the_original(directory, command):
    outcome = directory.evaluate_script("return await ctx.sh(args.command, { cwd: d })", command=command)
    assert outcome["exitCode"] != 0
    assert "masked_value" in outcome["stderr"]
    files = directory.evaluate_script("""return await Promise.all((await fs.readdir(d)).map(async (name) =>
        [await fs.readFile(`${d}/${name}`), (await fs.stat(`${d}/${name}`)).size]))""")
    assert [ENV_FILE.replace(AWS_KEY, AWS_MASK), len(ENV_FILE)] in files


def test_a_file_with_a_token_can_be_copied_removed_and_rotated(directory):
    script = """
        await out("cp F G && cat G && rm G");
        await fs.writeFile(`${d}/F`, (await fs.readFile(`${d}/F`)).replace(args.mask, `${args.token} # rotated`));
        return [await fs.readdir(d), await fs.readFile(`${d}/F`)];
    """
    result = directory.evaluate_script(script, mask=AWS_MASK, token="AKIA" + "B2" * 8)
    assert result == [["F"], f"a=1\nkey={AWS_MASK} # rotated\n"]


def test_a_value_stored_before_it_became_a_secret_stays_redacted_after_the_row_changes(
    set_config, operator, worker, key
):
    worker.call_tool("kv-set", key="early", value=(secret := create_unique_name("made-up")))
    set_config(key, secret, isSecret=True)
    row = set_config(key, create_unique_name("rotated"))
    assert worker.call_tool("kv-get", key="early")["entry"]["value"] == f"[REDACTED:config:{key}]"
    operator.call_tool("delete-config", id=row["id"])
    assert worker.call_tool("kv-get", key="early")["entry"]["value"] == f"[REDACTED:config:{key}]"
    set_config(key, secret, isSecret=False)
    assert worker.call_tool("kv-get", key="early")["entry"]["value"] == secret


def test_a_run_is_not_resumed_with_a_mask_in_its_source(worker):
    source = f"export default () => {{ throw new Error('{AWS_KEY}'); }}"
    inline_id = worker.request_json("POST", "/api/scripts/run", {"source": source})["runId"]
    durable_id = worker.request_json("POST", "/api/script-runs", {"source": source})["id"]
    wait_until(lambda: worker.request_json("GET", f"/api/script-runs/{durable_id}")["run"]["status"] == "failed")
    corrected = {"source": f"export default () => '{AWS_MASK}'"}
    responses = [
        worker.request("POST", "/api/scripts/run", {"resumeFrom": inline_id, **corrected}),
        worker.request("POST", f"/api/script-runs/{durable_id}/resume", corrected),
    ]
    assert [response.json()["code"] for response in responses] == ["masked_value"] * 2


def test_a_redacted_read_is_not_uploaded_and_a_quoted_mask_is(worker, directory):
    worker.call_tool("kv-set", key="uploaded", value=AWS_KEY)
    upload = """const url = `${ctx.stdlib.Redacted.value(ctx.swarm.config.mcpBaseUrl)}/api/tasks`;
        return await fetch(url, { method: "POST", body }).then((response) => response.status, (error) => error.message);
    """
    for read in ("await fs.readFile(`${d}/F`)", '(await ctx.swarm.kv_getOrNull({ key: "uploaded" })).value'):
        assert AWS_MASK in directory.evaluate_script(f"const body = {read}; {upload}")
    assert directory.evaluate_script(f"const body = args.mask; {upload}", mask=AWS_MASK) == 401
