"""The checksum that `run.json` holds of its own values.

It is taken of the JSON as Python writes it with sorted keys, so layout, key order and escapes do not count. But Python
tells `1` from `1.0`, and tools such as jq do not. So a whole number is given back its first spelling before a file is
called damaged. No other number needs that, because Python has one spelling for each.
"""

from __future__ import annotations

import hashlib
import json
from itertools import islice, product
from typing import Dict, Iterator, Sequence

from pydantic import JsonValue, ValidationError

from velodyne_eval.store.record import RunRecord

JsonObject = Dict[str, JsonValue]

_KEY = "sha256"
_MOST_SPELLINGS = 1 << 12  # Enough for twelve whole numbers of unknown type; a run's settings hold a handful.


def with_checksum(values: JsonObject) -> JsonObject:
    """Return the values of a `RunRecord` as they are stored."""
    return {**values, _KEY: _checksum(values)}


def parse_json(text: bytes) -> JsonValue:
    """Parse JSON, with or without a byte order mark, and keep the sign of the `-0` that jq makes of `-0.0`."""
    parsed: JsonValue = json.loads(text, parse_int=lambda digits: -0.0 if digits == "-0" else int(digits))
    return parsed


def as_written(stored: JsonObject) -> JsonObject | None:
    """Return the stored values as they were spelled when their checksum was taken, or None if one has changed."""
    expected = stored[_KEY]
    values = {key: value for key, value in stored.items() if key != _KEY}
    if _checksum(values) == expected:
        return values
    try:
        # The model serves only to say which numbers are floats. What it adds by default is not in the checksum.
        typed = RunRecord.model_validate(values).model_dump(exclude={"settings"})
    except ValidationError:
        return None
    for spelled in _object_spellings(values, typed):
        if _checksum(spelled) == expected:
            return spelled
    return None


def _checksum(values: JsonObject) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def _spellings(value: JsonValue, typed: object) -> Sequence[JsonValue]:
    """List the ways in which Python may have spelled a value. `typed` is the model's reading of it, or None."""
    if isinstance(value, dict):
        return _object_spellings(value, typed)
    if isinstance(value, list):
        return _array_spellings(value, typed)
    if isinstance(value, bool) or not isinstance(value, (int, float)) or value % 1 != 0:
        return [value]
    if isinstance(typed, float):
        return [float(value)]
    if isinstance(typed, int):
        return [int(value)]
    return [int(value), float(value)]


def _object_spellings(values: JsonObject, typed: object) -> list[JsonObject]:
    typed_values = typed if isinstance(typed, dict) else {}
    choices = [_spellings(value, typed_values.get(key)) for key, value in values.items()]
    return [dict(zip(values, combination)) for combination in _combinations(choices)]


def _array_spellings(values: list[JsonValue], typed: object) -> list[list[JsonValue]]:
    typed_values = dict(enumerate(typed)) if isinstance(typed, (list, tuple)) else {}
    choices = [_spellings(value, typed_values.get(index)) for index, value in enumerate(values)]
    return [list(combination) for combination in _combinations(choices)]


def _combinations(choices: Sequence[Sequence[JsonValue]]) -> Iterator[tuple[JsonValue, ...]]:
    return islice(product(*choices), _MOST_SPELLINGS)
