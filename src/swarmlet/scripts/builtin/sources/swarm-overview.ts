// Use it to see who is in the swarm, who is busy, idle or offline, and how much work is queued or running.
import type { ScriptContext } from "swarm-sdk";
import * as z from "zod";

export const argsSchema = z.strictObject({});

/** Lists every agent with its role and status, and counts all tasks by status. */
export default async function (_args: z.infer<typeof argsSchema>, ctx: ScriptContext) {
  const swarm = await ctx.swarm.swarm_get();
  if (!swarm.success) throw new Error(swarm.data.error);
  const { agents, total } = swarm.data;
  for (let offset = agents.length; offset < total; offset += 1000) {
    const page = await ctx.swarm.swarm_get({ offset });
    if (!page.success) throw new Error(page.data.error);
    agents.push(...page.data.agents);
  }
  const counts = await ctx.swarm.db_query({
    sql: "SELECT status, count(*) FROM agent_tasks GROUP BY status ORDER BY status",
  });
  if (!counts.success) throw new Error(counts.data.error);

  const tasksByStatus: Record<string, number> = Object.fromEntries(counts.data.rows);
  const summaries = agents.map(({ name, isLead, role, status }) => (
    { name, role: isLead ? "lead" : role ?? "worker", status }
  ));
  return { agents: summaries, tasksByStatus };
}
