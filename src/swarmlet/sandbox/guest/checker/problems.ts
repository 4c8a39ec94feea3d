/** Converts TypeScript diagnostics to the problems that the server reports. */

import ts from "typescript";
import { MISSING_SCRIPT_NOTE, SCRIPT_PREFIX } from "../runtime/module_graph.ts";
import type { CheckResult, Target } from "./project.ts";

export interface Problem {
  code: number;
  message: string;
  start: number;
  end: number;
}

const UNAVAILABLE_NOTE = "The sandbox does not have it.";
export const ENTRY_SIGNATURE = "export default async function (args: YourArgs, ctx: ScriptContext)";

/** A script's author cannot install a package or change a compiler option. */
const INAPPLICABLE_ADVICE = / (Do you need to (install|change)|Did you mean to set the).*/s;
const MODULE_NOT_FOUND = new Set([2307, 2664, 2792, 2882]);
const IMPLICITLY_ANY = 7006;

export function createProblem(node: ts.Node, code: number, message: string): Problem {
  return { code, message, start: node.getStart(), end: node.end };
}

export function convertDiagnostic(diagnostic: ts.Diagnostic, { noun, imports, exports }: Target): Problem {
  const { code, messageText, start = 0, length = 0, file } = diagnostic;
  const problem = {
    code,
    message: ts.flattenDiagnosticMessageText(messageText, "\n"),
    start,
    end: start + length,
  };
  const isQuoted = /["']/.test(file?.text[start] ?? "");
  if (MODULE_NOT_FOUND.has(code) || (isQuoted && INAPPLICABLE_ADVICE.test(problem.message))) {
    const allowed = `${noun} may import ${imports.slice(0, -1).join(", ")} and ${imports.at(-1)}.`;
    const specifier = file!.text.slice(start, problem.end);
    const isScriptImport = !exports && specifier.startsWith(SCRIPT_PREFIX, 1);
    problem.message = `Cannot find module ${specifier}. ${isScriptImport ? MISSING_SCRIPT_NOTE : allowed}`;
  } else if (!exports && code === IMPLICITLY_ANY && /'(args|ctx)'/.test(problem.message)) {
    problem.message += ` Give it one, as in: ${ENTRY_SIGNATURE}.`;
  } else {
    problem.message = problem.message.replace(INAPPLICABLE_ADVICE, ` ${UNAVAILABLE_NOTE}`);
  }
  return problem;
}

/** Returns the problem in the server's format, with 1-based lines and columns. */
export function serializeProblem(
  { code, message, start, end }: Problem,
  { file, target, displayNames }: CheckResult,
): object {
  const from = file.getLineAndCharacterOfPosition(start), to = file.getLineAndCharacterOfPosition(end);
  const text = file.text.slice(start, end);
  return {
    code,
    message: message.replaceAll(file.fileName.replace(/\.ts$/, ""), target.file.replace(/\.ts$/, ""))
      .replace(/\/\d+\/module-\d+/g, (name) => displayNames.get(`${name}.ts`) ?? name),
    line: from.line + 1,
    column: from.character + 1,
    end_line: to.line + 1,
    end_column: to.character + 1,
    identifier: /^[\p{ID_Start}$_][\p{ID_Continue}$]*$/u.test(text) ? text : undefined,
    suggestion: /Did you mean (?:to write )?'"?([^'"]+)"?'/.exec(message)?.[1],
  };
}
