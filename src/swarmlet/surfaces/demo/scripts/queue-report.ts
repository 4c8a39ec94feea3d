import type { ScriptContext } from "swarm-sdk";
import { z } from "zod";

export const argsSchema = z.object({
  status: z.enum(["pending", "in_progress", "failed"]).default("pending").describe("Which tasks to count"),
  limit: z.number().int().min(1).max(500).default(100),
  keep: z.boolean().default(false).describe("Also write the report to the drive"),
});

/** Counts the tasks in one state, by agent. */
export default async function (args: z.infer<typeof argsSchema>, ctx: ScriptContext) {
  const { agents } = (await ctx.swarm.swarm_get()).data;
  const { tasks } = (await ctx.swarm.task_list({ status: args.status, limit: args.limit })).data;
  const report = Object.fromEntries(
    agents.map(({ id, name }) => [name, tasks.filter((task) => task.agentId === id).length]),
  );
  console.log(`Counted ${tasks.length} tasks.`);
  if (args.keep) {
    await ctx.fs.mkdir("/afs/shared/reports", { recursive: true });
    await ctx.fs.writeFile(`/afs/shared/reports/${args.status}.json`, JSON.stringify(report, null, 2));
    await ctx.swarm.kv_set({ namespace: "reports", key: `latest:${args.status}`, value: report });
  }
  return report;
}
