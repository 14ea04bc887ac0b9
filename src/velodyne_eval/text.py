"""Users' words in our messages."""

import difflib
import re
from typing import Iterable

_LONGEST_NAME = 120
_NUMBER_WIDTH = 32


def printable(text: str) -> str:
    """Escape the unprintable characters, so that a file's name cannot move the cursor or forge a line of a table."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the nearest known word, or else all of them."""
    names = list(known)
    near = [name for name in names if name.startswith(word.lower() + "_")]  # Most likely, only the unit is missing.
    if not near:
        near = difflib.get_close_matches(word.lower(), names, n=1)
    if near:
        return f"Did you mean {' or '.join(near)}?"
    return f"Known: {', '.join(names)}."


def listing(names: Iterable[object], most: int) -> str:
    """Join the first `most` names with commas, and say how many more there are."""
    texts = [str(name)[:_LONGEST_NAME] for name in names]
    shown = ", ".join(texts[:most])
    return f"{shown} and {len(texts) - most} more" if len(texts) > most else shown


def natural_order(path: object) -> str:
    """Return a key for sorting that puts epoch_9 before epoch_10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(_NUMBER_WIDTH), str(path))
