"""The counts and means that every run ends with."""

from __future__ import annotations

from array import array
from typing import Any

import numpy as np

from velodyne_eval.results.statistics import wilson_interval
from velodyne_eval.task.contract import SCORED, Outcome

_SCORED = {outcome.value for outcome in SCORED}


class Tally:
    """Invalid and interrupted episodes are counted, but are in no rate or mean."""

    def __init__(self) -> None:
        self.counts = {outcome.value: 0 for outcome in Outcome}
        self.total_steps = 0
        self._returns, self._steps = array("d"), array("d")

    def add(self, outcome: str, steps: int, total_return: float) -> None:
        self.counts[outcome] += 1
        self.total_steps += steps
        if outcome in _SCORED:
            self._returns.append(total_return)
            self._steps.append(steps)

    @property
    def finished(self) -> int:
        return len(self._steps) + self.counts["invalid"]

    def summary(self) -> dict[str, Any]:
        scored, goals = len(self._steps), self.counts["goal"]
        summary: dict[str, Any] = {"episodes": self.finished, **self.counts, "scored": scored}
        summary["success_rate"] = goals / scored if scored else None
        summary["success_interval"] = list(wilson_interval(goals, scored)) if scored else None
        for name, values in (("return", self._returns), ("length", self._steps)):
            summary[f"mean_{name}"] = float(np.mean(values)) if scored else None
            summary[f"std_{name}"] = float(np.std(values)) if scored else None
        return summary
