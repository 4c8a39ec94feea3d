/** `jq`, and a `yq` that runs a jq filter over YAML. */

import {
  CommandError,
  createCommand,
  type Invocation,
  parseOptions,
  UnsupportedError,
} from "../invocation.ts";
import type { JqLibrary } from "../jq_main.ts";
import { splitLines } from "../text.ts";

const JQ_SYNTAX = `null-input,n raw-input,R slurp,s compact-output,c raw-output,r raw-output0 join-output,j
  ascii-output,a sort-keys,S monochrome-output,M tab indent= stream seq unbuffered exit-status,e from-file,f=`;
const YQ_SYNTAX = "o,output-format= I,indent= r,unwrapScalar? e,exit-status N,no-doc P,prettyPrint";

export function createJqCommands(loadLibrary: () => JqLibrary) {
  let library: JqLibrary | undefined, instance: ReturnType<JqLibrary["loadJq"]> | undefined;
  const getLibrary = () => library ??= loadLibrary();

  /** Returns jq's output. Its error text and exit code go to `invocation`. */
  async function runFilter(
    invocation: Invocation,
    input: string,
    filter: string,
    flags: string[],
  ): Promise<string> {
    if (/\binput_filename\b/.test(filter)) throw new UnsupportedError("input_filename");
    const environment = JSON.stringify(invocation.context.exportedEnv ?? {});
    const prelude = /\benv\b|\$ENV\b/.test(filter) ? `${environment} as $ENV | def env: $ENV; ` : "";
    const jq = await (instance ??= getLibrary().loadJq());
    try {
      // The space keeps a filter that starts with `-` from being read as an option.
      const { stdout, stderr, exitCode } = jq.raw(input, ` ${prelude}${filter}`, flags);
      invocation.stderr += stderr && `${stderr}\n`;
      invocation.exitCode ||= exitCode;
      return stdout;
    } catch (error) {
      instance = undefined;
      throw new CommandError(`aborted: ${(error as Error).message}`);
    }
  }

  const jq = createCommand("jq", async (args, invocation) => {
    const flags: string[] = [], otherArgs = [];
    for (let index = 0; index < args.length; index++) {
      if (!/^--(arg|argjson|rawfile|slurpfile)$/.test(args[index])) otherArgs.push(args[index]);
      else {
        const option = args[index], name = args[++index];
        let value = args[++index];
        if (value === undefined) throw new CommandError(`${option} takes a name and a value`);
        if (option.endsWith("file")) value = await invocation.readText(value);
        if (option === "--slurpfile") value = await runFilter(invocation, value, ".", ["-sc"]);
        flags.push(/json|slurp/.test(option) ? "--argjson" : "--arg", name, value);
      }
    }
    const { options, sequence, operands } = parseOptions(otherArgs, JQ_SYNTAX);
    for (const [name, value] of sequence) {
      if (name !== "from-file") flags.push(`--${name}`, ...value ? [value] : []);
    }
    const filter = options["from-file"]
      ? await invocation.readText(options["from-file"])
      : operands.shift() ?? ".";
    const readsInput = !("null-input" in options) || /\binputs?\b/.test(filter), texts = [];
    for (const file of operands.length ? operands : readsInput ? ["-"] : []) {
      texts.push(await invocation.readText(file));
    }
    invocation.writeText(
      await runFilter(invocation, texts.join("raw-input" in options ? "" : "\n"), filter, flags),
    );
  }, 2);

  const yq = createCommand("yq", async (args, invocation) => {
    const { options, operands } = parseOptions(
      args.map((word) => word.replace(/^(-[oI])=/, "$1")),
      YQ_SYNTAX,
    );
    const [filter = ".", ...files] = /^e(val)?$/.test(operands[0]) ? operands.slice(1) : operands;
    const format = options.o ?? "yaml",
      indent = Number(options.I ?? 2),
      { parseAllDocuments, stringify } = getLibrary();
    if (!/^(j|json|y|yaml)$/.test(format)) throw new UnsupportedError(`the output format '${format}'`);
    const documents = [];
    for (const file of files.length ? files : ["-"]) {
      for (
        const document of parseAllDocuments(await invocation.readText(file), {
          merge: true,
          intAsBigInt: true,
        })
      ) {
        if (document.errors.length) throw new CommandError(`${file}: ${document.errors[0].message}`);
        documents.push(
          JSON.stringify(
            document.toJS(),
            (_, value) => typeof value === "bigint" ? toRawJson(`${value}`) : value,
          ),
        );
      }
    }
    const jsonFlags = [...indent ? ["--indent", String(indent)] : ["-c"], ..."r" in options ? ["-r"] : []];
    const flags = [...format[0] === "j" ? jsonFlags : ["-c"], ..."e" in options ? ["-e"] : []];
    const output = await runFilter(invocation, documents.join("\n"), filter, flags);
    if (format[0] === "j") return invocation.writeText(output);
    for (const line of splitLines(output)) {
      // JSON is YAML, and this parser keeps large integers exact.
      const value = parseAllDocuments(line, { intAsBigInt: true })[0].toJS({ mapAsMap: true });
      invocation.writeText(
        typeof value === "string" ? `${value}\n` : stringify(value, { indent: indent || 2, lineWidth: 0 }),
      );
    }
  });

  return [jq, yq];
}

const toRawJson: (text: string) => unknown = Reflect.get(JSON, "rawJSON");
