/**
 * The entry point of an extension process. It reads the pipe only when the event loop is idle. The module is
 * evaluated once, and handlers run concurrently. `extension_process.py` is the server's side.
 */

import { createFiles } from "../runtime/files.ts";
import { restrictImports } from "../runtime/imports.ts";
import { lockDownRealm } from "../runtime/lockdown.ts";
import { getElapsedMs } from "../runtime/determinism.ts";
import { flushFrames, FromServer, receiveFrame, sendFrame, splitFields, ToServer } from "../runtime/pipe.ts";
import { createSwarm } from "../runtime/platform.ts";
import { decisions, Extension, log, state } from "./module.ts";
import { activeScopes, type ExtensionSetup, getCurrentScope, Scope } from "./scope.ts";

const setup: ExtensionSetup = JSON.parse(receiveFrame());
const swarm = createSwarm(setup, getCurrentScope);
const extension = new Extension(swarm, setup.maxPayloadBytes);
let hasStarted = false;
/** The remaining events of a batched frame. */
let queuedEvents: string[] = [];

function endTurn(): void {
  const finishedIds = [];
  let earliestScope: Scope | undefined;
  for (const scope of activeScopes.values()) {
    if (scope.isDone) finishedIds.push(scope.id), activeScopes.delete(scope.id);
    else if ((scope.nextDueTime ?? Infinity) < (earliestScope?.nextDueTime ?? Infinity)) {
      earliestScope = scope;
    }
  }
  const delay = earliestScope
    ? Math.min(Math.max(Math.ceil(earliestScope.nextDueTime! - getElapsedMs()), 0), 2 ** 31)
    : "";
  sendFrame(ToServer.Wait, delay, earliestScope?.id ?? "", ...finishedIds);
}

function receiveTurn(): string[] {
  const event = queuedEvents.shift();
  if (event) {
    flushFrames(); // Otherwise a hang in this turn is attributed to the previous one.
    return event.split("\0");
  }
  const [id, frame] = splitFields(receiveFrame(), 2);
  if (frame[0] !== FromServer.Handle) return [id, frame];
  queuedEvents = frame.split("\n");
  return [id, queuedEvents.shift()!];
}

function takeTurn(): void {
  const [id, frame] = receiveTurn();
  const scope = activeScopes.get(id) ?? new Scope(id, setup);
  scope.beginTurn(() => {
    switch (frame[0]) {
      case FromServer.Load:
        return scope.runHandler(() => extension.load(JSON.parse(frame.slice(1))));
      case FromServer.Handle:
        return scope.runHandler(() => extension.handleEvent(JSON.parse(frame.slice(1))));
      case FromServer.Wake:
        return scope.fireTimer(getElapsedMs());
      case FromServer.End:
        return scope.abort();
      default:
        return scope.handleReply(frame);
    }
  });
}

addEventListener("unhandledrejection", (event) => {
  event.preventDefault();
  getCurrentScope().logUncaughtError(event.reason);
});
addEventListener("error", (event) => {
  event.preventDefault();
  getCurrentScope().logUncaughtError(event.error);
});
addEventListener("beforeunload", (event) => {
  event.preventDefault();
  if (hasStarted) endTurn();
  hasStarted = true;
  takeTurn();
});

restrictImports("An extension may import swarm-extension, zod and stdlib, and only statically", {
  "swarm-extension": decisions,
});
createFiles(getCurrentScope);
lockDownRealm(getCurrentScope, (file) => extension.compiled?.findSource(file), [swarm, state, log]);
sendFrame(ToServer.Ready);
