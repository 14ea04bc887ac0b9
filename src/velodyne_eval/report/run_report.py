"""The report of one run."""

from __future__ import annotations

import csv
import io
import math
from collections import Counter
from pathlib import Path
from typing import Sequence

import numpy as np

from velodyne_eval.analysis.measures import Measures, Rate, measure
from velodyne_eval.report.closing_table import provenance_rows
from velodyne_eval.report.document import (
    Cell,
    Document,
    Picture,
    Player,
    Section,
    Table,
    Tone,
    episode_link,
    interval_cells,
    number,
)
from velodyne_eval.report.exports import csv_cell, replacing
from velodyne_eval.report.figures import run_pictures
from velodyne_eval.report.maps import Side
from velodyne_eval.report.player import player, varied
from velodyne_eval.report.wording import (
    FAILURE_TERMS,
    FAILURE_TITLES,
    INTERVAL_NOTE,
    OUTCOME_TERMS,
    OUTCOME_TITLES,
    contact_text,
    gate_line,
    policy_name,
    rate_text,
    repeats_text,
    run_stamp,
)
from velodyne_eval.rollout.metrics import METRICS
from velodyne_eval.store.reader import NUMBERS, Run
from velodyne_eval.store.record import RunRecord, Status

RATE_COLUMNS = ("Goals", "Of", "Success", "95% low", "95% high")
_FEW_EPISODES = 100  # Below this, bootstrap intervals of these lopsided metrics are too narrow.
_MOST_HITS = 10
# Titles, decimals and meanings, as `METRICS` has them.
_TOTALS = {
    "return": ("Return", 1, "The sum of an episode's rewards."),
    "steps": ("Length (steps)", 1, "How many commands were sent."),
    "latency_s": ("Controller's latency (wall s)", 4, "How long a step waited for its command."),
}


def rate_cells(rate: Rate) -> list[Cell]:
    return [number(rate.count), number(rate.of), number(rate.rate, ".1%"), *interval_cells(rate.interval, ".1%")]


def run_report(run: Run, with_figures: bool = True, hurried: bool = False, asked: Sequence[int] = ()) -> Document:
    """A `hurried` report leaves out what takes seconds: the figures, the player and the bootstrap.

    The player holds the episodes that are `asked` for, beside its own choice.
    """
    record, measured = run.record, measure(run, bootstrap=not hurried)
    title, stamp = f"Evaluation of {policy_name(record)}", run_stamp(record, measured.counts["scored"])
    pictures = run_pictures(run, measured) if with_figures and not hurried and run.scored.any() else {}

    def shown(*names: str) -> list[Picture]:
        return [pictures[name] for name in names if name in pictures]

    sections = []
    if run.scored.any():
        sections.append(Section("How good it is", [_outcomes(measured), _distances(measured)], shown("trajectories")))
    if measured.worst_episodes or measured.hits:
        tables = [table for table in (_failures(measured), _hits(measured), _worst(measured)) if table.rows]
        sections.append(Section("Why it fails", tables, shown("collisions", "worst_episodes")))
    if pictures:
        sections.append(Section("Play an episode", player=_player(run, measured, asked)))
    if run.scored.any():
        sections.append(Section("In detail", [_metrics(measured)], shown("rates")))
    sections.append(Section("Where it came from", [_provenance(record)]))
    notices = list(record.notices)
    if hurried and run.scored.any():
        notices.append(
            "The run had to end promptly. `velodyne-eval report` adds the figures, the player and intervals."
        )
    tone: Tone = "bad" if record.exit_code else "good" if record.gates else "plain"
    data = {**record.model_dump(), **(measured.model_dump() if len(run) else {}), "source": stamp}
    if record.summary and record.summary.scored:  # Format 1 stored an interval that counted repeats as scenarios.
        data["summary"]["success_interval"] = measured.rates["goal"].interval
    return Document(title, stamp, _verdict(record, measured), tone, notices, sections, data)


def run_page(number: int) -> str:
    """The stem of the copy of a run's page that goes with a comparison or a confirmation."""
    return f"run_{number + 1}"


def write_episode_table(run: Run, path: Path) -> None:
    """One line an episode, for a spreadsheet."""
    record = run.record
    source = [csv_cell(text) for text in (policy_name(record), record.simulator or "", record.status.value)]
    places = ("start_x_m", "start_y_m", "start_yaw_rad", "goal_x_m", "goal_y_m")
    columns = (run.outcomes, run.failures, run.places, zip(*(run.numbers[key] for key in NUMBERS)))
    last, contacts = ("contact", "hit", "scenario"), {0.0: "false", 1.0: "true"}
    with replacing(path) as file, io.TextIOWrapper(file, "utf-8", newline="") as text:
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow(
            ("episode", "outcome", "failure", *NUMBERS, *places, "policy", "simulator", "run_status", *last)
        )
        for i, (outcome, failure, place, numbers) in enumerate(zip(*columns)):
            values = ("" if math.isnan(value) else f"{value:.12g}" for value in numbers)
            rest = contacts.get(run.contacts[i], ""), csv_cell(run.hits[i]), run.units[i]
            writer.writerow((i, outcome, failure, *values, *place[: len(places)].tolist(), *source, *rest))


def _player(run: Run, measured: Measures, asked: Sequence[int]) -> Player:
    offered = [*(each["episode"] for each in measured.worst_episodes), *varied(run, np.flatnonzero(run.scored))]
    rule = "the worst, then some of each ending, place and thing hit. So they are no random sample"
    return player([Side("", run)], asked, offered, rule, "velodyne-eval report RUN --episode N")


def _verdict(record: RunRecord, measured: Measures) -> list[str]:
    counts, goals = measured.counts, measured.rates["goal"]
    if record.status == Status.COMPLETE:
        lines = [f"Success: {rate_text(goals)}", *record.reason.splitlines()]
    else:
        lines = [f"{record.status.upper()}: this run is not a result.", *record.reason.splitlines()]
        lines.append(f"PARTIAL success: {rate_text(goals)}" if counts["scored"] else "There is no score.")
    for cause, count in _causes(measured)[:1]:
        share = f"in {count:,} of {counts['scored'] - counts['goal']:,} failures"
        lines.append(f"Main cause of failure: {cause.lower()}, {share}. {FAILURE_TERMS.get(cause, '')}".strip())
    if counts["scenarios"] < counts["scored"]:
        lines.append(repeats_text(counts["scored"], counts["scenarios"]))
    if counts["contacts"]:
        lines.append(f"Contact: {contact_text(counts['contacts'], counts['goals_with_contact'])}.")
    if counts["contact_unknown"]:
        lines.append(f"Contact was not judged in {counts['contact_unknown']:,} of the episodes.")
    for most in measured.hits[:1]:
        lines.append(f"Hit most often: {most.model}, in {most.collisions + most.other_contacts:,} of the episodes.")
    unscored = f"{counts['invalid']:,} invalid and {counts['interrupted']:,} interrupted episodes are in no rate"
    lines.append(f"The run is {record.status.value}, with exit code {record.exit_code}; {unscored}.")
    return lines + [f"Gate {gate_line(gate)}" for gate in record.gates]


def _outcomes(measured: Measures) -> Table:
    rates, counts = measured.rates, measured.counts
    rows: list[Sequence[Cell]] = [
        [title, *(rate_cells(rates[key]) if key in rates else [number(counts[key]), *[number(None)] * 4])]
        for key, title in OUTCOME_TITLES.items()
    ]
    note = f"{INTERVAL_NOTE} Wilson intervals. Invalid and interrupted episodes are in no rate."
    return Table("Outcomes", ("Outcome", "Count", "Of", "Rate", *RATE_COLUMNS[-2:]), rows, note, OUTCOME_TERMS)


def _distances(measured: Measures) -> Table:
    rows = [[f"{band.from_m} to {band.to_m} m", *rate_cells(band)] for band in measured.success_by_distance]
    return Table("Success by goal distance", ("Distance", *RATE_COLUMNS), rows, "The straight line from start to goal.")


def _metrics(measured: Measures) -> Table:
    rows: list[Sequence[Cell]] = []
    terms = {}
    for key, metric in measured.metrics.items():
        title, decimals, meaning = _TOTALS.get(key) or (METRICS[key].title, METRICS[key].decimals, METRICS[key].meaning)
        terms[title] = meaning
        low, high = metric.interval or (None, None)
        values = (number(value, f".{decimals}f") for value in (metric.mean, low, high, metric.sd, metric.median))
        rows.append([title, number(metric.episodes), *values])
    note = "SD is the standard deviation. Seeded bootstrap intervals of the mean. Time to goal is over the goals."
    if measured.counts["scored"] < _FEW_EPISODES:
        note += f" With fewer than {_FEW_EPISODES} episodes these intervals tend to be too narrow."
    return Table("Metrics", ("Metric", "Episodes", "Mean", "95% low", "95% high", "SD", "Median"), rows, note, terms)


def _causes(measured: Measures) -> list[tuple[str, int]]:
    """The most frequent first."""
    counts = Counter({FAILURE_TITLES[label]: count for label, count in measured.failures.items()})
    counts["Not labelled"] = measured.counts["scored"] - measured.counts["goal"] - sum(counts.values())
    return [(cause, count) for cause, count in counts.most_common() if count]


def _failures(measured: Measures) -> Table:
    failed = measured.counts["scored"] - measured.counts["goal"]
    rows: list[Sequence[Cell]] = [(cause, number(n), number(n / failed, ".1%")) for cause, n in _causes(measured)]
    return Table("Failures", ("Cause", "Count", "Share of failures"), rows, terms=FAILURE_TERMS)


def _hits(measured: Measures) -> Table:
    rows = [(each.model, number(each.collisions), number(each.other_contacts)) for each in measured.hits[:_MOST_HITS]]
    note = "Other contacts are touches of the body in episodes that did not end in a collision."
    if len(measured.hits) > _MOST_HITS:
        note += f" The first {_MOST_HITS} of {len(measured.hits):,} models."
    return Table("What was hit", ("Model", "Collisions", "Other contacts"), rows, note)


def _worst(measured: Measures) -> Table:
    rows: list[Sequence[Cell]] = []
    for each in measured.worst_episodes:
        cause = FAILURE_TITLES.get(each["failure"], OUTCOME_TITLES[each["outcome"]])
        rows.append((episode_link(each["episode"]), cause, number(each["steps"]), number(each["return"], ".1f")))
    note = "The lowest returns of each cause. A return is the sum of an episode's rewards."
    return Table("Worst episodes", ("Episode", "Cause", "Steps", "Return"), rows, note)


def _provenance(record: RunRecord) -> Table:
    rows = [("Repeat with", record.command), *provenance_rows(record)]
    actor = record.checkpoint.sha256 if record.checkpoint else None
    digests = {"Actor": actor, "World": record.world.sha256, "Scenarios": record.scenarios.sha256}
    digests.update(record.checkpoint.companions if record.checkpoint else {})
    rows += [(f"{name} SHA-256", digest) for name, digest in digests.items() if digest]
    rows += [(f"{OUTCOME_TITLES[outcome]} when", rule) for outcome, rule in record.termination_policy.items()]
    way = "through ROS" if record.through == "ros" else "in process"
    rows.append(("Driven", f"{way}, in {record.resumed + 1} sittings" if record.resumed else way))
    for title, values in (("Timing", record.timing.model_dump(exclude_none=True)), ("Versions", record.versions)):
        rows.append((title, ", ".join(f"{name} {value}" for name, value in values.items())))
    return Table("Provenance", (), rows)
