// The errors page: one wrong answer at a time, filtered by model and question.
//
// An item is the server's `ErrorItem`. The filters and the position are kept in the URL's hash.

import { clearContract, loadContract, showContract } from "./contract_panel.js";
import {
  coalesceCalls,
  createElement,
  fetchJson,
  formatCount,
  formatLabel,
  getElement,
  renderTitle,
  showError,
} from "./helpers.js";
import { enableShortcuts, focusContract } from "./input.js";

const initialState = new URLSearchParams(location.hash.slice(1));
const refreshPage = coalesceCalls(loadPage);
let filters = {
  model: initialState.get("model") ?? "",
  hypothesis: initialState.get("hypothesis") ?? "",
};
let index = Math.trunc(Number(initialState.get("position") ?? 1)) - 1 || 0;
let errorCount = null; // under `filters`, or null until it is loaded
let nextItem = null; // { query, promise } of the item that follows the one shown

/** Load and draw the filters if they changed, and the item at `index`. */
async function loadPage() {
  const requestedFilters = filters;
  try {
    if (errorCount === null) {
      const summary = await fetchJson("filters", filters);
      if (filters !== requestedFilters) return; // a further call is waiting
      errorCount = summary.error_count;
      renderFilters(summary);
    }
    index = Math.max(Math.min(index, errorCount - 1), 0);
    const requestedIndex = index;
    const item = errorCount ? await loadItem(index) : null;
    if (filters !== requestedFilters || index !== requestedIndex) return;
    showError(null);
    renderPosition();
    renderItem(item);
    if (index + 1 < errorCount) prefetchItem(index + 1);
  } catch {
    showError("The review program has stopped: start it again with the same command.");
  }
}

async function loadItem(itemIndex) {
  const query = { ...filters, index: itemIndex };
  const isPrefetched = nextItem?.query === JSON.stringify(query);
  const item = (isPrefetched && (await nextItem.promise)) || (await fetchJson("error", query));
  await loadContract(item.contract);
  return item;
}

function prefetchItem(itemIndex) {
  const promise = loadItem(itemIndex).catch(() => null);
  nextItem = { query: JSON.stringify({ ...filters, index: itemIndex }), promise };
}

function renderFilters(summary) {
  renderTitle("Errors", summary);
  getElement("error-count").textContent = `${formatCount(errorCount, "wrong answer")}.`;
  renderOptions(
    "model",
    summary.models.map(([name, count]) => new Option(`${name} (${count})`, name)),
  );
  renderOptions(
    "hypothesis",
    summary.questions.map(([id, count, text]) => new Option(`${id} (${count}): ${text}`, id)),
  );
}

function renderOptions(filterName, options) {
  getElement(filterName).replaceChildren(new Option("all", ""), ...options);
  getElement(filterName).value = filters[filterName];
}

function renderPosition() {
  history.replaceState(null, "", `#${new URLSearchParams({ ...filters, position: index + 1 })}`);
  getElement("navigation").hidden = !errorCount;
  getElement("position").value = index + 1;
  getElement("position").max = errorCount;
  getElement("position-total").textContent = `of ${errorCount}`;
  getElement("back").disabled = index === 0;
  getElement("forward").disabled = index >= errorCount - 1;
}

function renderItem(item) {
  getElement("decision-id").textContent = item ? `${item.contract} · ${item.hypothesis}` : "";
  getElement("question").textContent = item?.question ?? "No wrong answer matches.";
  getElement("guidance").textContent = item?.guidance ?? "";
  getElement("answers").replaceChildren(...(item ? createAnswerRows(item) : []));
  if (!item) {
    clearContract();
    return;
  }
  showContract(item.contract, [
    { spans: item.quotes, kind: "quote", title: "Model's quote" },
    { spans: item.evidence, kind: "evidence", title: "Gold evidence" },
    { spans: item.guesses, kind: "guess", title: "Guessed passage" },
  ]);
}

/** Return the terms and the descriptions of the list that compares the answer with the gold. */
function createAnswerRows(item) {
  const quoteLine = createPassageLine(item.quotes, "quote", "quote");
  if (item.has_unlocated_quote) quoteLine.append(". It quoted text that is not in the contract.");
  const rows = [
    [item.model, createElement("strong", describeAnswers(item)), quoteLine],
    [
      "Gold label",
      createElement("strong", formatLabel(item.gold)),
      createPassageLine(item.evidence, "evidence", "evidence passage"),
    ],
  ];
  if (item.audited_label) rows.push(["Audit", formatLabel(item.audited_label)]);
  if (item.other_model_count) {
    rows.push(["Other models", `${item.other_wrong_count} of ${item.other_model_count} wrong`]);
  }
  if (item.notes) rows.push(["Notes", item.notes]);
  return rows.map(([term, ...description]) =>
    createElement("div", createElement("dt", term), createElement("dd", ...description)),
  );
}

function describeAnswers({ answers, invalid_causes: invalidCauses }) {
  const replyCount = answers.reduce((total, [, count]) => total + count, 0);
  const invalidText = `invalid reply (${invalidCauses.map(formatLabel).join(", ")})`;
  const descriptions = answers.map(([label, count]) => {
    const text = label === null ? invalidText : formatLabel(label);
    return replyCount > 1 ? `${text} in ${count} of ${replyCount} replies` : text;
  });
  return descriptions.join("; ");
}

/** Return a line with the number of `spans`, highlighted as they are in the contract. */
function createPassageLine(spans, kind, noun) {
  if (!spans.length) return createElement("small", `No ${noun}`);
  const legend = createElement("span", formatCount(spans.length, noun));
  legend.className = kind;
  return createElement("small", legend);
}

function goToIndex(newIndex) {
  index = newIndex;
  refreshPage();
}

for (const filterName of Object.keys(filters)) {
  getElement(filterName).onchange = (event) => {
    filters = { ...filters, [filterName]: event.target.value };
    errorCount = null;
    goToIndex(0);
  };
}
getElement("back").onclick = () => goToIndex(index - 1);
getElement("forward").onclick = () => goToIndex(index + 1);
getElement("position").onchange = (event) => goToIndex(Math.trunc(event.target.value) - 1);
enableShortcuts();
focusContract();
refreshPage();
