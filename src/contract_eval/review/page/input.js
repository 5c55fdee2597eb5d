// Keyboard shortcuts, and protection against double clicks.

import { getElement } from "./helpers.js";

const KEY_ALIASES = { arrowleft: "b", arrowright: "f" };
// For input devices that report each click of a double click as a first click.
const DOUBLE_CLICK_MS = 300;

/** Make a key activate the control whose `data-shortcut` is that key, except inside a field. */
export function enableShortcuts() {
  document.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
    const key = event.key.toLowerCase();
    if (event.target.matches("input, textarea, select")) {
      handleFieldKey(event, key);
    } else {
      handleShortcutKey(event, KEY_ALIASES[key] ?? key);
    }
  });
}

/**
 * Cancel the further clicks of a multiple click that starts inside `container`.
 * The first click replaces the decision, so they would hit controls that the user has not seen.
 */
export function ignoreRepeatedClicks(container) {
  let firstClickTime = null;
  const handleClick = (event) => {
    if (event.detail === 0) return; // from the keyboard
    const isRepeated =
      firstClickTime !== null &&
      (event.detail > 1 || event.timeStamp - firstClickTime < DOUBLE_CLICK_MS);
    if (isRepeated) {
      event.preventDefault();
      event.stopPropagation();
    } else {
      firstClickTime = container.contains(event.target) ? event.timeStamp : null;
    }
  };
  document.addEventListener("click", handleClick, { capture: true });
}

/** Move the focus to the contract, where shortcuts apply and the arrow keys scroll. */
export function focusContract() {
  getElement("contract-text").focus({ preventScroll: true });
}

function handleFieldKey(event, key) {
  if (key === "escape" || (key === "enter" && !event.shiftKey)) {
    event.preventDefault();
    focusContract();
  }
}

function handleShortcutKey(event, key) {
  const controls = [...document.querySelectorAll("[data-shortcut]")];
  const control = controls.find((candidate) => candidate.dataset.shortcut === key);
  if (!control) return;
  event.preventDefault();
  if (!control.matches("button")) {
    control.focus();
  } else if (!event.repeat) {
    control.click(); // auto-repeat must not label several decisions
  }
}
