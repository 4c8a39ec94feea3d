// Use it to assign, hand off or delegate a subtask when you know the agent's name and not its id.
import type { ScriptContext } from "swarm-sdk";
import * as z from "zod";

export const argsSchema = z.strictObject({
  agentName: z.string().min(1).describe("Case-insensitive."),
  task: z.string().min(1).describe("The complete task description."),
  parentTaskId: z.string().optional().describe("Your own task, so that get-child-outputs finds this one."),
  priority: z.int().min(0).max(100).optional().describe("A higher priority starts sooner. Defaults to 50."),
  tags: z.array(z.string()).optional(),
  routingReason: z.enum(["human_pinned", "skill", "continuity", "reroute_fault", "overflow"])
    .default("skill"),
  routingNote: z.string().min(10).max(200).default("Chosen by name, through delegate.")
    .describe("The reason for choosing this agent."),
});

/** Sends a task to an agent by name. */
export default async function ({ agentName, ...task }: z.infer<typeof argsSchema>, ctx: ScriptContext) {
  const swarm = await ctx.swarm.swarm_get();
  if (!swarm.success) throw new Error(swarm.data.error);
  const { agents, total } = swarm.data;
  for (let offset = agents.length; offset < total; offset += 1000) {
    const page = await ctx.swarm.swarm_get({ offset });
    if (!page.success) throw new Error(page.data.error);
    agents.push(...page.data.agents);
  }

  const candidates = agents.filter(({ name }) => name.toLowerCase() === agentName.toLowerCase());
  const matches = candidates.length > 1 ? candidates.filter(({ name }) => name === agentName) : candidates;
  if (matches.length !== 1) {
    const problem = candidates.length ? "Several agents are" : "No agent is";
    const knownNames = (candidates.length ? candidates : agents).map(({ name }) => name).join(", ");
    throw new Error(`${problem} named "${agentName}". The names are: ${knownNames}.`);
  }

  const [agent] = matches;
  const response = await ctx.swarm.task_send({ ...task, agentId: agent.id });
  if (!response.success) throw new Error(response.data.error);
  return { ok: true, taskId: response.data.task.id, agentId: agent.id, agentName: agent.name };
}
