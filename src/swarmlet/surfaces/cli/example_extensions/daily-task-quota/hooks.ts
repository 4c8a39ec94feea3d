import { block, type SwarmExtension } from "swarm-extension";
import { z } from "zod";

export const config = z.object({ tasksPerDay: z.number().int().positive().default(200) });

const extension: SwarmExtension<{ config: typeof config }> = (api) => {
  // It runs late, so that a task which another extension blocks is not counted.
  api.on("pre.task.create", async (event, ctx) => {
    const agentId = event.requestInfo?.agentId;
    if (!agentId) return;
    const count = await ctx.state.incr(`${ctx.event.at.slice(0, 10)}:${agentId}`);
    if (count <= ctx.config.tasksPerDay) return;
    return block(`An agent may create ${ctx.config.tasksPerDay} tasks a day. Try again after midnight UTC.`);
  }, { priority: 1000 });
};

export default extension;
