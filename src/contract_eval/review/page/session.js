// One reviewer's pass through one list of decisions: its position, annotations and undo stack.
//
// An item is the server's `ReviewItem`. An annotation is its `Annotation`, whose `at` field is a
// Unix timestamp in seconds. Both identify their decision by `contract` and `hypothesis`.

import { loadContract } from "./contract_panel.js";
import { fetchJson, postJson } from "./helpers.js";

/** A random id of this page. The server leases decisions to it. */
export const PAGE_ID = crypto.randomUUID();

let lastTimestampMs = 0;

/** Return whether `annotation` has a label or is marked unsure, rather than only a note. */
export function isJudgment(annotation) {
  return Boolean(annotation?.label || annotation?.unsure);
}

/** Return a string that identifies the decision of an item or an annotation. */
function getDecisionKey({ contract, hypothesis }) {
  return JSON.stringify([contract, hypothesis]);
}

export class Session {
  /** Whether the server's last response had no further item. */
  isExhausted = false;
  /** The number of pending decisions that are leased to other reviewers. */
  leasedCount = 0;

  #outbox;
  #annotations = new Map(); // by decision key
  #saveResponses = new Map(); // by the timestamp of a saved annotation
  #undoStack = []; // { item, previousAnnotation, timestamp }
  #queuedItems = []; // prefetched, and not yet shown
  #visitedItems = [];
  #index = 0; // in `#visitedItems`, or its length if no item is shown

  constructor(reviewer, mode, outbox) {
    this.reviewer = reviewer;
    this.mode = mode;
    this.#outbox = outbox;
    for (const annotation of outbox.listUnsent()) {
      if (this.#isOwn(annotation)) this.#cacheAnnotation(annotation);
    }
  }

  /** The item to show, or undefined past the last one that is loaded. */
  get currentItem() {
    return this.#visitedItems[this.#index];
  }

  get canGoBack() {
    return this.#index > 0;
  }

  /** A new decision cannot be skipped, because the sample must be labelled in order. */
  get canGoForward() {
    if (!this.currentItem) return false;
    const isLastVisited = this.#index === this.#visitedItems.length - 1;
    return this.mode !== "new" || !isLastVisited || this.#isJudged(this.currentItem);
  }

  get canUndo() {
    return this.#undoStack.length > 0;
  }

  /** Return the reviewer's latest annotation of `decision`, if any. */
  getAnnotation(decision) {
    return this.#annotations.get(getDecisionKey(decision));
  }

  /** Return the server's response to `annotation`, if this session has seen it saved. */
  getSaveResponse(annotation) {
    return this.#saveResponses.get(annotation.at);
  }

  /** Replace the queue with the server's next items. Return the server's response. */
  async refillQueue({ firstOnly = false } = {}) {
    const toPair = ({ contract, hypothesis }) => [contract, hypothesis];
    const response = await postJson("items", {
      page_id: PAGE_ID,
      reviewer: this.reviewer,
      mode: this.mode,
      current: this.currentItem ? toPair(this.currentItem) : null,
      excluded: this.#listExcludedDecisions().map(toPair),
      first_only: firstOnly,
    });
    for (const item of response.items) await this.#prepareItem(item);
    // The reviewer may have advanced during the requests.
    const excludedKeys = new Set(this.#listExcludedDecisions().map(getDecisionKey));
    this.#queuedItems = response.items.filter((item) => !excludedKeys.has(getDecisionKey(item)));
    this.isExhausted = !response.items.length;
    this.leasedCount = response.leased_count;
    this.#takeQueuedItem();
    return response;
  }

  /** Return the item of `decision`, ready to be shown. */
  async loadItem({ contract, hypothesis }) {
    const item = await fetchJson("item", { contract, hypothesis, reviewer: this.reviewer });
    await this.#prepareItem(item);
    return item;
  }

  /** Make `item` current, by inserting it before the current one unless that is its decision. */
  insertItem(item) {
    if (this.currentItem && getDecisionKey(this.currentItem) === getDecisionKey(item)) return;
    this.#visitedItems.splice(this.#index, 0, item);
  }

  goBack() {
    this.#index -= 1;
  }

  goForward() {
    this.#index += 1;
    this.#takeQueuedItem();
  }

  /** Give the current item `choice`, a `label` or `unsure`, with `note`. Then advance. */
  judgeCurrentItem(choice, note) {
    const item = this.currentItem;
    const previousAnnotation = this.getAnnotation(item) ?? {};
    const { at: timestamp } = this.#submit(item, { ...choice, note });
    this.#undoStack.push({ item, previousAnnotation, timestamp });
    this.goForward();
  }

  /** Save `note` for `item` if it has changed, and keep any judgment. */
  saveNote(item, note) {
    const annotation = this.getAnnotation(item) ?? {};
    if (note !== (annotation.note ?? "")) this.#submit(item, { ...annotation, note });
  }

  /** Restore the annotation that the last judgment replaced, and return to its item. */
  undo() {
    const { item, previousAnnotation } = this.#undoStack.pop();
    this.#submit(item, previousAnnotation);
    this.#index = this.#visitedItems.lastIndexOf(item);
  }

  /** Record the server's `response` to `annotation`, which may be another reviewer's. */
  recordSave(annotation, response) {
    if (!this.#isOwn(annotation)) return;
    this.#cacheAnnotation(annotation);
    this.#saveResponses.set(annotation.at, response);
    // The replaced annotation may come from another tab, in which case only the server knows it.
    const previousAnnotation = response.previous_annotation;
    const undoEntry = this.#undoStack.find((entry) => entry.timestamp === annotation.at);
    if (undoEntry && previousAnnotation && previousAnnotation.at < annotation.at) {
      undoEntry.previousAnnotation = previousAnnotation;
    }
  }

  /** Return the decisions that must not be queued. One that was left unjudged is still new. */
  #listExcludedDecisions() {
    if (this.mode !== "new") return this.#visitedItems;
    const judgments = [...this.#annotations.values()].filter(isJudgment);
    const unsavedJudgments = this.#outbox.listUnsent().filter(isJudgment);
    return [...this.#visitedItems.slice(this.#index), ...judgments, ...unsavedJudgments];
  }

  #takeQueuedItem() {
    if (!this.currentItem && this.#queuedItems.length) {
      this.#visitedItems.push(this.#queuedItems.shift());
    }
  }

  async #prepareItem(item) {
    if (item.annotation) this.#cacheAnnotation(item.annotation);
    await loadContract(item.contract);
  }

  /** Queue an annotation for saving, and return it. Empty `fields` withdraw the previous one. */
  #submit({ contract, hypothesis }, fields) {
    lastTimestampMs = Math.max(Date.now(), lastTimestampMs + 1); // strictly increasing
    const at = lastTimestampMs / 1000;
    const annotation = { ...fields, contract, hypothesis, reviewer: this.reviewer, at };
    this.#annotations.set(getDecisionKey(annotation), annotation);
    this.#outbox.enqueue(annotation);
    return annotation;
  }

  #cacheAnnotation(annotation) {
    if (annotation.at > (this.getAnnotation(annotation)?.at ?? -Infinity)) {
      this.#annotations.set(getDecisionKey(annotation), annotation);
    }
  }

  #isJudged(item) {
    return isJudgment(this.getAnnotation(item));
  }

  #isOwn(annotation) {
    const normalizeName = (name) => name.normalize("NFKC").replace(/\s+/g, " ").toLowerCase();
    return normalizeName(annotation.reviewer) === normalizeName(this.reviewer);
  }
}
