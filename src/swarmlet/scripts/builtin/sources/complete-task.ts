// Use it to close your own task when the work is done, or to give up on it.
import type { ScriptContext } from "swarm-sdk";
import * as z from "zod";

export const argsSchema = z.strictObject({
  taskId: z.string().min(1),
  output: z.string().describe("The result, or the failure reason."),
  status: z.enum(["completed", "failed"]).default("completed"),
});

/** Finishes a task, and stores its final output. */
export default async function ({ taskId, output, status }: z.infer<typeof argsSchema>, ctx: ScriptContext) {
  const failureReason = status === "failed" ? output : undefined;
  const response = await ctx.swarm.task_storeProgress({ taskId, status, output, failureReason });
  if (!response.success) throw new Error(response.data.error);
  return { ok: true, taskId, status };
}
