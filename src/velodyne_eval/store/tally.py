"""The running counts of a run. Invalid and interrupted episodes are counted, but are in no rate or mean."""

from array import array

from velodyne_eval.task.contract import SCORED, Outcome

_SCORED = {outcome.value for outcome in SCORED}


class Tally:
    def __init__(self) -> None:
        self.counts = {outcome.value: 0 for outcome in Outcome}
        self.total_steps = 0
        self.returns, self.lengths = array("d"), array("d")  # Of the scored episodes.

    def add(self, outcome: str, steps: int, total_return: float) -> None:
        self.counts[outcome] += 1
        self.total_steps += steps
        if outcome in _SCORED:
            self.returns.append(total_return)
            self.lengths.append(steps)

    @property
    def finished(self) -> int:
        return len(self.lengths) + self.counts["invalid"]
