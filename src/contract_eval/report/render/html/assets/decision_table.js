// The explorer's data, which explorer.py encodes, with its filters and its CSV export.

// An answer code is an index into the labels, or one of these values.
const INVALID = -1;
const PENDING = -2;
const NOT_REQUESTED = -3;

// Bits of the flags of one model and decision. explorer.py defines the same values.
const CHANGED_FLAG = 1;
const WRONG_FLAG = 2;
const INVALID_FLAG = 4;
const REPEATED_FLAG = 8;

const getElement = (id) => document.getElementById(id);
const readEmbeddedJson = (id) => JSON.parse(getElement(id).textContent);

/** The decisions embedded in the page. A decision is identified by its row index. */
class DecisionTable {
  #replies = null;

  constructor(data) {
    this.data = data;
    this.labels = data.labels.map((stringIndex) => data.strings[stringIndex]);
    this.modelNames = data.models.map((stringIndex) => data.strings[stringIndex]);
    this.decisions = data.decisions.map((stringIndexes) => {
      const [contract, hypothesis, text] = stringIndexes.map((index) => data.strings[index]);
      return { contract, hypothesis, text };
    });
  }

  /** Every reply, parsed on first use since it is most of the page's data. */
  get replies() {
    this.#replies ??= readEmbeddedJson("explorer-replies");
    return this.#replies;
  }

  /**
   * Return the indexes of the rows that match `filters`: the form's non-empty values by name, and
   * optionally `repeated`, which requires more than one valid answer from a model.
   */
  findRows(filters) {
    const { disputed, gold } = this.data;
    const matchesContract = this.#createContractMatcher(filters.contract);
    const matchesAnswers = this.#createAnswerMatcher(filters);
    return [...this.decisions.keys()].filter((rowIndex) => {
      const { contract, hypothesis } = this.decisions[rowIndex];
      if (filters.disagree && !disputed[rowIndex]) return false;
      if (filters.gold && this.labels[gold[rowIndex]] !== filters.gold) return false;
      if (filters.hypothesis && hypothesis !== filters.hypothesis) return false;
      return matchesContract(contract) && matchesAnswers(rowIndex);
    });
  }

  /** Return whether a model's first answer is a label, and not the single most common one. */
  #isDissenting(modelIndex, rowIndex) {
    const answers = this.data.firstAnswers.map((modelAnswers) => modelAnswers[rowIndex]);
    const answer = answers[modelIndex];
    const countVotes = (label) => answers.filter((other) => other === label).length;
    const rivalLabels = answers.filter((other) => other >= 0 && other !== answer);
    return answer >= 0 && rivalLabels.some((label) => countVotes(label) >= countVotes(answer));
  }

  /** Match a contract id, ignoring case: exactly if `query` is a whole id, or else by substring. */
  #createContractMatcher(query = "") {
    const normalizedQuery = query.trim().toLowerCase();
    if (!normalizedQuery) return () => true;
    const equalsQuery = (contract) => contract.toLowerCase() === normalizedQuery;
    if (this.decisions.some(({ contract }) => equalsQuery(contract))) return equalsQuery;
    return (contract) => contract.toLowerCase().includes(normalizedQuery);
  }

  /** Match a row if one selected model satisfies all the per-model `filters` together. */
  #createAnswerMatcher(filters) {
    const { firstAnswers, flags } = this.data;
    const modelIndexes = [...this.modelNames.keys()].filter(
      (modelIndex) => !filters.model || this.modelNames[modelIndex] === filters.model,
    );
    let requiredFlags = 0;
    if (filters.changed) requiredFlags |= CHANGED_FLAG;
    if (filters.repeated) requiredFlags |= REPEATED_FLAG;
    if (filters.wrong) requiredFlags |= WRONG_FLAG;
    if (filters.invalid) requiredFlags |= INVALID_FLAG;
    return (rowIndex) =>
      modelIndexes.some((modelIndex) => {
        if ((flags[modelIndex][rowIndex] & requiredFlags) !== requiredFlags) return false;
        if (filters.disagree && filters.model && !this.#isDissenting(modelIndex, rowIndex)) {
          return false;
        }
        const firstLabel = this.labels[firstAnswers[modelIndex][rowIndex]];
        return !filters.answer || firstLabel === filters.answer;
      });
  }

  /** Return the rows at `rowIndexes` as CSV. */
  toCsv(rowIndexes) {
    const { csvOverrides, decisions, firstAnswers, flags, gold, labels, models, strings } =
      this.data;
    // An override starts with an apostrophe if a spreadsheet would evaluate or convert the string.
    const getString = (stringIndex) => csvOverrides[stringIndex] ?? strings[stringIndex];
    const formatAnswer = (answerCode) => {
      if (answerCode === INVALID) return "(invalid)";
      if (answerCode === PENDING) return "(pending)";
      return answerCode >= 0 ? getString(labels[answerCode]) : "";
    };
    const formatChanged = (rowFlags) => {
      if (rowFlags & CHANGED_FLAG) return "yes";
      return rowFlags & REPEATED_FLAG ? "no" : "";
    };
    const quoteField = (field) => `"${field.replaceAll('"', '""')}"`;

    const modelHeadings = models.map(getString).flatMap((name) => [name, `${name} changed`]);
    const header = ["contract", "hypothesis", "text", "gold", ...modelHeadings];
    const records = rowIndexes.map((rowIndex) => [
      ...decisions[rowIndex].map(getString),
      formatAnswer(gold[rowIndex]),
      ...models.flatMap((_, modelIndex) => [
        formatAnswer(firstAnswers[modelIndex][rowIndex]),
        formatChanged(flags[modelIndex][rowIndex]),
      ]),
    ]);
    return [header, ...records].map((fields) => `${fields.map(quoteField).join(",")}\r\n`).join("");
  }
}

