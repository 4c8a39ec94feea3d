/** Builds the script's globals and `ctx.swarm`. Stateful functions delegate to the current context. */

import { Buffer } from "node:buffer";
import { installKeyMaterialChecks } from "./config.ts";
import type { ExecutionContext } from "./context.ts";
import { createFetch } from "./fetch.ts";
import { LANGUAGE_GLOBALS, PLATFORM_GLOBALS } from "./globals.ts";
import { getElapsedMs, getTimeOrigin } from "./determinism.ts";
import type { Setup } from "./pipe.ts";
import { stdlib } from "./stdlib.ts";

function createForwardingConsole(getContext: () => ExecutionContext): Console {
  const names = Object.keys(console) as "log"[];
  const methods = names.filter((name) => typeof console[name] === "function")
    .map((name) => [name, (...args: unknown[]) => getContext().console[name]?.(...args)]);
  return Object.fromEntries(methods);
}

export function installGlobals(getContext: () => ExecutionContext): void {
  const clearTimer = (id: unknown) => getContext().timers.clearTimer(id);
  const fetch = createFetch(getContext);
  Object.assign(stdlib, fetch.stdlib);
  const overrides: Record<string, unknown> = {
    fetch: fetch.global,
    console: createForwardingConsole(getContext),
    performance: Object.defineProperty({ now: getElapsedMs }, "timeOrigin", {
      get: getTimeOrigin,
      enumerable: true,
    }),
    process: { env: {} },
    setTimeout: (callback: unknown, delay: unknown, ...args: unknown[]) =>
      getContext().timers.addTimer(callback, delay, args, false),
    setInterval: (callback: unknown, delay: unknown, ...args: unknown[]) =>
      getContext().timers.addTimer(callback, delay, args, true),
    clearTimeout: clearTimer,
    clearInterval: clearTimer,
  };
  AbortSignal.timeout = (delay) => {
    const controller = new AbortController();
    setTimeout(() => controller.abort(new DOMException("Signal timed out.", "TimeoutError")), delay);
    return controller.signal;
  };
  installKeyMaterialChecks(() => getContext().config);
  // The first call reassigns the global, which is about to become read-only.
  queueMicrotask(() => {});
  // A pooled Buffer shares its memory with those of earlier runs.
  Buffer.poolSize = 0;
  // `compile` mutates a shared RegExp even if it is frozen.
  Object.assign(RegExp.prototype, { compile: undefined });

  // V8 blocks `eval`. The global is kept so that an indirect call is reported as an import violation.
  const names = [...LANGUAGE_GLOBALS, ...PLATFORM_GLOBALS, "eval"];
  const allowedGlobals = names.map((name) =>
    [name, overrides[name] ?? Reflect.get(globalThis, name)] as const
  );
  for (const name of Object.getOwnPropertyNames(globalThis)) {
    if (names.includes(name) || Reflect.deleteProperty(globalThis, name)) continue;
    Object.defineProperty(globalThis, name, { value: undefined, writable: false });
  }
  for (const [name, value] of allowedGlobals) {
    Object.defineProperty(globalThis, name, { value, writable: false, configurable: false });
  }
}

/** Returns the prototype of `ctx.swarm`, which has a failing function for each method of an absent feature. */
function createAbsentMethods({ absentMethods }: Setup): object {
  return new Proxy({}, {
    get(target, method, receiver) {
      if (typeof method !== "string" || method in target) return Reflect.get(target, method, receiver);
      const pattern = Object.keys(absentMethods).find((pattern) => new RegExp(`^(${pattern})$`).test(method));
      if (!pattern) return undefined;
      const message = `ctx.swarm.${method} failed: ${absentMethods[pattern]}`;
      return () => Promise.reject(Object.assign(new Error(message), { code: "feature_absent" }));
    },
  });
}

export function createSwarm(setup: Setup, getContext: () => ExecutionContext): object {
  const calls = setup.methods.map((
    method,
  ) => [method, (args: unknown) => getContext().calls.startCall(method, args)]);
  const swarm = Object.setPrototypeOf(Object.fromEntries(calls), createAbsentMethods(setup));
  return Object.defineProperty(swarm, "config", { get: () => getContext().config, enumerable: true });
}
