// Use it to read an article or a documentation site at a URL, without its HTML.
import type { ScriptContext } from "swarm-sdk";
import * as z from "zod";

export const argsSchema = z.strictObject({
  url: z.url({ protocol: /^https?$/ }),
  maxChars: z.int().min(1).default(20_000),
});

/** Fetches a web page, and returns its title and plain text without scripts, styles, menus and footers. */
export default async function ({ url, maxChars }: z.infer<typeof argsSchema>, ctx: ScriptContext) {
  const response = await ctx.stdlib.fetch(url, { headers: { Accept: "text/html, text/*;q=0.9, */*;q=0.1" } });
  if (!response.ok) throw new Error(`The server returned ${response.status} ${response.statusText}.`);
  const type = response.headers.get("content-type") ?? "text/html";
  if (!/^text\/|[/+](json|xml)\b/i.test(type)) {
    throw new Error(`The content type is ${type}, which is not text.`);
  }

  const body = ctx.stdlib.decodeText(await response.bytes(), type);
  const { title, text } = /html/i.test(type) ? ctx.stdlib.htmlToText(body) : { title: "", text: body };
  const truncatedText = text.slice(0, maxChars).replace(/[\ud800-\udbff]$/, "");
  return { title, text: truncatedText, url, length: truncatedText.length, truncated: text.length > maxChars };
}
