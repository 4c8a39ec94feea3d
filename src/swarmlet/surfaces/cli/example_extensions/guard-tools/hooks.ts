import { block, type SwarmExtension } from "swarm-extension";
import { z } from "zod";

export const config = z.object({
  tools: z.array(z.string()).default(["script-delete", "memory-delete"]),
  trustedAgents: z.array(z.string()).default([]),
});

const extension: SwarmExtension<{ config: typeof config }> = (api) => {
  api.on("pre.tool.call", ({ tool, requestInfo }, ctx) => {
    const { tools, trustedAgents } = ctx.config;
    if (!tools.includes(tool) || trustedAgents.includes(requestInfo.agentId ?? "")) return;
    return block(`You may not use ${tool}. Ask the operator.`);
  });
};

export default extension;
