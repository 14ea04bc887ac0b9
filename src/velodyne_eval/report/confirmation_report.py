"""The report of a confirmation: an estimate, what it rests on, and where the two simulators disagree."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Sequence

import numpy as np

from velodyne_eval.analysis import strata
from velodyne_eval.analysis.statistics import Z
from velodyne_eval.analysis.strata import Stratum
from velodyne_eval.errors import EvalError
from velodyne_eval.report.document import Cell, Document, Link, Section, Table, episode_link, number, page_link
from velodyne_eval.report.maps import Side, disagreements_picture
from velodyne_eval.report.player import player
from velodyne_eval.report.run_report import run_page, run_report
from velodyne_eval.report.wording import OUTCOME_TITLES, SIMULATOR_LABELS, departures, policy_name
from velodyne_eval.store.files import REPORT
from velodyne_eval.store.reader import Run
from velodyne_eval.store.record import Status

_PRECISIONS = 0.1, 0.075, 0.05, 0.03, 0.02, 0.01
_USUAL_STEPS_PER_S, _RESET_STEPS = 5.0, 8  # Of one Gazebo with the reference's lidar, until this run has measured it.
_MOST_LISTED = 50


@dataclass(frozen=True)
class Confirmation:
    runs: Sequence[Run]  # One built-in run, or two to be compared.
    chances: np.ndarray
    layers: Sequence[Stratum]
    samples: Sequence[np.ndarray]  # The episodes drawn from each.
    chosen: np.ndarray  # All of those, in the order in which they are played.
    folder: Path

    @property
    def _paired(self) -> bool:
        return len(self.runs) > 1

    def cost(self) -> str:
        count = len(self.chosen)
        half_width = strata.expected_half_width(self.layers, count, self._paired)
        return (
            f"{count:,} of the {len(self.runs[0]):,} scenarios should give a 95% interval of about "
            f"{100 * half_width:.1f} points either way, in {self._minutes(count, ()):.0f} minutes on one Gazebo."
        )

    def forecast(self) -> Document:
        costs = self._costs(())
        data = {"status": "planned", "exit_code": 0, "episodes": len(self.chosen), "costs": costs}
        sections = [Section("The plan", [self._strata(None), _cost_table(costs)])]
        return Document(
            "Confirmation", "A forecast; nothing was played on Gazebo", [self.cost()], "plain", [], sections, data
        )

    def document(self, played: Sequence[Run], error: EvalError | None) -> Document:
        """`played` holds the complete runs of the chosen episodes, unless there is an `error`."""
        names, total = [policy_name(run.record) for run in self.runs], len(self.runs[0])
        title = f"Confirmation of {' against '.join(names)}"
        data: dict[str, Any] = {"runs": [str(run.folder.absolute()) for run in self.runs], "output": str(self.folder)}
        data.update(
            scenarios=total, episodes=len(self.chosen), chosen=self.chosen.tolist(), builtin=_rate(self.runs).mean()
        )
        if error:
            status = Status.of(error.exit_code).value
            data.update(status=status, reason=str(error), exit_code=int(error.exit_code), estimate=None, interval=None)
            verdict = [f"{status.upper()}: there is no estimate. The same command resumes.", *str(error).splitlines()]
            return Document(
                title, status.upper(), verdict, "bad", [], [Section("The plan", [self._strata(None)])], data
            )
        results = [_rate(played)[np.searchsorted(self.chosen, sample)] for sample in self.samples]
        value, (low, high) = strata.estimate(self.layers, results, self._paired)
        simulator = SIMULATOR_LABELS[played[0].record.simulator]
        real = f"{len(self.chosen) * len(played):,} real episodes"
        stamp = f"ESTIMATE for {simulator}, from {real} of {total:,} scenarios; world {self.runs[0].record.world.name}"
        stamp = "; ".join([stamp, *dict.fromkeys(part for run in played for part in departures(run.record))])
        if self._paired:
            figure = f"{100 * value:+.1f} points (95% interval {100 * low:+.1f} to {100 * high:+.1f})"
            verdict = [f"Estimated success of {names[0]} minus that of {names[1]}: {figure}"]
            verdict.append(f"{names[high < 0]} is better there." if low * high > 0 else "They are too close to call.")
        else:
            verdict = [f"Estimated success: {value:.1%} (95% interval {low:.1%} to {high:.1%})"]
        unlike = self._disagreements(played)
        before = f"{100 * data['builtin']:+.1f} points" if self._paired else f"{data['builtin']:.1%}"
        verdict.append(f"The built-in run gave {before}. The outcome differs in {len(unlike):,} of the {real}.")
        verdict.append(
            "The interval is for these scenarios. It covers the choice of episodes and the simulator's own chance."
        )
        costs = self._costs(played)
        data.update(status="complete", reason="", exit_code=0, estimate=value, interval=(low, high), source=stamp)
        data.update(simulator=played[0].record.simulator, disagreements=unlike, costs=costs)
        sections = [Section("What it rests on", [self._strata(results), _cost_table(costs), self._runs(played)])]
        sides, disputed = self._sides(played), list(dict.fromkeys(each["episode"] for each in unlike))
        if unlike:
            picture = disagreements_picture(sides, disputed)
            sections.append(Section("Where the simulators disagree", [self._listed(unlike)], [picture]))
        offered, others = [*disputed, *self.chosen.tolist()], "velodyne-eval report RUN --episode N"
        sections.append(Section("Play a scenario", player=player(sides, (), offered, "disagreements first", others)))
        pages = {run_page(number): run_report(run) for number, run in enumerate(self.runs)}
        notices = [notice for run in played for notice in run.record.notices[1:]]  # The first says not to quote them.
        return Document(title, stamp, verdict, "plain", list(dict.fromkeys(notices)), sections, data, pages)

    def _sides(self, played: Sequence[Run]) -> list[Side]:
        sides, places = [], {episode: place for place, episode in enumerate(self.chosen.tolist())}
        for ours, theirs in zip(self.runs, played):
            who = f"{policy_name(ours.record)}, " if self._paired else ""
            again = "on Gazebo" if theirs.record.simulator == "gazebo" else "played again"
            sides += [Side(f"{who}built-in run", ours), Side(f"{who}{again}", theirs, places)]
        return sides

    def _strata(self, results: Sequence[np.ndarray] | None) -> Table:
        rows: list[Sequence[Cell]] = []
        for i, (layer, sample) in enumerate(zip(self.layers, self.samples)):
            found = number(results[i].mean() if results else None, "+.1%" if self._paired else ".1%")
            rows.append((layer.name, number(len(layer.episodes)), number(len(sample)), found))
        columns = "The replays were", "Scenarios", "Drawn", "Difference" if self._paired else "Success"
        note = (
            "Each scenario was replayed on the built-in simulator from slightly other starts. Rows count by their size."
        )
        return Table("Strata", columns, rows, note)

    def _minutes(self, count: int, played: Sequence[Run]) -> float:
        """Split episodes are the long ones, so the steps are counted by stratum."""
        sizes, steps = (
            strata.allocate(self.layers, count),
            sum(run.steps + _RESET_STEPS for run in self.runs),
        )
        expected = sum(size * np.asarray(steps)[layer.episodes].mean() for size, layer in zip(sizes, self.layers))
        return float(expected / ((played and played[0].record.timing.steps_per_s) or _USUAL_STEPS_PER_S) / 60)

    def _costs(self, played: Sequence[Run]) -> list[dict[str, Any]]:
        costs, variance = [], max(_rate(self.runs).var(), 0.01)
        for precision in _PRECISIONS:
            if count := strata.sample_for(self.layers, precision, self._paired):
                plain, minutes = round(variance * (Z / precision) ** 2), self._minutes(count, played)
                costs.append({"precision": precision, "episodes": count, "plain_episodes": plain, "minutes": minutes})
        return costs

    def _runs(self, played: Sequence[Run]) -> Table:
        rows: list[Sequence[Cell]] = []
        for place, (ours, theirs) in enumerate(zip(self.runs, played)):
            rows.append(("The built-in run", Link(ours.folder.resolve().name, f"{run_page(place)}.html")))
            rows.append(("Its real episodes", page_link(theirs.folder.name, theirs.folder / REPORT, self.folder)))
        return Table("Runs", (), rows)

    def _disagreements(self, played: Sequence[Run]) -> list[dict[str, Any]]:
        return [
            {
                "run": i,
                "episode": index,
                "played_as": place,
                "builtin": ours.outcomes[index],
                "live": theirs.outcomes[place],
            }
            for i, (ours, theirs) in enumerate(zip(self.runs, played))
            for place, index in enumerate(self.chosen.tolist())
            if ours.outcomes[index] != theirs.outcomes[place]
        ]

    def _listed(self, unlike: Sequence[dict[str, Any]]) -> Table:
        rows: list[Sequence[Cell]] = []
        for each in unlike[:_MOST_LISTED]:
            link, chance = episode_link(each["episode"]), self.chances[each["run"], each["episode"]]
            if self._paired:
                link = link._replace(text=f"{link.text} of {policy_name(self.runs[each['run']].record)}")
            rows.append((link, OUTCOME_TITLES[each["builtin"]], OUTCOME_TITLES[each["live"]], number(chance, ".0%")))
        note = f"The first {_MOST_LISTED}; the JSON lists them all." if len(unlike) > _MOST_LISTED else ""
        columns = "Episode", "Built-in run", "Real episode", "Goals in the replays"
        return Table("Episodes that ended otherwise", columns, rows, note)


def _rate(runs: Sequence[Run]) -> np.ndarray:
    """For each episode, 1 for a goal; of two runs, the first's minus the second's."""
    return np.asarray(runs[0].reached.astype(float) - (runs[1].reached if len(runs) > 1 else 0))


def _cost_table(costs: Sequence[dict[str, Any]]) -> Table:
    rows: list[Sequence[Cell]] = [
        (
            f"{100 * each['precision']:g} points",
            number(each["episodes"]),
            number(each["minutes"], ",.0f"),
            number(each["plain_episodes"]),
        )
        for each in costs
    ]
    note = (
        "Half the width of the 95% interval. The last column is for a plain random sample, by the normal approximation."
    )
    return Table("What a precision costs", ("Precision", "Scenarios", "Minutes", "Without the replays"), rows, note)
