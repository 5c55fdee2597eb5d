// A persistent queue of annotations. Each stays in localStorage until the server has saved it.

const STORAGE_KEY_PREFIX = `unsent ${location.pathname} `;
const RETRY_DELAY_MS = 1000;

export class Outbox {
  #onSaved;
  #onErrorChange;
  #isFlushing = false;

  /**
   * Start sending any annotations that an earlier page left in storage.
   * @param {object} callbacks
   * @param {Function} callbacks.onSaved Called with each saved annotation and the response body.
   * @param {Function} callbacks.onErrorChange Called with a message, or null once all are saved.
   */
  constructor({ onSaved, onErrorChange }) {
    this.#onSaved = onSaved;
    this.#onErrorChange = onErrorChange;
    this.#flush();
  }

  /** Store `annotation` and send it in the background. */
  enqueue(annotation) {
    // The random suffix keeps two tabs from overwriting each other's entries.
    const storageKey = `${STORAGE_KEY_PREFIX}${annotation.at.toFixed(3)} ${Math.random()}`;
    localStorage.setItem(storageKey, JSON.stringify(annotation));
    this.#flush();
  }

  /** Return the annotations that the server has not yet saved, oldest first. */
  listUnsent() {
    return listStorageKeys()
      .map((storageKey) => JSON.parse(localStorage.getItem(storageKey)))
      .filter(Boolean);
  }

  /** Send the stored annotations in order, and retry until all are saved. */
  async #flush() {
    if (this.#isFlushing) return;
    this.#isFlushing = true;
    while (listStorageKeys().length) {
      const errorMessage = await this.#sendAll();
      if (errorMessage) {
        this.#onErrorChange(`${errorMessage} ${formatUnsentCount(listStorageKeys().length)}`);
        await new Promise((resolve) => setTimeout(resolve, RETRY_DELAY_MS));
      }
    }
    this.#onErrorChange(null);
    this.#isFlushing = false;
  }

  /** Send each stored annotation once. Return an error message, or null if all were saved. */
  async #sendAll() {
    let errorMessage = null;
    for (const storageKey of listStorageKeys()) {
      const body = localStorage.getItem(storageKey);
      if (!body) continue; // another tab has sent it
      try {
        const response = await fetch("labels", { method: "POST", body });
        if (!response.ok) {
          errorMessage = `${await response.text()}.`;
          continue; // a rejected annotation must not block the later ones
        }
        const responseBody = await response.json();
        localStorage.removeItem(storageKey);
        this.#onSaved(JSON.parse(body), responseBody);
      } catch {
        return "The review program has stopped: start it again with the same command.";
      }
    }
    return errorMessage;
  }
}

function listStorageKeys() {
  return Object.keys(localStorage)
    .filter((storageKey) => storageKey.startsWith(STORAGE_KEY_PREFIX))
    .sort();
}

function formatUnsentCount(count) {
  const subject = count === 1 ? "1 label is" : `${count} labels are`;
  return `${subject} not saved yet, and kept in this browser.`;
}
