/** Queries on an acorn syntax tree. */

import type { AnyNode } from "acorn";

export function listDescendants(root: AnyNode): AnyNode[] {
  const nodes = [root];
  for (const node of nodes) {
    for (const child of Object.values(node).flat()) if (typeof child?.type === "string") nodes.push(child);
  }
  return nodes;
}

/** Returns the variables that `pattern` declares or assigns to. */
export function listBoundNames(pattern: AnyNode | null): string[] {
  switch (pattern?.type) {
    case "Identifier":
      return [pattern.name];
    case "ObjectPattern":
      return pattern.properties.flatMap(listBoundNames);
    case "ArrayPattern":
      return pattern.elements.flatMap(listBoundNames);
    case "Property":
      return listBoundNames(pattern.value);
    case "RestElement":
      return listBoundNames(pattern.argument);
    case "AssignmentPattern":
      return listBoundNames(pattern.left);
    default:
      return [];
  }
}

/** Returns the names that are assigned to after their declaration, in any scope of `root`. */
export function listAssignedNames(root: AnyNode): string[] {
  return listDescendants(root).flatMap((node) => {
    if (node.type === "UpdateExpression") return listBoundNames(node.argument);
    const isAssignment = node.type === "AssignmentExpression" || node.type === "ForInStatement" ||
      node.type === "ForOfStatement";
    return isAssignment ? listBoundNames(node.left) : [];
  });
}
