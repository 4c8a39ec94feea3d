/** Acorn, with a lookup of declared names in constant time. Its own scans an array for each declaration. */

import { Parser, type Program } from "acorn";

/** Has the members that acorn uses on a scope's array of names. */
class NameList {
  0?: string;
  readonly #names = new Set<string>();

  push(name: string): void {
    this[0] ??= name;
    this.#names.add(name);
  }

  /** Acorn compares the result only with -1. */
  indexOf(name: string): number {
    return this.#names.has(name) ? 0 : -1;
  }
}

interface ScopeTracker {
  enterScope(flags: number): void;
  currentScope(): Record<"var" | "lexical" | "functions", unknown>;
}

class LinearParser extends (Parser as unknown as { new (): ScopeTracker; parse: typeof Parser.parse }) {
  override enterScope(flags: number): void {
    super.enterScope(flags);
    const scope = this.currentScope();
    scope.var = new NameList();
    scope.lexical = new NameList();
    scope.functions = new NameList();
  }
}

export function parseProgram(code: string): Program {
  return LinearParser.parse(code, { ecmaVersion: "latest", sourceType: "module" });
}
