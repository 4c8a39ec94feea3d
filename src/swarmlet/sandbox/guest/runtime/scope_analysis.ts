/** Resolves the identifiers in an acorn syntax tree to their declarations. */

import type { AnyNode, Program } from "acorn";
import { listBoundNames } from "./syntax_tree.ts";

const SCOPE_NODE_TYPES = new Set([
  "ArrowFunctionExpression",
  "BlockStatement",
  "CatchClause",
  "ClassExpression",
  "ForInStatement",
  "ForOfStatement",
  "ForStatement",
  "FunctionDeclaration",
  "FunctionExpression",
  "StaticBlock",
  "SwitchStatement",
]);

class Scope {
  readonly #names = new Set<string>();
  /** The scope in which `var` declares: that of the module, a function's body or a static block. */
  readonly varScope: Scope;

  constructor(readonly node: AnyNode, private readonly parent?: Scope) {
    const isFunctionBody = parent && "params" in parent.node && parent.node.body === node;
    this.varScope = !parent || isFunctionBody || node.type === "StaticBlock" ? this : parent.varScope;
  }

  declareNames(pattern: AnyNode | null | undefined): void {
    for (const name of listBoundNames(pattern ?? null)) this.#names.add(name);
  }

  isDeclared(name: string): boolean {
    return this.#names.has(name) || (this.parent?.isDeclared(name) ?? false);
  }
}

/** Returns the variables that `program` refers to and does not declare, which are its imports and globals. */
export function findFreeVariables(program: Program): Set<string> {
  const visits: [AnyNode, Scope][] = [[program, new Scope(program)]];
  for (const [node, outerScope] of visits) {
    const scope = SCOPE_NODE_TYPES.has(node.type) ? new Scope(node, outerScope) : outerScope;
    addDeclarations(node, scope, outerScope);
    for (const key in node) {
      const value = Reflect.get(node, key);
      if (typeof value !== "object" || !canContainVariables(node, key)) continue;
      for (const child of Array.isArray(value) ? value : [value]) {
        if (child?.type) visits.push([child, key === "discriminant" ? outerScope : scope]);
      }
    }
  }
  const names = new Set<string>();
  for (const [node, scope] of visits) {
    if (node.type === "Identifier" && !scope.isDeclared(node.name)) names.add(node.name);
  }
  return names;
}

function addDeclarations(node: AnyNode, scope: Scope, outerScope: Scope): void {
  if ("params" in node) { for (const parameter of node.params) scope.declareNames(parameter); }
  switch (node.type) {
    case "VariableDeclaration":
      for (const { id } of node.declarations) (node.kind === "var" ? scope.varScope : scope).declareNames(id);
      return;
    case "FunctionDeclaration":
    case "ClassDeclaration":
      return outerScope.declareNames(node.id);
    case "FunctionExpression":
    case "ClassExpression":
      return scope.declareNames(node.id);
    case "CatchClause":
      return scope.declareNames(node.param);
  }
}

/** Returns false if `node[key]` is a label, a property name, or the names in an import or a re-export. */
function canContainVariables(node: AnyNode, key: string): boolean {
  if (key === "key" || key === "property") return "computed" in node && node.computed;
  if (key === "specifiers") return !Reflect.get(node, "source");
  return key !== "label" && key !== "exported" && key !== "meta";
}
