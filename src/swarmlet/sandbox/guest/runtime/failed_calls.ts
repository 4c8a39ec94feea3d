/** Tracks whether a script checks the result of a failed `ctx.swarm` call. A successful call never reaches this. */

export type FailedResult = {
  success: false;
  status: number;
  data: Record<string, unknown>;
};

const INSPECT = Symbol.for("Deno.customInspect");
/** Reading one of these, on the result or on its `data`, counts as a check. */
const ERROR_KEYS = new Set(["success", "status", "error", "code", "message", "issues"]);
/** Keys that `await` and `JSON.stringify` look up on every object. */
const PROTOCOL_KEYS = new Set(["then", "toJSON"]);

const untrackedResults = new WeakMap<object, FailedResult>();

/** Returns `value`, or for a tracked result a copy whose properties can be read without counting as a check. */
export function peekResult(value: unknown): unknown {
  return untrackedResults.get(value as object) ?? value;
}

/** Uses accessors, because `structuredClone` rejects a Proxy and the console bypasses its traps. */
function observeReads(
  source: Record<string, unknown>,
  onRead: (key: string) => void,
): Record<string, unknown> {
  const observed = Object.defineProperty({}, INSPECT, {
    value: (inspect: typeof Deno.inspect, options: Deno.InspectOptions) => inspect({ ...observed }, options),
  });
  for (const key of Object.getOwnPropertyNames(source)) {
    Object.defineProperty(observed, key, {
      get: () => (onRead(key), source[key]),
      set: (value) => source[key] = value,
      enumerable: Object.prototype.propertyIsEnumerable.call(source, key),
      configurable: true,
    });
  }
  return observed;
}

/** Calls `onRead` when the script reads a key that `object` lacks, such as `tasks` on a durable run's result. */
function observeMissingKeys(object: object, onRead: (key: string) => void): void {
  const get = (target: object, key: string | symbol, receiver: unknown) => {
    if (typeof key === "string" && !(key in target) && !PROTOCOL_KEYS.has(key)) onRead(key);
    return Reflect.get(target, key, receiver);
  };
  Object.setPrototypeOf(object, new Proxy({}, { get }));
}

export class FailedCalls {
  /** The errors of unchecked calls that fail the run, each with whether the script has read the call's data. */
  readonly #uncheckedErrors = new Map<Error, boolean>();

  /** Returns the error of an unchecked call. With `hasReadData`, only of one whose data the script has read. */
  findUncheckedError({ hasReadData = false } = {}): Error | undefined {
    return this.#uncheckedErrors.entries().find(([, isRead]) => isRead || !hasReadData)?.[0];
  }

  /**
   * Returns the object that the call resolves to. `error` fails the run if the script ignores a write's result, or
   * reads the data of a rejected call and never checks it. A 404 and a failed nested script are not rejections.
   */
  trackResult(
    result: FailedResult,
    error: Error,
    options: { isWrite: boolean; hasToolKeys: boolean },
  ): object {
    const isRejection = result.status >= 400 && result.status !== 404;
    if (options.isWrite) this.#uncheckedErrors.set(error, false);
    else if (!isRejection) return result;
    let isChecked = false;
    const recordRead = (key: string) => {
      isChecked ||= !isRejection || ERROR_KEYS.has(key);
      if (isChecked) this.#uncheckedErrors.delete(error);
      else this.#uncheckedErrors.set(error, true);
    };
    const untrackedResult = { ...result };
    if (isRejection) result.data = observeReads(result.data, recordRead);
    const trackedResult = observeReads(result, recordRead);
    if (options.hasToolKeys) observeMissingKeys(trackedResult, recordRead);
    untrackedResults.set(trackedResult, untrackedResult);
    return trackedResult;
  }
}
