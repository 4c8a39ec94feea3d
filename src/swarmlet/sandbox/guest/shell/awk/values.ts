/** awk's values and their conversions. */

/** Input that looks like a number. It compares as a number and prints as its text. */
export class NumericString {
  constructor(readonly text: string, readonly number: number) {}
}

export type Value = number | string | NumericString;
export type AwkArray = Map<string, Value>;

export const UNSET = new NumericString("", 0);
const NUMBER_PREFIX = /^\s*[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?\s*/;

export function parseInput(text: string): Value {
  return NUMBER_PREFIX.exec(text)?.[0] === text ? new NumericString(text, Number(text)) : text;
}

export function toNumber(value: Value): number {
  if (typeof value === "string") return Number(NUMBER_PREFIX.exec(value)?.[0] ?? 0);
  return typeof value === "number" ? value : value.number;
}

export const toBoolean = (value: Value) => typeof value === "string" ? value !== "" : toNumber(value) !== 0;

/** An expression, compiled. The optional members say what else its syntax allows it to be. */
export interface Expression {
  get(): Value;
  /** Evaluates subscripts once, for `a[i++] += 1`. */
  locate?(): { get(): Value; set(value: Value): void };
  getVariable?(): Variable;
  patternSource?: string;
  /** The members of a parenthesized list. */
  members?: Expression[];
}

/** A name that becomes a scalar or an array on first use. A parameter shares the array of `callerVariable`. */
export class Variable {
  array?: AwkArray;

  constructor(public value: Value = UNSET, readonly callerVariable?: Variable) {
    this.array = callerVariable?.array;
  }

  getArray(): AwkArray {
    return this.array ??= this.callerVariable?.getArray() ?? new Map();
  }
}
