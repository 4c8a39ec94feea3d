/** One execution of a script. It owns all per-run state, and is discarded when the run ends. */

import { CallQueue } from "./calls.ts";
import type { CompiledModule } from "./compiler.ts";
import type { ExecutionContext } from "./context.ts";
import { describeFailure, RunError } from "./failure.ts";
import { toJson } from "./json.ts";
import { createConsole } from "./logs.ts";
import { getElapsedMs, sendClockReadings, setClock } from "./determinism.ts";
import { FromServer, receiveFrame, sendFrame, type Setup, splitFields, ToServer } from "./pipe.ts";
import type { DurableOptions } from "./steps.ts";
import { Timers } from "./timers.ts";
import { parseArgs, toJsonSchema } from "./zod.ts";

const MAX_WARNINGS = 10;

export class Execution implements ExecutionContext {
  readonly timers = new Timers();
  readonly calls: CallQueue;
  /** Rejections with no handler so far. */
  readonly rejections = new Map<Promise<unknown>, unknown>();
  script?: CompiledModule;
  #console?: Console;
  #result?: string;
  #failure?: { thrown: unknown };
  #arity?: number;
  /** Timers due by this time fire before the next frame is read. Later ones wait, so they cannot starve calls. */
  #lastEventTime = 0;
  /** The rest of a batch of replies. Each is a separate event. */
  #undeliveredReplies: string[] = [];

  constructor(
    private readonly setup: Setup,
    readonly config: object,
    private readonly durable?: DurableOptions,
  ) {
    this.calls = new CallQueue(setup, durable);
  }

  get console(): Console {
    return this.#console ??= createConsole(this.setup.maxLogBytes);
  }

  /**
   * Calls the default export. Without `invocation` it returns the args schema; without `ctx` it only parses `args`.
   */
  async start(compile: () => CompiledModule, invocation?: { args: unknown; ctx?: object }): Promise<void> {
    try {
      this.script = compile();
      // Clears the previous run's last match from `RegExp.$1` and the other static properties.
      /^/.test("");
      const { default: entry, argsSchema } = await this.script.evaluate();
      if (!invocation && entry === undefined && this.script.exports.size) {
        this.#result = "null";
        return;
      }
      if (typeof entry !== "function") {
        const message =
          "The script must export a default function: export default async function (args, ctx).";
        throw new RunError("eval_error", "TypeError", message);
      }
      this.#arity = entry.length;
      const args = invocation && argsSchema !== undefined
        ? await parseArgs(argsSchema, invocation.args)
        : invocation?.args;
      const result = invocation?.ctx
        ? await entry(args, invocation.ctx)
        : invocation || argsSchema === undefined
        ? null
        : toJsonSchema(argsSchema);
      let warningCount = 0;
      [this.#result] = toJson(result, "The result", this.setup.maxPayloadBytes, (description) => {
        if (warningCount++ < MAX_WARNINGS) {
          sendFrame(ToServer.Warning, `The result has {} where ${description}`);
        }
      });
    } catch (error) {
      this.recordFailure(error);
    }
  }

  /**
   * A rejection fails the run only if it is unhandled at the end. A step's fails it now: the end may be days away.
   */
  handleRejection(promise: Promise<unknown>, reason: unknown): void {
    if (this.calls.hasStepFailed) this.recordFailure(reason);
    else this.rejections.set(promise, reason);
  }

  recordFailure(thrown: unknown): void {
    this.#failure ??= { thrown };
  }

  /** Delivers the next event to the idle script. Returns false once the run has ended. */
  advance(): boolean {
    this.calls.hasStepFailed = false;
    const isSettled = this.#result !== undefined || this.#failure;
    const dueTime = isSettled ? undefined : this.timers.getNextDueTime();
    if (dueTime !== undefined && dueTime <= this.#lastEventTime) {
      try {
        this.timers.fireNextTimer();
      } catch (error) {
        this.recordFailure(error);
      }
      return true;
    }
    // A durable run that has failed does not wait for its steps, which may take days.
    const mustWait = dueTime !== undefined ||
      (this.calls.hasPendingCalls && !(this.durable && this.#failure));
    if (mustWait && this.#waitForEvent(dueTime)) return true;
    this.#sendOutcome();
    return false;
  }

  /** Ends the turn, and blocks until the server's next frame. Of a batch, returns the first reply. */
  #receiveEventFrame(dueTime: number | undefined): string {
    const idleMarker = this.durable && this.#result !== undefined ? "returned" : "";
    sendFrame(
      ToServer.Wait,
      dueTime === undefined
        ? idleMarker
        : Math.min(Math.max(Math.ceil(dueTime - getElapsedMs()), 0), 2 ** 31),
    );
    const frame = receiveFrame();
    if (frame[0] !== FromServer.Replies) return frame;
    this.#undeliveredReplies = JSON.parse(frame.slice(1));
    return this.#undeliveredReplies.shift()!;
  }

  /** Handles the server's next event. Returns false if that event ends the run. */
  #waitForEvent(dueTime: number | undefined): boolean {
    let frame = this.#undeliveredReplies.shift() ?? this.#receiveEventFrame(dueTime);
    if (frame[0] === FromServer.End) return false;
    if (frame[0] === FromServer.At) {
      const [time, inner] = splitFields(frame, 2);
      setClock(Number(time));
      frame = inner;
    }
    this.#lastEventTime = getElapsedMs();
    if (frame[0] !== FromServer.Wake) this.calls.handleReply(frame, !this.#failure);
    return true;
  }

  /** An exception that follows a read of a rejected call's data is reported after that call's error, its likely cause. */
  #recordUncheckedCall(): void {
    const error = this.calls.failedCalls?.findUncheckedError({ hasReadData: this.#failure !== undefined });
    if (!error) return;
    if (this.#failure) {
      const { name, message } = describeFailure(this.#failure.thrown);
      error.message += `\nThe script then threw ${name}: ${message}`;
    }
    this.#failure = { thrown: error };
  }

  #sendOutcome(): void {
    sendClockReadings();
    for (const reason of this.rejections.values()) this.recordFailure(reason);
    this.#recordUncheckedCall();
    if (this.#result === undefined) {
      this.recordFailure(new RunError("timeout", "TimeoutError", "never settles"));
    }
    if (!this.#failure) return sendFrame(ToServer.Result, this.#result!);
    sendFrame(
      ToServer.Failure,
      JSON.stringify({ ...describeFailure(this.#failure.thrown), arity: this.#arity }),
    );
  }
}
