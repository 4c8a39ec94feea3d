/** Lazy loading of large libraries. The server sends each bundle when the process first requests it. */

import { Script } from "node:vm";
import type { LibraryBundle } from "../libraries/catalog.ts";
import { receiveFrame, sendFrame, ToServer } from "./pipe.ts";

type BundleFunction = (
  provide: (exported: unknown) => void,
  require: () => object,
  WebAssembly?: object,
) => void;

const compiledBundles = new Map<string, BundleFunction>();

/** Hidden from scripts. Only the jq bundle uses it. */
export const NativeWebAssembly = WebAssembly;
let jqModule: WebAssembly.Module | undefined;

/** Instantiates synchronously, so that a replay sees the same event order. Compiles once per process. */
function createWebAssembly() {
  const { Instance, Module, RuntimeError } = NativeWebAssembly;
  const instantiate = (bytes: BufferSource, imports: WebAssembly.Imports) =>
    Promise.resolve({ instance: new Instance(jqModule ??= new Module(bytes), imports) });
  return { instantiate, RuntimeError };
}

/** Evaluates the bundle again and returns what it passes to `provide`. Its `require` returns `{}`. */
export function loadBundle<T>(name: "decorators" | "html" | "jq" | "shell" | "zod" | LibraryBundle): T {
  if (!compiledBundles.has(name)) {
    sendFrame(ToServer.NeedBundle, name);
    const script = new Script(
      `(function (provide, require, WebAssembly, process) { "use strict"; ${receiveFrame()}\n})`,
    );
    compiledBundles.set(name, script.runInThisContext());
  }
  let bundleExports;
  compiledBundles.get(name)!(
    (exported) => bundleExports = exported,
    () => ({}),
    name === "jq" ? createWebAssembly() : undefined,
  );
  return bundleExports as T;
}
