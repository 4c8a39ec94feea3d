/** Parses a GNU sed script into instructions. */

import { CommandError, UnsupportedError } from "../invocation.ts";
import { BRACKETS, Pattern, translatePattern } from "../pattern.ts";
import { decodeEscape, escapeByte } from "../text.ts";

/** A pattern of `undefined` is the empty one, which repeats the last pattern used. */
export type Address =
  | { kind: "line"; first: number; step: number }
  | { kind: "last" }
  | { kind: "pattern"; pattern?: Pattern }
  | { kind: "offset" | "multiple"; count: number };

export interface Substitution {
  pattern?: Pattern;
  expand: (match: RegExpExecArray) => string;
  first: number;
  last: number;
  prints: boolean;
}

export interface Instruction {
  name: string;
  start?: Address;
  end?: Address;
  negated: boolean;
  /** The text, label, file name or exit code. */
  argument: string;
  /** The index of the instruction that a branch goes to, or that follows a block. */
  target?: number;
  substitution?: Substitution;
  translation?: Map<string, string>;
}

const CASE_CONVERSIONS: Record<string, (text: string) => string> = {
  u: (text) => text.toUpperCase(),
  l: (text) => text.toLowerCase(),
  e: (text) => text,
};
const ESCAPE = /\\(x[\da-fA-F]{1,2}|o[0-7]{1,3}|d\d{1,3}|.)/gs;

function expandEscapes(text: string): string {
  return text.replace(ESCAPE, (_, escape: string) => {
    if (/^d./.test(escape)) return escapeByte(Number(escape.slice(1)));
    return escape === "b" ? escape : decodeEscape(escape.replace(/^o(?=.)/, "")) ?? escape;
  });
}

function compileReplacement(replacement: string): Substitution["expand"] {
  const tokens = replacement.match(new RegExp(`${ESCAPE.source}|&|[^&\\\\]+`, "gs")) ?? [];
  return (match) => {
    let result = "", convertAll = CASE_CONVERSIONS.e, convertNext: typeof convertAll | undefined;
    for (const token of tokens) {
      if (/^\\[ULE]/.test(token)) convertAll = CASE_CONVERSIONS[token[1].toLowerCase()];
      else if (/^\\[ul]/.test(token)) convertNext = CASE_CONVERSIONS[token[1]];
      else {
        const group = token === "&" ? 0 : /^\\\d/.test(token) ? Number(token[1]) : undefined;
        if (group! >= match.length) throw new CommandError(`invalid reference ${token} in '${replacement}'`);
        const text = convertAll(group === undefined ? expandEscapes(token) : match[group] ?? "");
        result += convertNext ? text.replace(/^./su, convertNext) : text;
        if (text) convertNext = undefined;
      }
    }
    return result;
  };
}

export function parseScript(script: string, extended: boolean): Instruction[] {
  let position = 0;

  function consume(expression: RegExp): RegExpExecArray | null {
    expression.lastIndex = position;
    const match = expression.exec(script);
    if (match) position = expression.lastIndex;
    return match;
  }

  /** Reads up to the next `delimiter`. Within a pattern's brackets, that character is not a delimiter. */
  function readDelimited(delimiter: string, isPattern = false): string {
    let text = "";
    const token = new RegExp(`${isPattern ? BRACKETS + "|" : ""}\\\\.|.`, "ysu");
    for (let match; (match = consume(token));) {
      if (match[0] === delimiter) return text;
      text += match[0] === `\\${delimiter}` && (isPattern || delimiter !== "&") ? delimiter : match[0];
    }
    throw new CommandError(`missing '${delimiter}' in '${script}'`);
  }

  function compilePattern(source: string, flags: string): Pattern | undefined {
    if (/\\[doc]\d/.test(source)) throw new UnsupportedError(`a decimal or octal escape in '${source}'`);
    const modes = (/i/i.test(flags) ? "i" : "") + (/m/i.test(flags) ? "m" : "");
    return source ? new Pattern(translatePattern(source, { extended, escapes: true }), modes) : undefined;
  }

  function parseAddress(): Address | undefined {
    const [, first, step, relation, count, last, delimiter] =
      consume(/(\d+)(?:~(\d+))?|([+~])(\d+)|(\$)|(?:\\|(?=\/))(.)/y) ?? [];
    if (first) return { kind: "line", first: Number(first), step: Number(step ?? 0) };
    if (relation) return { kind: relation === "+" ? "offset" : "multiple", count: Number(count) };
    if (last) return { kind: "last" };
    if (!delimiter) return;
    return {
      kind: "pattern",
      pattern: compilePattern(readDelimited(delimiter, true), consume(/[IM]*/y)![0]),
    };
  }

  function parseSubstitution(): Substitution {
    const delimiter = script[position++], source = readDelimited(delimiter, true);
    const expand = compileReplacement(readDelimited(delimiter)), [flags] = consume(/[\dgpiImM]*/y)!;
    const first = Number(/\d+/.exec(flags)?.[0] ?? 1), last = flags.includes("g") ? Infinity : first;
    return { pattern: compilePattern(source, flags), expand, first, last, prints: flags.includes("p") };
  }

  function parseTranslation(): Map<string, string> {
    const delimiter = script[position++];
    const [from, to] = [readDelimited(delimiter), readDelimited(delimiter)].map((
      set,
    ) => [...expandEscapes(set)]);
    if (from.length !== to.length) throw new CommandError("the strings of 'y' have different lengths");
    return new Map(from.map((character, index) => [character, to[index]]));
  }

  function parseInstruction(): Instruction {
    const start = parseAddress(), end = start && consume(/\s*,\s*/y) ? parseAddress() : undefined;
    const [, negation, name] = consume(/\s*(!?)\s*(.?)/y)!;
    const instruction: Instruction = { name, start, end, negated: Boolean(negation), argument: "" };
    if (name === "s") instruction.substitution = parseSubstitution();
    else if (name === "y") instruction.translation = parseTranslation();
    else if (/[aic]/.test(name)) {
      instruction.argument = expandEscapes(consume(/[ \t]*(?:\\\n?)?((?:\\.|[^\n\\])*)/ys)![1]);
    } else if (/[rw]/.test(name)) instruction.argument = consume(/ *(.*)/y)![1];
    else if (/[:btTqQ]/.test(name)) instruction.argument = consume(/ *([^;\s}]*)/y)![1];
    else if (!/[{}=dDFgGhHnNpPxz]/.test(name)) throw new UnsupportedError(`the command '${name}'`);
    if (!/[{:]/.test(name) && !consume(/[ \t]*(?=[;\n}#]|$)/y)) {
      throw new UnsupportedError(`'${script[position]}' after the command '${name}'`);
    }
    return instruction;
  }

  const instructions: Instruction[] = [], openBlocks: Instruction[] = [];
  while (consume(/(?:[\s;]|#.*)*/y) && position < script.length) {
    const instruction = parseInstruction();
    instructions.push(instruction);
    if (instruction.name === "{") openBlocks.push(instruction);
    if (instruction.name !== "}") continue;
    if (!openBlocks.length) throw new CommandError("unexpected '}'");
    openBlocks.pop()!.target = instructions.length;
  }
  if (openBlocks.length) throw new CommandError("unmatched '{'");
  for (const branch of instructions.filter(({ name }) => /[btT]/.test(name))) {
    branch.target = branch.argument
      ? instructions.findIndex(({ name, argument }) => name === ":" && argument === branch.argument)
      : instructions.length;
    if (branch.target < 0) throw new CommandError(`there is no label '${branch.argument}'`);
  }
  return instructions;
}
