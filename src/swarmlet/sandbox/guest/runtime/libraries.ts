/** Loads the libraries on first use. They have mutable state, which cannot be frozen, so each run evaluates its own. */

import { type CreateModules, LIBRARIES, LIBRARY_NAMES } from "../libraries/catalog.ts";
import { loadBundle } from "./bundles.ts";
import { rejectPlaceholders } from "./config.ts";
import type { ExecutionContext } from "./context.ts";

/** Defines a getter on `modules` for each library's specifier. */
export function addLibraries(modules: object, getContext: () => ExecutionContext): void {
  const modulesByContext = new WeakMap<ExecutionContext, Record<string, object>>();

  function loadLibrary(name: string): object {
    const context = getContext(), loaded = modulesByContext.getOrInsertComputed(context, () => ({}));
    if (name in loaded) return loaded[name];
    const created = loadBundle<CreateModules>(LIBRARIES[name].bundle)({
      rejectPlaceholders: (material, isKey) => rejectPlaceholders(context.config, material, isKey),
    });
    for (const [key, exported] of Object.entries(created)) loaded[key] = { default: exported, ...exported };
    return loaded[name];
  }

  for (const [specifier, name] of LIBRARY_NAMES) {
    Object.defineProperty(modules, specifier, { get: () => loadLibrary(name) });
  }
}
