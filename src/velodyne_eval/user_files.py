"""Read a user's YAML or JSON file into a checked model; errors name the line and the cause."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Callable, Iterable, NamedTuple, Tuple, TypeVar, Union

import yaml
from pydantic import BaseModel, JsonValue, ValidationError, field_validator
from pydantic_core import from_json

from velodyne_eval.errors import InputError
from velodyne_eval.text import suggestion

MAX_DEPTH = 16
MAX_ENTRIES = 100_000
MAX_VALUES = 5_000_000

Model = TypeVar("Model", bound=BaseModel)
_Value = TypeVar("_Value")
KeyPath = Tuple[Union[int, str], ...]  # The keys and indices that lead to a value.

_SHOWN_VALUE = 60  # A message quotes at most so many characters of a value,
_SHOWN_LINE = 80  # or of a line.
# A key's value that is a short list of numbers, or of lists of them.
_NUMBER_LIST = re.compile(rb"(?<=: )\[(?:[-\d., e]|\[[-\d., e]{1,200}\]){1,500}\](?=[,}\r\n])")
_Loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


def read_bytes(path: Path, max_bytes: int) -> bytes:
    """Read the whole of a regular file that is no larger than `max_bytes`, or raise `InputError`."""
    try:
        if not path.exists():
            raise InputError(f"{path} does not exist.")
        if not path.is_file():
            raise InputError(f"{path} is not a regular file.")
        size = path.stat().st_size
        if size > max_bytes:
            raise InputError(f"{path} has {size:,} bytes; the limit is {max_bytes:,}.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


class Explanation(NamedTuple):
    """Where a model's input is wrong, and how."""

    place: KeyPath
    cause: str


def explain(error: ValidationError, keys: Iterable[str]) -> Explanation:
    """Put the most telling of pydantic's problems into a user's words. `keys` are offered for a mistyped one."""
    problems = error.errors()
    unknown_keys = [problem for problem in problems if problem["type"] == "extra_forbidden"]
    problem = unknown_keys[0] if unknown_keys else problems[0]  # A mistyped key also leaves the right one missing.
    kind = problem["type"]
    place = problem["loc"]
    name = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in place).lstrip(".")
    if kind == "extra_forbidden":
        return Explanation(place, f"unknown key {name}. {suggestion(str(place[-1]), keys)}")
    if kind == "missing":
        return Explanation(place, f"{name} is missing.")

    if kind == "model_type":
        wanted = "Expected `key: value` entries, with a space after each colon"
    else:
        wanted = problem["msg"].replace("Value error, ", "").replace("Tuple", "The list").replace("tuple", "list")
    sentence = wanted if wanted.endswith("?") else f"{wanted}."
    if not name and kind == "value_error":
        return Explanation(place, sentence)
    given = str(problem["input"])[:_SHOWN_VALUE]
    return Explanation(place, f"{name or 'the content'} is {given!r}. {sentence}")


def is_nothing(value: object) -> bool:
    """Return whether this is a way to write that there is no value. Scalars are text until a model reads them."""
    return value is None or (isinstance(value, str) and value.lower() in ("", "null", "none", "~"))


def must(key: str, holds: Callable[[_Value], bool], otherwise: str) -> object:
    """Make a model's validator of one key, which says `otherwise` if the value fails the test `holds`."""

    def check(value: _Value) -> _Value:
        if not holds(value):
            raise ValueError(otherwise)
        return value

    return field_validator(key)(check)


class _Counted(NamedTuple):
    """A value, and how many values it counts as towards `MAX_VALUES`."""

    value: JsonValue
    size: int


@dataclass
class _Collection:
    """A list or mapping whose end has not been read yet. A mapping's items are its keys and values in turn."""

    is_list: bool
    anchor: str | None
    line: int
    values_before: int
    items: list[JsonValue] = field(default_factory=list)
    item_lines: list[int] = field(default_factory=list)


class YamlFile:
    """A parsed file. Every scalar stays text until a model says what it is, so `1e-1` and `010` mean what they say.

    If the file's values are `only_numbers`, its lists of them are read as JSON, which is many times quicker.
    """

    def __init__(self, path: Path, max_bytes: int, only_numbers: bool = False) -> None:
        self.path = path
        self.data = read_bytes(path, max_bytes)
        self._item_lines: dict[int, list[int]] = {}  # By the id of each list.
        self._key_lines: dict[int, dict[str, int]] = {}  # By the id of each mapping.
        self._number_lists: dict[str, _Counted] = {}  # By the word that stands for each.
        text = _NUMBER_LIST.sub(self._set_aside, self.data) if only_numbers else self.data
        try:
            self.content = self._build(iter(_Loader(text).get_event, None))
        except yaml.MarkedYAMLError as error:
            raise self._syntax_error(error) from error
        except yaml.reader.ReaderError as error:
            line = text[: error.position].count(b"\n") + 1
            raise self._error(line, f"{error.reason}. Save the file as UTF-8 text.") from error

    def checked(self, model: type[Model], keys: Iterable[str]) -> Model:
        """Return the content as `model`, or raise `InputError`. `keys` are offered in place of a mistyped one."""
        try:
            return model.model_validate(self.content or {})
        except ValidationError as error:
            place, cause = explain(error, keys)
            raise self.error_at(place, cause) from error

    def error_at(self, place: KeyPath, cause: str) -> InputError:
        """Make an error that names the line of the value at `place`, or of the nearest one that holds it."""
        value = self.content
        line = 1
        for part in place:
            if isinstance(value, dict) and isinstance(part, str) and part in value:
                line = self._key_lines[id(value)][part]
                value = value[part]
            elif isinstance(value, list) and isinstance(part, int) and part < len(self._item_lines.get(id(value), ())):
                line = self._item_lines[id(value)][part]
                value = value[part]
            else:
                break
        return self._error(line, cause)

    def _error(self, line: int, cause: str) -> InputError:
        return InputError(f"{self.path}, line {line}: {cause}")

    def _syntax_error(self, error: yaml.MarkedYAMLError) -> InputError:
        index = error.problem_mark.line if error.problem_mark else 0
        lines = self.data.splitlines()
        text = lines[index].decode(errors="replace")[:_SHOWN_LINE] if index < len(lines) else ""
        cause = f"{error.problem} {error.context or ''}".strip()
        if text:
            cause += f", at {text!r}."
        if "\t" in text:
            cause += " YAML is indented with spaces, not tabs."
        if "\u00a0".encode() in b"".join(lines[max(index - 1, 0) : index + 1]):
            cause += " This line or the one before has a no-break space, as web pages do. Type a plain one."
        return self._error(index + 1, cause)

    def _set_aside(self, match: re.Match[bytes]) -> bytes:
        """Read a list of numbers as JSON, and return the word that stands for it while the rest is parsed."""
        written = match[0]
        try:
            numbers = from_json(written)
        except ValueError:  # YAML has more ways to write a number.
            return written
        word = f"\u2116{len(self._number_lists)}"
        self._number_lists[word] = _Counted(numbers, written.count(b",") + written.count(b"[") + 1)
        return word.encode()

    def _build(self, events: Iterable[yaml.Event]) -> JsonValue:
        """Build the content from the parser's events, within the limits.

        PyYAML's `compose` and ruamel.yaml recurse, and build everything before any limit could apply.
        """
        documents = _Collection(is_list=True, anchor=None, line=1, values_before=0)
        stack = [documents]
        anchors: dict[str, _Counted] = {}
        values = 0
        value: JsonValue
        for event in events:
            line = event.start_mark.line + 1 if event.start_mark else 1
            if isinstance(event, yaml.ScalarEvent):
                anchor = event.anchor
                if event.value in self._number_lists:
                    value, size = self._number_lists[event.value]
                else:
                    value = event.value
                    size = 1
            elif isinstance(event, yaml.CollectionStartEvent):
                stack.append(_Collection(isinstance(event, yaml.SequenceStartEvent), event.anchor, line, values))
                if len(stack) > MAX_DEPTH:
                    raise self._error(line, f"nested more than {MAX_DEPTH} deep.")
                continue
            elif isinstance(event, yaml.CollectionEndEvent):
                collection = stack.pop()
                anchor = collection.anchor
                line = collection.line
                value = self._close(collection)
                size = values - collection.values_before + 1
                values = collection.values_before  # Its items are counted again below, as part of it.
            elif isinstance(event, yaml.AliasEvent):
                if event.anchor not in anchors:
                    raise self._error(line, f"*{event.anchor} refers to no anchor before it.")
                anchor = None
                value, size = anchors[event.anchor]
            else:
                continue

            values += size
            parent = stack[-1]
            if values > MAX_VALUES:
                raise self._error(line, f"more than {MAX_VALUES:,} values.")
            if len(parent.items) >= MAX_ENTRIES:
                raise self._error(line, f"more than {MAX_ENTRIES:,} entries in one list.")
            if anchor:
                anchors[anchor] = _Counted(value, size)
            if parent is not documents or value:  # An empty document is as good as none.
                parent.items.append(value)
                parent.item_lines.append(line)
        if len(documents.items) > 1:
            raise self._error(documents.item_lines[1], "a second document starts here; the file may hold only one.")
        return documents.items[0] if documents.items else None

    def _close(self, collection: _Collection) -> JsonValue:
        """Return the finished list or mapping, and note the lines of its entries."""
        items = collection.items
        if collection.is_list:
            self._item_lines[id(items)] = collection.item_lines
            return items
        mapping: dict[str, JsonValue] = {}
        key_lines = {}
        for key, value, line in zip(items[::2], items[1::2], collection.item_lines[::2]):
            if not isinstance(key, str):
                raise self._error(line, "a key must be plain text.")
            if key in mapping:
                raise self._error(line, f"{key} is given twice.")
            mapping[key] = value
            key_lines[key] = line
        self._key_lines[id(mapping)] = key_lines
        return mapping
