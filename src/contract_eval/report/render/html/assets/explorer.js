// The decision explorer: a filtered, paginated table with one row for each decision and one column
// for each model. It uses fragment.js, decision_table.js and decision_rows.js.

const PAGE_SIZE = 20;
const MAX_HYPOTHESIS_OPTIONS = 2000;

const formatCount = (count) => count.toLocaleString("en");

/** Connects the filter form, the pager and the URL fragment to the table. */
class DecisionExplorer {
  #matchingRows = [];
  #pageStart = 0;
  #appliedFiltersJson = null;

  constructor(form) {
    this.form = form;
    this.table = new DecisionTable(readEmbeddedJson("explorer-rows"));
    this.renderer = new DecisionRowRenderer(this.table, Boolean(form.elements.gold));
    this.modelHeadings = [...document.querySelectorAll("#explorer .model-heading")];
  }

  start() {
    this.#addFilterOptions();
    this.form.oninput = () => {
      this.#applyFilters();
      saveQuery("decisions", new URLSearchParams(this.#readFilters()).toString());
    };
    this.form.onsubmit = (event) => event.preventDefault();
    getElement("previous").onclick = () => this.#showPage(this.#pageStart - PAGE_SIZE);
    getElement("next").onclick = () => this.#showPage(this.#pageStart + PAGE_SIZE);
    getElement("download").onclick = () => this.#downloadCsv();
    addEventListener("scroll", () => this.#pinHeadings(), { passive: true });
    watchFragment((query) => this.#loadFilters(query));
  }

  #addFilterOptions() {
    const { decisions, labels, modelNames } = this.table;
    const optionsByField = { model: modelNames, gold: labels, answer: labels };
    for (const [name, values] of Object.entries(optionsByField)) {
      this.form.elements[name]?.append(...values.map((value) => new Option(value, value)));
    }
    const decisionsByHypothesis = Map.groupBy(decisions, ({ hypothesis }) => hypothesis);
    for (const [id, group] of [...decisionsByHypothesis].slice(0, MAX_HYPOTHESIS_OPTIONS)) {
      // The wording of one id can differ between contracts.
      const { text } = group[0];
      const hasOneWording = text && group.every((decision) => decision.text === text);
      this.form.elements.hypothesis.append(new Option(hasOneWording ? `${id}: ${text}` : id, id));
    }
  }

  /** Return the form's non-empty values, keyed by field name. */
  #readFilters() {
    return Object.fromEntries([...new FormData(this.form)].filter(([, value]) => value));
  }

  /** Set the form from `queryString` and apply it. Unchanged filters keep the current page. */
  #loadFilters(queryString) {
    const query = new URLSearchParams(queryString);
    for (const field of this.form.elements) {
      if (field.type === "checkbox") {
        field.checked = query.has(field.name);
      } else if (field.name) {
        field.value = query.get(field.name) ?? "";
      }
    }
    if (JSON.stringify(this.#readFilters()) !== this.#appliedFiltersJson) this.#applyFilters();
  }

  #applyFilters() {
    const filters = this.#readFilters();
    this.#appliedFiltersJson = JSON.stringify(filters);
    this.#matchingRows = this.table.findRows(filters);
    this.#orderColumns(filters.model);
    this.#showPage(0);
    getElement("filter-summary").textContent = this.#describeFilters(filters);
  }

  /** Move the column of `selectedModel`, if any, before the others, where a phone shows it. */
  #orderColumns(selectedModel) {
    const { modelNames } = this.table;
    const isSelected = (modelIndex) => modelNames[modelIndex] === selectedModel;
    const modelOrder = [...modelNames.keys()].sort(
      (first, second) => isSelected(second) - isSelected(first),
    );
    this.renderer.modelOrder = modelOrder;
    const table = getElement("explorer");
    table.tHead.rows[0].append(...modelOrder.map((index) => this.modelHeadings[index]));
    if (selectedModel) table.parentElement.scrollLeft = 0;
  }

  /**
   * Keep the headings below the navigation bar while the table is on screen. `position: sticky`
   * cannot, since it would refer to the table's horizontal scroll container.
   */
  #pinHeadings() {
    const table = getElement("explorer");
    const { top, height } = table.getBoundingClientRect();
    const hiddenHeight = document.querySelector("nav").getBoundingClientRect().bottom - top;
    const offset = Math.max(0, Math.min(hiddenHeight, height - table.tHead.offsetHeight));
    table.tHead.style.setProperty("--pin-offset", `${Math.floor(offset)}px`);
  }

  #describeFilters(filters) {
    const clauses = Object.entries(filters).map(([name, value]) => {
      const field = this.form.elements[name];
      if (field.type === "checkbox") return field.parentNode.textContent.trim();
      return `${field.parentNode.firstChild.textContent.trim().toLowerCase()} is ${value}`;
    });
    const sentences = clauses.length > 0 ? [`Only where ${clauses.join(", ")}.`] : [];
    if (filters.disagree && filters.model) {
      sentences.push("Another answer is at least as common as this model's.");
    }
    if (filters.changed) sentences.push(this.#describeChanges(filters));
    return sentences.join(" ");
  }

  /** State the number of changed decisions, out of those that could have changed. */
  #describeChanges(filters) {
    const repeatedRows = this.table.findRows({ ...filters, changed: "", repeated: "1" });
    return (
      `Decisions that ${filters.model ? "this" : "a"} model answered more than once: ` +
      `${formatCount(repeatedRows.length)}, of which ${formatCount(this.#matchingRows.length)} ` +
      "changed. Replies from every design count here; each design's section counts only its own."
    );
  }

  /** Show the page that begins at index `start` of the matching rows, if there is one. */
  #showPage(start) {
    const matchCount = this.#matchingRows.length;
    if (start < 0 || (start > 0 && start >= matchCount)) return;
    this.#pageStart = start;
    const end = Math.min(start + PAGE_SIZE, matchCount);
    const rows = this.#matchingRows
      .slice(start, end)
      .map((rowIndex) => this.renderer.createDecisionRow(rowIndex));
    getElement("explorer").tBodies[0].replaceChildren(...rows);
    this.#pinHeadings();
    getElement("count").textContent =
      matchCount > 0
        ? `${formatCount(start + 1)}–${formatCount(end)} of ${formatCount(matchCount)}`
        : "No decision matches.";
    // The `disabled` attribute would remove keyboard focus from the button.
    getElement("previous").ariaDisabled = String(start === 0);
    getElement("next").ariaDisabled = String(end === matchCount);
  }

  #downloadCsv() {
    const byteOrderMark = "\ufeff"; // makes Excel decode the file as UTF-8
    const csv = this.table.toCsv(this.#matchingRows);
    const link = createElement("a");
    link.href = URL.createObjectURL(new Blob([byteOrderMark, csv], { type: "text/csv" }));
    link.download = "decisions.csv";
    link.click();
  }
}

// The pages of a gate result and of a load test have no explorer.
if (document.forms.filters) new DecisionExplorer(document.forms.filters).start();
