/** `stdlib.retry`. It uses the script's timers, clock and random seed, so a replay waits for the same delays. */

import { peekResult } from "./failed_calls.ts";

interface RetryOptions {
  retries?: number;
  minDelayMs?: number;
  maxDelayMs?: number;
  budgetMs?: number;
  signal?: AbortSignal;
  retryOn?: (errorOrResult: unknown, attempt: number) => unknown;
}

const TRANSIENT_STATUSES = [429, 502, 503, 504];

function isTransientFailure(result: unknown): boolean {
  const { ok, success, status } = Object(peekResult(result));
  return (ok === false || success === false) && TRANSIENT_STATUSES.includes(status);
}

/** Returns the delay of a response's `Retry-After` header, which has seconds or a date, or NaN. */
function readRetryAfterMs(outcome: unknown): number {
  const { headers } = Object(peekResult(outcome));
  const header = String(headers instanceof Headers ? headers.get("retry-after") : headers?.["retry-after"]);
  return /^\s*\d+\s*$/.test(header) ? Number(header) * 1000 : Math.max(Date.parse(header) - Date.now(), 0);
}

/** Resolves after `delayMs`, or as soon as `signal` is aborted. */
function sleep(delayMs: number, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    const finish = () => (clearTimeout(timer), signal?.removeEventListener("abort", finish), resolve());
    const timer = setTimeout(finish, signal?.aborted ? 0 : delayMs);
    signal?.addEventListener("abort", finish);
  });
}

async function retryCall(call: (attempt: number) => unknown, options: RetryOptions = {}): Promise<unknown> {
  const { retries = 3, minDelayMs = 200, maxDelayMs = 5000, budgetMs = 30_000, signal, retryOn } = options;
  if (typeof call !== "function") {
    throw new TypeError("stdlib.retry takes a function, as in retry(() => fetch(url)).");
  }
  for (const [name, value] of Object.entries({ retries, minDelayMs, maxDelayMs, budgetMs })) {
    if (typeof value === "number" && value >= 0) continue;
    throw new TypeError(`stdlib.retry: \`${name}\` must be a non-negative number, not ${value}.`);
  }
  const deadline = Date.now() + budgetMs;
  let outcome, hasThrown, backoffMs = minDelayMs;
  for (let attempt = 1;; attempt++, backoffMs *= 2) {
    signal?.throwIfAborted();
    try {
      [outcome, hasThrown] = [await call(attempt), false];
    } catch (error) {
      [outcome, hasThrown] = [error, true];
    }
    if (attempt > retries) break;
    if (!(retryOn ? await retryOn(outcome, attempt) : hasThrown || isTransientFailure(outcome))) break;
    backoffMs = Math.min(backoffMs, maxDelayMs);
    const retryAfterMs = Math.min(readRetryAfterMs(outcome), maxDelayMs);
    const delayMs = Number.isNaN(retryAfterMs) ? backoffMs * (1 + Math.random()) / 2 : retryAfterMs;
    if (Date.now() + delayMs > deadline) break;
    // This read marks a discarded `ctx.swarm` result as checked. The script must still check the last one.
    void Object(outcome).success;
    await sleep(delayMs, signal);
  }
  if (hasThrown) throw outcome;
  return outcome;
}

export const retry = Object.assign(retryCall, {
  wrap: (call: (...args: unknown[]) => unknown, options?: RetryOptions) => (...args: unknown[]) =>
    retryCall(() => call(...args), options),
});
