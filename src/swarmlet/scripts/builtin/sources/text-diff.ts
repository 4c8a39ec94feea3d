// Use it to see what changed between two versions of a file, a document or a string.
import * as z from "zod";

export const argsSchema = z.strictObject({
  a: z.string().describe("The text before."),
  b: z.string().describe("The text after."),
  context: z.int().min(0).default(3).describe("Unchanged lines to show on each side of a change."),
});

type Pair = [inA: number, inB: number];
type Chain = { i: number; j: number; before?: Chain };

/** Compares two texts line by line, and returns the differences with counts of lines added and removed. */
export default function (args: z.infer<typeof argsSchema>) {
  const [a, b] = [args.a, args.b].map((text) => text ? text.split("\n") : []);
  const searchRadius = Math.max(4, Math.floor(1_000_000 / (a.length + 1)));
  // A second pass, over the gaps that the first left, finds most matches beyond `searchRadius`.
  const firstPass = findCommonLines(a, b, searchRadius);
  const common = findGaps(firstPass, a, b).flatMap(([[i, j], [endI, endJ]]): Pair[] => {
    if (i === endI || j === endJ) return [[endI, endJ]];
    const gapMatches = findCommonLines(a.slice(i, endI), b.slice(j, endJ), searchRadius);
    return [...gapMatches.map(([x, y]): Pair => [i + x, j + y]), [endI, endJ]];
  }).slice(0, -1);

  const lines = findGaps(common, a, b).flatMap(([[i, j], [endI, endJ]]) => [
    ...a.slice(i, endI).map((line) => `-${line}`),
    ...b.slice(j, endJ).map((line) => `+${line}`),
    ...(endI < a.length ? [` ${a[endI]}`] : []),
  ]);
  return {
    added: b.length - common.length,
    removed: a.length - common.length,
    unchanged: common.length,
    identical: args.a === args.b,
    diff: buildHunks(lines, args.context).join("\n@@\n"),
  };
}

/** Returns the start and end of the range before each common line, and of the range after the last. */
function findGaps(common: Pair[], a: string[], b: string[]): [Pair, Pair][] {
  const ends: Pair[] = [...common, [a.length, b.length]];
  return ends.map((end, n) => [n ? [ends[n - 1][0] + 1, ends[n - 1][1] + 1] : [0, 0], end]);
}

/** Matches the common prefix and suffix directly, and searches only the lines between them. */
function findCommonLines(a: string[], b: string[], searchRadius: number): Pair[] {
  const shortest = Math.min(a.length, b.length);
  let head = 0, tail = 0;
  while (head < shortest && a[head] === b[head]) head++;
  while (head + tail < shortest && a.at(-1 - tail) === b.at(-1 - tail)) tail++;
  const [endA, endB] = [a.length - tail, b.length - tail];
  return [
    ...Array.from({ length: head }, (_, n): Pair => [n, n]),
    ...findSubsequence(a.slice(head, endA), b.slice(head, endB), searchRadius).map((
      [i, j],
    ): Pair => [head + i, head + j]),
    ...Array.from({ length: tail }, (_, n): Pair => [endA + n, endB + n]),
  ];
}

/**
 * The longest common subsequence, by Hunt and Szymanski's method. Its time grows with the pairs of equal lines,
 * so the nth copy of a line in `a` is tried only against the copies within `searchRadius` of the nth in `b`.
 */
function findSubsequence(a: string[], b: string[], searchRadius: number): Pair[] {
  const indexesByLine = Map.groupBy(b.keys(), (j) => b[j]), occurrenceCounts = new Map<string, number>();
  const best: Chain[] = []; // For each length, the chain that ends soonest in `b`.
  a.forEach((line, i) => {
    const occurrence = occurrenceCounts.get(line) ?? 0;
    occurrenceCounts.set(line, occurrence + 1);
    for (
      const j of indexesByLine.get(line)?.slice(
        Math.max(0, occurrence - searchRadius),
        occurrence + searchRadius + 1,
      ).reverse() ?? []
    ) {
      let low = 0, high = best.length;
      while (low < high) {
        const middle = (low + high) >> 1;
        if (best[middle].j < j) low = middle + 1;
        else high = middle;
      }
      if (best[low]?.j !== j) best[low] = { i, j, before: best[low - 1] };
    }
  });
  const pairs: Pair[] = [];
  for (let link = best.at(-1); link; link = link.before) pairs.push([link.i, link.j]);
  return pairs.reverse();
}

function buildHunks(lines: string[], context: number): string[] {
  const spans: [start: number, end: number][] = [];
  lines.forEach((line, n) => {
    if (line[0] === " ") return;
    const last = spans.at(-1);
    if (last && n - context <= last[1]) last[1] = n + context + 1;
    else spans.push([Math.max(0, n - context), n + context + 1]);
  });
  return spans.map(([start, end]) => lines.slice(start, end).join("\n"));
}
