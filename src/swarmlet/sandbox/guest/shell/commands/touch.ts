/** `touch`, where just-bash's own ignores `-t` and `-r`. */

import { getCurrentTime } from "../date_format.ts";
import { CommandError, createCommand, parseOptions } from "../invocation.ts";
import { parseDate } from "./date.ts";

export const touch = createCommand("touch", async (args, invocation) => {
  const { options, operands } = parseOptions(args, "c,no-create m d,date= t= r,reference=");
  if ("t" in options && ("d" in options || "r" in options)) {
    throw new CommandError("option '-t' cannot be combined with '-d' or '-r'");
  }
  if (!operands.length) throw new CommandError("missing file operand");
  const { fs, env } = invocation.context;
  let time = getCurrentTime(env.get("TZ"));
  if (options.r !== undefined) {
    const { mtime } = await invocation.readStatus(options.r, true);
    time = mtime.toTemporalInstant().toZonedDateTimeISO(time.timeZoneId);
  }
  const dateText = options.d ?? options.t?.replace(
    /^(\d{8})(\d\d)(\d\d)(?:\.(\d\d))?$/,
    (_, day, hour, minute, second = "00") => `${day} ${hour}:${minute}:${second}`,
  );
  const mtime = new Date((dateText === undefined ? time : parseDate(dateText, time)).epochMilliseconds);
  for (const file of operands) {
    const path = invocation.resolvePath(file);
    try {
      if (!await fs.exists(path)) {
        if ("c" in options) continue;
        await fs.writeFile(path, "");
      }
      await fs.utimes(path, mtime, mtime);
    } catch (error) {
      invocation.reportError(CommandError.fromFileError(file, error as Error));
    }
  }
});
