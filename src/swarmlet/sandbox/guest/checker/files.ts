/** The checker's virtual file names and module resolution. */

import { LIBRARIES, LIBRARY_NAMES } from "../libraries/catalog.ts";

export const GLOBALS_FILE = "/globals.d.ts";
export const SDK_FILE = "/swarm-sdk.d.ts";
/** The directory of the files that augment `swarm-sdk`. */
export const GENERATED_DIRECTORY = "/generated/";

export const ZOD_ENTRIES: Readonly<Record<string, string>> = {
  "zod": "/zod/index.d.ts",
  "zod/v4": "/zod/index.d.ts",
  "zod/mini": "/zod/mini/index.d.ts",
  "zod/v4/mini": "/zod/mini/index.d.ts",
};

const PACKAGE_ENTRIES = new Map([
  ...Object.entries(ZOD_ENTRIES),
  ...LIBRARY_NAMES.entries().map(([specifier, name]) => [specifier, LIBRARIES[name].types] as const),
]);
const PACKAGE_DIRECTORIES = new Set(PACKAGE_ENTRIES.values().map(getTopDirectory));

export function getTopDirectory(file: string): string {
  return file.split("/")[1];
}

export function getModuleFile(module: string): string {
  return PACKAGE_ENTRIES.get(module) ?? `/${module}.d.ts`;
}

/** Only a package's files import by path. Only a declaration file may import a module outside `allowed`. */
export function resolveImport(
  specifier: string,
  importer: string,
  allowed: string[] = [],
): string | undefined {
  if (!PACKAGE_DIRECTORIES.has(getTopDirectory(importer))) {
    const file = getModuleFile(specifier);
    return importer.endsWith(".d.ts") || allowed.some((name) => getModuleFile(name) === file)
      ? file
      : undefined;
  }
  if (!specifier.startsWith(".")) return undefined;
  return new URL(specifier, `file://${importer}`).pathname.replace(/(\.[jt]s)?$/, ".d.ts");
}
