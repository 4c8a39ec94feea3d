import type { ScriptContext } from "swarm-sdk";

/** Groups the failed tasks by cause, with the retries that each cause wasted and the agent it hit most. */
export default async function (_args: unknown, ctx: ScriptContext) {
  const { agents } = (await ctx.swarm.swarm_get()).data;
  const { tasks } = (await ctx.swarm.task_list({ status: "failed", limit: 1000 })).data;
  const failures = await Promise.all(
    tasks.map(async (task) => (await ctx.swarm.task_get({ taskId: task.id })).data),
  );
  const byCause = Map.groupBy(failures, (task) => (task.failureReason ?? "").replace(/\d+/g, "N"));

  return [...byCause].sort(([, a], [, b]) => b.length - a.length).map(([cause, group]) => {
    const hits = (id: string) => group.filter((task) => task.agentId === id).length;
    return {
      cause,
      tasks: group.length,
      retries: group.flatMap((task) => task.logs).filter((log) => log.newValue === "Retrying").length,
      mostly: agents.toSorted((a, b) => hits(b.id) - hits(a.id))[0].name,
    };
  });
}
