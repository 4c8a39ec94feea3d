/** Refetches and morphs the page when the server's `/live` stream reports a write. */

import htmx from "htmx.org/dist/htmx.esm.js";

const RECONNECT_DELAY_MS = 5000;
const DELAY_TO_DURATION_RATIO = 4;

let isRefreshRequested = false, isRefreshing = false, nextRefreshTime = 0;
let eventSource: EventSource | undefined, refreshTimer: number | undefined;

/** Run one request at a time. Calls made during a request cause one more request. */
export async function refreshPage(): Promise<void> {
  isRefreshRequested = true;
  if (isRefreshing) return;
  isRefreshing = true;
  while (isRefreshRequested) {
    isRefreshRequested = false;
    const startTime = performance.now();
    const swap = { source: "#connection", target: "#main", select: "#main", swap: "outerMorph" };
    await htmx.ajax("GET", location.pathname + location.search, swap);
    nextRefreshTime = performance.now() + (performance.now() - startTime) * DELAY_TO_DURATION_RATIO;
  }
  isRefreshing = false;
}

/** Delay the refresh in proportion to the duration of the previous one. */
function scheduleRefresh(): void {
  if (!document.querySelector("[data-live], #page-error > *")) return;
  refreshTimer ??= setTimeout(() => {
    refreshTimer = undefined;
    refreshPage();
  }, nextRefreshTime - performance.now());
}

function showConnectionStatus(text: string, style: string): void {
  Object.assign(document.querySelector("#connection")!, { textContent: text, className: style });
}

/** A hidden tab closes its stream, since a browser allows only six connections to a server. */
export function connectEventStream(): void {
  eventSource?.close();
  if (document.hidden) return;
  const source = eventSource = new EventSource("/live");
  source.onmessage = () => {
    showConnectionStatus("Live", "success");
    scheduleRefresh();
  };
  source.onerror = () => {
    setTimeout(() => {
      if (eventSource !== source || source.readyState === EventSource.OPEN) return;
      showConnectionStatus("Offline", "error");
      scheduleRefresh(); // If the server is reachable, the refresh shows its error.
      connectEventStream();
    }, RECONNECT_DELAY_MS);
  };
}
