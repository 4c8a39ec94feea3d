/** C's `printf` conversions, for the `printf` command, `seq` and awk. */

import { UnsupportedError } from "./invocation.ts";

/** Supplies the next argument, in the form that a conversion needs. */
export interface ArgumentReader {
  readInteger(): bigint;
  readFloat(): number;
  /** `conversion` is `s`, `c` or `b`. */
  readString(conversion: string): string;
}

const CONVERSION = /%([-+ #0]*)(\*|\d*)(?:\.(\*|\d*))?[hlL]*(.?)/gs;
const RADIXES: Record<string, number> = { d: 10, i: 10, u: 10, o: 8, x: 16, X: 16 };

/** C rounds an exact tie to the even digit, and JavaScript away from zero. */
function roundHalfEven(format: (digitCount: number) => string, digitCount: number): string {
  const tie = /^(.*[02468])\.?50{24}(e.*)?$/.exec(format(Math.min(digitCount, 75) + 25));
  return tie ? tie[1] + (tie[2] ?? "") : format(digitCount);
}

function formatFloat(value: number, conversion: string, precision: number): string {
  if (!isFinite(value)) return isNaN(value) ? "nan" : "inf";
  if (conversion === "f") {
    if (value >= 1e21) return BigInt(value) + (precision ? "." + "0".repeat(precision) : "");
    return roundHalfEven((digitCount) => value.toFixed(digitCount), precision);
  }
  if (conversion === "e") {
    return roundHalfEven((digitCount) => value.toExponential(digitCount), precision).replace(
      /(?<=e.)\d$/,
      "0$&",
    );
  }
  const digitCount = Math.max(precision, 1) - 1, scientific = formatFloat(value, "e", digitCount);
  const exponent = Number(scientific.split("e")[1]);
  const text = exponent < -4 || exponent > digitCount
    ? scientific
    : formatFloat(value, "f", digitCount - exponent);
  return text.replace(/\.(\d*?)0*(?=e|$)/, (_, digits) => digits && `.${digits}`);
}

export function formatArguments(format: string, reader: ArgumentReader): string {
  return format.replace(
    CONVERSION,
    (directive, flags: string, widthText, precisionText, conversion: string) => {
      if (conversion === "%") return "%";
      const readCount = (text: string) => Number(text === "*" ? reader.readInteger() : text);
      const width = readCount(widthText),
        precision = precisionText === undefined ? undefined : readCount(precisionText);
      const positiveSign = flags.includes("+") ? "+" : flags.includes(" ") ? " " : "";
      let prefix = "", body: string, padsWithZeros = flags.includes("0");
      if (/[scb]/.test(conversion)) {
        body = [...reader.readString(conversion)].slice(0, conversion === "c" ? 1 : precision).join("");
        padsWithZeros = false;
      } else if (Object.hasOwn(RADIXES, conversion)) {
        const value = /[di]/.test(conversion)
          ? reader.readInteger()
          : BigInt.asUintN(64, reader.readInteger());
        body = (value < 0 ? -value : value).toString(RADIXES[conversion]).padStart(precision ?? 0, "0");
        if (/[di]/.test(conversion)) prefix = value < 0 ? "-" : positiveSign;
        else if (flags.includes("#") && value && conversion !== "u") {
          prefix = `0${conversion.replace("o", "")}`;
        }
        padsWithZeros &&= precision === undefined;
      } else if (/[efg]/i.test(conversion) && !flags.includes("#")) {
        const value = reader.readFloat();
        body = formatFloat(Math.abs(value), conversion.toLowerCase(), precision ?? 6);
        prefix = value < 0 ? "-" : positiveSign;
      } else throw new UnsupportedError(`the conversion '${directive}'`);
      if (/[XEFG]/.test(conversion)) body = body.toUpperCase();
      const paddingLength = width && Math.max(Math.abs(width) - [...prefix + body].length, 0);
      if (flags.includes("-") || width < 0) return prefix + body + " ".repeat(paddingLength);
      return padsWithZeros
        ? prefix + "0".repeat(paddingLength) + body
        : " ".repeat(paddingLength) + prefix + body;
    },
  );
}

/** Formats one number, as in `%.6g`. */
export const formatNumber = (format: string, value: number) =>
  formatArguments(format, {
    readInteger: () => BigInt(Math.trunc(value)),
    readFloat: () => value,
    readString: () => String(value),
  });
