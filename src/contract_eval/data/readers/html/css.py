"""Resolution of the few CSS properties that affect the visible text of an HTML page."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import cssselect
from cssselect.parser import Class, Hash
from lxml import etree

HtmlElement = Any  # an `lxml.html` element; lxml has no type annotations
# Property name to value. A pseudo-element's properties are prefixed, as in `before:content`.
CssStyle = dict[str, str]

VIEWPORT_WIDTH = 1280  # in pixels: pages are read as on a laptop's screen

_COMMENTS_AND_STATEMENTS = re.compile(
    r"/\*.*?\*/|<!--|-->|@(?:charset|import|namespace|layer)(?:\"[^\"]*\"|'[^']*'|[^{};])*+;",
    re.DOTALL,
)
_TEXT_AND_BRACE = re.compile(r"([^{}]*+)([{}])")
# Longhands such as `text-decoration-line` and `font-family` are captured under their shorthands.
_DECLARATION = re.compile(
    r"(?<![\w-])(display|visibility|text-decoration|vertical-align|list-style|content|font"
    r"|counter-(?:reset|increment|set))(?:-line|-type|-family)?\s*:\s*"
    r"((?:\"[^\"]*\"|'[^']*'|[^;!])*)(!\s*important)?",
    re.IGNORECASE,
)
_PSEUDO_ELEMENT = re.compile(r"::?(before|after|marker)$")
_SELECTOR_SEPARATOR = re.compile(r",(?![^(]*\))")
_CLASS_OR_ID = re.compile(r"[.#]([\w-]+)")
_SELECTOR_ARGUMENTS = re.compile(r"\(.*\)|\[.*\]|[\w-]*\\\S*")  # and names with escapes
_MEDIA_WIDTH = re.compile(r"\(\s*(min-|max-)?width\s*([:<>])=?\s*(\d+\.?\d*)(px|r?em)\s*\)")
_PIXELS_PER_EM = 16
_INLINE_SPECIFICITY = (1000, 0, 0)


_Specificity = tuple[int, int, int]
_Declaration = tuple[str, str, bool]  # the name, the value, and whether it is `!important`


class _Selector(NamedTuple):
    xpath: etree.XPath  # relative to each element that has `anchor_name`, or else to the root
    anchor_name: str | None  # a class or an id of the leftmost compound selector
    prefix: str  # of the property names, for a pseudo-element
    specificity: _Specificity


class _Match(NamedTuple):
    elements: list[HtmlElement]
    declarations: list[_Declaration]
    prefix: str
    specificity: _Specificity


def compute_styles(page: HtmlElement, *, include_fonts: bool) -> dict[HtmlElement, CssStyle]:
    """Return the declared style of each styled element of `page`, without inheritance.

    Linked style sheets are not read.

    Args:
        page: The root element.
        include_fonts: Whether to resolve `font`, which most elements of a long page declare.
    """
    styles: dict[HtmlElement, CssStyle] = defaultdict(dict)
    priorities: dict[tuple[HtmlElement, str], tuple[bool, _Specificity]] = {}
    matches = _iter_matches(page, include_fonts=include_fonts)
    for elements, declarations, prefix, specificity in matches:
        for name, value, is_important in declarations:
            key = prefix + name
            priority = (is_important, specificity)
            for element in elements:
                if priority >= priorities.get((element, key), priority):
                    priorities[element, key] = priority
                    styles[element][key] = value
    return dict(styles)


def _iter_matches(page: HtmlElement, *, include_fonts: bool) -> Iterator[_Match]:
    """Yield each declaration block with the elements that it applies to, in source order."""
    style_sheet = "\n".join(
        style.text or "" for style in page.iter("style") if _is_media_match(style.get("media", ""))
    )
    elements_by_name = _index_classes_and_ids(page) if style_sheet else {}
    names = set(elements_by_name)
    for selector_list, block in _iter_rules(style_sheet):
        if not (declarations := _parse_declarations(block, include_fonts=include_fonts)):
            continue
        for selector in _SELECTOR_SEPARATOR.split(selector_list):
            # Most selectors of a site's style sheet name a class that the page does not use.
            required_names = _CLASS_OR_ID.findall(_SELECTOR_ARGUMENTS.sub("", selector))
            if names.issuperset(required_names) and (
                compiled := _compile_selector(selector.strip())
            ):
                xpath, anchor_name, prefix, specificity = compiled
                anchors = elements_by_name.get(anchor_name, []) if anchor_name else [page]
                elements = [element for anchor in anchors for element in xpath(anchor)]
                yield _Match(elements, declarations, prefix, specificity)
    for block, elements in _index_attribute(page, "style").items():
        declarations = _parse_declarations(block, include_fonts=include_fonts)
        yield _Match(elements, declarations, "", _INLINE_SPECIFICITY)


def _index_classes_and_ids(page: HtmlElement) -> dict[str, list[HtmlElement]]:
    """Return the elements of `page` that have each class or id."""
    elements_by_name = defaultdict[str, list[HtmlElement]](list)
    for attribute in ("class", "id"):
        for value, elements in _index_attribute(page, attribute).items():
            for name in value.split():
                elements_by_name[name] += elements
    return elements_by_name


def _index_attribute(page: HtmlElement, attribute: str) -> dict[str, list[HtmlElement]]:
    """Return the elements of `page` that have `attribute`, by its value."""
    elements_by_value = defaultdict(list)
    for element in page.xpath(f"/descendant::*[@{attribute}]"):
        elements_by_value[element.get(attribute)].append(element)
    return elements_by_value


def _iter_rules(style_sheet: str) -> Iterator[tuple[str, str]]:
    """Yield the selector list and the declaration block of each rule that applies on a screen."""
    preludes: list[str] = []  # of the open blocks
    for text, brace in _TEXT_AND_BRACE.findall(_COMMENTS_AND_STATEMENTS.sub("", style_sheet)):
        if brace == "{":
            preludes.append(text.strip())
        elif preludes:
            selector_list = preludes.pop()
            if all(map(_is_active_at_rule, preludes)):
                yield selector_list, text


@lru_cache(maxsize=256)
def _is_active_at_rule(prelude: str) -> bool:
    if prelude.lower().startswith("@media"):
        return _is_media_match(prelude[len("@media") :])
    return prelude.startswith("@layer")


def _is_media_match(query_list: str) -> bool:
    """Return whether a media query list matches the screen. A feature other than width does not."""

    def evaluate_width(match: re.Match[str]) -> str:
        prefix, operator, length, unit = match.groups()
        pixels = float(length) * (1 if unit == "px" else _PIXELS_PER_EM)
        is_minimum = prefix == "min-" or operator == ">"
        is_match = pixels <= VIEWPORT_WIDTH if is_minimum else pixels >= VIEWPORT_WIDTH
        return " " if is_match else " false "

    return any(
        set(_MEDIA_WIDTH.sub(evaluate_width, query).split()) <= {"only", "screen", "all", "and"}
        for query in query_list.lower().split(",")
    )


@lru_cache(maxsize=4096)
def _parse_declarations(block: str, *, include_fonts: bool) -> list[_Declaration]:
    """Return the name, value and importance of each relevant declaration in `block`."""
    declarations = []
    for raw_name, value, importance in _DECLARATION.findall(block):
        name = raw_name.lower()
        if include_fonts or name != "font":
            normalized_value = value if name == "content" else value.lower()
            declarations.append((name, normalized_value.strip(), bool(importance)))
    return declarations


@lru_cache(maxsize=4096)
def _compile_selector(selector: str) -> _Selector | None:
    """Return the compiled form of `selector`, or None if it is invalid."""
    pseudo_element = _PSEUDO_ELEMENT.search(selector)
    element_selector = selector[: pseudo_element.start()] if pseudo_element else selector
    try:
        [parsed_selector] = cssselect.parse(element_selector)
        if parsed_selector.pseudo_element:
            return None
        anchor_name = _find_anchor_name(parsed_selector.parsed_tree)
        axis = "self::" if anchor_name else "descendant-or-self::"
        expression = cssselect.HTMLTranslator().selector_to_xpath(parsed_selector, axis)
        xpath = etree.XPath(expression, regexp=False)
        xpath(etree.Element("p"))  # raises for a namespace prefix
    except cssselect.SelectorError, etree.XPathError, ValueError:  # a browser also ignores it
        return None
    prefix = f"{pseudo_element[1]}:" if pseudo_element else ""
    return _Selector(xpath, anchor_name, prefix, parsed_selector.specificity())


def _find_anchor_name(node: object) -> str | None:
    """Return a class or an id that the leftmost compound selector of a parse tree requires."""
    match node:
        case Class(class_name=name) | Hash(id=name) if name.split() == [name]:
            return name
    # The `selector` of a node is the part to its left.
    return _find_anchor_name(node.selector) if hasattr(node, "selector") else None
