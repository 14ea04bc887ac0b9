"""The report of a study: a paper's table, its aggregates and its figures."""

from __future__ import annotations

from collections import defaultdict
from itertools import product, zip_longest
from pathlib import Path
from typing import Sequence

from velodyne_eval.analysis.seeds import ENOUGH_SEEDS, Estimate
from velodyne_eval.analysis.standings import Standing
from velodyne_eval.analysis.statistics import ALPHA
from velodyne_eval.analysis.study import CellKey, StudyCell, StudyResult
from velodyne_eval.analysis.unfinished import Cause, UnfinishedRun
from velodyne_eval.errors import ExitCode
from velodyne_eval.report.document import (
    TIE,
    Cell,
    Document,
    Link,
    Links,
    Number,
    Section,
    Table,
    interval_cells,
    number,
    page_link,
)
from velodyne_eval.report.remedies import RESUMES, cause_text, remedy_text
from velodyne_eval.report.study_figures import overlaid_paths, robustness_curves
from velodyne_eval.report.study_findings import STANDING_TITLES, change_text, study_findings
from velodyne_eval.report.wording import (
    OTHER_PROFILE,
    SIMULATOR_LABELS,
    TOO_CLOSE,
    departures,
    network_text,
    on_one_line,
    p_text,
    policy_source,
)
from velodyne_eval.rollout.metrics import METRICS
from velodyne_eval.store.files import REPORT
from velodyne_eval.store.record import RunRecord, Status
from velodyne_eval.task.profile import REFERENCE, profile_line
from velodyne_eval.text import listing

_TITLE = "Study"
_ONE_FILE = "one file"
_NO_SEEDS = "none"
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
    headline = _headline(result)
    notices = _seed_notices(result) + _time_notices(result) + _run_notices(result)
    overall = [_interquartile_table(result), _improvement_table(result)]
    details = [
        _verdict_table(result),
        _cell_table(result),
        _run_table(result, folder),
        _method_table(result),
        _condition_table(result),
    ]
    if result.unfinished:
        details.insert(0, _unfinished_table(result))
    sections = [
        Section("Success", _success_tables(result)),
        Section("Changes", _change_tables(result)),
        Section("Time score", _time_score_tables(result)),
        Section("Over all worlds and conditions", [table for table in overall if table.rows]),
        Section("Figures", pictures=[*robustness_curves(result), *overlaid_paths(result)]),
        Section("In detail", [table for table in details if table.rows]),
    ]
    return Document(
        title=_TITLE,
        stamp=stamp,
        headline=headline,
        tone="plain" if result.status is Status.COMPLETE else "bad",
        notices=notices,
        sections=[section for section in sections if section.tables or section.pictures],
        data={**_study_json(result, stamp), "findings": headline, "notices": notices, "output": str(folder)},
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
    if result.status is Status.COMPLETE:
        return study_findings(result)
    return _unfinished_headline(result) + (study_findings(result) if result.verdicts else [])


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


def _world_groups(result: StudyResult) -> list[Sequence[str]]:
    """Split the worlds into the columns of one table after another."""
    return [result.worlds[first : first + _MOST_COLUMNS] for first in range(0, len(result.worlds), _MOST_COLUMNS)]


def _success_tables(result: StudyResult) -> list[Table]:
    anchors = _anchors(result)
    note = _success_note(result)
    tables = []
    for condition, worlds in product(result.conditions, _world_groups(result)):
        rows: list[list[Cell]] = []
        for method in result.methods:
            keys = [CellKey(method, world, condition) for world in worlds]
            successes = [_marked_success(result, key)._replace(address=f"#{anchors[key]}") for key in keys]
            rows.append([method, _seeds_cell(result, method), *successes])
        tables.append(Table(f"Success (%), {condition}", ("Method", "Seeds", *worlds), rows, note))
    return tables


def _marked_success(result: StudyResult, key: CellKey) -> Number:
    score = result.cells[key].score
    if not score:
        return Number(None, "not finished")
    success = _percent(score.success)
    verdict = result.verdicts.get(key)
    if not verdict or len(result.methods) == 1:
        return success
    if verdict.standing is Standing.TOO_CLOSE:
        return success._replace(text=f"{TIE} {success.text}")
    return success._replace(bold=verdict.standing is Standing.BEST)


def _seeds_cell(result: StudyResult, method: str) -> Number:
    seeds = result.seed_counts[method]
    if seeds > 1:
        return number(seeds)
    return Number(seeds, _ONE_FILE if method in result.trained else _NO_SEEDS)


def _success_note(result: StudyResult) -> str:
    """Say what the marks mean, and what the intervals of each kind of row cover."""
    sentences = ["In parentheses is the 95% interval."]
    if max(result.seed_counts.values()) > 1:
        sentences.append(
            "For several training seeds it covers both seeds and scenarios, but is too narrow if a rare, much worse "
            "seed is not among them."
        )
    kinds = {_seeds_cell(result, method).text for method in result.methods}
    if _ONE_FILE in kinds:
        sentences.append(f"In a row marked {_ONE_FILE} it covers only the scenarios, and not another training run.")
    if _NO_SEEDS in kinds:
        sentences.append("In a row with no seeds it covers the scenarios.")
    if len(result.methods) > 1:
        sentences.append(
            f"The highest mean of a column is bold, {TIE} marks those that are {TOO_CLOSE} against it, and the rest "
            "are worse, by paired tests with Holm's adjustment over the whole study."
        )
    return " ".join(sentences)


def _change_tables(result: StudyResult) -> list[Table]:
    first, *others = result.conditions
    note = (
        "In parentheses is the 95% interval, from the same policies under both conditions. Each interval stands "
        "alone, so about one in twenty leaves out zero by chance."
    )
    tables = []
    for condition, worlds in product(others, _world_groups(result)):
        rows: list[list[Cell]] = []
        for method in result.methods:
            changes = [result.changes.get(CellKey(method, world, condition)) for world in worlds]
            cells = [Number(change.value, change_text(change)) if change else number(None) for change in changes]
            rows.append([method, _seeds_cell(result, method), *cells])
        title = f"Change in success (points), from {first} to {condition}"
        tables.append(Table(title, ("Method", "Seeds", *worlds), rows, note))
    return tables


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


def _anchors(result: StudyResult) -> dict[CellKey, str]:
    """Name each cell's row in the table of runs."""
    return {key: f"cell{place}" for place, key in enumerate(result.cells, start=1)}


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
    """Leave out a pair that met only once, because its probability can only read as a certainty."""
    tasks = len(result.worlds) * len(result.conditions)
    rows: list[list[Cell]] = [
        [f"{improvement.method} over {improvement.over}", _percent(improvement.probability)]
        for improvement in result.aggregates.improvements
        if result.seed_counts[improvement.method] * result.seed_counts[improvement.over] * tasks > 1
    ]
    note = (
        "How often a seed of the first beats one of the second, in one world and condition. 50% is no difference. "
        "It ignores the size of the lead, is not adjusted for the number of pairs, and is no verdict."
    )
    return Table("Probability of improvement (%)", ("Pair", "Probability"), rows, note)


def _unfinished_table(result: StudyResult) -> Table:
    rows = [(_cell_name(key), on_one_line(cause_text(run)), _remedy(run)) for key, run in result.unfinished.items()]
    return Table("Not finished", ("Cell", "Why", "Remedy"), rows)


def _cell_table(result: StudyResult) -> Table:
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
        rows.append([_cell_name(cell.key), *numbers])
    return Table("Every cell", columns, rows, f"SPL: {METRICS['spl'].meaning}")


def _verdict_table(result: StudyResult) -> Table:
    rows: list[list[Cell]] = []
    for key, verdict in result.verdicts.items():
        behind = Number(verdict.behind, f"{100 * verdict.behind:.1f}")
        p = number(None) if verdict.adjusted_p is None else Number(verdict.adjusted_p, p_text(verdict.adjusted_p))
        rows.append([_cell_name(key), STANDING_TITLES[verdict.standing], behind, p])
    note = (
        "p is the chance of so large a gap between equally good methods, adjusted for every pair in the study. "
        f"Below {ALPHA} a method is worse."
    )
    columns = "Cell", "Standing", "Points behind the best", "Adjusted p"
    return Table("Verdicts", columns, rows if len(result.methods) > 1 else [], note)


def _run_table(result: StudyResult, folder: Path) -> Table:
    rows = [(_cell_name(key), _run_links(result, cell, folder)) for key, cell in result.cells.items()]
    note = "Each run's own success is in parentheses. Seeds are counted from 0, in the order of their files."
    return Table("The runs of each cell", ("Cell", "Runs"), rows, note, anchors=list(_anchors(result).values()))


def _run_links(result: StudyResult, cell: StudyCell, folder: Path) -> Links:
    """List a cell's runs, each with a link to its page if it has one."""
    seeds = result.seed_counts[cell.key.method]
    is_pooled = len(cell.entries) > seeds
    links = []
    for entry, record in zip_longest(cell.entries, cell.records):
        names = [f"seed {entry.training_seed}"] if seeds > 1 else []
        if is_pooled and record:
            names.append(Path(record.world.name).stem)
        success = f" ({record.summary.success_rate:.1%})" if record and record.summary else ""
        link = page_link(f"{' in '.join(names) or 'run'}{success}", entry.folder / REPORT, folder)
        links.append(link if isinstance(link, Link) else Link(link, ""))
    return Links(", ".join(link.text for link in links), links)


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
        "cells": [_cell_json(result, cell) for cell in result.cells.values()],
        "interquartile_means": [{"method": method, **mean._asdict()} for method, mean in means.items()],
        "improvements": [
            {"method": improvement.method, "over": improvement.over, **improvement.probability._asdict()}
            for improvement in result.aggregates.improvements
        ],
    }


def _cell_json(result: StudyResult, cell: StudyCell) -> dict[str, object]:
    score = cell.score
    verdict = result.verdicts.get(cell.key)
    change = result.changes.get(cell.key)
    return {
        **cell.key._asdict(),
        "status": cell.status.value,
        "reason": cause_text(cell.unfinished) if cell.unfinished else "",
        "success_rate": score.success.value if score else None,
        "success_interval": score.success.interval if score else None,
        "success_by_seed": score.goals.rates.tolist() if score else None,
        "standing": verdict.standing.value if verdict else None,
        "adjusted_p": verdict.adjusted_p if verdict else None,
        "change": change.value if change else None,
        "change_interval": change.interval if change else None,
        "collision_rate": score.collision_rate if score else None,
        "time_limit_rate": score.time_limit_rate if score else None,
        "spl": score.spl if score else None,
        "time_score": score.time_score if score else None,
        "runs": [str(entry.folder) for entry in cell.entries],
    }
