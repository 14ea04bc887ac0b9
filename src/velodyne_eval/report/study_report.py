"""The report of a study: a paper's table, its aggregates and its figures."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any, Mapping, NamedTuple, Sequence

import numpy as np

from velodyne_eval.analysis import seeds
from velodyne_eval.analysis.seeds import ENOUGH_SEEDS, Estimate, Goals
from velodyne_eval.errors import EvalError, ExitCode
from velodyne_eval.report.document import (
    Cell,
    Document,
    Link,
    Number,
    Section,
    Table,
    interval_cells,
    number,
    page_link,
)
from velodyne_eval.report.study_figures import overlaid_paths, robustness_curves
from velodyne_eval.report.wording import OTHER_PROFILE, SIMULATOR_LABELS, departures, network_text, policy_source
from velodyne_eval.rollout.metrics import METRICS
from velodyne_eval.store.files import RECORD, REPORT
from velodyne_eval.store.reader import Run
from velodyne_eval.store.record import RunRecord, Status
from velodyne_eval.task.profile import REFERENCE, profile_line
from velodyne_eval.text import listing

_TITLE = "Study"
_MOST_NOTICES, _MOST_PAIRED = 12, 12
_MOST_COLUMNS = 6  # Of worlds. More would not fit across a sheet of paper.


class Entry(NamedTuple):
    """One of the study's runs."""

    method: str
    world: str
    condition: str
    training_seed: int
    folder: Path


@dataclass
class _Cell:
    entries: list[Entry]
    goals: Goals | None = None  # None unless every one of its runs is complete.
    success: Estimate | None = None
    reason: str = ""
    spl: float | None = None
    collision_rate: float | None = None


def unfinished_study() -> Document:
    """Stands in while runs are played, so that a killed study leaves no earlier table behind."""
    reason = "The study has not finished: it is still going, or it was killed. The same command resumes it."
    data = {"status": Status.INCOMPLETE.value, "reason": reason, "exit_code": int(ExitCode.INCOMPLETE), "cells": []}
    return Document(_TITLE, "INCOMPLETE", [reason], "bad", [], [], data)


def study_report(
    entries: Sequence[Entry], conditions: Mapping[str, Mapping[str, Any]], folder: Path, error: EvalError | None
) -> Document:
    return _Study(entries, conditions, folder).document(error)


class _Study:
    def __init__(self, entries: Sequence[Entry], conditions: Mapping[str, Mapping[str, Any]], folder: Path) -> None:
        self._folder, self._conditions = folder, conditions
        self._methods = list(dict.fromkeys(entry.method for entry in entries))
        self._worlds = list(dict.fromkeys(entry.world for entry in entries))
        self._simulators: set[str] = set()
        self._departures: set[str] = set()
        self._sources: dict[str, dict[str, None]] = defaultdict(dict)  # By method: its files, networks and keys.
        self._trained: set[str] = set()
        self._notices: dict[str, set[str]] = defaultdict(set)
        self._cells: dict[tuple[str, str, str], _Cell] = defaultdict(lambda: _Cell([]))
        for entry in entries:
            self._cells[entry[:3]].entries.append(entry)
        self._seeds = {key[0]: 1 + cell.entries[-1].training_seed for key, cell in self._cells.items()}
        for cell in self._cells.values():
            self._measure(cell)

    def _measure(self, cell: _Cell) -> None:
        """The worlds of a pattern are pooled."""
        reached, units, means = defaultdict(list), [np.full(1, -1)], []
        for entry in cell.entries:
            run = Run(entry.folder) if (entry.folder / RECORD).is_file() else None
            if run is None or run.record.status is not Status.COMPLETE:
                why = f"is {run.record.status.value}. {run.record.reason}" if run else "was not played."
                cell.reason = f"{entry.folder.name} {why}"
                return
            self._note_source(entry, run.record)
            reached[entry.training_seed].append(run.reached)
            means.append((run.metrics["spl"].sum(), run.counts["collision"]))
            if entry.training_seed == 0:
                units.append(run.units + units[-1].max() + 1)
        cell.goals = Goals(np.array([np.concatenate(own) for own in reached.values()]), np.concatenate(units[1:]))
        cell.success = seeds.mean_success(cell.goals)
        cell.spl, cell.collision_rate = (np.sum(means, axis=0) / cell.goals.reached.size).tolist()

    def _note_source(self, entry: Entry, record: RunRecord) -> None:
        self._simulators.add(SIMULATOR_LABELS[record.simulator])
        values = record.profile.overrides()
        changed = [key for key in record.profile.differences(REFERENCE) if key not in self._conditions[entry.condition]]
        self._departures.update(part for part in departures(record) if changed or part != OTHER_PROFILE)
        facts = policy_source(record), network_text(record), *(profile_line(key, values[key]) for key in changed)
        self._sources[entry.method].update(dict.fromkeys(filter(None, facts)))
        if record.checkpoint:
            self._trained.add(entry.method)
        for notice in record.notices:
            self._notices[notice].add(f"{entry.method} in {entry.world}")

    def document(self, error: EvalError | None) -> Document:
        unfinished = {key: cell for key, cell in self._cells.items() if not cell.success}
        code = ExitCode.OK if not unfinished else error.exit_code if error else ExitCode.INCOMPLETE
        status = Status.INCOMPLETE if unfinished else Status.COMPLETE
        simulators = " AND ".join(sorted(self._simulators)) or SIMULATOR_LABELS[None]
        state = status.upper() if unfinished else status.value
        stamp = "; ".join([f"Simulator: {simulators}", *sorted(self._departures), state])
        means, improvements = self._aggregates()
        groups = [self._worlds[i : i + _MOST_COLUMNS] for i in range(0, len(self._worlds), _MOST_COLUMNS)]
        tables = [self._success(condition, worlds) for condition in self._conditions for worlds in groups]
        overall = [table for table in (self._overall(means), self._improvements(improvements)) if table.rows]
        details = [self._details(), self._described(), self._settings()]
        if unfinished:
            rows = [(" / ".join(key), cell.reason) for key, cell in unfinished.items()]
            details.insert(0, Table("Not finished", ("Cell", "Why"), rows))
        successes = {key: cell.success for key, cell in self._cells.items() if cell.success}
        firsts = {key: cell.entries[0].folder for key, cell in self._cells.items() if cell.success}
        pictures = [
            *robustness_curves(successes, self._methods, self._conditions),
            *overlaid_paths(firsts, self._methods),
        ]
        sections = [Section("Success", tables), Section("Over all worlds and conditions", overall)]
        sections += [Section("Figures", (), pictures), Section("In detail", details)]
        notices, reason = self._all_notices(), str(error or "") if unfinished else ""
        data = {
            "status": status.value,
            "reason": reason,
            "exit_code": int(code),
            "source": stamp,
            "cells": [self._as_data(key, cell) for key, cell in self._cells.items()],
            "interquartile_means": [{"method": name, **each._asdict()} for name, each in means.items()],
            "improvements": [{"method": a, "over": b, **each._asdict()} for (a, b), each in improvements.items()],
            "notices": notices,
            "output": str(self._folder),
        }
        verdict = self._verdict(means, len(unfinished), reason)
        shown = [each for each in sections if each.tables or each.pictures]
        return Document(_TITLE, stamp, verdict, "bad" if unfinished else "plain", notices, shown, data)

    def _aggregates(self) -> tuple[dict[str, Estimate], dict[tuple[str, str], Estimate]]:
        """Only of the methods whose every cell has finished."""
        tasks = [(world, condition) for world in self._worlds for condition in self._conditions]
        found = {name: [self._cells[(name, *task)].goals for task in tasks] for name in self._methods}
        whole = {name: [each for each in goals if each] for name, goals in found.items() if all(goals)}
        worlds = [world for world, _ in tasks]
        means = {name: seeds.aggregate(seeds.interquartile_mean, [goals], worlds) for name, goals in whole.items()}
        best = sorted(whole, key=lambda name: -means[name].value)[:_MOST_PAIRED]
        pairs = {(a, b): [whole[a], whole[b]] for a, b in combinations(best, 2)}
        return means, {
            key: seeds.aggregate(seeds.probability_of_improvement, both, worlds) for key, both in pairs.items()
        }

    def _verdict(self, means: Mapping[str, Estimate], unfinished: int, reason: str) -> list[str]:
        if unfinished:
            count = f"{unfinished:,} of {len(self._cells):,} cells did not finish"
            return [f"INCOMPLETE: {count}, and have no figure. The same command resumes.", *reason.splitlines()]
        best = max(means, key=lambda name: means[name].value)
        mean, (low, high) = means[best]
        sizes = f"Methods: {len(self._methods)}. Worlds: {len(self._worlds)}. Conditions: {len(self._conditions)}."
        return [
            f"Highest interquartile mean of success: {best}, {mean:.1%} (95% interval {low:.1%} to {high:.1%})",
            sizes,
        ]

    def _all_notices(self) -> list[str]:
        notices = []
        few = [name for name, count in self._seeds.items() if count < ENOUGH_SEEDS and name in self._trained]
        if few:
            counts = listing((f"{name} has {self._seeds[name]}" for name in few), 8)
            notices.append(
                f"Too few training seeds to say much of a method: {counts}. Train {ENOUGH_SEEDS} or more. "
                "With one, an interval covers only the scenarios, and not how much another training run would differ."
            )
        found = [f"{listing(sorted(cells), 3)}: {notice}" for notice, cells in self._notices.items()]
        if len(found) > _MOST_NOTICES:
            found[_MOST_NOTICES:] = [f"The runs' own records have {len(found) - _MOST_NOTICES:,} more notices."]
        return notices + found

    def _success(self, condition: str, worlds: Sequence[str]) -> Table:
        rows: list[Sequence[Cell]] = []
        for method in self._methods:
            cells = [self._cells[method, world, condition] for world in worlds]
            rows.append([method, number(self._seeds[method]), *map(self._linked, cells)])
        note = "The mean over the training seeds, with a 95% interval that covers both seeds and scenarios."
        return Table(f"Success (%), {condition}", ("Method", "Seeds", *worlds), rows, note)

    def _linked(self, cell: _Cell) -> Number:
        link = page_link("", cell.entries[0].folder / REPORT, self._folder)
        shown = _percent(cell.success) if cell.success else Number(None, "not finished")
        return shown._replace(address=link.address) if isinstance(link, Link) else shown

    def _overall(self, means: Mapping[str, Estimate]) -> Table:
        note = "The mean of the middle half of a method's runs, by success. Outliers move it less than a plain mean."
        rows: list[Sequence[Cell]] = [(name, _percent(each)) for name, each in means.items()]
        return Table("Interquartile mean of success (%)", ("Method", "IQM"), rows, note)

    def _improvements(self, found: Mapping[tuple[str, str], Estimate]) -> Table:
        note = (
            "How often a seed of the first beats one of the second, in one world and condition. 50% is no difference."
        )
        rows: list[Sequence[Cell]] = [(f"{a} over {b}", _percent(each)) for (a, b), each in found.items()]
        return Table("Probability of improvement (%)", ("Pair", "Probability"), rows, note)

    def _details(self) -> Table:
        rows: list[Sequence[Cell]] = []
        for key, cell in self._cells.items():
            rate, interval = cell.success or (None, None)
            values = number(rate, ".1%"), *interval_cells(interval, ".1%"), number(cell.collision_rate, ".1%")
            size = number(cell.goals.reached.shape[1] if cell.goals else None)
            name = page_link(" / ".join(key), cell.entries[0].folder / REPORT, self._folder)
            rows.append((name, size, *values, number(cell.spl, ".3f")))
        columns = "Cell", "Episodes a seed", "Success", "95% low", "95% high", "Collisions", "SPL"
        note = f"SPL: {METRICS['spl'].meaning} Each cell's first run has a page; velodyne-eval report makes any other."
        return Table("Every cell", columns, rows, note)

    def _described(self) -> Table:
        rows = [(name, "; ".join(facts)) for name, facts in self._sources.items()]
        return Table("Methods", (), rows or [("None", "has finished")])

    def _settings(self) -> Table:
        rows = [
            (name, ", ".join(profile_line(*item) for item in keys.items()) or "no change")
            for name, keys in self._conditions.items()
        ]
        return Table("Conditions", (), rows)

    def _as_data(self, key: tuple[str, str, str], cell: _Cell) -> dict[str, Any]:
        rate, interval = cell.success or (None, None)
        return {
            **dict(zip(("method", "world", "condition"), key)),
            "status": (Status.COMPLETE if cell.success else Status.INCOMPLETE).value,
            "reason": cell.reason,
            "success_rate": rate,
            "success_interval": interval,
            "success_by_seed": cell.goals and cell.goals.rates.tolist(),
            "collision_rate": cell.collision_rate,
            "spl": cell.spl,
            "runs": [str(entry.folder) for entry in cell.entries],
        }


def _percent(estimate: Estimate) -> Number:
    value, (low, high) = estimate
    return Number(value, f"{100 * value:.1f} ({100 * low:.1f} to {100 * high:.1f})")
