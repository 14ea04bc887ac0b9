"""The report of one run."""

from __future__ import annotations

import csv
import io
import math
from pathlib import Path
from typing import Any, Mapping, Sequence

from velodyne_eval.results.document import Cell, Document, Picture, Section, Table, interval_cells, number
from velodyne_eval.results.episodes import METRICS, NUMBERS, Episodes
from velodyne_eval.results.exports import csv_cell, replacing
from velodyne_eval.results.metrics import measure
from velodyne_eval.results.run_folder import Status
from velodyne_eval.results.table import gate_line, provenance_rows
from velodyne_eval.results.wording import FAILURE_TITLES, OUTCOME_TITLES, policy_name, run_stamp

RATE_COLUMNS = ("Goals", "Of", "Success", "95% low", "95% high")
_FEW_EPISODES = 100  # Below this, bootstrap intervals of these lopsided metrics are too narrow.


def rate_cells(rate: Mapping[str, Any]) -> list[Cell]:
    counts = number(rate["count"]), number(rate["of"])
    return [*counts, number(rate["rate"], ".1%"), *interval_cells(rate["interval"], ".1%")]


def rate_text(rate: Mapping[str, Any]) -> str:
    low, high = rate["interval"]
    return f"{rate['count']:,} of {rate['of']:,} = {rate['rate']:.1%} (95% interval {low:.1%} to {high:.1%})"


def run_report(episodes: Episodes, with_figures: bool = True, hurried: bool = False) -> Document:
    """A `hurried` report leaves out what takes seconds: the figures and the bootstrap."""
    header, measured = episodes.header, measure(episodes, bootstrap=not hurried)
    title, stamp = f"Evaluation of {policy_name(header)}", run_stamp(header, measured["counts"]["scored"])
    pictures: dict[str, Picture] = {}
    if with_figures and not hurried and episodes.scored.any():
        from velodyne_eval.results.figures import run_pictures

        pictures = run_pictures(episodes, measured, f"{title}. {stamp}")

    def shown(*names: str) -> list[Picture]:
        return [pictures[name] for name in names if name in pictures]

    sections = []
    if episodes.scored.any():
        sections.append(Section("How good it is", [_outcomes(measured), _distances(measured)], shown("trajectories")))
        sections.append(Section("In detail", [_metrics(measured)], shown("rates")))
    if measured["worst_episodes"]:
        tables = [_failures(measured), _worst(measured)]
        sections.append(Section("Why it fails", tables, shown("collisions", "worst_episodes")))
    sections.append(Section("Where it came from", [_provenance(header)]))
    notices = list(header["notices"])
    if hurried and episodes.scored.any():
        notices.append("The run had to end promptly. `velodyne-eval report` adds the figures and bootstrap intervals.")
    if not episodes.traced.all():
        notices.append(f"The folder lacks the trajectories of {(~episodes.traced).sum():,} episodes; no map has them.")
    tone = "bad" if header["exit_code"] else "good" if header["gates"] else "plain"
    data = {**header, **(measured if len(episodes) else {}), "source": stamp}
    return Document(title, stamp, _verdict(header, measured), tone, notices, sections, data)


def write_episode_table(episodes: Episodes, path: Path) -> None:
    """One line an episode, for a spreadsheet."""
    header = episodes.header
    source = [csv_cell(text) for text in (policy_name(header), header["simulator"] or "", header["status"])]
    places = ("start_x_m", "start_y_m", "start_yaw_rad", "goal_x_m", "goal_y_m")
    columns = (episodes.outcomes, episodes.failures, episodes.places, zip(*(episodes.numbers[key] for key in NUMBERS)))
    with replacing(path) as file, io.TextIOWrapper(file, "utf-8", newline="") as text:
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow(("episode", "outcome", "failure", *NUMBERS, *places, "policy", "simulator", "run_status"))
        for i, (outcome, failure, place, numbers) in enumerate(zip(*columns)):
            values = ("" if math.isnan(value) else f"{value:.12g}" for value in numbers)
            writer.writerow((i, outcome, failure, *values, *place[: len(places)].tolist(), *source))


def _verdict(header: Mapping[str, Any], measured: Mapping[str, Any]) -> list[str]:
    counts, goals = measured["counts"], measured["rates"]["goal"]
    if header["status"] == Status.COMPLETE:
        lines = [f"Success: {rate_text(goals)}", *header["reason"].splitlines()]
    else:
        lines = [f"{header['status'].upper()}: this run is not a result.", *header["reason"].splitlines()]
        lines.append(f"PARTIAL success: {rate_text(goals)}" if counts["scored"] else "There is no score.")
    unscored = f"{counts['invalid']:,} invalid and {counts['interrupted']:,} interrupted episodes are in no rate"
    lines.append(f"The run is {header['status']}, with exit code {header['exit_code']}; {unscored}.")
    return lines + [f"Gate {gate_line(gate)}" for gate in header["gates"]]


def _outcomes(measured: Mapping[str, Any]) -> Table:
    rates, counts = measured["rates"], measured["counts"]
    rows: list[Sequence[Cell]] = [
        [title, *(rate_cells(rates[key]) if key in rates else [number(counts[key]), *[number(None)] * 4])]
        for key, title in OUTCOME_TITLES.items()
    ]
    note = "Wilson intervals. Invalid and interrupted episodes are in no rate."
    return Table("Outcomes", ("Outcome", "Count", "Of", "Rate", *RATE_COLUMNS[-2:]), rows, note)


def _distances(measured: Mapping[str, Any]) -> Table:
    rows = [[f"{band['from_m']} to {band['to_m']} m", *rate_cells(band)] for band in measured["success_by_distance"]]
    return Table("Success by goal distance", ("Distance", *RATE_COLUMNS), rows, "The straight line from start to goal.")


def _metrics(measured: Mapping[str, Any]) -> Table:
    rows: list[Sequence[Cell]] = []
    for key, (title, decimals) in METRICS.items():
        metric, style = measured["metrics"][key], f".{decimals}f"
        mean, *spread = (number(metric[name], style) for name in ("mean", "sd", "median"))
        rows.append([title, number(metric["episodes"]), mean, *interval_cells(metric["interval"], style), *spread])
    note = "Seeded bootstrap intervals of the mean. Time to goal is over the episodes that reached it."
    if measured["counts"]["scored"] < _FEW_EPISODES:
        note += f" With fewer than {_FEW_EPISODES} episodes these intervals tend to be too narrow."
    return Table("Metrics", ("Metric", "Episodes", "Mean", "95% low", "95% high", "SD", "Median"), rows, note)


def _failures(measured: Mapping[str, Any]) -> Table:
    failed = measured["counts"]["scored"] - measured["counts"]["goal"]
    counts = {FAILURE_TITLES[label]: count for label, count in measured["failures"].items()}
    counts["Not labelled"] = failed - sum(counts.values())
    ordered = sorted(counts.items(), key=lambda item: -item[1])
    rows: list[Sequence[Cell]] = [(title, number(n), number(n / failed, ".1%")) for title, n in ordered if n]
    return Table("Failures", ("Cause", "Count", "Share of failures"), rows)


def _worst(measured: Mapping[str, Any]) -> Table:
    rows: list[Sequence[Cell]] = []
    for each in measured["worst_episodes"]:
        cause = FAILURE_TITLES.get(each["failure"], OUTCOME_TITLES[each["outcome"]])
        rows.append((number(each["episode"], "d"), cause, number(each["steps"]), number(each["return"], ".1f")))
    note = "The lowest returns of each cause. Watch one with velodyne-eval replay."
    return Table("Worst episodes", ("Episode", "Cause", "Steps", "Return"), rows, note)


def _provenance(header: Mapping[str, Any]) -> Table:
    rows = [("Repeat with", header["command"]), *provenance_rows(header)]
    hashed = {"Actor": header["checkpoint"], "World": header["world"], "Scenarios": header["scenarios"]}
    rows += [(f"{name} SHA-256", part["sha256"]) for name, part in hashed.items() if part and part["sha256"]]
    rows += [(f"{OUTCOME_TITLES[outcome]} when", rule) for outcome, rule in header["termination_policy"].items()]
    way = "through ROS" if header["through"] == "ros" else "in process"
    rows.append(("Driven", way + f", in {header['resumed'] + 1} sittings" * bool(header["resumed"])))
    rows += [(part.title(), ", ".join(f"{k} {v}" for k, v in header[part].items())) for part in ("timing", "versions")]
    return Table("Provenance", (), rows)
