// The rows of the explorer's table: one for each decision, and one for each reply to an open one.

const formatLabel = (label) => label?.replaceAll("_", " ");

function createElement(tagName, className = "", ...children) {
  const element = document.createElement(tagName);
  element.className = className;
  element.append(...children);
  return element;
}

function createRowHeading(...children) {
  const heading = createElement("th", "", ...children);
  heading.scope = "row";
  return heading;
}

/** Creates the <tr> elements of a DecisionTable. */
class DecisionRowRenderer {
  constructor(table, hasGoldColumn) {
    this.table = table;
    this.hasGoldColumn = hasGoldColumn;
    this.modelOrder = [...table.modelNames.keys()]; // the model index of each column
  }

  /** Return the row of one decision, with each model's first answer and a button to expand it. */
  createDecisionRow(rowIndex) {
    const { contract, hypothesis, text } = this.table.decisions[rowIndex];
    const toggle = createElement("button", "", `${contract} · ${hypothesis}`);
    const heading = createRowHeading(toggle, createElement("small", "", text));
    const row = createElement("tr", "decision", heading);
    if (this.hasGoldColumn) row.append(this.#createGoldCell(rowIndex));
    for (const modelIndex of this.modelOrder) {
      row.append(this.#createFirstAnswerCell(modelIndex, rowIndex));
    }

    toggle.ariaExpanded = "false";
    toggle.onclick = () => {
      const wasExpanded = toggle.ariaExpanded === "true";
      toggle.ariaExpanded = String(!wasExpanded);
      if (wasExpanded) {
        while (row.nextSibling?.className === "reply") row.nextSibling.remove();
      } else {
        row.after(...this.#createReplyRows(rowIndex));
      }
    };
    return row;
  }

  #createGoldCell(rowIndex) {
    const { data, labels } = this.table;
    return createElement("td", "text-cell", formatLabel(labels[data.gold[rowIndex]]) ?? "–");
  }

  #createFirstAnswerCell(modelIndex, rowIndex) {
    const answerCode = this.table.data.firstAnswers[modelIndex][rowIndex];
    const flags = this.table.data.flags[modelIndex][rowIndex];
    const cell = this.#createAnswerCell(answerCode, rowIndex);
    if (flags & CHANGED_FLAG) {
      cell.append(createElement("small", "", "changed"));
    } else if (flags & INVALID_FLAG && answerCode !== INVALID) {
      cell.append(createElement("small", "", "later invalid"));
    }
    return cell;
  }

  #createAnswerCell(answerCode, rowIndex) {
    if (answerCode === PENDING) return createElement("td", "text-cell unknown", "pending");
    if (answerCode === NOT_REQUESTED) return createElement("td", "text-cell unknown", "not asked");
    const text = formatLabel(this.table.labels[answerCode]) ?? "invalid";
    const goldCode = this.table.data.gold[rowIndex];
    if (goldCode < 0) return createElement("td", "text-cell", text); // no gold label
    if (answerCode === goldCode) return createElement("td", "text-cell correct", `✓ ${text}`);
    return createElement("td", "text-cell incorrect", `✕ ${text}`);
  }

  /** Return one row for each design, condition and repeat in which the decision was requested. */
  #createReplyRows(rowIndex) {
    const cellsByTitle = new Map(); // each value is a sparse array, indexed by model
    for (const [modelIndex, designs] of this.table.replies.designsByModel.entries()) {
      for (const reply of designs.flatMap((design) => listReplies(design, rowIndex))) {
        // A design can request one decision several times under the same condition and repeat.
        let title = reply.title;
        while (cellsByTitle.get(title)?.[modelIndex]) title += " again";
        if (!cellsByTitle.has(title)) cellsByTitle.set(title, []);
        cellsByTitle.get(title)[modelIndex] = this.#createReplyCell(reply, rowIndex);
      }
    }
    return [...cellsByTitle].map(([title, cells]) => {
      const row = createElement("tr", "reply", createRowHeading(title));
      if (this.hasGoldColumn) row.append(this.#createGoldCell(rowIndex));
      for (const modelIndex of this.modelOrder) {
        row.append(cells[modelIndex] ?? createElement("td"));
      }
      return row;
    });
  }

  #createReplyCell({ design, replyIndex }, rowIndex) {
    const { strings } = this.table.replies;
    const cell = this.#createAnswerCell(design.answers[replyIndex], rowIndex);
    const latency = strings[design.latencies[replyIndex]];
    const cost = strings[design.costs[replyIndex]];
    cell.append(createElement("small", "", [latency, cost].filter(Boolean).join(", ")));
    if (replyIndex in design.failures) {
      cell.append(createElement("small", "failure-reason", strings[design.failures[replyIndex]]));
    }
    return cell;
  }
}

/** Return the requested replies of `design` to one decision, each with its row title. */
function listReplies(design, rowIndex) {
  const designRowIndex = design.rows.indexOf(rowIndex);
  if (designRowIndex < 0) return [];
  const replies = design.slots.map(([condition, repeat], slotIndex) => {
    const designPrefix = design.name === condition ? "" : `${design.name}: `;
    return {
      design,
      replyIndex: designRowIndex * design.slots.length + slotIndex,
      title: `${designPrefix}${condition}, reply ${repeat}`,
    };
  });
  return replies.filter(({ replyIndex }) => design.answers[replyIndex] !== NOT_REQUESTED);
}

