/** One run's timers. They use no native timers, so they are discarded with the run. */

import { getElapsedMs } from "./determinism.ts";

interface Timer {
  id: number;
  dueTime: number;
  /** The period of an interval. */
  intervalMs?: number;
  callback: () => void;
}

function isEarlier(a: Timer, b: Timer): boolean {
  return a.dueTime < b.dueTime || (a.dueTime === b.dueTime && a.id < b.id);
}

export class Timers {
  /** A binary heap. A cleared timer stays in it until it reaches the top. */
  readonly #heap: Timer[] = [];
  readonly #activeIds = new Set<number>();
  #lastId = 0;

  addTimer(callback: unknown, delay: unknown, args: unknown[], repeat: boolean): number {
    if (typeof callback !== "function") throw new TypeError("A timer's callback must be a function.");
    const delayMs = Math.max(Number(delay) || 0, 1);
    const id = ++this.#lastId;
    this.#activeIds.add(id);
    this.#push({
      id,
      dueTime: getElapsedMs() + delayMs,
      intervalMs: repeat ? delayMs : undefined,
      callback: () => callback(...args),
    });
    return id;
  }

  clearTimer(id: unknown): void {
    this.#activeIds.delete(Number(id));
  }

  getNextDueTime(): number | undefined {
    while (this.#heap.length && !this.#activeIds.has(this.#heap[0].id)) this.#pop();
    return this.#heap[0]?.dueTime;
  }

  /** Call `getNextDueTime` first: it removes cleared timers from the top of the heap. */
  fireNextTimer(): void {
    const timer = this.#pop();
    if (timer.intervalMs) this.#push({ ...timer, dueTime: getElapsedMs() + timer.intervalMs });
    else this.#activeIds.delete(timer.id);
    timer.callback();
  }

  #push(timer: Timer): void {
    const heap = this.#heap;
    let index = heap.length;
    for (let parent; index && isEarlier(timer, heap[parent = (index - 1) >> 1]); index = parent) {
      heap[index] = heap[parent];
    }
    heap[index] = timer;
  }

  #pop(): Timer {
    const heap = this.#heap, first = heap[0], last = heap.pop()!;
    if (!heap.length) return first;
    let index = 0;
    for (let child; (child = 2 * index + 1) < heap.length; index = child) {
      if (child + 1 < heap.length && isEarlier(heap[child + 1], heap[child])) child++;
      if (!isEarlier(heap[child], last)) break;
      heap[index] = heap[child];
    }
    heap[index] = last;
    return first;
  }
}
