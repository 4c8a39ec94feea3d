/** HTML parsing and charset detection. A separate bundle, which `stdlib.ts` loads on first use. */

import sniffEncoding from "html-encoding-sniffer";
import { Parser } from "htmlparser2";

export type HtmlLibrary = { decodeText: typeof decodeText; htmlToText: typeof htmlToText };

declare const provide: (library: HtmlLibrary) => void;

const HIDDEN_ELEMENT = /^(script|style|nav|footer|aside|svg|template|noscript|iframe|select)$/;
const BLOCK_ELEMENT =
  /^(p|div|br|hr|li|d[dt]|tr|h[1-6]|pre|table|[ou]l|section|article|header|main|blockquote|figcaption)$/;
const CELL_ELEMENT = /^t[dh]$/;

function decodeText(bytes: Uint8Array, contentType = "text/html"): string {
  const encoding = sniffEncoding(bytes, {
    transportLayerEncodingLabel: /;\s*charset="?([^\s";]+)/i.exec(contentType)?.[1],
    // In XML mode a `<meta charset>` is ignored.
    xml: !/html/i.test(contentType),
    defaultEncoding: "UTF-8",
  });
  return new TextDecoder(encoding).decode(bytes);
}

function htmlToText(html: string): { title: string; text: string } {
  const lines = [{ text: "", isPreformatted: false }];
  let title = "", isInTitle = false, hiddenDepth = 0, preDepth = 0;

  function handleTag(name: string, depthChange: 1 | -1): void {
    if (HIDDEN_ELEMENT.test(name)) hiddenDepth += depthChange;
    if (hiddenDepth) return;
    if (name === "title") isInTitle = depthChange > 0;
    if (name === "pre") preDepth += depthChange;
    if (BLOCK_ELEMENT.test(name)) lines.push({ text: "", isPreformatted: preDepth > 0 });
    else if (CELL_ELEMENT.test(name)) lines.at(-1)!.text += " ";
  }

  new Parser({
    onopentag: (name) => handleTag(name, 1),
    onclosetag: (name) => handleTag(name, -1),
    ontext(text) {
      if (isInTitle) title += text;
      else if (!hiddenDepth) lines.at(-1)!.text += text;
    },
  }).end(html.replaceAll("\r\n", "\n"));

  const texts = lines.map(({ text, isPreformatted }) =>
    isPreformatted ? text.replace(/^\n/, "").trimEnd() : normalizeWhitespace(text)
  );
  return { title: normalizeWhitespace(title), text: texts.filter(Boolean).join("\n") };
}

/** Also removes soft hyphens, which would split words. */
function normalizeWhitespace(text: string): string {
  return text.replaceAll("\u00ad", "").replace(/\s+/g, " ").trim();
}

provide({ decodeText, htmlToText });
