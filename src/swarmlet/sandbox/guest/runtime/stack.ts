/** Stack traces that contain only the user's frames, mapped to source positions. */

import { DEFAULT_EXPORT_NAME } from "./compiler.ts";
import type { Transpiled } from "./transpiler.ts";

interface CallSite {
  getFileName(): string | null;
  getFunctionName(): string | null;
  getLineNumber(): number;
  getColumnNumber(): number;
}

const { toString } = Error.prototype;

export function installStackTraces(getSource: (file: string) => Transpiled | undefined): void {
  // Frames inside zod count toward the limit, although they are not shown.
  Error.stackTraceLimit = 32;
  Object.defineProperty(Error, "prepareStackTrace", {
    value(error: Error, sites: CallSite[]): string {
      let stack = toString.call(error);
      for (const site of sites) {
        const file = site.getFileName(), line = site.getLineNumber();
        if (!file || line < 1) continue;
        const position = getSource(file)?.locate({ line, column: site.getColumnNumber() });
        if (!position) continue;
        const location = `${file}:${position.line}:${position.column}`;
        const name = site.getFunctionName()?.replace(DEFAULT_EXPORT_NAME, () => "default");
        stack += name ? `\n    at ${name} (${location})` : `\n    at ${location}`;
      }
      return stack;
    },
  });
}
