"""The libraries that the package needs, and their versions. setup.py runs this file, so it imports none of ours."""

import re
from typing import NamedTuple, Optional, Tuple


class Library(NamedTuple):
    """A library, and the bounds on its version."""

    name: str  # As pip knows it.
    module: str
    at_least: str
    below: Optional[str] = None

    @property
    def requirement(self) -> str:
        """The name and the bounds, as pip takes them."""
        upper_bound = f",<{self.below}" if self.below else ""
        return f"{self.name}>={self.at_least}{upper_bound}"

    @property
    def needed(self) -> str:
        """The bounds, in words."""
        upper_bound = f", below {self.below}" if self.below else ""
        return f"{self.at_least} or later{upper_bound}"

    def accepts(self, version: str) -> bool:
        """Say whether a version is within the bounds. One without a number gets the benefit of the doubt."""
        release = _release(version)
        if release is None:
            return True
        if self.below and release >= _numbers(self.below):
            return False
        return release >= _numbers(self.at_least)


LIBRARIES = (
    Library("gymnasium", "gymnasium", "0.29"),
    Library("jinja2", "jinja2", "3.0"),
    Library("junitparser", "junitparser", "3.1"),
    Library("lxml", "lxml", "4.5"),
    Library("matplotlib", "matplotlib", "3.6"),
    Library("numba", "numba", "0.58", below="0.69"),  # The kernels use its internals, so each new one is tested first.
    Library("numpy", "numpy", "1.22"),
    Library("pillow", "PIL", "8"),
    Library("pydantic", "pydantic", "2.5"),
    Library("pyyaml", "yaml", "5.3"),
    Library("rich", "rich", "13"),
    Library("scipy", "scipy", "1.10"),
    Library("shapely", "shapely", "2.0"),
    Library("squaternion", "squaternion", "0.3"),
    Library("torch", "torch", "1.10"),
    Library("trimesh", "trimesh", "4.0"),
)


def _release(version: str) -> Optional[Tuple[int, ...]]:
    """Return the numbers that a version begins with, so that 1.13.0a0+cpu counts as 1.13.0."""
    match = re.match(r"\d+(\.\d+)*", version)
    return _numbers(match[0]) if match else None


def _numbers(dotted: str) -> Tuple[int, ...]:
    """Return the numbers without trailing zeros, so that 3 equals 3.0."""
    return tuple(int(part) for part in re.sub(r"(\.0+)+$", "", dotted).split("."))
