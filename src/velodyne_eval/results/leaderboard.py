"""Checkpoints in order of merit, and the document that shows them."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Sequence

import numpy as np

from velodyne_eval.errors import ExitCode
from velodyne_eval.results.comparison import TOO_CLOSE, corrected, pair_up
from velodyne_eval.results.document import Cell, Document, Section, Table, number
from velodyne_eval.results.metrics import rate
from velodyne_eval.results.report import RATE_COLUMNS, rate_cells, rate_text
from velodyne_eval.results.run_folder import Status
from velodyne_eval.results.wording import setting_stamp


@dataclass(frozen=True)
class Entry:
    """One file. Only a complete run has `reached`, and with it a score."""

    name: str
    path: Path
    status: str
    reason: str = ""
    header: dict[str, Any] = field(default_factory=dict)
    folder: Path | None = None
    reached: np.ndarray | None = None

    @property
    def success(self) -> dict[str, Any] | None:
        return None if self.reached is None else rate(int(self.reached.sum()), len(self.reached))

    @property
    def mean_return(self) -> float | None:
        return None if self.reached is None else float(self.header["summary"]["mean_return"])

    def record(self) -> dict[str, Any]:
        checkpoint = self.header.get("checkpoint") or {}
        facts = {key: getattr(self, key) for key in ("name", "status", "reason", "success", "mean_return")}
        places = {"path": str(self.path), "run": str(self.folder) if self.folder else None}
        return {**facts, **places, "sha256": checkpoint.get("sha256"), "hints": self.header.get("hints", {})}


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
        scored = [entry for entry in self.entries if entry.reached is not None]
        return sorted(scored, key=lambda entry: (-entry.header["summary"]["goal"], -(entry.mean_return or 0)))

    def document(self, folder: Path, with_figure: bool = True) -> Document:
        ranked, complete = self.ranked, self.exit_code == ExitCode.OK
        status = Status.COMPLETE if complete else Status.of(self.exit_code)
        setting = setting_stamp(ranked[0].header) if ranked else "No checkpoint was scored"
        stamp = f"{setting}; {status.value if complete else status.value.upper()}"
        standings = _standings(ranked)
        curve = [entry.record() for entry in self.entries]
        unranked = [entry for entry in self.entries if entry.reached is None]
        tables, pictures = [], []
        if ranked:
            tables.append(_leaders(standings, ranked[0]))
        if ranked and with_figure:
            from velodyne_eval.results.figures import learning_curve

            place = next(i for i, entry in enumerate(self.entries) if entry is ranked[0])
            pictures.append(learning_curve(curve, place, stamp))
        if self.test and self.test.success:
            row = [self.test.name, *rate_cells(self.test.success), number(self.test.mean_return, ".1f")]
            note = f"{_scenarios(self.test)}, which played no part in the choice."
            tables.append(
                Table("The winner on the test scenarios", ("Checkpoint", *RATE_COLUMNS, "Return"), [row], note)
            )
        if unranked:
            rows = [(entry.name, entry.status, entry.reason) for entry in unranked]
            tables.append(Table("Not ranked", ("File", "Status", "Why"), rows))
        notices = [f"{entry.name}: {hint}" for entry in self.entries for hint in entry.header.get("hints", {}).values()]
        if ranked:
            notices += [note for note in ranked[0].header["notices"] if note not in ranked[0].header["hints"].values()]
        data = {
            "status": status.value,
            "reason": self.reason,
            "exit_code": int(self.exit_code),
            "simulator": ranked[0].header["simulator"] if ranked else None,
            "source": stamp,
            "best": str(ranked[0].path) if complete else None,
            "test": self.test and self.test.record(),
            "leaderboard": standings,
            "not_ranked": [entry.record() for entry in unranked],
            "learning_curve": [{key: each[key] for key in ("name", "success", "mean_return")} for each in curve],
            "notices": notices,
            "output": str(folder),
        }
        sections, tone = [Section("Results", tables, pictures)], "plain" if complete else "bad"
        return Document("Checkpoint ranking", stamp, self._verdict(status, standings), tone, notices, sections, data)

    def _verdict(self, status: Status, standings: Sequence[dict[str, Any]]) -> list[str]:
        if status is not Status.COMPLETE or not (self.test and self.test.success):
            leader = [f"Leading so far, and not tested: {each['path']}" for each in standings[:1]]
            return [f"{status.value.upper()}: no winner is named.", *self.reason.splitlines(), *leader]
        close = sum(each["against_best"] == TOO_CLOSE for each in standings)
        return [
            f"Best: {standings[0]['path']}",
            f"Its success on separate test scenarios, the figure to quote: {rate_text(self.test.success)}",
            *[f"Too close to call against it: {close} of the other {len(standings) - 1}."] * bool(close),
        ]


def _standings(ranked: Sequence[Entry]) -> list[dict[str, Any]]:
    goals = [entry.reached for entry in ranked if entry.reached is not None]
    pairs = corrected([pair_up("best", "other", goals[0], other) for other in goals[1:]], len(goals))
    verdicts = [("best", None), *(("worse" if pair.better else TOO_CLOSE, pair.adjusted_p) for pair in pairs)]
    return [
        {"rank": rank, **entry.record(), "against_best": verdict, "adjusted_p": p}
        for rank, (entry, (verdict, p)) in enumerate(zip(ranked, verdicts), start=1)
    ]


def _scenarios(entry: Entry) -> str:
    path = entry.header["scenarios"]["path"]
    return f"The scenarios of {path}" if path else f"Scenarios sampled with seed {entry.header['seed']}"


def _leaders(standings: Sequence[dict[str, Any]], best: Entry) -> Table:
    rows: list[Sequence[Cell]] = []
    for each in standings:
        scores = *rate_cells(each["success"]), number(each["mean_return"], ".1f")
        rows.append((each["name"], number(each["rank"]), *scores, each["against_best"]))
    columns = ("Checkpoint", "Rank", *RATE_COLUMNS, "Return", "Against the best")
    note = f"{_scenarios(best)}. The leader's rate here is flattered by its having been chosen for it."
    return Table("Leaderboard on the validation scenarios", columns, rows, note)
