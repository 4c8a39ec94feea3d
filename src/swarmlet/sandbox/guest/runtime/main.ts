/**
 * The entry point of a script process. It runs one script at a time and reads the pipe only when the event loop is
 * idle, so it needs no reader thread and the event order is deterministic.
 */

import { addRegistries } from "./clients.ts";
import { type CompiledModule, compileModule } from "./compiler.ts";
import { createConfig } from "./config.ts";
import { createDatabase } from "./database.ts";
import { createFiles } from "./files.ts";
import { MODULES } from "./imports.ts";
import { addLibraries } from "./libraries.ts";
import { linkScript } from "./linker.ts";
import type { ModuleGraph } from "./module_graph.ts";
import { lockDownRealm } from "./lockdown.ts";
import { applyPinOptions, type PinOptions } from "./determinism.ts";
import {
  flushFrames,
  FromServer,
  receiveFrame,
  sendFrame,
  type Setup,
  splitFields,
  ToServer,
} from "./pipe.ts";
import { createSwarm } from "./platform.ts";
import { realm } from "./realm.ts";
import { Execution } from "./execution.ts";
import { stdlib } from "./stdlib.ts";
import { createDurableContext, type DurableOptions } from "./steps.ts";
import { getZod } from "./zod.ts";

const collectGarbage: (options: object) => void = Reflect.get(globalThis, "gc");
const setup: Setup = JSON.parse(receiveFrame());
/** The source cache, by slot. The server assigns the slots. */
const scripts: { source: string; modules?: ModuleGraph; compiled?: CompiledModule }[] = [];
let execution: Execution | undefined;

/** Handles the frames that may arrive between runs, and returns the one that starts the next run. */
function receiveJobFrame(): string {
  while (true) {
    const frame = receiveFrame();
    if (frame[0] !== FromServer.Compact) return frame;
    if (frame.slice(1) === "zod") getZod();
    // Only this flavor returns the freed pages to the operating system.
    collectGarbage({ type: "major", execution: "sync", flavor: "last-resort" });
    sendFrame(ToServer.Ready);
  }
}

function startNextRun(): void {
  const frame = receiveJobFrame();
  const [slot, identities, pinField, args, source] = splitFields(frame, 5);
  const { config, caller, modules } = JSON.parse(identities);
  if (source !== undefined) scripts[Number(slot)] = { source, modules };
  const script = scripts[Number(slot)];
  const ctx = { swarm, db, stdlib, logger: console, fs, sh, caller: Object.freeze(caller) };
  const invocation = frame[0] === FromServer.Describe
    ? undefined
    : { args: args ? JSON.parse(args) : undefined, ctx: frame[0] === FromServer.Run ? ctx : undefined };
  const pinOptions: PinOptions & { durable?: DurableOptions } | undefined = pinField
    ? JSON.parse(pinField)
    : undefined;
  applyPinOptions(pinOptions);
  execution = new Execution(setup, createConfig(config), pinOptions?.durable);
  addRegistries(ctx, execution);
  if (pinOptions?.durable) {
    Object.assign(
      ctx,
      createDurableContext(
        pinOptions.durable,
        invocation?.args,
        execution.calls.startCall.bind(execution.calls),
      ),
    );
  }
  const compile = () =>
    script.modules ? linkScript(script.source, script.modules) : compileModule(script.source);
  execution.start(() => script.compiled ??= compile(), invocation);
}

function advanceExecution(): void {
  if (execution?.advance()) return;
  // The result is sent before the realm is restored, so a failed restore is reported to the next run.
  flushFrames();
  execution = undefined;
  if (realm.restore()) return startNextRun();
  while (true) {
    receiveFrame();
    sendFrame(ToServer.Tainted);
  }
}

/** An error outside a run comes from the runtime itself, and terminates the process. */
function addExecutionListener<K extends keyof WindowEventMap>(
  type: K,
  handle: (execution: Execution, event: WindowEventMap[K]) => void,
) {
  addEventListener(type, (event) => {
    if (!execution) return;
    event.preventDefault();
    handle(execution, event);
  });
}

addExecutionListener(
  "unhandledrejection",
  (execution, { promise, reason }) => execution.handleRejection(promise, reason),
);
addExecutionListener("rejectionhandled", (execution, { promise }) => execution.rejections.delete(promise));
addExecutionListener("error", (execution, { error }) => execution.recordFailure(error));
// Deno fires this event when the event loop is empty, and continues if it is cancelled.
addEventListener("beforeunload", (event) => {
  event.preventDefault();
  advanceExecution();
});

const swarm = createSwarm(setup, () => execution!);
const db = createDatabase(() => execution!);
const { fs, sh } = createFiles(() => execution!);
addLibraries(MODULES, () => execution!);
lockDownRealm(() => execution!, (file) => execution?.script?.findSource(file), [
  swarm,
  db,
  fs,
  sh,
]);

// The first compilation is the slowest, so it is done before the process reports that it is ready.
compileModule("export default async function (args: { id?: string }) { return { id: args.id }; }");
sendFrame(ToServer.Ready);
