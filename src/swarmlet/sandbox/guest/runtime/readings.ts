/** An ordinary run's clock: replays the readings of the resumed run, then records the host's. */

import { sendFrame, ToServer } from "./pipe.ts";

const MAX_UNSENT_NUMBERS = 2 * 10_000;

export class ClockReadings {
  /** Pairs of a timestamp and the number of times it was read. */
  readonly #recorded: number[];
  #nextIndex = 0;
  #unsent: number[] = [];

  constructor(recorded: string) {
    this.#recorded = recorded ? recorded.slice(0, -1).split(",").map(Number) : [];
  }

  readTime(hostTime: number): number {
    const recorded = this.#recorded, unsent = this.#unsent;
    if (this.#nextIndex < recorded.length) {
      const time = recorded[this.#nextIndex];
      if (--recorded[this.#nextIndex + 1] <= 0) this.#nextIndex += 2;
      return time;
    }
    if (unsent[unsent.length - 2] === hostTime) unsent[unsent.length - 1]++;
    else if (unsent.length < MAX_UNSENT_NUMBERS) unsent.push(hostTime, 1);
    return hostTime;
  }

  /** Called before each server call, so that the readings are not lost if the run is killed. */
  sendUnsent(): void {
    if (!this.#unsent.length) return;
    sendFrame(ToServer.Readings, `${this.#unsent.join()},`);
    this.#unsent = [];
  }
}
