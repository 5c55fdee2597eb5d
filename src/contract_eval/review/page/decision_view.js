// Renders the decision to label: its question, its options and the reviewer's last choice.

import { showContract } from "./contract_panel.js";
import { createElement, formatCount, formatLabel, getElement, setText } from "./helpers.js";
import { isJudgment } from "./session.js";

// Shortcuts for an item's options, in order. The missing letters are other shortcuts.
const OPTION_KEYS = "1234567890acdeghijklmoqrstvwxy";
const UNSURE_KEY = "u";
const END_MESSAGES_BY_MODE = {
  new: "Nothing is waiting here: every decision has been seen.",
  unsure: "Nothing is waiting here: this is the end of those you were unsure of.",
  mine: "Nothing is waiting here: this is the end of your decisions.",
  others: "Nothing is waiting here: this is the end of the others' decisions.",
};

/** Show `item` and the reviewer's `annotation`. A button passes its choice to `onChoose`. */
export function renderItem(item, annotation, onChoose) {
  getElement("decision-id").textContent = `${item.contract} · ${item.hypothesis}`;
  getElement("question").textContent = item.question;
  getElement("guidance").textContent = item.guidance;
  getElement("note").value = annotation?.note ?? "";
  getElement("answer-form").hidden = false;
  const labelButtons = item.options.map(([label, description], index) =>
    createOptionButton({
      shortcut: OPTION_KEYS[index],
      title: formatLabel(label),
      description,
      isSelected: annotation?.label === label,
      onClick: () => onChoose({ label }),
    }),
  );
  const unsureButton = createOptionButton({
    shortcut: UNSURE_KEY,
    title: "Unsure",
    isSelected: Boolean(annotation?.unsure),
    onClick: () => onChoose({ unsure: true }),
  });
  getElement("options").replaceChildren(...labelButtons, unsureButton);
  const passageGroup = item.has_quoted_passages
    ? { kind: "quote", title: "Quoted passage" }
    : { kind: "guess", title: "Guessed passage" };
  showContract(item.contract, [{ ...passageGroup, spans: item.passages }]);
  getElement("decision-id").scrollIntoView({ block: "nearest" });
}

/** Show why `session` has no item. `isConnected` is whether the server answered last time. */
export function renderEmptyState(session, isConnected) {
  getElement("decision-id").textContent = "";
  setText("question", describeEmptyState(session, isConnected));
  getElement("guidance").textContent = "";
  getElement("note").value = "";
  getElement("answer-form").hidden = true;
  getElement("options").replaceChildren();
}

/** Show the choice in `annotation` and, given the server's `saveResponse`, the predictions. */
export function renderSummary(annotation, saveResponse) {
  if (!isJudgment(annotation)) {
    setText("last-annotation", "");
    return;
  }
  const choiceText = annotation.label ?? "unsure";
  let summary = `${annotation.contract} · ${annotation.hypothesis}: you said ${choiceText}.`;
  if (saveResponse) summary += " Saved.";
  if (saveResponse?.prediction_counts) {
    const countsText = saveResponse.prediction_counts
      .map(([label, count]) => `${label ?? "invalid"} × ${count}`)
      .join(", ");
    summary += ` The models said: ${countsText || "nothing yet"}.`;
  }
  setText("last-annotation", summary);
}

function describeEmptyState(session, isConnected) {
  if (!isConnected) return "The next decision cannot be loaded. This page keeps trying.";
  if (!session.isExhausted) return "Loading…";
  if (!session.leasedCount) return END_MESSAGES_BY_MODE[session.mode];
  const countText = formatCount(session.leasedCount, "decision");
  return `Nothing is waiting here: other reviewers are working on the last ${countText}.`;
}

function createOptionButton({ shortcut = "", title, description = "", isSelected, onClick }) {
  const button = createElement(
    "button",
    createElement("kbd", shortcut.toUpperCase()),
    ` ${title}`,
    createElement("small", description),
  );
  button.dataset.shortcut = shortcut;
  button.setAttribute("aria-pressed", isSelected);
  button.onclick = onClick;
  return button;
}
