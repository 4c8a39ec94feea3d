// Use it after a fan-out, to gather the results of the subtasks that you delegated.
import type { ScriptContext, SdkResponse } from "swarm-sdk";
import * as z from "zod";

export const argsSchema = z.strictObject({
  parentTaskId: z.string().min(1),
  scanLimit: z.int().min(1).default(100).describe("Maximum children to return. `allDone` covers all."),
});

/** Child tasks that the server creates. Like Slack replies, they were not delegated. */
const SYSTEM_TASK_TYPES = ["follow-up", "resume", "reroute-decision", "deferred", "hitl-follow-up"];

/** Collects the status and output of each child of a parent task, oldest first, and whether all are done. */
export default async function ({ parentTaskId, scanLimit }: z.infer<typeof argsSchema>, ctx: ScriptContext) {
  const ids: string[] = [];
  for (const attempt of await listAttemptIds(parentTaskId, ctx)) {
    const filter = { parentTaskId: attempt, includeHeartbeat: true, limit: 10_000 };
    const { tasks, total } = await unwrapData(ctx.swarm.task_list({ ...filter, orderBy: "createdAt" }));
    if (total > tasks.length) throw new Error(`${total} children are too many. Count them with db_query.`);
    for (const { id, source, taskType = "" } of tasks.reverse()) {
      if (source !== "slack" && !(source === "system" && SYSTEM_TASK_TYPES.includes(taskType))) ids.push(id);
    }
  }

  // Unlike task_get, task_wait returns the successor of a superseded task.
  const children = await Promise.all(
    ids.map((taskId) => unwrapData(ctx.swarm.task_wait({ taskId, waitMs: 0 }))),
  );
  return {
    children: children.slice(0, scanLimit).map(({ id, status, agentId, output, failureReason }) => (
      { id, status, agentId, output: output ?? null, failureReason }
    )),
    total: children.length,
    allDone: children.length > 0 && children.every((child) => child.finishedAt),
  };
}

/** Returns the id of each attempt of a resumed task, since any of them may have children. */
async function listAttemptIds(taskId: string, ctx: ScriptContext): Promise<string[]> {
  const getTask = (taskId: string) => unwrapData(ctx.swarm.task_get({ taskId }));
  let task = await getTask(taskId);
  while (task.parentTaskId) {
    const parent = await getTask(task.parentTaskId);
    if (parent.supersededBy !== task.id) break;
    task = parent;
  }
  const ids = [task.id];
  for (; task.supersededBy; task = await getTask(task.supersededBy)) ids.push(task.supersededBy);
  return ids;
}

async function unwrapData<T>(call: Promise<SdkResponse<T>>): Promise<T> {
  const { success, data } = await call;
  if (!success) throw new Error(data.error);
  return data;
}
