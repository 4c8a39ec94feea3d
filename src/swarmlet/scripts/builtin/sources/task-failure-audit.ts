// Use it to learn why tasks are failing: the commonest errors and causes, or which agent fails most.
import type { ScriptContext } from "swarm-sdk";
import * as z from "zod";
import { publishTable } from "./helpers/publish-table.ts";

export const argsSchema = z.strictObject({
  days: z.number().positive().max(36_500).default(7).describe("Counted from when a task failed."),
  groupBy: z.enum(["reason", "agent", "schedule"]).default("reason"),
  limit: z.int().min(1).max(10_000).default(500).describe("How many of the latest failures to group."),
  publishPage: z.boolean().default(true).describe("Also publish the report as a page."),
});

type Row = [id: string, reason: string | null, agentId: string | null, scheduleId: string | null];

/** The first matching pattern determines the cause. */
const CAUSES = Object.entries({
  "sigterm/killed": /\b(sig(term|kill)|killed|(exit\w*|code|status) (137|143))\b/,
  "timeout": /\b(time[ds]?[ -]?outs?|timeout\w+|etimedout|deadline)\b/,
  "context-window": /\b(context[ _](window|limits?|length)|prompt is too long)/,
  "auth/credentials": /\b(unauthori[sz]ed|forbidden|credentials?|40[13]|(invalid|expired) (token|api key))\b/,
  "not-found": /\b(not found|no such|enoent|404)\b/,
  "ci/checks-failed": /\b(ci|lint|tsc|(tests?|checks?) (are |is )?fail\w*)\b/,
  "network": /\b(network|econn\w+|connection (refused|reset)|fetch failed|socket|dns|50[234])\b/,
  "cancelled": /\b(cancell?ed|aborted)\b/,
});

/** Groups the tasks that failed recently by reason, agent or schedule, the largest group first. */
export default async function (args: z.infer<typeof argsSchema>, ctx: ScriptContext) {
  const { days, groupBy, limit, publishPage } = args;
  const since = new Date(Date.now() - days * 86_400_000).toISOString();
  const failed = await ctx.swarm.db_query({
    sql: `SELECT id, substr(failureReason, 1, 1000), agentId, scheduleId, count(*) OVER ()
          FROM agent_tasks WHERE status = 'failed' AND finishedAt >= ?
          ORDER BY finishedAt DESC, id LIMIT ?`,
    params: [since, limit],
  });
  if (!failed.success) throw new Error(failed.data.error);
  const totalFailed: number = failed.data.rows[0]?.at(-1) ?? 0;

  const grouped = Map.groupBy(failed.data.rows as Row[], ([, reason, agentId, scheduleId]) => {
    if (groupBy === "agent") return agentId ?? "(unassigned)";
    return groupBy === "schedule" ? scheduleId ?? "(not scheduled)" : classifyReason(reason ?? "");
  });
  const groups = [...grouped].map(([key, rows]) => ({
    key,
    count: rows.length,
    taskIds: rows.slice(0, 5).map(([id]) => id),
    sampleReason: truncateText(rows.find(([, reason]) => reason)?.[1] ?? "", 200),
  })).sort((a, b) => b.count - a.count);

  const header = ["Group", "Failed tasks", "Sample reason"];
  const rows = groups.map((group) => [group.key, group.count, group.sampleReason]);
  const page = publishPage ? await publishTable(ctx, "Task failure audit", header, rows) : undefined;
  const scanned = failed.data.total;
  return { days, groupBy, totalFailed, scanned, clusterCount: groups.length, groups, page };
}

/** Reasons without a known cause are grouped if they differ only in ids and numbers. */
function classifyReason(reason: string): string {
  const text = reason.trim().toLowerCase().replace(/[\da-f]{8}-[\da-f-]{27}/g, "ID");
  const [cause] = CAUSES.find(([, pattern]) => pattern.test(text)) ?? [];
  return cause ?? (truncateText(text.replace(/\d+/g, "N"), 80) || "(no reason given)");
}

function truncateText(text: string, length: number): string {
  return [...text].slice(0, length).join("");
}
