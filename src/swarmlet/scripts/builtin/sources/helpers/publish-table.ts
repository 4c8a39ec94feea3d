import type { ScriptContext } from "swarm-sdk";

/** Publishes `rows` as a table, in a new version of the caller's page with this title. */
export async function publishTable(ctx: ScriptContext, title: string, header: string[], rows: unknown[][]) {
  const escapeText = (value: unknown) => String(value).replace(/[&<]/g, (char) => `&#${char.charCodeAt(0)};`);
  const formatRow = (cells: unknown[], tag: string) =>
    `<tr>${cells.map((cell) => `<${tag}>${escapeText(cell)}</${tag}>`).join("")}</tr>`;
  const style = "body{font:14px system-ui;margin:24px}td,th{padding:4px 12px 4px 0;text-align:left}";
  const table = [formatRow(header, "th"), ...rows.map((row) => formatRow(row, "td"))].join("\n");
  const body = `<!doctype html><style>${style}</style><h1>${title}</h1><table>${table}</table>`;
  const response = await ctx.swarm.page_create({ title, body, contentType: "text/html" });
  if (!response.success) return { error: response.data.error };
  const { id, version, app_url: appUrl, api_url: apiUrl } = response.data;
  return { id, version, appUrl, apiUrl };
}
