"""The numbers of a study: each cell's success over its training seeds, its verdict, and aggregates over all cells."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Mapping, NamedTuple, Sequence

import numpy as np

from velodyne_eval.analysis import seeds
from velodyne_eval.analysis.seeds import ENOUGH_SEEDS, Estimate, Goals
from velodyne_eval.analysis.standings import Column, Standing, Verdict, judge
from velodyne_eval.analysis.unfinished import UnfinishedRun, open_run
from velodyne_eval.errors import EvalError, ExitCode
from velodyne_eval.store.reader import Run
from velodyne_eval.store.record import RunRecord, Status

Conditions = Mapping[str, Mapping[str, object]]  # By each condition's name, the profile keys that it sets.
_MOST_PAIRED = 12  # Only the best so many methods are compared in pairs.


class CellKey(NamedTuple):
    """One method in one world under one condition."""

    method: str
    world: str
    condition: str


class StudyEntry(NamedTuple):
    """One of a study's runs. Training seeds are counted from 0."""

    method: str
    world: str
    condition: str
    training_seed: int
    folder: Path


@dataclass(frozen=True)
class CellScore:
    """The numbers of a cell whose every run is complete."""

    goals: Goals
    movers: int  # How many there are in the first scenario.
    success: Estimate
    collision_rate: float
    time_limit_rate: float
    spl: float | None  # None if a stored run lacks it.
    time_score: float | None  # None unless every scenario has a reference time.


@dataclass(frozen=True)
class StudyCell:
    """The runs of one method in one world under one condition. It has either a `score` or an `unfinished` run."""

    key: CellKey
    entries: Sequence[StudyEntry]
    records: Sequence[RunRecord]  # Of its runs, up to the first that is not complete.
    score: CellScore | None = None
    unfinished: UnfinishedRun | None = None

    @property
    def status(self) -> Status:
        return Status.COMPLETE if self.score else Status.INCOMPLETE

    @property
    def has_checkpoint(self) -> bool:
        """Whether any of its runs, finished or not, loaded a file."""
        records = [*self.records, self.unfinished and self.unfinished.record]
        return any(record and record.checkpoint for record in records)


class Improvement(NamedTuple):
    """How often a seed of `method` beats one of `over`, in one world and condition."""

    method: str
    over: str
    probability: Estimate


@dataclass(frozen=True)
class Aggregates:
    """Success over all worlds and conditions, for the methods whose every cell has a score."""

    interquartile_means: Mapping[str, Estimate]
    improvements: Sequence[Improvement]


@dataclass(frozen=True)
class StudyResult:
    """All that a study found."""

    methods: Sequence[str]
    worlds: Sequence[str]
    conditions: Conditions
    cells: Mapping[CellKey, StudyCell]
    verdicts: Mapping[CellKey, Verdict]  # Of the cells with a score, unless all of a cell's rivals lack one.
    changes: Mapping[CellKey, Estimate]  # In success, from the first condition, where both cells have a score.
    seed_counts: Mapping[str, int]  # By method.
    trained: Sequence[str]  # The methods that come from files.
    too_few_seeds: Sequence[str]  # The trained methods of which so few seeds say little.
    aggregates: Aggregates
    status: Status
    reason: str
    exit_code: ExitCode

    @property
    def unfinished(self) -> dict[CellKey, UnfinishedRun]:
        """For each cell without a score, the run that is the reason."""
        return {key: cell.unfinished for key, cell in self.cells.items() if cell.unfinished}

    def methods_that_stand(self, standing: Standing, world: str, condition: str) -> list[str]:
        """List the methods that have this standing in a world and condition, the nearest to the best first."""
        verdicts = {method: self.verdicts.get(CellKey(method, world, condition)) for method in self.methods}
        behind = {method: each.behind for method, each in verdicts.items() if each and each.standing is standing}
        return sorted(behind, key=behind.__getitem__)


def summarise_study(entries: Sequence[StudyEntry], conditions: Conditions, error: EvalError | None) -> StudyResult:
    """Read a study's runs and decide its result. `error` is whatever ended the study early."""
    entries_by_cell: dict[CellKey, list[StudyEntry]] = defaultdict(list)
    for entry in entries:
        entries_by_cell[CellKey(entry.method, entry.world, entry.condition)].append(entry)
    cells = {key: _read_cell(key, cell_entries) for key, cell_entries in entries_by_cell.items()}
    methods = list(dict.fromkeys(entry.method for entry in entries))
    worlds = list(dict.fromkeys(entry.world for entry in entries))
    seed_counts = {key.method: 1 + cell.entries[-1].training_seed for key, cell in cells.items()}
    trained = {key.method for key, cell in cells.items() if cell.has_checkpoint}
    scores = {key: cell.score for key, cell in cells.items() if cell.score}

    status = Status.INCOMPLETE
    reason = ""
    if len(scores) == len(cells):
        status = Status.COMPLETE
        exit_code = ExitCode.OK
    elif error:
        reason = str(error)
        exit_code = error.exit_code
    else:
        exit_code = ExitCode.INCOMPLETE
    return StudyResult(
        methods=methods,
        worlds=worlds,
        conditions=conditions,
        cells=cells,
        verdicts=_verdicts(scores, len(methods)),
        changes=_changes(scores, first_condition=next(iter(conditions))),
        seed_counts=seed_counts,
        trained=[method for method in methods if method in trained],
        too_few_seeds=[method for method in methods if method in trained and seed_counts[method] < ENOUGH_SEEDS],
        aggregates=_aggregates(cells, methods, worlds, conditions),
        status=status,
        reason=reason,
        exit_code=exit_code,
    )


def first_disagreement(runs: Sequence[Run]) -> int:
    """Return the first episode in which some of the runs reach the goal and others do not, or else 0."""
    goals = np.sum([run.reached for run in runs], axis=0)
    return int(np.argmax((goals > 0) & (goals < len(runs))))


def _verdicts(scores: Mapping[CellKey, CellScore], method_count: int) -> dict[CellKey, Verdict]:
    """Judge the methods that finished in each world and condition. One whose rivals all broke down has not won."""
    columns: dict[Column, dict[str, Goals]] = defaultdict(dict)
    for key, score in scores.items():
        columns[key.world, key.condition][key.method] = score.goals
    judged = judge({column: goals for column, goals in columns.items() if len(goals) >= min(method_count, 2)})
    return {CellKey(method, *column): verdict for column in judged for method, verdict in judged[column].items()}


def _changes(scores: Mapping[CellKey, CellScore], first_condition: str) -> dict[CellKey, Estimate]:
    changes = {}
    for key, score in scores.items():
        first = scores.get(key._replace(condition=first_condition))
        if first is score:
            changes[key] = Estimate(0.0, (0.0, 0.0))
        elif first:
            changes[key] = seeds.change_in_success(score.goals, first.goals)
    return changes


def _read_cell(key: CellKey, entries: Sequence[StudyEntry]) -> StudyCell:
    """Score a cell. Where its world is a pattern of several, their episodes are pooled."""
    records: list[RunRecord] = []
    reached_by_seed: dict[int, list[np.ndarray]] = defaultdict(list)
    scenario_ids: list[np.ndarray] = []
    next_id = 0
    movers = 0
    totals: dict[str, float] = defaultdict(float)
    for entry in entries:
        run = open_run(entry.folder)
        if isinstance(run, UnfinishedRun):
            return StudyCell(key, entries, records, unfinished=run)
        if not records:
            movers = len(run.scenario(0).movers)
        records.append(run.record)
        reached_by_seed[entry.training_seed].append(run.reached)
        for outcome in ("collision", "time_limit"):
            totals[outcome] += run.counts[outcome]
        for metric in ("spl", "time_score"):
            totals[metric] += float(run.metrics[metric].sum())
        if entry.training_seed == 0:  # Every seed meets the same scenarios.
            scenario_ids.append(run.scenario_ids + next_id)
            next_id = int(scenario_ids[-1].max()) + 1
    reached = np.array([np.concatenate(by_world) for by_world in reached_by_seed.values()])
    goals = Goals(reached, np.concatenate(scenario_ids))
    means = {name: total / reached.size for name, total in totals.items() if not np.isnan(total)}
    score = CellScore(
        goals=goals,
        movers=movers,
        success=seeds.mean_success(goals),
        collision_rate=means["collision"],
        time_limit_rate=means["time_limit"],
        spl=means.get("spl"),
        time_score=means.get("time_score"),
    )
    return StudyCell(key, entries, records, score=score)


def _aggregates(
    cells: Mapping[CellKey, StudyCell], methods: Sequence[str], worlds: Sequence[str], conditions: Conditions
) -> Aggregates:
    tasks = [(world, condition) for world in worlds for condition in conditions]
    task_worlds = [world for world, _ in tasks]
    goals: dict[str, list[Goals]] = {}
    for method in methods:
        scores = [cells[CellKey(method, world, condition)].score for world, condition in tasks]
        if all(scores):
            goals[method] = [score.goals for score in scores if score]
    means = {method: seeds.aggregate(seeds.interquartile_mean, [goals[method]], task_worlds) for method in goals}
    best_first = sorted(goals, key=lambda method: -means[method].value)
    improvements = []
    for method, over in combinations(best_first[:_MOST_PAIRED], 2):
        probability = seeds.aggregate(seeds.probability_of_improvement, [goals[method], goals[over]], task_worlds)
        improvements.append(Improvement(method, over, probability))
    return Aggregates(means, improvements)
