// A script may import "swarm-sdk", "stdlib", "zod", "zod/mini", "yaml", "csv-parse/sync", "csv-stringify/sync",
// "date-fns", "node:buffer", "node:path", "node:url", and the hashes and random values of "node:crypto".
declare module "stdlib" {
  import type { Redacted as Wrapped, ScriptStdlib } from "swarm-sdk";

  export const retry: ScriptStdlib["retry"];
  export const fetch: ScriptStdlib["fetch"];
  export const fetchJson: ScriptStdlib["fetchJson"];
  export const grep: ScriptStdlib["grep"];
  export const glob: ScriptStdlib["glob"];
  /** The rows as aligned text under a header. */
  export const table: ScriptStdlib["table"];
  export const decodeText: ScriptStdlib["decodeText"];
  export const htmlToText: ScriptStdlib["htmlToText"];
  export const Redacted: ScriptStdlib["Redacted"];
  export type Redacted<T = string> = Wrapped<T>;
}
