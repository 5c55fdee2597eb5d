// Displays a contract with highlighted passages and search matches.
// A span is `{ start, end, kind }`, in UTF-16 code units. `kind` is its highlight's CSS class.

// The text is split into blocks, so the browser lays out only those in the viewport.
const MIN_BLOCK_LENGTH = 3000;

export class ContractViewer {
  #container;
  #text = "";
  #blocks = [];
  #highlightedBlocks = new Set();
  #passageSpans = [];
  #matchSpan = null;

  constructor(container) {
    this.#container = container;
  }

  /**
   * Display a contract, and scroll to its first passage.
   * @param {string} text Contract text.
   * @param {object[]} passages The spans to highlight, with offsets in code points.
   */
  showContract(text, passages) {
    if (text !== this.#text) this.#loadText(text);
    this.#passageSpans = convertToUtf16Spans(text, passages);
    this.#matchSpan = null;
    this.#container.scrollTop = 0;
    this.showPassage(0);
  }

  /** Scroll to the passage at `index`, if there is one. */
  showPassage(index) {
    this.#highlightAndScroll(this.#passageSpans[index]);
  }

  /** Highlight the search match `span` and scroll to it. Without `span`, clear the match. */
  showMatch(span) {
    this.#matchSpan = span;
    this.#highlightAndScroll(span);
  }

  /** Return the spans that match `query`, ignoring case, whitespace length and quote style. */
  findMatches(query) {
    const pattern = query
      .trim()
      .replace(/[.*+?^${}()|[\]\\]/g, "\\$&")
      .replace(/\s+/g, "\\s+")
      .replace(/['‘’]/g, "['‘’]")
      .replace(/["“”]/g, '["“”]');
    if (!pattern) return [];
    return Array.from(this.#text.matchAll(new RegExp(pattern, "gi")), (match) => ({
      start: match.index,
      end: match.index + match[0].length,
      kind: "search-match",
    }));
  }

  #loadText(text) {
    this.#text = text;
    this.#blocks = [];
    this.#highlightedBlocks.clear();
    let start = 0;
    while (start < text.length) {
      const newlineIndex = text.indexOf("\n", start + MIN_BLOCK_LENGTH);
      const end = newlineIndex === -1 ? text.length : newlineIndex + 1;
      const element = document.createElement("div");
      element.textContent = text.slice(start, end);
      this.#blocks.push({ start, end, element });
      start = end;
    }
    this.#container.replaceChildren(...this.#blocks.map((block) => block.element));
  }

  /** Redraw all highlights, and scroll `targetSpan` to a third of the way down the container. */
  #highlightAndScroll(targetSpan) {
    const spans = this.#matchSpan ? [this.#matchSpan, ...this.#passageSpans] : this.#passageSpans;
    const blocksToHighlight = this.#blocks.filter((block) =>
      spans.some((span) => hasOverlap(span, block)),
    );
    let targetMark = null;
    for (const block of new Set([...this.#highlightedBlocks, ...blocksToHighlight])) {
      targetMark = this.#renderBlock(block, spans, targetSpan) ?? targetMark;
    }
    this.#highlightedBlocks = new Set(blocksToHighlight);
    if (!targetMark) return;
    const { scrollX, scrollY } = window;
    targetMark.scrollIntoView();
    window.scrollTo(scrollX, scrollY); // on a phone, the question must stay in view
    const container = this.#container;
    const containerTop = container.getBoundingClientRect().top;
    const offsetTop = targetMark.getBoundingClientRect().top - containerTop;
    container.scrollTop += offsetTop - container.clientHeight / 3;
  }

  /** Render `block` with `spans` marked. Return the mark where `targetSpan` starts, or null. */
  #renderBlock(block, spans, targetSpan) {
    const innerBoundaries = spans
      .flatMap((span) => [span.start, span.end])
      .filter((offset) => offset > block.start && offset < block.end);
    const boundaries = [...new Set([block.start, ...innerBoundaries, block.end])];
    boundaries.sort((first, second) => first - second);
    let targetMark = null;
    const children = boundaries.slice(1).map((end, index) => {
      const start = boundaries[index];
      const segmentText = this.#text.slice(start, end);
      const coveringSpans = spans.filter((span) => hasOverlap(span, { start, end }));
      if (!coveringSpans.length) return segmentText;
      const mark = document.createElement("mark");
      mark.textContent = segmentText;
      mark.classList.add(...coveringSpans.map((span) => span.kind));
      if (start === targetSpan?.start) targetMark = mark;
      return mark;
    });
    block.element.replaceChildren(...children);
    return targetMark;
  }
}

/** Convert the offsets of `passages` in `text` from code points, which Python counts. */
function convertToUtf16Spans(text, passages) {
  const hasSurrogatePairs = /[\ud800-\udbff]/.test(text);
  const codePoints = hasSurrogatePairs ? Array.from(text) : null;
  const convertOffset = (offset) =>
    codePoints ? codePoints.slice(0, offset).join("").length : offset;
  return passages.map(({ start, end, kind }) => {
    return { start: convertOffset(start), end: convertOffset(end), kind };
  });
}

function hasOverlap(firstSpan, secondSpan) {
  return firstSpan.start < secondSpan.end && secondSpan.start < firstSpan.end;
}
