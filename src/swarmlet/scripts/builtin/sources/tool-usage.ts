// Use it to see which tools agents use most, and which chains of calls are worth a script.
import type { ScriptContext } from "swarm-sdk";
import * as z from "zod";

export const argsSchema = z.strictObject({
  days: z.number().positive().max(36_500).default(7),
  agentId: z.string().optional().describe("Defaults to all agents for a lead, else the caller."),
  limit: z.int().min(1).default(20).describe("How many tools to list. The totals cover them all."),
});

/** A line from Claude Code has `message`, one from Codex `item`, and one from an ACP agent `params`. */
type Line = {
  type?: string;
  message?: { content?: { type: string; name: string }[] };
  item?: { type: string; server?: string; tool?: string };
  params?: { update?: { sessionUpdate: string; title: string; kind?: string } };
};

// A line can have 100,000 characters, and a page must fit in one response.
const PAGE = `
  SELECT createdAt, id, content FROM session_logs
  WHERE createdAt >= ? AND (createdAt > ? OR id > ?) AND agentId = coalesce(?, agentId)
    AND (content LIKE '%"tool_use"%' OR content LIKE '%"item.completed"%' OR content LIKE '%"tool_call"%')
  ORDER BY createdAt, id LIMIT 400`;

/** Counts the tool calls in the agents' session logs, by tool. */
export default async function (args: z.infer<typeof argsSchema>, ctx: ScriptContext) {
  const agentId = await resolveAgentFilter(args.agentId, ctx);
  const counts = new Map<string, number>();
  let unreadableLines = 0;
  let [time, id] = [new Date(Date.now() - args.days * 86_400_000).toISOString(), ""];
  for (let hasMore = true; hasMore;) {
    const page = await ctx.swarm.db_query({ sql: PAGE, params: [time, time, id, agentId] });
    if (!page.success) throw new Error(page.data.error);
    hasMore = page.data.total > 0;
    for (const row of page.data.rows) {
      [time, id] = row;
      try {
        for (const tool of extractToolNames(JSON.parse(row[2]))) {
          counts.set(tool, (counts.get(tool) ?? 0) + 1);
        }
      } catch {
        unreadableLines++; // For example, a truncated line.
      }
    }
  }

  const totalCalls = [...counts.values()].reduce((sum, calls) => sum + calls, 0);
  const tools = [...counts]
    .sort((a, b) => b[1] - a[1] || a[0].localeCompare(b[0]))
    .slice(0, args.limit)
    .map(([tool, calls]) => ({ tool, calls, pct: Math.round(1000 * calls / totalCalls) / 10 }));
  const totals = { totalDistinctTools: counts.size, totalCalls, unreadableLines };
  return { days: args.days, agentId: agentId ?? "all", ...totals, tools };
}

/** Throws if a worker requests another agent's logs, since db_query would return no rows for them. */
async function resolveAgentFilter(
  requestedId: string | undefined,
  ctx: ScriptContext,
): Promise<string | null> {
  const { success, data } = await ctx.swarm.swarm_get();
  if (!success) throw new Error(data.error);
  const { agents, total } = data;
  for (let offset = agents.length; offset < total; offset += 1000) {
    const page = await ctx.swarm.swarm_get({ offset });
    if (!page.success) throw new Error(page.data.error);
    agents.push(...page.data.agents);
  }
  if (requestedId && !agents.some(({ id }) => id === requestedId)) {
    throw new Error(`There is no agent ${requestedId}.`);
  }
  const callerId = ctx.stdlib.Redacted.value(ctx.swarm.config.agentId);
  if (!agents.some(({ id, isLead }) => id === callerId && !isLead)) return requestedId || null;
  if (requestedId && requestedId !== callerId) {
    throw new Error("Only a lead may read another agent's transcripts.");
  }
  return callerId;
}

function extractToolNames({ type, message, item, params }: Line): string[] {
  if (type === "assistant") {
    return (message?.content ?? []).filter((block) => block.type === "tool_use").map(({ name }) => name);
  }
  if (type === "item.completed" && item) {
    if (item.type === "mcp_tool_call") return [`mcp__${item.server}__${item.tool}`];
    return ["command_execution", "file_change", "web_search"].filter((tool) => tool === item.type);
  }
  if (params?.update?.sessionUpdate !== "tool_call") return [];
  // The title of a built-in tool's call holds its arguments.
  const { kind = "other", title } = params.update;
  return [kind === "other" ? title : kind];
}
