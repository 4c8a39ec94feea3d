/** JSON encoding of results and call arguments. */

import { Buffer } from "node:buffer";
import { RunError } from "./failure.ts";

function convertBigInt(_key: string, value: unknown): unknown {
  if (typeof value !== "bigint") return value;
  if (Number.isSafeInteger(Number(value))) return Number(value);
  throw new RangeError(`the BigInt ${value} is beyond ±${Number.MAX_SAFE_INTEGER}. Send it as a string.`);
}

function stringify(value: unknown): string | undefined {
  try {
    return JSON.stringify(value);
  } catch (error) {
    // A replacer disables V8's fast path, so it is used only for values that need it.
    if (error instanceof TypeError && error.message.includes("BigInt")) {
      return JSON.stringify(value, convertBigInt);
    }
    throw error;
  }
}

/** `Symbol.toStringTag` values of objects that `JSON.stringify` serializes without loss. */
const SERIALIZABLE_TAG = /^(Object|Array|Arguments|Module|Number|String|Boolean|\w+\d+(Clamped)?Array)$/;

/** Receives a description of each value that JSON turns into `{}`. With no handler, such a value is an error. */
export type LossHandler = (description: string) => void;

/** Returns a replacement for an object that `JSON.stringify` would serialize as `{}`. */
function toSerializable(
  object: object,
  reportLoss: (valueDescription: string, advice: string) => object,
): object {
  if (object instanceof Set) return [...object];
  if (object instanceof Error) return { name: object.name, message: object.message };
  if (object instanceof Map) {
    const hasPrimitiveKeys = [...object.keys()].every((key) =>
      typeof key === "string" || typeof key === "number"
    );
    const fields = hasPrimitiveKeys ? Object.fromEntries(object) : {};
    if (Object.keys(fields).length === object.size) return fields;
    return reportLoss("a Map whose keys cannot be those of an object", "Use [...map].");
  }
  if (object instanceof Promise) return reportLoss("a Promise", "Await it.");
  const kind = Object.prototype.toString.call(object).slice("[object ".length, -1);
  if (SERIALIZABLE_TAG.test(kind)) return object;
  return reportLoss(
    `of the kind ${kind}`,
    Symbol.iterator in object ? "Use [...it]." : "Use the data in it.",
  );
}

function stringifyWithContents(value: unknown, onLoss?: LossHandler): string {
  const ancestors: unknown[] = [], keys: string[] = [];
  const reportLoss = (object: object, valueDescription: string, advice: string) => {
    const path = keys.slice(1).join(".").slice(-200);
    const description = `${path ? `\`${path}\`` : "it"} is ${valueDescription}. ${advice}`;
    if (!onLoss || object instanceof Promise) throw new TypeError(description);
    onLoss(description);
    return object;
  };
  return JSON.stringify(value, function (this: unknown, key, member) {
    if (typeof member !== "object" || !member) return convertBigInt(key, member);
    ancestors.length = keys.length = ancestors.lastIndexOf(this) + 1;
    keys.push(key);
    const content = Array.isArray(member) || Object.keys(member).length
      ? member
      : toSerializable(member, (valueDescription, advice) => reportLoss(member, valueDescription, advice));
    ancestors.push(content);
    return content;
  });
}

/** Without a replacer, `JSON.stringify` reserves six times the length of each string, for its escapes. */
const LONG_STRING_LENGTH = 8 << 20;

/** Checks only `value` and its own members, because a full traversal would slow every call. */
function hasLongString(value: unknown): boolean {
  const members = typeof value === "object" && value ? Object.values(value) : [value];
  return members.some((member) => typeof member === "string" && member.length > LONG_STRING_LENGTH);
}

/** Returns the JSON and its size in bytes. `valueName` names the value in error messages. */
export function toJson(
  value: unknown,
  valueName: string,
  maxBytes: number,
  onLoss?: LossHandler,
): [string, number] {
  let json;
  try {
    json = hasLongString(value) ? undefined : stringify(value) ?? "null";
    if (json === undefined || json.includes("{}")) json = stringifyWithContents(value, onLoss);
  } catch (error) {
    if (!(error instanceof TypeError || error instanceof RangeError)) throw error;
    const reason = error.message.includes("call stack") ? "it is nested too deep." : error.message;
    throw new RunError("eval_error", error.name, `${valueName} cannot be sent as JSON: ${reason}`);
  }
  const byteCount = Buffer.byteLength(json);
  if (byteCount <= maxBytes) return [json, byteCount];
  throw new RunError("eval_error", "RangeError", `${valueName} is over the limit of ${maxBytes >> 20} MiB.`);
}
