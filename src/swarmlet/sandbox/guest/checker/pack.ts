/**
 * Runs at build time. Prints, as JSON, the declaration files of the libraries, and those that every check needs: zod,
 * and the runtime's globals extracted from TypeScript's libraries.
 * Comments are removed to save parsing time.
 */

import { createRequire } from "node:module";
import { basename, dirname, join, relative } from "node:path";
import ts from "typescript";
import type {} from "zod";
import type {} from "csv-parse/sync";
import type {} from "csv-stringify/sync";
import type {} from "date-fns";
import type {} from "yaml";
import { LIBRARIES } from "../libraries/catalog.ts";
import { LANGUAGE_GLOBALS, PLATFORM_GLOBALS } from "../runtime/globals.ts";
import { getTopDirectory, GLOBALS_FILE, resolveImport, ZOD_ENTRIES } from "./files.ts";

const resolvePackage = createRequire(import.meta.url).resolve;
const LIB_DIRECTORY = dirname(resolvePackage("typescript"));
const GLOBALS = new Set([...LANGUAGE_GLOBALS, ...PLATFORM_GLOBALS]);
const NOT_IN_DENO = /^initEvent\(.*/m;
const printer = ts.createPrinter({ removeComments: true });

function parseFile(path: string): ts.SourceFile {
  return ts.createSourceFile(path, Deno.readTextFileSync(path), ts.ScriptTarget.Latest, true);
}

function printNode(node: ts.Node): string {
  return printer.printNode(ts.EmitHint.Unspecified, node, node.getSourceFile()).replace(/^ +/gm, "");
}

function getDeclaredName(statement: ts.Statement): string {
  const declaration = ts.isVariableStatement(statement)
    ? statement.declarationList.declarations[0]
    : statement;
  return ts.getNameOfDeclaration(declaration as ts.Declaration)?.getText() ?? "";
}

function isValue(statement: ts.Statement): boolean {
  return !ts.isInterfaceDeclaration(statement) && !ts.isTypeAliasDeclaration(statement);
}

/** Returns a library, preceded by those that it references. */
function loadLibraries(name: string, seen = new Set<string>()): ts.SourceFile[] {
  if (seen.has(name) || name.endsWith(".sharedmemory")) return [];
  seen.add(name);
  const file = parseFile(join(LIB_DIRECTORY, `lib.${name}.d.ts`));
  return [...file.libReferenceDirectives.flatMap(({ fileName }) => loadLibraries(fileName, seen)), file];
}

/** Returns the declarations of the allowed web globals, and of the types that they reference. */
function listWebStatements(overriddenNames: Set<string>): ts.Statement[] {
  const all = parseFile(join(LIB_DIRECTORY, "lib.webworker.d.ts")).statements;
  const types = Map.groupBy(all.filter((statement) => !isValue(statement)), getDeclaredName);
  const included = new Set(
    all.filter((s) =>
      isValue(s) && GLOBALS.has(getDeclaredName(s)) && !overriddenNames.has(getDeclaredName(s))
    ),
  );
  const includeReferencedTypes = (node: ts.Node) => {
    const name = ts.isTypeReferenceNode(node)
      ? node.typeName
      : ts.isExpressionWithTypeArguments(node) && node.expression;
    if (name) types.get(name.getText())?.forEach((statement) => included.add(statement));
    ts.forEachChild(node, includeReferencedTypes);
  };
  included.forEach(includeReferencedTypes);
  return all.filter((statement) => included.has(statement));
}

function buildGlobalFiles(): Record<string, string> {
  const language = loadLibraries("esnext");
  const builtIn = language.filter((file) => !ts.isExternalModule(file)).flatMap((file) => file.statements)
    .filter((statement) => !isValue(statement) || GLOBALS.has(getDeclaredName(statement)));
  const platformStatements = parseFile(join(import.meta.dirname!, "../types/platform.d.ts")).statements;
  const statements = [
    ...builtIn,
    ...listWebStatements(new Set(platformStatements.map(getDeclaredName))),
    ...platformStatements,
  ];
  // A library that is a module has its own scope, so it stays a separate file.
  const modules = language.filter(ts.isExternalModule)
    .map((file) => [`/${basename(file.fileName)}`, file.statements.map(printNode).join("\n")]);
  const text = statements.map(printNode).join("\n").replace(NOT_IN_DENO, "");
  return { [GLOBALS_FILE]: text, ...Object.fromEntries(modules) };
}

function findPackageFile(name: string): string {
  const directory = getTopDirectory(name);
  if (directory === "node") return join(import.meta.dirname!, "../types", name);
  // A package's directory has its name, followed by its version.
  const main = resolvePackage(directory);
  const root = main.match(new RegExp(`^.*/${directory}/\\d+\\.\\d+\\.\\d+`))![0];
  return join(root, relative(`/${directory}`, name));
}

/** Returns the declaration files `entries`, and those that they import. */
function buildPackageFiles(entries: string[]): Record<string, string> {
  const files: Record<string, string> = {};
  const names = new Set(entries);
  for (const name of names) {
    files[name] = printNode(parseFile(findPackageFile(name)));
    for (const [, specifier] of files[name].matchAll(/["'](\.\.?\/[^"']+)["']/g)) {
      names.add(resolveImport(specifier, name)!);
    }
  }
  return files;
}

console.log(JSON.stringify({
  common: { ...buildGlobalFiles(), ...buildPackageFiles(Object.values(ZOD_ENTRIES)) },
  libraries: buildPackageFiles(Object.values(LIBRARIES).map(({ types }) => types)),
}));
