"""Text that a browser generates: list numbers, and CSS `content` with its counters."""

import re
import sys
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from lxml import etree

from contract_eval.data.readers.html.css import CssStyle, HtmlElement
from contract_eval.data.readers.number_formats import NUMBER_FORMAT_BY_SYMBOL, format_list_number

_NUMBER_FORMAT_BY_STYLE = {
    "none": "none",
    "decimal": "decimal",
    "decimal-leading-zero": "decimalZero",
    "lower-alpha": "lowerLetter",
    "lower-latin": "lowerLetter",
    "upper-alpha": "upperLetter",
    "upper-latin": "upperLetter",
    "lower-roman": "lowerRoman",
    "upper-roman": "upperRoman",
}
_STRING = r"\"[^\"]*\"|'[^']*'"
_CONTENT_ITEM = re.compile(rf"({_STRING})|([\w-]+)\(((?:{_STRING}|[^)])*)\)")
_ARGUMENT = re.compile(rf"{_STRING}|[\w-]+")
_HEX_ESCAPE = re.compile(r"\\([0-9a-fA-F]{1,6}) ?")
_INVALID_IN_XML = re.compile("[\0-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]")
_COUNTER_CHANGE = re.compile(r"([a-z_][\w-]*)(?:\s+([+-]?\d{1,9}))?")
_INTEGER = re.compile(r"\s*([+-]?\d{1,9})")
_LIST_ITEM_COUNTER = "list-item"

_Styles = Mapping[HtmlElement, CssStyle]


def insert_generated_text(page: HtmlElement, styles: _Styles) -> None:
    """Write list numbers and pseudo-element content into `page`, which has no hidden elements."""
    item_numbers: dict[HtmlElement, int] = {}
    for list_element in page.iter("ol", "ul"):
        item_numbers |= _number_items(list_element)
    contents = [
        value for style in styles.values() for name, value in style.items() if ":content" in name
    ]
    generator = _ContentGenerator(styles, item_numbers)
    if any("counter" in content for content in contents):
        for event, element in etree.iterwalk(page, events=("start", "end")):
            if event == "start":
                generator.enter_element(element)
            else:
                generator.exit_element(element)
    elif contents:
        for element in styles:
            generator.enter_element(element)
            generator.exit_element(element)
    for item, number in item_numbers.items():
        _insert_marker(item, number, styles)


def _number_items(list_element: HtmlElement) -> dict[HtmlElement, int]:
    """Return the number of each item of a list, including items inside a wrapper element."""
    items = [
        item
        for item in list_element.iter("li")
        if next(item.iterancestors("ol", "ul")) is list_element
    ]
    step = -1 if "reversed" in list_element.attrib else 1
    number = _parse_integer(list_element.get("start"), default=len(items) if step < 0 else 1)
    numbers = {}
    for item in items:
        numbers[item] = _parse_integer(item.get("value"), default=number)
        number = numbers[item] + step
    return numbers


def _parse_integer(attribute: str | None, default: int) -> int:
    match = _INTEGER.match(attribute or "")
    return int(match[1]) if match else default


def _insert_marker(item: HtmlElement, number: int, styles: _Styles) -> None:
    """Write the number of `item`. Inscriptis writes bullets, and decimal numbers from `value`."""
    list_element = next(item.iterancestors("ol", "ul"))
    number_format = _get_number_format(item, styles) or _get_number_format(list_element, styles)
    is_ordered = list_element.tag == "ol"
    if "marker:content" in styles.get(item, ()):
        item.tag = "div"
    elif is_ordered and number_format in (None, "decimal"):
        item.set("value", str(number))
    elif number_format == "none":
        if is_ordered:
            item.tag = "div"
    elif number_format:
        item.tag = "div"
        item.text = f"{format_list_number(number, number_format)}. {item.text or ''}"


def _get_number_format(element: HtmlElement, styles: _Styles) -> str | None:
    keywords = styles.get(element, {}).get("list-style", "").split()
    # In the shorthand `decimal outside none`, `none` is the marker image.
    for keyword in sorted(keywords, key=lambda keyword: keyword == "none"):
        if keyword in _NUMBER_FORMAT_BY_STYLE:
            return _NUMBER_FORMAT_BY_STYLE[keyword]
    return NUMBER_FORMAT_BY_SYMBOL.get(element.get("type"))


@dataclass
class _Counter:
    scope: HtmlElement  # the element at whose end the counter is discarded
    value: int


class _ContentGenerator:
    """Evaluates `content` with the counters of CSS Lists Level 3, given elements in tree order."""

    def __init__(self, styles: _Styles, item_numbers: Mapping[HtmlElement, int]) -> None:
        self._styles = styles
        self._item_numbers = item_numbers
        self._counters: dict[str, list[_Counter]] = defaultdict(list)  # outermost first

    def enter_element(self, element: HtmlElement) -> None:
        """Update the counters, and insert the content that precedes the text of `element`."""
        if element.tag in ("ol", "ul"):
            self._counters[_LIST_ITEM_COUNTER].append(_Counter(element, 0))
        elif element in self._item_numbers:
            self._get_counter(_LIST_ITEM_COUNTER, element).value = self._item_numbers[element]
        if style := self._styles.get(element):
            self._update_counters(style, "", scope=element.getparent())
            marker = self._generate_content(element, style, "marker:")
            prefix = self._generate_content(element, style, "before:")
            # Margins, which are not evaluated, separate a number from its clause.
            if "counter" in style.get("before:content", ""):
                prefix += " "
            if marker:
                prefix = f"{marker} {prefix}"
            if prefix:
                element.text = prefix + (element.text or "")

    def exit_element(self, element: HtmlElement) -> None:
        """Insert the content that follows `element`, and discard the counters of its children."""
        if suffix := self._generate_content(element, self._styles.get(element, {}), "after:"):
            element.tail = suffix + (element.tail or "")
        for stack in self._counters.values():
            while stack and stack[-1].scope is element:
                stack.pop()

    def _generate_content(self, element: HtmlElement, style: CssStyle, prefix: str) -> str:
        content = style.get(f"{prefix}content")
        if content is None or style.get(f"{prefix}display") == "none":
            return ""
        self._update_counters(style, prefix, scope=element)
        if style.get(f"{prefix}visibility") == "hidden":
            return ""
        parts = []
        for literal, function, argument_list in _CONTENT_ITEM.findall(content):
            arguments = _ARGUMENT.findall(argument_list)
            if literal:
                parts.append(_decode_string(literal))
            elif function == "attr" and arguments:
                parts.append(element.get(arguments[0], ""))
            elif function in ("counter", "counters") and arguments:
                parts.append(self._format_counter(function, arguments))
        return "".join(parts)

    def _format_counter(self, function: str, arguments: list[str]) -> str:
        """Evaluate `counter(name, style)` or `counters(name, separator, style)`."""
        name, *options = arguments
        values = [counter.value for counter in self._counters[name.lower()]] or [0]
        number_format = _NUMBER_FORMAT_BY_STYLE.get(options[-1] if options else "", "decimal")
        if function == "counter" or not options:
            return format_list_number(values[-1], number_format)
        separator = _decode_string(options[0])
        return separator.join(format_list_number(value, number_format) for value in values)

    def _update_counters(self, style: CssStyle, prefix: str, scope: HtmlElement) -> None:
        for name, value in _COUNTER_CHANGE.findall(style.get(f"{prefix}counter-reset", "")):
            stack = self._counters[name]
            if stack and stack[-1].scope is scope:  # a sibling's counter is replaced, not nested
                stack.pop()
            if name != _LIST_ITEM_COUNTER:
                stack.append(_Counter(scope, int(value or 0)))
        for name, value in _COUNTER_CHANGE.findall(style.get(f"{prefix}counter-increment", "")):
            if name != _LIST_ITEM_COUNTER:
                self._get_counter(name, scope).value += int(value or 1)
        for name, value in _COUNTER_CHANGE.findall(style.get(f"{prefix}counter-set", "")):
            self._get_counter(name, scope).value = int(value or 0)

    def _get_counter(self, name: str, scope: HtmlElement) -> _Counter:
        """Return the innermost counter `name`, creating it in `scope` if there is none."""
        if not self._counters[name]:
            self._counters[name].append(_Counter(scope, 0))
        return self._counters[name][-1]


def _decode_string(literal: str) -> str:
    def decode_escape(match: re.Match[str]) -> str:
        code_point = int(match[1], 16)
        character = chr(min(code_point, sys.maxunicode))
        # lxml rejects control characters and surrogates.
        return " " if _INVALID_IN_XML.match(character) else character

    return _HEX_ESCAPE.sub(decode_escape, literal[1:-1])
