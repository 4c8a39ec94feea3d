/** `printf`, `seq` and `expr`, where just-bash's own round or misread numbers. */

import { applyOperator, parseLiteral } from "../arithmetic.ts";
import { CommandError, createCommand, UnsupportedError } from "../invocation.ts";
import { Pattern, translatePattern } from "../pattern.ts";
import { type ArgumentReader, formatArguments } from "../printf_format.ts";
import { decodeBytes, encodeText, expandEscapes } from "../text.ts";

const printf = createCommand("printf", async (args, invocation) => {
  const [, variable, subscript] = args[0] === "-v" && /^([^[]+)(?:\[(.*)\])?$/s.exec(args[1]) || [];
  const operands = args.slice(variable ? 2 : 0);
  const [format, ...values] = operands.slice(operands[0] === "--" ? 1 : 0);
  if (format === undefined || /%[-\d.]*[qQ(']|\\[cuUeE]/.test(format)) {
    return invocation.context.origCommand!(args);
  }
  let index = 0;
  const readNumber = (parse: (digits: string) => number | bigint) => {
    const text = values[index++]?.trim() || "0";
    const value = /^['"]/.test(text) ? text.codePointAt(1) ?? 0 : parse(text.replace(/^[-+]/, ""));
    if (!Number.isNaN(value)) return text[0] === "-" ? -value : value;
    invocation.reportError(new CommandError(`${text}: invalid number`));
    return parseInt(text) || 0;
  };
  const reader: ArgumentReader = {
    readInteger: () => BigInt(readNumber(parseLiteral)),
    readFloat: () => Number(readNumber(Number)),
    readString(conversion) {
      const text = values[index++] ?? "";
      return encodeText(conversion === "b" ? expandEscapes(text.replace(/\\0(?=[0-7]{3})/g, "\\")) : text);
    },
  };
  // Widths count bytes. An escape that gives `%` starts no conversion.
  const formatBytes = encodeText(expandEscapes(format.replace(/\\(x25|045)/g, "%%"), "\\\"'?"));
  let bytes = "";
  do {
    bytes += formatArguments(formatBytes, reader);
    invocation.checkOutputSize(bytes.length);
  } while (index > 0 && index < values.length);
  if (variable) await invocation.context.assignShellVariable!(variable, decodeBytes(bytes), subscript);
  else invocation.writeBytes(bytes);
});

const seq = createCommand("seq", async (args, { context }) => {
  const unsupported = args.find((word) => /^-f|^--format|^-?\d{16}/.test(word));
  if (unsupported) throw new UnsupportedError(`the argument '${unsupported}'`);
  const result = await context.origCommand!(args);
  // The leading zeros of an operand count toward the width, as in `seq -w 01 05`.
  const width = args.includes("-w")
    ? Math.max(...args.map((word) => /^0\d+$/.test(word) ? word.length : 0))
    : 0;
  return width
    ? { ...result, stdout: result.stdout.replace(/\d+/g, (digits) => digits.padStart(width, "0")) }
    : result;
});

const expr = createCommand("expr", (args, invocation) => {
  const [left, operator, right] = args[0] === "match" ? [args[1], ":", args[2]] : args;
  let result;
  if (args.length === 3 && operator === ":") {
    const match = new Pattern(`^(?:${translatePattern(right, { extended: false })})`).findMatch(left);
    result = right.includes("\\(") ? match?.[1] ?? "" : [...match?.[0] ?? ""].length;
  } else if (args.length === 3 && /^-?\d+ [-+*/%] -?\d+$/.test(args.join(" "))) {
    result = applyOperator(BigInt(left), BigInt(right) || 0, operator);
  } else if (args.includes(":")) throw new UnsupportedError("':' within a longer expression");
  if (result === undefined) return invocation.context.origCommand!(args);
  invocation.writeText(`${result}\n`);
  invocation.exitCode = result && result !== "0" ? 0 : 1;
}, 2);

export const numberCommands = [printf, seq, expr];
