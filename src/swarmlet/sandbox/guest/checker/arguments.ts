/**
 * Checks the argument of an SDK call. TypeScript rejects a value that might be invalid, such as a `string` for a
 * union of literals. This rejects only a value that cannot be valid, and leaves the rest to the server.
 */

import ts from "typescript";
import { createProblem, type Problem } from "./problems.ts";

const NOT_ASSIGNABLE = 2322;
const UNKNOWN_PROPERTY = 2353;
const MISSING_PROPERTY = 2741;
const MAX_DEPTH = 8;
const UNCHECKED_FLAGS = ts.TypeFlags.Any | ts.TypeFlags.Unknown | ts.TypeFlags.Never |
  ts.TypeFlags.NonPrimitive |
  ts.TypeFlags.Instantiable;
const NULLISH = ts.TypeFlags.Null | ts.TypeFlags.Undefined;

const { getSpellingSuggestion } = ts as unknown as {
  getSpellingSuggestion(
    name: string,
    knownNames: string[],
    getName: (name: string) => string,
  ): string | undefined;
};

function formatSuggestion(name: string, knownNames: string[], fallback = ""): string {
  const nearest = getSpellingSuggestion(name, knownNames, (candidate) => candidate);
  return nearest ? ` Did you mean '${nearest}'?` : fallback;
}

function getUnionMembers(type: ts.Type): ts.Type[] {
  return type.isUnion() ? type.types : [type];
}

function selectFewestProblems(candidates: Problem[][]): Problem[] {
  return candidates.reduce((best, candidate) => candidate.length < best.length ? candidate : best);
}

export class ArgumentChecker {
  constructor(private readonly checker: ts.TypeChecker) {}

  problems(call: ts.CallExpression): Problem[] {
    const [argument] = call.arguments;
    const expected = this.checker.getResolvedSignature(call)!.getTypeParameterAtPosition(0);
    return this.#checkNode(argument, expected, 0);
  }

  #checkNode(node: ts.Node, expected: ts.Type, depth: number): Problem[] {
    return this.#checkType(this.checker.getTypeAtLocation(node), expected, node, depth);
  }

  #checkType(actual: ts.Type, expected: ts.Type, node: ts.Node, depth: number): Problem[] {
    if (depth > MAX_DEPTH || expected.flags & UNCHECKED_FLAGS) return [];
    if (ts.isConditionalExpression(node) && actual.isUnion()) {
      return [node.whenTrue, node.whenFalse].flatMap((branch) =>
        this.#checkNode(branch, expected, depth + 1)
      );
    }
    const values = getUnionMembers(actual).filter(({ flags }) => !(flags & NULLISH));
    // The server treats null as an omitted argument.
    if (!values.length) {
      return getUnionMembers(expected).some(({ flags }) => flags & NULLISH)
        ? []
        : this.#reportMismatch(actual, expected, node);
    }
    return selectFewestProblems(values.map((value) => this.#checkMember(value, expected, node, depth)));
  }

  #checkMember(actual: ts.Type, expected: ts.Type, node: ts.Node, depth: number): Problem[] {
    const { checker } = this;
    if (actual.flags & UNCHECKED_FLAGS) return [];
    const isObject = (type: ts.Type): boolean =>
      type.isIntersection() ? type.types.every(isObject) : Boolean(type.flags & ts.TypeFlags.Object);
    const candidates = getUnionMembers(expected).flatMap((option): Problem[][] => {
      if (!isObject(option)) {
        // A Date is serialized as a string.
        const value = actual.getSymbol()?.name === "Date" ? checker.getStringType() : actual;
        const overlap = checker.isTypeAssignableTo(value, option) ||
          checker.isTypeAssignableTo(option, value);
        return overlap && !(option.flags & NULLISH) ? [[]] : [];
      }
      if (!isObject(actual) || checker.isArrayLikeType(actual) !== checker.isArrayLikeType(option)) return [];
      return [
        checker.isArrayLikeType(actual)
          ? this.#checkItems(actual, option, node, depth)
          : this.#checkFields(actual, option, node, depth),
      ];
    });
    return candidates.length
      ? selectFewestProblems(candidates)
      : this.#reportMismatch(actual, expected, node);
  }

  #checkItems(actual: ts.Type, expected: ts.Type, node: ts.Node, depth: number): Problem[] {
    const item = expected.getNumberIndexType()!;
    if (!ts.isArrayLiteralExpression(node)) {
      return this.#checkType(actual.getNumberIndexType()!, item, node, depth + 1);
    }
    return node.elements.flatMap((element) => this.#checkNode(element, item, depth + 1));
  }

  #checkFields(actual: ts.Type, expected: ts.Type, node: ts.Node, depth: number): Problem[] {
    const { checker } = this;
    const knownNames = expected.getProperties().map(({ name }) => name);
    const problems = actual.getProperties().flatMap((field) => {
      const declaration = field.valueDeclaration;
      const literalElement =
        declaration?.getSourceFile() === node.getSourceFile() && ts.isObjectLiteralElement(declaration)
          ? declaration
          : undefined;
      const expectedField = expected.getProperty(field.name);
      const type = expectedField ? checker.getTypeOfSymbol(expectedField) : expected.getStringIndexType();
      if (type && !(type.flags & ts.TypeFlags.Never)) {
        const value = literalElement && ts.isPropertyAssignment(literalElement)
          ? literalElement.initializer
          : literalElement ?? node;
        return this.#checkType(checker.getTypeOfSymbol(field), type, value, depth + 1);
      }
      if (field.flags & ts.SymbolFlags.Optional && !literalElement) return [];
      const hint = formatSuggestion(
        field.name,
        knownNames,
        knownNames.length ? ` The arguments are: ${knownNames.join(", ")}.` : "",
      );
      return [
        createProblem(
          literalElement?.name ?? node,
          UNKNOWN_PROPERTY,
          `Unknown argument '${field.name}'.${hint}`,
        ),
      ];
    });
    if (problems.length || this.#mayHaveHiddenKeys(actual, node)) return problems;
    return expected.getProperties()
      .filter(({ name, flags }) => !(flags & ts.SymbolFlags.Optional) && !actual.getProperty(name))
      .map(({ name }) => createProblem(node, MISSING_PROPERTY, `The argument '${name}' is missing.`));
  }

  /** The type of `{ ...record }` omits the record's keys. */
  #mayHaveHiddenKeys(actual: ts.Type, node: ts.Node): boolean {
    const literal = ts.isObjectLiteralExpression(node) ? node : actual.getSymbol()?.valueDeclaration;
    if (!literal || !ts.isObjectLiteralExpression(literal)) {
      return actual.getStringIndexType() !== undefined || !actual.getProperties().length;
    }
    return literal.properties.some((part) =>
      ts.isSpreadAssignment(part) || ts.isComputedPropertyName(part.name)
    );
  }

  #reportMismatch(actual: ts.Type, expected: ts.Type, node: ts.Node): Problem[] {
    const literals = getUnionMembers(expected).flatMap((option) =>
      option.isStringLiteral() ? [option.value] : []
    );
    const hint = actual.isStringLiteral() ? formatSuggestion(actual.value, literals) : "";
    const [actualText, expectedText] = [actual, expected.getNonNullableType()]
      .map((type) => this.checker.typeToString(type, undefined, ts.TypeFormatFlags.InTypeAlias));
    return [
      createProblem(
        node,
        NOT_ASSIGNABLE,
        `Type '${actualText}' is not assignable to type '${expectedText}'.${hint}`,
      ),
    ];
  }
}
