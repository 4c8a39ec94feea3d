import { modify, type SwarmExtension } from "swarm-extension";
import { z } from "zod";

export const config = z.object({
  priorities: z.record(z.string(), z.number().int().min(0).max(100)).default({ outage: 95, security: 85 }),
});

const extension: SwarmExtension<{ config: typeof config }> = (api) => {
  api.on("pre.task.create", ({ description, options, origin }, ctx) => {
    if (origin === "followUp") return;
    const words = new Set(description.toLowerCase().match(/[\p{L}\p{N}-]+/gu));
    const matches = Object.entries(ctx.config.priorities).filter(([word]) => words.has(word.toLowerCase()));
    if (!matches.length) return;
    return modify({
      tags: [...options.tags ?? [], ...matches.map(([word]) => word)],
      priority: Math.max(options.priority ?? 0, ...matches.map(([, priority]) => priority)),
    });
  }, { onError: "continue" });
};

export default extension;
