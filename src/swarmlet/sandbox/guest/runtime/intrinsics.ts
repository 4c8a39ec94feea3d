/** Shared prototypes that are reachable only through an instance, and not from a global. */

import { realm } from "./realm.ts";

/** The first `Intl.Segmenter` takes 10 ms to create, so the prototypes behind it are frozen on first use. */
export function installSegmentsFreezing(): void {
  const { segment } = Intl.Segmenter.prototype;
  let isFrozen = false;
  Intl.Segmenter.prototype.segment = function (text) {
    const segments = segment.call(this, text);
    if (!isFrozen) {
      realm.addLibrary(() => ({
        sharedObjects: [segments, segments[Symbol.iterator]()].map(Object.getPrototypeOf),
      }));
      isFrozen = true;
    }
    return segments;
  };
}

export function listHiddenIntrinsics(): object[] {
  const controllers: object[] = [];
  const start = (controller: object) => void controllers.push(controller);
  const bytes = new ReadableStream({ type: "bytes", start, autoAllocateChunkSize: 1 });
  new TransformStream({ start });
  const instances = [
    async function () {},
    function* () {},
    async function* () {},
    [].values(),
    [].values().drop(0),
    Iterator.from({ next: () => ({ done: true, value: undefined }) }),
    new Map().keys(),
    new Set().keys(),
    ""[Symbol.iterator](),
    "".matchAll(/ /g),
    new URLSearchParams().keys(),
    new Headers().keys(),
    new FormData().keys(),
    new ReadableStream({ start }).getReader(),
    new ReadableStream().values(),
    bytes.getReader({ mode: "byob" }),
    new WritableStream({ start }).getWriter(),
  ];
  return [crypto.subtle, ...[...instances, ...controllers].map(Object.getPrototypeOf)];
}
