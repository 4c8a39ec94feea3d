/**
 * `<code-editor>` displays CodeMirror instead of its textarea, which still holds the form's value.
 * In a shadow root CodeMirror uses adopted style sheets, so the content security policy needs no inline styles.
 */

import { javascript } from "@codemirror/lang-javascript";
import { python } from "@codemirror/lang-python";
import { HighlightStyle, syntaxHighlighting } from "@codemirror/language";
import { type Diagnostic, linter, lintGutter } from "@codemirror/lint";
import { tags } from "@lezer/highlight";
import { basicSetup, EditorView } from "codemirror";
import { getCsrfHeader, isEdited, updateRunButtons } from "./page.ts";

interface SourceDiagnostic {
  message: string;
  line: number;
  column: number;
  endLine?: number;
  endColumn?: number;
}

const highlightStyle = HighlightStyle.define([
  { tag: tags.keyword, color: "light-dark(#8a3fc4, #c9a0f5)" },
  { tag: [tags.string, tags.regexp], color: "var(--success)" },
  { tag: [tags.number, tags.bool, tags.null], color: "var(--warning)" },
  { tag: [tags.function(tags.variableName), tags.function(tags.propertyName)], color: "var(--accent)" },
  { tag: tags.typeName, color: "light-dark(#0e7490, #67cfe3)" },
  { tag: tags.comment, color: "var(--muted)", fontStyle: "italic" },
]);

const getAccentTint = (percent: number) => `color-mix(in srgb, var(--accent) ${percent}%, transparent)`;
const panel = { background: "var(--card)", color: "var(--text)", border: "1px solid var(--edge)" };
const theme = EditorView.theme({
  "&": { height: "var(--height, auto)", maxHeight: "var(--height, 75vh)" },
  "&.cm-focused": { outline: "none" },
  ".cm-scroller": { font: "12.5px/1.6 var(--mono)", fontVariantLigatures: "none" },
  ".cm-content": { padding: "10px 0" },
  ".cm-cursor": { borderColor: "var(--text)" },
  ".cm-gutters": { background: "var(--card)", color: "var(--muted)", border: "none", paddingLeft: "6px" },
  ".cm-activeLine, .cm-activeLineGutter": { background: "none" },
  "&.cm-focused .cm-activeLine": { background: getAccentTint(6) },
  ".cm-selectionBackground": { background: `${getAccentTint(25)} !important` },
  ".cm-tooltip, .cm-panels, .cm-foldPlaceholder": panel,
  // CodeMirror's own marks are data: images, which the page's policy does not allow.
  ".cm-lintRange-error": { backgroundImage: "none", textDecoration: "underline wavy var(--error)" },
  ".cm-lint-marker-error": {
    content: "normal",
    scale: "0.6",
    borderRadius: "50%",
    background: "var(--error)",
  },
  ".cm-button, .cm-textfield": panel,
});

async function fetchDiagnostics(checkUrl: string, language: string, view: EditorView): Promise<Diagnostic[]> {
  const { doc } = view.state;
  const body = new URLSearchParams({ source: doc.toString(), language });
  const response = await fetch(checkUrl, { method: "POST", headers: getCsrfHeader(), body });
  const diagnostics: SourceDiagnostic[] = response.ok ? await response.json() : [];
  const getOffset = (line: number, column: number) => {
    const { from, to } = doc.line(Math.min(line, doc.lines));
    return Math.min(from + column - 1, to);
  };
  return diagnostics.map(({ message, line, column, endLine = line, endColumn = column }) => (
    { message, severity: "error", from: getOffset(line, column), to: getOffset(endLine, endColumn) }
  ));
}

/** After a save, set `defaultValue` to the submitted text, so that text typed since then is still an edit. */
function trackSavedValues(form: HTMLFormElement): void {
  let submittedValues: [HTMLTextAreaElement, string][] = [];
  // A description changes without a new version, so an unedited one must not replace a newer one.
  form.addEventListener("htmx:config:request", (event) => {
    const field = form.querySelector<HTMLTextAreaElement>("textarea[name=description]");
    if (field && field.value === field.defaultValue) {
      (event as CustomEvent).detail.ctx.request.body.set("keepDescription", "true");
    }
  });
  form.addEventListener("htmx:before:request", () => {
    submittedValues = [...form.querySelectorAll("textarea")].map((field) => [field, field.value]);
  });
  form.addEventListener("htmx:after:request", (event) => {
    const { status } = (event as CustomEvent).detail.ctx.response;
    for (const [field, value] of submittedValues) {
      if (status < 300) field.defaultValue = value;
      // After a conflict the form has the newer version's number, and the source that it loaded is not that version's.
      else if (status === 409 && field.name === "source") field.defaultValue = "";
    }
    updateRunButtons();
  });
}

class CodeEditor extends HTMLElement {
  #view?: EditorView;

  connectedCallback(): void {
    const field = this.querySelector("textarea");
    if (!field) return void queueMicrotask(() => this.firstElementChild && this.connectedCallback());
    const { language = "typescript", check: checkUrl } = this.dataset;
    const root = this.shadowRoot ?? this.attachShadow({ mode: "open" });
    // A check executes the module's top level, so opening a script must not trigger one.
    const checkIfChanged = (checkUrl: string) => (view: EditorView) =>
      field.value === field.defaultValue ? [] : fetchDiagnostics(checkUrl, language, view);
    this.#view ??= new EditorView({
      root,
      parent: root,
      doc: field.value,
      extensions: [
        basicSetup,
        theme,
        syntaxHighlighting(highlightStyle),
        language === "python" ? python() : javascript({ typescript: true }),
        EditorView.editable.of(!field.readOnly),
        EditorView.contentAttributes.of({ "aria-label": "Source", tabindex: "0" }),
        EditorView.updateListener.of(({ docChanged, state }) => {
          if (!docChanged) return;
          field.value = state.doc.toString();
          updateRunButtons();
        }),
        checkUrl ? [linter(checkIfChanged(checkUrl), { delay: 500 }), lintGutter()] : [],
      ],
    });
    if (field.form) trackSavedValues(field.form);
  }

  disconnectedCallback(): void {
    this.#view?.destroy();
    this.#view = undefined;
  }
}

customElements.define("code-editor", CodeEditor);

addEventListener("beforeunload", (event) => {
  if ([...document.querySelectorAll("code-editor")].some(isEdited)) event.preventDefault();
});
