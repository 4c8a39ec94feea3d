/** GNU's `strftime`, in the C locale. */

import { UnsupportedError } from "./invocation.ts";

type Time = Temporal.ZonedDateTime;

export const MONTH_NAMES =
  "January February March April May June July August September October November December".split(" ");
export const WEEKDAY_NAMES = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday".split(" ");
const COMPOSITES: Record<string, string> = {
  c: "%a %b %e %T %Y",
  D: "%m/%d/%y",
  F: "%Y-%m-%d",
  r: "%I:%M:%S %p",
  R: "%H:%M",
  T: "%H:%M:%S",
  x: "%D",
  X: "%T",
};
const NUMBERS: Record<string, [width: number, getValue: (time: Time) => number]> = {
  C: [2, (time) => Math.floor(time.year / 100)],
  d: [2, (time) => time.day],
  e: [2, (time) => time.day],
  g: [2, (time) => time.yearOfWeek! % 100],
  G: [4, (time) => time.yearOfWeek!],
  H: [2, (time) => time.hour],
  I: [2, (time) => time.hour % 12 || 12],
  j: [3, (time) => time.dayOfYear],
  k: [2, (time) => time.hour],
  l: [2, (time) => time.hour % 12 || 12],
  m: [2, (time) => time.month],
  M: [2, (time) => time.minute],
  q: [1, (time) => Math.ceil(time.month / 3)],
  s: [1, (time) => Math.floor(time.epochMilliseconds / 1000)],
  S: [2, (time) => time.second],
  u: [1, (time) => time.dayOfWeek],
  U: [2, (time) => Math.floor((time.dayOfYear + 6 - time.dayOfWeek % 7) / 7)],
  V: [2, (time) => time.weekOfYear!],
  w: [1, (time) => time.dayOfWeek % 7],
  W: [2, (time) => Math.floor((time.dayOfYear + 7 - time.dayOfWeek) / 7)],
  y: [2, (time) => time.year % 100],
  Y: [4, (time) => time.year],
};
const TEXTS: Record<string, (time: Time) => string> = {
  a: (time) => TEXTS.A(time).slice(0, 3),
  A: (time) => WEEKDAY_NAMES[time.dayOfWeek - 1],
  b: (time) => TEXTS.B(time).slice(0, 3),
  B: (time) => MONTH_NAMES[time.month - 1],
  h: (time) => TEXTS.b(time),
  n: () => "\n",
  p: (time) => time.hour < 12 ? "AM" : "PM",
  P: (time) => TEXTS.p(time).toLowerCase(),
  t: () => "\t",
  z: (time) => time.offset.replace(":", ""),
  ":z": (time) => time.offset,
  Z: getZoneAbbreviation,
  "%": () => "%",
};

/** Each locale has abbreviations for its own region only. Other zones get their offset, as in `+09`. */
function getZoneAbbreviation(time: Time): string {
  if (time.timeZoneId === "UTC") return "UTC";
  const names = ["en-US", "en-GB"].map((locale) =>
    time.toLocaleString(locale, { hour: "numeric", timeZoneName: "short" }).split(" ").pop()!
  );
  return names.find((name) => /^[A-Z]+$/.test(name)) ?? time.offset.replace(/:(00)?/, "");
}

export function formatTime(format: string, time: Time): string {
  return format.replace(/%([-_0^]*)(\d*)(:?.)/gs, (directive, flags: string, width, conversion: string) => {
    if (conversion === "N") {
      const nanoseconds = (time.millisecond * 1000 + time.microsecond) * 1000 + time.nanosecond;
      return String(nanoseconds).padStart(9, "0").slice(0, Number(width || 9));
    }
    if (Object.hasOwn(NUMBERS, conversion)) {
      const [defaultWidth, getValue] = NUMBERS[conversion];
      const padding = flags.replaceAll("^", "").at(-1) ?? ("ekl".includes(conversion) ? "_" : "0");
      return String(getValue(time)).padStart(
        padding === "-" ? 0 : width || defaultWidth,
        padding.replace("_", " "),
      );
    }
    const text = COMPOSITES[conversion]
      ? formatTime(COMPOSITES[conversion], time)
      : TEXTS[conversion]?.(time);
    if (text === undefined) throw new UnsupportedError(`the conversion '${directive}'`);
    return (flags.includes("^") ? text.toUpperCase() : text).padStart(Number(width));
  });
}

/** Returns the current time in the zone that the variable `TZ` names. */
export function getCurrentTime(timeZone: string | undefined): Time {
  try {
    return Temporal.Now.zonedDateTimeISO(timeZone?.replace(/^:/, "") || "UTC");
  } catch {
    throw new UnsupportedError(`the time zone '${timeZone}'`);
  }
}
