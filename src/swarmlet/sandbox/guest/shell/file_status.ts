/** The fields of a file's status, as `find -printf` and `stat -c` print them. */

import type { FsStat } from "just-bash/browser";
import { formatTime, getCurrentTime } from "./date_format.ts";
import { type Invocation, UnsupportedError } from "./invocation.ts";

export type FileKind = Pick<FsStat, "isDirectory" | "isSymbolicLink">;

export const getTypeLetter = (kind: FileKind) => kind.isSymbolicLink ? "l" : kind.isDirectory ? "d" : "f";

export const formatOctalMode = ({ mode }: FsStat) => (mode & 0o7777).toString(8);

export function formatSymbolicMode(status: FsStat): string {
  const permissions = [..."rwxrwxrwx"].map((letter, index) => status.mode & 0o400 >> index ? letter : "-");
  return getTypeLetter(status).replace("f", "-") + permissions.join("");
}

export function formatModificationTime(format: string, { mtime }: FsStat, { context }: Invocation): string {
  const { timeZoneId } = getCurrentTime(context.env.get("TZ"));
  return formatTime(format, mtime.toTemporalInstant().toZonedDateTimeISO(timeZoneId));
}

/** Replaces each directive, such as `%-8s`, with `getField` of its name. That returns undefined for an unknown name. */
export function formatFields(
  format: string,
  getField: (name: string) => string | number | undefined,
): string {
  return format.replace(/%(-?)(\d*)(?:\.(\d+))?(T?.?)/gs, (directive, alignment, width, precision, name) => {
    const value = name === "%" ? name : getField(name);
    if (value === undefined) throw new UnsupportedError(`the directive '${directive}'`);
    return String(value).slice(0, precision)[alignment ? "padEnd" : "padStart"](Number(width));
  });
}
