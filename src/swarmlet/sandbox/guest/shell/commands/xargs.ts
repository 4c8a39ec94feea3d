/** `xargs`. It runs commands one after another, whatever `-P` says. */

import { CommandError, createCommand, parseOptions } from "../invocation.ts";
import { expandEscapes, splitLines } from "../text.ts";

const SYNTAX =
  "n,max-args= L,max-lines= I,replace= d,delimiter= P,max-procs= 0,null r,no-run-if-empty t,verbose";
const QUOTED = /'([^']*)'|"([^"]*)"|\\(.)|['"]/gs;
const WORD = /(?:'[^']*'|"[^"]*"|\\.|[^ \t])+/gs;

function removeQuotes(word: string): string {
  return word.replace(QUOTED, (_, single, double, escaped) => {
    const inner = single ?? double ?? escaped;
    if (inner === undefined) {
      throw new CommandError("unmatched quote; use -0 or -d to take quotes as they are");
    }
    return inner;
  });
}

/** Returns the items on each line. With a delimiter, each item counts as a line. */
function parseItems(input: string, delimiter: string | undefined, keepsLinesWhole: boolean): string[][] {
  if (delimiter !== undefined) return splitLines(input, expandEscapes(delimiter)).map((item) => [item]);
  const lines = input.split("\n").map((line) => line.replace(/^[ \t]+/, "")).filter(Boolean);
  return lines.map((line) => (keepsLinesWhole ? [line] : line.match(WORD)!).map(removeQuotes));
}

function splitIntoBatches<T>(items: T[], sizeText: string): T[][] {
  if (!/^[1-9]\d*$/.test(sizeText)) throw new CommandError(`invalid number: '${sizeText}'`);
  const size = Number(sizeText), length = Math.ceil(items.length / size);
  return Array.from({ length }, (_, index) => items.slice(index * size, (index + 1) * size));
}

export const xargs = createCommand("xargs", async (args, invocation) => {
  const { options, sequence, operands: [program = "echo", ...fixedArgs] } = parseOptions(args, SYNTAX, {
    stopAtOperand: true,
    overriding: ["I L n", "0 d"],
  });
  // GNU's ignores `-n1` after `-I`, which already takes one item for each call.
  const previousMode = sequence.findLast(([name, value]) =>
    /[IL]/.test(name) || name === "n" && value !== "1"
  );
  if (options.n === "1" && previousMode?.[0] === "I") options.I = previousMode[1];
  const lines = parseItems(await invocation.readText("-"), "0" in options ? "\0" : options.d, "I" in options);
  let calls: string[][];
  if (options.I) calls = lines.map(([item]) => fixedArgs.map((word) => word.split(options.I!).join(item)));
  else if (!lines.length) calls = "r" in options ? [] : [fixedArgs];
  else if (options.L) {
    calls = splitIntoBatches(lines, options.L).map((batch) => fixedArgs.concat(batch.flat()));
  } else if (options.n) {
    calls = splitIntoBatches(lines.flat(), options.n).map((batch) => fixedArgs.concat(batch));
  } else calls = [fixedArgs.concat(lines.flat())];
  for (const callArgs of calls) {
    if ("t" in options) invocation.stderr += `${[program, ...callArgs].join(" ")}\n`;
    const exitCode = await invocation.runProgram([program, ...callArgs]);
    if (exitCode) invocation.exitCode = { 126: 126, 127: 127, 255: 124 }[exitCode] ?? 123;
    if (invocation.exitCode > 123) break;
  }
});
