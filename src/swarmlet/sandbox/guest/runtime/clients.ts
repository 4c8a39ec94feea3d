/** `ctx.api` and `ctx.mcp`. Connections are listed on first access, and the server builds each request. */

import { Buffer } from "node:buffer";
import type { ExecutionContext } from "./context.ts";
import { type FetchResult, parseJson, toResponse } from "./fetch.ts";
import { callBlocking } from "./pipe.ts";

type ConnectionKind = "openapi" | "graphql" | "mcp";
type Options = { raw?: boolean };

/** The server's reply to `ctx.api`. */
interface ApiReply extends FetchResult {
  form: "json" | "text" | "bytes";
  problem?: string;
}

/** The server's reply to `ctx.connections` for one slug. */
interface ClientMethods {
  reads?: Record<string, boolean>;
  aliases?: Record<string, string>;
}

const MAX_NESTING = 100;

/** Defines a getter that replaces itself with a data property on first access. */
function defineLazyProperty(target: object, name: string, createValue: () => unknown): void {
  const attributes = { enumerable: true, configurable: true };
  const set = (
    value: unknown,
  ) => (Reflect.defineProperty(target, name, { ...attributes, writable: true, value }), value);
  Object.defineProperty(target, name, { ...attributes, get: () => set(createValue()), set });
}

/** Encodes BigInts and bytes as `$bigint` and `$bytes` objects. Throws for values that JSON would corrupt. */
async function encodeArgument(value: unknown, depth = 0): Promise<unknown> {
  if (typeof value === "bigint") return { $bigint: String(value) };
  if (typeof value === "number" && !Number.isFinite(value)) throw new TypeError(`${value} cannot be sent.`);
  if (typeof value !== "object" || value === null) return value;
  if (depth > MAX_NESTING) throw new TypeError("The argument is circular, or nested too deep.");
  if (value instanceof Blob) {
    return { $bytes: (await value.bytes()).toBase64(), name: (value as File).name, type: value.type };
  }
  if (value instanceof ArrayBuffer || ArrayBuffer.isView(value)) {
    return encodeArgument(new Blob([value as ArrayBuffer]));
  }
  if ("toJSON" in value) return value;
  if (Array.isArray(value)) return Promise.all(value.map((item) => encodeArgument(item, depth + 1)));
  if (Symbol.iterator in value || value instanceof Promise) {
    throw new TypeError(`A ${value.constructor.name} cannot be sent. Pass a plain object or array.`);
  }
  const entries = Object.entries(value);
  for (const entry of entries) entry[1] = await encodeArgument(entry[1], depth + 1);
  return Object.fromEntries(entries);
}

function decodeReply({ form, problem, ...fetched }: ApiReply, { raw }: Options): unknown {
  const { status, statusText, url } = fetched;
  if (raw) {
    const response = toResponse(fetched);
    return {
      ok: response.ok,
      status,
      statusText,
      headers: Object.fromEntries(response.headers),
      url,
      response,
    };
  }
  const bytes = Uint8Array.fromBase64(fetched.content);
  let body: unknown = form === "bytes" ? bytes : Buffer.from(bytes.buffer).toString().replace(/^\uFEFF/, "");
  try {
    if (form === "json") body = body ? parseJson(body as string) : null;
  } catch {
    problem ??= `${url.split("?")[0]} answered ${status} with malformed JSON.`;
  }
  if (!problem) return body;
  throw Object.assign(new Error(problem), { status, statusText, body, response: toResponse(fetched) });
}

function createClient(context: ExecutionContext, slug: string, kind: ConnectionKind): object {
  async function sendRequest(
    method: string,
    fields: object,
    { raw, ...options }: Options = {},
  ): Promise<unknown> {
    const reply = await context.calls.startCall(method, {
      ...options,
      ...await encodeArgument(fields) as object,
      slug,
    });
    return kind === "mcp" ? (reply as { result: unknown }).result : decodeReply(reply as ApiReply, { raw });
  }

  if (kind === "graphql") {
    return {
      async graphql(query: string, variables?: object, options?: Options) {
        const response = await sendRequest("ctx.api.graphql", { query, variables }, options);
        return options?.raw ? response : (response as { data: unknown }).data;
      },
    };
  }
  const client: Record<string, unknown> = {}, method = kind === "mcp" ? "ctx.mcp" : "ctx.api";
  const { reads = {}, aliases = {} } = callBlocking<ClientMethods>("ctx.connections", { slug });
  for (const name in reads) {
    client[name] = (args?: object, options?: Options) =>
      sendRequest(method, { name, arguments: args, reads: reads[name] }, options);
  }
  // Not enumerable, so that `Object.keys` lists each tool once.
  for (const [alias, name] of Object.entries(aliases)) {
    Object.defineProperty(client, alias, { value: client[name], writable: true, configurable: true });
  }
  return client;
}

function createRegistry(context: ExecutionContext, member: "api" | "mcp"): object {
  const registry = {},
    { kinds = {} } = callBlocking<{ kinds?: Record<string, ConnectionKind> }>("ctx.connections", {});
  for (const [slug, kind] of Object.entries(kinds)) {
    if ((kind === "mcp") === (member === "mcp")) {
      defineLazyProperty(registry, slug, () => createClient(context, slug, kind));
    }
  }
  return registry;
}

export function addRegistries(ctx: object, context: ExecutionContext): void {
  defineLazyProperty(ctx, "api", () => createRegistry(context, "api"));
  defineLazyProperty(ctx, "mcp", () => createRegistry(context, "mcp"));
}
