/**
 * A button ignores clicks for a short time after it appears, moves, changes its action or gets a response.
 * So the second click of a double-click, or a click during a live update, does nothing that was not seen.
 */

/** Longer than the 500 ms that operating systems allow a double-click by default. */
export const GUARD_MS = 600;
const BUTTON_SELECTOR = "button[hx-post], button[form], form button:not([command], [data-copy])";

interface ButtonState {
  action: string | null;
  x: number;
  y: number;
}

const states = new WeakMap<Element, ButtonState>();
const timers = new WeakMap<Element, number>();

function disableBriefly(button: Element): void {
  clearTimeout(timers.get(button));
  button.ariaDisabled = "true";
  timers.set(button, setTimeout(() => button.ariaDisabled = null, GUARD_MS));
}

/** Record the state of each button under `roots`, and return the buttons that are new, moved or changed. */
function updateStates(roots: Element[]): Element[] {
  return roots.flatMap((root) => [...root.querySelectorAll(BUTTON_SELECTOR)]).filter((button) => {
    const { left, top, width, height } = button.getBoundingClientRect();
    const previous = states.get(button);
    const state = { action: button.getAttribute("hx-post"), x: left + scrollX, y: top + scrollY };
    states.set(button, state);
    return !previous || previous.action !== state.action ||
      Math.abs(previous.x - state.x) > width / 2 || Math.abs(previous.y - state.y) > height / 2;
  });
}

export function installClickGuard(roots: Element[]): void {
  const guardChangedButtons = () => updateStates(roots).forEach(disableBriefly);
  const observer = new MutationObserver(guardChangedButtons);
  for (const root of roots) {
    observer.observe(root, { subtree: true, childList: true, attributeFilter: ["hx-post", "open"] });
  }
  guardChangedButtons();

  // A move that the operator caused, by typing or resizing, is not attributed to the next swap.
  document.addEventListener("htmx:before:swap", () => updateStates(roots));
  document.addEventListener("htmx:finally:request", ({ target }) => {
    if (!(target instanceof Element)) return;
    if (target.matches(BUTTON_SELECTOR)) disableBriefly(target);
    target.querySelectorAll(BUTTON_SELECTOR).forEach(disableBriefly);
  });
  document.addEventListener("click", (event) => {
    if (!(event.target instanceof Element && event.target.closest("button[aria-disabled]"))) return;
    event.preventDefault();
    event.stopPropagation();
  }, { capture: true });
}
