"""The report of a ranking: the winner's test, the leaderboard and the learning curve."""

from __future__ import annotations

from pathlib import Path
from typing import Mapping

from velodyne_eval.analysis.ranking import Candidate, RankingResult, Standing
from velodyne_eval.report.document import Cell, Document, Section, Table, number, page_link
from velodyne_eval.report.figures import learning_curve
from velodyne_eval.report.remedies import invalid_text, remedy_text
from velodyne_eval.report.run_report import RATE_COLUMNS, rate_cells
from velodyne_eval.report.wording import INTERVAL_NOTE, TOO_CLOSE, network_text, on_one_line, rate_text, setting_stamp
from velodyne_eval.store.files import REPORT
from velodyne_eval.store.record import RunRecord, Status


def ranking_report(result: RankingResult, folder: Path, settings: Mapping[str, object]) -> Document:
    """Describe a ranking whose output folder is `folder`. Its JSON keeps `settings`, from which it is resumed."""
    complete = result.status is Status.COMPLETE
    setting = setting_stamp(result.standings[0].record) if result.standings else "No checkpoint was scored"
    stamp = f"{setting}; {result.status.value if complete else result.status.value.upper()}"
    notices = _notices(result)
    sections = [_results(result, folder)]
    if result.not_ranked:
        sections.append(Section("Other files", [_not_ranked_table(result)]))
    return Document(
        title="Checkpoint ranking",
        stamp=stamp,
        headline=_headline(result),
        tone="plain" if complete else "bad",
        notices=notices,
        sections=sections,
        data={**_ranking_json(result, stamp), "notices": notices, "output": str(folder), "settings": settings},
    )


def _headline(result: RankingResult) -> list[str]:
    if not (result.winner and result.test and result.test.success):
        return _unfinished_headline(result)
    lines = [
        f"Best: {result.winner.path}",
        f"Its success on separate test scenarios, the figure to quote: {rate_text(result.test.success)}",
    ]
    if result.too_close_to_call:
        others = len(result.standings) - 1
        lines.append(f"Too close to call against it: {result.too_close_to_call} of the other {others}.")
    return lines


def _unfinished_headline(result: RankingResult) -> list[str]:
    lines = [f"{result.status.value.upper()}: no winner is named.", *result.reason.splitlines()]
    if result.unfinished and not result.unfinished.was_only_stopped:
        remedy = remedy_text(result.unfinished, "a resumed or new ranking", "rank again into a new folder")
        lines.append(f"{invalid_text(result.unfinished)} {remedy}".strip())
    elif result.status is Status.INCOMPLETE:
        lines.append("To go on, give the same command with `--resume` and the ranking's output folder.")
    if result.leader:
        lines.append(f"Leading so far, and not tested: {result.leader.path}")
    return lines


def _notices(result: RankingResult) -> list[str]:
    """Every candidate's hints, and the other notices of the leader alone."""
    notices = [f"{candidate.name}: {hint}" for candidate in result.candidates for hint in candidate.hints.values()]
    if result.standings:
        record = result.standings[0].record
        notices += [notice for notice in record.notices if notice not in record.hints.values()]
    return notices


def _results(result: RankingResult, folder: Path) -> Section:
    if not result.standings:
        return Section("Results")
    leader = result.standings[0]
    tables = []
    if result.test and result.test.success and result.test.record:
        test = result.test
        row = [_linked_name(test, folder), *rate_cells(result.test.success), number(test.mean_return, ".1f")]
        note = f"{_scenarios_text(result.test.record)}, which played no part in the choice. {INTERVAL_NOTE}"
        tables.append(Table("The winner on the test scenarios", ("Checkpoint", *RATE_COLUMNS, "Return"), [row], note))
    tables.append(_leaderboard_table(result, folder))
    tables.append(Table("The leader's network", (), [(leader.candidate.name, network_text(leader.record))]))
    return Section("Results", tables, [learning_curve(result.candidates, leader.candidate)])


def _leaderboard_table(result: RankingResult, folder: Path) -> Table:
    rows: list[list[Cell]] = [
        [
            _linked_name(standing.candidate, folder),
            number(standing.rank),
            *rate_cells(standing.success),
            number(standing.candidate.mean_return, ".1f"),
            _against_best(standing),
        ]
        for standing in result.standings
    ]
    columns = ("Checkpoint", "Rank", *RATE_COLUMNS, "Return", "Against the best")
    note = (
        f"{_scenarios_text(result.standings[0].record)}. "
        "The leader's rate here is flattered by its having been chosen for it. "
        "Return is the mean sum of an episode's rewards."
    )
    return Table("Leaderboard on the validation scenarios", columns, rows, note)


def _not_ranked_table(result: RankingResult) -> Table:
    rows = [(candidate.name, candidate.status, on_one_line(candidate.reason)) for candidate in result.not_ranked]
    return Table("Not ranked", ("File", "Status", "Why"), rows)


def _against_best(standing: Standing) -> str:
    if standing.rank == 1:
        return "best"
    return "worse" if standing.worse else TOO_CLOSE


def _scenarios_text(record: RunRecord) -> str:
    path = record.scenarios.path
    return f"The scenarios of {path}" if path else f"Scenarios sampled with seed {record.seed}"


def _linked_name(candidate: Candidate, home: Path) -> Cell:
    if candidate.folder is None:
        return candidate.name
    return page_link(candidate.name, candidate.folder / REPORT, home)


def _ranking_json(result: RankingResult, stamp: str) -> dict[str, object]:
    return {
        "status": result.status.value,
        "reason": result.reason,
        "exit_code": int(result.exit_code),
        "simulator": result.standings[0].record.simulator if result.standings else None,
        "source": stamp,
        "best": str(result.winner.path) if result.winner else None,
        "test": _candidate_json(result.test) if result.test else None,
        "leaderboard": [_standing_json(standing) for standing in result.standings],
        "not_ranked": [_candidate_json(candidate) for candidate in result.not_ranked],
        "learning_curve": [
            {"name": candidate.name, "success": _success_json(candidate), "mean_return": candidate.mean_return}
            for candidate in result.candidates
        ],
    }


def _standing_json(standing: Standing) -> dict[str, object]:
    return {
        "rank": standing.rank,
        **_candidate_json(standing.candidate),
        "against_best": _against_best(standing),
        "adjusted_p": standing.adjusted_p,
    }


def _candidate_json(candidate: Candidate) -> dict[str, object]:
    return {
        "name": candidate.name,
        "status": candidate.status,
        "reason": candidate.reason,
        "mean_return": candidate.mean_return,
        "sha256": candidate.sha256,
        "hints": candidate.hints,
        "network": network_text(candidate.record) if candidate.record else None,
        "path": str(candidate.path),
        "run": str(candidate.folder) if candidate.folder else None,
        "success": _success_json(candidate),
    }


def _success_json(candidate: Candidate) -> dict[str, object] | None:
    return candidate.success.model_dump() if candidate.success else None
