import type { DurableContext } from "swarm-sdk";
import { z } from "zod";

export const argsSchema = z.object({ service: z.string().describe("The service to release") });

/** Gathers the facts, asks a person, and has an agent do the release. */
export default async function ({ service }: z.infer<typeof argsSchema>, ctx: DurableContext) {
  await Promise.all([
    ctx.step.swarmScript("look at the queue", { name: "queue-report", args: { status: "failed" } }),
    ctx.step.sleep("let the checks settle", { ms: 200 }),
  ]);
  const agreed = await ctx.step.humanInTheLoop<boolean>("ask", {
    question: `Release ${service} to production?`,
    schema: { type: "boolean" },
  });
  if (!agreed) return "Held back.";
  return await ctx.step.agentTask<string>("release", { task: `Release ${service}.` });
}
