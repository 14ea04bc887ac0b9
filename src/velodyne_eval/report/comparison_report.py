"""The report of a comparison."""

from __future__ import annotations

import os
from itertools import zip_longest
from pathlib import Path
from typing import Any, Mapping, Sequence

import numpy as np

from velodyne_eval.analysis.comparison import Pair, compare
from velodyne_eval.analysis.conditions import policy_differences
from velodyne_eval.analysis.measures import rate, success_of
from velodyne_eval.analysis.statistics import bootstrap_interval
from velodyne_eval.errors import InputError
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
from velodyne_eval.report.player import player, varied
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
from velodyne_eval.store.record import RunRecord, Status
from velodyne_eval.text import listing

_LISTED = 10


def comparison_report(
    folders: Sequence[Path], across_simulators: bool = False, with_figures: bool = False, asked: Sequence[int] = ()
) -> Document:
    stored = [Run(folder) for folder in folders]
    names = [run.record.label or name for run, name in zip(stored, _names(folders))]
    runs = dict(zip(names if len(set(names)) == len(names) else _names(folders), stored))
    pairs = compare(runs)
    simulators = dict.fromkeys(SIMULATOR_LABELS[run.record.simulator] for run in runs.values())
    if len(simulators) > 1 and not across_simulators:
        raise InputError(
            f"Cannot compare {' with '.join(runs)}: they differ in the simulator, {' and '.join(simulators)}. "
            "To see how two simulators agree, give --across-simulators."
        )
    records = [_describe_pair(pair, runs[pair.first], runs[pair.second]) for pair in pairs]
    verdict = [f"{len(runs)} runs, compared in {len(pairs)} pairs:"] if len(pairs) > 1 else []
    for pair, described in zip(pairs, records):
        ours, theirs = runs[pair.first].record, runs[pair.second].record
        if ours.simulator == theirs.simulator:
            evidence = f"{pair.first} minus {pair.second}: {pair_evidence(pair)}"
            verdict.append(f"{pair_verdict(pair)}. {evidence}.{_advice(pair)}")
        else:
            described.update(better=None, verdict=_across(pair, described["same_outcome"]["count"], ours, theirs))
            verdict.append(described["verdict"])
    stamp = " AGAINST ".join(dict.fromkeys(setting_stamp(run.record) for run in runs.values()))
    notices = [f"{name}: {notice}" for name, run in runs.items() for notice in run.record.notices]
    notices += dict.fromkeys(repeats_text(p.episodes, p.scenarios) for p in pairs if p.scenarios < p.episodes)
    for pair in pairs:
        if differences := differences_text(runs[pair.first].record, runs[pair.second].record):
            notices.append(f"{pair.first} and {pair.second} differ in {differences}.")
    flawed = [name for name, run in runs.items() if run.record.status is not Status.COMPLETE]
    if flawed:
        notices += [f"{name} is INVALID: {runs[name].record.reason} Its pairs leave them out." for name in flawed]
        stamp += "; with INVALID runs"
    sides, disputed = [Side(*item) for item in runs.items()], _disputed(pairs)
    both = np.logical_and.reduce([run.scored for run in stored])
    drawn = [episode for episode in disputed if both[episode]] if with_figures else []
    sections = [
        Section("Results", [_runs(runs), _pairs(pairs), _returns(records), _networks(runs)]),
        Section("Disagreements", [_disagreements(pairs)], [disagreements_picture(sides, drawn)] if drawn else []),
    ]
    if with_figures and both.any():
        offered = [*drawn, *varied(stored[0], np.flatnonzero(both))]
        rule, others = "disagreements first", "velodyne-eval compare RUN RUN --output DIR --episode N"
        sections.append(Section("Play them on one scenario", player=player(sides, asked, offered, rule, others)))
    pages = {run_page(number): run_report(run) for number, run in enumerate(stored) if with_figures}
    data = {
        "source": stamp,
        "runs": {name: _describe(run) for name, run in runs.items()},
        "pairs": records,
        "notices": notices,
    }
    return Document("Paired comparison", stamp, verdict, "plain", notices, sections, data, pages)


def _disputed(pairs: Sequence[Pair]) -> list[int]:
    """The episodes in which only one of a pair reached the goal, each side's in turn."""
    turns = zip_longest(*(found for pair in pairs for found in (pair.only_first, pair.only_second)))
    return list(dict.fromkeys(episode for turn in turns for episode in turn if episode is not None))


def _names(folders: Sequence[Path]) -> list[str]:
    """The folders' own names or, if those clash, their paths. A folder given twice is numbered."""
    paths = [os.path.abspath(folder) for folder in folders]
    names = [os.path.basename(path) for path in paths]
    if len(set(names)) < len(set(paths)):
        names = [os.path.relpath(path, os.path.commonpath(paths)) for path in paths]
    return names if len(set(names)) == len(names) else [f"{name} ({i})" for i, name in enumerate(names, start=1)]


def _describe(run: Run) -> dict[str, Any]:
    return {
        "folder": str(run.folder.absolute()),
        "policy": policy_name(run.record),
        "sha256": run.record.checkpoint and run.record.checkpoint.sha256,
        "network": network_text(run.record),
        "simulator": run.record.simulator,
        "status": run.record.status,
        "success": success_of(run).model_dump(),
    }


def _describe_pair(pair: Pair, ours: Run, theirs: Run) -> dict[str, Any]:
    both = ours.scored & theirs.scored
    gains = (ours.returns - theirs.returns)[both]
    return {
        **vars(pair),
        "differences": policy_differences(ours.record, theirs.record),
        "better": pair.better,
        "verdict": pair_verdict(pair),
        "episodes_to_tell": pair.episodes_to_tell,
        "same_outcome": rate(int((ours.outcomes == theirs.outcomes)[both].sum()), ours.units[both]).model_dump(),
        "return_difference": float(np.mean(gains)),
        "return_interval": bootstrap_interval(gains, ours.units[both]),
    }


def _advice(pair: Pair) -> str:
    if pair.better:
        return ""
    if pair.scenarios < pair.episodes:
        return " More scenarios would tell; more repeats would not."
    if pair.episodes_to_tell:
        return f" If this difference is real, about {pair.episodes_to_tell:,} episodes would tell."
    if pair.only_first:
        return " Each wins as many episodes as it loses; four times as many episodes would halve the interval."
    return " They reach the goal in exactly the same episodes."


def _across(pair: Pair, same: int, ours: RunRecord, theirs: RunRecord) -> str:
    """A difference between simulators is no verdict on a policy."""
    first, second = (SIMULATOR_LABELS[each.simulator] for each in (ours, theirs))
    text = f"{pair.first} on {first} and {pair.second} on {second} agree on the outcome of {same:,} of "
    text += f"{pair.episodes:,} episodes. Their success {'differs' if pair.better else 'is ' + TOO_CLOSE}: "
    text += f"{pair_evidence(pair)}."
    if len({each.checkpoint.identity if each.checkpoint else each.policy for each in (ours, theirs)}) > 1:
        text += " The policies differ too, so the cause may be either."
    return text


def _runs(runs: Mapping[str, Run]) -> Table:
    rows: list[Sequence[Cell]] = []
    for place, (name, run) in enumerate(runs.items()):
        source = policy_name(run.record), SIMULATOR_LABELS[run.record.simulator], run.record.status.value
        rows.append([Link(name, f"{run_page(place)}.html"), *rate_cells(success_of(run)), *source])
    columns = "Run", *RATE_COLUMNS, "Policy", "Simulator", "Status"
    return Table("Success", columns, rows, f"{INTERVAL_NOTE} Wilson intervals.")


def _networks(runs: Mapping[str, Run]) -> Table:
    return Table("Networks", (), [(name, network_text(run.record) or "none") for name, run in runs.items()])


def _pairs(pairs: Sequence[Pair]) -> Table:
    rows: list[Sequence[Cell]] = []
    for pair in pairs:
        points = [Number(100 * value, f"{100 * value:+.1f}") for value in (pair.difference, *pair.interval)]
        tests = (Number(p, p_text(p)) for p in (pair.p, pair.adjusted_p))
        rows.append([f"{pair.first} minus {pair.second}", number(pair.episodes), *points, *tests])
    note = (
        "Points are percentage points. p is the chance of so large a difference between equally good policies, by an "
        "exact test over scenarios; Holm's adjustment allows for the number of pairs. Bonett-Price intervals."
    )
    columns = ("Pair", "Episodes", "Points", "95% low", "95% high", "p", "Adjusted p")
    return Table("Difference in success", columns, rows, note)


def _returns(records: Sequence[Mapping[str, Any]]) -> Table:
    rows: list[Sequence[Cell]] = []
    for each in records:
        cells = number(each["return_difference"], "+.1f"), *interval_cells(each["return_interval"], "+.1f")
        rows.append((f"{each['first']} minus {each['second']}", *cells))
    note = (
        "A return is the sum of an episode's rewards. Seeded bootstrap intervals. The verdict rests on success alone."
    )
    return Table("Difference in mean return", ("Pair", "Return", "95% low", "95% high"), rows, note)


def _disagreements(pairs: Sequence[Pair]) -> Table:
    rows: list[Sequence[Cell]] = []
    for pair in pairs:
        for won, lost, found in (pair.first, pair.second, pair.only_first), (pair.second, pair.first, pair.only_second):
            text, links = listing(found, _LISTED) or "none", [episode_link(each) for each in found[:_LISTED]]
            rest = text[len(", ".join(link.text for link in links)) :]
            rows.append((f"{won} but not {lost}", number(len(found)), Links(text, links, rest)))
    return Table("Where they disagree", ("Goal reached by", "Count", "Episodes"), rows, "The JSON lists them all.")
