/** The saved scripts that a script imports, as the server sends them. See `ModuleGraph` in `sandbox/models.py`. */

export const SCRIPT_PREFIX = "script:";
export const MISSING_SCRIPT_NOTE =
  "There is no saved TypeScript script of that name. A global script may import only global scripts.";

export interface SharedModule {
  file: string;
  source: string;
  /** The `file` of each imported module, by its specifier without `SCRIPT_PREFIX`. */
  imports: Record<string, string>;
}

export interface ModuleGraph {
  imports: Record<string, string>;
  modules: SharedModule[];
}
