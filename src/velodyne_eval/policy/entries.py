"""The entries of a training checkpoint. One inside another is named with a dot, and one in a list by its number."""

from __future__ import annotations

from typing import Iterator

from velodyne_eval.errors import CheckpointRejected
from velodyne_eval.policy.torch_file import Tensor, without_compile_prefix
from velodyne_eval.text import listing

_MAX_DEPTH = 4
_LONGEST_KEY = 120


def chosen_entry(content: object, name: str) -> object:
    """Return the entry that `actor_entry` names, or raise `CheckpointRejected` with those that there are."""
    for found in _entries_named(content, name):
        return without_compile_prefix(found)
    if _has_weights(content):
        raise CheckpointRejected(f"it is a state dict itself, with no entry {name}. Remove `actor_entry`.")
    names = list(weight_entries(content)) or [key for key, _ in _children(content)]
    raise CheckpointRejected(f"it has no entry {name}, which `actor_entry` names. It has: {listing(names, 8) or None}.")


def weight_entries(content: object) -> dict[str, object]:
    """Return, by name, each entry that holds a layer's weights."""
    found = {}
    seen = {id(content)}
    level = {"": content}
    for _ in range(_MAX_DEPTH):
        deeper = {}
        for prefix, holder in level.items():
            for key, value in _children(holder):
                if not isinstance(value, (dict, list, tuple)) or id(value) in seen:
                    continue
                seen.add(id(value))
                if _has_weights(value):
                    found[prefix + key] = without_compile_prefix(value)
                else:
                    deeper[f"{prefix}{key}."] = value
        level = dict(deeper)
    return found


def _entries_named(holder: object, name: str) -> Iterator[object]:
    for key, value in _children(holder):
        if key == name:
            yield value
        elif name.startswith(f"{key}."):
            yield from _entries_named(value, name[len(key) + 1 :])


def _children(holder: object) -> Iterator[tuple[str, object]]:
    if isinstance(holder, (list, tuple)):
        yield from ((str(number), value) for number, value in enumerate(holder))
    elif isinstance(holder, dict):
        for key, value in dict.items(holder):
            if isinstance(key, str) and len(key) <= _LONGEST_KEY:
                yield key, value
            elif isinstance(key, int) and key.bit_length() <= _LONGEST_KEY:
                yield str(key), value


def _has_weights(holder: object) -> bool:
    return any(key.endswith("weight") and isinstance(value, Tensor) for key, value in _children(holder))
