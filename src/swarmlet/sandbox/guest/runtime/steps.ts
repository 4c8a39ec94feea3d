/** `ctx.run` and `ctx.step` of a durable run. The server implements the steps. */

export const STEP_PREFIX = "ctx.step.";

export interface DurableOptions {
  run: { id: string; agentId: string };
  steps: string[];
  /** By SDK method, the key under which its MCP tool puts the result. */
  wraps: Record<string, string>;
  maxCallsInFlight: number;
}

export function createDurableContext(
  { run, steps }: DurableOptions,
  args: unknown,
  startCall: (method: string, args: object) => unknown,
): object {
  const createStepMethod = (name: string) => (label: unknown, config: object = {}) => {
    if (typeof label !== "string" || typeof config !== "object") {
      throw new TypeError(`A step takes a label and then its config: ctx.step.${name}("label", { … }).`);
    }
    return startCall(STEP_PREFIX + name, { ...config, label });
  };
  return {
    run: { ...run, args },
    step: Object.fromEntries(steps.map((name) => [name, createStepMethod(name)])),
  };
}

/** Adds keys such as `res.entry` and `res.tasks` beside `res.data`, as agent-swarm's durable runs return them. */
export function addToolKeys({ wraps }: DurableOptions, method: string, result: unknown): void {
  const { success, data } = Object(result), resultKey = wraps[method];
  if (resultKey === undefined || !data) return;
  const keys = { ...(resultKey && { [resultKey]: success ? data : null }), ...data };
  for (const key in keys) {
    if (key in (result as object)) continue;
    Object.defineProperty(result, key, { value: keys[key], writable: true, configurable: true });
  }
}
