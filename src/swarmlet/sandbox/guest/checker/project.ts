/**
 * One TypeScript checker that is reused for many scripts.
 *
 * A new checker spends most of its time on the libraries: it merges the globals and resolves zod's types.
 * A module adds nothing that another module can see, so each script is checked as if it were one more module
 * of the same project, and that work is done once. TypeScript has no public way to add a module to a live
 * checker, so this uses its internals.
 */

import ts from "typescript";
import packedFiles from "../../bundle/library.json" with { type: "json" };
import { type ModuleGraph, SCRIPT_PREFIX } from "../runtime/module_graph.ts";
import { GLOBALS_FILE, resolveImport } from "./files.ts";

const { bindSourceFile } = ts as unknown as {
  bindSourceFile(file: ts.SourceFile, options: ts.CompilerOptions): void;
};

/** The kind of source that is checked: a script or an extension. */
export interface Target {
  noun: string;
  file: string;
  imports: string[];
  exports: [module: string, type: string] | null;
}

export interface CheckResult {
  target: Target;
  file: ts.SourceFile;
  program: ts.Program;
  diagnostics: readonly ts.Diagnostic[];
  /** The name in diagnostics of each saved script that is imported, by its file name. */
  displayNames: Map<string, string>;
}

const OPTIONS: ts.CompilerOptions = {
  strict: true,
  target: ts.ScriptTarget.ESNext,
  module: ts.ModuleKind.ESNext,
  moduleResolution: ts.ModuleResolutionKind.Bundler,
  noEmit: true,
  noLib: true,
  skipLibCheck: true,
  types: [],
  // It orders types by file index, and loops forever for a file that is not in the program.
  stableTypeOrdering: false,
};

/** A checker never frees its caches, so it is replaced once its scripts exceed these totals. */
const MAX_CHARACTERS = 1_000_000;
const MIN_CHARACTERS_PER_SCRIPT = 4000;
const MAX_MILLISECONDS = 3000;

/** TypeScript reports a too complex type once, and then caches it as `any`. */
const COMPLEXITY_LIMIT_CODES = new Set([2321, 2589, 2590, 2799, 2800, 2859]);

/** A comment that suppresses diagnostics, possibly those above. */
const SUPPRESSION_COMMENT = /@ts-(ignore|expect-error|nocheck)/i;

export function parseSource(name: string, text: string): ts.SourceFile {
  return ts.createSourceFile(name, text, {
    languageVersion: ts.ScriptTarget.ESNext,
    jsDocParsingMode: name.endsWith(".d.ts") ? ts.JSDocParsingMode.ParseNone : ts.JSDocParsingMode.ParseAll,
  }, !name.endsWith(".d.ts"));
}

const parseFiles = (texts: Record<string, string>) =>
  Object.entries(texts).map(([name, text]) => parseSource(name, text));
const COMMON_FILES = parseFiles(packedFiles.common);
let libraryFiles: ts.SourceFile[] | undefined;

/** For the script that is being checked and each of its modules: the saved scripts that it imports, by specifier. */
const scriptImports = new WeakMap<ts.SourceFile, Map<string, ts.SourceFile>>();
/** The modules of the script that is being checked, by file name. */
let moduleFiles = new Map<string, ts.SourceFile>();

/** Sets `moduleFiles` and `scriptImports` for the script `file`, and returns `CheckResult.displayNames`. */
function parseModules(
  file: ts.SourceFile,
  directory: string,
  graph: ModuleGraph | null,
): Map<string, string> {
  const modules = graph?.modules ?? [];
  const files = new Map(
    modules.map(({ file, source }, index) => [file, parseSource(`${directory}/module-${index}.ts`, source)]),
  );
  const addImports = (importer: ts.SourceFile, imports: Record<string, string>) =>
    scriptImports.set(
      importer,
      new Map(Object.entries(imports).map(([name, target]) => [SCRIPT_PREFIX + name, files.get(target)!])),
    );
  if (graph) addImports(file, graph.imports);
  for (const module of modules) addImports(files.get(module.file)!, module.imports);
  moduleFiles = new Map(files.values().map((module) => [module.fileName, module]));
  return new Map(files.entries().map(([name, { fileName }]) => [fileName, name]));
}

function createProgram(files: ts.SourceFile[], { imports }: Target): ts.Program {
  const byName = new Map(files.map((file) => [file.fileName, file]));
  const resolveModule = (specifier: string, importer: ts.SourceFile) => {
    const script = scriptImports.get(importer)?.get(specifier);
    if (script) return { resolvedModule: { resolvedFileName: script.fileName, extension: ts.Extension.Ts } };
    const name = resolveImport(specifier, importer.fileName, imports);
    // A file that is no module, such as stdlib's, declares its module by name.
    const file = name ? byName.get(name) : undefined;
    const isModule = file && ts.isExternalModule(file);
    return {
      resolvedModule: isModule ? { resolvedFileName: file.fileName, extension: ts.Extension.Dts } : undefined,
    };
  };
  const program = ts.createProgram([...byName.keys()], { ...OPTIONS, noResolve: true }, {
    getSourceFile: (name) => byName.get(name),
    fileExists: (name) => byName.has(name),
    readFile: () => undefined,
    writeFile() {},
    getDefaultLibFileName: () => GLOBALS_FILE,
    getCurrentDirectory: () => "/",
    getCanonicalFileName: (name) => name,
    useCaseSensitiveFileNames: () => true,
    getNewLine: () => "\n",
    resolveModuleNameLiterals: (literals, _name, _redirect, _options, importer) =>
      literals.map(({ text }) => resolveModule(text, importer)),
  });
  // The default implementations know only the program's initial files.
  const { getSourceFile } = program;
  return Object.assign(program, {
    getSourceFile: (name: string) => moduleFiles.get(name) ?? getSourceFile(name),
    getResolvedModule: (importer: ts.SourceFile, specifier: string) => resolveModule(specifier, importer),
  });
}

/** Returns whether the file declares globals or augments another module. */
function hasGlobalDeclarations(file: ts.SourceFile): boolean {
  return !ts.isExternalModule(file) ||
    file.statements.some((statement) =>
      ts.isModuleDeclaration(statement) &&
      (ts.isStringLiteral(statement.name) || statement.flags & ts.NodeFlags.GlobalAugmentation)
    );
}

/** Skips semantic diagnostics after a syntax error, which would cause most of them. */
function collectDiagnostics(
  file: ts.SourceFile,
  program: ts.Program,
  target: Target,
  displayNames: Map<string, string>,
): CheckResult {
  const syntax = program.getSyntacticDiagnostics(file);
  const diagnostics = syntax.length ? syntax : program.getSemanticDiagnostics(file);
  return { target, file, program, diagnostics, displayNames };
}

export class Project {
  readonly #files: ts.SourceFile[];
  #shared?: { program: ts.Program; characters: number; milliseconds: number };
  #scriptCount = 0;

  constructor(readonly declarations: ts.SourceFile[], readonly target: Target, hasLibraries: boolean) {
    const libraries = hasLibraries ? libraryFiles ??= parseFiles(packedFiles.libraries) : [];
    this.#files = [...COMMON_FILES, ...libraries, ...declarations];
  }

  checkSource(source: string, graph: ModuleGraph | null): CheckResult {
    // The checker caches diagnostics by file name.
    const directory = `/${++this.#scriptCount}`, file = parseSource(`${directory}/user-script.ts`, source);
    const displayNames = parseModules(file, directory, graph), files = [...moduleFiles.values(), file];
    if (files.some((each) => hasGlobalDeclarations(each) || SUPPRESSION_COMMENT.test(each.text))) {
      return collectDiagnostics(
        file,
        createProgram([...this.#files, ...files], this.target),
        this.target,
        displayNames,
      );
    }

    const shared = this.#shared ??= {
      program: createProgram(this.#files, this.target),
      characters: 0,
      milliseconds: 0,
    };
    const start = performance.now();
    for (const each of files) {
      Object.assign(each, { path: each.fileName, resolvedPath: each.fileName, imports: [] });
      bindSourceFile(each, shared.program.getCompilerOptions());
      shared.characters += Math.max(each.text.length, MIN_CHARACTERS_PER_SCRIPT);
    }
    const checked = collectDiagnostics(file, shared.program, this.target, displayNames);

    shared.milliseconds += performance.now() - start;
    const isOverBudget = shared.characters > MAX_CHARACTERS || shared.milliseconds > MAX_MILLISECONDS;
    if (isOverBudget || checked.diagnostics.some(({ code }) => COMPLEXITY_LIMIT_CODES.has(code))) {
      this.#shared = undefined;
    }
    return checked;
  }
}
