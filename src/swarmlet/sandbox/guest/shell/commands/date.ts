/** `date`, with the common forms of GNU's date strings. */

import { formatTime, getCurrentTime, MONTH_NAMES, WEEKDAY_NAMES } from "../date_format.ts";
import { CommandError, createCommand, parseOptions, UnsupportedError } from "../invocation.ts";

type Time = Temporal.ZonedDateTime;

const ISO_FORMATS: Record<string, string> = {
  date: "%F",
  hours: "%FT%H%:z",
  minutes: "%FT%R%:z",
  seconds: "%FT%T%:z",
  ns: "%FT%T,%N%:z",
};
const matchNames = (names: string[]) => names.map((name) => `${name}|${name.slice(0, 3)}`).join("|");
const findName = (names: string[], name: string) =>
  names.findIndex((each) => each.toLowerCase().startsWith(name.toLowerCase())) + 1;
const MONTH = `(?<month>${matchNames(MONTH_NAMES)})`, YEAR = String.raw`(?:,? (?<year>\d{4}))?`;
const UNIT = "(?<unit>year|month|fortnight|week|day|hour|min(?:ute)?|sec(?:ond)?)s?";
/** As in GNU's parser, a signed number directly after a time of day is its UTC offset. */
const OFFSET = String.raw`(?: ?(?<offset>z|[-+]\d\d?(?::?\d\d)?))?`;
const ITEMS = [
  String.raw`(?<year>\d{4})[-/](?<month>\d\d?)[-/](?<day>\d\d?)(?:t(?=\d))?`,
  String.raw`(?<year>\d{4})(?<month>\d\d)(?<day>\d\d)\b(?! ?${UNIT})`,
  String.raw`(?<month>\d\d?)/(?<day>\d\d?)/(?<year>\d{4})`,
  String.raw`(?<hour>\d\d?)(?::(?<minute>\d\d)(?::(?<second>\d\d))?)? ?(?<meridiem>[ap])m\b`,
  String.raw`(?<hour>\d\d?):(?<minute>\d\d)(?::(?<second>\d\d)(?:[.,](?<fraction>\d+))?)?${OFFSET}\b`,
  String.raw`(?<day>\d\d?) ${MONTH}\b${YEAR}`,
  String.raw`${MONTH} (?<day>\d\d?)\b${YEAR}`,
  String.raw`(?:(?<count>[-+]? ?\d+|next|last|this) ?)?${UNIT}(?<ago> ago)?\b`,
  String.raw`(?:(?<direction>next|last|this) )?(?<weekday>${matchNames(WEEKDAY_NAMES)})\b`,
  String.raw`(?<count>yesterday|tomorrow|today|now)\b`,
  String.raw`(?<offset>utc|gmt)\b`,
  String.raw`(?<year>\d{4})$`,
].map((source) => new RegExp(`^(?:${source})[ ,]*`, "i"));
const COUNTS: Record<string, number> = {
  next: 1,
  tomorrow: 1,
  last: -1,
  yesterday: -1,
  this: 0,
  today: 0,
  now: 0,
};
const UNITS: Record<string, [field: "months" | "days" | "seconds", factor: number]> = {
  yea: ["months", 12],
  mon: ["months", 1],
  for: ["days", 14],
  wee: ["days", 7],
  day: ["days", 1],
  hou: ["seconds", 3600],
  min: ["seconds", 60],
  sec: ["seconds", 1],
};

function parseItems(text: string) {
  const fields: Partial<Record<string, string>> = {}, shift = { months: 0, days: 0, seconds: 0 };
  for (let remaining = text.toLowerCase().trim().replace(/\s+/g, " "); remaining;) {
    const match = ITEMS.values().map((item) => item.exec(remaining)).find(Boolean);
    if (!match) throw new UnsupportedError(`invalid date '${text}': '${remaining}'`);
    const { count, unit, ago, ...absolute } = match.groups!;
    if (count || unit) {
      const [field, factor] = UNITS[unit?.slice(0, 3) ?? "day"];
      shift[field] += (COUNTS[count] ?? Number(count?.replace(" ", "") ?? 1)) * factor * (ago ? -1 : 1);
    }
    for (const [name, value] of Object.entries(absolute)) fields[name] = value ?? fields[name];
    remaining = remaining.slice(match[0].length);
  }
  return { fields, shift };
}

function countDaysUntil(weekday: string, direction: string | undefined, today: number): number {
  const dayCount = (findName(WEEKDAY_NAMES, weekday) - today + 7) % 7;
  return direction === "last" ? dayCount - 7 : dayCount || (direction === "next" ? 7 : 0);
}

function parseTime(text: string, now: Time): Time {
  const [, seconds, fraction = ""] = /^@(-?\d+)(?:\.(\d+))?$/.exec(text.trim()) ?? [];
  const padFraction = (digits = "") => digits.padEnd(9, "0").slice(0, 9);
  if (seconds) return new Temporal.ZonedDateTime(BigInt(seconds + padFraction(fraction)), now.timeZoneId);
  const { fields, shift } = parseItems(text);
  const { year, month, day, hour, minute = "00", second = "00", meridiem, offset, weekday } = fields;
  let date = now.toPlainDate(), time = now.toPlainTime();
  if (month) {
    const monthNumber = Number(month) || findName(MONTH_NAMES, month);
    date = new Temporal.PlainDate(Number(year ?? now.year), monthNumber, Number(day));
  } else if (year) throw new UnsupportedError(`invalid date '${text}': a year without a month`);
  else if (weekday) date = date.add({ days: countDaysUntil(weekday, fields.direction, now.dayOfWeek) });
  if (hour || month || weekday || !text.trim()) {
    const hours = meridiem ? Number(hour) % 12 + (meridiem === "p" ? 12 : 0) : Number(hour ?? 0);
    const clock = `${String(hours).padStart(2, "0")}:${minute}:${second}.${padFraction(fields.fraction)}`;
    time = Temporal.PlainTime.from(clock);
  }
  // A day that the month lacks runs into the next month: January 31 plus one month is in March.
  date = date.with({ day: 1 }).add({ months: shift.months }).add({ days: date.day - 1 + shift.days });
  const timeZone = offset?.replace(/^\w+$/, "UTC").replace(/(?<=^.)(?=\d(:?\d\d)?$)/, "0") ?? now.timeZoneId;
  return date.toZonedDateTime({ timeZone, plainTime: time }).add({ seconds: shift.seconds })
    .withTimeZone(now.timeZoneId);
}

/** Returns the time that a date string names. Its relative items count from `now`. */
export function parseDate(text: string, now: Time): Time {
  try {
    return parseTime(text, now);
  } catch (error) {
    throw error instanceof RangeError ? new CommandError(`invalid date '${text}'`) : error;
  }
}

function getIsoFormat(precision: string): string {
  const name = Object.keys(ISO_FORMATS).find((name) => name.startsWith(precision));
  if (!name) throw new CommandError(`invalid precision '${precision}'`);
  return ISO_FORMATS[name];
}

export const date = createCommand("date", async (args, invocation) => {
  const syntax = "d,date= u,utc,universal I,iso-8601? R,rfc-email,rfc-2822 rfc-3339= r,reference=";
  const { options, operands } = parseOptions(args, syntax, { conflicting: ["I R rfc-3339"] });
  if (operands.length > 1 || operands[0]?.startsWith("+") === false) {
    throw new UnsupportedError(`the operand '${operands.at(-1)}'`);
  }
  if ("d" in options && "r" in options) throw new CommandError("options '-d' and '-r' cannot be combined");
  if (operands.length && ("I" in options || "R" in options || "rfc-3339" in options)) {
    throw new CommandError(`the format '${operands[0]}' cannot be combined with '-I', '-R' or '--rfc-3339'`);
  }
  let time = getCurrentTime("u" in options ? "UTC" : invocation.context.env.get("TZ"));
  if (options.r !== undefined) {
    const { mtime } = await invocation.readStatus(options.r, true);
    time = mtime.toTemporalInstant().toZonedDateTimeISO(time.timeZoneId);
  } else if (options.d !== undefined) time = parseDate(options.d, time);
  let format = operands[0]?.slice(1) ?? ("R" in options ? "%a, %d %b %Y %T %z" : "%a %b %e %T %Z %Y");
  if (options.I !== undefined) format = getIsoFormat(options.I);
  if (options["rfc-3339"]) format = getIsoFormat(options["rfc-3339"]).replace("FT", "F ").replace(",", ".");
  invocation.writeText(formatTime(format, time) + "\n");
});
