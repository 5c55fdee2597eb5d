"""Access to the XML parts of a Word file, and to their elements."""

import posixpath
import zipfile
from functools import cache, lru_cache
from typing import Any, NamedTuple
from urllib.parse import unquote

from lxml import etree

Element = Any  # an lxml element; lxml has no type annotations

_WORD_NAMESPACE = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
_RELATIONSHIPS_NAMESPACE = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"

W = f"{{{_WORD_NAMESPACE}}}"  # the `w:` prefix, as lxml writes it in tag and attribute names
RELATIONSHIP_ID_ATTRIBUTE = f"{{{_RELATIONSHIPS_NAMESPACE}}}id"
_EMBED_ATTRIBUTE = f"{{{_RELATIONSHIPS_NAMESPACE}}}embed"

# Strict Open XML has other namespaces, which are rewritten to the usual Transitional ones.
_STRICT_PREFIX = b"http://purl.oclc.org/ooxml/"
_TRANSITIONAL_BY_STRICT_NAMESPACE = {
    _STRICT_PREFIX + b"wordprocessingml/main": _WORD_NAMESPACE.encode(),
    _STRICT_PREFIX + b"officeDocument/relationships": _RELATIONSHIPS_NAMESPACE.encode(),
}
_NAMESPACE_SEARCH_BYTES = 4096  # from the start of a part, where namespaces are declared


def get_local_name(element: Element) -> str:
    """Return the tag of `element` without its namespace."""
    return _remove_namespace(element.tag)


@lru_cache(maxsize=1024)
def _remove_namespace(tag: object) -> str:
    return str(tag).rpartition("}")[2]


@cache
def _parse_path(path: str) -> list[str]:
    return [W + name for name in path.split("/")]


def find_child(parent: Element | None, path: str) -> Element | None:
    """Return the element at `path` below `parent`, such as `pPr/numPr`, or None.

    This is much faster than lxml's `find`.
    """
    element = parent
    for tag in _parse_path(path):
        if element is None:
            return None
        element = next(element.iterchildren(tag), None)
    return element


def get_value(parent: Element | None, path: str, implied_value: str | None = None) -> str | None:
    """Return the `w:val` attribute of the element at `path` below `parent`.

    The result is None if the element is absent, and `implied_value` if it lacks the attribute.
    """
    element = find_child(parent, path)
    return None if element is None else element.get(f"{W}val", implied_value)


def is_true(value: str | None) -> bool:
    """Return whether `value` is one of the spellings of true for an on/off property."""
    return value in ("1", "true", "on")


def is_enabled(parent: Element | None, path: str) -> bool:
    """Return whether the on/off property at `path` below `parent` is present and not set to off."""
    return is_true(get_value(parent, path, implied_value="1"))


def index_children(roots: list[Element], tag: str, id_attribute: str) -> dict[str | None, Element]:
    """Return the children of `roots` that have `tag`, keyed by the value of `id_attribute`."""
    return {
        element.get(W + id_attribute): element
        for root in roots
        for element in root.iterchildren(W + tag)
    }


class _Relationship(NamedTuple):
    part_type: str  # the last segment of the relationship's type URI, such as `header`
    part_name: str  # the target's path in the archive


class WordPackage:
    """A Word file's ZIP archive, whose parts are decompressed only when they are requested.

    Attributes:
        document: The root element of the main document part.
    """

    def __init__(self, archive: zipfile.ZipFile) -> None:
        """Parse the main document part of `archive`, which must remain open."""
        self._archive = archive
        self._member_by_lowercase_name = {name.lower(): name for name in archive.namelist()}
        self._parser = etree.XMLParser(resolve_entities=False, remove_blank_text=True)
        [main_part_name] = (
            relationship.part_name
            for relationship in self._read_relationships("").values()
            if relationship.part_type == "officeDocument"
        )
        self.document = self._parse_part(main_part_name)
        self._relationships = self._read_relationships(main_part_name)
        self._relationships_by_part = {main_part_name: self._relationships}

    def parse_parts(
        self, part_type: str, relationship_ids: set[str] | None = None
    ) -> list[Element]:
        """Return the root element of each part of one type that the main document refers to.

        Args:
            part_type: The relationship type, such as `header` or `styles`.
            relationship_ids: If not None, only these relationships are followed.
        """
        return [
            self._parse_part(relationship.part_name)
            for relationship_id, relationship in self._relationships.items()
            if relationship.part_type == part_type
            and (relationship_ids is None or relationship_id in relationship_ids)
        ]

    def read_target(self, element: Element) -> bytes | None:
        """Return the part that `element` refers to, or None if it is not in the archive."""
        part_name = element.getroottree().docinfo.URL
        if part_name not in self._relationships_by_part:
            self._relationships_by_part[part_name] = self._read_relationships(part_name)
        relationship_id = element.get(_EMBED_ATTRIBUTE) or element.get(RELATIONSHIP_ID_ATTRIBUTE)
        relationship = self._relationships_by_part[part_name].get(relationship_id)
        member = relationship and self._member_by_lowercase_name.get(relationship.part_name.lower())
        return self._archive.read(member) if member else None

    def _read_relationships(self, part_name: str) -> dict[str, _Relationship]:
        """Return the internal relationships of a part by id. The name "" is the package itself."""
        directory, file_name = posixpath.split(part_name)
        relationships_part_name = posixpath.join(directory, "_rels", f"{file_name}.rels")
        if relationships_part_name.lower() not in self._member_by_lowercase_name:
            return {}
        relationships = {}
        for element in self._parse_part(relationships_part_name):
            target = element.get("Target")
            if not target or element.get("TargetMode") == "External":
                continue
            target_path = posixpath.normpath(posixpath.join(directory, unquote(target)))
            relationships[element.get("Id")] = _Relationship(
                part_type=element.get("Type").rpartition("/")[2], part_name=target_path.lstrip("/")
            )
        return relationships

    def _parse_part(self, part_name: str) -> Element:
        content = self._archive.read(self._member_by_lowercase_name[part_name.lower()])
        if _STRICT_PREFIX in content[:_NAMESPACE_SEARCH_BYTES]:
            for strict_uri, transitional_uri in _TRANSITIONAL_BY_STRICT_NAMESPACE.items():
                content = content.replace(strict_uri, transitional_uri)
        return etree.fromstring(content, self._parser, base_url=part_name)
