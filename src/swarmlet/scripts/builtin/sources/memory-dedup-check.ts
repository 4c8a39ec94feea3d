// Use it before you store a memory, to learn whether the same thing is already remembered.
import type { ScriptContext } from "swarm-sdk";
import * as z from "zod";

export const argsSchema = z.strictObject({
  text: z.string().trim().min(1).describe("The text that you intend to store."),
  threshold: z.number().min(0).max(1).default(0.85).describe("The minimum similarity of a duplicate."),
  limit: z.int().min(1).max(100).default(10).describe("How many of the nearest memories to compare."),
});

/** Finds memories that are near duplicates of a text. Check each match: a negation also scores high. */
export default async function ({ text, threshold, limit }: z.infer<typeof argsSchema>, ctx: ScriptContext) {
  const response = await ctx.swarm.memory_search({ query: text, limit });
  if (!response.success) throw new Error(response.data.error);
  const nearest = response.data.results;

  const duplicates = nearest
    .filter(({ similarity }) => similarity >= threshold)
    .map(({ id, name, similarity, scope, source, content }) => (
      { id, name, similarity, scope, source, preview: [...content].slice(0, 200).join("") }
    ));
  return {
    isDuplicate: duplicates.length > 0,
    duplicateCount: duplicates.length,
    threshold,
    comparedAgainst: nearest.length,
    topSimilarity: nearest[0]?.similarity ?? 0,
    duplicates,
  };
}
