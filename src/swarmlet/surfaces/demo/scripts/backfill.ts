import type { DurableContext } from "swarm-sdk";

export default async function (_args: unknown, ctx: DurableContext) {
  await ctx.step.swarmScript("count what is left", { name: "queue-report", args: {} });
  await ctx.step.swarmScript("copy the rows", { name: "copy-rows" });
  return "Copied.";
}
