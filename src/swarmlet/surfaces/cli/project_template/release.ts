import type { DurableContext } from "swarm-sdk";

const DAY_MS = 86_400_000;

/** Has a tag reviewed, waits for three days, and asks whether to ship it. */
export default async function (args: { tag: string }, ctx: DurableContext) {
  const review = await ctx.step.agentTask<string>("review", { task: `Review the release ${args.tag}.` });
  await ctx.step.sleep("wait", { ms: 3 * DAY_MS });
  const isApproved = await ctx.step.humanInTheLoop<boolean>("ship", {
    question: `Ship ${args.tag}? The review says: ${review}`,
    schema: { type: "boolean" },
  });
  if (isApproved) await ctx.swarm.kv_set({ namespace: "releases", key: "latest", value: args.tag });
  return { isApproved };
}
