// The contract beside a decision: its text, the highlighted passages and the search box.

import { ContractViewer } from "./contract_viewer.js";
import { fetchJson, getElement } from "./helpers.js";

const contractTexts = new Map(); // by contract id
const viewer = new ContractViewer(getElement("contract-text"));
let passages = [];
let passageIndex = 0;
let searchMatches = [];
let matchIndex = 0;

/** Cache the text of `contractId`, so that `showContract` needs no request. */
export async function loadContract(contractId) {
  if (!contractTexts.has(contractId)) {
    contractTexts.set(contractId, await fetchJson("text", { contract: contractId }));
  }
}

/**
 * Show a loaded contract at its first passage.
 * @param {string} contractId
 * @param {{spans: number[][], kind: string, title: string}[]} passageGroups For each source of
 *     passages: their offsets, the CSS class of their highlights, and their name on the button.
 */
export function showContract(contractId, passageGroups) {
  passages = passageGroups.flatMap(({ spans, kind, title }) =>
    spans.map(([start, end], index) => {
      return { start, end, kind, caption: `${title} ${index + 1} of ${spans.length}` };
    }),
  );
  passageIndex = 0;
  searchMatches = [];
  getElement("search").value = "";
  getElement("match-counter").textContent = "";
  renderPassageButton();
  getElement("guess-warning").hidden = !passages.some((passage) => passage.kind === "guess");
  viewer.showContract(contractTexts.get(contractId) ?? "", passages);
}

/** Remove the contract and its passages. */
export function clearContract() {
  showContract(null, []);
}

function renderPassageButton() {
  getElement("passage-counter").textContent = passages[passageIndex]?.caption ?? "No passage";
  getElement("next-passage").disabled = !passages.length;
}

function showNextPassage() {
  passageIndex = (passageIndex + 1) % passages.length;
  viewer.showPassage(passageIndex);
  renderPassageButton();
}

function showMatchAt(index) {
  matchIndex = index;
  const matchCount = searchMatches.length;
  const counterText = matchCount ? `${index + 1} of ${matchCount}` : "not found";
  getElement("match-counter").textContent = getElement("search").value ? counterText : "";
  viewer.showMatch(searchMatches[index]);
}

getElement("next-passage").onclick = showNextPassage;
getElement("search").oninput = () => {
  searchMatches = viewer.findMatches(getElement("search").value);
  showMatchAt(0);
};
getElement("search").onkeydown = (event) => {
  if (event.key !== "Enter" || event.isComposing) return;
  event.stopPropagation(); // the focus stays in the box
  const matchCount = searchMatches.length;
  const step = event.shiftKey ? -1 : 1;
  showMatchAt(matchCount ? (matchIndex + step + matchCount) % matchCount : 0);
};
