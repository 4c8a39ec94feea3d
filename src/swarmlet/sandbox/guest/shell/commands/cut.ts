/** `cut`. Unlike GNU's, its `-c` counts characters. */

import { CommandError, createCommand, type Options, parseOptions, UnsupportedError } from "../invocation.ts";
import { decodeBytes, encodeText, splitLines } from "../text.ts";

/** Filters the bytes, characters or fields of a line. */
type Selector = (parts: string[]) => string[];
/** Returns the output for a line, with its terminator. */
type LineCutter = (line: string) => string;

const SYNTAX = "b,bytes= c,characters= f,fields= d,delimiter= s,only-delimited complement output-delimiter=";

/** Parses `3`, `3-5`, `3-` or `-5`. Positions count from 1. */
function parseRange(range: string): [first: number, last: number] {
  const match = /^(?=.*\d)([1-9]\d*)?(-([1-9]\d*)?)?$/.exec(range);
  if (!match) throw new CommandError(`invalid range '${range}'`);
  const [, first = 1, dash, last = Infinity] = match;
  return [Number(first), Number(dash ? last : first)];
}

function createSelector(options: Options): Selector {
  const rangeList = options.f ?? options.c ?? options.b;
  if (rangeList === undefined) throw new CommandError("one of -b, -c and -f is required");
  const ranges = rangeList.split(",").map(parseRange), isComplement = "complement" in options;
  const isListed = (position: number) =>
    ranges.some(([first, last]) => first <= position && position <= last);
  const isSelectedByIndex: boolean[] = [];
  return (parts) =>
    parts.filter((_, index) => isSelectedByIndex[index] ??= isListed(index + 1) !== isComplement);
}

function createFieldCutter(selectParts: Selector, options: Options): LineCutter {
  const delimiter = options.d ?? "\t", outputDelimiter = options["output-delimiter"] ?? delimiter;
  if ([...delimiter].length !== 1) {
    throw new CommandError(`the delimiter '${delimiter}' must be one character`);
  }
  return (line) => {
    if (line.includes(delimiter)) return selectParts(line.split(delimiter)).join(outputDelimiter) + "\n";
    return "s" in options ? "" : line + "\n";
  };
}

function createCharacterCutter(selectParts: Selector, options: Options): LineCutter {
  if ("d" in options || "s" in options) throw new CommandError("options '-d' and '-s' require '-f'");
  if ("output-delimiter" in options) throw new UnsupportedError("--output-delimiter without -f");
  return (line) => selectParts([...line]).join("") + "\n";
}

export const cut = createCommand("cut", async (args, invocation) => {
  const { options, operands } = parseOptions(args, SYNTAX, { conflicting: ["b c f"] });
  const createCutter = "f" in options ? createFieldCutter : createCharacterCutter;
  const cutLine = createCutter(createSelector(options), options), cutsBytes = "b" in options;
  for await (const [, bytes] of invocation.readInputs(operands)) {
    let output = "";
    for (const line of splitLines(cutsBytes ? bytes : decodeBytes(bytes))) {
      output += cutLine(line);
      invocation.checkOutputSize(output.length);
    }
    invocation.writeBytes(cutsBytes ? output : encodeText(output));
  }
});
