/** The functions that `patch.ts` makes just-bash call. */

import type { IFileSystem } from "just-bash/browser";
import { applyOperator, type Integer, parseInteger, parseLiteral } from "./arithmetic.ts";
import { formatSymbolicMode } from "./file_status.ts";
import { decodeBytes, encodeText } from "./text.ts";

interface ShellState {
  /** The unread input that the commands of a group, loop or function share. */
  groupStdin?: string;
  /** Whether the exit code is being tested, which suspends `set -e`. */
  inCondition: boolean;
  lastBackgroundPid: number;
  /** By process id, counting from `FIRST_JOB_PID`. A background job has ended before the next command starts. */
  jobExitCodes?: number[];
}

const FIRST_JOB_PID = 1000;
/** The error for an option or function that GNU's tools have and this shell lacks. */
export const UNSUPPORTED_FEATURE = /^[\w-]+: (?:invalid option|unrecognized option|.* is not supported).*\n/m;
/** The matches of `UNSUPPORTED_FEATURE` in each `ctx.sh` call, which has a file system object of its own. */
export const unsupportedMessages = new WeakMap<IFileSystem, Set<string>>();

/** just-bash reports that these consume their standard input whether or not they use it. */
const UNTRACKED_COMMANDS = /^(bash|sh|rg|env|time|timeout)$/;

export const hooks = {
  applyOperator,
  decodeBytes,
  encodeText,
  formatSymbolicMode,
  parseInteger,
  parseLiteral,

  /** Variables hold text, and standard input bytes. A line that is not UTF-8 keeps one character for each byte. */
  decodeLine(line: string): string {
    const text = decodeBytes(line);
    return text.isWellFormed() ? text : line;
  },

  applyAssignment(current: Integer, value: Integer, operator: string): Integer {
    const result = operator === "=" ? value : applyOperator(current, value, operator.slice(0, -1));
    if (result === undefined) throw new RangeError("division by 0");
    return result;
  },

  advanceStdin(state: ShellState, commandName: string, byteCount: number): void {
    if (!UNTRACKED_COMMANDS.test(commandName)) state.groupStdin &&= state.groupStdin.slice(byteCount);
  },

  /** A command whose exit code is tested may be a probe, as in `stat -f%z file 2>/dev/null || stat -c%s file`. */
  recordUnsupported({ fs, state }: { fs: IFileSystem; state: ShellState }, stderr: string): void {
    const message = !state.inCondition && UNSUPPORTED_FEATURE.exec(stderr)?.[0];
    if (message) unsupportedMessages.get(fs)?.add(message);
  },

  async runAsCondition<T>(state: ShellState, runPipeline: () => Promise<T>): Promise<T> {
    const { inCondition } = state;
    state.inCondition = true;
    try {
      return await runPipeline();
    } finally {
      state.inCondition = inCondition;
    }
  },

  /** Returns the syntax tree of `( statement ) &`. */
  wrapInSubshell(statement: object): object {
    const subshell = { type: "Subshell", body: [{ ...statement, background: false }], redirections: [] };
    return { ...statement, pipelines: [{ type: "Pipeline", commands: [subshell] }], operators: [] };
  },

  recordJob(state: ShellState, exitCode: number): void {
    state.lastBackgroundPid = FIRST_JOB_PID + (state.jobExitCodes ??= []).push(exitCode) - 1;
  },

  /** Returns the result of `wait`, which has the exit code of the last job in `args`. */
  waitForJobs({ jobExitCodes = [] }: ShellState, args: string[]) {
    const unsupported = args.find((word) => !/^\d+$/.test(word));
    if (unsupported) return { stdout: "", stderr: `wait: '${unsupported}' is not supported\n`, exitCode: 2 };
    const exitCode = args.length ? jobExitCodes[Number(args.at(-1)) - FIRST_JOB_PID] ?? 127 : 0;
    return { stdout: "", stderr: "", exitCode };
  },

  /** What a subshell has read stays read when its variables are restored. */
  restoreExceptStdin(state: ShellState, restoreState: () => void): void {
    const { groupStdin } = state;
    restoreState();
    state.groupStdin = groupStdin;
  },

  /** A glob that ends in `/` matches directories only, and its matches keep the `/`. */
  async selectDirectories(paths: string[], { fs, cwd }: { fs: IFileSystem; cwd: string }): Promise<string[]> {
    const stats = await Promise.all(
      paths.map((path) => fs.stat(fs.resolvePath(cwd, path)).catch(() => undefined)),
    );
    return paths.filter((_, index) => stats[index]?.isDirectory).map((path) => path.replace(/\/?$/, "/"));
  },
};
