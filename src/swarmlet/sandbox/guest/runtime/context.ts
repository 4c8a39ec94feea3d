/** The state that shared globals, such as `fetch` and `setTimeout`, look up on each call. */

import type { CallQueue } from "./calls.ts";
import type { Timers } from "./timers.ts";

/** The private state of one script run, or of one invocation of an extension's handler. */
export interface ExecutionContext {
  readonly calls: CallQueue;
  readonly config: object;
  readonly console: Console;
  readonly timers: Timers;
}
