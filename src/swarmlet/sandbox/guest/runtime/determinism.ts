/**
 * The script's clock and random numbers. Random numbers derive from a seed. The clock of a journaled run is pinned:
 * only the server advances it. An ordinary run's clock readings are recorded for a later resume.
 */

import { createFractionGenerator, Keystream } from "./keystream.ts";
import { ClockReadings } from "./readings.ts";

export interface PinOptions {
  seed: string;
  /** For a journaled run: the start time, in epoch milliseconds. */
  startedAt?: number;
  /** For an ordinary run: the clock readings of the run that it resumes. */
  readings?: string;
}

let pinnedClock: { startedAt: number; now: number } | undefined;
let seededRandom: { seed: string; stream?: Keystream; fractions?: () => number } | undefined;
let readings: ClockReadings | undefined;

export function applyPinOptions(options: PinOptions | undefined): void {
  pinnedClock = options?.startedAt === undefined
    ? undefined
    : { startedAt: options.startedAt, now: options.startedAt };
  seededRandom = options && { seed: options.seed };
  readings = options?.readings === undefined ? undefined : new ClockReadings(options.readings);
}

export const isPinned = () => pinnedClock !== undefined;
export const sendClockReadings = () => readings?.sendUnsent();

export function setClock(now: number): void {
  pinnedClock!.now = now;
}

const readHostElapsed = performance.now.bind(performance), hostTimeOrigin = performance.timeOrigin;
const readHostTime = Date.now;

export const getElapsedMs = () => pinnedClock ? pinnedClock.now - pinnedClock.startedAt : readHostElapsed();
export const getTimeOrigin = () => pinnedClock ? pinnedClock.startedAt : hostTimeOrigin;
const readClock = () =>
  pinnedClock ? pinnedClock.now : readings ? readings.readTime(readHostTime()) : readHostTime();
const getKeystream = () => seededRandom!.stream ??= new Keystream(seededRandom!.seed);

/** Must run before the built-ins are frozen. */
export function installDeterministicBuiltins(): void {
  installDate();
  installTemporalAndIntl();
  installRandom();
}

function installDate(): void {
  const Native = globalThis.Date;
  function Date(...args: [number]) {
    if (!new.target) return new Native(readClock()).toString();
    if (!args.length) args = [readClock()];
    return new.target === Date ? new Native(...args) : Reflect.construct(Native, args, new.target);
  }
  const overrides = { now: { value: readClock }, prototype: { value: Native.prototype } };
  Object.defineProperties(Date, { ...Object.getOwnPropertyDescriptors(Native), ...overrides });
  Object.defineProperty(Native.prototype, "constructor", { value: Date });
  Reflect.set(globalThis, "Date", Date);
}

/** Patches the other built-ins that read the clock. */
function installTemporalAndIntl(): void {
  const { Now, Instant } = Temporal, readHostInstant = Now.instant;
  const instant = () => seededRandom ? Instant.fromEpochMilliseconds(readClock()) : readHostInstant();
  const getZonedDateTime = (zone?: string) => instant().toZonedDateTimeISO(zone ?? Now.timeZoneId());
  Object.assign(Now, {
    instant,
    zonedDateTimeISO: getZonedDateTime,
    plainDateTimeISO: (zone?: string) => getZonedDateTime(zone).toPlainDateTime(),
    plainDateISO: (zone?: string) => getZonedDateTime(zone).toPlainDate(),
    plainTimeISO: (zone?: string) => getZonedDateTime(zone).toPlainTime(),
  });

  const { prototype } = Intl.DateTimeFormat, { formatToParts } = prototype;
  const boundFormat = Object.getOwnPropertyDescriptor(prototype, "format")!.get!;
  prototype.formatToParts = function (date: Date | number = readClock()) {
    return formatToParts.call(this, date);
  };
  Object.defineProperty(prototype, "format", {
    get() {
      const format = boundFormat.call(this);
      return seededRandom ? (date: unknown = readClock()) => format(date) : format;
    },
  });
}

const HEX_BYTES = Array.from({ length: 256 }, (_, byte) => byte.toString(16).padStart(2, "0"));
/** Formats the low 16 bits. */
const toHex = (bits: number) => HEX_BYTES[bits >>> 8 & 255] + HEX_BYTES[bits & 255];

function installRandom(): void {
  const { random } = Math, { getRandomValues, randomUUID } = Crypto.prototype;
  Math.random = () =>
    seededRandom ? (seededRandom.fractions ??= createFractionGenerator(seededRandom.seed))() : random();
  Object.assign(Crypto.prototype, {
    getRandomValues(array: Uint8Array<ArrayBuffer>) {
      // Called even when seeded, because it validates the argument.
      getRandomValues.call(this, array);
      if (seededRandom) getKeystream().fill(new Uint8Array(array.buffer, array.byteOffset, array.byteLength));
      return array;
    },
    randomUUID() {
      if (!seededRandom) return randomUUID.call(this);
      const [a, b, c, d] = [
        getKeystream().nextWord(),
        getKeystream().nextWord(),
        getKeystream().nextWord(),
        getKeystream().nextWord(),
      ];
      const [version, variant] = [0x4000 | b & 0xfff, 0x8000 | c >>> 18];
      return `${toHex(a >>> 16)}${toHex(a)}-${toHex(b >>> 16)}-${toHex(version)}-${toHex(variant)}-${
        toHex(c)
      }${toHex(d >>> 16)}${toHex(d)}`;
    },
  });
}
