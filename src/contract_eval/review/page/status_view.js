// Renders the server's `ReviewStatus`: the progress, the result and the conflicts.

import { createElement, getElement, setText } from "./helpers.js";

// The JSON of what each panel shows. An unchanged panel is not redrawn, so it keeps the focus.
const renderedJson = { result: "null", conflicts: "[]" };

/**
 * Show `status`.
 * @param {object} status
 * @param {object} settings The server's settings.
 * @param {Function} onOpenConflict Called with an annotation of the conflict that was clicked.
 */
export function renderStatus(status, settings, onOpenConflict) {
  const unsureSuffix = status.unsure_count ? `, ${status.unsure_count} unsure` : "";
  const verb = settings.is_audit ? "checked" : "labelled";
  setText("label-count", `${status.label_count} ${verb}${unsureSuffix}.`);
  setText("stopping-message", status.blind_message);
  document.querySelector("header").classList.toggle("can-stop", status.can_stop);

  // An audit's result stays closed: after each label it would show whether the gold agrees.
  if (hasChanged("result", status.result)) renderResult(status.result, !settings.is_audit);
  renderReportLink(status.report, settings.split);

  setText(
    "agreement",
    `Reviewers agree on ${status.agreeing_pair_count} of ${status.pair_count} pairs of labels. ` +
      `In conflict: ${status.conflicts.length}.`,
  );
  const conflictsPanel = getElement("conflicts");
  conflictsPanel.hidden = !status.pair_count;
  conflictsPanel.classList.toggle("has-conflicts", status.conflicts.length > 0);
  if (hasChanged("conflicts", status.conflicts)) {
    const rows = status.conflicts.map((votes) => createConflictRow(votes, onOpenConflict));
    conflictsPanel.querySelector("ul").replaceChildren(...rows);
  }
}

function hasChanged(panelName, content) {
  const previousJson = renderedJson[panelName];
  renderedJson[panelName] = JSON.stringify(content);
  return renderedJson[panelName] !== previousJson;
}

function renderResult(result, isInitiallyOpen) {
  const panel = getElement("result");
  if (panel.hidden) panel.open = isInitiallyOpen;
  panel.hidden = !result;
  if (!result) return;
  getElement("result-title").textContent = result.title;
  getElement("result-text").textContent = result.sentences.join(" ");
  const createRow = (tagName, cells) =>
    createElement("tr", ...cells.map((cell) => createElement(tagName, cell)));
  getElement("result-table").hidden = !result.rows.length;
  getElement("result-table").replaceChildren(
    createElement("thead", createRow("th", result.columns)),
    createElement("tbody", ...result.rows.map((cells) => createRow("td", cells))),
  );
}

function renderReportLink({ is_current: isCurrent, error }, split) {
  let stateText = isCurrent ? "is up to date." : "is being updated.";
  if (error) stateText = `was not updated: ${error}`;
  if (split && split !== "dev") stateText += ` It omits the holdout: use report --split ${split}.`;
  setText("report-state", stateText);
}

/** Return a list item that shows conflicting `annotations`, and opens their decision on click. */
function createConflictRow(annotations, onOpenConflict) {
  const [{ contract, hypothesis }] = annotations;
  const descriptions = annotations.map(({ reviewer, label, note }) =>
    note ? `${reviewer}: ${label} (${note})` : `${reviewer}: ${label}`,
  );
  const button = createElement(
    "button",
    `${contract} · ${hypothesis} `,
    createElement("small", descriptions.join("; ")),
  );
  button.onclick = () => onOpenConflict(annotations[0]);
  return createElement("li", button);
}
