// The globals that differ from their namesakes in TypeScript's web library, or that it lacks.

type ScriptContext = import("swarm-sdk").ScriptContext;

declare var performance: { now(): number; readonly timeOrigin: number };
declare var process: { readonly env: Readonly<Record<string, string | undefined>> };

declare function setTimeout(callback: (...args: any[]) => void, ms?: number, ...args: unknown[]): number;
declare function setInterval(callback: (...args: any[]) => void, ms?: number, ...args: unknown[]): number;
declare function clearTimeout(id: unknown): void;
declare function clearInterval(id: unknown): void;

interface ErrorConstructor {
  captureStackTrace(target: object, above?: Function): void;
}

type BufferNumberFormat =
  | `${"Int" | "UInt"}8`
  | `${`${"Int" | "UInt"}${16 | 32}` | "Float" | "Double"}${"BE" | "LE"}`;

type BufferNumbers =
  & Record<`read${BufferNumberFormat}`, (offset?: number) => number>
  & Record<`write${BufferNumberFormat}`, (value: number, offset?: number) => number>
  & Record<`readBig${"Int" | "UInt"}64${"BE" | "LE"}`, (offset?: number) => bigint>
  & Record<`writeBig${"Int" | "UInt"}64${"BE" | "LE"}`, (value: bigint, offset?: number) => number>;

type BufferEncoding = "utf8" | "utf-8" | "utf16le" | "ucs2" | "ascii" | "latin1" | "binary" | "base64" | "base64url" | "hex";

interface Buffer extends Uint8Array<ArrayBuffer>, BufferNumbers {
  toString(encoding?: string, start?: number, end?: number): string;
  toJSON(): { type: "Buffer"; data: number[] };
  write(text: string, encoding?: string): number;
  write(text: string, offset: number, encoding?: string): number;
  write(text: string, offset: number, length: number, encoding?: string): number;
  equals(other: Uint8Array): boolean;
  compare(other: Uint8Array): number;
  copy(target: Uint8Array, targetStart?: number, start?: number, end?: number): number;
  fill(value: string | number | Uint8Array, start?: number, end?: number): this;
  includes(value: string | number | Uint8Array, from?: number): boolean;
  indexOf(value: string | number | Uint8Array, from?: number): number;
  lastIndexOf(value: string | number | Uint8Array, from?: number): number;
  slice(start?: number, end?: number): Buffer;
  subarray(start?: number, end?: number): Buffer;
}

declare var Buffer: {
  readonly prototype: Buffer;
  [Symbol.hasInstance](value: unknown): value is Buffer;
  from(
    data: string | ArrayBuffer | ArrayBufferView | ArrayLike<number>,
    encodingOrOffset?: string | number,
    length?: number,
  ): Buffer;
  alloc(size: number, fill?: string | number | Uint8Array, encoding?: string): Buffer;
  allocUnsafe(size: number): Buffer;
  concat(parts: readonly Uint8Array[], totalLength?: number): Buffer;
  byteLength(data: string | ArrayBuffer | ArrayBufferView, encoding?: string): number;
  compare(a: Uint8Array, b: Uint8Array): number;
  isBuffer(value: unknown): value is Buffer;
  isEncoding(name: string): boolean;
};
