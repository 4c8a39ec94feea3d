/** One invocation of a handler, with its timers and calls. It lasts until all of them have finished. */

import { AsyncLocalStorage } from "node:async_hooks";
import { CallQueue } from "../runtime/calls.ts";
import { createConfig } from "../runtime/config.ts";
import { describeFailure } from "../runtime/failure.ts";
import { createConsole } from "../runtime/logs.ts";
import { flushFrames, sendFrame, type Setup, ToServer } from "../runtime/pipe.ts";
import type { ExecutionContext } from "../runtime/context.ts";
import { Timers } from "../runtime/timers.ts";

export interface ExtensionSetup extends Setup {
  maxLogLines: number;
  maxLineLength: number;
  /** The members of `ctx.swarm.config`. */
  swarmConfig: Record<string, string>;
}

/** Propagates across `await`, so that a global such as `fetch` finds its scope while handlers overlap. */
const scopeStorage = new AsyncLocalStorage<Scope>();
/** The scope of the server's last frame, and the scope to which the server attributes outgoing frames. */
let turnOwner: Scope, senderScope: Scope;

export const activeScopes = new Map<string, Scope>();

export function getCurrentScope(): Scope {
  return scopeStorage.getStore() ?? turnOwner;
}

function createAbortError(): Error {
  const error = new Error("The handler was cancelled at its time limit.");
  return Object.assign(error, { name: "ExtensionAbortedError" });
}

export class Scope implements ExecutionContext {
  #timers = new Timers();
  readonly #calls: CallQueue;
  #console?: Console;
  #config?: object;
  #controller?: AbortController;
  #isAborted = false;
  #hasReturned = false;
  #lineCount = 0;

  constructor(readonly id: string, private readonly setup: ExtensionSetup) {
    this.#calls = new CallQueue(setup);
    activeScopes.set(id, this);
  }

  get timers(): Timers {
    return this.#isAborted ? new Timers() : this.#selectSender().#timers;
  }

  get calls(): CallQueue {
    return this.#selectSender().#calls;
  }

  get console(): Console {
    return this.#selectSender().#console ??= createConsole(this.setup.maxLogBytes);
  }

  get config(): object {
    return this.#selectSender().#config ??= createConfig(this.setup.swarmConfig);
  }

  get signal(): AbortSignal {
    this.#controller ??= new AbortController();
    if (this.#isAborted) this.#controller.abort(createAbortError());
    return this.#controller.signal;
  }

  get nextDueTime(): number | undefined {
    return this.#timers.getNextDueTime();
  }

  get isDone(): boolean {
    return (this.#hasReturned || this.#isAborted) && !this.#calls.hasPendingCalls &&
      this.nextDueTime === undefined;
  }

  beginTurn(callback: () => void): void {
    turnOwner = senderScope = this;
    try {
      scopeStorage.run(this, callback);
    } catch (error) {
      this.logUncaughtError(error);
    }
  }

  /** `handler` resolves to JSON, or to an empty string. */
  async runHandler(handler: () => Promise<string>): Promise<void> {
    let finalFrame: Parameters<typeof sendFrame>;
    try {
      finalFrame = [ToServer.Result, await handler()];
      // A guard must not decide from the data of a rejected call that it never checked.
      const uncheckedError = this.#calls.failedCalls?.findUncheckedError({ hasReadData: true });
      if (uncheckedError) throw uncheckedError;
    } catch (error) {
      finalFrame = [ToServer.Failure, JSON.stringify(describeFailure(error))];
    }
    this.#hasReturned = true;
    if (this.#isAborted) return;
    this.#selectSender();
    sendFrame(...finalFrame); // Flushed at the end of the turn, so the server wakes once.
  }

  handleReply(reply: string): void {
    this.#calls.handleReply(reply, true);
  }

  fireTimer(now: number): void {
    if ((this.nextDueTime ?? Infinity) <= now) this.#timers.fireNextTimer();
  }

  abort(): void {
    this.#isAborted = true;
    this.#timers = new Timers();
    this.#controller?.abort(createAbortError());
  }

  sendLogLine(level: string, text: string): void {
    if (++this.#selectSender().#lineCount > this.setup.maxLogLines + 1) return;
    sendFrame(ToServer.Log, level, text.slice(0, this.setup.maxLineLength + 1));
    flushFrames();
  }

  /** Logs an error that is not part of a handler's result. */
  logUncaughtError(thrown: unknown): void {
    const { name, message } = describeFailure(thrown);
    if (this.#isAborted || name === "ExtensionAbortedError") return;
    if (activeScopes.has(this.id) || !turnOwner.#isAborted) {
      this.sendLogLine("error", `Uncaught ${name}: ${message}`);
    }
  }

  /** Returns the scope for outgoing frames. A finished scope's continuations run in the scope that resumed them. */
  #selectSender(): Scope {
    const scope = this.#isAborted || activeScopes.has(this.id) ? this : turnOwner;
    if (scope.#isAborted) throw createAbortError();
    if (scope !== senderScope) sendFrame(ToServer.Scope, (senderScope = scope).id);
    return scope;
  }
}
