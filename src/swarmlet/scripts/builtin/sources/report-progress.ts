// Use it during long work, to post an update on what you have done and what comes next.
import type { ScriptContext } from "swarm-sdk";
import * as z from "zod";

export const argsSchema = z.strictObject({ taskId: z.string().min(1), note: z.string().min(1) });

/** Stores a progress note on your task, which stays open. */
export default async function ({ taskId, note }: z.infer<typeof argsSchema>, ctx: ScriptContext) {
  const response = await ctx.swarm.task_storeProgress({ taskId, progress: note });
  if (!response.success) throw new Error(response.data.error);
  return { ok: true };
}
