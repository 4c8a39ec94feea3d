// Use it to see whether a PR is ready to merge: is CI green, and has it been approved?
import type { ScriptContext } from "swarm-sdk";
import * as z from "zod";

export const argsSchema = z.strictObject({
  repo: z.string().regex(/^[\w-]+\/(?!\.\.?$)[\w.-]+$/, "must be owner/name"),
  number: z.int().min(1),
  token: z.string().optional().describe(
    "Prefer the config key GITHUB_TOKEN, which is not stored in the run history.",
  ),
});

type Pull = {
  title: string;
  state: string;
  merged_at: string | null;
  draft?: boolean;
  mergeable: boolean | null;
  html_url: string;
  head: { sha: string };
  requested_reviewers?: object[];
  requested_teams?: object[];
};
type Review = { state: string; user: { login: string } | null };

const PAGE_SIZE = 100;

/** Returns the state of a GitHub pull request, with counts of its checks and reviews. */
export default async function ({ repo, number, token }: z.infer<typeof argsSchema>, ctx: ScriptContext) {
  const getConfigValue = (key: string) => {
    const wrapped = ctx.swarm.config.get(key);
    return wrapped && ctx.stdlib.Redacted.value(wrapped);
  };
  const api = (getConfigValue("GITHUB_API_URL") ?? "https://api.github.com").replace(/\/$/, "");
  // This unwraps to a placeholder, which the server replaces when it sends the request.
  token ??= getConfigValue("GITHUB_TOKEN");
  const headers = {
    Accept: "application/vnd.github+json",
    ...(token && { Authorization: `Bearer ${token}` }),
  };
  const fetchPath = <T>(path: string) => ctx.stdlib.fetchJson<T>(`${api}/repos/${repo}/${path}`, { headers });

  async function fetchAllPages<T>(path: string, key?: string): Promise<T[]> {
    const items: T[] = [];
    for (let page = 1; items.length === (page - 1) * PAGE_SIZE; page++) {
      const body = await fetchPath<T[] & Record<string, T[]>>(`${path}?per_page=${PAGE_SIZE}&page=${page}`);
      items.push(...(key ? body[key] : body));
    }
    return items;
  }

  const pull = await fetchPath<Pull>(`pulls/${number}`);
  const [runs, statuses, reviews] = await Promise.all([
    fetchAllPages<{ conclusion: string | null }>(`commits/${pull.head.sha}/check-runs`, "check_runs"),
    fetchAllPages<{ state: string }>(`commits/${pull.head.sha}/status`, "statuses"),
    fetchAllPages<Review>(`pulls/${number}/reviews`),
  ]);

  const checks = { passed: 0, failed: 0, pending: 0, skipped: 0 };
  for (const outcome of [...runs.map((run) => run.conclusion), ...statuses.map((status) => status.state)]) {
    if (outcome === "success") checks.passed++;
    else if (outcome === null || outcome === "pending") checks.pending++;
    else if (outcome === "skipped" || outcome === "neutral") checks.skipped++;
    else checks.failed++;
  }

  // Only a reviewer's latest verdict counts. A comment is not a verdict.
  const verdicts = reviews.filter(({ state }) => state !== "COMMENTED" && state !== "PENDING");
  const latestVerdicts = [...new Map(verdicts.map(({ user, state }) => [user?.login, state])).values()];
  return {
    title: pull.title,
    state: pull.merged_at ? "merged" : pull.state,
    draft: pull.draft ?? false,
    mergeable: pull.mergeable,
    checks,
    reviews: {
      approved: latestVerdicts.filter((state) => state === "APPROVED").length,
      changesRequested: latestVerdicts.filter((state) => state === "CHANGES_REQUESTED").length,
      pending: (pull.requested_reviewers?.length ?? 0) + (pull.requested_teams?.length ?? 0),
    },
    url: pull.html_url,
  };
}
