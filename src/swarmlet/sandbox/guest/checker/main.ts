/**
 * The entry point of the type checker process. It replies to each request with a signature or a list of problems. An
 * exception terminates the process, because it leaves TypeScript's parser and binder in an inconsistent state.
 */

import { LIBRARY_NAMES } from "../libraries/catalog.ts";
import type { ModuleGraph } from "../runtime/module_graph.ts";
import { receiveFrame, sendFrame, ToServer } from "../runtime/pipe.ts";
import { checkEntry } from "./entry.ts";
import { checkExports } from "./exports.ts";
import { filterDiagnostics } from "./diagnostic_filter.ts";
import { convertDiagnostic, type Problem, serializeProblem } from "./problems.ts";
import type { CheckResult, Target } from "./project.ts";
import { addTypeFile, getProject, type TypeFile } from "./project_cache.ts";

const MAX_PROBLEMS = 20;
/** A false match, such as one in a comment, only costs the time to parse the libraries' types. */
const LIBRARY_IMPORT = new RegExp(
  `\\b(from|import)[\\s(]*["'\`](${[...LIBRARY_NAMES.keys()].join("|")})["'\`]`,
);
const NO_SIGNATURE = { args_type: "", result_type: "", description: "" };

interface CheckRequest {
  source: string;
  graph: ModuleGraph | null;
  target: Target;
  keys: string[];
  texts?: TypeFile[];
}

function handleRequest({ source, graph, target, keys, texts }: CheckRequest): object {
  texts?.forEach(addTypeFile);
  const sources = [source, ...graph?.modules.map((module) => module.source) ?? []];
  const project = getProject(keys, target, sources.some((text) => LIBRARY_IMPORT.test(text)));
  if (!project) return { unknownKeys: true };
  const checked = project.checkSource(source.replace(/^\uFEFF/, ""), graph);
  const { file, program, diagnostics } = checked;
  if (program.getSyntacticDiagnostics(file).length) {
    return buildErrorResponse(
      diagnostics.map((diagnostic) => convertDiagnostic(diagnostic, target)),
      checked,
    );
  }
  if (target.exports) return buildResponse(NO_SIGNATURE, checkExports(checked, target.exports), checked);
  const { signature, problem } = checkEntry(checked);
  return buildResponse(signature ?? NO_SIGNATURE, problem ? [problem] : [], checked);
}

function buildResponse(
  signature: object,
  exportProblems: Problem[],
  checked: CheckResult,
): object {
  const problems = [...exportProblems, ...filterDiagnostics(checked)];
  return problems.length ? buildErrorResponse(problems, checked) : { signature };
}

function buildErrorResponse(problems: Problem[], checked: CheckResult): object {
  return {
    problems: problems.slice(0, MAX_PROBLEMS).map((problem) => serializeProblem(problem, checked)),
    total: problems.length,
  };
}

while (true) sendFrame(ToServer.Result, JSON.stringify(handleRequest(JSON.parse(receiveFrame()))));
