/** Prepares the process for untrusted code: replaces Deno's globals and freezes all shared objects. */

import { NativeWebAssembly } from "./bundles.ts";
import type { ExecutionContext } from "./context.ts";
import { RunError } from "./failure.ts";
import { installFileTimestamps } from "./file_timestamps.ts";
import { importModule, MODULES } from "./imports.ts";
import { installSegmentsFreezing, listHiddenIntrinsics } from "./intrinsics.ts";
import { installDeterministicBuiltins } from "./determinism.ts";
import { installGlobals } from "./platform.ts";
import { realm } from "./realm.ts";
import { installStackTraces } from "./stack.ts";
import { Redacted } from "./stdlib.ts";
import { installReplayableCrypto } from "./subtle_crypto.ts";
import type { Transpiled } from "./transpiler.ts";

/** `contextMembers` are the shared objects that are reachable only through `ctx`. */
export function lockDownRealm(
  getContext: () => ExecutionContext,
  getSource: (file: string) => Transpiled | undefined,
  contextMembers: object[],
): void {
  const sharedObjects = [
    MODULES,
    ...contextMembers,
    importModule,
    NativeWebAssembly,
    RunError,
    Redacted.make(""),
    ...listHiddenIntrinsics(),
  ];
  installStackTraces(getSource);
  installDeterministicBuiltins();
  installFileTimestamps();
  installSegmentsFreezing();
  installReplayableCrypto(getContext);
  installGlobals(getContext);
  realm.freezeGlobals(sharedObjects);
}
