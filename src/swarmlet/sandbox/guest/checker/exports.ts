/** Checks a module, such as an extension, against a type that has one field per export. */

import ts from "typescript";
import { getModuleFile } from "./files.ts";
import { createProblem, type Problem } from "./problems.ts";
import type { CheckResult } from "./project.ts";

const NO_SUCH_EXPORT = 2305;
const NOT_ASSIGNABLE = 2322;

export function findExport(
  module: ts.SourceFile,
  name: string,
  checker: ts.TypeChecker,
): ts.Symbol | undefined {
  const symbol = checker.getSymbolAtLocation(module);
  return symbol && checker.tryGetMemberInModuleExports(name, symbol);
}

export function checkExports({ file, program }: CheckResult, [module, type]: [string, string]): Problem[] {
  const checker = program.getTypeChecker();
  const shape = checker.getDeclaredTypeOfSymbol(
    findExport(program.getSourceFile(getModuleFile(module))!, type, checker)!,
  );
  return shape.getProperties().flatMap((field) => {
    const actual = findExport(file, field.name, checker), expected = checker.getTypeOfSymbol(field);
    const formatRule = () => `must have the type '${checker.typeToString(expected.getNonNullableType())}'.`;
    if (!actual) {
      if (field.flags & ts.SymbolFlags.Optional) return [];
      return [{
        code: NO_SUCH_EXPORT,
        message: `There is no export '${field.name}', which ${formatRule()}`,
        start: 0,
        end: 0,
      }];
    }
    if (checker.isTypeAssignableTo(checker.getTypeOfSymbol(actual), expected)) return [];
    const declaration = actual.declarations?.find((node) => node.getSourceFile() === file) ?? file;
    return [createProblem(declaration, NOT_ASSIGNABLE, `The export '${field.name}' ${formatRule()}`)];
  });
}
