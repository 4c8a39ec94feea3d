/** awk's built-in functions. Each takes its arguments unevaluated, since some are arrays, patterns or targets. */

import { formatTime, getCurrentTime } from "../date_format.ts";
import { CommandError } from "../invocation.ts";
import { formatArguments } from "../printf_format.ts";
import type { Machine } from "./machine.ts";
import { type Expression, parseInput, toNumber, type Value } from "./values.ts";

type Builtin = (...args: Expression[]) => Value;

const SURROGATE_PAIR = /[\ud800-\udbff]/;
const countCharacters = (text: string) => SURROGATE_PAIR.test(text) ? [...text].length : text.length;

export function getArray(expression: Expression) {
  if (!expression.getVariable) throw new CommandError("expected the name of an array");
  return expression.getVariable().getArray();
}

export function getPattern(machine: Machine, expression: Expression) {
  return machine.getPattern(expression.patternSource ?? machine.toText(expression.get()));
}

export function createFunctions(machine: Machine): Map<string, Builtin> {
  const getText = (expression: Expression) => machine.toText(expression.get());
  const getNumber = (expression: Expression) => toNumber(expression.get());
  const record = { get: () => machine.getField(0), set: (value: Value) => machine.setField(0, value) };

  function fillArray(target: Expression, texts: string[], firstIndex: number): number {
    const array = getArray(target);
    array.clear();
    texts.forEach((text, index) => array.set(String(index + firstIndex), parseInput(text)));
    return texts.length;
  }

  const createSubstitute = (lastMatch: number): Builtin => (pattern, replacement, target) => {
    const location = target ? target.locate?.() ?? { get: target.get, set() {} } : record;
    const template = getText(replacement);
    const expand = ([matched]: string[]) =>
      template.replace(
        /\\?\\&|&/g,
        (token) => token === "&" ? matched : token === "\\&" ? "&" : `\\${matched}`,
      );
    const { text, count } = getPattern(machine, pattern).replaceMatches(
      getText(location),
      expand,
      1,
      lastMatch,
    );
    if (count) location.set(text);
    return count;
  };

  const functions: Record<string, Builtin> = {
    length: (value = record) => value.getVariable?.().array?.size ?? countCharacters(getText(value)),
    substr(value, startPosition, length) {
      const text = getText(value), start = Math.max(Math.trunc(getNumber(startPosition)), 1) - 1;
      const end = length ? start + Math.max(Math.trunc(getNumber(length)), 0) : undefined;
      return SURROGATE_PAIR.test(text) ? [...text].slice(start, end).join("") : text.slice(start, end);
    },
    index(value, part) {
      const text = getText(value), index = text.indexOf(getText(part));
      return index < 0 ? 0 : countCharacters(text.slice(0, index)) + 1;
    },
    split(value, target, separator) {
      const source = separator ? separator.patternSource ?? getText(separator) : machine.getGlobalText("FS");
      return fillArray(
        target,
        machine.splitFields(getText(value), source, Boolean(separator?.patternSource)),
        1,
      );
    },
    sub: createSubstitute(1),
    gsub: createSubstitute(Infinity),
    gensub(pattern, replacement, occurrence, value = record) {
      const template = getText(replacement), isGlobal = /^g/i.test(getText(occurrence));
      const first = isGlobal ? 1 : Math.max(getNumber(occurrence), 1);
      const expand = (match: string[]) =>
        template.replace(
          /\\(.)|&/gs,
          (_, escaped = "0") => /\d/.test(escaped) ? match[escaped] ?? "" : escaped,
        );
      return getPattern(machine, pattern).replaceMatches(
        getText(value),
        expand,
        first,
        isGlobal ? Infinity : first,
      ).text;
    },
    match(value, pattern, groups) {
      const text = getText(value), match = getPattern(machine, pattern).findMatch(text);
      if (groups) fillArray(groups, [...match ?? []].map((group) => group ?? ""), 0);
      machine.getGlobal("RLENGTH").value = match ? countCharacters(match[0]) : -1;
      return machine.getGlobal("RSTART").value = match ? countCharacters(text.slice(0, match.index)) + 1 : 0;
    },
    sprintf(format, ...remaining) {
      const readValue = () => {
        if (!remaining.length) throw new CommandError("not enough arguments for the format string");
        return remaining.shift()!.get();
      };
      return formatArguments(getText(format), {
        readInteger: () => BigInt(Math.trunc(toNumber(readValue()))),
        readFloat: () => toNumber(readValue()),
        readString(conversion) {
          const value = readValue();
          return conversion === "c" && typeof value !== "string"
            ? String.fromCodePoint(toNumber(value))
            : machine.toText(value);
        },
      });
    },
    tolower: (value) => getText(value).toLowerCase(),
    toupper: (value) => getText(value).toUpperCase(),
    int: (value) => Math.trunc(getNumber(value)),
    atan2: (y, x) => Math.atan2(getNumber(y), getNumber(x)),
    rand: () => nextRandom(),
    srand(seed) {
      let state = seed ? getNumber(seed) : Math.random() * 2 ** 32;
      nextRandom = () => (state = Math.imul(state, 747796405) + 2891336453 >>> 0) / 2 ** 32;
      return 0;
    },
    systime: () => Math.floor(Date.now() / 1000),
    strftime(format, seconds, isUtc) {
      const now = getCurrentTime(
        isUtc && getNumber(isUtc) ? "UTC" : machine.invocation.context.env.get("TZ"),
      );
      const instant = seconds
        ? Temporal.Instant.fromEpochMilliseconds(Math.floor(getNumber(seconds)) * 1000)
        : now.toInstant();
      return formatTime(
        format ? getText(format) : "%a %b %e %T %Z %Y",
        instant.toZonedDateTimeISO(now.timeZoneId),
      );
    },
    close: (name) => machine.closeStream(getText(name)) ? 0 : -1,
    fflush: () => 0,
  };
  let nextRandom = Math.random;
  for (const name of ["sin", "cos", "exp", "log", "sqrt"] as const) {
    functions[name] = (x) => Math[name](getNumber(x));
  }
  return new Map(Object.entries(functions));
}
