import type { ScriptContext } from "swarm-sdk";

export default async function (_args: unknown, ctx: ScriptContext) {
  const invoices = await ctx.fs.readFile("/afs/shared/invoices.csv");
  return { rows: invoices.length };
}
