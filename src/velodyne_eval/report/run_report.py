"""The report of one run."""

from __future__ import annotations

from typing import Mapping, NamedTuple, Sequence

import numpy as np

from velodyne_eval.analysis.measures import FailureCause, Measures, Rate, measure
from velodyne_eval.report.closing_table import provenance_rows
from velodyne_eval.report.document import (
    MISSING,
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
from velodyne_eval.report.figures import run_pictures
from velodyne_eval.report.maps import Side
from velodyne_eval.report.player import in_proportion, player
from velodyne_eval.report.wording import (
    INTERVAL_NOTE,
    OUTCOME_TERMS,
    OUTCOME_TITLES,
    contact_text,
    detour_title,
    failure_terms,
    failure_titles,
    gate_line,
    meeting_verb,
    near_miss_text,
    policy_name,
    rate_text,
    repeats_text,
    run_stamp,
)
from velodyne_eval.rollout.metrics import METRICS
from velodyne_eval.store.reader import Run
from velodyne_eval.store.record import RunRecord, Status
from velodyne_eval.task.key_groups import CollisionRule
from velodyne_eval.world import map_file

RATE_COLUMNS = ("Goals", "Of", "Success", "95% low", "95% high")
_FEW_EPISODES = 100  # Below this, bootstrap intervals of these lopsided metrics are too narrow.
_MOST_HITS = 10
_HURRIED = (
    "To save time, this page was made without the figures, the player and some intervals. "
    "`velodyne-eval report` on the run's folder adds them."
)


class _MetricRow(NamedTuple):
    """How a row of the table of metrics is shown."""

    title: str
    decimals: int
    meaning: str


# The rows that are not entries of `METRICS`.
_TOTALS = {
    "return": _MetricRow("Return", 1, "The sum of an episode's rewards."),
    "steps": _MetricRow("Length (steps)", 1, "How many commands were sent."),
    "latency_s": _MetricRow("Controller's latency (wall s)", 4, "How long a step waited for its command."),
}


def run_report(run: Run, with_figures: bool = True, hurried: bool = False, asked: Sequence[int] = ()) -> Document:
    """Describe a stored run, whatever its status.

    A `hurried` report leaves out what takes seconds: the figures, the player and the bootstrap. The player holds the
    episodes that are `asked` for, beside its own choice.
    """
    record = run.record
    measured = measure(run, bootstrap=not hurried)
    has_score = measured.counts.scored > 0
    stamp = run_stamp(record, measured.counts.scored)
    pictures = run_pictures(run, measured) if with_figures and has_score and not hurried else {}
    notices = list(record.notices)
    if hurried and has_score:
        notices.append(_HURRIED)
    return Document(
        title=f"Evaluation of {policy_name(record)}",
        stamp=stamp,
        headline=_headline(record, measured),
        tone=_tone(record),
        notices=notices,
        sections=_sections(run, measured, pictures, asked),
        data=_run_json(run, measured, stamp),
    )


def run_page(place: int) -> str:
    """Return the stem of the copy of a run's page that goes with a comparison or a confirmation."""
    return f"run_{place + 1}"


def rate_cells(rate: Rate) -> list[Cell]:
    """Return a rate's cells, for the columns `RATE_COLUMNS`."""
    return [number(rate.count), number(rate.of), number(rate.rate, ".1%"), *interval_cells(rate.interval, ".1%")]


def _tone(record: RunRecord) -> Tone:
    if record.exit_code:
        return "bad"
    return "good" if record.gates else "plain"


def _headline(record: RunRecord, measured: Measures) -> list[str]:
    counts = measured.counts
    success = measured.rates["goal"]
    if record.status is Status.COMPLETE:
        lines = [f"Success: {rate_text(success)}", *record.reason.splitlines()]
    else:
        lines = [f"{record.status.upper()}: this run is not a result.", *record.reason.splitlines()]
        lines.append(f"PARTIAL success: {rate_text(success)}" if counts.scored else "There is no score.")
    if record.verification:
        lines.append(record.verification.text)
    if measured.causes:
        main_cause = measured.causes[0]
        title = _cause_title(main_cause, record.collision_rule)
        share = f"in {main_cause.failures:,} of {counts.failed:,} failures"
        meaning = failure_terms(record.collision_rule).get(title, "")
        lines.append(f"Main cause of failure: {title.lower()}, {share}. {meaning}".strip())
    effect = measured.detour_effect
    if effect.differ:
        lines.append(
            f"Success is {effect.direct.rate:.0%} on direct routes and {effect.others.rate:.0%} on the others."
        )
    if measured.collisions_without_contact:
        lines.append(near_miss_text(counts.collision, measured.collisions_without_contact, record.near_misses))
    if counts.scenarios < counts.scored:
        lines.append(repeats_text(counts.scored, counts.scenarios))
    if counts.contacts:
        lines.append(f"Contact: {contact_text(counts.contacts, counts.goals_with_contact)}.")
    if counts.contact_unknown:
        lines.append(f"Contact was not judged in {counts.contact_unknown:,} of the episodes.")
    only_walls = all(hit.model == map_file.MODEL for hit in measured.hits)  # A map has nothing else.
    worst_obstacle = max(measured.hits, key=lambda hit: hit.collisions, default=None)
    if worst_obstacle and worst_obstacle.collisions and not only_walls:
        share = f"in {worst_obstacle.collisions:,} of the collisions"
        lines.append(f"Most often it {meeting_verb(record.collision_rule)} {worst_obstacle.model}, {share}.")
    unscored = f"{counts.invalid:,} invalid and {counts.interrupted:,} interrupted episodes are in no rate"
    lines.append(f"The run is {record.status.value}, with exit code {record.exit_code}; {unscored}.")
    return lines + [f"Gate {gate_line(gate)}" for gate in record.gates]


def _sections(run: Run, measured: Measures, pictures: Mapping[str, Picture], asked: Sequence[int]) -> list[Section]:
    def shown(*names: str) -> list[Picture]:
        return [pictures[name] for name in names if name in pictures]

    sections = []
    if measured.counts.scored:
        tables = [_outcome_table(measured), _distance_table(measured)]
        if measured.success_by_detour:
            tables.append(_detour_table(measured))
        sections.append(Section("How good it is", tables, shown("trajectories")))
    if measured.worst_episodes or measured.hits:
        rule = run.record.collision_rule
        tables = [_failure_table(measured, rule), _obstacle_table(measured, rule), _worst_table(measured, rule)]
        tables = [table for table in tables if table.rows]
        sections.append(Section("Why it fails", tables, shown("collisions", "worst_episodes")))
    if pictures:
        sections.append(Section("Play an episode", player=_player(run, measured, asked)))
    if measured.counts.scored:
        sections.append(Section("In detail", [_metric_table(measured)], shown("rates")))
    sections.append(Section("Where it came from", [_provenance_table(run.record)]))
    return sections


def _player(run: Run, measured: Measures, asked: Sequence[int]) -> Player:
    worst_episodes = [worst.episode for worst in measured.worst_episodes]
    return player(
        [Side("", run)],
        asked,
        offered=worst_episodes + in_proportion(run, np.flatnonzero(run.scored)),
        rule="the worst, some goals, and each cause of failure in proportion, with at least a few of each",
        others="velodyne-eval report RUN --episode N",
    )


def _outcome_table(measured: Measures) -> Table:
    counts = measured.counts.model_dump()
    rows: list[list[Cell]] = []
    for outcome, title in OUTCOME_TITLES.items():
        if outcome in measured.rates:
            rows.append([title, *rate_cells(measured.rates[outcome])])
        else:
            rows.append([title, number(counts[outcome]), *_missing_cells(len(RATE_COLUMNS) - 1)])
    note = f"{INTERVAL_NOTE} Wilson intervals. Invalid and interrupted episodes are in no rate."
    return Table("Outcomes", ("Outcome", "Count", "Of", "Rate", "95% low", "95% high"), rows, note, OUTCOME_TERMS)


def _distance_table(measured: Measures) -> Table:
    rows = [[f"{band.from_m} to {band.to_m} m", *rate_cells(band)] for band in measured.success_by_distance]
    if not rows:
        rows.append([MISSING, *_missing_cells(len(RATE_COLUMNS))])
    return Table("Success by goal distance", ("Distance", *RATE_COLUMNS), rows, "The straight line from start to goal.")


def _detour_table(measured: Measures) -> Table:
    rows = [[detour_title(band), *rate_cells(band)] for band in measured.success_by_detour]
    note = "How much longer the shortest path is than the straight line. A direct route is under 1% longer."
    return Table("Success by detour", ("Detour", *RATE_COLUMNS), rows, note)


def _missing_cells(count: int) -> list[Cell]:
    return [number(None)] * count


def _metric_table(measured: Measures) -> Table:
    rows: list[list[Cell]] = []
    terms = {}
    for key, spread in measured.metrics.items():
        shown = _TOTALS.get(key) or METRICS[key]
        style = f".{shown.decimals}f"
        terms[shown.title] = shown.meaning
        rows.append(
            [
                shown.title,
                number(spread.episodes),
                number(spread.mean, style),
                *interval_cells(spread.interval, style),
                number(spread.sd, style),
                number(spread.median, style),
            ]
        )
    note = "SD is the standard deviation. Seeded bootstrap intervals of the mean. Time to goal is over the goals."
    if measured.counts.scored < _FEW_EPISODES:
        note += f" With fewer than {_FEW_EPISODES} episodes these intervals tend to be too narrow."
    return Table("Metrics", ("Metric", "Episodes", "Mean", "95% low", "95% high", "SD", "Median"), rows, note, terms)


def _cause_title(cause: FailureCause, rule: CollisionRule) -> str:
    return failure_titles(rule)[cause.label] if cause.label else "Not labelled"


def _failure_table(measured: Measures, rule: CollisionRule) -> Table:
    rows: list[list[Cell]] = [
        [_cause_title(cause, rule), number(cause.failures), number(cause.share, ".1%")] for cause in measured.causes
    ]
    return Table("Failures", ("Cause", "Count", "Share of failures"), rows, terms=failure_terms(rule))


def _obstacle_table(measured: Measures, rule: CollisionRule) -> Table:
    rows = [(hit.model, number(hit.collisions), number(hit.other_contacts)) for hit in measured.hits[:_MOST_HITS]]
    note = (
        f"In a collision, the robot {meeting_verb(rule)} this model. "
        "In another contact, its body touched the model in an episode that did not end in a collision."
    )
    if len(measured.hits) > _MOST_HITS:
        note += f" The first {_MOST_HITS} of {len(measured.hits):,} models."
    return Table("Obstacles", ("Model", "Collisions", "Other contacts"), rows, note)


def _worst_table(measured: Measures, rule: CollisionRule) -> Table:
    rows: list[list[Cell]] = []
    for worst in measured.worst_episodes:
        cause = failure_titles(rule).get(worst.failure or "", OUTCOME_TITLES[worst.outcome])
        rows.append([episode_link(worst.episode), cause, number(worst.steps), number(worst.total_return, ".1f")])
    note = "The lowest returns of each cause. A return is the sum of an episode's rewards."
    return Table("Worst episodes", ("Episode", "Cause", "Steps", "Return"), rows, note)


def _provenance_table(record: RunRecord) -> Table:
    rows = [("Repeat with", record.command), *provenance_rows(record)]
    digests = {
        "Actor": record.checkpoint.sha256 if record.checkpoint else None,
        "World": record.world.sha256,
        "Scenarios": record.scenarios.sha256,
    }
    if record.checkpoint:
        digests.update(record.checkpoint.companions)
        digests.update(record.checkpoint.own_files or {})
    rows += [(f"{name} SHA-256", digest) for name, digest in digests.items() if digest]
    rows += [(f"{OUTCOME_TITLES[outcome]} when", rule) for outcome, rule in record.termination_policy.items()]
    way = "through ROS" if record.through == "ros" else "in process"
    rows.append(("Driven", f"{way}, in {record.resumed + 1} sittings" if record.resumed else way))
    rows.append(("Timing", _named_values(record.timing.model_dump(exclude_none=True))))
    rows.append(("Versions", _named_values(record.versions)))
    return Table("Provenance", (), rows)


def _named_values(values: Mapping[str, object]) -> str:
    return ", ".join(f"{name} {value}" for name, value in values.items())


def _run_json(run: Run, measured: Measures, stamp: str) -> dict[str, object]:
    """`run.json`, with the report's numbers added."""
    data = run.record.model_dump()
    if run.record.summary and run.record.summary.scored:
        # Format 1 stored an interval that counted repeats as scenarios.
        data["summary"]["success_interval"] = measured.rates["goal"].interval
    if len(run):
        data.update(measured.model_dump(by_alias=True))
    data["source"] = stamp
    return data
