"""XML as Gazebo's parser takes it, and values that can say which line they came from."""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Sequence

import numpy as np
from lxml import etree

from velodyne_eval.errors import InputError
from velodyne_eval.user_files import read_bytes

MAX_FILE_BYTES = 64 << 20
MAX_TAGS = 500_000
MAX_DEPTH = 64
MAX_NUMBER = 1e6
_LONGEST_QUOTE = 60

# A name, an equals sign, and a value that Gazebo takes with or without quotes.
_ATTRIBUTE = r"""([\w:.-]+)(\s*=\s*)("[^"]*"|'[^']*'|[^\s"'<>/]+(?![^\s/>]))"""
# What follows the `<` of a tag that needs no mending.
_SOUND_TAG = r"""/?\w+(?:\s+(?!xmlns)\w+=(?:"[^"<]*"|'[^'<]*'))*\s*/?>"""
# CDATA, which is left alone; a comment; a declaration or an instruction; or a tag that is not sound.
_MARKUP = re.compile(
    r"<(?:!\[CDATA\[.*?(?:\]\]>|\Z)"
    r"|(?P<comment>!--.*?(?:-->|\Z))"
    r"|(?P<aside>[!?][^>]*>?)"
    rf"|(?!{_SOUND_TAG})(?P<tag>/?[\w:.-]+)(?![\w:.-])(?P<attributes>(?:\s*{_ATTRIBUTE})*))",
    re.DOTALL,
)
# An ampersand that begins no escape, or a control character.
_STRAY = re.compile(r"&(?!(?:amp|lt|gt|quot|apos|#\d+|#x[0-9a-fA-F]+);)|[\x01-\x08\x0b\x0c\x0e-\x1f]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)


class Unreadable(InputError):
    """A fault that spoils only the part of the world in which it lies."""


class Node(NamedTuple):
    """An element. Where it has several children of one name, the first counts, as in Gazebo."""

    element: etree._Element
    path: Path

    @property
    def tag(self) -> str:
        return str(self.element.tag)

    @property
    def name(self) -> str:
        """The `name` attribute, or what Gazebo calls an element without one."""
        return self.get("name") or "__default__"

    @property
    def place(self) -> str:
        """The file and line, for a message."""
        return f"{self.path}, line {self.element.sourceline}"

    def get(self, attribute: str) -> str:
        """Return an attribute's value, which is empty if it is absent."""
        return str(self.element.get(attribute, "")).strip()

    def children(self, *tags: str) -> list[Node]:
        """List the children with one of these tags or, if none is given, with any."""
        return [Node(child, self.path) for child in self.element.iterchildren(*(tags or ["*"]))]

    def find(self, route: str) -> Node | None:
        """Return the first element at a route such as `box/size`. The route `.` is this element."""
        if route == ".":
            return self
        # lxml takes several times as long to follow a route as to find a child.
        element = next(self.element.iterchildren(route), None) if route.isidentifier() else self.element.find(route)
        return None if element is None else Node(element, self.path)

    def attribute_of(self, route: str, attribute: str) -> str:
        """Return an attribute of the element at a route, which is empty if either is absent."""
        node = self.find(route)
        return "" if node is None else node.get(attribute)

    def children_of(self, route: str, *tags: str) -> list[Node]:
        """List the children of the element at a route, of which there are none if it is absent."""
        node = self.find(route)
        return [] if node is None else node.children(*tags)

    def text(self, route: str = ".") -> str:
        """Return the text at a route, which is empty if the element is absent."""
        node = self.find(route)
        return "" if node is None else str(node.element.text or "").strip()

    def flag(self, route: str, default: bool = False) -> bool:
        """Read the text at a route as true or false."""
        node = self.find(route)
        if node is None or not node.text():
            return default
        word = node.text().lower()
        if word not in ("true", "false", "1", "0"):
            raise node.fault(f"<{node.tag}> is {quoted(node.text())}, expected true or false")
        return word in ("true", "1")

    def numbers(self, route: str, default: Sequence[float]) -> np.ndarray:
        """Read as many numbers at a route as `default` has. Gazebo passes over any more."""
        node = self.find(route)
        words = [] if node is None else node.text().split()[: len(default)]
        if node is None or not words:
            return np.array(default, dtype=np.float64)
        if len(words) < len(default) or not all(map(_is_number, words)):
            raise node.fault(
                f"<{node.tag}> is {quoted(node.text())}, expected {len(default)} of the form -1.5 or 2e-3, "
                f"with spaces between and none beyond {MAX_NUMBER:,.0f}"
            )
        return np.array([float(word) for word in words])

    def number(self, route: str, default: float) -> float:
        """Read one number at a route."""
        return float(self.numbers(route, [default])[0])

    def fault(self, cause: str) -> Unreadable:
        """Make the error for a fault in this element, with its file and line."""
        return Unreadable(f"{cause} ({self.place})")


def quoted(text: str) -> str:
    """Return the beginning of a file's text, in quotes, for a message."""
    return repr(text[:_LONGEST_QUOTE])


def _is_number(word: str) -> bool:
    return _NUMBER.fullmatch(word) is not None and abs(float(word)) <= MAX_NUMBER


def read_xml(path: Path) -> Node:
    """Read a file and return its root element. No entity is expanded, and nothing but this file is read."""
    text = read_bytes(path, MAX_FILE_BYTES).decode("utf-8-sig", "backslashreplace")
    if "\0" in text:
        raise InputError(f"{path}, line 1: this is UTF-16 or binary, which Gazebo does not read. Save it as UTF-8.")
    if text.count("<") > MAX_TAGS:
        raise InputError(f"{path} has more than {MAX_TAGS:,} tags.")
    text = re.sub("\r\n?", "\n", text)
    text = _STRAY.sub("", text)
    text = _MARKUP.sub(lambda match: _strict(match, path), text)
    root = _parse(text, path)
    too_deep = root.xpath("/*" * (MAX_DEPTH + 1))
    if too_deep:
        raise InputError(f"{Node(too_deep[0], path).place}: nested more than {MAX_DEPTH} deep.")
    return Node(root, path)


def _parse(text: str, path: Path) -> etree._Element:
    options = {"resolve_entities": False, "no_network": True, "huge_tree": True}
    with suppress(etree.XMLSyntaxError):
        return etree.fromstring(text.encode(), etree.XMLParser(**options))
    parser = etree.XMLPullParser(("end",), **options)  # It is slower, but shows how far it came.
    try:
        parser.feed(text.encode())
        return parser.close()
    except etree.XMLSyntaxError as error:
        ended = [element for _, element in parser.read_events()]
        root_has_ended = bool(ended) and ended[-1].getparent() is None
        if error.code == etree.ErrorTypes.ERR_DOCUMENT_END and root_has_ended:
            return ended[-1]  # Whatever follows the root is no concern of Gazebo's.
        cause = re.sub(r", line \d+, column \d+$", "", error.msg)
        raise InputError(f"{path}, line {max(error.lineno, 1)}: broken XML: {cause}.") from error


def _strict(match: re.Match[str], path: Path) -> str:
    """Rewrite markup on the same lines, without what Gazebo forgives and XML forbids. Namespaces mean nothing."""
    if match["tag"]:
        attributes = re.sub(_ATTRIBUTE, _strict_attribute, match["attributes"])
        return "<" + match["tag"].replace(":", "_") + attributes
    if not (match["comment"] or match["aside"]):
        return match[0]
    if match["aside"] and "<!ENTITY" in match[0]:
        line = match.string.count("\n", 0, match.start()) + 1
        raise InputError(f"{path}, line {line}: XML entities are not read, here or by Gazebo. Write out their text.")
    # A comment stays a comment, because Gazebo reads no value past one.
    return "<!--" + "\n" * match[0].count("\n") + "-->"


def _strict_attribute(match: re.Match[str]) -> str:
    name, equals, value = match.groups()
    name = name.replace(":", "_").replace("xmlns", "_xmlns")
    value = value.replace("<", "&lt;")
    if not value.startswith(("'", '"')):
        value = f'"{value}"'
    return f" {name}{equals}{value}"
