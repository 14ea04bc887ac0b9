"""The report of a study: a paper's table, its aggregates and its figures."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path
from typing import Sequence

from velodyne_eval.analysis.seeds import ENOUGH_SEEDS, Estimate
from velodyne_eval.analysis.study import CellKey, StudyCell, StudyResult
from velodyne_eval.analysis.unfinished import Cause, UnfinishedRun
from velodyne_eval.errors import ExitCode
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
from velodyne_eval.report.remedies import RESUMES, cause_text, remedy_text
from velodyne_eval.report.study_figures import overlaid_paths, robustness_curves
from velodyne_eval.report.wording import (
    OTHER_PROFILE,
    SIMULATOR_LABELS,
    departures,
    network_text,
    on_one_line,
    policy_source,
)
from velodyne_eval.rollout.metrics import METRICS
from velodyne_eval.store.files import REPORT
from velodyne_eval.store.record import RunRecord, Status
from velodyne_eval.task.profile import REFERENCE, profile_line
from velodyne_eval.text import listing

_TITLE = "Study"
_MOST_NOTICES = 12
_MOST_METHODS_NAMED = 8
_MOST_CELLS_NAMED = 3
_MOST_COLUMNS = 6  # Of worlds. More would not fit across a sheet of paper.


def unfinished_study() -> Document:
    """Return the page that stands in while runs are played, so that a killed study leaves no earlier table behind."""
    reason = "The study has not finished: it is still going, or it was killed. The same command resumes it."
    data = {"status": Status.INCOMPLETE.value, "reason": reason, "exit_code": int(ExitCode.INCOMPLETE), "cells": []}
    return Document(_TITLE, "INCOMPLETE", headline=[reason], tone="bad", data=data)


def study_report(result: StudyResult, folder: Path) -> Document:
    """Describe a study whose output folder is `folder`."""
    stamp = _stamp(result)
    notices = _seed_notices(result) + _time_notices(result) + _run_notices(result)
    overall = [_interquartile_table(result), _improvement_table(result)]
    details = [_cell_table(result, folder), _method_table(result), _condition_table(result)]
    if result.unfinished:
        details.insert(0, _unfinished_table(result))
    sections = [
        Section("Success", _success_tables(result, folder)),
        Section("Time score", _time_score_tables(result)),
        Section("Over all worlds and conditions", [table for table in overall if table.rows]),
        Section("Figures", pictures=[*robustness_curves(result), *overlaid_paths(result)]),
        Section("In detail", details),
    ]
    return Document(
        title=_TITLE,
        stamp=stamp,
        headline=_headline(result),
        tone="plain" if result.status is Status.COMPLETE else "bad",
        notices=notices,
        sections=[section for section in sections if section.tables or section.pictures],
        data={**_study_json(result, stamp), "notices": notices, "output": str(folder)},
    )


def _stamp(result: StudyResult) -> str:
    simulators = set()
    all_departures = set()
    for run in result.unfinished.values():
        if run.record and run.record.simulator:
            simulators.add(SIMULATOR_LABELS[run.record.simulator])
    for key, cell in result.cells.items():
        for record in cell.records:
            simulators.add(SIMULATOR_LABELS[record.simulator])
            run_departures = set(departures(record))
            if not _keys_beside_condition(result, key, record):
                run_departures.discard(OTHER_PROFILE)  # A condition's own keys are named where its results are.
            all_departures |= run_departures
    simulator = " AND ".join(sorted(simulators)) or SIMULATOR_LABELS[None]
    status = result.status.value if result.status is Status.COMPLETE else result.status.value.upper()
    return "; ".join([f"Simulator: {simulator}", *sorted(all_departures), status])


def _keys_beside_condition(result: StudyResult, cell: CellKey, record: RunRecord) -> list[str]:
    """The keys in which a run's profile is not the reference, other than those that its condition sets."""
    return [key for key in record.profile.differences(REFERENCE) if key not in result.conditions[cell.condition]]


def _headline(result: StudyResult) -> list[str]:
    if result.best is None:
        return _unfinished_headline(result)
    mean = result.aggregates.interquartile_means[result.best]
    low, high = mean.interval
    figure = f"{mean.value:.1%} (95% interval {low:.1%} to {high:.1%})"
    return [
        f"Highest interquartile mean of success: {result.best}, {figure}",
        f"Methods: {len(result.methods)}. Worlds: {len(result.worlds)}. Conditions: {len(result.conditions)}.",
    ]


def _unfinished_headline(result: StudyResult) -> list[str]:
    """The count of unfinished cells, then for each cause its cells and its remedy."""
    unfinished = result.unfinished
    opening = f"INCOMPLETE: {len(unfinished):,} of {len(result.cells):,} cells did not finish, and have no figure."
    if all(run.was_only_stopped for run in unfinished.values()):
        return [f"{opening} {RESUMES}", *result.reason.splitlines()]
    cells_by_cause: dict[Cause, list[CellKey]] = defaultdict(list)
    for key, run in unfinished.items():
        cells_by_cause[run.cause].append(key)
    lines = [opening, *result.reason.splitlines()]
    for keys in cells_by_cause.values():
        cells = listing([_cell_name(key) for key in keys], _MOST_CELLS_NAMED)
        first_run = unfinished[keys[0]]
        lines += f"{cells}: {cause_text(first_run)}".splitlines()
        lines.append(_remedy(first_run))
    return lines


def _remedy(run: UnfinishedRun) -> str:
    return remedy_text(run, "the same command", "run the study again, which plays what has changed")


def _seed_notices(result: StudyResult) -> list[str]:
    if not result.too_few_seeds:
        return []
    counts = [f"{method} has {result.seed_counts[method]}" for method in result.too_few_seeds]
    return [
        f"Too few training seeds to say much of a method: {listing(counts, _MOST_METHODS_NAMED)}. "
        f"Train {ENOUGH_SEEDS} or more. "
        "With one, an interval covers only the scenarios, and not how much another training run would differ."
    ]


def _time_notices(result: StudyResult) -> list[str]:
    """Say so if conditions differ in their step's length, and thereby in how long an episode may last."""
    limits_s = {
        key.condition: record.bounds.max_steps * record.profile.step_s
        for key, cell in result.cells.items()
        for record in cell.records
        if record.profile.time_limit_s is None
    }
    if len(set(limits_s.values())) < 2 or not any("step_s" in keys for keys in result.conditions.values()):
        return []
    limits = listing([f"{limit_s:g} s under {name}" for name, limit_s in limits_s.items()], _MOST_METHODS_NAMED)
    return [
        f"The conditions do not have the same time: {limits}. That can change the success by itself. "
        "Put time_limit_s in the study's profile."
    ]


def _run_notices(result: StudyResult) -> list[str]:
    """Each of the runs' own notices once, after the methods and worlds that have it."""
    places_by_notice: dict[str, set[str]] = defaultdict(set)
    for key, cell in result.cells.items():
        for record in cell.records:
            for notice in record.notices:
                places_by_notice[notice].add(f"{key.method} in {key.world}")
    notices = [f"{listing(sorted(places), _MOST_CELLS_NAMED)}: {text}" for text, places in places_by_notice.items()]
    left_out = len(notices) - _MOST_NOTICES
    if left_out > 0:
        return [*notices[:_MOST_NOTICES], f"The runs themselves have {left_out:,} more notices."]
    return notices


def _success_tables(result: StudyResult, folder: Path) -> list[Table]:
    tables = []
    for condition in result.conditions:
        for first in range(0, len(result.worlds), _MOST_COLUMNS):
            tables.append(_success_table(result, condition, result.worlds[first : first + _MOST_COLUMNS], folder))
    return tables


def _success_table(result: StudyResult, condition: str, worlds: Sequence[str], folder: Path) -> Table:
    rows: list[list[Cell]] = []
    for method in result.methods:
        successes = [_linked_success(result.cells[CellKey(method, world, condition)], folder) for world in worlds]
        rows.append([method, number(result.seed_counts[method]), *successes])
    note = "The mean over the training seeds, with a 95% interval that covers both seeds and scenarios."
    return Table(f"Success (%), {condition}", ("Method", "Seeds", *worlds), rows, note)


def _time_score_tables(result: StudyResult) -> list[Table]:
    """A table in BARN's own form for each world and condition whose scenarios have reference times."""
    rows_by_title: dict[str, list[list[Cell]]] = defaultdict(list)
    for key, cell in result.cells.items():
        score = cell.score
        if score and score.time_score is not None:
            rates = [number(rate, ".1%") for rate in (score.success.value, score.collision_rate, score.time_limit_rate)]
            row: list[Cell] = [key.method, *rates, number(score.time_score, ".4f")]
            rows_by_title[f"Time score in {key.world}, {key.condition}"].append(row)
    columns = "Method", "Goals", "Collisions", "Time limits", "Time score"
    return [Table(title, columns, rows, METRICS["time_score"].meaning) for title, rows in rows_by_title.items()]


def _linked_success(cell: StudyCell, folder: Path) -> Number:
    success = _percent(cell.score.success) if cell.score else Number(None, "not finished")
    link = _linked_name(cell, folder)
    return success._replace(address=link.address) if isinstance(link, Link) else success


def _linked_name(cell: StudyCell, folder: Path) -> Cell:
    return page_link(_cell_name(cell.key), cell.entries[0].folder / REPORT, folder)


def _cell_name(key: CellKey) -> str:
    return " / ".join(key)


def _percent(estimate: Estimate) -> Number:
    low, high = estimate.interval
    return Number(estimate.value, f"{100 * estimate.value:.1f} ({100 * low:.1f} to {100 * high:.1f})")


def _interquartile_table(result: StudyResult) -> Table:
    rows: list[list[Cell]] = [
        [method, _percent(mean)] for method, mean in result.aggregates.interquartile_means.items()
    ]
    note = "The mean of the middle half of a method's runs, by success. Outliers move it less than a plain mean."
    return Table("Interquartile mean of success (%)", ("Method", "IQM"), rows, note)


def _improvement_table(result: StudyResult) -> Table:
    rows: list[list[Cell]] = [
        [f"{improvement.method} over {improvement.over}", _percent(improvement.probability)]
        for improvement in result.aggregates.improvements
    ]
    note = "How often a seed of the first beats one of the second, in one world and condition. 50% is no difference."
    return Table("Probability of improvement (%)", ("Pair", "Probability"), rows, note)


def _unfinished_table(result: StudyResult) -> Table:
    rows = [(_cell_name(key), on_one_line(cause_text(run)), _remedy(run)) for key, run in result.unfinished.items()]
    return Table("Not finished", ("Cell", "Why", "Remedy"), rows)


def _cell_table(result: StudyResult, folder: Path) -> Table:
    columns = "Cell", "Episodes a seed", "Success", "95% low", "95% high", "Collisions", "SPL"
    rows: list[list[Cell]] = []
    for cell in result.cells.values():
        score = cell.score
        if score is None:
            numbers = [number(None)] * (len(columns) - 1)
        else:
            numbers = [
                number(len(score.goals.scenario_ids)),
                number(score.success.value, ".1%"),
                *interval_cells(score.success.interval, ".1%"),
                number(score.collision_rate, ".1%"),
                number(score.spl, ".3f"),
            ]
        rows.append([_linked_name(cell, folder), *numbers])
    note = f"SPL: {METRICS['spl'].meaning} Each cell's first run has a page; velodyne-eval report makes any other."
    return Table("Every cell", columns, rows, note)


def _method_table(result: StudyResult) -> Table:
    """Each method's files, networks and profile keys."""
    facts_by_method: dict[str, list[str]] = defaultdict(list)
    for key, cell in result.cells.items():
        for record in cell.records:
            overrides = record.profile.overrides()
            facts = facts_by_method[key.method]
            facts += [policy_source(record), network_text(record)]
            facts += [profile_line(name, overrides[name]) for name in _keys_beside_condition(result, key, record)]
    rows = [
        (method, "; ".join(fact for fact in dict.fromkeys(facts) if fact)) for method, facts in facts_by_method.items()
    ]
    return Table("Methods", (), rows or [("None", "has finished")])


def _condition_table(result: StudyResult) -> Table:
    rows = []
    for condition, values in result.conditions.items():
        lines = [profile_line(key, value) for key, value in values.items()]
        rows.append((condition, ", ".join(lines) or "no change"))
    return Table("Conditions", (), rows)


def _study_json(result: StudyResult, stamp: str) -> dict[str, object]:
    means = result.aggregates.interquartile_means
    return {
        "status": result.status.value,
        "reason": result.reason,
        "exit_code": int(result.exit_code),
        "source": stamp,
        "cells": [_cell_json(cell) for cell in result.cells.values()],
        "interquartile_means": [{"method": method, **mean._asdict()} for method, mean in means.items()],
        "improvements": [
            {"method": improvement.method, "over": improvement.over, **improvement.probability._asdict()}
            for improvement in result.aggregates.improvements
        ],
    }


def _cell_json(cell: StudyCell) -> dict[str, object]:
    score = cell.score
    return {
        **cell.key._asdict(),
        "status": cell.status.value,
        "reason": cause_text(cell.unfinished) if cell.unfinished else "",
        "success_rate": score.success.value if score else None,
        "success_interval": score.success.interval if score else None,
        "success_by_seed": score.goals.rates.tolist() if score else None,
        "collision_rate": score.collision_rate if score else None,
        "time_limit_rate": score.time_limit_rate if score else None,
        "spl": score.spl if score else None,
        "time_score": score.time_score if score else None,
        "runs": [str(entry.folder) for entry in cell.entries],
    }
