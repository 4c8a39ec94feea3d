/** Compiles the expression of `find` into a predicate. */

import type { FsStat } from "just-bash/browser";
import {
  type FileKind,
  formatFields,
  formatModificationTime,
  formatOctalMode,
  formatSymbolicMode,
  getTypeLetter,
} from "../file_status.ts";
import { CommandError, type Invocation, UnsupportedError } from "../invocation.ts";
import { Pattern, translateGlob, translatePattern } from "../pattern.ts";
import { expandEscapes } from "../text.ts";

export interface FoundFile {
  path: string;
  /** The operand that `path` starts with. */
  root: string;
  depth: number;
  kind: FileKind;
  isPruned?: boolean;
  status?: FsStat;
}

export type Predicate = (file: FoundFile) => unknown;

const SIZE_UNITS: Record<string, number> = { "": 512, b: 512, c: 1, k: 2 ** 10, M: 2 ** 20, G: 2 ** 30 };
const TIME_FORMATS: Record<string, string> = { "@": "%s.%N0", "+": "%F+%T.%N0", T: "%T.%N0", S: "%S.%N0" };
const getBaseName = (path: string) => /([^/]+)\/*$/.exec(path)?.[1] ?? path;

/** Parses `+3`, `-3` or `3` into a test of a number, and the suffix that follows it. */
function parseComparison(text: string): [test: (value: number) => boolean, suffix: string] {
  const [, sign, digits, suffix] = /^([-+]?)(\d+)([bckMG]?)$/.exec(text) ?? [];
  if (!digits) throw new UnsupportedError(`the number '${text}'`);
  return [(value) => Math.sign(value - Number(digits)) === (sign ? Number(`${sign}1`) : 0), suffix];
}

export class ExpressionCompiler {
  minDepth = 0;
  maxDepth = Infinity;
  isPostOrder = false;
  hasQuit = false;
  #hasAction = false;
  #regexType = "emacs";
  /** The command of each `-exec … +`, and the paths collected for it. */
  readonly #batches: { command: string[]; paths: string[] }[] = [];

  constructor(readonly words: string[], readonly invocation: Invocation) {}

  async compileExpression(): Promise<Predicate> {
    const predicate = this.words.length ? await this.#compileOr() : () => true;
    if (this.words.length) throw new CommandError(`unexpected '${this.words[0]}'`);
    if (this.#hasAction) return predicate;
    return async (file) => await predicate(file) && this.invocation.writeText(`${file.path}\n`);
  }

  async runBatches(): Promise<void> {
    for (const { command, paths } of this.#batches) {
      if (paths.length && await this.invocation.runProgram(command.concat(paths))) {
        this.invocation.exitCode = 1;
      }
    }
  }

  #accept(...operators: string[]): boolean {
    return operators.includes(this.words[0]) && Boolean(this.words.shift());
  }

  #readArgument(predecessor: string): string {
    if (!this.words.length) throw new CommandError(`missing argument to '${predecessor}'`);
    return this.words.shift()!;
  }

  async #readStatus(file: FoundFile): Promise<FsStat> {
    return file.status ??= await this.invocation.readStatus(file.path, false);
  }

  async #compileOr(): Promise<Predicate> {
    const left = await this.#compileAnd();
    if (!this.#accept("-o", "-or")) return left;
    const right = await this.#compileOr();
    return async (file) => await left(file) || right(file);
  }

  async #compileAnd(): Promise<Predicate> {
    const left = await this.#compileOperand();
    if (!this.#accept("-a", "-and") && [undefined, ")", "-o", "-or"].includes(this.words[0])) return left;
    const right = await this.#compileAnd();
    return async (file) => await left(file) && right(file);
  }

  async #compileOperand(): Promise<Predicate> {
    if (this.#accept("!", "-not")) {
      const operand = await this.#compileOperand();
      return async (file) => !await operand(file);
    }
    if (this.#accept("(")) {
      const inner = await this.#compileOr();
      if (!this.#accept(")")) throw new CommandError("missing ')'");
      return inner;
    }
    const name = this.#readArgument("an operator");
    if (!name.startsWith("-")) throw new CommandError(`paths must precede the expression: '${name}'`);
    if (this.#applyOption(name)) return () => true;
    const test = await this.#compileTest(name);
    this.#hasAction ||= !test;
    return test ?? this.#compileAction(name);
  }

  #applyOption(name: string): boolean {
    if (name === "-depth") this.isPostOrder = true;
    else if (name === "-regextype") this.#regexType = this.#readArgument(name);
    else if (name === "-mindepth" || name === "-maxdepth") {
      const depth = this.#readArgument(name);
      if (!/^\d+$/.test(depth)) throw new CommandError(`invalid depth '${depth}'`);
      this[name === "-mindepth" ? "minDepth" : "maxDepth"] = Number(depth);
    } else return false;
    return true;
  }

  #translateRegex(source: string): string {
    const extended = /^(posix-extended|(posix-)?egrep)$/.test(this.#regexType);
    if (this.#regexType === "emacs") {
      // It differs from the basic syntax in that `+` and `?` are operators without a backslash.
      source = source.replace(
        /\[\^?\]?[^\]]*\]|\\.|[+?]/gs,
        (token) => ({ "+": "\\+", "?": "\\?", "\\+": "+", "\\?": "?" })[token] ?? token,
      );
    } else if (!extended && !/^(posix-basic|sed|grep)$/.test(this.#regexType)) {
      throw new UnsupportedError(`the -regextype '${this.#regexType}'`);
    }
    return translatePattern(source, { extended });
  }

  async #compileTest(name: string): Promise<Predicate | undefined> {
    const [, flags, subject] = /^-(i?)(name|path|wholename|regex)$/.exec(name) ?? [];
    if (subject) {
      const source = this.#readArgument(name);
      const translated = subject === "regex" ? this.#translateRegex(source) : translateGlob(source);
      const pattern = new Pattern(`^(?:${translated})$`, flags);
      return ({ path }) => pattern.test(subject === "name" ? getBaseName(path) : path);
    }
    switch (name) {
      case "-true":
      case "-false":
        return () => name === "-true";
      case "-prune":
        return (file) => file.isPruned = true;
      case "-quit":
        return () => !(this.hasQuit = true);
      case "-type": {
        const types = this.#readArgument(name);
        if (!/^[bcdpfls](,[bcdpfls])*$/.test(types)) throw new CommandError(`invalid type '${types}'`);
        return ({ kind }) => types.includes(getTypeLetter(kind));
      }
      case "-empty":
        return async (file) =>
          file.kind.isDirectory
            ? !(await this.invocation.context.fs.readdir(this.invocation.resolvePath(file.path))).length
            : !file.kind.isSymbolicLink && !(await this.#readStatus(file)).size;
      case "-size": {
        const [test, unit] = parseComparison(this.#readArgument(name));
        return async (file) => test(Math.ceil((await this.#readStatus(file)).size / SIZE_UNITS[unit]));
      }
      case "-mtime":
      case "-mmin": {
        const text = this.#readArgument(name), [test] = parseComparison(text), now = Date.now();
        // GNU's find rounds an age in minutes up, except for `-mmin -N`.
        const round = name === "-mtime" || text[0] === "-" ? Math.floor : Math.ceil;
        const unitMs = name === "-mtime" ? 86_400_000 : 60_000;
        return async (file) => test(round(Math.max(now - +(await this.#readStatus(file)).mtime, 0) / unitMs));
      }
      case "-newer": {
        const { mtime } = await this.invocation.readStatus(this.#readArgument(name), false);
        return async (file) => (await this.#readStatus(file)).mtime > mtime;
      }
      case "-perm": {
        const text = this.#readArgument(name), [, prefix, digits] = /^([-/]?)([0-7]+)$/.exec(text) ?? [];
        if (!digits) throw new UnsupportedError(`the mode '${text}'`);
        const bits = parseInt(digits, 8);
        return async (file) => {
          const mode = (await this.#readStatus(file)).mode & (prefix ? bits : 0o7777);
          return prefix === "/" ? mode || !bits : mode === bits;
        };
      }
    }
  }

  #compileAction(name: string): Predicate {
    const { invocation } = this, print = (text: string) => (invocation.writeText(text), true);
    switch (name) {
      case "-print":
      case "-print0":
        return ({ path }) => print(path + (name === "-print" ? "\n" : "\0"));
      case "-printf": {
        const format = expandEscapes(this.#readArgument(name));
        return async (file) => {
          const status = await this.#readStatus(file);
          return print(formatFields(format, (field) => this.#getField(field, file, status)));
        };
      }
      case "-delete":
        this.isPostOrder = true;
        return ({ path }) =>
          path === "." || invocation.context.fs.rm(invocation.resolvePath(path)).then(
            () => true,
            (error) => invocation.reportError(CommandError.fromFileError(path, error)),
          );
      case "-exec":
        return this.#compileExec();
    }
    throw new UnsupportedError(`the predicate '${name}'`);
  }

  #compileExec(): Predicate {
    const command = [this.#readArgument("-exec")];
    for (let word; (word = this.#readArgument("-exec")) !== ";"; command.push(word)) {
      if (word !== "+" || command.at(-1) !== "{}") continue;
      const paths: string[] = [];
      this.#batches.push({ command: command.slice(0, -1), paths });
      return ({ path }) => paths.push(path);
    }
    return async ({ path }) =>
      !await this.invocation.runProgram(command.map((word) => word.split("{}").join(path)));
  }

  #getField(name: string, { path, root, depth }: FoundFile, status: FsStat): string | number | undefined {
    if (/^[tT]/.test(name)) {
      const format = name === "t" ? "%a %b %e %T.%N0 %Y" : TIME_FORMATS[name[1]] ?? `%${name[1]}`;
      return formatModificationTime(format, status, this.invocation);
    }
    return {
      p: path,
      f: getBaseName(path),
      h: /^(.*)\/./s.exec(path)?.[1] ?? ".",
      H: root,
      P: path.slice(root.length).replace(/^\//, ""),
      d: depth,
      s: status.size,
      y: getTypeLetter(status),
      m: formatOctalMode(status),
      M: formatSymbolicMode(status),
    }[name];
  }
}
