/** A script's default export: `args` first, `ctx` second. */
export type ScriptMain = (args: any, ctx: ScriptContext) => unknown;

export interface ScriptContext {
  swarm: ScriptSwarm;
  db: ScriptDb;
  /** What started this run. Null for the operator, a schedule or a public endpoint. */
  caller: ScriptCaller;
  stdlib: ScriptStdlib;
  logger: ScriptLogger;
  api: ScriptApiRegistry;
  mcp: ScriptMcpRegistry;
  fs: ScriptFs;
  /** Bash on the same files, starting in `/afs`, with no git, curl or network. It does not throw: check `exitCode`. */
  sh(
    command: string,
    options?: { cwd?: string; env?: Record<string, string>; stdin?: string },
  ): Promise<{ stdout: string; stderr: string; exitCode: number }>;
  /** `run` and `step` exist only in a durable run. Use `ctx: DurableContext`; the topic `steps` has their types. */
  run?: ScriptRunContext;
  step?: ScriptWorkflowSteps;
}

export interface ScriptSwarm extends SwarmSdk {
  config: SwarmConfig;
}

export type ScriptCaller =
  | { kind: "agent"; agentId: string }
  | { kind: "script"; agentId: string; scriptId?: string; objectId?: string }
  | null;

export interface ScriptDb {
  /** `sqlite` on either database. */
  readonly dialect: "sqlite" | "postgres";
  /** Like `ctx.swarm.db_query`, but returns an object for each row, and throws on an error. */
  query<Row = Record<string, any>>(sql: string | { sqlite: string; postgres?: string }, params?: object): Promise<Row[]>;
}

export interface SwarmConfig {
  /** A token that is valid only for this run. */
  apiKey: Redacted<string>;
  agentId: Redacted<string>;
  mcpBaseUrl: Redacted<string>;
  get<T = string>(key: string): Redacted<T> | undefined;
}

/** Prints as `<redacted>`. `ctx.stdlib.Redacted.value` unwraps it. */
export interface Redacted<T = string> {
  readonly __wraps?: T;
  toString(): "<redacted>";
  toJSON(): "<redacted>";
}

export interface ScriptFetchInit extends RequestInit {
  /** The total number of attempts. Defaults to 3, or to 1 for POST and PATCH. */
  retries?: number;
  /** Applies to each attempt. Defaults to 30,000. */
  timeoutMs?: number;
}

export interface RetryOptions {
  /** The number of calls after the first. Defaults to 3. */
  retries?: number;
  /** The delay doubles from `minDelayMs` (200) to `maxDelayMs` (5,000). No retry starts after `budgetMs` (30,000). */
  minDelayMs?: number;
  maxDelayMs?: number;
  budgetMs?: number;
  signal?: AbortSignal;
  retryOn?: (errorOrResult: any, attempt: number) => boolean | Promise<boolean>;
}

export interface ScriptStdlib {
  /** Calls `fn` again if it throws, or returns a failure with status 429, 502, 503 or 504. `retryOn` replaces that rule. */
  retry: {
    <T>(fn: (attempt: number) => T, options?: RetryOptions): Promise<Awaited<T>>;
    wrap<A extends unknown[], T>(fn: (...args: A) => T, options?: RetryOptions): (...args: A) => Promise<Awaited<T>>;
  };
  /** `fetch` that retries after a network error, 408, 429 or 5xx. `[REDACTED:KEY]` in a header is filled in. */
  fetch(input: string | URL | Request, init?: ScriptFetchInit): Promise<Response>;
  /** Like `fetch`, but returns parsed JSON, or text for another content type. A status outside 2xx throws. */
  fetchJson<T = any>(input: string | URL | Request, init?: ScriptFetchInit): Promise<T>;
  /** The lines that match a regular expression, in a file or below a directory. `cwd` defaults to `/afs`. */
  grep(pattern: string, cwd?: string): Promise<{ path: string; line: number; text: string }[]>;
  /** The files that match, relative to `cwd`. */
  glob(pattern: string, cwd?: string): Promise<string[]>;
  /** The rows as aligned text under a header. */
  table(rows: readonly object[]): string;
  /** Decodes by the byte order mark, the charset of `contentType` or HTML's `<meta>`, or else as UTF-8. */
  decodeText(bytes: Uint8Array, contentType?: string): string;
  /** A page's title and plain text, without scripts, styles, menus and footers. */
  htmlToText(html: string): { title: string; text: string };
  Redacted: {
    value<T>(wrapped: Redacted<T>): T;
    meta(wrapped: Redacted<unknown>): { type: "system" | "user"; isSecret: boolean };
    isSecret(wrapped: Redacted<unknown>): boolean;
    make<T>(value: T, meta?: { type: "system" | "user"; isSecret: boolean }): Redacted<T>;
  };
}

/** UTF-8 files. `/afs` and relative paths persist; `/afs/private` is per agent. Others are temporary. */
export interface ScriptFs {
  readFile(path: string): Promise<string>;
  writeFile(path: string, content: string | Uint8Array): Promise<void>;
  appendFile(path: string, content: string | Uint8Array): Promise<void>;
  readdir(path: string): Promise<string[]>;
  stat(path: string): Promise<{ isFile: boolean; isDirectory: boolean; size: number; mtime: string }>;
  exists(path: string): Promise<boolean>;
  mkdir(path: string, options?: { recursive?: boolean }): Promise<void>;
  rm(path: string, options?: { recursive?: boolean; force?: boolean }): Promise<void>;
  cp(from: string, to: string, options?: { recursive?: boolean }): Promise<void>;
  mv(from: string, to: string): Promise<void>;
}

/** `warn` and `error` go to the run's stderr, and `log` to its stdout. */
export interface ScriptLogger extends Console {}

/** These registries have one client per connection. The topic `connections` has their types. */
export interface ScriptApiRegistry {}
export interface ScriptMcpRegistry {}

/** A status outside 2xx throws an Error with `status` and `body`, unless `raw` is set. */
export interface ScriptApiMethod<A, R> {
  (args: A | ({} extends A ? undefined : never), options: ScriptApiOptions & { raw: true }): Promise<ScriptApiRawResult>;
  (...params: ScriptCall<A, ScriptApiOptions & { raw?: false }>): Promise<R>;
}
/** Returns `data`. A response with `errors` throws an Error whose `body` is `{ data, errors }`. */
export interface ScriptGraphqlMethod {
  (query: string, variables: object | undefined, options: ScriptGraphqlOptions & { raw: true }): Promise<ScriptApiRawResult>;
  <T = any>(query: string, variables?: object, options?: ScriptGraphqlOptions & { raw?: false }): Promise<T>;
}
/** A tool that fails does not throw: check `isError`. */
export type ScriptMcpMethod<A, R> = (...params: ScriptCall<A, { timeoutMs?: number }>) => Promise<{
  content: { type: string; text?: string; [key: string]: any }[];
  structuredContent?: R;
  isError?: boolean;
}>;
export type ScriptCall<A, Options> = {} extends A ? [args?: A, options?: Options] : [args: A, options?: Options];
export type ScriptApiOptions = { headers?: Record<string, string>; retries?: number; timeoutMs?: number };
export type ScriptGraphqlOptions = ScriptApiOptions & { operationName?: string };
export interface ScriptApiRawResult {
  ok: boolean;
  status: number;
  statusText: string;
  headers: Record<string, string>;
  url: string;
  response: Response;
}

export type ScriptScope = "agent" | "global";
export type ScriptFsMode = "none" | "workspace-rw";
export type JsonValue = null | boolean | number | string | JsonValue[] | { [key: string]: JsonValue };

/** Check `success` first. If the call failed, `data` contains the error instead of a `T`. */
export type SdkResponse<T> = { success: boolean; status: number; data: T & Refusal };
export type Refusal = { error: string; code?: string; success?: boolean; message?: string };
export type KvSdkResponse<T, _Status = number> = SdkResponse<T>;
