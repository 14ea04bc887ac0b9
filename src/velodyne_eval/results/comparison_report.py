"""The report of a comparison."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, Mapping, Sequence

import numpy as np

from velodyne_eval.results.comparison import TOO_CLOSE, Pair, compare, p_text
from velodyne_eval.results.document import Cell, Document, Number, Section, Table, interval_cells, number
from velodyne_eval.results.episodes import Episodes
from velodyne_eval.results.metrics import rate
from velodyne_eval.results.report import RATE_COLUMNS, rate_cells
from velodyne_eval.results.run_folder import Status
from velodyne_eval.results.statistics import bootstrap_interval
from velodyne_eval.results.table import SIMULATOR_LABELS
from velodyne_eval.results.wording import policy_name, setting_stamp

_LISTED = 10


def comparison_report(folders: Sequence[Path], across_simulators: bool = False) -> Document:
    runs = {name: Episodes(folder) for name, folder in zip(_names(folders), folders)}
    pairs = compare(runs, across_simulators)
    described = {name: _describe(run) for name, run in runs.items()}
    records = [{**pair.record(), **_agreement(runs[pair.first], runs[pair.second])} for pair in pairs]
    verdict = [f"{len(runs)} runs, compared in {len(pairs)} pairs:"] * (len(pairs) > 1)
    for pair, record in zip(pairs, records):
        ours, theirs = (described[name] for name in (pair.first, pair.second))
        if ours["simulator"] == theirs["simulator"]:
            verdict.append(f"{pair.verdict}. {pair.first} less {pair.second}: {pair.evidence}.{_advice(pair)}")
        else:
            record.update(better=None, verdict=_across(pair, record["same_outcome"], ours, theirs))
            verdict.append(record["verdict"])
    stamps = dict.fromkeys(setting_stamp(run.header) for run in runs.values())
    notices = [f"{name}: {notice}" for name, run in runs.items() for notice in run.header["notices"]]
    flawed = [name for name, run in runs.items() if run.header["status"] != Status.COMPLETE]
    notices += [f"{name} is INVALID: {runs[name].header['reason']} Its pairs leave them out." for name in flawed]
    stamp = " AGAINST ".join(stamps) + "; with INVALID runs" * bool(flawed)
    tables = [_runs(described), _pairs(pairs), _returns(records), _disagreements(pairs)]
    data = {"source": stamp, "runs": described, "pairs": records, "notices": notices}
    return Document("Paired comparison", stamp, verdict, "plain", notices, [Section("Results", tables)], data)


def _names(folders: Sequence[Path]) -> list[str]:
    """The folders' own names or, if those clash, their paths. A folder given twice is numbered."""
    paths = [os.path.abspath(folder) for folder in folders]
    names = [os.path.basename(path) for path in paths]
    if len(set(names)) < len(set(paths)):
        names = [os.path.relpath(path, os.path.commonpath(paths)) for path in paths]
    return names if len(set(names)) == len(names) else [f"{name} ({i})" for i, name in enumerate(names, start=1)]


def _describe(run: Episodes) -> dict[str, Any]:
    header = run.header
    return {
        "folder": str(run.folder.absolute()),
        "policy": policy_name(header),
        "sha256": header["checkpoint"] and header["checkpoint"]["sha256"],
        "simulator": header["simulator"],
        "status": header["status"],
        "success": rate(run.counts["goal"], int(run.scored.sum())),
    }


def _agreement(ours: Episodes, theirs: Episodes) -> dict[str, Any]:
    both = ours.scored & theirs.scored
    gains = (ours.numbers["return"] - theirs.numbers["return"])[both]
    return {
        "same_outcome": rate(int((ours.outcomes == theirs.outcomes)[both].sum()), len(gains)),
        "return_difference": float(np.mean(gains)),
        "return_interval": bootstrap_interval(gains),
    }


def _advice(pair: Pair) -> str:
    if pair.better:
        return ""
    if pair.episodes_to_tell:
        return f" If this difference is real, about {pair.episodes_to_tell:,} episodes would tell."
    if pair.only_first:
        return " Each wins as many episodes as it loses; four times as many episodes would halve the interval."
    return " They reach the goal in exactly the same episodes."


def _across(pair: Pair, same: Mapping[str, Any], ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> str:
    """A difference between simulators is no verdict on a policy."""
    first, second = (SIMULATOR_LABELS[each["simulator"]] for each in (ours, theirs))
    text = f"{pair.first} on {first} and {pair.second} on {second} agree on the outcome of {same['count']:,} of "
    text += f"{same['of']:,} episodes. Their success {'differs' if pair.better else 'is ' + TOO_CLOSE}: "
    mixed = (ours["sha256"] or ours["policy"]) != (theirs["sha256"] or theirs["policy"])
    return f"{text}{pair.evidence}." + " The policies differ too, so the cause may be either." * mixed


def _runs(described: Mapping[str, Mapping[str, Any]]) -> Table:
    rows: list[Sequence[Cell]] = [
        [name, run["policy"], SIMULATOR_LABELS[run["simulator"]], run["status"], *rate_cells(run["success"])]
        for name, run in described.items()
    ]
    return Table("Success", ("Run", "Policy", "Simulator", "Status", *RATE_COLUMNS), rows, "Wilson intervals.")


def _pairs(pairs: Sequence[Pair]) -> Table:
    rows: list[Sequence[Cell]] = []
    for pair in pairs:
        points = [Number(100 * value, f"{100 * value:+.1f}") for value in (pair.difference, *pair.interval)]
        tests = (Number(p, p_text(p)) for p in (pair.p, pair.adjusted_p))
        rows.append([f"{pair.first} less {pair.second}", number(pair.episodes), *points, *tests])
    note = "Bonett-Price intervals, each for its own pair. McNemar's exact test, with Holm's adjustment over the pairs."
    columns = ("Pair", "Episodes", "Points", "95% low", "95% high", "p", "Adjusted p")
    return Table("Difference in success", columns, rows, note)


def _returns(records: Sequence[Mapping[str, Any]]) -> Table:
    rows: list[Sequence[Cell]] = []
    for each in records:
        cells = number(each["return_difference"], "+.1f"), *interval_cells(each["return_interval"], "+.1f")
        rows.append((f"{each['first']} less {each['second']}", *cells))
    note = "Seeded bootstrap intervals over the paired episodes. The verdict rests on success alone."
    return Table("Difference in mean return", ("Pair", "Return", "95% low", "95% high"), rows, note)


def _disagreements(pairs: Sequence[Pair]) -> Table:
    rows: list[Sequence[Cell]] = []
    for pair in pairs:
        for won, lost, found in (pair.first, pair.second, pair.only_first), (pair.second, pair.first, pair.only_second):
            listed = ", ".join(map(str, found[:_LISTED])) + ", ..." * (len(found) > _LISTED)
            rows.append((f"{won} but not {lost}", number(len(found)), listed or "none"))
    return Table("Where they disagree", ("Goal reached by", "Count", "Episodes"), rows, "The JSON lists them all.")
