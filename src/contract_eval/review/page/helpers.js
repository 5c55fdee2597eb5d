// DOM and HTTP helpers for the review pages.

/** Return the element with `id`. */
export function getElement(id) {
  return document.getElementById(id);
}

/** Return a new `tagName` element with `children`. Strings are inserted as text, not as HTML. */
export function createElement(tagName, ...children) {
  const element = document.createElement(tagName);
  element.append(...children);
  return element;
}

/** Set the text of the element `id` if it differs, so that a live region is not read out again. */
export function setText(id, text) {
  if (getElement(id).textContent !== text) getElement(id).textContent = text;
}

/** Show `message` in the error banner, or hide the banner if it is null. */
export function showError(message) {
  setText("error-message", message ?? "");
  getElement("error-message").hidden = !message;
}

/** Show the page's `modeName` and the run's split in the header, and set the document's title. */
export function renderTitle(modeName, { run_name: runName, split }) {
  document.title = `${modeName} of ${runName}`;
  setText("scope", split ? `${modeName} · ${split} split` : modeName);
}

/** Return `count` followed by `noun` or its plural. */
export function formatCount(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

/** Return `label` with spaces for its underscores. */
export function formatLabel(label) {
  return label.replaceAll("_", " ");
}

/** GET `route` with the parameters in `query`, and return the JSON body. Throw on an HTTP error. */
export async function fetchJson(route, query = {}) {
  return readJson(await fetch(`${route}?${new URLSearchParams(query)}`));
}

/** POST `content` to `route` as JSON, and return the JSON body. Throw on an HTTP error. */
export async function postJson(route, content) {
  return readJson(await fetch(route, { method: "POST", body: JSON.stringify(content) }));
}

async function readJson(response) {
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

/**
 * Wrap the async function `task` so that only one call runs at a time.
 * Calls made while it runs cause one further run. Errors are ignored, so `task` must report
 * those that matter.
 */
export function coalesceCalls(task) {
  let activeRun = null;
  let isRunRequested = false;

  async function runWhileRequested() {
    while (isRunRequested) {
      isRunRequested = false;
      await task().catch(() => {});
    }
    activeRun = null;
  }

  return () => {
    isRunRequested = true;
    activeRun ??= runWhileRequested();
    return activeRun;
  };
}
