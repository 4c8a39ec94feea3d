/** Gives each action an `Idempotency-Key`, which a repeat of the same request reuses. */

import { GUARD_MS } from "./click_guard.ts";

interface SentRequest {
  content: string;
  key: string;
  expiresAt: number;
}

const lastRequests = new WeakMap<Element, SentRequest>();

/** Return the key for a request of `source`. `content` is its URL and body. */
export function getIdempotencyKey(source: Element, content: string): string {
  const last = lastRequests.get(source);
  if (last?.content === content && performance.now() < last.expiresAt) return last.key;
  // `crypto.randomUUID` is not available over plain HTTP.
  const key = crypto.getRandomValues(new Uint32Array(4)).join("-");
  lastRequests.set(source, { content, key, expiresAt: Infinity });
  return key;
}

/** Call once the outcome of the request is known. Until then, a retry reuses the key. */
export function expireIdempotencyKey(source: Element): void {
  const last = lastRequests.get(source);
  if (last) last.expiresAt = performance.now() + GUARD_MS;
}
