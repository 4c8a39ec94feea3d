// Use it to read or summarise a whole Slack conversation, with all its replies.
import type { ScriptContext } from "swarm-sdk";
import * as z from "zod";

export const argsSchema = z.strictObject({
  channelId: z.string().min(1),
  threadTs: z.string().min(1).describe("The `ts` of the thread's first message."),
  token: z.string().optional().describe("Has no effect: the server's Slack app reads the thread."),
});

const MAX_MESSAGES = 5000;

/** Turns a Slack thread into a transcript, oldest message first. A worker may read its own tasks' threads. */
export default async function ({ channelId, threadTs }: z.infer<typeof argsSchema>, ctx: ScriptContext) {
  let thread: { channelId: string; threadTs: string } | { taskId: string } = { channelId, threadTs };
  let page = await ctx.swarm.slack_read({ ...thread, limit: 200 });
  if (page.status === 403) {
    const ownTasks = await ctx.swarm.task_list({ mineOnly: true, limit: 1000 });
    if (!ownTasks.success) throw new Error(ownTasks.data.error);
    const task = ownTasks.data.tasks.find((t) =>
      t.slackChannelId === channelId && t.slackThreadTs === threadTs
    );
    if (!task) throw new Error("None of your recent tasks has this thread, and only a lead may read others.");
    thread = { taskId: task.id };
    page = await ctx.swarm.slack_read({ ...thread, limit: 200 });
  }

  // By `ts`, because Slack can repeat the first message on every page.
  const messagesByTs = new Map<string, { author: string; text: string; ts: string; at: string }>();
  while (true) {
    if (!page.success) throw new Error(page.data.error);
    for (const { ts, username, user, text } of page.data.messages) {
      messagesByTs.set(ts, {
        author: username ?? user ?? "unknown",
        text,
        ts,
        at: new Date(+ts * 1000).toISOString(),
      });
    }
    if (!page.data.nextCursor || messagesByTs.size >= MAX_MESSAGES) break;
    page = await ctx.swarm.slack_read({ ...thread, limit: 200, cursor: page.data.nextCursor });
  }

  const messages = [...messagesByTs.values()];
  const transcript = messages.map(({ at, author, text }) => `[${at}] ${author}: ${text}`).join("\n");
  return {
    channelId,
    threadTs,
    messageCount: messages.length,
    hasMore: page.data.hasMore,
    transcript,
    messages,
  };
}
