/** `stat` with a format. */

import type { FsStat } from "just-bash/browser";
import {
  formatFields,
  formatModificationTime,
  formatOctalMode,
  formatSymbolicMode,
  getTypeLetter,
} from "../file_status.ts";
import { CommandError, createCommand, type Invocation, parseOptions } from "../invocation.ts";
import { expandEscapes } from "../text.ts";

const TYPE_NAMES = { l: "symbolic link", d: "directory", f: "regular file" };
const TYPE_BITS = { l: 0o120000, d: 0o040000, f: 0o100000 };
const OWNER_FIELDS = { u: 1000, U: "user", g: 1000, G: "group" };

function getFields(file: string, status: FsStat, invocation: Invocation): Record<string, string | number> {
  const type = getTypeLetter(status);
  return {
    ...OWNER_FIELDS,
    n: file,
    N: `'${file}'`,
    s: status.size,
    F: type === "f" && !status.size ? "regular empty file" : TYPE_NAMES[type],
    f: (TYPE_BITS[type] | status.mode & 0o7777).toString(16),
    a: formatOctalMode(status),
    A: formatSymbolicMode(status),
    y: formatModificationTime("%F %T.%N %z", status, invocation),
    Y: formatModificationTime("%s", status, invocation),
  };
}

export const stat = createCommand("stat", async (args, invocation) => {
  const { options, operands } = parseOptions(args, "c,format= printf= L,dereference", {
    overriding: ["c printf"],
  });
  if (options.c === undefined && options.printf === undefined) return invocation.context.origCommand!(args);
  if (!operands.length) throw new CommandError("missing operand");
  const format = options.printf === undefined ? `${options.c}\n` : expandEscapes(options.printf);
  for (const file of operands) {
    const status = await invocation.readStatus(file, "L" in options).catch((error) =>
      invocation.reportError(error)
    );
    const fields = status && getFields(file, status, invocation);
    if (fields) invocation.writeText(formatFields(format, (name) => fields[name]));
  }
});
