"""The running counts of a run. Invalid and interrupted episodes are counted, but are in no rate or mean."""

from __future__ import annotations

from array import array
from collections import Counter

from velodyne_eval.rollout.episode import Episode
from velodyne_eval.task.contract import SCORED, Outcome

# An `Outcome` equals its string, and these are far quicker to look up than the members of an enum.
_SCORED = frozenset(outcome.value for outcome in SCORED)
_INVALID = Outcome.INVALID.value


class Tally:
    """All that a summary needs of the episodes so far. They are added in order."""

    def __init__(self) -> None:
        self.counts = {outcome.value: 0 for outcome in Outcome}
        self.total_steps = 0
        self.returns = array("d")  # Of the scored episodes.
        self.lengths = array("d")  # Of the scored episodes, in steps.
        self.invalid: list[int] = []  # The indices of the invalid episodes.
        self.contacts: Counter[str] = Counter()  # Episodes in which the body touched something, by outcome.

    def add(self, episode: Episode) -> None:
        self.add_totals(episode.outcome, episode.steps, episode.total_return, episode.contact)

    def add_totals(self, outcome: str, steps: int, total_return: float, contact: bool | None) -> None:
        """Add an episode by its numbers alone, as a stored run's columns give them."""
        if outcome == _INVALID:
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
        """How many episodes ran to their end: all but an interrupted one."""
        return len(self.lengths) + len(self.invalid)
