/** Transpiles TypeScript to JavaScript, and maps positions back to the source. */

import { stripTypeScriptTypes } from "node:module";
import { LEAST_UPPER_BOUND, originalPositionFor, TraceMap } from "@jridgewell/trace-mapping";
import { loadBundle } from "./bundles.ts";
import type { LowerDecorators } from "./decorators.ts";
import { type Position, RunError } from "./failure.ts";

const { fromBase64 } = Uint8Array;

export class Transpiled {
  #map?: TraceMap;

  /** `sourceMap` is called only when a stack is read. If it is omitted, positions are unchanged. */
  constructor(readonly code: string, private readonly sourceMap?: () => string) {}

  /** Maps a position in `code` to its position in the source. */
  locate({ line, column }: Position): Position | undefined {
    if (!this.sourceMap) return { line, column };
    this.#map ??= new TraceMap(this.sourceMap());
    const needle = { line, column: column - 1 };
    let position = originalPositionFor(this.#map, needle);
    if (position.line === null) {
      position = originalPositionFor(this.#map, { ...needle, bias: LEAST_UPPER_BOUND });
    }
    return position.line === null ? undefined : { line: position.line, column: position.column + 1 };
  }
}

const EMPTY_IMPORT = /\bimport\s*\{(?:\s|\/\/.*\n|\/\*(?:[^*]|\*(?!\/))*\*\/)*\}/;

/** Replaces types with spaces, in under half the time of `transpile`. Throws if the source needs `transpile`. */
export function stripTypes(source: string): Transpiled {
  const code = stripTypeScriptTypes(source);
  // `a + b as T * c` multiplies the sum, and replacing the cast with spaces would lose that grouping.
  for (const { index, 0: matchedText } of code.matchAll(/(?<!\s)\s{3,}[-+*/%<>]/g)) {
    if (/\b(as|satisfies)\b/.test(source.substr(index, matchedText.length))) {
      throw new SyntaxError("A cast changes operator precedence.");
    }
  }
  if (/\bexport(?! default)\s*(\/|default)/.test(code)) {
    throw new SyntaxError("`export default` has irregular spacing.");
  }
  if (EMPTY_IMPORT.test(source)) {
    throw new SyntaxError("`import {}` evaluates its module, but would look like an import of only types.");
  }
  return new Transpiled(code);
}

/** Uses Deno's native transpiler. It leaves decorators in place, and V8 cannot run them. */
export function transpile(source: string): Transpiled {
  try {
    return new Transpiled(stripTypeScriptTypes(source, { mode: "transform" }), () => {
      const mapped = stripTypeScriptTypes(source, { mode: "transform", sourceMap: true });
      return new TextDecoder().decode(fromBase64(mapped.slice(mapped.lastIndexOf(",") + 1)));
    });
  } catch (error) {
    const { message } = error as Error;
    const reason = message.split("\n", 1)[0].replace(/^SyntaxError: /, "");
    const match = /^\s+at file:\S+:(\d+):(\d+)$/m.exec(message);
    const position = match ? toPosition(source, Number(match[1]), Number(match[2])) : undefined;
    throw new RunError("eval_error", "SyntaxError", reason, position);
  }
}

/** Converts the transpiler's column, in which a tab is 2 and an emoji 1, to UTF-16 code units. */
function toPosition(source: string, line: number, reportedColumn: number): Position {
  let column = 1, displayColumn = 1;
  for (const character of source.split("\n")[line - 1] ?? "") {
    if (displayColumn >= reportedColumn) break;
    displayColumn += character === "\t" ? 2 : 1;
    column += character.length;
  }
  return { line, column };
}

let lowerDecorators: LowerDecorators | undefined;

/** Uses the TypeScript compiler, which is large and is loaded only for a script with decorators. */
export function transpileDecorators(source: string): Transpiled {
  lowerDecorators ??= loadBundle<LowerDecorators>("decorators");
  const { code, map } = lowerDecorators(source);
  return new Transpiled(code, () => map);
}
