/** Frames to and from the server, read and written synchronously. `protocol.py` describes them. */

export const FromServer = {
  Run: "R",
  Describe: "D",
  Check: "K",
  Compact: "C",
  Value: "V",
  MustRead: "M",
  Throw: "T",
  Replies: "B",
  Wake: "W",
  At: "A",
  End: "E",
  Load: "L",
  Handle: "H",
} as const;

export const ToServer = {
  Ready: "Y",
  Tainted: "X",
  Stdout: "O",
  Stderr: "E",
  Call: "C",
  Scope: "S",
  Log: "L",
  Readings: "T",
  Warning: "A",
  Wait: "W",
  NeedBundle: "N",
  BlockingCall: "G",
  Result: "R",
  Failure: "F",
} as const;

export type OutgoingFrameKind = typeof ToServer[keyof typeof ToServer];

/** The server's first frame. */
export interface Setup {
  methods: string[];
  /** The error message for each absent feature, by a regular expression for its methods. */
  absentMethods: Record<string, string>;
  maxPayloadBytes: number;
  maxLogBytes: number;
  maxCallsInFlight: number;
}

const { stdin, stdout, exit } = Deno;
const LENGTH_BYTES = 4;
const BUFFER_BYTES = 1 << 16;
const encoder = new TextEncoder();
const decoder = new TextDecoder();
const readBuffer = new Uint8Array(BUFFER_BYTES);
const readView = new DataView(readBuffer.buffer);
const writeBuffer = new Uint8Array(BUFFER_BYTES);
const writeView = new DataView(writeBuffer.buffer);
let queuedBytes = 0;

/** Buffers a frame until the next `flushFrames` or `receiveFrame`. */
export function sendFrame(kind: OutgoingFrameKind, ...fields: (string | number)[]): void {
  const text = kind + fields.join("\0");
  const maxBytes = LENGTH_BYTES + 3 * text.length;
  if (queuedBytes + maxBytes > BUFFER_BYTES) flushFrames();
  if (maxBytes <= BUFFER_BYTES) {
    const { written } = encoder.encodeInto(text, writeBuffer.subarray(queuedBytes + LENGTH_BYTES));
    writeView.setUint32(queuedBytes, written);
    queuedBytes += LENGTH_BYTES + written;
    return;
  }
  const bytes = encoder.encode(text);
  writeView.setUint32(0, bytes.length);
  writeAll(writeBuffer.subarray(0, LENGTH_BYTES));
  writeAll(bytes);
}

export function flushFrames(): void {
  writeAll(writeBuffer.subarray(0, queuedBytes));
  queuedBytes = 0;
}

/** Blocks until a frame arrives. The server sends no second frame until the guest has ended its turn. */
export function receiveFrame(): string {
  flushFrames();
  let filledBytes = readAtLeast(readBuffer, 0, LENGTH_BYTES);
  const end = LENGTH_BYTES + readView.getUint32(0);
  let buffer = readBuffer;
  if (end > BUFFER_BYTES) {
    buffer = new Uint8Array(end);
    buffer.set(readBuffer.subarray(0, filledBytes));
  }
  filledBytes = readAtLeast(buffer, filledBytes, end);
  return decoder.decode(buffer.subarray(LENGTH_BYTES, filledBytes));
}

/** Makes a synchronous call. `method` must be one of the server's `BLOCKING_CALLS`. */
export function callBlocking<T>(method: string, args: object): T {
  sendFrame(ToServer.BlockingCall, "", method, JSON.stringify(args));
  const frame = receiveFrame();
  const [, json, message] = splitFields(frame, 3);
  if (frame[0] === FromServer.Throw) throw new Error(message);
  return JSON.parse(json);
}

/** Returns up to `maxFields` fields after the frame's kind. The last may contain the separator. */
export function splitFields(frame: string, maxFields: number): string[] {
  const fields = [];
  let start = 1;
  for (let end; fields.length < maxFields - 1 && (end = frame.indexOf("\0", start)) >= 0; start = end + 1) {
    fields.push(frame.slice(start, end));
  }
  fields.push(frame.slice(start));
  return fields;
}

function writeAll(bytes: Uint8Array): void {
  for (let sent = 0; sent < bytes.length;) sent += stdout.writeSync(bytes.subarray(sent));
}

function readAtLeast(buffer: Uint8Array, filledBytes: number, minBytes: number): number {
  while (filledBytes < minBytes) filledBytes += stdin.readSync(buffer.subarray(filledBytes)) ?? exit();
  return filledBytes;
}
