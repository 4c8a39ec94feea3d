/**
 * Scripts written to the specification treat SDK results as `unknown` and SDK arguments as any object. Diagnostics
 * caused only by Swarmlet's stricter types are dropped or checked again leniently.
 */

import ts from "typescript";
import { ArgumentChecker } from "./arguments.ts";
import { GENERATED_DIRECTORY, SDK_FILE } from "./files.ts";
import { convertDiagnostic, type Problem } from "./problems.ts";
import type { CheckResult } from "./project.ts";

const INVALID_CAST = 2352;
const NO_SUCH_PROPERTY = 2339;
const NOT_ASSIGNABLE = 2322;
/** The diagnostic codes for a value that does not match its expected type. */
const MISMATCH_CODES = new Set([
  NOT_ASSIGNABLE,
  2345,
  2353,
  2379,
  2559,
  2560,
  2561,
  2739,
  2740,
  2741,
  2820,
  4104,
]);
const MAX_TYPE_DEPTH = 4;

/** The node kinds of an inline argument. */
const LITERAL_PARTS = new Set([
  ts.SyntaxKind.ObjectLiteralExpression,
  ts.SyntaxKind.PropertyAssignment,
  ts.SyntaxKind.ShorthandPropertyAssignment,
  ts.SyntaxKind.SpreadAssignment,
  ts.SyntaxKind.ArrayLiteralExpression,
  ts.SyntaxKind.SpreadElement,
  ts.SyntaxKind.ConditionalExpression,
  ts.SyntaxKind.ParenthesizedExpression,
  ts.SyntaxKind.AsExpression,
]);

export function filterDiagnostics({ target, file, program, diagnostics }: CheckResult): Problem[] {
  const checker = program.getTypeChecker();
  const checkedCalls = new Set<ts.CallExpression>();
  return diagnostics.flatMap((diagnostic) => {
    const problem = convertDiagnostic(diagnostic, target);
    if (target.exports && isCausedByWidenedAction(problem)) return [];
    const node = findInnermostNode(file, problem);
    const call = MISMATCH_CODES.has(problem.code) ? findEnclosingSdkCall(node, checker) : undefined;
    if (!call) return isCausedByResultType(problem.code, node, checker) ? [] : [problem];
    if (checkedCalls.has(call)) return [];
    checkedCalls.add(call);
    return new ArgumentChecker(checker).problems(call);
  });
}

/**
 * TypeScript widens a hook's `{ action: "block" }` to `{ action: string }` in a variable or a function without a
 * declared type. The server validates each result, so such a hook is accepted.
 */
function isCausedByWidenedAction({ code, message }: Problem): boolean {
  return MISMATCH_CODES.has(code) && /\baction: string\b/.test(message) && /\bPreResult</.test(message);
}

/** Returns the innermost node that contains the problem's span. */
function findInnermostNode(file: ts.SourceFile, { start, end }: Problem): ts.Node {
  let node: ts.Node = file;
  for (let inner; (inner = ts.forEachChild(node, (n) => n.pos <= start && end <= n.end ? n : undefined));) {
    node = inner;
  }
  return node;
}

function isFromSdk(declaration: ts.Node | undefined): boolean {
  const name = declaration?.getSourceFile().fileName ?? "";
  return name === SDK_FILE || name.startsWith(GENERATED_DIRECTORY);
}

function findEnclosingSdkCall(node: ts.Node, checker: ts.TypeChecker): ts.CallExpression | undefined {
  while (node.parent && LITERAL_PARTS.has(node.parent.kind)) node = node.parent;
  const call = node.parent;
  if (!call || !ts.isCallExpression(call) || call.arguments[0] !== node) return undefined;
  const method = checker.getResolvedSignature(call)?.declaration;
  const container = method?.parent;
  return isFromSdk(method) && ts.isInterfaceDeclaration(container!) && container.name.text === "SwarmSdk"
    ? call
    : undefined;
}

function isCausedByResultType(code: number, node: ts.Node, checker: ts.TypeChecker): boolean {
  const isInferredFromResult = (name: ts.Node) => {
    const symbol = checker.getSymbolAtLocation(name), declaration = symbol?.valueDeclaration;
    return declaration !== undefined && ts.isVariableDeclaration(declaration) && !declaration.type &&
      containsSdkType(checker.getTypeOfSymbol(symbol!), checker);
  };
  const { parent } = node;
  switch (code) {
    case INVALID_CAST:
      return isResult(ts.findAncestor(node, ts.isAssertionExpression)!.expression, checker);
    case NO_SUCH_PROPERTY:
      // A branch for a shape that the result never has, as after `typeof res === "string"`.
      return ts.isPropertyAccessExpression(parent) &&
        Boolean(checker.getTypeAtLocation(parent.expression).flags & ts.TypeFlags.Never) &&
        isInferredFromResult(parent.expression);
    case NOT_ASSIGNABLE:
      // One variable for the results of several methods.
      return ts.isBinaryExpression(parent) && parent.left === node && isInferredFromResult(node) &&
        isResult(parent.right, checker);
    default:
      return false;
  }
}

/** Returns whether `node` is an SDK method's result, a part of one, or a collection of them. */
function isResult(node: ts.Expression, checker: ts.TypeChecker): boolean {
  if (containsSdkType(checker.getTypeAtLocation(node), checker)) return true;
  if (ts.isBinaryExpression(node)) return isResult(node.left, checker);
  const hasInner = ts.isPropertyAccessExpression(node) || ts.isElementAccessExpression(node) ||
    ts.isParenthesizedExpression(node) || ts.isNonNullExpression(node);
  return hasInner && isResult(node.expression, checker);
}

function containsSdkType(type: ts.Type, checker: ts.TypeChecker, depth = 0): boolean {
  // Results are declared as type literals. The SDK's interfaces describe `ctx` and its members.
  const declaration = type.getSymbol()?.declarations?.[0];
  if (isFromSdk(declaration) && ts.isTypeLiteralNode(declaration!)) return true;
  const isGeneric = type.flags & ts.TypeFlags.Object &&
    (type as ts.ObjectType).objectFlags & ts.ObjectFlags.Reference;
  const parts = type.isUnionOrIntersection()
    ? type.types
    : isGeneric
    ? checker.getTypeArguments(type as ts.TypeReference)
    : type.aliasTypeArguments ?? [];
  return depth < MAX_TYPE_DEPTH && parts.some((part) => containsSdkType(part, checker, depth + 1));
}
