"""Read a user's YAML or JSON file into a checked model; errors name the line and the cause."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Callable, Iterable, TypeVar

import yaml
from pydantic import BaseModel, ValidationError, field_validator
from pydantic_core import from_json

from velodyne_eval.errors import InputError
from velodyne_eval.text import suggestion

MAX_DEPTH = 16
MAX_ENTRIES = 100_000
MAX_VALUES = 5_000_000

Model = TypeVar("Model", bound=BaseModel)
_NUMBER_LIST = re.compile(rb"(?<=: )\[(?:[-\d., e]|\[[-\d., e]{1,200}\]){1,500}\](?=[,}\r\n])")
_Loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


def read_bytes(path: Path, max_bytes: int) -> bytes:
    """The whole of a regular file that is no larger than `max_bytes`."""
    try:
        if not path.is_file():
            raise InputError(f"{path} is not a regular file." if path.exists() else f"{path} does not exist.")
        size = path.stat().st_size
        if size > max_bytes:
            raise InputError(f"{path} has {size:,} bytes; the limit is {max_bytes:,}.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def explain(error: ValidationError, keys: Iterable[str]) -> tuple[tuple[Any, ...], str]:
    """Where the most telling problem is, and what it is. `keys` are the keys to suggest."""
    problem = min(error.errors(), key=lambda item: item["type"] != "extra_forbidden")
    place = problem["loc"]
    name = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in place).lstrip(".")
    if problem["type"] == "extra_forbidden":
        return place, f"unknown key {name}. {suggestion(str(place[-1]), keys)}"
    if problem["type"] == "missing":
        return place, f"{name} is missing."
    wanted = problem["msg"].replace("Value error, ", "").replace("Tuple", "The list").replace("tuple", "list")
    if problem["type"] == "model_type":
        wanted = "Expected `key: value` entries, with a space after each colon"
    if not name and problem["type"] == "value_error":
        return place, f"{wanted}."
    return place, f"{name or 'the content'} is {str(problem['input'])[:60]!r}. {wanted}."


def is_nothing(value: Any) -> bool:
    """How people write that there is no value. Scalars are text until a model reads them."""
    return value is None or (isinstance(value, str) and value.lower() in ("", "null", "none", "~"))


def must(key: str, holds: Callable[[Any], bool], otherwise: str) -> Any:
    """A model's check of one key, with what to say if it fails."""

    def check(value: Any) -> Any:
        if not holds(value):
            raise ValueError(otherwise)
        return value

    return field_validator(key)(check)


@dataclass
class _Open:
    """A list or mapping whose end has not been read yet."""

    start: Any
    values_before: int
    items: list[Any] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)


class YamlFile:
    """A parsed file. Every scalar stays text until a model says what it is, so `1e-1` and `010` mean what they say."""

    def __init__(self, path: Path, max_bytes: int, only_numbers: bool = False) -> None:
        """If the file's values are `only_numbers`, its lists of them are read as JSON, which is many times quicker."""
        self.path = path
        self.data = read_bytes(path, max_bytes)
        self._lines: dict[int, Any] = {}
        self._lists: dict[str, tuple[Any, int]] = {}
        parsed = _NUMBER_LIST.sub(self._set_aside, self.data) if only_numbers else self.data
        try:
            self.content = self._build(iter(_Loader(parsed).get_event, None))
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line if error.problem_mark else 0
            text = b"".join(self.data.splitlines()[line : line + 1]).decode(errors="replace")[:80]
            cause = f"{error.problem} {error.context or ''}".strip()
            if text:
                cause += f", at {text!r}."
            if "\t" in text:
                cause += " YAML is indented with spaces, not tabs."
            raise self._error(line + 1, cause) from error
        except yaml.reader.ReaderError as error:
            line = parsed[: error.position].count(b"\n") + 1
            raise self._error(line, f"{error.reason}. Save the file as UTF-8 text.") from error

    def checked(self, model: type[Model], keys: Iterable[str]) -> Model:
        """The content as `model`; `keys` are offered in place of a mistyped one."""
        try:
            return model.model_validate(self.content or {})
        except ValidationError as error:
            raise self.error_at(*explain(error, keys)) from error

    def error_at(self, place: tuple[Any, ...], cause: str) -> InputError:
        """An error about the value that the keys and indices of `place` lead to."""
        value, line = self.content, 1
        for part in place:
            try:
                line, value = self._lines[id(value)][part], value[part]
            except (LookupError, TypeError):
                break
        return self._error(line, cause)

    def _error(self, line: int, cause: str) -> InputError:
        return InputError(f"{self.path}, line {line}: {cause}")

    def _set_aside(self, found: re.Match[bytes]) -> bytes:
        """The word that stands for a list while the rest is parsed."""
        word = f"\u2116{len(self._lists)}"
        try:
            self._lists[word] = from_json(found[0]), found[0].count(b",") + found[0].count(b"[") + 1
        except ValueError:  # YAML has more ways to write a number.
            return found[0]
        return word.encode()

    def _build(self, events: Any) -> Any:
        """Work from events. PyYAML's `compose` and ruamel.yaml recurse, and build all before any limit could apply."""
        stack = [_Open(None, 0)]
        anchors: dict[str, tuple[Any, int]] = {}
        values = 0
        for event in events:
            size, line = 1, event.start_mark.line + 1
            if isinstance(event, yaml.ScalarEvent):
                value, size = self._lists.get(event.value) or (event.value, 1)
            elif isinstance(event, yaml.CollectionStartEvent):
                stack.append(_Open(event, values))
                if len(stack) > MAX_DEPTH:
                    raise self._error(line, f"nested more than {MAX_DEPTH} deep.")
                continue
            elif isinstance(event, yaml.CollectionEndEvent):
                done = stack.pop()
                event, value = done.start, self._close(done)
                size, values = values - done.values_before + 1, done.values_before
            elif isinstance(event, yaml.AliasEvent):
                if event.anchor not in anchors:
                    raise self._error(line, f"*{event.anchor} refers to no anchor before it.")
                value, size = anchors[event.anchor]
            else:
                continue
            line, values = event.start_mark.line + 1, values + size
            if values > MAX_VALUES:
                raise self._error(line, f"more than {MAX_VALUES:,} values.")
            if len(stack[-1].items) >= MAX_ENTRIES:
                raise self._error(line, f"more than {MAX_ENTRIES:,} entries in one list.")
            if event.anchor:
                anchors[event.anchor] = value, size
            if len(stack) > 1 or value:
                stack[-1].items.append(value)
                stack[-1].lines.append(line)
        if len(stack[0].items) > 1:
            raise self._error(stack[0].lines[1], "a second document starts here; the file may hold only one.")
        return stack[0].items[0] if stack[0].items else None

    def _close(self, done: _Open) -> Any:
        if isinstance(done.start, yaml.SequenceStartEvent):
            self._lines[id(done.items)] = done.lines
            return done.items
        mapping, lines = {}, {}
        for key, value, line in zip(done.items[::2], done.items[1::2], done.lines[::2]):
            if not isinstance(key, str):
                raise self._error(line, "a key must be plain text.")
            if key in mapping:
                raise self._error(line, f"{key} is given twice.")
            mapping[key], lines[key] = value, line
        self._lines[id(mapping)] = lines
        return mapping
