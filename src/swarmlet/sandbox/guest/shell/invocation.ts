/** What our commands share: option parsing, input, output and errors. */

import { defineCommand, type ExecResult, type FsStat, type ResolvedCommandContext } from "just-bash/browser";
import { decodeBytes, encodeText } from "./text.ts";

export class CommandError extends Error {
  constructor(message: string, readonly exitCode?: number) {
    super(message);
  }

  static fromFileError(file: string, { message }: Error): CommandError {
    return new CommandError(
      `${file}: ${message.startsWith("ENOENT") ? "No such file or directory" : message}`,
    );
  }
}

/** `main.ts` recognizes this message, and fails the whole command line. */
export class UnsupportedError extends CommandError {
  constructor(feature: string) {
    super(`${feature} is not supported`);
  }
}

export type Options = Partial<Record<string, string>>;
export type OptionSequence = [name: string, value: string][];

/** A group lists the first names of options, as in `l L`. */
interface OptionRules {
  stopAtOperand?: boolean;
  /** Groups in which two different options, or two different values of one option, are an error. */
  conflicting?: string[];
  /** Groups in which only the last option applies. */
  overriding?: string[];
}

const formatOption = (name: string) => name.length > 1 ? `--${name}` : `-${name}`;

export function selectGroup(sequence: OptionSequence, group: string): OptionSequence {
  return sequence.filter(([name]) => group.split(" ").includes(name));
}

function checkConflicts(groupOptions: OptionSequence): void {
  const [first, second] = new Set(
    groupOptions.map(([name, value]) => formatOption(name) + (value && ` ${value}`)),
  );
  if (second) throw new CommandError(`options '${first}' and '${second}' cannot be combined`);
}

/**
 * Parses GNU-style options. `syntax` lists them, as in `n,lines= q,quiet color?`: `=` marks a required value, and
 * `?` an optional value that must be attached. Each result has the option's first name.
 */
export function parseOptions(
  args: string[],
  syntax: string,
  { stopAtOperand, conflicting = [], overriding = [] }: OptionRules = {},
) {
  const declarations = syntax.trim().split(/\s+/).map((each) => ({
    names: each.replace(/[=?]$/, "").split(","),
    valueMarker: /[=?]?$/.exec(each)![0],
  }));
  const remaining = [...args], sequence: OptionSequence = [], operands: string[] = [];
  for (let word; (word = remaining.shift()) !== undefined && word !== "--";) {
    if (!/^-./s.test(word)) {
      operands.push(word);
      if (stopAtOperand) break;
      continue;
    }
    const [, longName, assigned] = /^--([^=]*)(?:=(.*))?$/s.exec(word) ?? [];
    const name = longName ?? word[1], spelling = longName ? `--${name}` : `-${name}`;
    const declaration = declarations.find(({ names }) => names.includes(name));
    if (!declaration) throw new UnsupportedError(`option '${spelling}'`);
    if (!declaration.valueMarker && assigned !== undefined) throw new UnsupportedError(`option '${word}'`);
    const attached = longName ? assigned : word.slice(2) || undefined;
    const value = declaration.valueMarker === "=" ? attached ?? remaining.shift() : attached ?? "";
    if (value === undefined) throw new CommandError(`option '${spelling}' requires an argument`);
    if (!declaration.valueMarker && attached) remaining.unshift(`-${attached}`);
    sequence.push([declaration.names[0], declaration.valueMarker ? value : ""]);
  }
  for (const group of conflicting) checkConflicts(selectGroup(sequence, group));
  const overridden = new Set(overriding.flatMap((group) => selectGroup(sequence, group).slice(0, -1)));
  const options: Options = Object.fromEntries(sequence.filter((option) => !overridden.has(option)));
  return { options, sequence, operands: [...operands, ...remaining] };
}

/** One call of a command. */
export class Invocation {
  exitCode = 0;
  stderr = "";
  /** How many bytes of standard input the command has used. The next command reads on from there. */
  stdinOffset = 0;
  #stdout = "";

  constructor(
    readonly name: string,
    readonly context: ResolvedCommandContext,
    readonly errorExitCode: number,
  ) {}

  resolvePath(file: string): string {
    return this.context.fs.resolvePath(this.context.cwd, file);
  }

  /** Reads a file, or the rest of standard input for `-`. */
  async readBytes(file: string): Promise<string> {
    if (file === "-" || file === "/dev/stdin") {
      const bytes = (this.context.stdin as unknown as string).slice(this.stdinOffset);
      this.stdinOffset += bytes.length;
      return bytes;
    }
    try {
      return Buffer.from(await this.context.fs.readFileBuffer(this.resolvePath(file))).toString("latin1");
    } catch (error) {
      throw CommandError.fromFileError(file, error as Error);
    }
  }

  async readStatus(file: string, followsLinks: boolean): Promise<FsStat> {
    try {
      return await this.context.fs[followsLinks ? "stat" : "lstat"](this.resolvePath(file));
    } catch (error) {
      throw CommandError.fromFileError(file, error as Error);
    }
  }

  async readText(file: string): Promise<string> {
    return decodeBytes(await this.readBytes(file));
  }

  /** Yields each file's bytes, or standard input if `files` is empty. An unreadable file is reported and skipped. */
  async *readInputs(files: string[]): AsyncGenerator<[file: string, bytes: string]> {
    for (const file of files.length ? files : ["-"]) {
      const bytes = await this.readBytes(file).catch((error) => this.reportError(error));
      if (bytes !== undefined) yield [file, bytes];
    }
  }

  async writeFile(file: string, text: string, append = false): Promise<void> {
    if (file === "/dev/stdout") return this.writeText(text);
    if (file === "/dev/stderr") return void (this.stderr += text);
    const method = append ? "appendFile" : "writeFile";
    await this.context.fs[method](this.resolvePath(file), Buffer.from(encodeText(text), "latin1"));
  }

  writeBytes(bytes: string): void {
    this.#stdout += bytes;
    this.checkOutputSize(this.#stdout.length);
  }

  writeText(text: string): void {
    this.writeBytes(encodeText(text));
  }

  checkOutputSize(size: number): void {
    if (size <= this.context.limits.maxOutputSize) return;
    this.#stdout = "";
    throw new CommandError("output size limit exceeded", 126);
  }

  /** Runs a command line, and returns its output as bytes. `args` are appended to its first command. */
  async runCommand(commandLine: string, options: { stdin?: string; args?: string[] }) {
    const { cwd, signal, exportedEnv: env } = this.context;
    // `exec` returns text or bytes without saying which, so the output travels as base64.
    const result = await this.context.exec!(`${commandLine} | base64; exit \${PIPESTATUS[0]}`, {
      ...options,
      cwd,
      signal,
      env,
      stdinKind: "bytes",
    });
    this.stderr += result.stderr;
    return { bytes: Buffer.from(result.stdout, "base64").toString("latin1"), exitCode: result.exitCode };
  }

  /** Runs `program`, adds its output to this command's, and returns its exit code. */
  async runProgram([program, ...args]: string[]): Promise<number> {
    const { bytes, exitCode } = await this.runCommand(`'${program.replaceAll("'", "'\\''")}'`, { args });
    this.writeBytes(bytes);
    this.checkOutputSize(this.stderr.length);
    return exitCode;
  }

  reportError(error: CommandError): undefined {
    this.stderr += `${this.name}: ${error.message}\n`;
    this.exitCode = error.exitCode ?? this.errorExitCode;
  }

  buildResult(): ExecResult {
    const { stderr, exitCode, stdinOffset: internalStdinConsumed } = this;
    const encoding = { stdoutKind: "bytes", stdoutEncoding: "binary" } as const;
    return { stdout: this.#stdout, stderr, exitCode, internalStdinConsumed, ...encoding };
  }
}

type Handler = (args: string[], invocation: Invocation) => Promise<ExecResult | void> | void;

/** Declares a command. `handler` writes to its invocation, or returns the result of just-bash's own command. */
export function createCommand(name: string, handler: Handler, errorExitCode = 1) {
  return defineCommand(name, async (args, context) => {
    if (args[0] === "--help" && context.origCommand) return context.origCommand(args);
    const invocation = new Invocation(name, context, errorExitCode);
    try {
      return await handler(args, invocation) ?? invocation.buildResult();
    } catch (error) {
      if (!(error instanceof CommandError)) throw error;
      invocation.reportError(error);
      return invocation.buildResult();
    }
  });
}
