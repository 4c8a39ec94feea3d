/** `ctx.fs`, `ctx.sh`, `grep` and `glob`. The server implements the file system and its access rules. */

import { loadBundle } from "./bundles.ts";
import { RunError } from "./failure.ts";
import { encodeFileContent } from "./file_content.ts";
import type { ExecutionContext } from "./context.ts";
import type { CallServer, FileEntry } from "../shell/file_system.ts";
import type { Shell } from "../shell/main.ts";
import { stdlib } from "./stdlib.ts";

type Flags = { recursive?: boolean; force?: boolean };

/** Also adds `grep` and `glob` to the stdlib. */
export function createFiles(getContext: () => ExecutionContext) {
  const callServer: CallServer = <T>(method: string, args: Record<string, unknown>) =>
    getContext().calls.startCall(method, args).catch((error) => {
      if (error instanceof RunError && error.name === "RangeError") throw createSizeError(String(args.path));
      throw Object.assign(error, { code: /^E[A-Z2]+(?=:)/.exec(error.message)?.[0] });
    }) as Promise<T>;
  const callWriteMethod = async (name: string, args: Record<string, unknown>) =>
    void await callServer(`ctx.fs.${name}`, args);

  const fs = {
    readFile: async (path: string) => (await callServer<{ text: string }>("ctx.fs.readFile", { path })).text,
    writeFile: (path: string, content: unknown) =>
      callWriteMethod("writeFile", { path, ...encodeFileContent(content) }),
    appendFile: (path: string, content: unknown) =>
      callWriteMethod("appendFile", { path, ...encodeFileContent(content) }),
    readdir: async (path: string) =>
      (await callServer<{ entries: FileEntry[] }>("ctx.fs.readdir", { path })).entries.map(({ name }) =>
        name
      ),
    exists: async (path: string) => (await callServer<{ exists: boolean }>("ctx.fs.exists", { path })).exists,
    async stat(path: string) {
      const { isFile, isDirectory, size, mtime } =
        (await callServer<{ entry: FileEntry }>("ctx.fs.stat", { path })).entry;
      return { isFile, isDirectory, size, mtime };
    },
    mkdir: (path: string, flags?: Flags) => callWriteMethod("mkdir", { ...flags, path }),
    rm: (path: string, flags?: Flags) => callWriteMethod("rm", { ...flags, path }),
    cp: (source: string, path: string, flags?: Flags) => callWriteMethod("cp", { ...flags, source, path }),
    mv: (source: string, path: string) => callWriteMethod("mv", { source, path }),
  };

  // The shell has mutable module state, which cannot be frozen, so each run evaluates the bundle again.
  const shells = new WeakMap<ExecutionContext, ReturnType<Shell>>();
  const sh: ReturnType<Shell> = (command, options) => {
    if (!shells.has(getContext())) {
      shells.set(
        getContext(),
        loadBundle<Shell>("shell")(callServer, () => loadBundle("jq")),
      );
    }
    return shells.get(getContext())!(command, options);
  };

  Object.assign(stdlib, {
    grep: async (pattern: string, cwd?: string) =>
      (await callServer<{ matches: object[] }>("ctx.stdlib.grep", { pattern, cwd })).matches,
    glob: async (pattern: string, cwd?: string) =>
      (await callServer<{ paths: string[] }>("ctx.stdlib.glob", { pattern, cwd })).paths,
  });
  return { fs, sh };
}

/** A write above the frame size limit also exceeds the file system's limit. */
function createSizeError(path: string): Error {
  const code = /^\/(?!afs\/)/.test(path) ? "ENOSPC" : "EFBIG";
  return Object.assign(new Error(`${code}: one write carries at most 64 MiB, '${path}'`), { code });
}
