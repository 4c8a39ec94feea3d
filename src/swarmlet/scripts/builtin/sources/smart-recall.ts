// Use it to recall what the swarm knows or has learned about a topic, asked in several wordings.
import type { ScriptContext } from "swarm-sdk";
import * as z from "zod";

export const argsSchema = z.strictObject({
  queries: z.array(z.string().min(1)).min(1).max(50),
  scope: z.enum(["all", "agent", "swarm"]).default("all"),
  limit: z.int().min(1).max(100).default(10).describe("Per query. The result has up to twice as many."),
});

const BONUS_PER_HIT = 0.05;

/** Searches memory with several queries, and merges the results. A memory found more often ranks higher. */
export default async function ({ queries, scope, limit }: z.infer<typeof argsSchema>, ctx: ScriptContext) {
  const searches = [...new Set(queries)].map(async (query) => {
    const response = await ctx.swarm.memory_search({ query, scope, limit });
    if (!response.success) throw new Error(response.data.error);
    return response.data.results.map((memory) => ({ ...memory, querySource: query }));
  });
  const candidates = (await Promise.all(searches)).flat().sort((a, b) => b.similarity - a.similarity);

  const memories = [...Map.groupBy(candidates, ({ id }) => id).values()].map((hits) => ({
    ...hits[0],
    hits: hits.length,
    compositeScore: hits[0].similarity + BONUS_PER_HIT * hits.length,
  })).sort((a, b) => b.compositeScore - a.compositeScore);

  return {
    queriesRun: searches.length,
    totalCandidates: candidates.length,
    uniqueMemories: memories.length,
    memories: memories.slice(0, 2 * limit),
  };
}
