/** Reads page state that the entry point and the editor share. */

export const getMetaContent = (name: string) =>
  document.querySelector<HTMLMetaElement>(`meta[name=${name}]`)!.content;

/** The token is on `#main`, which each refresh replaces, so an open page works after a new sign-in. */
export const getCsrfHeader = () => ({
  "X-CSRF-Token": document.querySelector<HTMLElement>("#main")!.dataset.csrfToken!,
});

/** Disable the run buttons while the editor's source is not the saved one, which they would run. */
export function updateRunButtons(): void {
  const buttons = document.querySelector<HTMLFieldSetElement>(".run-buttons");
  if (buttons) buttons.disabled = [...document.querySelectorAll("code-editor")].some(isEdited);
}

export function isEdited(container: ParentNode): boolean {
  return [...container.querySelectorAll("textarea")].some((field) => field.value !== field.defaultValue);
}
