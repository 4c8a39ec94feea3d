/** Checks that the default export is callable as `(args, ctx)`, and extracts its signature. */

import ts from "typescript";
import { findExport } from "./exports.ts";
import { SDK_FILE } from "./files.ts";
import { createProblem, ENTRY_SIGNATURE, type Problem } from "./problems.ts";
import type { CheckResult } from "./project.ts";

const NO_DEFAULT_EXPORT = 1192;
const NOT_ASSIGNABLE = 2322;
const MAX_TYPE_LENGTH = 4000;
const FORMAT = ts.TypeFormatFlags.NoTruncation | ts.TypeFormatFlags.InTypeAlias |
  ts.TypeFormatFlags.UseAliasDefinedOutsideCurrentScope;

export interface Signature {
  args_type: string;
  result_type: string;
  description: string;
}

export function checkEntry({ file, program }: CheckResult): { signature?: Signature; problem?: Problem } {
  const checker = program.getTypeChecker();
  const entry = findExport(file, "default", checker);
  if (!entry) {
    // A module needs no entry. An exported `main` is an entry whose `default` is missing.
    const module = checker.getSymbolAtLocation(file);
    if (module && checker.getExportsOfModule(module).length && !findExport(file, "main", checker)) return {};
    const message = `The script has no default export. Write: ${ENTRY_SIGNATURE}.`;
    return { problem: { code: NO_DEFAULT_EXPORT, message, start: 0, end: 0 } };
  }
  const reportProblem = (reason: string, node: ts.Node | undefined) => ({
    problem: createProblem(
      node?.getSourceFile() === file ? node : entry.declarations![0],
      NOT_ASSIGNABLE,
      `${reason} Write: ${ENTRY_SIGNATURE}.`,
    ),
  });

  const type = checker.getTypeOfSymbol(entry);
  const call = type.getCallSignatures().at(-1);
  if (!call) {
    if (type.flags & ts.TypeFlags.Any) {
      return { signature: { args_type: "any", result_type: "any", description: "" } };
    }
    return reportProblem("The default export is not a function.", undefined);
  }

  const context = checker.getDeclaredTypeOfSymbol(
    findExport(program.getSourceFile(SDK_FILE)!, "ScriptContext", checker)!,
  );
  const [first, second, third] = call.parameters;
  const getParameterType = (index: number) => call.getTypeParameterAtPosition(index);
  const isNamedContext = (parameter?: ts.Symbol) => /^_?(ctx|context)$/.test(parameter?.name ?? "");
  if (
    first &&
    ((isNamedContext(first) && !isNamedContext(second)) ||
      getParameterType(0).getNonNullableType() === context ||
      destructuresSwarm(first, getParameterType(0)))
  ) {
    return reportProblem(
      "The entry takes `args` first and `ctx` second, so this would get the args.",
      first.valueDeclaration,
    );
  }
  const missingProperty = second &&
    checker.getPropertiesOfType(checker.getApparentType(getParameterType(1).getNonNullableType()))
      .find(({ name, flags }) => !(flags & ts.SymbolFlags.Optional) && !context.getProperty(name));
  if (missingProperty) {
    return reportProblem(
      `The second parameter gets a ScriptContext, which has no \`${missingProperty.name}\`.`,
      second.valueDeclaration,
    );
  }
  const extra = third?.valueDeclaration;
  if (extra && ts.isParameter(extra) && !extra.dotDotDotToken && !checker.isOptionalParameter(extra)) {
    return reportProblem("The entry is called with two arguments.", extra);
  }

  const result = call.getReturnType();
  const target = entry.flags & ts.SymbolFlags.Alias ? checker.getAliasedSymbol(entry) : entry;
  const comments = [entry, target, call].map((holder) =>
    ts.displayPartsToString(holder.getDocumentationComment(checker))
  );
  return {
    signature: {
      args_type: first ? formatExpandedType(getParameterType(0), checker, file) : "unknown",
      result_type: formatExpandedType(checker.getAwaitedType(result) ?? result, checker, file),
      description: comments.find(Boolean)?.replaceAll("\r\n", "\n") ?? "",
    },
  };
}

/** Detects `function ({ swarm }: any)`. */
function destructuresSwarm({ valueDeclaration: parameter }: ts.Symbol, type: ts.Type): boolean {
  return Boolean(type.flags & ts.TypeFlags.Any) && parameter !== undefined && ts.isParameter(parameter) &&
    ts.isObjectBindingPattern(parameter.name) &&
    parameter.name.elements.some((element) => (element.propertyName ?? element.name).getText() === "swarm");
}

/** Expands the outermost type to its fields, because a caller cannot resolve the script's type names. */
function formatExpandedType(type: ts.Type, checker: ts.TypeChecker, file: ts.SourceFile): string {
  // TypeScript pads each object in a union with the others' fields, as `name?: undefined`.
  const formatType = (part: ts.Type) =>
    checker.typeToString(part, undefined, FORMAT).replace(/ \w+\?: undefined;/g, "");
  const isDeclaredInScript = (part: ts.Type) =>
    part.flags & ts.TypeFlags.Object && (part.aliasSymbol || part.isClassOrInterface()) &&
    (part.aliasSymbol ?? part.symbol).declarations?.[0].getSourceFile() === file;
  const expandType = (part: ts.Type) => {
    if (!part.isClassOrInterface() || !isDeclaredInScript(part)) return formatType(part);
    const fields = part.getProperties().map((field) => {
      const mark = field.flags & ts.SymbolFlags.Optional ? "?" : "";
      return `${checker.symbolToString(field)}${mark}: ${
        checker.typeToString(checker.getTypeOfSymbol(field))
      }; `;
    });
    return `{ ${fields.join("")}}`;
  };
  const isNullish = (part: ts.Type) =>
    Number(Boolean(part.flags & (ts.TypeFlags.Null | ts.TypeFlags.Undefined)));
  const text = type.isUnion() && type.types.some(isDeclaredInScript)
    ? type.types.toSorted((a, b) => isNullish(a) - isNullish(b)).map(expandType).join(" | ")
    : expandType(type);
  return text.length > MAX_TYPE_LENGTH ? `${text.slice(0, MAX_TYPE_LENGTH)}…` : text;
}
