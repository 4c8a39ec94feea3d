/** The entry point of the shell bundle: just-bash on the server's file system. */

import { Bash, type CommandName, getCommandNames, InMemoryFs } from "just-bash/browser";
import { awk } from "./commands/awk.ts";
import { cut } from "./commands/cut.ts";
import { date } from "./commands/date.ts";
import { cp, mv, rm } from "./commands/file_operations.ts";
import { filterCommands } from "./commands/filters.ts";
import { find } from "./commands/find.ts";
import { grepCommands, rg } from "./commands/grep.ts";
import { sliceCommands } from "./commands/head_tail.ts";
import { createJqCommands } from "./commands/jq.ts";
import { numberCommands } from "./commands/numbers.ts";
import { sed } from "./commands/sed.ts";
import { sort, uniq } from "./commands/sort.ts";
import { stat } from "./commands/stat.ts";
import { touch } from "./commands/touch.ts";
import { xargs } from "./commands/xargs.ts";
import { type CallServer, createShellFileSystem } from "./file_system.ts";
import type { JqLibrary } from "./jq_main.ts";
import { hooks, UNSUPPORTED_FEATURE, unsupportedMessages } from "./patch_hooks.ts";

interface Options {
  cwd?: string;
  env?: Record<string, string>;
  stdin?: string;
}

interface ShellResult {
  stdout: string;
  stderr: string;
  exitCode: number;
}

export type Shell = (
  callServer: CallServer,
  loadJq: () => JqLibrary,
) => (command: string, options?: Options) => Promise<ShellResult>;

declare const provide: (shell: Shell) => void;
declare const patchHooks: object;

/** These need zlib or a DOM. */
const EXCLUDED_COMMANDS = ["gzip", "gunzip", "zcat", "html-to-markdown"];
const MAX_BYTES = 64 << 20;
const SECRET_ERROR = /^EPERM: (masked|secret)_value/;
const MISSING_COMMAND = /^[\w-]+: .*: command not (?:found|available)/m;
const UNSUPPORTED_EXIT_CODE = 2;

/** These replace just-bash's commands of the same names, which give wrong output for common input. */
const REPLACEMENTS = [
  awk,
  cp,
  cut,
  date,
  find,
  mv,
  rg,
  rm,
  sed,
  sort,
  stat,
  touch,
  uniq,
  xargs,
  filterCommands,
  grepCommands,
  numberCommands,
  sliceCommands,
].flat();

const SETTINGS = {
  commands: getCommandNames().filter((name) => !EXCLUDED_COMMANDS.includes(name)) as CommandName[],
  // It would patch globals, which are frozen. The process is the boundary.
  defenseInDepth: false,
  executionLimits: { maxOutputSize: MAX_BYTES, maxStringLength: MAX_BYTES },
};

Object.assign(patchHooks, hooks);

provide((callServer, loadJq) => {
  const settings = { ...SETTINGS, customCommands: [...REPLACEMENTS, ...createJqCommands(loadJq)] };
  // A shell fills the file system that it is made on with /bin, /dev and /proc.
  const system = new InMemoryFs();
  new Bash({ ...settings, fs: system });

  return async (command, { cwd = ".", env = {}, stdin } = {}) => {
    if (typeof command !== "string") throw new TypeError("ctx.sh takes a command, as a string.");
    // Commands such as `tee` hide the cause of a failed write, and the next one may remove the original.
    let secretError: Error | undefined;
    const callUntilSecretError: CallServer = async (method, args) => {
      try {
        return secretError ? await Promise.reject(secretError) : await callServer(method, args);
      } catch (error) {
        if (SECRET_ERROR.test((error as Error).message)) secretError = error as Error;
        throw error;
      }
    };
    const { fs, close } = createShellFileSystem(callUntilSecretError, system);
    try {
      const start = await fs.realpath(cwd);
      const texts = Object.entries(env).map(([name, value]) => [name, String(value ?? "")]);
      const shell = new Bash({ ...settings, fs, cwd: start, env: Object.fromEntries(texts) });
      const messages = new Set<string>();
      unsupportedMessages.set(fs, messages);
      const { stdout, stderr, exitCode } = await shell.exec(command, { stdin, rawScript: true });
      if (secretError) throw secretError;
      await close();
      // Neither a later command nor a redirection must hide that the output is incomplete.
      const isIncomplete = messages.size > 0 || MISSING_COMMAND.test(stderr) ||
        UNSUPPORTED_FEATURE.test(stderr);
      return {
        stdout,
        stderr: stderr + [...messages].filter((message) => !stderr.includes(message)).join(""),
        exitCode: exitCode || (isIncomplete ? UNSUPPORTED_EXIT_CODE : 0),
      };
    } catch (error) {
      return { stdout: "", stderr: `bash: ${(error as Error).message}\n`, exitCode: 1 };
    }
  };
});
