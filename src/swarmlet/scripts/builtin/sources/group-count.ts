// Use it to tally, total or aggregate a list of records, like GROUP BY in SQL.
import * as z from "zod";

export const argsSchema = z.strictObject({
  items: z.array(z.unknown()),
  by: z.string().min(1).describe("The field to group by, such as `user.name`."),
  sum: z.string().min(1).optional().describe("A numeric field to add up in each group."),
  limit: z.int().min(1).optional().describe("How many groups to list. The totals cover them all."),
});

/** Groups items by a field and counts each group, the largest first. It can sum another field too. */
export default function ({ items, by, sum, limit }: z.infer<typeof argsSchema>) {
  for (const path of [by, sum]) {
    if (path && items.length && items.every((item) => getValueAtPath(item, path) === undefined)) {
      throw new Error(`No item has \`${path}\`.`);
    }
  }
  const sumGroup = (group: unknown[]) =>
    sum
      ? group.reduce((total: number, item) => total + parseAmount(getValueAtPath(item, sum) ?? 0), 0)
      : undefined;

  const groups = [...Map.groupBy(items, (item) => formatKey(getValueAtPath(item, by)))]
    .map(([key, group]) => ({ key, count: group.length, sum: sumGroup(group) }))
    .sort((a, b) => b.count - a.count);
  return {
    groups: groups.slice(0, limit),
    groupCount: groups.length,
    total: items.length,
    totalSum: sumGroup(items),
  };
}

function getValueAtPath(item: unknown, path: string): unknown {
  return path.split(".").reduce(
    (value, key) => Object.getOwnPropertyDescriptor(value ?? {}, key)?.value,
    item,
  );
}

function formatKey(value: unknown): string {
  if (value === null || value === undefined) return `(${value})`;
  return typeof value === "string" ? value : JSON.stringify(value);
}

function parseAmount(value: unknown): number {
  const number = typeof value === "string" && value.trim() ? Number(value) : value;
  if (typeof number === "number" && Number.isFinite(number)) return number;
  throw new Error(`Cannot add ${JSON.stringify(value)}, which is not a number.`);
}
