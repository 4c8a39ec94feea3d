/** The small text filters: `tr`, `wc`, `od`, `paste`, `tac`, `base64` and `column`. */

import { CommandError, createCommand, parseOptions, UnsupportedError } from "../invocation.ts";
import { CHARACTER_CLASSES, escapeLiteral } from "../pattern.ts";
import { decodeBytes, expandEscapes, splitLines } from "../text.ts";

const listRange = (first: number, last: number) =>
  Array.from({ length: last - first + 1 }, (_, index) => String.fromCodePoint(first + index));

function expandCharacterSet(set: string): string[] {
  const character = String.raw`\\[0-7]{1,3}|\\.|.`;
  const item = new RegExp(
    String.raw`\[:(\w+):\]|(\[(?:=.=|\\?.\*\d*)\])|(${character})(?:-(${character}))?`,
    "gsu",
  );
  const getCode = (text: string) => expandEscapes(text, text).codePointAt(0)!;
  return [...set.matchAll(item)].flatMap(([text, className, construct, first, last = first]) => {
    if (construct || className && !Object.hasOwn(CHARACTER_CLASSES, className)) {
      throw new UnsupportedError(`'${text}'`);
    }
    if (className) {
      return listRange(0, 127).filter((each) =>
        new RegExp(`[${CHARACTER_CLASSES[className]}]`, "u").test(each)
      );
    }
    if (getCode(first) > getCode(last)) throw new CommandError(`the range '${text}' is in reverse order`);
    return listRange(getCode(first), getCode(last));
  });
}

const tr = createCommand("tr", async (args, invocation) => {
  const { options, operands } = parseOptions(args, "c,C,complement d,delete s,squeeze-repeats", {
    stopAtOperand: true,
  });
  const deletes = "d" in options, squeezes = "s" in options, complements = "c" in options;
  const [source, target] = operands.map(expandCharacterSet), translates = !deletes && operands.length === 2;
  const operandCounts = deletes === squeezes ? [2] : deletes ? [1] : [1, 2];
  if (!operandCounts.includes(operands.length) || translates && !target.length) {
    throw new CommandError(
      `expected ${operandCounts.join(" or ")} non-empty sets, and got ${operands.length}`,
    );
  }
  const sourceIndexes = new Map(source.map((character, index) => [character, index]));
  const isInSource = (character: string) => sourceIndexes.has(character) !== complements;
  let text = await invocation.readText("-");
  if (deletes || translates) {
    const translate = (character: string) =>
      deletes ? "" : target[sourceIndexes.get(character)!] ?? target.at(-1);
    text = text.replace(/./gsu, (character) => isInSource(character) ? translate(character) : character);
  }
  if (squeezes) {
    text = text.replace(
      /(.)\1+/gsu,
      (run, first) => (target?.includes(first) ?? isInSource(first)) ? first : run,
    );
  }
  invocation.writeText(text);
});

const COUNTERS: Record<string, (bytes: string) => number> = {
  l: (bytes) => bytes.split("\n").length - 1,
  w: (bytes) => bytes.match(/[^ \t-\r]+/g)?.length ?? 0,
  m: (bytes) => bytes.replace(/[\x80-\xbf]/g, "").length,
  c: (bytes) => bytes.length,
};

const wc = createCommand("wc", async (args, invocation) => {
  const { options, operands } = parseOptions(args, "l,lines w,words m,chars c,bytes");
  const requested = Object.keys(COUNTERS).filter((name) => name in options);
  const counters = (requested.length ? requested : [..."lwc"]).map((name) => COUNTERS[name]);
  const rows: [counts: number[], name: string][] = [];
  let byteCount = 0;
  for await (const [file, bytes] of invocation.readInputs(operands)) {
    rows.push([counters.map((count) => count(bytes)), operands.length ? ` ${file}` : ""]);
    byteCount += bytes.length;
  }
  if (operands.length > 1) {
    rows.push([
      counters.map((_, column) => rows.reduce((sum, [counts]) => sum + counts[column], 0)),
      " total",
    ]);
  }
  const width = counters.length === 1 && operands.length < 2
    ? 0
    : operands.length
    ? String(byteCount).length
    : 7;
  for (const [counts, name] of rows) {
    invocation.writeText(`${counts.map((count) => String(count).padStart(width)).join(" ")}${name}\n`);
  }
});

const BYTE_FORMATS: Record<string, (byte: number) => string> = {
  x1: (byte) => byte.toString(16).padStart(2, "0"),
  o1: (byte) => byte.toString(8).padStart(3, "0"),
  u1: (byte) => String(byte).padStart(3),
  c(byte) {
    const escape = byte ? "abtnvfr"[byte - 7] : "0";
    if (escape) return ` \\${escape}`;
    return byte >= 32 && byte < 127 ? `  ${String.fromCharCode(byte)}` : BYTE_FORMATS.o1(byte);
  },
};

const od = createCommand("od", async (args, invocation) => {
  const { options, sequence, operands } = parseOptions(
    args,
    "A,address-radix= t,format= b c v,output-duplicates",
  );
  const types = sequence.flatMap(([name, value]) => ({ t: value, b: "o1", c: "c" })[name] ?? []);
  if (!Object.hasOwn(BYTE_FORMATS, types.join())) {
    throw new UnsupportedError(`the type '${types.join() || "o2"}'`);
  }
  if (!/^[odxn]/.test(options.A ?? "o")) throw new CommandError(`invalid address radix '${options.A}'`);
  const radix = { o: 8, d: 10, x: 16 }[options.A?.[0] ?? "o"];
  const formatOffset = (offset: number) =>
    radix ? offset.toString(radix).padStart(radix === 16 ? 6 : 7, "0") : "";
  const bytes = (await Array.fromAsync(invocation.readInputs(operands))).map(([, bytes]) => bytes).join("");
  const rows = bytes.match(/.{1,16}/gs) ?? [];
  for (const [index, row] of rows.entries()) {
    if ("v" in options || row !== rows[index - 1]) {
      const cells = [...row].map((character) => BYTE_FORMATS[types[0]](character.charCodeAt(0)));
      invocation.writeBytes(`${formatOffset(index * 16)} ${cells.join(" ")}\n`);
    } else if (row !== rows[index - 2]) invocation.writeBytes("*\n");
  }
  if (radix) invocation.writeBytes(formatOffset(bytes.length) + "\n");
});

const paste = createCommand("paste", async (args, invocation) => {
  const { options, operands } = parseOptions(args, "d,delimiters= s,serial");
  const delimiters = (options.d ?? "\t").match(/\\?./gsu)?.map((each) =>
    each === "\\0" ? "" : expandEscapes(each)
  );
  const writeRow = (cells: string[]) => {
    const getDelimiter = (index: number) =>
      index && delimiters ? delimiters[(index - 1) % delimiters.length] : "";
    invocation.writeText(cells.map((cell, index) => getDelimiter(index) + cell).join("") + "\n");
  };
  // Several `-` operands share one iterator, and so take lines in turn.
  const readers: ArrayIterator<string>[] = [], files = operands.length ? operands : ["-"];
  for (const file of files) {
    const stdinReader = file === "-" && readers[files.indexOf("-")];
    readers.push(stdinReader || splitLines(await invocation.readText(file)).values());
  }
  if ("s" in options) return readers.forEach((reader) => writeRow([...reader]));
  for (
    let cells;
    (cells = readers.map((reader) => reader.next().value)).some((cell) => cell !== undefined);
  ) {
    writeRow(cells.map((cell) => cell ?? ""));
  }
});

const tac = createCommand("tac", async (args, invocation) => {
  for await (const [, bytes] of invocation.readInputs(parseOptions(args, "").operands)) {
    invocation.writeBytes((bytes.match(/[^\n]*\n|[^\n]+/g) ?? []).reverse().join(""));
  }
});

const base64 = createCommand("base64", async (args, invocation) => {
  const { options, operands } = parseOptions(args, "d,decode w,wrap="), width = options.w ?? "76";
  if (operands.length > 1) throw new CommandError(`extra operand '${operands[1]}'`);
  if (!/^\d+$/.test(width)) throw new CommandError(`invalid wrap size '${width}'`);
  const bytes = await invocation.readBytes(operands[0] ?? "-");
  if ("d" in options) {
    if (/[^A-Za-z\d+/=\n]/.test(bytes)) throw new CommandError("invalid input");
    // Each part of concatenated input has its own padding.
    for (const part of bytes.split(/=+/)) {
      invocation.writeBytes(Buffer.from(part, "base64").toString("latin1"));
    }
  } else {
    const text = Buffer.from(bytes, "latin1").toString("base64");
    invocation.writeBytes(Number(width) ? text.replace(new RegExp(`.{1,${width}}`, "g"), "$&\n") : text);
  }
});

/** just-bash's own drops empty cells, which moves the rest of the row to the left. */
const column = createCommand("column", async (args, invocation) => {
  const { options, operands } = parseOptions(args, "t,table s,separator= o,output-separator= c= n");
  if (!("t" in options && options.s)) return invocation.context.origCommand!(args);
  const separator = new RegExp(`[${escapeLiteral(options.s)}]`, "u"), widths: number[] = [];
  const inputs = await Array.fromAsync(invocation.readInputs(operands));
  const rows = inputs.flatMap(([, bytes]) => splitLines(decodeBytes(bytes))).filter(Boolean)
    .map((line) => line.split(separator));
  for (const row of rows) {
    row.forEach((cell, index) => widths[index] = Math.max(widths[index] ?? 0, cell.length));
  }
  for (const row of rows) {
    const cells = widths.map((width, index) =>
      (row[index] ?? "").padEnd(index < widths.length - 1 ? width : 0)
    );
    invocation.writeText(cells.join(options.o ?? "  ") + "\n");
  }
});

export const filterCommands = [tr, wc, od, paste, tac, base64, column];
