/** `grep`, `egrep` and `fgrep`. */

import {
  CommandError,
  createCommand,
  type Invocation,
  type Options,
  type OptionSequence,
  parseOptions,
  selectGroup,
} from "../invocation.ts";
import { escapeLiteral, Pattern, translateGlob, translatePattern, WORD_CHARACTER } from "../pattern.ts";
import { decodeBytes, encodeText, splitLines } from "../text.ts";

const SYNTAX =
  `E,extended-regexp F,fixed-strings G,basic-regexp P,perl-regexp e,regexp= f,file= i,y,ignore-case
  v,invert-match w,word-regexp x,line-regexp c,count l,files-with-matches L,files-without-match m,max-count=
  o,only-matching q,quiet,silent s,no-messages b,byte-offset H,with-filename h,no-filename n,line-number Z,null
  z,null-data A,after-context= B,before-context= C,context= r,R,recursive a,text I include= exclude= exclude-dir=
  color,colour? line-buffered no-group-separator`;

/** JavaScript's syntax is nearly Perl's. What follows `\K` becomes the group `reported`. */
function translatePerl(source: string): string {
  const translated = source.replace(/^\(\?([is]+)\)(.*)/s, "(?$1:$2)").replaceAll("(?P<", "(?<").replace(
    /\\(.)/gs,
    (escape, character) => /\w/.test(character) ? escape : escapeLiteral(character),
  );
  return translated.replace(/\\K(.*)/s, "(?<reported>$1)");
}

function compilePatterns(sources: string[], options: Options): Pattern {
  const translate = "F" in options
    ? escapeLiteral
    : "P" in options
    ? translatePerl
    : (source: string) => translatePattern(source, { extended: "E" in options });
  // Of several literal patterns that match at one position, the longest must be first.
  const alternatives = sources.toSorted((left, right) => right.length - left.length).map(translate);
  let source = `(?:${alternatives.length ? alternatives.join("|") : "(?!)"})`;
  if ("x" in options) source = `^${source}$`;
  else if ("w" in options) source = `(?<!${WORD_CHARACTER})${source}(?!${WORD_CHARACTER})`;
  return new Pattern(source, "i" in options ? "i" : "");
}

function compileGlobs(globs: string[]): Pattern {
  return new Pattern(`^(?:${globs.map(translateGlob).join("|") || "(?!)"})$`);
}

/**
 * The last `--include` or `--exclude` that matches applies. If none matches, a file is skipped only if the first
 * is `--include`.
 */
function createFileFilter(sequence: OptionSequence): (baseName: string) => boolean {
  const rules = selectGroup(sequence, "include exclude")
    .map(([name, glob]) => ({ isInclusion: name === "include", pattern: compileGlobs([glob]) }));
  return (baseName) =>
    rules.findLast(({ pattern }) => pattern.test(baseName))?.isInclusion ?? !rules[0]?.isInclusion;
}

/** Yields the files to search. `prefix` is how paths below the directory `path` are displayed. */
async function* listFiles(
  invocation: Invocation,
  path: string,
  prefix: string,
  excludedDirectories: Pattern,
): AsyncGenerator<string> {
  const { fs } = invocation.context;
  for (const { name, isDirectory, isFile } of await fs.readdirWithFileTypes!(invocation.resolvePath(path))) {
    if (isFile) yield prefix + name;
    if (!isDirectory || excludedDirectories.test(name)) continue;
    yield* listFiles(invocation, prefix + name, `${prefix}${name}/`, excludedDirectories);
  }
}

function readCount(text: string | undefined, fallback: number): number {
  if (text !== undefined && !/^\d+$/.test(text)) throw new CommandError(`invalid count '${text}'`);
  return Number(text ?? fallback);
}

class Search {
  hasMatch = false;
  #hasPrinted = false;

  constructor(readonly invocation: Invocation, readonly pattern: Pattern, readonly options: Options) {}

  searchFile(name: string, bytes: string, showsName: boolean): void {
    const { options, invocation } = this, terminator = "z" in options ? "\0" : "\n";
    const isBinary = !("a" in options || "z" in options) && bytes.includes("\0");
    const lines = isBinary && "I" in options ? [] : splitLines(decodeBytes(bytes), terminator);
    const selected: number[] = [], maxCount = readCount(options.m, Infinity), isInverted = "v" in options;
    for (let index = 0; index < lines.length && selected.length < maxCount; index++) {
      if (this.pattern.test(lines[index]) !== isInverted) selected.push(index);
    }
    this.hasMatch ||= selected.length > 0;
    const formatName = (separator: string) => name + ("Z" in options ? "\0" : separator);
    if ("q" in options) return;
    if ("l" in options || "L" in options) {
      if (selected.length > 0 === "l" in options) invocation.writeText(formatName("\n"));
    } else if ("c" in options) {
      invocation.writeText(`${showsName ? formatName(":") : ""}${selected.length}\n`);
    } else if (isBinary) invocation.stderr += selected.length ? `grep: ${name}: binary file matches\n` : "";
    else this.#printLines(lines, selected, terminator, showsName ? formatName : () => "");
  }

  #printLines(
    lines: string[],
    selected: number[],
    terminator: string,
    formatName: (separator: string) => string,
  ) {
    const { options, invocation } = this, isSelected = new Set(selected), offsets = [0];
    if ("b" in options) {
      for (const line of lines) offsets.push(offsets.at(-1)! + encodeText(line).length + 1);
    }
    const print = (index: number, separator: string, text: string, column = 0) => {
      const lineNumber = "n" in options ? index + 1 + separator : "";
      const offset = "b" in options
        ? offsets[index] + encodeText(lines[index].slice(0, column)).length + separator
        : "";
      invocation.writeText(formatName(separator) + lineNumber + offset + text + terminator);
    };
    const [before, after] = [options.B ?? options.C, options.A ?? options.C].map((count) =>
      readCount(count, 0)
    );
    const separatesGroups = (options.A ?? options.B ?? options.C) && !("no-group-separator" in options);
    let nextIndex = -Infinity;
    for (const selectedIndex of selected) {
      const start = Math.max(selectedIndex - before, nextIndex, 0);
      if (separatesGroups && this.#hasPrinted && start > nextIndex) invocation.writeText("--\n");
      this.#hasPrinted = true;
      nextIndex = Math.min(selectedIndex + after + 1, lines.length);
      for (let index = start; index < nextIndex; index++) {
        if (!("o" in options)) print(index, isSelected.has(index) ? ":" : "-", lines[index]);
        else if (isSelected.has(index)) {
          for (const match of this.pattern.findMatches(lines[index])) {
            const text = match.groups?.reported ?? match[0];
            if (text) print(index, ":", text, match.index + match[0].length - text.length);
          }
        }
      }
    }
  }
}

async function runGrep(args: string[], invocation: Invocation): Promise<void> {
  const withContextOption = args.map((word, index) =>
    args[index - 1] === "-e" ? word : word.replace(/^-(\d+)$/, "-C$1")
  );
  const { options, sequence, operands } = parseOptions(withContextOption, SYNTAX, {
    conflicting: ["E F G P"],
    overriding: ["l L", "H h", "a I"],
  });
  const listValues = (option: string) =>
    sequence.filter(([name]) => name === option).map(([, value]) => value);
  let sources = listValues("e").flatMap((source) => source.split("\n"));
  for (const file of listValues("f")) sources = sources.concat(splitLines(await invocation.readText(file)));
  if (!("e" in options || "f" in options)) {
    if (!operands.length) throw new CommandError("missing pattern");
    sources = operands.shift()!.split("\n");
  }
  const search = new Search(invocation, compilePatterns(sources, options), options);
  const isIncluded = createFileFilter(sequence),
    excludedDirectories = compileGlobs(listValues("exclude-dir"));
  for (const operand of operands.length ? operands : ["r" in options ? "" : "-"]) {
    const path = operands.length ? operand : ".";
    const isDirectory = "r" in options && await invocation.readStatus(path, true)
      .then(({ isDirectory }) => isDirectory, () => false);
    const showsName = "H" in options || !("h" in options) && (isDirectory || operands.length > 1);
    const prefix = operand && operand.replace(/\/?$/, "/");
    for await (
      const file of isDirectory ? listFiles(invocation, path, prefix, excludedDirectories) : [operand]
    ) {
      if (file !== "-" && !isIncluded(file.split("/").pop()!)) continue;
      for await (const [, bytes] of invocation.readInputs([file])) {
        search.searchFile(file === "-" ? "(standard input)" : file, bytes, showsName);
      }
    }
  }
  if ("s" in options) invocation.stderr = "";
  if (!invocation.exitCode || search.hasMatch && "q" in options) {
    invocation.exitCode = search.hasMatch ? 0 : 1;
  }
}

/** just-bash's `rg` numbers lines by default, which ripgrep does only on a terminal. */
export const rg = createCommand("rg", (args, { context }) => {
  const needsLineNumbers = args.some((word) =>
    /^(-[a-zA-Z]*n|--(line-number|vimgrep|column|json)$)/.test(word)
  );
  return context.origCommand!(needsLineNumbers ? args : ["--no-line-number", ...args]);
});

export const grepCommands = Object.entries({ grep: [], egrep: ["-E"], fgrep: ["-F"] }).map((
  [name, options],
) => createCommand(name, (args, invocation) => runGrep([...options, ...args], invocation), 2));
