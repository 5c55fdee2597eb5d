// The labelling page: connects its controls to a `Session`, and polls the server.

import { renderEmptyState, renderItem, renderSummary } from "./decision_view.js";
import { coalesceCalls, fetchJson, getElement, renderTitle, showError } from "./helpers.js";
import { enableShortcuts, focusContract, ignoreRepeatedClicks } from "./input.js";
import { Outbox } from "./outbox.js";
import { isJudgment, PAGE_ID, Session } from "./session.js";
import { renderStatus } from "./status_view.js";

const POLL_INTERVAL_MS = 2000;
const IDLE_TIMEOUT_MS = 10 * 60 * 1000; // after this, the page stops renewing its lease
const REVIEWER_STORAGE_KEY = `reviewer ${location.pathname}`;

const settings = await fetchJson("settings");
const outbox = new Outbox({ onSaved: handleAnnotationSaved, onErrorChange: showError });
const refillQueue = coalesceCalls(loadItems);
const refreshStatus = coalesceCalls(async () =>
  renderStatus(await fetchJson("status"), settings, openConflict),
);

let session = null;
let shownItem = null; // the item that the note field belongs to
let summarizedItem = null; // the item that the line below the buttons describes
let isConnected = true;
let lastInputTime = Date.now();

/** Return the name in this tab's URL, the command's, the last one typed, or the login name. */
function getInitialReviewer() {
  return (
    new URLSearchParams(location.hash.slice(1)).get("reviewer") ||
    settings.reviewer ||
    localStorage.getItem(REVIEWER_STORAGE_KEY) ||
    settings.login_name
  );
}

/** Replace the session with one for `reviewer` and the selected list. */
function startSession(reviewer) {
  saveNote();
  session = new Session(reviewer, getElement("mode").value, outbox);
  summarizedItem = null;
  getElement("reviewer").value = reviewer;
  render();
  refillQueue();
}

function changeReviewer() {
  const reviewer = getElement("reviewer").value.trim() || session.reviewer;
  localStorage.setItem(REVIEWER_STORAGE_KEY, reviewer);
  history.replaceState(null, "", `#${new URLSearchParams({ reviewer })}`);
  startSession(reviewer);
}

/** Refill the queue. If no item is shown, load one on its own first, so that it appears sooner. */
async function loadItems() {
  try {
    if (!session.currentItem) {
      await session.refillQueue({ firstOnly: true });
      render();
    }
    if (session.currentItem) await session.refillQueue();
    isConnected = true;
  } catch {
    isConnected = false;
  }
  render();
}

/** Advance if another tab judged the current item while this one was in the background. */
async function skipItemJudgedElsewhere() {
  const item = session.currentItem;
  const isUnjudged = () => session.currentItem === item && !isJudgment(session.getAnnotation(item));
  if (!item || item.isOpenedConflict || session.mode !== "new" || !isUnjudged()) return;
  const response = await session.refillQueue().catch(() => null);
  if (response && !response.is_current_listed && isUnjudged()) navigate(() => session.goForward());
}

/** Draw the session. The current item is drawn only if it changed, or `isForced`. */
function render({ isForced = false } = {}) {
  const item = session.currentItem ?? null;
  if (!item) {
    renderEmptyState(session, isConnected);
  } else if (item !== shownItem || isForced) {
    renderItem(item, session.getAnnotation(item), judgeCurrentItem);
  }
  shownItem = item;
  const annotation = summarizedItem && session.getAnnotation(summarizedItem);
  renderSummary(annotation, annotation && session.getSaveResponse(annotation));
  getElement("back").disabled = !session.canGoBack;
  getElement("forward").disabled = !session.canGoForward;
  getElement("undo").disabled = !session.canUndo;
}

/** Save the note, call `move`, and show the item that it makes current. */
function navigate(move) {
  saveNote();
  move();
  const item = session.currentItem;
  if (item && isJudgment(session.getAnnotation(item))) summarizedItem = item;
  render({ isForced: true });
  refillQueue();
}

function judgeCurrentItem(choice) {
  summarizedItem = shownItem;
  session.judgeCurrentItem(choice, getElement("note").value.trim());
  focusContract(); // the focused button is about to be removed
  render({ isForced: true });
  if (!session.currentItem) refillQueue(); // otherwise the save does this
}

function saveNote() {
  if (shownItem) session.saveNote(shownItem, getElement("note").value.trim());
}

async function openConflict(decision) {
  const requestingSession = session;
  const item = await session.loadItem(decision).catch((error) => showError(error.message));
  if (!item || session !== requestingSession) return;
  navigate(() => session.insertItem({ ...item, isOpenedConflict: true }));
  focusContract();
}

function handleAnnotationSaved(annotation, response) {
  session.recordSave(annotation, response);
  render();
  refillQueue();
  refreshStatus();
}

function pollServer() {
  refreshStatus();
  if (Date.now() - lastInputTime < IDLE_TIMEOUT_MS || !session.currentItem) refillQueue();
}

getElement("back").onclick = () => navigate(() => session.goBack());
getElement("forward").onclick = () => navigate(() => session.goForward());
getElement("undo").onclick = () => navigate(() => session.undo());
getElement("note").onchange = saveNote;
getElement("reviewer").onchange = changeReviewer;
getElement("reviewer").onfocus = (event) => event.target.select();
getElement("mode").onchange = () => {
  startSession(session.reviewer);
  focusContract();
};
for (const eventType of ["keydown", "pointerdown", "wheel"]) {
  document.addEventListener(eventType, () => (lastInputTime = Date.now()), { passive: true });
}
document.onvisibilitychange = saveNote;
window.onfocus = skipItemJudgedElsewhere;
window.onpagehide = () => {
  saveNote();
  navigator.sendBeacon("release", PAGE_ID);
};
enableShortcuts();
ignoreRepeatedClicks(getElement("options"));

renderTitle(settings.is_audit ? "Audit" : "Review", settings);
getElement("audit-instructions").hidden = !settings.is_audit;
startSession(getInitialReviewer());
focusContract();
refillQueue().then(refreshStatus); // the first status loads the analysis, which is slower
setInterval(pollServer, POLL_INTERVAL_MS);
