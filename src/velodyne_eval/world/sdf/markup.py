"""XML as Gazebo's parser takes it, and values that can say which line they came from."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Sequence

import numpy as np
from lxml import etree

from velodyne_eval.errors import InputError
from velodyne_eval.user_files import read_bytes

MAX_FILE_BYTES = 64 << 20
MAX_TAGS = 500_000
MAX_DEPTH = 64
MAX_NUMBER = 1e6

_ATTRIBUTE = r"""([\w:.-]+)(\s*=\s*)("[^"]*"|'[^']*'|[^\s"'<>/]+(?![^\s/>]))"""
_SOUND_TAG = r"""</?\w+(?:\s+(?!xmlns)\w+=(?:"[^"<]*"|'[^'<]*'))*\s*/?>"""
_MARKUP = re.compile(
    r"<!\[CDATA\[.*?(?:\]\]>|\Z)"
    r"|(?P<comment><!--.*?(?:-->|\Z))"
    r"|(?P<aside><[!?][^>]*>?)"
    rf"|(?=<)(?!{_SOUND_TAG})(?P<tag></?[\w:.-]+)(?![\w:.-])(?P<attributes>(?:\s*{_ATTRIBUTE})*)",
    re.DOTALL,
)
_STRAY = re.compile(r"&(?!(?:amp|lt|gt|quot|apos|#\d+|#x[0-9a-fA-F]+);)|[\x01-\x08\x0b\x0c\x0e-\x1f]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)


class Unreadable(InputError):
    """A fault that spoils only the part of the world in which it lies."""


@dataclass(frozen=True)
class Node:
    """An element. Where it has several children of one name, the first counts, as in Gazebo."""

    element: Any
    path: Path

    @property
    def tag(self) -> str:
        return str(self.element.tag)

    @property
    def name(self) -> str:
        return self.get("name") or "__default__"

    @property
    def place(self) -> str:
        return f"{self.path}, line {self.element.sourceline}"

    def get(self, attribute: str) -> str:
        return str(self.element.get(attribute, "")).strip()

    def children(self, *tags: str) -> list[Node]:
        return [Node(child, self.path) for child in self.element.iterchildren(*tags or ["*"])]

    def find(self, route: str) -> Node | None:
        found = self.element.find(route)
        return None if found is None else Node(found, self.path)

    def text(self, route: str = ".") -> str:
        return str(self.element.findtext(route, "")).strip()

    def flag(self, route: str, default: bool = False) -> bool:
        found = self.find(route)
        if found is None or not found.text():
            return default
        if found.text().lower() not in ("true", "false", "1", "0"):
            raise found.fault(f"<{found.tag}> is {found.text()[:60]!r}, expected true or false")
        return found.text().lower() in ("true", "1")

    def numbers(self, route: str, default: Sequence[float]) -> np.ndarray:
        """As many numbers as `default` has. Gazebo passes over any more."""
        found = self.find(route)
        if found is None or not found.text():
            return np.array(default, dtype=np.float64)
        words = found.text().split()[: len(default)]
        if len(words) < len(default) or not all(_NUMBER.fullmatch(w) and abs(float(w)) <= MAX_NUMBER for w in words):
            raise found.fault(
                f"<{found.tag}> is {found.text()[:60]!r}, expected {len(default)} of the form -1.5 or 2e-3, "
                f"with spaces between and none beyond {MAX_NUMBER:,.0f}"
            )
        return np.array([float(word) for word in words])

    def number(self, route: str, default: float) -> float:
        return float(self.numbers(route, [default])[0])

    def fault(self, cause: str) -> Unreadable:
        return Unreadable(f"{cause} ({self.place})")


def read_xml(path: Path) -> Node:
    """The root element. No entity is expanded, and nothing but this file is read."""
    text = read_bytes(path, MAX_FILE_BYTES).decode("utf-8-sig", "backslashreplace")
    if "\0" in text:
        raise InputError(f"{path}, line 1: this is UTF-16 or binary, which Gazebo does not read. Save it as UTF-8.")
    if text.count("<") > MAX_TAGS:
        raise InputError(f"{path} has more than {MAX_TAGS:,} tags.")
    strict = _MARKUP.sub(lambda match: _strict(match, path), _STRAY.sub("", re.sub("\r\n?", "\n", text)))
    parser = etree.XMLPullParser(("end",), resolve_entities=False, no_network=True, huge_tree=True)
    try:
        parser.feed(strict.encode())
        root = parser.close()
    except etree.XMLSyntaxError as error:
        ended = [element for _, element in parser.read_events()]
        # Whatever follows the root is no concern of Gazebo's.
        if error.code != etree.ErrorTypes.ERR_DOCUMENT_END or not ended or ended[-1].getparent() is not None:
            cause = re.sub(r", line \d+, column \d+$", "", error.msg)
            raise InputError(f"{path}, line {max(error.lineno, 1)}: broken XML: {cause}.") from error
        root = ended[-1]
    too_deep = root.xpath("/*" * (MAX_DEPTH + 1))
    if too_deep:
        raise InputError(f"{Node(too_deep[0], path).place}: nested more than {MAX_DEPTH} deep.")
    return Node(root, path)


def _strict(match: re.Match[str], path: Path) -> str:
    """The same markup on the same lines, without what Gazebo forgives and XML forbids. Namespaces mean nothing."""
    if match["tag"]:
        attributes = match["attributes"] and re.sub(_ATTRIBUTE, _strict_attribute, match["attributes"])
        return match["tag"].replace(":", "_") + attributes
    if not (match["comment"] or match["aside"]):
        return match[0]
    if match["aside"] and "<!ENTITY" in match[0]:
        line = match.string.count("\n", 0, match.start()) + 1
        raise InputError(f"{path}, line {line}: XML entities are not read, here or by Gazebo. Write out their text.")
    # A comment stays a comment, because Gazebo reads no value past one.
    return "<!--" + "\n" * match[0].count("\n") + "-->"


def _strict_attribute(match: re.Match[str]) -> str:
    name, equals, value = match.groups()
    quoted = value if value[0] in "'\"" else f'"{value}"'
    return f" {name.replace(':', '_').replace('xmlns', '_xmlns')}{equals}{quoted.replace('<', '&lt;')}"
