/** `fetch`, `stdlib.fetch` and `stdlib.fetchJson`. The server validates and sends each request. */

import { Buffer } from "node:buffer";
import type { ExecutionContext } from "./context.ts";

type Input = string | URL | Request;
type Init = RequestInit & { retries?: number; timeoutMs?: number };

/** The server's reply to a `fetch` call. `content` is base64. */
export interface FetchResult {
  status: number;
  statusText: string;
  headers: [string, string][];
  content: string;
  url: string;
  redirected: boolean;
}

/** Below `maxCallsInFlight`, so that a `fetch.abort` call is never queued. */
const MAX_CONCURRENT_REQUESTS = 24;
/** Checked in the guest, because encoding a larger body could exceed the memory limit. */
const MAX_BODY_MIB = 16;
const MAX_QUOTED_CHARACTERS = 1000;
/** The content type that Deno sets for a `FormData` body. */
const DENO_FORM_TYPE = /^multipart\/form-data; boundary=(?=.{32}$)-{4,}\d+$/;

/** Limits one run to `MAX_CONCURRENT_REQUESTS`. */
class RequestQueue {
  #lastHandle = 0;
  #freeSlotCount = MAX_CONCURRENT_REQUESTS;
  readonly #queuedStarts = new Set<() => void>();

  constructor(private readonly context: ExecutionContext) {}

  enqueueRequest(method: string, args: object, signal?: AbortSignal): Promise<unknown> {
    const handle = signal && ++this.#lastHandle;
    return new Promise((resolve, reject) => {
      signal?.throwIfAborted();
      const abort = () => {
        reject(signal!.reason);
        if (!this.#queuedStarts.delete(start)) this.context.calls.startCall("fetch.abort", { handle });
      };
      const start = () => {
        this.context.calls.startCall(method, { ...args, handle }).finally(() => {
          signal?.removeEventListener("abort", abort);
          this.#freeSlotCount++;
          this.#startNext();
        }).then(resolve, reject);
      };
      signal?.addEventListener("abort", abort);
      this.#queuedStarts.add(start);
      this.#startNext();
    });
  }

  #startNext(): void {
    const [start] = this.#queuedStarts;
    if (!start || !this.#freeSlotCount) return;
    this.#queuedStarts.delete(start);
    this.#freeSlotCount--;
    start();
  }
}

/** `new Response` cannot set a URL, and rejects some status codes that servers send. */
function overrideMetadata(response: Response, metadata: Omit<FetchResult, "headers" | "content">): Response {
  const ok = metadata.status >= 200 && metadata.status < 300;
  const clone = () => overrideMetadata(Response.prototype.clone.call(response), metadata);
  for (const [name, value] of Object.entries({ ...metadata, ok, clone })) {
    Object.defineProperty(response, name, { value });
  }
  return response;
}

export function toResponse({ headers, content, ...metadata }: FetchResult): Response {
  return overrideMetadata(
    new Response(content ? Uint8Array.fromBase64(content) : null, { headers }),
    metadata,
  );
}

/** Parses JSON. An integer outside the safe range is returned as a string. */
export function parseJson(text: string): unknown {
  if (!/\d{16}/.test(text)) return JSON.parse(text);
  return JSON.parse(
    text,
    (_key, value, { source = "" }: { source?: string } = {}) =>
      !Number.isSafeInteger(value) && /^-?\d+$/.test(source) ? source : value,
  );
}

/** Returns parsed JSON, or text for another content type. Throws for a status outside 2xx. */
async function readJson(response: Response): Promise<unknown> {
  const { status, statusText, url } = response;
  const text = await response.text();
  const createError = (summary: string) => {
    const quoted = text.length > MAX_QUOTED_CHARACTERS ? `${text.slice(0, MAX_QUOTED_CHARACTERS)}…` : text;
    const error = new Error(`${url.split("?")[0]} answered ${summary}: ${quoted || "(no body)"}`);
    return Object.assign(error, { status, statusText, body: text });
  };
  if (!response.ok) throw createError(`${status} ${statusText}`.trim());
  if (!/[/+]json\s*(;|$)/i.test(response.headers.get("content-type") ?? "")) return text;
  try {
    return text ? parseJson(text) : null;
  } catch {
    throw createError(`${status} with malformed JSON`);
  }
}

/** Deno's multipart boundary does not use the run's seed, so a replay would send a different request. */
function replaceBoundary(form: Uint8Array, headers: Headers): Uint8Array {
  const [type, nativeBoundary] = headers.get("content-type")!.split("boundary="),
    boundary = crypto.randomUUID();
  if (!nativeBoundary) return form;
  headers.set("content-type", `${type}boundary=${boundary}`);
  return Buffer.from(Buffer.from(form).toString("latin1").replaceAll(nativeBoundary, boundary), "latin1");
}

export function createFetch(getContext: () => ExecutionContext) {
  const queues = new WeakMap<ExecutionContext, RequestQueue>();

  async function sendRequest(name: string, input: Input, init?: Init): Promise<Response> {
    const context = getContext(), request = new Request(input, init);
    if (!queues.has(context)) queues.set(context, new RequestQueue(context));
    const signal = init?.signal || input instanceof Request ? request.signal : undefined;
    const bytes = await request.bytes();
    if (bytes.length > MAX_BODY_MIB << 20) {
      throw new TypeError(`The request's body is over the limit of ${MAX_BODY_MIB} MiB.`);
    }
    const isForm = init?.body instanceof FormData ||
      (input instanceof Request && DENO_FORM_TYPE.test(request.headers.get("content-type") ?? ""));
    const body = (isForm ? replaceBoundary(bytes, request.headers) : bytes)
      .toBase64();
    const { url, method, redirect, headers } = request;
    const { retries, timeoutMs } = init ?? {};
    const args = { url, method, redirect, headers: [...headers], body, retries, timeoutMs };
    try {
      return toResponse(await queues.get(context)!.enqueueRequest(name, args, signal) as FetchResult);
    } catch (error) {
      throw signal?.aborted ? signal.reason : new TypeError((error as Error).message);
    }
  }

  const fetchWithRetries = (input: Input, init?: Init) => sendRequest("ctx.stdlib.fetch", input, init);
  return {
    global: (input: Input, init?: Init) => sendRequest("fetch", input, init),
    stdlib: {
      fetch: fetchWithRetries,
      fetchJson: async (input: Input, init?: Init) => await readJson(await fetchWithRetries(input, init)),
    },
  };
}
