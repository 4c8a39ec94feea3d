/** The tokens of an awk program. */

import { CommandError, UnsupportedError } from "../invocation.ts";
import { AWK_BRACKETS } from "../pattern.ts";

const SKIPPED = /(?:[ \t\r]|\\\r?\n|#.*)*/y;
const TOKEN =
  /"(?:\\.|[^"\\\n])*"|0[xX][\da-fA-F]+|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|\w+|\*\*=?|[-+*/%^<>=!]=|&&|\|\||\+\+|--|>>|!~|./ys;
const PATTERN_LITERAL = new RegExp(String.raw`/(?:${AWK_BRACKETS}|\\.|[^/\\\n])*/`, "y");
const KEYWORD =
  /^(BEGIN|END|break|continue|delete|do|else|exit|for|func|function|getline|if|in|next|nextfile|print|printf|return|while)$/;
/** gawk gives these a meaning that we would silently ignore. */
const GAWK_ONLY = /^(BEGINFILE|ENDFILE|FPAT|FIELDWIDTHS|PROCINFO|RT|ARGIND|switch|@)$/;

export const isIdentifier = (token: string) => /^[A-Za-z_]/.test(token) && !KEYWORD.test(token);

export class Tokens {
  /** Empty at the end of the program. */
  current = "";
  #start = 0;

  constructor(readonly source: string) {
    this.advance();
  }

  /** Whether `(` follows the current token with no space, as in a call. */
  get precedesParenthesis(): boolean {
    return this.source[this.#start + this.current.length] === "(";
  }

  /** The source from the current token on. */
  get remainingSource(): string {
    return this.source.slice(this.#start);
  }

  #match(expression: RegExp): string {
    expression.lastIndex = this.#start;
    return expression.exec(this.source)?.[0] ?? "";
  }

  /** Returns the current token, and moves to the next. */
  advance(): string {
    const previous = this.current;
    this.#start += previous.length;
    this.#start += this.#match(SKIPPED).length;
    this.current = this.#match(TOKEN);
    if (GAWK_ONLY.test(this.current)) throw new UnsupportedError(this.current);
    if (/^([{,]|&&|\|\||do|else)$/.test(previous)) this.skipNewlines();
    return previous;
  }

  /** Reads `/…/`. Only the parser knows that the current `/` is no division. */
  readPattern(): string {
    this.current = this.#match(PATTERN_LITERAL);
    if (!this.current) throw new CommandError("unterminated regular expression");
    return this.advance().slice(1, -1);
  }

  accept(...alternatives: string[]): string | undefined {
    return alternatives.includes(this.current) ? this.advance() : undefined;
  }

  expect(token: string): void {
    if (!this.accept(token)) throw this.createError(`'${token}'`);
  }

  skipNewlines(): void {
    while (this.accept("\n"));
  }

  createError(expected: string): CommandError {
    const lineNumber = this.source.slice(0, this.#start).split("\n").length;
    return new CommandError(
      `syntax error at line ${lineNumber}: expected ${expected}, found '${this.current}'`,
    );
  }
}
