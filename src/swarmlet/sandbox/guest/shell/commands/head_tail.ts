/** `head` and `tail`. */

import { CommandError, createCommand, parseOptions } from "../invocation.ts";

function parseCount(text: string): [sign: string, count: number] {
  const [, sign, digits, unit = "", decimal] = /^([-+]?)(\d+)(?:([kKMG])(?:(B)|iB)?)?$/.exec(text) ?? [];
  if (!digits) throw new CommandError(`invalid number: '${text}'`);
  return [sign, Number(digits) * (decimal ? 1000 : 1024) ** ["", "K", "M", "G"].indexOf(unit.toUpperCase())];
}

/** Returns the offset after the first `count` lines, or before the last `count`. */
function findLineOffset(bytes: string, count: number, fromEnd: boolean): number {
  let offset = fromEnd ? bytes.length : 0;
  for (; count > 0 && offset !== (fromEnd ? 0 : bytes.length); count--) {
    if (fromEnd) offset = offset < 2 ? 0 : bytes.lastIndexOf("\n", offset - 2) + 1;
    else offset = bytes.indexOf("\n", offset) + 1 || bytes.length;
  }
  return offset;
}

function createSliceCommand(name: "head" | "tail") {
  const bareCount = name === "head" ? /^-\d+$/ : /^[-+]\d+$/;
  return createCommand(name, async (args, invocation) => {
    const normalizedArgs = args.map((word, index) =>
      bareCount.test(word) && !/^-([qv]*[nc]|-lines|-bytes)$/.test(args[index - 1])
        ? `-n${word.replace("-", "")}`
        : word
    );
    const { options, operands } = parseOptions(normalizedArgs, "n,lines= c,bytes= q,quiet v,verbose", {
      overriding: ["n c", "q v"],
    });
    const showsTitles = "v" in options || !("q" in options) && operands.length > 1;
    const [sign, parsedCount] = parseCount(options.c ?? options.n ?? "10"),
      fromEnd = name === "head" ? sign === "-" : sign !== "+";
    const count = name === "tail" && !fromEnd ? Math.max(parsedCount - 1, 0) : parsedCount;
    let titleSeparator = "";
    for await (const [file, bytes] of invocation.readInputs(operands)) {
      const byteOffset = fromEnd ? Math.max(bytes.length - count, 0) : Math.min(count, bytes.length);
      const offset = "c" in options ? byteOffset : findLineOffset(bytes, count, fromEnd);
      if (showsTitles) {
        invocation.writeText(`${titleSeparator}==> ${file === "-" ? "standard input" : file} <==\n`);
        titleSeparator = "\n";
      }
      invocation.writeBytes(name === "head" ? bytes.slice(0, offset) : bytes.slice(offset));
      if (name === "head" && file === "-") invocation.stdinOffset -= bytes.length - offset;
    }
  });
}

export const sliceCommands = [createSliceCommand("head"), createSliceCommand("tail")];
