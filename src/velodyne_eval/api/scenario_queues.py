"""An endless supply of scenarios, sampled or from a file, for the slots of an environment."""

from __future__ import annotations

from collections import deque
from dataclasses import replace
from typing import Sequence

import numpy as np

from velodyne_eval.task.contract import Scenario
from velodyne_eval.task.randomness import scramble
from velodyne_eval.task.sampling import sample_scenarios
from velodyne_eval.task.task import Task

_BLOCK = 1024  # Scenarios drawn at once, because a draw has a fixed cost.
_GROWTH = 8  # Each draw fills the queues this many times as deep as the last did, up to a block.
_LEAST_FULL_DEPTH = 8  # However many slots share a block.


class ScenarioQueues:
    """A queue for each of n slots. Slot i gets scenarios i, i + n, i + 2n, ..., however long any episode takes.

    `listed` scenarios come in rounds. Each round has every one of them once, in an order and with noise of its own.
    """

    def __init__(self, task: Task, seed: int, count: int, listed: Sequence[Scenario] = ()) -> None:
        self.seed = seed
        self._task = task
        self._listed = listed
        self._repeats_a_round = 1 + max((scenario.repeat for scenario in listed), default=0)
        self._queues: list[deque[Scenario]] = [deque() for _ in range(count)]
        self._drawn = [0] * count
        self._depth = 1  # The first draw is small, for those who seed every episode anew.

    def next_for(self, slot: int) -> Scenario:
        """Take this slot's next scenario from its queue."""
        if not self._queues[slot]:
            self._top_up()
        return self._queues[slot].popleft()

    def _top_up(self) -> None:
        count = len(self._queues)
        indices: list[int] = []
        for slot, queue in enumerate(self._queues):
            first_turn = self._drawn[slot]
            self._drawn[slot] += self._depth - len(queue)
            indices += [turn * count + slot for turn in range(first_turn, self._drawn[slot])]
        scenarios = self._from_list(indices) if self._listed else sample_scenarios(self._task, self.seed, indices)
        for index, scenario in zip(indices, scenarios):
            self._queues[index % count].append(scenario)
        full_depth = max(_LEAST_FULL_DEPTH, _BLOCK // count)
        self._depth = min(_GROWTH * self._depth, full_depth)

    def _from_list(self, indices: Sequence[int]) -> list[Scenario]:
        size = len(self._listed)
        rounds = {index // size for index in indices}
        orders = {number: np.argsort(scramble(self.seed, number, np.arange(size))) for number in rounds}
        scenarios = []
        for index in indices:
            number, place = divmod(index, size)
            scenario = self._listed[orders[number][place]]
            scenarios.append(replace(scenario, repeat=scenario.repeat + number * self._repeats_a_round))
        return scenarios
