/** The instance of zod that all runs in this process share. It would double the start-up time, so it loads on first use. */

import type { core } from "zod";
import { loadBundle } from "./bundles.ts";
import { RunError } from "./failure.ts";
import { realm } from "./realm.ts";
import type { ZodLibrary } from "./zod_bundle.ts";

let zod: ZodLibrary | undefined;

export function getZod(): ZodLibrary {
  return zod ??= realm.addLibrary(() => loadBundle<ZodLibrary>("zod"));
}

function requireSchema(argsSchema: unknown): core.$ZodType {
  if (argsSchema instanceof getZod().core.$ZodType) return argsSchema;
  throw new RunError("eval_error", "TypeError", "argsSchema must be a zod schema, such as z.object({ … }).");
}

export async function parseArgs(argsSchema: unknown, args: unknown): Promise<unknown> {
  const schema = requireSchema(argsSchema);
  let parsed = await getZod().core.safeParseAsync(schema, args);
  if (!parsed.success && args === undefined) {
    const parsedEmpty = await getZod().core.safeParseAsync(schema, {});
    if (parsedEmpty.success || parsedEmpty.error.issues.some(({ path }) => path.length)) parsed = parsedEmpty;
  }
  if (parsed.success) return parsed.data;
  throw new RunError(
    "eval_error",
    "ArgsError",
    `argsSchema validation failed:\n${formatIssues(parsed.error)}`,
  );
}

export async function parseConfig(schema: unknown, config: unknown): Promise<unknown> {
  if (!(schema instanceof getZod().core.$ZodType)) {
    throw new TypeError("The export `config` must be a zod schema.");
  }
  const parsed = await getZod().core.safeParseAsync(schema, config);
  if (parsed.success) return parsed.data;
  throw new RunError("eval_error", "ConfigError", formatIssues(parsed.error));
}

function formatIssues({ issues }: core.$ZodError): string {
  return issues.map(({ path, message }) => `${path.join(".") || "(root)"}: ${message}`).join("\n");
}

export function toJsonSchema(argsSchema: unknown): unknown {
  return getZod().core.toJSONSchema(requireSchema(argsSchema), { io: "input", unrepresentable: "any" });
}
