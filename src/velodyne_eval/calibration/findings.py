"""What a bag does and does not show, key by key."""

from __future__ import annotations

from typing import NamedTuple, Union

from velodyne_eval.task.profile import REFERENCE


class Found(NamedTuple):
    """A key of the profile, with its value and where that came from."""

    key: str
    value: str | float | tuple[float | None, float | None] | None
    basis: str


class NotShown(NamedTuple):
    """Something that the bag cannot show. The profile leaves it out, or sets it to none."""

    key: str
    reason: str


class Notice(NamedTuple):
    """Something that the user should know before trusting the profile."""

    text: str


Finding = Union[Found, NotShown, Notice]


def unset(key: str) -> Found:
    """Return a key with the value that means none. Left out, it would keep the value of an earlier profile."""
    return Found(key, getattr(REFERENCE, key), "The bag showed none; this line overrides an earlier profile's")


def rounded(value: float, digits: int = 3) -> float:
    """Round to this many significant digits."""
    return float(f"{value:.{digits}g}")
