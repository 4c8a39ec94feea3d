// Use it to pick or extract fields from JSON, as you would with jq.
import * as z from "zod";

export const argsSchema = z.strictObject({
  data: z.unknown().describe("A JSON value, or the text of an object or array."),
  query: z.string().describe('Steps such as .name, ["any key"], [0], [-1] and [], and | keys or length.'),
});

type Step = (value: unknown) => unknown[];

const STEP =
  /\s*(?:\.([\p{L}_$][\p{L}\p{N}_$]*)|\.?\[(0|-?[1-9]\d*|"(?:[^"\\]|\\.)*"|)\]|\|\s*([a-z]+\b)?|\.(?![.\d]))/uy;

const FUNCTIONS = new Map<string, (value: unknown) => unknown>([
  ["keys", (value) => Array.isArray(value) ? [...value.keys()] : Object.keys(requireContainer(value))],
  ["values", (value) => Object.values(requireContainer(value))],
  [
    "length",
    (value) =>
      typeof value === "string" ? [...value].length : Object.keys(requireContainer(value ?? [])).length,
  ],
  ["type", getType],
]);

/** Queries a JSON value with a small part of jq: paths, indexes, `[]`, pipes, keys, values, length and type. */
export default function ({ data = null, query }: z.infer<typeof argsSchema>) {
  const steps = parseQuery(query);
  let values = [typeof data === "string" && /^\s*[[{]/.test(data) ? JSON.parse(data.trim()) : data];
  for (const step of steps) values = values.flatMap(step);
  const result: unknown = steps.includes(listMembers) ? values : values[0];
  return { result, matches: values.length };
}

function parseQuery(query: string): Step[] {
  const text = `|${query.trim()}`, steps: Step[] = [];
  for (let at = 0; at < text.length; at = STEP.lastIndex) {
    STEP.lastIndex = at;
    const [token, field, index, name] = STEP.exec(text) ?? [];
    const apply = name && FUNCTIONS.get(name);
    if (!token || (name && !apply)) {
      throw new Error(`Cannot parse the query at \`${text.slice(at).replace(/^[\s|]+/, "")}\`.`);
    }
    if (apply) steps.push((value) => [apply(value)]);
    else if (field) steps.push(createIndexStep(field));
    else if (index !== undefined) steps.push(index ? createIndexStep(JSON.parse(index)) : listMembers);
  }
  return steps;
}

function createIndexStep(key: string | number): Step {
  return (value) => {
    if (value === null) return [null];
    if (typeof key === "number" && Array.isArray(value)) return [value.at(key) ?? null];
    if (typeof key === "string" && getType(value) === "object") {
      return [Object.getOwnPropertyDescriptor(value, key)?.value ?? null];
    }
    throw new Error(`Cannot index ${getType(value)} with ${JSON.stringify(key)}.`);
  };
}

function listMembers(value: unknown): unknown[] {
  return Object.values(requireContainer(value));
}

function requireContainer(value: unknown): object {
  if (typeof value === "object" && value) return value;
  throw new Error(`Expected an array or object, but got ${getType(value)}.`);
}

function getType(value: unknown): string {
  return value === null ? "null" : Array.isArray(value) ? "array" : typeof value;
}
