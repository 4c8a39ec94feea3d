// Use it in place of polling, until a delegated subtask is done. Call it again while `done` is false.
import type { ScriptContext } from "swarm-sdk";
import * as z from "zod";

export const argsSchema = z.strictObject({
  taskId: z.string().min(1),
  budgetSec: z.number().min(0).default(20).describe("How long to wait. More than 25 counts as 25."),
});

/** Waits for a task to finish, and returns its status and output. It follows a task that was resumed. */
export default async function ({ taskId, budgetSec }: z.infer<typeof argsSchema>, ctx: ScriptContext) {
  const waitMs = Math.round(Math.min(budgetSec, 25) * 1000);
  const { success, data: task } = await ctx.swarm.task_wait({ taskId, waitMs });
  if (!success) throw new Error(task.error);
  return {
    done: task.finishedAt !== undefined,
    taskId: task.id,
    status: task.status,
    output: task.output ?? null,
    failureReason: task.failureReason,
  };
}
