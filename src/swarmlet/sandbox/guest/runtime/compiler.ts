/**
 * Compiles a script's module into a function. Each call evaluates the module afresh with no compile step,
 * and unlike a real module it can be garbage collected.
 */

import { Script } from "node:vm";
import { type AnyNode, type Identifier, type ImportDeclaration, type Literal, type Program } from "acorn";
import { type Position, RunError, USER_FILE } from "./failure.ts";
import {
  checkUnusedImports,
  createImportViolation,
  importModule,
  importRules,
  MODULES,
  requireAllowedImport,
} from "./imports.ts";
import { SCRIPT_PREFIX } from "./module_graph.ts";
import { parseProgram } from "./parser.ts";
import { findFreeVariables } from "./scope_analysis.ts";
import { MIN_SEGMENTED_LENGTH, transpileSegments } from "./segmented_transpiler.ts";
import { listAssignedNames, listBoundNames, listDescendants } from "./syntax_tree.ts";
import { stripTypes, transpile, type Transpiled, transpileDecorators } from "./transpiler.ts";

export interface ModuleExports {
  default?: unknown;
  argsSchema?: unknown;
  config?: unknown;
}

/** What one evaluation of a module imports. */
export interface ImportBindings {
  modules: object;
  load(specifier: unknown): Promise<object>;
  /** A getter for each of the module's `liveImports`. */
  liveValues?: object;
}

export interface CompiledModule {
  evaluate(bindings?: ImportBindings): Promise<ModuleExports>;
  findSource(file: string): Transpiled | undefined;
  /** By name. An export is mutable if its module assigns to it. */
  exports: Map<string, { isMutable: boolean }>;
  /** The specifiers of the saved scripts that it imports statically, in order. */
  dependencies: Set<string>;
  /** The specifier and export name of each import of a mutable export, by its local name. */
  liveImports: Map<string, [specifier: string, member: string]>;
}

/** The options for a script that imports saved scripts, and for those scripts. */
export interface LinkOptions {
  file: string;
  /** Compiles the saved script `specifier`, or throws an error at `position`. */
  compileDependency(specifier: string, position?: Position): CompiledModule;
}

/** The variable for an anonymous default export. A replacement is never longer than the text it overwrites. */
export const DEFAULT_EXPORT_NAME = "$default$";
const EXPORT_NAMES = ["default", "argsSchema", "config"];

const DEFAULT_BINDINGS: ImportBindings = { modules: MODULES, load: importModule };

export function compileModule(text: string, link?: LinkOptions): CompiledModule {
  const source = text.replace(/^\uFEFF/, "").replace(/^#!/, "//");
  const [transpiled, program] = parseModule(source);
  const rewriter = new ModuleRewriter(transpiled, program, link), filename = link?.file ?? USER_FILE;
  const body = rewriter.rewrite(), { exports, dependencies, liveImports } = rewriter;
  checkUnusedImports(source, link !== undefined);
  // `with` makes each lookup of a global slow, so only a module with live imports has it.
  const code = liveImports.size ? `(function () { with (this) return ${body}; })` : body;
  const wrapper = new Script(code, { filename, lineOffset: -1 }).runInThisContext();
  return {
    evaluate: ({ modules, load, liveValues } = DEFAULT_BINDINGS) =>
      (liveImports.size ? wrapper.call(liveValues) : wrapper)(modules, load, {}),
    findSource: (file) => file === filename ? transpiled : undefined,
    exports,
    dependencies,
    liveImports,
  };
}

/** Tries the transpilers that take linear time first. */
function parseModule(source: string): [Transpiled, Program] {
  const transpilers = source.length < MIN_SEGMENTED_LENGTH ? [stripTypes] : [stripTypes, transpileSegments];
  for (const transpiler of transpilers) {
    try {
      const [transpiled, program] = parseWith(transpiler, source);
      if (!hasUndeclaredDefaultExport(program)) return [transpiled, program];
    } catch {
      // The source has syntax that `transpiler` does not support, or an error that `transpile` locates.
    }
  }
  return parseWith(transpile, source);
}

/** Such an export may be a type, which only `transpile` removes. */
function hasUndeclaredDefaultExport(program: Program): boolean {
  const value = program.body.find((node) => node.type === "ExportDefaultDeclaration")?.declaration;
  return value?.type === "Identifier" && findFreeVariables(program).has(value.name);
}

function parseWith(transpiler: typeof transpile, source: string): [Transpiled, Program] {
  const transpiled = transpiler(source);
  try {
    return [transpiled, parseProgram(transpiled.code)];
  } catch (error) {
    if (!(error instanceof SyntaxError)) throw error;
    const { pos, message } = error as SyntaxError & { pos: number };
    const hasDecorator = transpiled.code[pos] === "@" || transpiled.code.endsWith("accessor ", pos);
    if (hasDecorator && transpiler === transpile) return parseWith(transpileDecorators, source);
    const position = locateOffset(transpiled, pos);
    if (transpiled.code.startsWith("= require(", pos)) throw createImportViolation("require()", position);
    const reason = message.replace(/ \(\d+:\d+\)$/, "");
    throw new RunError("eval_error", "SyntaxError", reason, position);
  }
}

function locateOffset(transpiled: Transpiled, offset: number): Position | undefined {
  const lines = transpiled.code.slice(0, offset).split("\n");
  return transpiled.locate({ line: lines.length, column: lines.at(-1)!.length + 1 });
}

function getName(node: Identifier | Literal): string {
  return node.type === "Identifier" ? node.name : String(node.value);
}

/** Overwrites module syntax in place, so that the source map stays valid. */
class ModuleRewriter {
  readonly #edits: { start: number; end: number; text: string }[] = [];
  /** Each export's name, and an expression for its value. */
  readonly exports = new Map<string, { expression: string; isMutable: boolean }>();
  readonly dependencies: CompiledModule["dependencies"] = new Set();
  readonly liveImports: CompiledModule["liveImports"] = new Map();
  #imports = "";
  #freeVariables?: Set<string>;

  constructor(
    private readonly transpiled: Transpiled,
    private readonly program: Program,
    private readonly link?: LinkOptions,
  ) {}

  rewrite(): string {
    const { code } = this.transpiled;
    for (const statement of this.program.body) this.#rewriteStatement(statement);
    if (/\b(eval|Function)\b|\bimport\s*[(./]/.test(code)) this.#rewriteExpressions();
    let body = "", copiedLength = 0;
    for (const { start, end, text } of this.#edits.sort((a, b) => a.start - b.start)) {
      body += code.slice(copiedLength, start) + text +
        code.slice(start + text.length, end).replace(/./g, " ");
      copiedLength = end;
    }
    if (this.link) this.#markMutableExports();
    const exported = [...this.exports].filter(([name]) => this.link || EXPORT_NAMES.includes(name))
      .map(([name, { expression, isMutable }]) =>
        isMutable
          ? `get ${JSON.stringify(name)}() { return ${expression}; }`
          : `[${JSON.stringify(name)}]: ${expression}`
      );
    return `(async function ($modules$, $load$, $meta$) { "use strict"; ${this.#imports}\n` +
      `${body}${code.slice(copiedLength)}\n;return { ${exported} }; })`;
  }

  #markMutableExports(): void {
    const mutableNames = new Set([...listAssignedNames(this.program), ...this.liveImports.keys()]);
    for (const exported of this.exports.values()) {
      exported.isMutable ||= mutableNames.has(exported.expression);
    }
  }

  #addExport(name: string, expression: string, isMutable = false): void {
    this.exports.set(name, { expression, isMutable });
  }

  /** Returns the saved script that `source` names, or undefined if it names another kind of module. */
  #findDependency(source: Literal): CompiledModule | undefined {
    const specifier = getName(source);
    if (!this.link || !specifier.startsWith(SCRIPT_PREFIX)) return undefined;
    this.dependencies.add(specifier);
    return this.link.compileDependency(specifier, this.#locate(source));
  }

  #overwrite(start: number, end: number, text = ";"): void {
    this.#edits.push({ start, end, text });
  }

  #locate(node: AnyNode): Position | undefined {
    return locateOffset(this.transpiled, node.start);
  }

  /** Returns an expression for the module `source`, or for its export `member`. */
  #resolveImport(source: Literal, member?: string, errorNode: AnyNode = source): string {
    const specifier = getName(source), dependency = this.#findDependency(source);
    if (!dependency) requireAllowedImport(specifier, () => this.#locate(source));
    const module = `$modules$[${JSON.stringify(specifier)}]`;
    if (member === undefined) return module;
    // swarm-sdk exports only types, and a script may re-export one without the `type` keyword.
    const hasExport = dependency?.exports.has(member) ??
      (specifier === "swarm-sdk" || Object.hasOwn(MODULES[specifier], member));
    if (!hasExport) {
      const message = `The module "${specifier}" has no export named "${member}".`;
      throw new RunError("eval_error", "SyntaxError", message, this.#locate(errorNode));
    }
    return `${module}[${JSON.stringify(member)}]`;
  }

  #rewriteStatement(node: AnyNode): void {
    switch (node.type) {
      case "ImportDeclaration":
        this.#bindImports(node);
        return this.#overwrite(node.start, node.end);
      case "ExportAllDeclaration":
        if (node.exported) this.#addExport(getName(node.exported), this.#resolveImport(node.source));
        else this.#reexportAll(node.source);
        return this.#overwrite(node.start, node.end);
      case "ExportNamedDeclaration":
        for (const { local, exported } of node.specifiers) {
          if (node.source) this.#reexportMember(node.source, getName(local), getName(exported), local);
          else this.#addExport(getName(exported), getName(local));
        }
        if (node.declaration) {
          const declarations = node.declaration.type === "VariableDeclaration"
            ? node.declaration.declarations
            : [node.declaration];
          for (const name of declarations.flatMap(({ id }) => listBoundNames(id))) {
            this.#addExport(name, name);
          }
        }
        return this.#overwrite(node.start, node.declaration?.start ?? node.end);
      case "ExportDefaultDeclaration": {
        const { declaration } = node;
        const isDeclaration = declaration.type === "FunctionDeclaration" ||
          declaration.type === "ClassDeclaration";
        const name = isDeclaration ? declaration.id?.name : undefined;
        this.#addExport("default", name ?? DEFAULT_EXPORT_NAME);
        this.#overwrite(
          node.start,
          node.start + "export default".length,
          name ? ";" : `let ${DEFAULT_EXPORT_NAME}=`,
        );
        if (isDeclaration && !name) this.#overwrite(node.end, node.end);
      }
    }
  }

  /** As in TypeScript, an unused name is removed, because it may be a type. So is an import with no used name. */
  #bindImports({ start, source, specifiers }: ImportDeclaration): void {
    const isSideEffectImport = !specifiers.length &&
      !this.transpiled.code.slice(start, source.start).includes("{");
    if (isSideEffectImport) this.#resolveImport(source);
    for (const part of specifiers) {
      this.#freeVariables ??= findFreeVariables(this.program);
      if (!this.#freeVariables.has(part.local.name)) continue;
      const member = part.type === "ImportSpecifier"
        ? getName(part.imported)
        : part.type === "ImportDefaultSpecifier"
        ? "default"
        : undefined;
      const value = this.#resolveImport(source, member, part);
      if (member !== undefined && this.#findDependency(source)?.exports.get(member)?.isMutable) {
        this.liveImports.set(part.local.name, [getName(source), member]);
      } else {
        this.#imports += `const ${part.local.name} = ${value};`;
      }
    }
  }

  #reexportAll(source: Literal): void {
    this.#resolveImport(source);
    for (
      const name of this.#findDependency(source)?.exports.keys() ?? Object.keys(MODULES[getName(source)])
    ) {
      if (name !== "default" && !this.exports.has(name)) this.#reexportMember(source, name, name, source);
    }
  }

  #reexportMember(source: Literal, member: string, name: string, errorNode: AnyNode): void {
    const dependency = this.#findDependency(source), target = dependency?.exports.get(member);
    // A saved script's type may be re-exported without the `type` keyword.
    if (dependency && !target) return;
    this.#addExport(name, this.#resolveImport(source, member, errorNode), target?.isMutable);
  }

  #rewriteExpressions(): void {
    for (const node of listDescendants(this.program)) {
      if (node.type === "ImportExpression") {
        if (!importRules.dynamic) throw createImportViolation("import()", this.#locate(node));
        if (
          node.source.type === "Literal" && !(this.link && getName(node.source).startsWith(SCRIPT_PREFIX))
        ) {
          this.#resolveImport(node.source);
        }
        this.#overwrite(node.start, node.start + "import".length, "$load$");
      } else if (node.type === "MetaProperty" && node.meta.name === "import") {
        this.#overwrite(node.start, node.end, "$meta$");
      } else if (node.type === "CallExpression" || node.type === "NewExpression") {
        const callee = node.callee.type === "Identifier" && node.callee.name;
        if (callee === "eval" || callee === "Function") {
          throw createImportViolation(`${callee}()`, this.#locate(node));
        }
      }
    }
  }
}
