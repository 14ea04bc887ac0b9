"""The result of one check, for the readiness checker and for `doctor`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Check:
    """One thing that was looked at: what was found, what would pass, and what to do if it did not."""

    name: str
    passed: bool
    observed: str
    expected: str
    remedy: str

    def complaint(self) -> str:
        """Word a failed check for a message."""
        return f"{self.name}: {self.observed.rstrip('.')}; expected {self.expected}. {self.remedy}"


class Awaited(Check):
    """A check that may pass later by itself, as when a simulator is still starting."""
