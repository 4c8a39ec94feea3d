/** Entry point of every page: htmx configuration, filters, dialogs and keyboard shortcuts. */

import htmx from "htmx.org/dist/htmx.esm.js";
import { installClickGuard } from "./click_guard.ts";
import { expireIdempotencyKey, getIdempotencyKey } from "./idempotency.ts";
import { connectEventStream, refreshPage } from "./live.ts";
import { getCsrfHeader, getMetaContent, isEdited, updateRunButtons } from "./page.ts";
import { installLineComments } from "./review.ts";

const FILTER_DEBOUNCE_MS = 200;

const findElement = <T extends HTMLElement>(selector: string) => document.querySelector<T>(selector);

function addListener<T = Event>(type: string, listener: (target: HTMLElement, event: T) => void): void {
  document.addEventListener(type, (event) => {
    listener(event.target instanceof HTMLElement ? event.target : document.body, event as T);
  });
}

function createNotice(style: string, textContent: string): HTMLElement {
  return Object.assign(document.createElement("p"), { className: `notice ${style}`, textContent });
}

// A live update skips forms, editors and open dialogs, and preserves expanded `<details>`.
Object.assign(htmx.config, {
  history: false,
  morphSkip: "dialog[open], :not(dialog) > form, code-editor",
  morphIgnore: ["data-htmx-powered", "open", "aria-disabled"],
});

type HtmxEvent = CustomEvent<{
  ctx: {
    request: { headers: object; method: string; action: string; body: FormData };
    response: { status: number; headers: Headers };
    text: string;
  };
}>;

addListener<HtmxEvent>("htmx:config:request", (source, { detail }) => {
  const { headers, method, action, body } = detail.ctx.request;
  Object.assign(headers, getCsrfHeader());
  if (method !== "POST") return;
  Object.assign(headers, { "Idempotency-Key": getIdempotencyKey(source, JSON.stringify([action, ...body])) });
});

addListener<HtmxEvent>("htmx:error", (_, { detail }) => {
  if (detail.ctx?.request.method !== "POST") return;
  const message =
    "The server did not respond, so the outcome of this action is unknown. It is safe to try again.";
  findElement("#toast")?.replaceChildren(createNotice("error", message));
});

addListener<HtmxEvent>("htmx:after:request", (source, event) => {
  const { status, headers } = event.detail.ctx.response;
  // After a redirect the button stays until the next page loads, and must not act again.
  if (status < 500 && !headers.has("hx-redirect")) expireIdempotencyKey(source);
  if (source.id === "connection") {
    // Do not swap in an error page from a proxy.
    if (status >= 400 && !headers.has("hx-retarget")) event.preventDefault();
  } else if (status === 403) refreshPage(); // The refresh loads the current session's CSRF token.
});

// Remove an unedited editor, so that the swap inserts the newer version of its script.
addListener<HtmxEvent>("htmx:after:request", (source, { detail }) => {
  const form = findElement("#edit");
  if (source.id !== "connection" || !form || isEdited(form)) return;
  const getVersion = (page: Document) => Number(page.querySelector<HTMLInputElement>("#base")?.value);
  if (getVersion(new DOMParser().parseFromString(detail.ctx.text, "text/html")) > getVersion(document)) {
    form.remove();
  }
});

// Remove a saved form, so that the swap inserts the stored values with secrets masked.
addListener<HtmxEvent>("htmx:after:request", (source, { detail }) => {
  if (source.id === "connection" && detail.ctx.response.status === 200) {
    findElement("form[data-saved]")?.remove();
  }
});

/** Return whether any secret field had been edited. */
function clearSecrets(container: Element): boolean {
  const editedFields = [...container.querySelectorAll<HTMLInputElement>("[type=password], [data-secret]")]
    .filter((field) => field.value !== field.defaultValue);
  for (const field of editedFields) field.value = field.defaultValue;
  return editedFields.length > 0;
}

addListener<HtmxEvent>("htmx:finally:request", (source, { detail }) => {
  if (!source.matches("form") || !clearSecrets(source) || detail.ctx.response?.status < 400) return;
  // Otherwise a second click on Save would keep the stored secret, and look like a success.
  source.querySelector(".outcome")?.append(
    createNotice("warning", "The secret was cleared. Enter it again."),
  );
});
document.addEventListener("close", ({ target }) => clearSecrets(target as Element), { capture: true });

addListener("done", (source) => {
  const form = source.closest("form"), resultDialog = findElement<HTMLDialogElement>("#result-dialog")!;
  form?.querySelector(".outcome")?.replaceChildren();
  if (form?.parentElement instanceof HTMLDialogElement) {
    form.reset();
    form.parentElement.close();
  }
  if (form?.matches("[data-reload-on-save]")) form.dataset.saved = "";
  if (resultDialog.firstChild) {
    resultDialog.showModal();
    resultDialog.onclose = () => resultDialog.replaceChildren();
  }
  refreshPage();
});

let debounceTimer: number | undefined;

function applyFilters(form: HTMLFormElement): void {
  const nonEmptyFields = [...new FormData(form)].filter(([, value]) => value) as string[][];
  history.replaceState(
    null,
    "",
    nonEmptyFields.length ? `?${new URLSearchParams(nonEmptyFields)}` : location.pathname,
  );
  refreshPage();
}

for (const type of ["input", "submit"]) {
  addListener(type, (target, event) => {
    const form = target.closest<HTMLFormElement>("#filters");
    if (!form) return;
    event.preventDefault();
    clearTimeout(debounceTimer);
    debounceTimer = setTimeout(applyFilters, target.matches("input") ? FILTER_DEBOUNCE_MS : 0, form);
  });
}

addListener("click", async (target) => {
  target.closest("#toast")?.replaceChildren();
  if (!target.matches("[data-copy]")) return;
  const text = target.nextElementSibling!;
  getSelection()?.selectAllChildren(text);
  // Over plain HTTP there is no clipboard, and the selection is left for the operator to copy.
  await navigator.clipboard?.writeText(text.textContent);
  target.textContent = navigator.clipboard ? "Copied" : "Selected";
});

let lastKey = "";

addListener<KeyboardEvent>("keydown", (target, event) => {
  const { key } = event, previous = lastKey;
  lastKey = "";
  if (key === "Escape") findElement("#toast")?.replaceChildren();
  if (event.ctrlKey || event.metaKey) {
    const form = key === "s"
      ? findElement<HTMLFormElement>("#edit")
      : key === "Enter" && target.closest("form");
    if (!form || event.defaultPrevented) return;
    event.preventDefault();
    if (!event.repeat && !form.querySelector("fieldset:disabled")) form.requestSubmit();
  } else if (!target.closest("input, textarea, select, code-editor, dialog")) {
    lastKey = key;
    if (previous === "g") findElement(`[data-key="${CSS.escape(key)}"]`)?.click();
    if (key === "/" && findElement("[type=search]")) {
      event.preventDefault();
      findElement("[type=search]")!.focus();
    }
  }
});

function loadEditor(): void {
  if (findElement("code-editor")) import(getMetaContent("editor"));
}

function submitSignInLink(): void {
  const form = findElement<HTMLFormElement>("#sign-in");
  if (!form || !location.hash) return;
  form.code.value = location.hash.slice(1);
  history.replaceState(null, "", location.pathname);
  form.submit();
}

addListener("htmx:after:swap", loadEditor);
addListener("htmx:after:swap", updateRunButtons);
loadEditor();
installLineComments();
addEventListener("hashchange", submitSignInLink);
submitSignInLink();
if (findElement("#connection")) {
  installClickGuard([findElement("#main")!, findElement("#result-dialog")!]);
  addListener("visibilitychange", connectEventStream);
  connectEventStream();
  // On a phone the sections are one row, which scrolls.
  const current = findElement(".sidebar [aria-current]");
  current?.parentElement?.scrollTo({ left: current.offsetLeft - (innerWidth - current.offsetWidth) / 2 });
}
