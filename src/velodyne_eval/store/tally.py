"""The running counts of a run. Invalid and interrupted episodes are counted, but are in no rate or mean."""

from __future__ import annotations

from array import array
from collections import Counter

from velodyne_eval.task.contract import SCORED, Outcome

_SCORED = {outcome.value for outcome in SCORED}


class Tally:
    def __init__(self) -> None:
        self.counts = {outcome.value: 0 for outcome in Outcome}
        self.total_steps = 0
        self.returns, self.lengths = array("d"), array("d")  # Of the scored episodes.
        self.invalid: list[int] = []  # Which episodes were.
        self.contacts: Counter[str] = Counter()  # By outcome.

    def add(self, outcome: str, steps: int, total_return: float, contact: bool | None) -> None:
        if outcome == "invalid":
            self.invalid.append(self.finished)
        if contact:
            self.contacts[outcome] += 1
        self.counts[outcome] += 1
        self.total_steps += steps
        if outcome in _SCORED:
            self.returns.append(total_return)
            self.lengths.append(steps)

    @property
    def finished(self) -> int:
        return len(self.lengths) + self.counts["invalid"]
