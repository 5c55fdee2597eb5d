"""The tree of an RTF file's brace-delimited groups."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

_BRACE = re.compile(r"\\[\\{}]|[{}]")
_BINARY_DATA = re.compile(rb"\\\\|\\bin(\d{1,10}) ?")
_HIGH_BYTE = re.compile(rb"[\x80-\xff]")
_LEADING_CONTROL_WORD = re.compile(r"\s*(\\\*\s*)?\\([a-zA-Z]+)")


@dataclass(slots=True)
class Group:
    """A group of `source`, whose content is `source[start:end]`, without its braces."""

    source: str
    start: int
    end: int
    children: list[Group] = field(default_factory=list)

    @property
    def content(self) -> str:
        """The source inside the braces."""
        return self.source[self.start : self.end]

    def get_destination(self) -> tuple[str, bool]:
        r"""Return the first control word, or "", and whether `\*` marks it as optional."""
        match = _LEADING_CONTROL_WORD.match(self.source, self.start, self.end)
        return (match[2], bool(match[1])) if match else ("", False)

    def iter_parts(self) -> Iterator[str | Group]:
        """Yield the child groups and the source between them, in order."""
        offset = self.start
        for child in self.children:
            yield self.source[offset : child.start - 1]
            yield child
            offset = child.end + 1
        yield self.source[offset : self.end]

    def find_groups(self, *destinations: str) -> Iterator[Group]:
        """Yield the outermost descendants that start with one of `destinations`."""
        for child in self.children:
            if child.get_destination()[0] in destinations:
                yield child
            else:
                yield from child.find_groups(*destinations)

    def get_parameter(self, control_word: str, default: int) -> int:
        """Return the number after the first `control_word` in this group or a descendant."""
        match = re.compile(rf"\\{control_word}(-?\d+)").search(self.source, self.start, self.end)
        return int(match[1]) if match else default


def parse_document(content: bytes) -> Group:
    """Return the outermost group of an RTF file. What follows it, such as a NUL, is ignored.

    Raises:
        ValueError: `content` is not RTF, or is truncated.
    """
    source = _decode_source(content).strip()
    if not source.startswith(r"{\rtf"):
        raise ValueError("the RTF signature is missing")
    document = Group(source, 1, len(source))
    open_groups = [document]
    for match in _BRACE.finditer(source, 1):
        if match[0] == "{":
            group = Group(source, match.end(), len(source))
            open_groups[-1].children.append(group)
            open_groups.append(group)
        elif match[0] == "}":
            open_groups.pop().end = match.start()
            if not open_groups:
                return document
    if not source.endswith("}"):  # some programs write too few closing braces
        raise ValueError("the RTF source is truncated")
    return document


def _decode_source(content: bytes) -> str:
    r"""Convert `\bin` data to hexadecimal, and bytes that are not UTF-8 to `\'hh` escapes."""
    parts = []
    offset = 0
    while b"\\bin" in content and (match := _BINARY_DATA.search(content, offset)):
        data_end = match.end() + int(match[1] or 0)
        data = b" " + content[match.end() : data_end].hex().encode() if match[1] else match[0]
        parts += [content[offset : match.start()], data]
        offset = data_end
    content = b"".join([*parts, content[offset:]]).replace(b"\0", b"")
    try:
        source = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        source = _HIGH_BYTE.sub(lambda match: rb"\'%02x" % match[0][0], content).decode()
    return source.replace("\r\n", "\n").replace("\r", "\n")
