/** The import allowlist and its enforcement. */

import { LIBRARIES } from "../libraries/catalog.ts";
import { type Position, RunError } from "./failure.ts";
import { SCRIPT_PREFIX } from "./module_graph.ts";
import { stdlib } from "./stdlib.ts";
import { transpile } from "./transpiler.ts";
import { getZod } from "./zod.ts";

export const MODULES: Readonly<Record<string, object>> = Object.create(null, {
  "zod": { get: () => getZod().classic },
  "zod/v4": { get: () => getZod().classic, configurable: true },
  "zod/mini": { get: () => getZod().mini, configurable: true },
  "zod/v4/mini": { get: () => getZod().mini, configurable: true },
  "stdlib": { value: stdlib },
  "swarm-sdk": { value: {}, configurable: true },
});

export const importRules = {
  summary: `A script may import zod, zod/mini, ${
    Object.keys(LIBRARIES).join(", ")
  }, stdlib, swarm-sdk and script:NAME`,
  dynamic: true,
};

/** For extensions: allows only zod, stdlib and `extraModules`, and disables `import()`. */
export function restrictImports(summary: string, extraModules: Record<string, object>): void {
  for (const name of Object.getOwnPropertyNames(MODULES)) {
    if (name !== "zod" && name !== "stdlib") Reflect.deleteProperty(MODULES, name);
  }
  Object.assign(MODULES, extraModules);
  Object.assign(importRules, { summary, dynamic: false });
}

export function createImportViolation(construct: string, position?: Position): RunError {
  const message = `${construct} is not allowed. ${importRules.summary}, and cannot make code from strings.`;
  return new RunError("import_violation", "ImportViolation", message, position);
}

export function requireAllowedImport(specifier: string, locate?: () => Position | undefined): void {
  if (!(specifier in MODULES)) {
    throw createImportViolation(`Importing ${JSON.stringify(specifier)}`, locate?.());
  }
}

/** Replaces `import()`. */
// deno-lint-ignore require-await -- a violation must reject the promise
export async function importModule(specifier: unknown): Promise<object> {
  const name = String(specifier);
  requireAllowedImport(name);
  return MODULES[name];
}

/**
 * Unused imports are removed, so they must be found in the source. Each disallowed `from` is misspelled,
 * which causes a syntax error only in code and not in strings or comments.
 */
export function checkUnusedImports(source: string, mayImportScripts: boolean): void {
  const isAllowed = (specifier: string) =>
    specifier in MODULES || (mayImportScripts && specifier.startsWith(SCRIPT_PREFIX));
  const fromPattern = /\bfrom(?=\s*["']([^"'\n]*)["'])/g;
  const probeSource = source.replace(fromPattern, (word, specifier) => isAllowed(specifier) ? word : "fr m");
  if (probeSource === source) return;
  try {
    // The last line is always a syntax error, so only the parser runs, in linear time.
    transpile(`${probeSource}\n)`);
  } catch (error) {
    const position = (error as RunError).position;
    const rest = source.split("\n").slice((position?.line ?? 1) - 1).join("\n");
    for (const [, specifier] of rest.matchAll(fromPattern)) {
      if (!isAllowed(specifier)) requireAllowedImport(specifier, () => position);
    }
  }
}
