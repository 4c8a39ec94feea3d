/** The queue of one run's calls to the server. */

import { toJson } from "./json.ts";
import { sendClockReadings } from "./determinism.ts";
import { FailedCalls } from "./failed_calls.ts";
import { FromServer, sendFrame, type Setup, splitFields, ToServer } from "./pipe.ts";
import { addToolKeys, type DurableOptions, STEP_PREFIX } from "./steps.ts";

interface PendingCall {
  method: string;
  json: string;
  byteCount: number;
  /** Created with the call, so that a failure has the user's stack frame even if nothing awaits it. */
  callSite: Error;
  resolve(value: unknown): void;
  reject(error: Error): void;
}

export class CallQueue {
  /** Created by the first `ctx.swarm` call that fails. */
  failedCalls?: FailedCalls;
  /** Whether the current turn began with a step's failure. */
  hasStepFailed = false;
  /** By call id. Ids from `#sentCount` on are queued until the in-flight limits allow them. */
  readonly #pendingCalls = new Map<number, PendingCall>();
  #startedCount = 0;
  #sentCount = 0;
  #bytesInFlight = 0;

  constructor(private readonly setup: Setup, private readonly durable?: DurableOptions) {}

  get hasPendingCalls(): boolean {
    return this.#pendingCalls.size > 0;
  }

  startCall(method: string, args: unknown): Promise<unknown> {
    const callSite = new Error();
    return new Promise((resolve, reject) => {
      const [json, byteCount] = toJson(args ?? {}, `The argument of ${method}`, this.setup.maxPayloadBytes);
      this.#pendingCalls.set(this.#startedCount++, { method, json, byteCount, callSite, resolve, reject });
      this.#sendQueuedCalls();
    });
  }

  /** Completes the call that `frame` replies to. Its promise settles only if `shouldDeliver` is true. */
  handleReply(frame: string, shouldDeliver: boolean): void {
    const kind = frame[0];
    const [id, json, message] = splitFields(frame, 3);
    const call = this.#pendingCalls.get(Number(id))!;
    this.#pendingCalls.delete(Number(id));
    this.#bytesInFlight -= call.byteCount;
    this.#sendQueuedCalls();
    this.hasStepFailed = kind === FromServer.Throw && call.method.startsWith(STEP_PREFIX);
    if (!shouldDeliver) return;
    if (kind === FromServer.Throw) return call.reject(Object.assign(call.callSite, { message }));
    const value = JSON.parse(json), isWrite = kind === FromServer.MustRead;
    if (this.durable) addToolKeys(this.durable, call.method, value);
    if (!isWrite && !(value?.success === false && this.setup.methods.includes(call.method))) {
      return call.resolve(value);
    }
    call.callSite.name = "UnreadFailure";
    call.callSite.message = message ?? `ctx.swarm.${call.method} failed: ${value.data?.message}`;
    this.failedCalls ??= new FailedCalls();
    call.resolve(
      this.failedCalls.trackResult(value, call.callSite, { isWrite, hasToolKeys: !!this.durable }),
    );
  }

  #sendQueuedCalls(): void {
    const { maxCallsInFlight } = this.durable ?? this.setup, { maxPayloadBytes } = this.setup;
    for (let call; (call = this.#pendingCalls.get(this.#sentCount));) {
      const inFlightCount = this.#pendingCalls.size - (this.#startedCount - this.#sentCount);
      if (inFlightCount >= maxCallsInFlight || this.#bytesInFlight + call.byteCount > maxPayloadBytes) return;
      this.#bytesInFlight += call.byteCount;
      sendClockReadings();
      sendFrame(ToServer.Call, this.#sentCount++, call.method, call.json);
    }
  }
}
