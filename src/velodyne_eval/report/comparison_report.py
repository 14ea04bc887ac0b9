"""The report of a comparison."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import asdict
from typing import Sequence

from velodyne_eval.analysis.comparability import policy_differences
from velodyne_eval.analysis.comparison import ComparedPair, ComparisonResult, Pair
from velodyne_eval.analysis.measures import Rate
from velodyne_eval.report.document import (
    Cell,
    Document,
    Link,
    Links,
    Number,
    Section,
    Table,
    episode_link,
    interval_cells,
    number,
)
from velodyne_eval.report.maps import Side, disagreements_picture
from velodyne_eval.report.player import in_proportion, player
from velodyne_eval.report.run_report import RATE_COLUMNS, rate_cells, run_page, run_report
from velodyne_eval.report.wording import (
    INTERVAL_NOTE,
    SIMULATOR_LABELS,
    TOO_CLOSE,
    differences_text,
    network_text,
    p_text,
    pair_evidence,
    pair_verdict,
    policy_name,
    repeats_text,
    setting_stamp,
)
from velodyne_eval.store.reader import Run
from velodyne_eval.text import listing

_MOST_LISTED = 10


def comparison_report(result: ComparisonResult, with_figures: bool = False, asked: Sequence[int] = ()) -> Document:
    """Describe a comparison. With figures it also has each run's page, and a player that holds the `asked` episodes."""
    runs = list(result.runs.values())
    stamp = " AGAINST ".join(dict.fromkeys(setting_stamp(run.record) for run in runs))
    if result.invalid:
        stamp += "; with INVALID runs"
    notices = _notices(result)
    return Document(
        title="Paired comparison",
        stamp=stamp,
        headline=_headline(result),
        notices=notices,
        sections=_sections(result, with_figures, asked),
        data={
            "source": stamp,
            "runs": {name: _run_json(run, result.successes[name]) for name, run in result.runs.items()},
            "pairs": [_pair_json(pair) for pair in result.pairs],
            "notices": notices,
        },
        pages={run_page(place): run_report(run) for place, run in enumerate(runs)} if with_figures else {},
    )


def _headline(result: ComparisonResult) -> list[str]:
    lines = []
    if len(result.pairs) > 1:
        lines.append(f"{len(result.runs)} runs, compared in {len(result.pairs)} pairs:")
    for compared in result.pairs:
        pair = compared.success
        if compared.across_simulators:
            lines.append(_agreement_text(compared))
        else:
            lines.append(f"{pair_verdict(pair)}. {_pair_name(pair)}: {pair_evidence(pair)}. {_advice(pair)}".strip())
    return lines


def _advice(pair: Pair) -> str:
    """What would settle a pair that is too close to call."""
    if pair.differs:
        return ""
    if pair.scenarios < pair.episodes:
        return "More scenarios would tell; more repeats would not."
    if pair.episodes_to_tell:
        return f"If this difference is real, about {pair.episodes_to_tell:,} episodes would tell."
    if pair.only_first:
        return "Each wins as many episodes as it loses; four times as many episodes would halve the interval."
    return "They reach the goal in exactly the same episodes."


def _agreement_text(compared: ComparedPair) -> str:
    """How two simulators agree, which stands in place of a verdict."""
    pair = compared.success
    text = (
        f"{pair.first} on {SIMULATOR_LABELS[compared.first.simulator]} and "
        f"{pair.second} on {SIMULATOR_LABELS[compared.second.simulator]} "
        f"agree on the outcome of {compared.same_outcome.count:,} of {pair.episodes:,} episodes. "
        f"Their success {'differs' if pair.differs else 'is ' + TOO_CLOSE}: {pair_evidence(pair)}."
    )
    if not compared.same_policy:
        text += " The policies differ too, so the cause may be either."
    return text


def _notices(result: ComparisonResult) -> list[str]:
    names_by_notice: dict[str, list[str]] = defaultdict(list)
    for name, run in result.runs.items():
        for notice in run.record.notices:
            names_by_notice[notice].append(name)
    notices = [f"{', '.join(names)}: {notice}" for notice, names in names_by_notice.items()]
    repeated = [pair for pair in _success_pairs(result) if pair.scenarios < pair.episodes]
    notices += dict.fromkeys(repeats_text(pair.episodes, pair.scenarios) for pair in repeated)
    for compared in result.pairs:
        differences = differences_text(compared.first, compared.second)
        if differences:
            notices.append(f"{compared.success.first} and {compared.success.second} differ in {differences}.")
    if len({run.record.profile.step_s for run in result.runs.values()}) > 1:
        notices.append("The runs' steps differ in length. A return is a sum over steps, so compare only their success.")
    for name in result.invalid:
        notices.append(f"{name} is INVALID: {result.runs[name].record.reason} Its pairs leave them out.")
    return notices


def _sections(result: ComparisonResult, with_figures: bool, asked: Sequence[int]) -> list[Section]:
    sides = [Side(name, run) for name, run in result.runs.items()]
    tables = [
        _success_table(result),
        _outcome_table(result),
        _difference_table(result),
        _return_table(result),
        _network_table(result),
    ]
    pictures = [disagreements_picture(sides, result.disputed)] if with_figures and result.disputed else []
    sections = [Section("Results", tables), Section("Disagreements", [_disagreement_table(result)], pictures)]
    if with_figures and len(result.scored_by_all):
        scenario_player = player(
            sides,
            asked,
            offered=[*result.disputed, *in_proportion(sides[0].run, result.scored_by_all)],
            rule="disagreements first",
            others="velodyne-eval compare RUN RUN --output DIR --episode N",
        )
        sections.append(Section("Play them on one scenario", player=scenario_player))
    return sections


def _success_pairs(result: ComparisonResult) -> list[Pair]:
    return [compared.success for compared in result.pairs]


def _pair_name(pair: Pair) -> str:
    return f"{pair.first} minus {pair.second}"


def _success_table(result: ComparisonResult) -> Table:
    rows: list[list[Cell]] = [
        [
            Link(name, f"{run_page(place)}.html"),
            *rate_cells(result.successes[name]),
            policy_name(run.record),
            SIMULATOR_LABELS[run.record.simulator],
            run.record.status.value,
        ]
        for place, (name, run) in enumerate(result.runs.items())
    ]
    columns = "Run", *RATE_COLUMNS, "Policy", "Simulator", "Status"
    return Table("Success", columns, rows, f"{INTERVAL_NOTE} Wilson intervals.")


def _outcome_table(result: ComparisonResult) -> Table:
    outcomes = {"goal": "Goals", "collision": "Collisions", "time_limit": "Time limits"}
    if result.invalid:
        outcomes["invalid"] = "Invalid"
    rows: list[list[Cell]] = [
        [name, *(number(run.counts[outcome]) for outcome in outcomes)] for name, run in result.runs.items()
    ]
    return Table("Outcomes", ("Run", *outcomes.values()), rows)


def _network_table(result: ComparisonResult) -> Table:
    return Table("Networks", (), [(name, network_text(run.record) or "none") for name, run in result.runs.items()])


def _difference_table(result: ComparisonResult) -> Table:
    rows: list[list[Cell]] = []
    for pair in _success_pairs(result):
        points = [Number(100 * value, f"{100 * value:+.1f}") for value in (pair.difference, *pair.interval)]
        p_values = [Number(p, p_text(p)) for p in (pair.p, pair.adjusted_p)]
        rows.append([_pair_name(pair), number(pair.episodes), *points, *p_values])
    note = (
        "Points are percentage points. p is the chance of so large a difference between equally good policies, by an "
        "exact test over scenarios; Holm's adjustment allows for the number of pairs. Bonett-Price intervals."
    )
    columns = "Pair", "Episodes", "Points", "95% low", "95% high", "p", "Adjusted p"
    return Table("Difference in success", columns, rows, note)


def _return_table(result: ComparisonResult) -> Table:
    rows: list[list[Cell]] = [
        [
            _pair_name(compared.success),
            number(compared.return_difference, "+.1f"),
            *interval_cells(compared.return_interval, "+.1f"),
        ]
        for compared in result.pairs
    ]
    note = (
        "A return is the sum of an episode's rewards. Seeded bootstrap intervals. The verdict rests on success alone."
    )
    return Table("Difference in mean return", ("Pair", "Return", "95% low", "95% high"), rows, note)


def _disagreement_table(result: ComparisonResult) -> Table:
    rows = []
    for pair in _success_pairs(result):
        rows.append(_wins_row(pair.first, pair.second, pair.only_first))
        rows.append(_wins_row(pair.second, pair.first, pair.only_second))
    return Table("Where they disagree", ("Goal reached by", "Count", "Episodes"), rows, "The JSON lists them all.")


def _wins_row(winner: str, loser: str, episodes: Sequence[int]) -> list[Cell]:
    text = listing(episodes, _MOST_LISTED) or "none"
    links = [episode_link(episode) for episode in episodes[:_MOST_LISTED]]
    linked_text = ", ".join(link.text for link in links)
    return [f"{winner} but not {loser}", number(len(episodes)), Links(text, links, rest=text[len(linked_text) :])]


def _run_json(run: Run, success: Rate) -> dict[str, object]:
    record = run.record
    return {
        "folder": str(run.folder.absolute()),
        "policy": policy_name(record),
        "sha256": record.checkpoint.sha256 if record.checkpoint else None,
        "network": network_text(record),
        "simulator": record.simulator,
        "status": record.status,
        "success": success.model_dump(),
        "outcomes": run.counts,
    }


def _pair_json(compared: ComparedPair) -> dict[str, object]:
    pair = compared.success
    return {
        **asdict(pair),
        "differences": policy_differences(compared.first, compared.second),
        "better": compared.better,
        "verdict": _agreement_text(compared) if compared.across_simulators else pair_verdict(pair),
        "episodes_to_tell": pair.episodes_to_tell,
        "same_outcome": compared.same_outcome.model_dump(),
        "return_difference": compared.return_difference,
        "return_interval": compared.return_interval,
    }
