/**
 * Transpiles a long source one top-level statement at a time, because the time of `transpile` is quadratic in the
 * number of local variables that share a name.
 */

import type { Position } from "./failure.ts";
import { stripTypes, transpile, Transpiled } from "./transpiler.ts";

/** For a shorter source, the quadratic part is small. */
export const MIN_SEGMENTED_LENGTH = 64_000;

/** Matches before most top-level statements, but also within functions, comments and templates. */
const STATEMENT_START = /(?<=\n)(?=(?:import|export|async|function|class|enum|namespace|const|let|var) )/;
/** `transpile` reads other statements for an import, an export of a local name and a const enum. */
const NON_LOCAL_STATEMENT =
  /(?:^|[;})/])[ \t]*(?:import\b(?![.(])|export\s*(?:[{/]|default\s+[^\s;(]+\s*(?:[;/]|$)))|\bconst(?:\s|\/\*[^*]*\*\/)+enum\s/m;
/** Matches the output of `transpile` for an enum member whose value may come from another enum. */
const COMPUTED_ENUM_MEMBER = /^ +([^\s[]+)\[\1\[["'].*["']\] = (?!-?[\d.]+\])/m;

interface Segment {
  source: string;
  transpiled: Transpiled;
}

class SegmentedTranspiled extends Transpiled {
  constructor(private readonly segments: Segment[]) {
    super(segments.map(({ transpiled }) => `${transpiled.code}\n;\n`).join(""));
  }

  override locate({ line, column }: Position): Position | undefined {
    let sourceLineOffset = 0;
    for (const { source, transpiled } of this.segments) {
      const lineCount = transpiled.code.split("\n").length + 1;
      if (line <= lineCount) {
        const position = transpiled.locate({ line, column });
        return position && { ...position, line: position.line + sourceLineOffset };
      }
      line -= lineCount;
      sourceLineOffset += source.split("\n").length - 1;
    }
  }
}

/** Throws if `source` must be transpiled as a whole, which includes locating a syntax error. */
export function transpileSegments(source: string): Transpiled {
  const parts = source.split(STATEMENT_START), segments: Segment[] = [];
  for (let start = 0, partCount = 1; start < parts.length;) {
    const text = parts.slice(start, start + partCount).join(""), transpiled = transpileSegment(text);
    if (transpiled) {
      segments.push({ source: text, transpiled });
      [start, partCount] = [start + partCount, 1];
    } else if (start + partCount < parts.length) {
      partCount *= 2;
    } else {
      throw new SyntaxError("The last segment does not parse.");
    }
  }
  return new SegmentedTranspiled(segments);
}

/** Returns undefined if `text` does not parse, as when it ends within a statement. */
function transpileSegment(text: string): Transpiled | undefined {
  const stripped = tryCall(() => stripTypes(text));
  if (stripped) return stripped;
  // `transpile` accepts an unterminated comment. The suffix turns that into a syntax error.
  const transpiled = tryCall(() => transpile(`${text}\n// */ )`));
  if (transpiled && (NON_LOCAL_STATEMENT.test(text) || COMPUTED_ENUM_MEMBER.test(transpiled.code))) {
    throw new SyntaxError("A statement depends on the declarations in other segments.");
  }
  return transpiled;
}

function tryCall<T>(callback: () => T): T | undefined {
  try {
    return callback();
  } catch {
    return undefined;
  }
}
