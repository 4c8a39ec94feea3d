// Use it to turn words like "yesterday", "last week" or "3 days ago" into a timestamp for a filter.
import * as z from "zod";

export const argsSchema = z.strictObject({
  expr: z.string().describe("Such as today, thursday, next monday, 7d ago, in 2 hours or last month."),
  now: z.string().optional().describe("The ISO time to count from. Defaults to the current time."),
});

type Resolved = { iso: string; date: string } | { start: string; end: string };

const DAY_MS = 86_400_000;
const WEEKDAYS = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const MILLISECONDS = { minute: 60_000, hour: 3_600_000, day: DAY_MS, week: 7 * DAY_MS };
const UNITS = ["minute", "hour", "day", "week", "month", "year"] as const;
const ISO = /^(\d{4}-\d\d-\d\d)(?:[t ](\d\d:\d\d(?::\d\d(?:\.\d+)?)?) ?(z|[+-]\d\d:?\d\d)?)?$/i;

/** Resolves a date phrase to an ISO instant, or to a time range with an exclusive `end`, in UTC. */
export default function ({ expr, now }: z.infer<typeof argsSchema>): Resolved {
  const phrase = expr.trim().toLowerCase().replace(/\s+/g, " ");
  const nowMs = now === undefined ? Date.now() : parseIso(now.trim());
  const today = Math.floor(nowMs / DAY_MS) * DAY_MS, weekday = (new Date(today).getUTCDay() + 6) % 7;

  if (phrase === "now") return formatInstant(nowMs);
  if (/^\d{4}-/.test(phrase)) return formatInstant(parseIso(expr.trim()));
  const dayIndex = ["yesterday", "today", "tomorrow"].indexOf(phrase);
  if (dayIndex >= 0) return formatInstant(today + (dayIndex - 1) * DAY_MS);

  const [, future, count, word, ago] = /^(in )?(\d+) ?([a-z]+)( ago)?$/.exec(phrase) ?? [];
  const unit = UNITS.find((name) => [name, `${name}s`].includes(word) || (name[0] === word && word !== "m"));
  if (unit && !(future && ago)) return formatInstant(addInterval(nowMs, ago ? -count : +count, unit));

  const [, modifier, name] = /^(?:(last|this|next) )?([a-z]+)$/.exec(phrase) ?? [];
  const step = ["last", "this", "next"].indexOf(modifier) - 1;
  if (WEEKDAYS.includes(name)) {
    const inThisWeek = WEEKDAYS.indexOf(name) - weekday, daysBack = (7 - inThisWeek) % 7;
    const days = modifier ? [-(daysBack || 7), inThisWeek, 7 - daysBack][step + 1] : -daysBack;
    return formatInstant(today + days * DAY_MS);
  }
  if (modifier && (name === "week" || name === "month" || name === "year")) {
    const starts = {
      week: today - weekday * DAY_MS,
      month: new Date(today).setUTCDate(1),
      year: new Date(today).setUTCMonth(0, 1),
    };
    return {
      start: formatIso(addInterval(starts[name], step, name)),
      end: formatIso(addInterval(starts[name], step + 1, name)),
    };
  }
  throw new Error(`Cannot resolve "${expr}". Try: yesterday, friday, 3 days ago, last week or 2027-01-31.`);
}

/** Clamps the day of the month: one month after 31 January is the last day of February. */
function addInterval(time: number, count: number, unit: typeof UNITS[number]): number {
  if (unit !== "month" && unit !== "year") return time + count * MILLISECONDS[unit];
  const date = new Date(time), day = date.getUTCDate();
  date.setUTCMonth(date.getUTCMonth() + (unit === "year" ? 12 * count : count) + 1, 0);
  return date.setUTCDate(Math.min(day, date.getUTCDate()));
}

function parseIso(text: string): number {
  const [, day, clock = "00:00", zone = "Z"] = ISO.exec(text) ?? [];
  const time = Date.parse(`${day}T${clock}${zone}`.toUpperCase());
  // Date.parse accepts 30 February and rolls it over into March.
  if (day && !Number.isNaN(time) && formatIso(Date.parse(day)).startsWith(day)) return time;
  throw new Error(`"${text}" is not an ISO date or time.`);
}

function formatInstant(time: number): Resolved {
  return { iso: formatIso(time), date: formatIso(time).slice(0, 10) };
}

function formatIso(time: number): string {
  const date = new Date(time), year = date.getUTCFullYear();
  if (year >= 0 && year <= 9999) return date.toISOString();
  throw new Error("The resolved date is outside the years 0 to 9999.");
}
