/** Adds a comment field below a line of a diff. The field's name has the side, the line number and the path. */

function addCommentField(link: HTMLElement): void {
  const row = link.closest("tr")!, path = link.closest<HTMLElement>("[data-path]")!.dataset.path;
  if (!row.nextElementSibling?.querySelector("textarea")) {
    const newRow = Object.assign(document.createElement("tr"), { className: "comment" });
    const field = Object.assign(document.createElement("textarea"), {
      name: `comment:${link.dataset.comment}:${path}`,
      ariaLabel: "Line comment",
      placeholder: "This comment is sent with your review.",
    });
    Object.assign(newRow.insertCell(), { colSpan: 4 }).append(field);
    row.after(newRow);
  }
  row.nextElementSibling!.querySelector("textarea")!.focus();
}

export function installLineComments(): void {
  document.addEventListener("click", (event) => {
    if (!(event.target instanceof HTMLElement && event.target.matches("[data-comment]"))) return;
    event.preventDefault();
    addCommentField(event.target);
  });
}
