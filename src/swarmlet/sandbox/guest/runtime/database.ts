/** `ctx.db`, which wraps `ctx.swarm.db_query`. */

import type { ExecutionContext } from "./context.ts";

interface QueryResponse {
  success: boolean;
  status: number;
  data: { columns: string[]; rows: unknown[][]; error: string; code: string };
}

const DIALECT = "sqlite";

export function createDatabase(getContext: () => ExecutionContext): object {
  async function query(sql: string | Record<string, string>, params?: unknown): Promise<object[]> {
    const text = typeof sql === "string" ? sql : sql?.[DIALECT];
    if (text === undefined) {
      throw new TypeError(
        `ctx.db.query takes \`sql\` as a string, or as an object with the key \`${DIALECT}\`.`,
      );
    }
    // Created before the call, so that it has the script's stack frame even if nothing awaits the query.
    const error = new Error();
    const response = await getContext().calls.startCall("db_query", { sql: text, params });
    const { success, status, data } = response as QueryResponse;
    if (!success) {
      throw Object.assign(error, { message: `ctx.db.query failed: ${data.error}`, status, code: data.code });
    }
    return data.rows.map((row) =>
      Object.fromEntries(data.columns.map((column, index) => [column, row[index]]))
    );
  }
  return { dialect: DIALECT, query };
}
