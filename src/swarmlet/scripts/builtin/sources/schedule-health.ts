// Use it to find the schedules, cron jobs and recurring tasks that fail often.
import type { ScriptContext } from "swarm-sdk";
import * as z from "zod";
import { publishTable } from "./helpers/publish-table.ts";

export const argsSchema = z.strictObject({
  days: z.number().positive().max(36_500).default(7),
  failureThreshold: z.number().min(0).max(1).default(0.2).describe("The failure rate to tolerate."),
  publishPage: z.boolean().default(true).describe("Also publish the report as a page."),
});

const MIN_RUNS_TO_FLAG = 3;

// A firing that created a task counts with that task's status, or its successor's if it was superseded.
const OUTCOMES = `
  SELECT s.id, count(*), sum(o.status = 'failed'), sum(o.status = 'completed')
  FROM scheduled_tasks s JOIN (
    SELECT scheduleId, status, 1 AS isTask FROM agent_tasks
    WHERE scheduleId IS NOT NULL AND createdAt >= ? AND status != 'superseded'
    UNION ALL
    SELECT json_extract("trigger", '$.scheduleId'), status, 0 FROM script_runs
    WHERE "trigger" IS NOT NULL AND startedAt >= ?
  ) o ON o.scheduleId = s.id
  WHERE CASE WHEN s.targetType = 'agent-task' THEN o.isTask = 1 OR o.status = 'failed' ELSE o.isTask = 0 END
  GROUP BY s.id`;

/** Lists each schedule's recent runs and failures by failure rate, and flags those that fail too often. */
export default async function (args: z.infer<typeof argsSchema>, ctx: ScriptContext) {
  const { days, failureThreshold, publishPage } = args;
  const since = new Date(Date.now() - days * 86_400_000).toISOString();
  const listResponse = await ctx.swarm.schedule_list({});
  const countResponse = await ctx.swarm.db_query({ sql: OUTCOMES, params: [since, since] });
  for (const response of [listResponse, countResponse]) {
    if (!response.success) throw new Error(response.data.error);
  }
  const counts = new Map<string, number[]>(countResponse.data.rows.map(([id, ...totals]) => [id, totals]));
  const { schedules: allSchedules, total } = listResponse.data;
  for (let offset = allSchedules.length; offset < total; offset += 1000) {
    const page = await ctx.swarm.schedule_list({ offset });
    if (!page.success) throw new Error(page.data.error);
    allSchedules.push(...page.data.schedules);
  }

  const schedules = [], unreadable = [];
  for (const { id, name, enabled, targetAgentId, targetType } of allSchedules) {
    if (targetType !== "agent-task" && !(await ctx.swarm.schedule_listRuns({ id, limit: 1 })).success) {
      unreadable.push(name);
      continue;
    }
    const [runs, failed, completed] = counts.get(id) ?? [0, 0, 0];
    const rate = runs && failed / runs;
    const flagged = runs >= MIN_RUNS_TO_FLAG && rate > failureThreshold;
    const failureRate = Number(rate.toFixed(3));
    schedules.push({ id, name, enabled, targetAgentId, runs, failed, completed, failureRate, flagged });
  }
  schedules.sort((a, b) => b.failureRate - a.failureRate);
  const flagged = schedules.filter((schedule) => schedule.flagged);
  const totals = { totalSchedules: total, flaggedCount: flagged.length };
  const header = ["Schedule", "Runs", "Failed", "Failure rate", "Flagged"];
  const rows = schedules.map((row) => [row.name, row.runs, row.failed, row.failureRate, row.flagged]);
  const page = publishPage ? await publishTable(ctx, "Schedule health", header, rows) : undefined;
  return { days, threshold: failureThreshold, ...totals, schedules, flagged, unreadable, page };
}
