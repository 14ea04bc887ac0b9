"""What a bag does and does not show, key by key."""

from __future__ import annotations

from typing import NamedTuple, Union


class Found(NamedTuple):
    """A key of the profile, with its value and where that came from."""

    key: str
    value: str | float | tuple[float, float]
    basis: str


class NotShown(NamedTuple):
    """Something that the bag cannot show, and that is therefore not in the profile."""

    key: str
    reason: str


class Notice(NamedTuple):
    """Something that the user should know before trusting the profile."""

    text: str


Finding = Union[Found, NotShown, Notice]


def rounded(value: float, digits: int = 3) -> float:
    """Round to this many significant digits."""
    return float(f"{value:.{digits}g}")
