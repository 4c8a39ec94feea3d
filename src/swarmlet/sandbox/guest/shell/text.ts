/** The shell holds data as byte strings, with one character for each byte. These convert to and from text. */

const ASCII = /^[\0-\x7f]*$/;
const UTF8_RUN_OR_INVALID_BYTE =
  /((?:[\xc2-\xdf][\x80-\xbf]|(?:\xe0[\xa0-\xbf]|[\xe1-\xec\xee\xef][\x80-\xbf]|\xed[\x80-\x9f])[\x80-\xbf]|(?:\xf0[\x90-\xbf]|[\xf1-\xf3][\x80-\xbf]|\xf4[\x80-\x8f])[\x80-\xbf]{2}){1,1000})|[\x80-\xff]/g;
const TEXT_RUN_OR_ESCAPED_BYTE = /([^\0-\x7f\udc80-\udcff]{1,1000})|[\udc80-\udcff]/gu;
const CONTROL_ESCAPES: Record<string, string> = {
  a: "\x07",
  b: "\b",
  f: "\f",
  n: "\n",
  r: "\r",
  t: "\t",
  v: "\v",
};

/** Returns the character that `encodeText` turns into exactly this byte. */
export const escapeByte = (byte: number) => String.fromCharCode(byte < 0x80 ? byte : 0xdc00 + (byte & 0xff));

/** Decodes UTF-8. An invalid byte becomes a lone surrogate, so that `encodeText` restores it. */
export function decodeBytes(bytes: string): string {
  if (ASCII.test(bytes)) return bytes;
  return bytes.replace(
    UTF8_RUN_OR_INVALID_BYTE,
    (match, valid) => valid ? Buffer.from(valid, "latin1").toString() : escapeByte(match.charCodeAt(0)),
  );
}

export function encodeText(text: string): string {
  if (ASCII.test(text)) return text;
  return text.replace(
    TEXT_RUN_OR_ESCAPED_BYTE,
    (match, valid) =>
      valid ? Buffer.from(valid).toString("latin1") : String.fromCharCode(match.charCodeAt(0) & 0xff),
  );
}

/** Returns the records of `text` without their terminators. The last record needs none. */
export function splitLines(text: string, terminator = "\n"): string[] {
  const lines = text.split(terminator);
  if (lines.at(-1) === "") lines.pop();
  return lines;
}

/** Returns the character for a C escape without its backslash (`n`, `011`, `x41`), or undefined for any other. */
export function decodeEscape(escape: string): string | undefined {
  if (/^[0-7]/.test(escape)) return escapeByte(parseInt(escape, 8));
  return /^x./.test(escape) ? escapeByte(parseInt(escape.slice(1), 16)) : CONTROL_ESCAPES[escape];
}

/** Replaces C escapes. Any other escaped character loses its backslash if it is in `literals`. */
export function expandEscapes(text: string, literals = "\\"): string {
  return text.replace(
    /\\([0-7]{1,3}|x[\da-fA-F]{1,2}|.)/gs,
    (match, escape) => decodeEscape(escape) ?? (literals.includes(escape) ? escape : match),
  );
}

export const compareValues = <T>(left: T, right: T) => left < right ? -1 : left > right ? 1 : 0;
