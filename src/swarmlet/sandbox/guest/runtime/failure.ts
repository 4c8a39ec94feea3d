/** Converts a thrown value to the fields of the FAILURE frame. */

export const USER_FILE = "user-script.ts";
const MAX_TEXT_LENGTH = 8000;
const MAX_CAUSES = 8;
const { inspect } = Deno;

export type FailureKind = "eval_error" | "import_violation" | "timeout" | "oom";

export interface Position {
  line: number;
  column: number;
  /** Defaults to `USER_FILE`. */
  file?: string;
}

/** A failure that the runtime detects, as opposed to an exception that the script throws. */
export class RunError extends Error {
  constructor(readonly kind: FailureKind, name: string, message: string, readonly position?: Position) {
    super(message);
    this.name = name;
    if (position) {
      const { file = USER_FILE, line, column } = position;
      this.stack = `${name}: ${message}\n    at ${file}:${line}:${column}`;
    }
  }
}

export function describeFailure(thrown: unknown) {
  try {
    const error = thrown instanceof Error ? thrown : undefined;
    return {
      kind: error ? getFailureKind(error) : "eval_error",
      name: truncateText(error ? error.name : "Error"),
      message: truncateText(error ? error.message : thrown),
      stack: truncateText(error?.stack ?? ""),
      causes: listCauses(thrown),
    };
  } catch {
    return { kind: "eval_error", name: "Error", message: "The script threw a value that cannot be read." };
  }
}

function getFailureKind(error: Error): FailureKind {
  if (error instanceof RunError) return error.kind;
  const text = `${error.name}: ${error.message}`;
  if (/^(EvalError: Code generation|ReferenceError: require is not)/.test(text)) return "import_violation";
  return /^RangeError: .*allocation failed/.test(text) ? "oom" : "eval_error";
}

function listCauses(thrown: unknown): string[] {
  const chain = new Set([thrown]);
  for (const link of chain) {
    if (!(link instanceof Error)) continue;
    const nestedErrors = link instanceof AggregateError
      ? link.errors
      : link instanceof SuppressedError
      ? [link.error, link.suppressed]
      : [];
    for (const cause of [link.cause, ...nestedErrors]) {
      if (cause !== undefined && chain.size <= MAX_CAUSES) chain.add(cause);
    }
  }
  return [...chain].slice(1).map((cause) =>
    truncateText(cause instanceof Error ? cause.stack ?? cause : cause)
  );
}

/** Removes the middle of long text, because a stack has its frames at the end. */
function truncateText(value: unknown): string {
  const text = typeof value === "string" ? value : inspect(value);
  return text.length > MAX_TEXT_LENGTH
    ? `${text.slice(0, MAX_TEXT_LENGTH / 2)} … ${text.slice(-MAX_TEXT_LENGTH / 2)}`
    : text;
}
