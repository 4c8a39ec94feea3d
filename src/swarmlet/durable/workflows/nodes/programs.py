"""Wraps the code of a `script` or `code-match` node in a script for the sandbox.

Arguments and variables reach the code as JSON values or quoted words, so they are never parsed as code.
"""

import shlex
from collections.abc import Mapping, Sequence
from typing import Literal

import orjson

from swarmlet.sandbox.protocol import MAX_LOG_BYTES
from swarmlet.storage.statements import Row

Runtime = Literal["bash", "ts", "python"]

MAX_OUTPUT_BYTES = MAX_LOG_BYTES

_BASH_WRAPPER = """
export default async function ({ command, env, cwd }, ctx) {
  await ctx.fs.mkdir("/tmp", { recursive: true });
  return await ctx.sh(command, { env, cwd });
}
"""

_PYTHON_WRAPPER = """
import asyncio, linecache, os, sys, traceback, types

def main(args):
    sys.argv[:] = ["-c", *args["args"]]
    os.environ.update(args["env"])
    os.makedirs("/tmp", exist_ok=True)
    os.chdir(args["cwd"])
    linecache.cache["<script>"] = 0, None, args["source"].splitlines(True), "<script>"
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    try:
        exec(compile(args["source"], "<script>", "exec"), vars(module))
    except SystemExit as request:
        if isinstance(request.code, int | None):
            return {"exitCode": int(request.code or 0)}
        print(request.code, file=sys.stderr)
        return {"exitCode": 1}
    except Exception as error:
        traceback.print_exception(error.with_traceback(error.__traceback__.tb_next))
        return {"exitCode": 1}
    return {"exitCode": 0}
"""

# The prefix has no line break, so that an error's line number is the program's.
_TYPESCRIPT_PREFIX = (
    "const { process, fetch, setTimeout, setInterval, clearTimeout, clearInterval, $wait$ } = $createHost$(); "
)
# A script ends when its entry returns, whereas a program also waits for its timers and requests.
_TYPESCRIPT_SUFFIX = """
;export default $wait$;
function $createHost$() {
  const { argv, env } = JSON.parse(%s), pending = new Set();
  let exitError, resume = () => {};
  const track = (key) => (pending.add(key), key), release = (key) => (pending.delete(key), resume());
  const clearTimer = (timer) => (globalThis.clearTimeout(timer), release(timer));
  const createStream = (level) => ({ write: (text) => (globalThis.console[level]("%%s", `${text}\\0`), true) });
  const process = {
    argv, env, exitCode: 0, stdout: createStream("log"), stderr: createStream("error"),
    exit(code = process.exitCode) {
      throw exitError ??= Object.assign(new Error(String(code | 0)), { name: "ProcessExit" });
    },
  };
  return {
    process, clearTimeout: clearTimer, clearInterval: clearTimer,
    setInterval: (...args) => track(globalThis.setInterval(...args)),
    setTimeout(callback, ms, ...args) {
      const timer = globalThis.setTimeout(() => (release(timer), callback(...args)), ms);
      return track(timer);
    },
    fetch(...args) {
      const request = track(globalThis.fetch(...args));
      return request.finally(() => release(request));
    },
    async $wait$() {
      do {
        if (pending.size && !exitError) await new Promise((resolve) => resume = resolve);
        await new Promise((resolve) => globalThis.setTimeout(resolve));
        if (exitError) throw exitError;
      } while (pending.size);
      return { exitCode: process.exitCode | 0 };
    },
  };
}
"""
_NO_LINE_BREAK = "\0\n"
"""`process.stdout.write` prints through the console, which appends a line break."""


def build_run_arguments(runtime: Runtime, source: str, args: Sequence[str], env: Mapping[str, str], cwd: str) -> Row:
    """Return the arguments of `script-run`. The script's result has `exitCode`, and for bash also the output."""
    match runtime:
        case "bash":
            command = shlex.join(["bash", "-c", source, *args])
            return {"source": _BASH_WRAPPER, "args": {"command": command, "env": env, "cwd": cwd}}
        case "python":
            program = {"source": source, "args": args, "env": env, "cwd": cwd}
            return {"source": _PYTHON_WRAPPER, "language": "python", "args": program}
        case "ts":
            return {"source": build_typescript_source(source, args, env)}


def build_typescript_source(source: str, args: Sequence[str], env: Mapping[str, str]) -> str:
    """The values are a string literal, because top-level code runs before the entry receives its arguments."""
    values = orjson.dumps(orjson.dumps({"argv": ["ts", *args], "env": env}).decode()).decode()
    body = f"//{source}" if source.startswith("#!") else source
    return _TYPESCRIPT_PREFIX + body + _TYPESCRIPT_SUFFIX % values


def build_predicate_source(code: str) -> str:
    return (
        f"export default async (input) => {{ const rawResult = await ({code.rstrip().removesuffix(';')}\n)(input);\n"
        "return { port: String(rawResult), rawResult }; }"
    )


def find_exit_result(envelope: Row) -> Row | None:
    """Return the result of a TypeScript program that called `process.exit`, which throws."""
    match envelope:
        case {"runtimeError": {"name": "ProcessExit", "message": str(code)}} if code.removeprefix("-").isdecimal():
            return {"exitCode": int(code[:12]), "stderr": envelope["stderr"].removesuffix(f"ProcessExit: {code}\n")}
    return None


def normalize_output(text: str) -> str:
    return text.replace(_NO_LINE_BREAK, "").rstrip()
