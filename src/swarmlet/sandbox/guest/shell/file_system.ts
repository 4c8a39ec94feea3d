/** Adapts the server's file system to just-bash's `IFileSystem`. */

import type { BufferEncoding, FileContent, FsStat, IFileSystem } from "just-bash/browser";
import { encodeFileContent, type FileContentFields } from "../runtime/file_content.ts";

/** A file's metadata, as the server sends it. */
export interface FileEntry {
  name: string;
  isFile: boolean;
  isDirectory: boolean;
  isSymbolicLink: boolean;
  size: number;
  mode: number;
  mtime: string;
}

export type CallServer = <T = unknown>(method: string, args: Record<string, unknown>) => Promise<T>;
type Encoding = BufferEncoding | { encoding?: BufferEncoding | null } | undefined;

/** Paths in the shell's in-memory file system, where it looks up commands. They never reach the server. */
const SYSTEM_PATH = /^\/(usr\/bin|bin|dev|proc)(\/|$)/;
/** What an empty operand resolves to. As the working directory, `rm -rf "$unset"` would delete everything. */
const EMPTY_PATH = "/dev/null/empty-path";

const getEncodingName = (encoding: Encoding) =>
  (typeof encoding === "object" ? encoding?.encoding : encoding) ?? "utf8";

function toContent(content: FileContent, encoding: Encoding): FileContentFields {
  const isByteString = typeof content === "string" && !getEncodingName(encoding).startsWith("utf");
  return encodeFileContent(isByteString ? Buffer.from(content, getEncodingName(encoding)) : content);
}

export function createShellFileSystem(callServer: CallServer, systemFs: IFileSystem) {
  /** Files opened by `>` whose truncation the server has postponed, because they contain a secret. */
  const pendingTruncations = new Set<string>();

  async function readContent(path: string) {
    if (pendingTruncations.has(path)) return Buffer.alloc(0);
    const { text, base64 } = await callServer<FileContentFields>("ctx.fs.readFile", { path, exact: true });
    return text === undefined ? Buffer.from(base64!, "base64") : Buffer.from(text);
  }

  async function writeContent(path: string, content: FileContent, encoding: Encoding, append = false) {
    if (content.length) {
      const method = pendingTruncations.delete(path) || !append ? "writeFile" : "appendFile";
      await callServer(`ctx.fs.${method}`, { path, ...toContent(content, encoding) });
    } else if (append) await callServer("ctx.fs.appendFile", { path });
    else if ((await callServer<{ postponed: boolean }>("ctx.sh.truncate", { path })).postponed) {
      pendingTruncations.add(path);
    }
  }

  async function close() {
    for (const path of pendingTruncations) await callServer("ctx.fs.writeFile", { path });
    pendingTruncations.clear();
  }

  async function statPath(path: string, follow: boolean): Promise<FsStat> {
    const result = await callServer<{ entry: FileEntry; path: string }>("ctx.fs.stat", { path, follow });
    return { ...result.entry, mtime: new Date(result.entry.mtime), identity: result.path };
  }

  const listEntries = async (path: string) =>
    (await callServer<{ entries: FileEntry[] }>("ctx.fs.readdir", { path })).entries;
  const callWriteMethod = async (method: string, args: Record<string, unknown>) =>
    void await callServer(method, args);
  const closeAndCall = (method: string, args: Record<string, unknown>) =>
    close().then(() => callWriteMethod(method, args));

  const serverFs: Omit<IFileSystem, "resolvePath" | "getAllPaths"> = {
    readFile: async (path, encoding) => (await readContent(path)).toString(getEncodingName(encoding)),
    // Without it, the shell builds this string a byte at a time.
    readFileBytes: async (path) => (await readContent(path)).toString("latin1") as never,
    readFileBuffer: async (path) => new Uint8Array(await readContent(path)),
    writeFile: writeContent,
    appendFile: (path, content, encoding) => writeContent(path, content, encoding, true),
    exists: async (path) => (await callServer<{ exists: boolean }>("ctx.fs.exists", { path })).exists,
    stat: (path) => statPath(path, true),
    lstat: (path) => statPath(path, false),
    realpath: async (path) => (await statPath(path, true)).identity!,
    readdir: async (path) => (await listEntries(path)).map(({ name }) => name),
    readdirWithFileTypes: listEntries,
    readlink: async (path) => (await callServer<FileContentFields>("ctx.sh.readlink", { path })).text!,
    mkdir: (path, flags) => callWriteMethod("ctx.fs.mkdir", { ...flags, path }),
    createExclusive: (path, options) => callWriteMethod("ctx.sh.create", { ...options, path }),
    rm: (path, flags) => closeAndCall("ctx.fs.rm", { ...flags, path }),
    mv: (source, path) => closeAndCall("ctx.fs.mv", { source, path }),
    cp: async (source, path, flags) =>
      SYSTEM_PATH.test(source)
        ? writeContent(path, await systemFs.readFileBuffer(source), undefined)
        : closeAndCall("ctx.fs.cp", { ...flags, source, path }),
    chmod: (path, mode) => callWriteMethod("ctx.sh.touch", { path, mode }),
    utimes: (path, _, mtime) => callWriteMethod("ctx.sh.touch", { path, mtime: mtime.getTime() }),
    symlink: (target, path) => callWriteMethod("ctx.sh.symlink", { target, path }),
    link: (_, path) => Promise.reject(new Error(`ENOTSUP: there are no hard links, '${path}'`)),
  };

  const routedMethods = Object.entries(serverFs).map((
    [name, method],
  ) => [name, (path: string, ...rest: unknown[]) => {
    if (
      [path, ...name === "cp" || name === "mv" ? [rest[0]] : []].includes(EMPTY_PATH) && name !== "exists"
    ) {
      return Promise.reject(new Error("ENOENT: no such file or directory, ''"));
    }
    if (path === "/dev/null" && /^(write|append)File$/.test(name)) return Promise.resolve();
    const isSystemPath = SYSTEM_PATH.test(path) && name !== "cp" && name !== "symlink";
    return Reflect.apply(isSystemPath ? Reflect.get(systemFs, name) : method, systemFs, [path, ...rest]);
  }]);
  const fs: IFileSystem = {
    ...Object.fromEntries(routedMethods),
    resolvePath: (base, path) => path ? systemFs.resolvePath(base, path) : EMPTY_PATH,
    getAllPaths: () => [],
  };
  return { fs, close };
}
