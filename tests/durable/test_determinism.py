"""A replay sees the first pass's values, and neither it nor a resume repeats a write."""

import signal

import pytest

from tests.connections.mock_http_server import HANG, MockHttpServer, MockResponse
from tests.durable.support import DurableRun, build_durable_source, get_counter
from tests.harness import Server, create_unique_name, wait_until

pytestmark = pytest.mark.slow

PRELUDE = """
  const { subtle } = crypto, data = Buffer.from("data"), hash = "SHA-256";
  const toHex = (bytes) => Buffer.from(bytes).toString("hex");
  const rsa = (name) => ({ name, hash, modulusLength: 1024, publicExponent: Uint8Array.of(1, 0, 1) });
  const signAndVerify = async (generation, algorithm) => {
    const { privateKey, publicKey } = await subtle.generateKey(generation, false, ["sign", "verify"]);
    const signature = await subtle.sign(algorithm, privateKey, data);
    if (privateKey.extractable || !await subtle.verify(algorithm, publicKey, signature, data)) throw new Error();
    return toHex(signature);
  };
  const form = new FormData();
  form.append("blob", new Blob(["x"]));
  form.append("renamed", new File(["x"], "a", { lastModified: 5 }), "b");
"""
EXPRESSIONS = {
    "file": 'new File(["x"], "report.txt").lastModified',
    "explicit": 'form.get("renamed").lastModified',
    "blob": 'form.get("blob").lastModified',
    "parsed": '(await new Response(form).formData()).get("blob").lastModified',
    "event": 'new Event("x").timeStamp',
    "aes": """await subtle.generateKey({ name: "AES-GCM", length: 128 }, true, ["encrypt"])
      .then((key) => subtle.exportKey("raw", key)).then(toHex)""",
    "hmac": 'toHex(await subtle.sign("HMAC", await subtle.generateKey({ name: "HMAC", hash }, false, ["sign"]), data))',
    "ecdsa": 'await signAndVerify({ name: "ECDSA", namedCurve: "P-256" }, { name: "ECDSA", hash })',
    "ed25519": 'await signAndVerify("Ed25519", "Ed25519")',
    "pss": 'await signAndVerify(rsa("RSA-PSS"), { name: "RSA-PSS", saltLength: 16 })',
    "oaep": """await subtle.generateKey(rsa("RSA-OAEP"), false, ["encrypt", "decrypt"])
      .then(({ publicKey }) => subtle.encrypt({ name: "RSA-OAEP" }, publicKey, data)).then(toHex)""",
    "derived": """await Promise.all(["X25519", "ECDH"].map(async (name) => {
      const algorithm = { name, namedCurve: "P-384" };
      const { privateKey, publicKey } = await subtle.generateKey(algorithm, false, ["deriveBits"]);
      return toHex(await subtle.deriveBits({ name, public: publicKey }, privateKey, 128));
    }))""",
    "order": """await Promise.race([4_000_000, 1]
      .map((size) => subtle.digest(hash, new Uint8Array(size)).then(() => size)))""",
}


def test_replay_sees_the_first_passes_timestamps_keys_and_signatures(worker):
    fields = ",\n".join(f"{name}: {expression}" for name, expression in EXPRESSIONS.items())
    body = f"""{PRELUDE}
      const value = {{ {fields} }};
      await ctx.swarm.kv_set({{ key: "values", value }});
      await ctx.step.agentTask("suspend", {{ task: "wait" }});
      return value;
    """
    run = DurableRun(worker, body)
    run.wait_for_step("suspend")
    run.finish_task("suspend")

    values = run.wait_for_output()

    assert values == get_counter(worker, "values")
    assert (values["explicit"], values["order"]) == (5, 4_000_000)
    recorded = [call for call in run.get_details(includeCalls=True)["journal"] if call["stepType"] == "crypto.subtle"]
    assert recorded
    assert [(list(call["config"]), call.get("result")) for call in recorded] == [(["index"], None)] * len(recorded)


WRITE_THEN_FAIL_UNTIL_READY = build_durable_source("""
  await ctx.swarm.kv_incr({ key: "count" });
  await ctx.swarm.kv_set({ key: "id", value: crypto.randomUUID() });
  await ctx.fs.appendFile("/tmp/log", "x");
  if (!(await ctx.swarm.kv_get({ key: "ready" })).success) throw new Error("Not ready");
  return await ctx.fs.readFile("/tmp/log");
""")


@pytest.mark.parametrize("depth", [1, 2])
def test_resume_does_not_repeat_the_writes_of_a_failed_script_step(worker, depth):
    source = WRITE_THEN_FAIL_UNTIL_READY
    if depth == 2:
        source = build_durable_source(f"""
          const {{ data }} = await ctx.swarm.script_run({{ source: {source!r} }});
          if (data.exitCode) throw new Error("Failed");
          return data.result;
        """)
    run = DurableRun(worker, 'return (await ctx.step.swarmScript("script", { source: args })).result', source)
    run.wait_for_error()
    run.resume().wait_for_error()
    worker.call_tool("kv-set", key="ready", value=True)

    assert (run.resume().wait_for_output(), get_counter(worker, "count")) == ("x", 1)


def test_workflow_retry_runs_the_corrected_script_without_repeating_its_writes(worker):
    name = create_unique_name("script")

    def save_script(last_statement):
        source = build_durable_source(f'await ctx.swarm.kv_incr({{ key: "count" }}); {last_statement}')
        worker.request_json("POST", "/api/scripts/upsert", {"name": name, "source": source})

    save_script('throw new Error("Mistake");')
    nodes = [{"id": "script", "type": "swarm-script", "config": {"scriptName": name}}]
    workflow = worker.request_json("POST", "/api/workflows", {"name": name, "definition": {"nodes": nodes}})
    run_id = worker.request_json("POST", f"/api/workflows/{workflow['id']}/trigger")["runId"]

    def wait_for_status():
        wait_until(lambda: not worker.request_json("GET", "/api/script-runs?status=running")["total"])
        return worker.request_json("GET", f"/api/script-runs/{run_id}")["run"]["status"]

    assert wait_for_status() == "failed"
    save_script("return 1;")
    worker.request_json("POST", f"/api/workflow-runs/{run_id}/retry")
    assert (wait_for_status(), get_counter(worker, "count")) == ("completed", 1)


def test_resume_retries_a_failed_write_that_precedes_a_finished_one(worker):
    worker.call_tool("kv-set", key="first", value="text")
    body = """
      const { success } = await ctx.swarm.kv_incr({ key: "first" });
      await ctx.swarm.kv_incr({ key: "second" });
      if (!success) throw new Error("Not a number");
    """
    run = DurableRun(worker, body)
    run.wait_for_error()
    worker.call_tool("kv-delete", key="first")

    run.resume().wait_for_output()

    assert (get_counter(worker, "first"), get_counter(worker, "second")) == (1, 1)


@pytest.mark.fault_injection
def test_crash_during_an_external_write_resends_it_only_if_it_is_idempotent(tmp_path):
    body = """
      const form = new FormData();
      form.set("field", "value");
      await fetch(new Request(args.formUrl, { method: "POST", body: form }));
      return (await fetch(args.url, args.options)).status;
    """
    options_by_path = {
        "/post": {"method": "POST"},
        "/put": {"method": "PUT"},
        "/key": {"method": "POST", "headers": {"Idempotency-Key": "1"}},
    }
    with MockHttpServer() as remote, Server(tmp_path, egress_allow=remote.host) as server:
        agent, form_url = server.add_agent(), remote.set_responses("/form", MockResponse())
        post, *idempotent_runs = [
            DurableRun(
                agent,
                body,
                {"formUrl": form_url, "url": remote.set_responses(path, HANG, MockResponse()), "options": options},
            )
            for path, options in options_by_path.items()
        ]
        wait_until(lambda: all(map(remote.count_requests, options_by_path)))
        server.stop(signal.SIGKILL)
        server.start()

        assert [run.wait_for_output() for run in idempotent_runs] == [200, 200]
        assert ("Idempotency-Key" in post.wait_for_error(), remote.count_requests("/post")) == (True, 1)
        assert (post.resume().wait_for_output(), remote.count_requests("/post"), remote.count_requests("/form")) == (
            200,
            2,
            3,
        )
