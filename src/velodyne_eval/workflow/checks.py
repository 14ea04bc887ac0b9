"""The result of one check, for the readiness checker and for `doctor`."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    observed: str
    expected: str
    remedy: str
    may_mend_itself: bool = False  # As when a simulator is still starting.

    def complaint(self) -> str:
        return f"{self.name}: {self.observed.rstrip('.')}; expected {self.expected}. {self.remedy}"

    def record(self) -> dict[str, str | bool]:
        return {key: value for key, value in vars(self).items() if key != "may_mend_itself"}
