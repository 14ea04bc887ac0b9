"""The report of a confirmation: an estimate, what it rests on, and where the two simulators disagree."""

from __future__ import annotations

from pathlib import Path
from typing import Sequence

from velodyne_eval.analysis.confirmation import ConfirmationDesign, ConfirmationResult, Cost
from velodyne_eval.analysis.seeds import Estimate
from velodyne_eval.errors import ExitCode
from velodyne_eval.report.document import Cell, Document, Link, Section, Table, episode_link, number, page_link
from velodyne_eval.report.maps import Side, disagreements_picture
from velodyne_eval.report.player import player
from velodyne_eval.report.remedies import RESUMES, invalid_text, remedy_text
from velodyne_eval.report.run_report import run_page, run_report
from velodyne_eval.report.wording import OUTCOME_TITLES, SIMULATOR_LABELS, departures, policy_name
from velodyne_eval.store.files import REPORT

_MOST_LISTED = 50


def cost_text(design: ConfirmationDesign) -> str:
    """Say what precision the design should give, and how long it should take."""
    return (
        f"{len(design.chosen):,} of the {design.scenarios:,} scenarios should give a 95% interval of about "
        f"{100 * design.expected_half_width:.1f} points either way, "
        f"in {design.expected_minutes:.0f} minutes on one Gazebo."
    )


def forecast_report(design: ConfirmationDesign) -> Document:
    """Describe a dry run: the design, and what other precisions would cost."""
    costs = design.costs()
    return Document(
        title="Confirmation",
        stamp="A forecast; nothing was played on Gazebo",
        headline=[cost_text(design)],
        sections=[Section("The plan", [_strata_table(design, ()), *_cost_tables(costs)])],
        data={
            "status": "planned",
            "exit_code": int(ExitCode.OK),
            "episodes": len(design.chosen),
            "costs": [cost._asdict() for cost in costs],
        },
    )


def confirmation_report(result: ConfirmationResult, folder: Path) -> Document:
    """Describe a confirmation whose output folder is `folder`, finished or not."""
    if result.estimate is None or result.interval is None:
        return _unfinished_report(result, folder)
    return _finished_report(result, Estimate(result.estimate, result.interval), folder)


def _unfinished_report(result: ConfirmationResult, folder: Path) -> Document:
    status = result.status.value.upper()
    run = result.unfinished
    if run is None or run.was_only_stopped:
        headline = [f"{status}: there is no estimate. {RESUMES}", *result.reason.splitlines()]
    else:
        remedy = remedy_text(run, "the same command", "confirm a new run")
        headline = [f"{status}: there is no estimate.", *result.reason.splitlines()]
        headline.append(f"{invalid_text(run)} {remedy}".strip())
    return Document(
        title=_title(result.design),
        stamp=status,
        headline=headline,
        tone="bad",
        sections=[Section("The plan", [_strata_table(result.design, ())])],
        data=_confirmation_json(result, folder),
    )


def _finished_report(result: ConfirmationResult, estimate: Estimate, folder: Path) -> Document:
    design = result.design
    stamp = _stamp(result)
    # Each live run's first notice says not to quote its own rate, which this page does not show.
    notices = [notice for run in result.played for notice in run.record.notices[1:]]
    return Document(
        title=_title(design),
        stamp=stamp,
        headline=_headline(result, estimate),
        notices=list(dict.fromkeys(notices)),
        sections=_sections(result, folder),
        data={
            **_confirmation_json(result, folder),
            "source": stamp,
            "simulator": result.played[0].record.simulator,
            "disagreements": [disagreement._asdict() for disagreement in result.disagreements],
            "costs": [cost._asdict() for cost in result.costs],
        },
        pages={run_page(place): run_report(run) for place, run in enumerate(design.runs)},
    )


def _names(design: ConfirmationDesign) -> list[str]:
    return [policy_name(run.record) for run in design.runs]


def _title(design: ConfirmationDesign) -> str:
    return f"Confirmation of {' against '.join(_names(design))}"


def _real_episodes_text(result: ConfirmationResult) -> str:
    return f"{sum(len(run) for run in result.played):,} real episodes"


def _stamp(result: ConfirmationResult) -> str:
    design = result.design
    simulator = SIMULATOR_LABELS[result.played[0].record.simulator]
    parts = [
        f"ESTIMATE for {simulator}, from {_real_episodes_text(result)} of {design.scenarios:,} scenarios",
        f"world {design.runs[0].record.world.name}",
    ]
    for run in result.played:
        parts += departures(run.record)
    return "; ".join(dict.fromkeys(parts))


def _headline(result: ConfirmationResult, estimate: Estimate) -> list[str]:
    design = result.design
    low, high = estimate.interval
    if design.paired:
        names = _names(design)
        figure = f"{100 * estimate.value:+.1f} points (95% interval {100 * low:+.1f} to {100 * high:+.1f})"
        verdict = "They are too close to call." if result.better is None else f"{names[result.better]} is better there."
        lines = [f"Estimated success of {names[0]} minus that of {names[1]}: {figure}", verdict]
        builtin = f"{100 * design.builtin_value:+.1f} points"
    else:
        lines = [f"Estimated success: {estimate.value:.1%} (95% interval {low:.1%} to {high:.1%})"]
        builtin = f"{design.builtin_value:.1%}"
    differing = f"{len(result.disagreements):,} of the {_real_episodes_text(result)}"
    return [
        *lines,
        f"The built-in run gave {builtin}. The outcome differs in {differing}.",
        "The interval is for these scenarios. It covers the choice of episodes and the simulator's own chance.",
    ]


def _sections(result: ConfirmationResult, folder: Path) -> list[Section]:
    design = result.design
    tables = [_strata_table(design, result.stratum_means), *_cost_tables(result.costs), _run_table(result, folder)]
    sections = [Section("What it rests on", tables)]
    sides = _sides(result)
    disputed = list(dict.fromkeys(disagreement.episode for disagreement in result.disagreements))
    if disputed:
        picture = disagreements_picture(sides, disputed)
        sections.append(Section("Where the simulators disagree", [_disagreement_table(result)], [picture]))
    scenario_player = player(
        sides,
        asked=(),
        offered=[*disputed, *design.chosen.tolist()],
        rule="disagreements first",
        others="velodyne-eval report RUN --episode N",
    )
    sections.append(Section("Play a scenario", player=scenario_player))
    return sections


def _sides(result: ConfirmationResult) -> list[Side]:
    design = result.design
    played_as = {episode: place for place, episode in enumerate(design.chosen.tolist())}
    sides = []
    for builtin_run, live_run in zip(design.runs, result.played):
        policy = f"{policy_name(builtin_run.record)}, " if design.paired else ""
        where = "on Gazebo" if live_run.record.simulator == "gazebo" else "played again"
        sides.append(Side(f"{policy}built-in run", builtin_run))
        sides.append(Side(f"{policy}{where}", live_run, played_as))
    return sides


def _strata_table(design: ConfirmationDesign, means: Sequence[float]) -> Table:
    """`means` has what each stratum gave, or is empty if nothing was played."""
    style = "+.1%" if design.paired else ".1%"
    rows: list[list[Cell]] = []
    for stratum, sample in zip(design.strata, design.samples):
        rows.append([stratum.name, number(len(stratum.episodes)), number(len(sample))])
    columns = ["The replays were", "Scenarios", "Drawn"]
    if means:
        columns.append("Difference" if design.paired else "Success")
        for row, mean in zip(rows, means):
            row.append(number(mean, style))
    note = (
        "Each scenario was replayed on the built-in simulator from slightly other starts. A stratum is a group of "
        "scenarios whose replays went alike. Each is sampled by itself, and counts by its size."
    )
    return Table("Strata", columns, rows, note)


def _cost_tables(costs: Sequence[Cost]) -> list[Table]:
    """One table, or none if the run is too short for any of the usual precisions."""
    rows: list[list[Cell]] = [
        [
            f"{100 * cost.precision:g} points",
            number(cost.episodes),
            number(cost.minutes, ",.0f"),
            number(cost.plain_episodes),
        ]
        for cost in costs
    ]
    columns = "Precision", "Scenarios", "Minutes", "Scenarios, if plainly drawn"
    note = (
        "The precision is half the width of the 95% interval. The last column is for a plain random sample, by the "
        "normal approximation, which promises too much near 0% or 100%."
    )
    return [Table("What a precision costs", columns, rows, note)] if rows else []


def _run_table(result: ConfirmationResult, folder: Path) -> Table:
    rows: list[list[Cell]] = []
    for place, (builtin_run, live_run) in enumerate(zip(result.design.runs, result.played)):
        rows.append(["The built-in run", Link(builtin_run.folder.resolve().name, f"{run_page(place)}.html")])
        rows.append(["Its real episodes", page_link(live_run.folder.name, live_run.folder / REPORT, folder)])
    return Table("Runs", (), rows)


def _disagreement_table(result: ConfirmationResult) -> Table:
    design = result.design
    names = _names(design)
    rows: list[list[Cell]] = []
    for disagreement in result.disagreements[:_MOST_LISTED]:
        link = episode_link(disagreement.episode)
        if design.paired:
            link = link._replace(text=f"{link.text} of {names[disagreement.run]}")
        chance = number(design.chances[disagreement.run, disagreement.episode], ".0%")
        rows.append([link, OUTCOME_TITLES[disagreement.builtin], OUTCOME_TITLES[disagreement.live], chance])
    note = f"The first {_MOST_LISTED}; the JSON lists them all." if len(result.disagreements) > _MOST_LISTED else ""
    columns = "Episode", "Built-in run", "Real episode", "Goals in the replays"
    return Table("Episodes that ended otherwise", columns, rows, note)


def _confirmation_json(result: ConfirmationResult, folder: Path) -> dict[str, object]:
    design = result.design
    return {
        "runs": [str(run.folder.absolute()) for run in design.runs],
        "output": str(folder),
        "scenarios": design.scenarios,
        "episodes": len(design.chosen),
        "chosen": design.chosen.tolist(),
        "builtin": design.builtin_value,
        "status": result.status.value,
        "reason": result.reason,
        "exit_code": int(result.exit_code),
        "estimate": result.estimate,
        "interval": result.interval,
    }
