"""Users' words in our messages."""

import difflib
import re
from typing import Any, Iterable


def printable(text: str) -> str:
    """A file name must not be able to move the cursor or forge a line of the table."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or else all of them."""
    names = list(known)
    near = [name for name in names if name.startswith(word.lower() + "_")]
    near = near or difflib.get_close_matches(word.lower(), names, n=1)
    return f"Did you mean {' or '.join(near)}?" if near else f"Known: {', '.join(names)}."


def listing(names: Iterable[Any], most: int) -> str:
    shown = [str(name)[:120] for name in names]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most} more" if len(shown) > most else "")


def natural_order(path: object) -> str:
    """A key that puts epoch_9 before epoch_10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(32), str(path))
