// Use it before you start work on a task, to get its background in one call.
import type { MemoryMatch, ScriptContext } from "swarm-sdk";
import * as z from "zod";

export const argsSchema = z.strictObject({
  taskId: z.string().min(1),
  queries: z.array(z.string().min(1)).min(1).max(50).describe("A few searches, drawn from the task."),
  scope: z.enum(["all", "agent", "swarm"]).default("all"),
  memoryLimit: z.int().min(1).max(100).default(8).describe("Per query."),
});

type Recall = {
  queriesRun: number;
  totalCandidates: number;
  uniqueMemories: number;
  memories: (MemoryMatch & { querySource: string; hits: number; compositeScore: number })[];
};

/** Gathers the context of a task: its details and attachments, and the memories related to it. */
export default async function (args: z.infer<typeof argsSchema>, ctx: ScriptContext) {
  const { success, data: task } = await ctx.swarm.task_get({ taskId: args.taskId });
  if (!success) throw new Error(task.error);

  const { data: recall } = await ctx.swarm.script_run<Recall>({
    name: "smart-recall",
    scope: "global",
    args: { queries: args.queries, scope: args.scope, limit: args.memoryLimit },
  });
  if (!recall.result) throw new Error(`smart-recall failed. ${recall.message}`);

  const { id, status, agentId, dependsOn, createdAt, finishedAt, output, failureReason } = task;
  const { task: description, slackChannelId, slackThreadTs, attachments } = task;
  const summary = { id, status, description, agentId, dependsOn, slackChannelId, slackThreadTs, createdAt };
  return { task: { ...summary, finishedAt, output, failureReason }, attachments, ...recall.result };
}
