/** `node:buffer`, `node:path` and `node:url`. Deno's own versions can reach the process, and share state between runs. */

import posix from "path-browserify";
import type { Provide } from "./catalog.ts";

declare const provide: Provide;

/** The directory in which `ctx.fs` resolves a relative path. */
const WORKING_DIRECTORY = "/afs";

const resolve = (...paths: string[]): string => posix.resolve(WORKING_DIRECTORY, ...paths);

const path: Record<string, unknown> = {
  ...Object.fromEntries(
    ["basename", "delimiter", "dirname", "extname", "isAbsolute", "join", "normalize", "parse", "sep"]
      .map((name) => [name, posix[name]]),
  ),
  resolve,
  relative: (from: string, to: string) => posix.relative(resolve(from), resolve(to)),
  // Node 19 and later add the dot that `ext` omits.
  format: (parts: { ext?: string }) => posix.format({ ...parts, ext: parts.ext?.replace(/^(?=[^.])/, ".") }),
};
path.posix = path;

function fileURLToPath(url: string | URL): string {
  const { protocol, hostname, pathname } = new URL(url);
  if (protocol !== "file:" || hostname || /%2f/i.test(pathname)) {
    throw new TypeError(`fileURLToPath takes a file: URL with no host and no encoded slash, not ${url}.`);
  }
  return decodeURIComponent(pathname);
}

function pathToFileURL(filePath: string): URL {
  const absolutePath = resolve(filePath).replace(/(?<!\/)$/, filePath.endsWith("/") ? "/" : "");
  return new URL(`file://${encodeURI(absolutePath).replace(/[?#]/g, encodeURIComponent)}`);
}

provide(() => ({
  "node:buffer": { Buffer: Reflect.get(globalThis, "Buffer"), Blob, File, atob, btoa },
  "node:path": path,
  "node:url": { URL, URLSearchParams, fileURLToPath, pathToFileURL },
}));
