"""The tables of a study's report."""

from __future__ import annotations

from collections import defaultdict
from itertools import product, zip_longest
from pathlib import Path
from typing import Sequence

from velodyne_eval.analysis.seeds import Estimate
from velodyne_eval.analysis.standings import Standing
from velodyne_eval.analysis.statistics import ALPHA
from velodyne_eval.analysis.study import CellKey, StudyCell, StudyResult
from velodyne_eval.report.document import (
    TIE,
    Cell,
    Link,
    Links,
    Number,
    Table,
    interval_cells,
    number,
    page_link,
)
from velodyne_eval.report.remedies import cause_text
from velodyne_eval.report.study_findings import cell_name, points_text, remedy
from velodyne_eval.report.wording import (
    TOO_CLOSE,
    network_text,
    on_one_line,
    p_text,
    policy_source,
)
from velodyne_eval.rollout.metrics import METRICS
from velodyne_eval.store.files import REPORT
from velodyne_eval.store.record import RunRecord
from velodyne_eval.task.profile import REFERENCE, profile_line

_STANDING_TITLES = {Standing.BEST: "best", Standing.TOO_CLOSE: TOO_CLOSE, Standing.WORSE: "worse"}
_ONE_FILE = "one file"
_NO_SEEDS = "none"
_MOST_COLUMNS = 6  # Of worlds. More would not fit across a sheet of paper.


def _world_groups(result: StudyResult) -> list[Sequence[str]]:
    """Split the worlds into the columns of one table after another."""
    return [result.worlds[first : first + _MOST_COLUMNS] for first in range(0, len(result.worlds), _MOST_COLUMNS)]


def success_tables(result: StudyResult) -> list[Table]:
    """Make a paper's table for each condition, with the verdicts marked."""
    anchors = _anchors(result)
    note = _success_note(result)
    tables = []
    for condition, worlds in product(result.conditions, _world_groups(result)):
        rows: list[list[Cell]] = []
        for method in result.methods:
            keys = [CellKey(method, world, condition) for world in worlds]
            successes = [_marked_success(result, key)._replace(address=f"#{anchors[key]}") for key in keys]
            rows.append([method, _seeds_cell(result, method), *successes])
        tables.append(Table(f"Success (%), {condition}", ("Method", "Seeds", *worlds), rows, note))
    return tables


def _marked_success(result: StudyResult, key: CellKey) -> Number:
    score = result.cells[key].score
    if not score:
        return Number(None, "not finished")
    success = _percent(score.success)
    verdict = result.verdicts.get(key)
    if not verdict or len(result.methods) == 1:
        return success
    if verdict.standing is Standing.TOO_CLOSE:
        return success._replace(text=f"{TIE} {success.text}")
    return success._replace(bold=verdict.standing is Standing.BEST)


def _seeds_cell(result: StudyResult, method: str) -> Number:
    seeds = result.seed_counts[method]
    if seeds > 1:
        return number(seeds)
    if method in result.trained:
        return Number(seeds, _ONE_FILE)
    was_played = any(cell.records for key, cell in result.cells.items() if key.method == method)
    return Number(seeds, _NO_SEEDS) if was_played else number(seeds)


def _success_note(result: StudyResult) -> str:
    """Say what the marks mean, and what the intervals of each kind of row cover."""
    sentences = ["In parentheses is the 95% interval."]
    if max(result.seed_counts.values()) > 1:
        sentences.append(
            "For several training seeds it covers both seeds and scenarios, but is too narrow if a rare, much worse "
            "seed is not among them."
        )
    kinds = {_seeds_cell(result, method).text for method in result.methods}
    if _ONE_FILE in kinds:
        sentences.append(f"In a row marked {_ONE_FILE} it covers only the scenarios, and not another training run.")
    if _NO_SEEDS in kinds:
        sentences.append("In a row with no seeds it covers the scenarios.")
    if len(result.methods) > 1:
        sentences.append(
            f"The highest mean of a column is bold, {TIE} marks those that are {TOO_CLOSE}, and the rest are "
            "worse than some other, by paired tests with Holm's adjustment over the whole study."
        )
    return " ".join(sentences)


def change_tables(result: StudyResult) -> list[Table]:
    """Make a table of each later condition's changes from the first."""
    first, *others = result.conditions
    note = (
        "In parentheses is the 95% interval, from the same policies under both conditions. Each interval stands "
        "alone, so about one in twenty leaves out zero by chance."
    )
    tables = []
    for condition, worlds in product(others, _world_groups(result)):
        rows: list[list[Cell]] = []
        for method in result.methods:
            changes = [result.changes.get(CellKey(method, world, condition)) for world in worlds]
            cells = [Number(100 * each.value, points_text(each, "+.1f")) if each else number(None) for each in changes]
            rows.append([method, _seeds_cell(result, method), *cells])
        title = f"Change in success (points), from {first} to {condition}"
        tables.append(Table(title, ("Method", "Seeds", *worlds), rows, note))
    return tables


def time_score_tables(result: StudyResult) -> list[Table]:
    """Make a table in BARN's own form for each world and condition whose scenarios have reference times."""
    rows_by_title: dict[str, list[list[Cell]]] = defaultdict(list)
    for key, cell in result.cells.items():
        score = cell.score
        if score and score.time_score is not None:
            rates = [number(rate, ".1%") for rate in (score.success.value, score.collision_rate, score.time_limit_rate)]
            row: list[Cell] = [key.method, *rates, number(score.time_score, ".4f")]
            rows_by_title[f"Time score in {key.world}, {key.condition}"].append(row)
    columns = "Method", "Goals", "Collisions", "Time limits", "Time score"
    return [Table(title, columns, rows, METRICS["time_score"].meaning) for title, rows in rows_by_title.items()]


def _anchors(result: StudyResult) -> dict[CellKey, str]:
    """Name each cell's row in the table of runs."""
    return {key: f"cell{place}" for place, key in enumerate(result.cells, start=1)}


def _percent(estimate: Estimate) -> Number:
    return Number(estimate.value, points_text(estimate, ".1f"))


def interquartile_table(result: StudyResult) -> Table:
    """List each method's interquartile mean."""
    rows: list[list[Cell]] = [
        [method, _percent(mean)] for method, mean in result.aggregates.interquartile_means.items()
    ]
    note = "The mean of the middle half of a method's runs, by success. Outliers move it less than a plain mean."
    return Table("Interquartile mean of success (%)", ("Method", "IQM"), rows, note)


def improvement_table(result: StudyResult) -> Table:
    """List the probabilities of improvement, but not for a pair that met only once, as it would read as certain."""
    tasks = len(result.worlds) * len(result.conditions)
    rows: list[list[Cell]] = [
        [f"{improvement.method} over {improvement.over}", _percent(improvement.probability)]
        for improvement in result.aggregates.improvements
        if result.seed_counts[improvement.method] * result.seed_counts[improvement.over] * tasks > 1
    ]
    note = (
        "How often a seed of the first beats one of the second, in one world and condition. 50% is no difference. "
        "It ignores the size of the lead, is not adjusted for the number of pairs, and is no verdict."
    )
    return Table("Probability of improvement (%)", ("Pair", "Probability"), rows, note)


def unfinished_table(result: StudyResult) -> Table:
    """List the cells that did not finish, each with its cause and its remedy."""
    rows = [(cell_name(key), on_one_line(cause_text(run)), remedy(run)) for key, run in result.unfinished.items()]
    return Table("Not finished", ("Cell", "Why", "Remedy"), rows)


def cell_table(result: StudyResult) -> Table:
    """List every cell's numbers, each in a column of its own, as a spreadsheet needs them."""
    columns: tuple[str, ...] = "Cell", "Episodes a seed", "Success", "95% low", "95% high", "Collisions", "SPL"
    if len(result.conditions) > 1:
        columns += "Change", "Change low", "Change high"
    rows: list[list[Cell]] = []
    for cell in result.cells.values():
        score = cell.score
        if score is None:
            numbers = [number(None)] * (len(columns) - 1)
        else:
            numbers = [
                number(len(score.goals.scenario_ids)),
                number(score.success.value, ".1%"),
                *interval_cells(score.success.interval, ".1%"),
                number(score.collision_rate, ".1%"),
                number(score.spl, ".3f"),
            ]
            change = result.changes.get(cell.key)
            numbers += [number(change.value if change else None, "+.1%")]
            numbers += interval_cells(change.interval if change else None, "+.1%")
        rows.append([cell_name(cell.key), *numbers[: len(columns) - 1]])
    return Table("Every cell", columns, rows, f"SPL: {METRICS['spl'].meaning}")


def verdict_table(result: StudyResult) -> Table:
    """List each cell's standing, with the test behind it."""
    rows: list[list[Cell]] = []
    for key, verdict in result.verdicts.items():
        behind = number(100 * verdict.behind, ".1f")
        p = number(None) if verdict.adjusted_p is None else Number(verdict.adjusted_p, p_text(verdict.adjusted_p))
        rows.append([cell_name(key), _STANDING_TITLES[verdict.standing], behind, p])
    note = (
        "p is the chance that equally good methods would differ so much, adjusted for every pair in the study. It is "
        "the least against any method ahead, which need not be the best. "
        f"Below {ALPHA} a method is worse."
    )
    columns = "Cell", "Standing", "Points behind the best", "Adjusted p"
    return Table("Verdicts", columns, rows if len(result.methods) > 1 else [], note)


def run_table(result: StudyResult, folder: Path) -> Table:
    """List each cell's runs, with links from a page in `folder`."""
    rows = [(cell_name(key), _run_links(result, cell, folder)) for key, cell in result.cells.items()]
    note = "Each run's own success is in parentheses. Training seeds are counted from 0, in the order of their files."
    return Table("The runs of each cell", ("Cell", "Runs"), rows, note, anchors=list(_anchors(result).values()))


def _run_links(result: StudyResult, cell: StudyCell, folder: Path) -> Links:
    """List a cell's runs, each with a link to its page if it has one."""
    seeds = result.seed_counts[cell.key.method]
    is_pooled = len(cell.entries) > seeds
    links = []
    for entry, record in zip_longest(cell.entries, cell.records):
        names = [f"seed {entry.training_seed}"] if seeds > 1 else []
        if is_pooled and record:
            names.append(Path(record.world.name).stem)
        success = f" ({record.summary.success_rate:.1%})" if record and record.summary else ""
        link = page_link(f"{' in '.join(names) or 'run'}{success}", entry.folder / REPORT, folder)
        links.append(link if isinstance(link, Link) else Link(link, ""))
    return Links(", ".join(link.text for link in links), links)


def method_table(result: StudyResult) -> Table:
    """List each method's files, networks and profile keys."""
    facts_by_method: dict[str, list[str]] = defaultdict(list)
    for key, cell in result.cells.items():
        for record in cell.records:
            overrides = record.profile.overrides()
            facts = facts_by_method[key.method]
            facts += [policy_source(record), network_text(record)]
            facts += [profile_line(name, overrides[name]) for name in keys_beside_condition(result, key, record)]
    rows = [
        (method, "; ".join(fact for fact in dict.fromkeys(facts) if fact)) for method, facts in facts_by_method.items()
    ]
    return Table("Methods", (), rows or [("None", "has finished")])


def condition_table(result: StudyResult) -> Table:
    """List the profile keys that each condition sets."""
    rows = []
    for condition, values in result.conditions.items():
        lines = [profile_line(key, value) for key, value in values.items()]
        rows.append((condition, ", ".join(lines) or "no change"))
    return Table("Conditions", (), rows)


def keys_beside_condition(result: StudyResult, cell: CellKey, record: RunRecord) -> list[str]:
    """List the keys in which a run's profile is not the reference, other than those that its condition sets."""
    return [key for key in record.profile.differences(REFERENCE) if key not in result.conditions[cell.condition]]
