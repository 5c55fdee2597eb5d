"""Compare the text that is read from a directory's contracts with that of independent tools.

The references are pdftotext for PDF, Chromium for HTML, and LibreOffice for Word and RTF. Chromium
runs no scripts, and every request is blocked. A scanned page has no reference text.

Texts are compared as sequences of five words. A passage is lost if it has at least eight words
of the reference in a row that are in no shared sequence, and added in the opposite case. The order
score is the share of the unique shared sequences that are in the same order in both texts.
"""

import argparse
import bisect
import hashlib
import re
import shutil
import subprocess
import tempfile
import time
import unicodedata
from collections import Counter, defaultdict
from contextlib import ExitStack
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from contract_eval.data.name_matching import CONTRACT_SUFFIXES
from contract_eval.data.sources.documents import read_document
from contract_eval.errors import InputError

SHINGLE_WORDS = 5
MIN_PASSAGE_WORDS = 8
MAX_MARKER_WORDS = 3  # Chromium's text omits list numbers, such as 4.2.1
MIN_ORDER_SCORE = 0.98  # a file with a lower score is listed
PAGE_URL = "http://127.0.0.1/page.html"  # answered inside the browser, without a connection
# `noscript` is not displayed where scripts run, and struck text is not part of a contract.
GET_VISIBLE_TEXT = """() => {
    document.querySelectorAll("script, noscript, del, s, strike, option:not(:checked)")
        .forEach(element => element.remove());
    return document.body?.innerText ?? "";
}"""


class Comparison(NamedTuple):
    """The differences between one text and a reference of `word_count` words."""

    word_count: int
    lost_passages: list[str]
    added_passages: list[str]
    order_score: float


class ReferenceExtractor:
    """Extracts reference texts, and caches them by the content of the file."""

    def __init__(self, cache_directory, exit_stack):
        """Create an extractor whose browser is closed by `exit_stack`."""
        self._cache_directory = cache_directory
        self._exit_stack = exit_stack

    def extract_text(self, path):
        """Return the reference text of the file at `path`."""
        cache_path = self._cache_directory / hashlib.sha256(path.read_bytes()).hexdigest()
        if not cache_path.exists():
            match path.suffix.lower():
                case ".pdf":
                    text = run_command("pdftotext", "-raw", path, "-")
                case ".html" | ".htm":
                    text = self._render_html(path)
                case ".docx" | ".rtf":
                    text = self._convert_with_libreoffice(path)
                case _:
                    text = path.read_text(errors="replace")
            cache_path.write_text(text, errors="replace")
        return cache_path.read_text()

    @cached_property
    def _page(self):
        from playwright.sync_api import sync_playwright

        playwright = self._exit_stack.enter_context(sync_playwright())
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--host-resolver-rules=MAP * ~NOTFOUND"]
        )
        return browser.new_context(java_script_enabled=False, offline=True).new_page()

    def _render_html(self, path):
        content = path.read_bytes()
        # Chromium detects UTF-8 only in a local file. Other encodings are left to it.
        is_utf8 = content.decode(errors="replace").encode() == content
        content_type = "text/html; charset=utf-8" if is_utf8 else "text/html"
        content = re.sub(rb"(?i)http-equiv=.?refresh", b"", content)

        def handle_request(route):
            if route.request.url == PAGE_URL:
                route.fulfill(body=content, content_type=content_type)
            else:
                route.abort()

        with self._page.route("**/*", handle_request):
            self._page.goto(PAGE_URL, timeout=120_000)
            return self._page.evaluate(GET_VISIBLE_TEXT)

    def _convert_with_libreoffice(self, path):
        profile_option = f"-env:UserInstallation={(self._cache_directory / 'profile').as_uri()}"
        with tempfile.TemporaryDirectory() as directory:
            options = ["--convert-to", "txt:Text (encoded):UTF8", "--outdir", directory]
            run_command("soffice", profile_option, "--headless", *options, path)
            return "".join(output.read_text() for output in Path(directory).iterdir())


def run_command(*arguments):
    """Run a program, and return its standard output."""
    result = subprocess.run(arguments, capture_output=True, check=False, timeout=300)
    return result.stdout.decode(errors="replace")


def split_words(text):
    """Return the words of `text`, without case or punctuation."""
    return re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", text).casefold())


def list_shingles(words):
    """Return every sequence of `SHINGLE_WORDS` consecutive `words`."""
    return list(zip(*(words[offset:] for offset in range(SHINGLE_WORDS)), strict=False))


def find_missing_passages(words, other_words):
    """Return the passages of `words` that are not in `other_words`, however those are spaced."""
    other_shingles = set(list_shingles(other_words))
    is_shared = [False] * len(words)
    for index, shingle in enumerate(list_shingles(words)):
        if shingle in other_shingles:
            is_shared[index : index + SHINGLE_WORDS] = [True] * SHINGLE_WORDS
    other_letters = "".join(other_words)
    passages = []
    for shared, pairs in groupby(zip(is_shared, words, strict=True), key=lambda pair: pair[0]):
        passage = [word for _, word in pairs]
        if shared or len(passage) < MIN_PASSAGE_WORDS or "".join(passage) in other_letters:
            continue
        if not has_subsequence(other_words, passage):
            passages.append(" ".join(passage))
    return passages


def has_subsequence(words, passage):
    """Return whether `words` has `passage`, with no more than a list marker between its words."""
    ends = {index + 1 for index, word in enumerate(words) if word == passage[0]}
    for word in passage[1:]:
        ends = {
            index + 1
            for end in ends
            for index in range(end, min(end + MAX_MARKER_WORDS + 1, len(words)))
            if words[index] == word
        }
    return bool(ends)


def compute_order_score(words, reference_words):
    """Return the relative length of the longest increasing subsequence of shared shingles."""

    def index_unique_shingles(sequence):
        shingles = list_shingles(sequence)
        counts = Counter(shingles)
        return {shingle: index for index, shingle in enumerate(shingles) if counts[shingle] == 1}

    index_by_shingle = index_unique_shingles(words)
    indexes = [
        index_by_shingle[shingle]
        for shingle in index_unique_shingles(reference_words)
        if shingle in index_by_shingle
    ]
    tails = []
    for index in indexes:
        length = bisect.bisect(tails, index)
        tails[length : length + 1] = [index]
    return len(tails) / len(indexes) if indexes else 1.0


def compare_texts(text, reference_text):
    """Compare `text` with `reference_text`."""
    words = split_words(text.replace("[image]", ""))
    reference_words = split_words(reference_text)
    return Comparison(
        word_count=len(reference_words),
        lost_passages=find_missing_passages(reference_words, words),
        added_passages=find_missing_passages(words, reference_words),
        order_score=compute_order_score(words, reference_words),
    )


def print_differences(name, comparison, *, show_added):
    """Print the differences of the file `name`, one per line."""
    if comparison.order_score < MIN_ORDER_SCORE:
        print(f"order    {name}: {comparison.order_score:.1%}")
    for passage in comparison.lost_passages:
        print(f"lost     {name}: {len(passage.split())} words: {passage[:200]}")
    for passage in comparison.added_passages if show_added else ():
        print(f"added    {name}: {len(passage.split())} words: {passage[:200]}")


def print_summary(collection, comparisons, cpu_seconds):
    """Print one line. `comparisons` has None for each file that was refused."""
    read = [comparison for comparison in comparisons if comparison]
    word_count = sum(comparison.word_count for comparison in read)
    lost_passages = [passage for comparison in read for passage in comparison.lost_passages]
    lost_word_count = sum(len(passage.split()) for passage in lost_passages)
    order_score = sum(comparison.order_score for comparison in read) / max(len(read), 1)
    print(
        f"{collection}: {len(read)} of {len(comparisons)} read in {cpu_seconds:.1f} s of CPU; "
        f"{len(lost_passages)} lost passages, {lost_word_count:,} of {word_count:,} words; "
        f"mean order score {order_score:.2%}"
    )


def main():
    """Compare every contract file in the directory, and summarize each subdirectory."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="searched recursively")
    parser.add_argument("--cache", type=Path, help="a directory that keeps the reference texts")
    parser.add_argument("--added", action="store_true", help="also list the added passages")
    args = parser.parse_args()
    comparisons = defaultdict(list)
    cpu_seconds = Counter()
    with ExitStack() as exit_stack:
        cache_directory = args.cache or Path(
            exit_stack.enter_context(tempfile.TemporaryDirectory())
        )
        cache_directory.mkdir(parents=True, exist_ok=True)
        extractor = ReferenceExtractor(cache_directory.absolute(), exit_stack)
        for path in sorted(args.directory.rglob("*")):
            if path.suffix.lower() not in CONTRACT_SUFFIXES:
                continue
            collection = path.parent.name
            started = time.process_time()
            try:
                text = read_document(path)
            except InputError as error:
                print(f"refused  {error}")
                comparisons[collection].append(None)
                continue
            finally:
                cpu_seconds[collection] += time.process_time() - started
            comparison = compare_texts(text, extractor.extract_text(path))
            print_differences(path.name, comparison, show_added=args.added)
            comparisons[collection].append(comparison)
    for collection, collection_comparisons in comparisons.items():
        print_summary(collection, collection_comparisons, cpu_seconds[collection])


if __name__ == "__main__":
    main()
