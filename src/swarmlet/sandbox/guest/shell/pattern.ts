/** POSIX regular expressions with GNU's extensions, on JavaScript's engine. */

import { CommandError, UnsupportedError } from "./invocation.ts";
import { decodeBytes, decodeEscape, encodeText, expandEscapes } from "./text.ts";

export interface Dialect {
  extended: boolean;
  /** Whether `\n`, `\t` and `\x41` are characters, also in brackets. They are for sed and awk, and not for grep. */
  escapes?: boolean;
  /** awk reads a backslash in brackets as an escape, and has `\y` for `\b`. */
  awk?: boolean;
}

export const WORD_CHARACTER = "[\\p{L}\\p{N}_]";
const WORD_START = `(?<!${WORD_CHARACTER})(?=${WORD_CHARACTER})`;
const WORD_END = `(?<=${WORD_CHARACTER})(?!${WORD_CHARACTER})`;
const GNU_ESCAPES: Record<string, string> = {
  w: WORD_CHARACTER,
  W: WORD_CHARACTER.replace("[", "[^"),
  s: "\\s",
  S: "\\S",
  "<": `(?:${WORD_START})`,
  ">": `(?:${WORD_END})`,
  b: `(?:${WORD_START}|${WORD_END})`,
  B: `(?:(?!${WORD_START}|${WORD_END}))`,
  "`": "(?:(?<!.))",
  "'": "(?:(?!.))",
};
export const CHARACTER_CLASSES: Record<string, string> = {
  alnum: "\\p{L}0-9",
  alpha: "\\p{L}",
  blank: " \\t",
  cntrl: "\\p{Cc}",
  digit: "0-9",
  graph: "\\p{L}\\p{M}\\p{N}\\p{P}\\p{S}",
  lower: "\\p{Ll}",
  print: "\\p{L}\\p{M}\\p{N}\\p{P}\\p{S}\\p{Zs}",
  punct: "\\p{P}\\p{S}",
  space: "\\s",
  upper: "\\p{Lu}",
  xdigit: "0-9A-Fa-f",
};
/** A bracket expression, for use within other patterns. */
export const BRACKETS = String.raw`\[\^?\]?(?:\[:\w+:\]|[^\]])*\]`;
export const AWK_BRACKETS = String.raw`\[\^?\]?(?:\[:\w+:\]|\\.|[^\]\\])*\]`;
const ALTERNATIVE_MARKER = /\0(\d+):(\d+)\0/g;
const MAX_FORCED_ALTERNATIVES = 64;

export const escapeLiteral = (text: string) =>
  text.replace(/\W/gu, (character) => `\\u{${character.codePointAt(0)!.toString(16)}}`);

function translateBrackets(expression: string, { escapes, awk }: Dialect): string {
  const [, negation, body] = /^\[(\^?)(.*)\]$/s.exec(expression)!;
  const escape = awk
    ? String.raw`\\(?:[0-7]{1,3}|.)|`
    : escapes
    ? String.raw`\\(?:x[\da-fA-F]{2}|[afnrtv])|`
    : "";
  const members = body.replace(
    new RegExp(String.raw`\[([:.=])(.+?)\1\]|${escape}.`, "gsu"),
    (item, kind, name, index) => {
      if (kind === ":" && Object.hasOwn(CHARACTER_CLASSES, name)) return CHARACTER_CLASSES[name];
      if (kind) throw new UnsupportedError(`the bracket item ${item}`);
      if (item === "-" && index > 0 && index < body.length - 1) return item;
      return escapeLiteral(/^\\./s.test(item) ? decodeEscape(item.slice(1)) ?? item.slice(1) : item);
    },
  );
  return `[${negation}${members}]`;
}

function translateEscape(escape: string, { escapes, awk }: Dialect): string {
  if (awk && escape === "y") return GNU_ESCAPES.b;
  if (!awk && /^[1-9]/.test(escape)) return `(?:\\${escape})`;
  if (Object.hasOwn(GNU_ESCAPES, escape) && !(awk && escape === "b")) return GNU_ESCAPES[escape];
  return escapeLiteral((escapes ? decodeEscape(escape) : undefined) ?? escape);
}

/** Input is matched as text, so the escaped bytes of one character, such as `\xEF\xBB\xBF`, become that character. */
function decodeMultibyteEscapes(source: string): string {
  return source.replace(
    /((?:\\x[89a-f][\da-f]){2,})|\\./gis,
    (match, escapes) => escapes ? decodeBytes(encodeText(expandEscapes(escapes))) : match,
  );
}

/** Returns JavaScript source for `Pattern`, in which each alternative starts with an `ALTERNATIVE_MARKER`. */
export function translatePattern(source: string, dialect: Dialect): string {
  if (dialect.escapes) source = decodeMultibyteEscapes(source);
  const interval = dialect.extended ? String.raw`\{(?=[\d,])\d*,?\d*\}` : String.raw`\\\{\d*,?\d*\\\}`;
  const numericEscape = (dialect.awk ? "[0-7]{1,3}|" : "") +
    (dialect.escapes ? String.raw`x[\da-fA-F]{1,2}|` : "");
  const brackets = dialect.awk ? AWK_BRACKETS : BRACKETS;
  const tokens =
    source.match(new RegExp(String.raw`${brackets}|${interval}|\\(?:${numericEscape}.)|.`, "gsu")) ?? [];
  const getOperator = (token = "") => {
    if (!dialect.extended) return /^\\[(){|+?]|^\*$/.test(token) ? token.replaceAll("\\", "") : undefined;
    return /^([()|+?*]$|\{.)/.test(token) ? token : undefined;
  };
  let position = 0;

  function translateAlternatives(depth: number): string {
    const groupId = position, alternatives: string[][] = [[]];
    while (position < tokens.length) {
      const token = tokens[position++], operator = getOperator(token), atoms = alternatives.at(-1)!;
      const endsAlternative = position === tokens.length || /[)|]/.test(getOperator(tokens[position]) ?? "");
      if (operator === ")" && depth) {
        depth = 0;
        break;
      } else if (operator === "|") alternatives.push([]);
      else if (operator === "(") atoms.push(`(${translateAlternatives(depth + 1)})`);
      else if (operator && operator !== ")" && atoms.length && atoms.at(-1) !== "^") {
        atoms.push(`(?:${atoms.pop()})${operator.replace("{,", "{0,")}`);
      } else if (token === "^" && (dialect.extended || !atoms.length)) atoms.push(token);
      else if (token === "." || token === "$" && (dialect.extended || endsAlternative)) atoms.push(token);
      else if (token === "[" || token === "\\") {
        throw new CommandError(`unterminated ${token} in '${source}'`);
      } else if (token[0] === "[") atoms.push(translateBrackets(token, dialect));
      else atoms.push(token[0] === "\\" ? translateEscape(token.slice(1), dialect) : escapeLiteral(token));
    }
    if (depth) throw new CommandError(`unmatched ( in '${source}'`);
    const mark = (index: number) => alternatives.length > 1 ? `\0${groupId}:${index}\0` : "";
    return alternatives.map((atoms, index) => mark(index) + atoms.join("")).join("|");
  }
  return translateAlternatives(0);
}

/** Like `translatePattern`, for a shell wildcard pattern in which `*` also matches `/`. */
export function translateGlob(glob: string): string {
  return glob.replace(new RegExp(String.raw`\[!\][^\]]*\]|${BRACKETS}|\\?.`, "gsu"), (token) => {
    if (/^\[./s.test(token)) return translateBrackets(token.replace(/^\[!/, "[^"), { extended: false });
    return { "*": ".*", "?": "." }[token] ?? escapeLiteral(token.replace(/^\\(?=.)/s, ""));
  });
}

/** JavaScript takes the first alternative that matches, and POSIX the longest. So each one is also tried alone. */
export class Pattern {
  readonly #expression: RegExp;
  readonly #forcedAlternatives: RegExp[];

  constructor(translated: string, flags = "") {
    const markers = [...translated.matchAll(ALTERNATIVE_MARKER)].slice(0, MAX_FORCED_ALTERNATIVES);
    const forceAlternative = ([, groupId, index]: string[]) =>
      translated.replace(
        ALTERNATIVE_MARKER,
        (_, id, other) => id === groupId && other !== index ? "(?!)" : "",
      );
    try {
      this.#expression = new RegExp(translated.replace(ALTERNATIVE_MARKER, ""), `gsu${flags}`);
      this.#forcedAlternatives = markers.map((marker) => new RegExp(forceAlternative(marker), `ysu${flags}`));
    } catch (error) {
      throw new UnsupportedError(`the regular expression (${(error as Error).message.split(": ").pop()})`);
    }
  }

  test(text: string): boolean {
    this.#expression.lastIndex = 0;
    return this.#expression.test(text);
  }

  findMatch(text: string, start = 0): RegExpExecArray | null {
    this.#expression.lastIndex = start;
    let longest = this.#expression.exec(text);
    for (const alternative of longest ? this.#forcedAlternatives : []) {
      alternative.lastIndex = longest!.index;
      const match = alternative.exec(text);
      if (match && match[0].length > longest![0].length) longest = match;
    }
    return longest;
  }

  /** Yields the matches that do not overlap. An empty match directly after another match is skipped. */
  *findMatches(text: string): Generator<RegExpExecArray> {
    for (let start = 0, previousEnd = -1, match; (match = this.findMatch(text, start));) {
      if (match[0] || match.index !== previousEnd) yield match;
      previousEnd = match.index + match[0].length;
      start = previousEnd + (match[0] ? 0 : text.codePointAt(previousEnd)! > 0xffff ? 2 : 1);
    }
  }

  /** Replaces the matches numbered `first` to `last`, counting from 1. Returns the text and the replacement count. */
  replaceMatches(text: string, expand: (match: RegExpExecArray) => string, first: number, last: number) {
    let result = "", copiedEnd = 0, matchNumber = 0, count = 0;
    for (const match of this.findMatches(text)) {
      if (++matchNumber < first) continue;
      result += text.slice(copiedEnd, match.index) + expand(match);
      copiedEnd = match.index + match[0].length;
      count++;
      if (matchNumber >= last) break;
    }
    return { text: result + text.slice(copiedEnd), count };
  }
}
