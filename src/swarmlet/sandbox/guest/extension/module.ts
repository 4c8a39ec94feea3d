/** Loads an extension's module, and builds the `ctx` of its handlers. */

import { type CompiledModule, compileModule } from "../runtime/compiler.ts";
import { toJson } from "../runtime/json.ts";
import { parseConfig, toJsonSchema } from "../runtime/zod.ts";
import { getCurrentScope } from "./scope.ts";

type Handler = (event: unknown, ctx: object) => unknown;

/** The `swarm-extension` module. */
export const decisions = {
  block: (reason: unknown) => ({ action: "block", reason }),
  modify: (data: unknown) => ({ action: "modify", data }),
};

const callStateMethod = async (method: string, args: object) =>
  (await getCurrentScope().calls.startCall(`ctx.state.${method}`, args) as { value: unknown }).value;

export const state = {
  get: (key: unknown) => callStateMethod("get", { key }),
  set: async (key: unknown, value: unknown) => void await callStateMethod("set", { key, value }),
  incr: (key: unknown, by: unknown) => callStateMethod("incr", { key, by }),
  del: async (key: unknown) => void await callStateMethod("del", { key }),
};

function formatLogData(data: unknown): string {
  try {
    return data instanceof Error ? String(data) : JSON.stringify(data);
  } catch {
    return "(not JSON)";
  }
}

export const log = Object.fromEntries(
  ["debug", "info", "warn", "error"].map((level) => [
    level,
    (message: unknown, data?: unknown) =>
      getCurrentScope().sendLogLine(
        level,
        data === undefined ? String(message) : `${message} ${formatLogData(data)}`,
      ),
  ]),
);

export class Extension {
  compiled?: CompiledModule;
  readonly #handlers: Handler[] = [];
  #config: unknown;

  constructor(private readonly swarm: object, private readonly maxBytes: number) {}

  /** Returns the handlers' registrations as JSON. Without `config`, returns the config's JSON Schema. */
  async load({ source, config }: { source: string; config?: unknown }): Promise<string> {
    this.compiled = compileModule(source);
    const { default: register, config: schema } = await this.compiled.evaluate();
    if (config === undefined) return JSON.stringify(schema === undefined ? null : toJsonSchema(schema));
    if (typeof register !== "function") throw new TypeError("The default export must be a function.");
    this.#config = schema === undefined ? config : await parseConfig(schema, config);
    const registrations: object[] = [];
    let isLoading = true;
    await register({
      on: (event: unknown, handler: Handler, options?: object) => {
        if (!isLoading) throw new TypeError("Call api.on before the default export ends.");
        if (typeof handler !== "function") throw new TypeError(`The handler of ${event} is not a function.`);
        this.#handlers.push(handler);
        registrations.push({ ...options, event });
      },
    });
    isLoading = false;
    return JSON.stringify(registrations);
  }

  async handleEvent([index, eventInfo, event]: [number, { name: string }, unknown]): Promise<string> {
    const scope = getCurrentScope(),
      handler = this.#handlers[index],
      returnsDecision = eventInfo.name.startsWith("pre.");
    const result = await handler(event, {
      config: this.#config,
      event: eventInfo,
      swarm: this.swarm,
      state,
      log,
      get signal() {
        return scope.signal;
      },
    });
    return returnsDecision && result !== undefined ? toJson(result, "The result", this.maxBytes)[0] : "";
  }
}
