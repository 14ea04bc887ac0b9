"""Compare runs episode by episode, and refuse those that were not asked the same questions."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, Mapping, Sequence

import numpy as np

from velodyne_eval.errors import InputError
from velodyne_eval.results import statistics
from velodyne_eval.results.episodes import Episodes
from velodyne_eval.results.run_folder import Status
from velodyne_eval.results.table import SIMULATOR_LABELS

TOO_CLOSE = "too close to call"
# These say how to reach the simulator and how large the actor is. They do not change what is asked of it.
_NOT_THE_TASK = ("_topic", "_service", "robot_model", "hidden_widths")


@dataclass(frozen=True)
class Conditions:
    """What must be equal for two runs to be compared."""

    profile: Mapping[str, Any]
    world_name: str
    world_sha256: str
    episodes: int
    max_steps: int
    seed: int
    scenario_file: str | None
    places: np.ndarray  # Of all the scenarios, or of the first so many.

    @staticmethod
    def of(run: Episodes) -> Conditions:
        header, world, bounds = run.header, run.header["world"], run.header["bounds"]
        task = header["contract"]["profile"], world["name"], world["sha256"], bounds["episodes"], bounds["max_steps"]
        return Conditions(*task, header["seed"], header["scenarios"]["path"], run.places)

    def differences(self, other: Conditions) -> list[str]:
        found = [
            f"the profile's {key} ({self.profile.get(key)} and {other.profile.get(key)})"
            for key in {**self.profile, **other.profile}
            if self.profile.get(key) != other.profile.get(key) and not key.endswith(_NOT_THE_TASK)
        ]
        if self.world_sha256 != other.world_sha256:
            worlds = (f"{each.world_name}, SHA-256 {each.world_sha256[:8]}" for each in (self, other))
            found.append(f"the world ({' and '.join(worlds)})")
        found += [
            f"{key} ({getattr(self, key)} and {getattr(other, key)})"
            for key in ("episodes", "max_steps")
            if getattr(self, key) != getattr(other, key)
        ]
        rows, columns = np.minimum(self.places.shape, other.places.shape)
        unlike = np.flatnonzero((self.places[:rows, :columns] != other.places[:rows, :columns]).any(axis=1))
        if len(unlike):
            sources = (each.scenario_file or f"seed {each.seed}" for each in (self, other))
            found.append(f"the scenarios, first in episode {unlike[0]} ({' and '.join(sources)})")
        return found


@dataclass(frozen=True)
class Pair:
    """Two runs over the episodes that both scored. Differences are the first less the second."""

    first: str
    second: str
    episodes: int
    left_out: int
    only_first: list[int]  # The episodes in which only the first reached the goal.
    only_second: list[int]
    difference: float
    interval: tuple[float, float]
    p: float
    adjusted_p: float
    tests: int = 1

    @property
    def better(self) -> str | None:
        if self.adjusted_p >= statistics.ALPHA:
            return None
        return self.first if self.difference > 0 else self.second

    @property
    def episodes_to_tell(self) -> int | None:
        counts = len(self.only_first), len(self.only_second), self.episodes
        return None if self.better else statistics.pairs_to_tell(*counts, self.tests)

    @property
    def verdict(self) -> str:
        if self.better:
            return f"{self.better} is better than {self.second if self.better == self.first else self.first}"
        return f"{self.first} and {self.second} are {'' if self.difference else 'level, '}{TOO_CLOSE}"

    @property
    def evidence(self) -> str:
        low, high = (100 * end for end in self.interval)
        size = f"{100 * self.difference:+.1f} points of success (95% interval {low:+.1f} to {high:+.1f})"
        return f"{size}, {'Holm-adjusted ' * (self.tests > 1)}p {'= ' * bool(self.adjusted_p)}{p_text(self.adjusted_p)}"

    def record(self) -> dict[str, Any]:
        return {**vars(self), **{key: getattr(self, key) for key in ("better", "verdict", "episodes_to_tell")}}


def p_text(p: float) -> str:
    return f"{p:.2g}" if p else "below 1e-300"


def pair_up(first: str, second: str, ours: np.ndarray, theirs: np.ndarray, scored: np.ndarray | None = None) -> Pair:
    """`ours` and `theirs` say which episodes reached the goal."""
    scored = np.ones(len(ours), bool) if scored is None else scored
    total = int(scored.sum())
    if not total:
        raise InputError(f"No episode was scored in both {first} and {second}, so there is nothing to compare.")
    won, lost = (np.flatnonzero(scored & a & ~b).tolist() for a, b in ((ours, theirs), (theirs, ours)))
    p, interval = statistics.mcnemar_p(len(won), len(lost)), statistics.paired_interval(len(won), len(lost), total)
    return Pair(first, second, total, len(ours) - total, won, lost, (len(won) - len(lost)) / total, interval, p, p)


def corrected(pairs: Sequence[Pair], runs: int) -> list[Pair]:
    """Adjust for every pair of so many runs, even if only some were tested: those were picked by their results."""
    tests = runs * (runs - 1) // 2
    adjusted = statistics.holm([pair.p for pair in pairs] + [1.0] * (tests - len(pairs)))
    return [replace(pair, adjusted_p=p, tests=tests) for pair, p in zip(pairs, adjusted)]


def require_same_conditions(first: str, second: str, ours: Conditions, theirs: Conditions) -> None:
    differences = ours.differences(theirs)
    if differences:
        raise InputError(
            f"Cannot compare {first} with {second}: they differ in {'; '.join(differences)}. "
            "Run both with the same task, scenarios and bounds."
        )


def compare(runs: Mapping[str, Episodes], across_simulators: bool = False) -> list[Pair]:
    """Every pair of the named runs. Raises `InputError` unless they can be compared."""
    for name, run in runs.items():
        if run.header["status"] not in (Status.COMPLETE, Status.INVALID):
            raise InputError(f"Cannot compare {name}: it is {run.header['status']}. Only finished runs are compared.")
    (first_name, first), *others = runs.items()
    for name, run in others:
        require_same_conditions(first_name, name, Conditions.of(first), Conditions.of(run))
        if run.header["simulator"] != first.header["simulator"] and not across_simulators:
            simulators = " and ".join(SIMULATOR_LABELS[each.header["simulator"]] for each in (first, run))
            raise InputError(
                f"Cannot compare {first_name} with {name}: they differ in the simulator, {simulators}. "
                "To see how two simulators agree, give --across-simulators."
            )
    pairs = [
        pair_up(a, b, runs[a].reached, runs[b].reached, runs[a].scored & runs[b].scored)
        for a, b in combinations(runs, 2)
    ]
    return corrected(pairs, len(runs))
