/** Bash's 64-bit integer arithmetic. A value is a number where that is exact, and otherwise a bigint. */

export type Integer = number | bigint;

const DIGITS = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ@_";
const OPERATORS: Record<string, (left: bigint, right: bigint) => bigint> = {
  "+": (left, right) => left + right,
  "-": (left, right) => left - right,
  "*": (left, right) => left * right,
  "/": (left, right) => left / right,
  "%": (left, right) => left % right,
  "**": raiseToPower,
  "<<": (left, right) => left << (right & 63n),
  ">>": (left, right) => left >> (right & 63n),
  "&": (left, right) => left & right,
  "|": (left, right) => left | right,
  "^": (left, right) => left ^ right,
};

function raiseToPower(base: bigint, exponent: bigint): bigint {
  if (!exponent) return 1n;
  return BigInt.asIntN(64, raiseToPower(base, exponent >> 1n) ** 2n * (exponent & 1n ? base : 1n));
}

function narrowInteger(value: bigint): Integer {
  return Number.isSafeInteger(Number(value)) ? Number(value) : value;
}

/** Returns undefined for a comparison, a division by 0 or a negative exponent, which just-bash handles. */
export function applyOperator(left: Integer, right: Integer, operator: string): Integer | undefined {
  if (/^[/%]$/.test(operator) && !right || operator === "**" && right < 0) return;
  const result = OPERATORS[operator]?.(BigInt(left), BigInt(right));
  return result === undefined ? result : narrowInteger(BigInt.asIntN(64, result));
}

/** `Number.parseInt`, exact beyond 2^53. */
export function parseInteger(text: string, radix?: number): Integer {
  const value = parseInt(text, radix);
  if (Number.isNaN(value) || Number.isSafeInteger(value)) return value;
  const digits = (radix ?? 10) === 10 && /^\s*[-+]?\d+/.exec(text)?.[0];
  return digits ? BigInt(digits) : value;
}

/** Parses `255`, `0xff`, `0377` or `16#ff`. Returns NaN for a digit that the base lacks. */
export function parseLiteral(text: string): Integer {
  const [, explicitBase, prefix, digits] = /^(?:(\d+)#|(0[xX]|0(?=.)))?(.*)$/s.exec(text)!;
  const base = explicitBase ? Number(explicitBase) : prefix === "0" ? 8 : prefix ? 16 : 10;
  const values = [...base > 36 ? digits : digits.toLowerCase()].map((digit) => DIGITS.indexOf(digit));
  if (base < 2 || base > 64 || !digits || values.some((value) => value < 0 || value >= base)) return NaN;
  return narrowInteger(
    values.reduce((sum, value) => BigInt.asIntN(64, sum * BigInt(base) + BigInt(value)), 0n),
  );
}
