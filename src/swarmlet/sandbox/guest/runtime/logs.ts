/** One run's console. Each line is flushed immediately, so that it is not lost if the process is killed. */

import { Buffer } from "node:buffer";
import { flushFrames, sendFrame, ToServer } from "./pipe.ts";

type Print = (text: string, level: number) => void;

// Deno's internal Console class takes a print function. `node:console` would load all of Node's streams.
const internals = Reflect.get(Deno, Reflect.get(Deno, "internal"));
const DenoConsole: new (print: Print) => Console = internals.Console;
const WARNING_LEVEL = 2;

export function createConsole(maxBytes: number): Console {
  const remainingBytes = { [ToServer.Stdout]: maxBytes, [ToServer.Stderr]: maxBytes };
  return new DenoConsole((text, level) => {
    const stream = level < WARNING_LEVEL ? ToServer.Stdout : ToServer.Stderr;
    if (!text || remainingBytes[stream] < 0) return;
    // Exceeding the limit by one character signals truncation. The server truncates to the exact size.
    const truncatedText = text.slice(0, remainingBytes[stream] + 1);
    remainingBytes[stream] -= Buffer.byteLength(truncatedText);
    sendFrame(stream, truncatedText);
    flushFrames();
  });
}
