"""Checkpoints in order of merit, and the document that shows them."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Sequence

from velodyne_eval.analysis.comparison import corrected, pair_up
from velodyne_eval.analysis.measures import Rate, success_of
from velodyne_eval.errors import ExitCode
from velodyne_eval.report.document import Cell, Document, Section, Table, number, page_link
from velodyne_eval.report.figures import learning_curve
from velodyne_eval.report.run_report import RATE_COLUMNS, rate_cells
from velodyne_eval.report.wording import INTERVAL_NOTE, TOO_CLOSE, network_text, rate_text, setting_stamp
from velodyne_eval.store.files import REPORT
from velodyne_eval.store.reader import Run
from velodyne_eval.store.record import RunRecord, Status


@dataclass(frozen=True)
class Entry:
    """One file. Only a complete run has `run`, and with it a score."""

    name: str
    path: Path
    status: str
    reason: str = ""
    record: RunRecord | None = None
    folder: Path | None = None
    run: Run | None = None

    @property
    def success(self) -> Rate | None:
        return success_of(self.run) if self.run else None

    @property
    def mean_return(self) -> float | None:
        return self.run.record.summary.mean_return if self.run and self.run.record.summary else None

    @property
    def sha256(self) -> str | None:
        return self.record.checkpoint.sha256 if self.record and self.record.checkpoint else None

    @property
    def hints(self) -> dict[str, str]:
        return self.record.hints if self.record else {}

    def described(self) -> dict[str, Any]:
        facts = {key: getattr(self, key) for key in ("name", "status", "reason", "mean_return", "sha256", "hints")}
        places = {"path": str(self.path), "run": str(self.folder) if self.folder else None}
        facts["network"] = self.record and network_text(self.record)
        return {**facts, **places, "success": self.success and self.success.model_dump()}


@dataclass
class Leaderboard:
    """It says `incomplete` until the winner has been tested."""

    entries: list[Entry] = field(default_factory=list)  # In order of name.
    test: Entry | None = None
    reason: str = "It has not finished: it is still going, or it was killed."
    exit_code: ExitCode = ExitCode.INCOMPLETE

    @property
    def ranked(self) -> list[Entry]:
        """By goals, then by mean return; among equals, the earlier."""
        scores = [(entry.success.count, entry.mean_return, entry) for entry in self.entries if entry.success]
        return [entry for _, _, entry in sorted(scores, key=lambda score: score[:2], reverse=True)]

    def document(self, folder: Path) -> Document:
        ranked, complete = self.ranked, self.exit_code == ExitCode.OK
        best = ranked[0].record if ranked else None
        status = Status.COMPLETE if complete else Status.of(self.exit_code)
        setting = setting_stamp(best) if best else "No checkpoint was scored"
        stamp = f"{setting}; {status.value if complete else status.value.upper()}"
        standings = _standings(ranked)
        unranked = [entry for entry in self.entries if not entry.run]
        notices = [f"{entry.name}: {hint}" for entry in self.entries for hint in entry.hints.values()]
        tables, pictures = [], []
        if best:
            tables.append(_leaders(standings, best, folder))
            place = [entry.name for entry in self.entries].index(ranked[0].name)
            pictures.append(learning_curve([(entry.name, entry.success) for entry in self.entries], place))
            notices += [note for note in best.notices if note not in best.hints.values()]
        if self.test and self.test.success and self.test.record:
            name = _linked(self.test.name, self.test.folder, folder)
            row = [name, *rate_cells(self.test.success), number(self.test.mean_return, ".1f")]
            note = f"{_scenarios(self.test.record)}, which played no part in the choice. {INTERVAL_NOTE}"
            columns = ("Checkpoint", *RATE_COLUMNS, "Return")
            tables.insert(0, Table("The winner on the test scenarios", columns, [row], note))
        if best:
            tables.append(Table("The leader's network", (), [(ranked[0].name, network_text(best))]))
        sections = [Section("Results", tables, pictures)]
        if unranked:
            rows = [(entry.name, entry.status, re.sub(r":?\n *", "; ", entry.reason)) for entry in unranked]
            sections.append(Section("Other files", [Table("Not ranked", ("File", "Status", "Why"), rows)]))
        curve = [entry.described() for entry in self.entries]
        data = {
            "status": status.value,
            "reason": self.reason,
            "exit_code": int(self.exit_code),
            "simulator": best and best.simulator,
            "source": stamp,
            "best": str(ranked[0].path) if complete else None,
            "test": self.test and self.test.described(),
            "leaderboard": standings,
            "not_ranked": [entry.described() for entry in unranked],
            "learning_curve": [{key: each[key] for key in ("name", "success", "mean_return")} for each in curve],
            "notices": notices,
            "output": str(folder),
        }
        tone = "plain" if complete else "bad"
        return Document("Checkpoint ranking", stamp, self._verdict(status, standings), tone, notices, sections, data)

    def _verdict(self, status: Status, standings: Sequence[dict[str, Any]]) -> list[str]:
        if status is not Status.COMPLETE or not (self.test and self.test.success):
            leader = [f"Leading so far, and not tested: {each['path']}" for each in standings[:1]]
            return [f"{status.value.upper()}: no winner is named.", *self.reason.splitlines(), *leader]
        figure = f"Its success on separate test scenarios, the figure to quote: {rate_text(self.test.success)}"
        lines = [f"Best: {standings[0]['path']}", figure]
        close = sum(each["against_best"] == TOO_CLOSE for each in standings)
        if close:
            lines.append(f"Too close to call against it: {close} of the other {len(standings) - 1}.")
        return lines


def _standings(ranked: Sequence[Entry]) -> list[dict[str, Any]]:
    runs = [entry.run for entry in ranked if entry.run]
    pairs = corrected([pair_up("best", "other", runs[0], other) for other in runs[1:]], len(runs))
    verdicts = [("best", None), *(("worse" if pair.better else TOO_CLOSE, pair.adjusted_p) for pair in pairs)]
    return [
        {"rank": rank, **entry.described(), "against_best": verdict, "adjusted_p": p}
        for rank, (entry, (verdict, p)) in enumerate(zip(ranked, verdicts), start=1)
    ]


def _scenarios(record: RunRecord) -> str:
    path = record.scenarios.path
    return f"The scenarios of {path}" if path else f"Scenarios sampled with seed {record.seed}"


def _linked(name: str, run: Path | str | None, home: Path) -> Cell:
    return page_link(name, Path(run, REPORT), home) if run else name


def _leaders(standings: Sequence[dict[str, Any]], best: RunRecord, home: Path) -> Table:
    rows: list[Sequence[Cell]] = []
    for each in standings:
        scores = *rate_cells(Rate(**each["success"])), number(each["mean_return"], ".1f")
        rows.append((_linked(each["name"], each["run"], home), number(each["rank"]), *scores, each["against_best"]))
    columns = ("Checkpoint", "Rank", *RATE_COLUMNS, "Return", "Against the best")
    note = f"{_scenarios(best)}. The leader's rate here is flattered by its having been chosen for it."
    note += " Return is the mean sum of an episode's rewards."
    return Table("Leaderboard on the validation scenarios", columns, rows, note)
