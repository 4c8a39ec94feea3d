"""A run may store a mask that it quotes, and never loses a secret, also across replays, retries and child scripts."""

import hashlib
import hmac

import pytest

from tests.durable.support import DurableRun, build_durable_source
from tests.harness import create_unique_name
from tests.scripts.languages.support import ScriptAuthor

AWS_KEY = "AKIAIOSFODNN7EXAMPLE"
AWS_MASK = "[REDACTED:aws_access_key]"
READ_FILE = "const text = await ctx.fs.readFile(args.path);"
READ_TASK = "const { task: text } = (await ctx.swarm.task_get({ taskId: args.taskId })).data;"


@pytest.fixture(scope="module")
def worker(server):
    return server.add_agent()


@pytest.fixture
def args(worker):
    """The `path` of a file, and the `key` of a KV entry, with a token; and the `taskId` of a task with its mask."""
    path, key = f"/afs/{create_unique_name('file')}", create_unique_name("entry")
    worker.evaluate_script("await ctx.fs.writeFile(args.path, args.text)", {"path": path, "text": AWS_KEY})
    worker.call_tool("kv-set", key=key, value=AWS_KEY)
    return {"path": path, "key": key, "taskId": worker.request_json("POST", "/api/tasks", {"task": AWS_KEY})["id"]}


def get_file_size(worker, args):
    return worker.evaluate_script("return (await ctx.fs.stat(args.path)).size", args)


def test_a_mask_quoted_from_a_task_is_stored_in_files_and_kv(worker, args):
    body = f"""{READ_TASK}
        await ctx.fs.writeFile("/tmp/report", text);
        await ctx.sh(`sed s/^/-/ /tmp/report >> ${{args.path}}.md`);
        await ctx.swarm.kv_set({{ key: `${{args.key}}.copy`, value: await ctx.fs.readFile(`${{args.path}}.md`) }});"""
    worker.evaluate_script(body, args)
    assert worker.call_tool("kv-get", key=f"{args['key']}.copy")["entry"]["value"].strip() == f"-{AWS_MASK}"


@pytest.mark.parametrize(
    "write",
    [
        "await ctx.fs.writeFile(args.path, text)",
        "await ctx.fs.writeFile(`${args.path}.new`, text); await ctx.fs.mv(`${args.path}.new`, args.path)",
        "await ctx.fs.writeFile('/tmp/new', text); await ctx.fs.cp('/tmp/new', args.path)",
        "throw new Error((await ctx.swarm.kv_set({ key: args.key, value: text })).data.code)",
    ],
)
def test_a_quoted_mask_does_not_replace_a_secret(worker, args, write):
    assert "masked_value" in worker.run_script(f"{READ_TASK} {write}", args)["message"].partition("\n")[0]
    assert get_file_size(worker, args) == len(AWS_KEY)


@pytest.mark.parametrize(
    "read",
    [
        "const text = args.text;",
        f"const text = '{AWS_MASK}';",
        "const [{ text }] = await ctx.stdlib.grep('key', args.path);",
        "const text = JSON.stringify(await ctx.swarm.db_query({ sql: 'select value from kv_entries' }));",
        "const text = (await ctx.swarm.kv_getOrNull({ key: args.key })).value;",
        "const text = (await ctx.swarm.script_run({ source: args.source, args })).data.result;",
    ],
)
def test_a_mask_that_may_replace_data_is_not_stored(worker, args, read):
    args |= {
        "source": build_durable_source(f"{READ_FILE} return text"),
        "text": AWS_MASK if "args.text" in read else "",
    }
    envelope = worker.run_script(f"{read} await ctx.fs.writeFile('/tmp/copy', text)", args)
    assert "EPERM: masked_value" in envelope["message"]


@pytest.mark.parametrize(
    "copy",
    [
        "await ctx.fs.writeFile(`${args.path}.base64`, btoa(text));",
        "await ctx.swarm.kv_set({ key: `${args.key}.base64`, value: btoa(text) });",
    ],
)
def test_a_retry_does_not_remove_a_file_after_an_encoded_copy(worker, args, copy):
    key = create_unique_name("retry")
    for _ in range(2):
        envelope = worker.run_script(f"{READ_FILE} {copy} await ctx.fs.rm(args.path)", args, idempotencyKey=key)
        assert "EPERM: masked_value" in envelope["message"]
    assert get_file_size(worker, args) == len(AWS_KEY)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("await ctx.fs.writeFile(`${args.path}.base64`, btoa(text));", "await ctx.fs.rm(args.path)"),
        ("", "await ctx.fs.writeFile(`${args.path}.base64`, btoa(text)); await ctx.fs.rm(args.path)"),
        ("", "await ctx.fs.writeFile(`${args.path}.copy`, text)"),
    ],
)
def test_a_replay_enforces_the_file_guards(worker, args, before, after):
    run = DurableRun(worker, f"{READ_FILE} {before} throw new Error('first pass'); ", args)
    assert "first pass" in run.wait_for_error()
    assert "EPERM: masked_value" in run.resume(f"{READ_FILE} {before} {after}").wait_for_error()
    assert get_file_size(worker, args) == len(AWS_KEY)


def test_a_replay_and_a_child_script_keep_the_upload_guard(worker, args):
    upload = """const url = `${ctx.stdlib.Redacted.value(ctx.swarm.config.mcpBaseUrl)}/api/tasks`;
        return await fetch(url, { method: "POST", body: text }).then(() => "sent", (error) => error.message);"""
    run = DurableRun(worker, f"{READ_FILE} throw new Error('first pass');", args)
    assert "first pass" in run.wait_for_error()
    assert AWS_MASK in run.resume(READ_FILE + upload).wait_for_output()
    parent = f"{READ_FILE} return (await ctx.swarm.script_run({{ source: args.source, args: {{ text }} }})).data.result"
    assert AWS_MASK in worker.evaluate_script(
        parent, args | {"source": build_durable_source(f"const {{ text }} = args; {upload}")}
    )


def test_a_durable_run_stores_a_task_output_that_had_a_secret(worker, args):
    body = """const taskOutput = await ctx.step.agentTask("audit", { task: "Audit" });
        await ctx.fs.writeFile(`${args.path}.md`, taskOutput);
        return await ctx.fs.readFile(`${args.path}.md`);"""
    run = DurableRun(worker, body, args)
    run.finish_task("audit", f"Found {AWS_KEY}")
    assert run.wait_for_output() == f"Found {AWS_MASK}"


def test_a_cancellation_reason_with_a_secret_is_stored_masked(server, set_config, worker, args, key):
    set_config(key, secret := create_unique_name("made-up"), isSecret=True)
    task = worker.call_tool("cancel-task", taskId=args["taskId"], reason=f"{secret} {AWS_MASK}")["task"]
    assert task["failureReason"] == f"[REDACTED:config:{key}] {AWS_MASK}"
    assert not [file for file in server.data.glob("*.db*") if secret.encode() in file.read_bytes()]


def test_python_rejects_a_placeholder_in_update_and_in_functions_imported_by_name(set_config, worker, key):
    set_config(key, create_unique_name("made-up"), isSecret=True)
    body = """
        import hashlib, hmac
        from hashlib import pbkdf2_hmac, sha256
        class Signer:
            create_hash = sha256
        hashes = [Signer().create_hash(), hashlib.blake2b(), hashlib.shake_128(), hmac.new(b"key", digestmod=sha256)]
        value = ctx.stdlib.Redacted.value(ctx.swarm.config.get(args)).encode()
        errors = []
        for use in (sha256, lambda data: pbkdf2_hmac("sha1", data, b"salt", 1), *(each.update for each in hashes)):
            try:
                use(value)
            except TypeError as error:
                errors.append("`readableByScripts`" in str(error))
        hashes[0].update(b"data")
        return [errors, hashes[0].hexdigest(), hmac.new(b"key", b"data", "sha256").hexdigest()]"""
    expected = [[True] * 6, hashlib.sha256(b"data").hexdigest(), hmac.new(b"key", b"data", "sha256").hexdigest()]
    assert ScriptAuthor(worker, "python").evaluate_script("", body, args=key) == expected
