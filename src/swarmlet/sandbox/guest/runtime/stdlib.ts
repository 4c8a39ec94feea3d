/** The `stdlib` module, which is also `ctx.stdlib`. */

import { loadBundle } from "./bundles.ts";
import type { HtmlLibrary } from "./html.ts";
import { retry } from "./retry.ts";

interface Meta {
  type: "system" | "user";
  isSecret: boolean;
}

const MASK = "<redacted>";

/** A value that is printed and serialized as `MASK`. */
class RedactedValue {
  readonly #contents: { value: unknown; meta: Meta };

  constructor(value: unknown, meta: Meta) {
    this.#contents = { value, meta };
  }

  static unwrap(redacted: unknown) {
    if (redacted instanceof Object && #contents in redacted) return redacted.#contents;
    throw new TypeError("Expected a Redacted value. A config key that is not set gives undefined.");
  }

  toString() {
    return MASK;
  }

  toJSON() {
    return MASK;
  }

  [Symbol.for("Deno.customInspect")]() {
    return MASK;
  }
}

export const Redacted = {
  make: (value: unknown, meta: Meta = { type: "user", isSecret: false }) => new RedactedValue(value, meta),
  value: (redacted: unknown) => RedactedValue.unwrap(redacted).value,
  meta: (redacted: unknown) => RedactedValue.unwrap(redacted).meta,
  isSecret: (redacted: unknown) => RedactedValue.unwrap(redacted).meta.isSecret,
};

function table(rows: Record<string, unknown>[]): string {
  if (!rows.length) return "";
  const names = [...new Set(rows.flatMap(Object.keys))];
  const columns = names.map((name) => {
    const cells = rows.map((row) => Object.hasOwn(row, name) ? String(row[name] ?? "") : "");
    const width = cells.reduce((maxWidth, cell) => Math.max(maxWidth, cell.length), name.length);
    return [name, "-".repeat(width), ...cells].map((cell) => cell.padEnd(width));
  });
  return Array.from({ length: rows.length + 2 }, (_, line) => columns.map((cells) => cells[line]).join("  "))
    .join("\n");
}

let htmlLibrary: HtmlLibrary | undefined;

const loadHtmlLibrary = () => htmlLibrary ??= loadBundle<HtmlLibrary>("html");

export const stdlib = {
  table,
  retry,
  Redacted,
  decodeText: (bytes: Uint8Array, contentType?: string) => loadHtmlLibrary().decodeText(bytes, contentType),
  htmlToText: (html: string) => loadHtmlLibrary().htmlToText(html),
};
