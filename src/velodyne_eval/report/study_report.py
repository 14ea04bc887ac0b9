"""The report of a study: a paper's table, its aggregates and its figures."""

from __future__ import annotations

from pathlib import Path

from velodyne_eval.analysis.study import StudyCell, StudyResult
from velodyne_eval.errors import ExitCode
from velodyne_eval.report import study_tables as tables
from velodyne_eval.report.document import (
    Document,
    Section,
)
from velodyne_eval.report.remedies import cause_text
from velodyne_eval.report.study_figures import overlaid_paths, robustness_curves
from velodyne_eval.report.study_findings import study_headline, study_notices
from velodyne_eval.report.wording import (
    OTHER_PROFILE,
    SIMULATOR_LABELS,
    departures,
)
from velodyne_eval.store.record import Status

_TITLE = "Study"


def unfinished_study() -> Document:
    """Return the page that stands in while runs are played, so that a killed study leaves no earlier table behind."""
    reason = "The study has not finished: it is still going, or it was killed. The same command resumes it."
    data = {"status": Status.INCOMPLETE.value, "reason": reason, "exit_code": int(ExitCode.INCOMPLETE), "cells": []}
    return Document(_TITLE, "INCOMPLETE", headline=[reason], tone="bad", data=data)


def study_report(result: StudyResult, folder: Path) -> Document:
    """Describe a study whose output folder is `folder`."""
    stamp = _stamp(result)
    headline = study_headline(result)
    notices = study_notices(result)
    overall = [tables.interquartile_table(result), tables.improvement_table(result)]
    details = [
        tables.verdict_table(result),
        tables.cell_table(result),
        tables.run_table(result, folder),
        tables.method_table(result),
        tables.condition_table(result),
    ]
    if result.unfinished:
        details.insert(0, tables.unfinished_table(result))
    sections = [
        Section("Success", tables.success_tables(result)),
        Section("Changes", tables.change_tables(result)),
        Section("Time score", tables.time_score_tables(result)),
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
            if not tables.keys_beside_condition(result, key, record):
                run_departures.discard(OTHER_PROFILE)  # A condition's own keys are named where its results are.
            all_departures |= run_departures
    simulator = " AND ".join(sorted(simulators)) or SIMULATOR_LABELS[None]
    status = result.status.value if result.status is Status.COMPLETE else result.status.value.upper()
    return "; ".join([f"Simulator: {simulator}", *sorted(all_departures), status])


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
