/** `sort` and `uniq`. Text is ordered by its bytes, as in the C locale. */

import { CommandError, createCommand, parseOptions, UnsupportedError } from "../invocation.ts";
import { compareValues, decodeBytes, encodeText, splitLines } from "../text.ts";

/** Compared element by element. */
type SortValue = (string | number | bigint)[];

interface Key {
  getValue(line: string): SortValue;
  direction: number;
}

const SYNTAX =
  `b,ignore-leading-blanks d,dictionary-order f,ignore-case g,general-numeric-sort h,human-numeric-sort
  n,numeric-sort V,version-sort r,reverse k,key= t,field-separator= u,unique s,stable o,output= c,check
  z,zero-terminated`;
const ORDERING_OPTIONS = "bdfghnVr";

function parseNumber(text: string): number | bigint {
  const [digits = "0"] = /^[ \t]*-?(?:\d+\.?\d*|\.\d+)/.exec(text) ?? [];
  return digits.length > 15 && !digits.includes(".") ? BigInt(digits) : Number(digits);
}

/** Digits compare as numbers. Between them, `~` is first, then the end, then letters, then other characters. */
function parseVersion(text: string): SortValue {
  const rankCharacter = (character: string) =>
    character === "~"
      ? "\0"
      : /[a-z]/i.test(character)
      ? character
      : String.fromCharCode(character.charCodeAt(0) + 256);
  const parseParts = (version: string) =>
    version.split(/(\d+)/).map((part, index) =>
      index % 2 ? BigInt(part) : part.replace(/./gs, rankCharacter) + "\x01"
    );
  return [...parseParts(text.replace(/(?<=.)(?:\.[A-Za-z~][A-Za-z\d~]*)+$/, "")), -1n, ...parseParts(text)];
}

function convertText(text: string, modifiers: string): SortValue {
  if (modifiers.includes("n")) return [parseNumber(text)];
  if (modifiers.includes("g")) return [isNaN(parseFloat(text)) ? -Infinity : parseFloat(text)];
  if (modifiers.includes("h")) {
    const value = Number(parseNumber(text)), unit = /^[ \t]*-?[\d.]+([kKMGTPE])/.exec(text)?.[1] ?? " ";
    return [" KMGTPE".indexOf(unit.toUpperCase()) * Math.sign(value), value];
  }
  if (modifiers.includes("d")) text = text.replace(/[^A-Za-z\d \t]/g, "");
  if (modifiers.includes("f")) text = text.replace(/[a-z]+/g, (letters) => letters.toUpperCase());
  return modifiers.includes("V") ? parseVersion(text) : [text];
}

function parseKey(definition: string, separator: string | undefined, defaultModifiers: string): Key {
  const match = /^([1-9]\d*)(?:\.(\d+))?([bdfghnVr]*)(?:,([1-9]\d*)(?:\.(\d+))?([bdfghnVr]*))?$/.exec(
    definition,
  );
  if (!match) throw new UnsupportedError(`the key '${definition}'`);
  const [, startField, startColumn = 1, startModifiers, endField, endColumn = 0, endModifiers = ""] = match;
  const modifiers = startModifiers + endModifiers || defaultModifiers;
  if ([/n/, /g/, /h/, /[dV]/].filter((ordering) => ordering.test(modifiers)).length > 1) {
    throw new CommandError(`the ordering options '-${modifiers}' cannot be combined`);
  }
  const field = separator === undefined
    ? /[ \t]*[^ \t]*/y
    : new RegExp(`[^${RegExp.escape(separator)}]*`, "y");

  function findFieldEnd(line: string, start: number): number {
    field.lastIndex = Math.min(start, line.length);
    field.test(line);
    return field.lastIndex;
  }

  function findFieldStart(line: string, fieldNumber: number): number {
    let position = 0;
    while (--fieldNumber > 0) position = findFieldEnd(line, position) + (separator?.length ?? 0);
    if (modifiers.includes("b")) { while (line[position] === " " || line[position] === "\t") position++; }
    return position;
  }

  function getValue(line: string): SortValue {
    const start = findFieldStart(line, Number(startField)) + Number(startColumn) - 1;
    if (!endField) return convertText(line.slice(start), modifiers);
    const endFieldStart = findFieldStart(line, Number(endField));
    const end = Number(endColumn) ? endFieldStart + Number(endColumn) : findFieldEnd(line, endFieldStart);
    return convertText(line.slice(start, end), modifiers);
  }
  return { getValue, direction: modifiers.includes("r") ? -1 : 1 };
}

function compareSortValues(left: SortValue, right: SortValue): number {
  for (let index = 0; index < left.length && index < right.length; index++) {
    const order = compareValues(left[index], right[index]);
    if (order) return order;
  }
  return left.length - right.length;
}

export const sort = createCommand("sort", async (args, invocation) => {
  const { options, sequence, operands } = parseOptions(args, SYNTAX, { conflicting: ["t", "c o"] });
  if ("c" in options && operands.length > 1) {
    throw new CommandError(`extra operand '${operands[1]}' with '-c'`);
  }
  const terminator = "z" in options ? "\0" : "\n";
  const separator = options.t === "\\0" ? "\0" : options.t;
  if (separator !== undefined && separator.length !== 1) {
    throw new CommandError(`multi-character tab '${separator}'`);
  }
  const modifiers = [...ORDERING_OPTIONS].filter((name) => name in options).join("");
  const definitions = sequence.filter(([name]) => name === "k").map(([, definition]) => definition);
  // Without an ordering option, the comparison of whole lines that breaks ties is the only one.
  if (!definitions.length && /[^r]/.test(modifiers)) definitions.push("1");
  const keys = definitions.map((each) => parseKey(each, separator, modifiers));
  const tieDirection = keys.length && ("s" in options || "u" in options) ? 0 : "r" in options ? -1 : 1;
  const rows = [];
  for (const file of operands.length ? operands : ["-"]) {
    for (const line of splitLines(await invocation.readBytes(file), terminator)) {
      rows.push({ line, values: keys.map((key) => key.getValue(line)) });
    }
  }
  type Row = (typeof rows)[number];
  const compareRows = (left: Row, right: Row) => {
    for (let index = 0; index < keys.length; index++) {
      const order = compareSortValues(left.values[index], right.values[index]);
      if (order) return order * keys[index].direction;
    }
    return tieDirection && compareValues(left.line, right.line) * tieDirection;
  };
  let sorted = rows.toSorted(compareRows);
  if ("u" in options) sorted = sorted.filter((row, index, all) => !index || compareRows(all[index - 1], row));
  if ("c" in options) {
    if (rows.some((row, index) => row !== sorted[index])) throw new CommandError("disorder in the input", 1);
    return;
  }
  const bytes = sorted.map(({ line }) => line + terminator).join("");
  if (options.o === undefined) invocation.writeBytes(bytes);
  else await invocation.writeFile(options.o, decodeBytes(bytes));
}, 2);

export const uniq = createCommand("uniq", async (args, invocation) => {
  const { options, operands } = parseOptions(args, "c,count d,repeated u,unique i,ignore-case");
  if (operands.length > 2) throw new CommandError(`extra operand '${operands[2]}'`);
  const groups: { line: string; key: string; count: number }[] = [];
  for (const line of splitLines(await invocation.readText(operands[0] ?? "-"))) {
    const key = "i" in options ? line.toLowerCase() : line;
    if (groups.at(-1)?.key === key) groups.at(-1)!.count++;
    else groups.push({ line, key, count: 1 });
  }
  const text = groups.filter(({ count }) => !((count > 1 ? "u" : "d") in options))
    .map(({ line, count }) => `${"c" in options ? `${count} `.padStart(8) : ""}${line}\n`).join("");
  if (operands[1]) await invocation.writeFile(operands[1], text);
  else invocation.writeBytes(encodeText(text));
});
