"""What a study says in words: who won, what each condition changed, what did not finish, and its notices."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import Sequence

from velodyne_eval.analysis.seeds import ENOUGH_SEEDS, Estimate
from velodyne_eval.analysis.standings import Column, Standing
from velodyne_eval.analysis.study import CellKey, StudyResult
from velodyne_eval.analysis.unfinished import Cause, UnfinishedRun
from velodyne_eval.report.remedies import RESUMES, cause_text, remedy_text
from velodyne_eval.report.wording import TOO_CLOSE
from velodyne_eval.task.key_groups import Sensor, Wheels
from velodyne_eval.task.profile import Profile
from velodyne_eval.text import listing

_MOST_SENTENCES = 8  # Of each kind. The tables have the rest.
_MOST_NAMED = 4
_MOST_NOTICES = 12
_MOST_METHODS_NAMED = 8
_MOST_CELLS_NAMED = 3
_MOST_KEYS_NAMED = 8
_HARDWARE_KEYS = {*Wheels.model_fields, *(key for key in Sensor.model_fields if key.startswith("lidar_"))}


def study_headline(result: StudyResult) -> list[str]:
    """Say what the study found, the most important first."""
    lines = _unfinished_headline(result) if result.unfinished else []
    if not result.verdicts:
        return lines
    condition_order = list(result.conditions)
    columns = list(dict.fromkeys((key.world, key.condition) for key in result.verdicts))
    columns.sort(key=lambda column: condition_order.index(column[1]))
    if len(result.methods) == 1:
        lines.append(f"{result.methods[0]} is the only method, so there is no verdict.")
    elif len(columns) > 1 and not result.unfinished:
        lines.append(_overall_finding(result, columns))
    lines += [_column_finding(result, *column) for column in columns[:_MOST_SENTENCES]]
    if len(columns) > _MOST_SENTENCES:
        lines.append(f"The tables have {len(columns) - _MOST_SENTENCES:,} more columns.")
    return [*lines, *_change_findings(result), *_cautions(result)]


def points_text(estimate: Estimate, style: str, between: str = " (") -> str:
    """Write a share and its interval in percentage points. `between` stands before the interval."""
    value, low, high = (format(100 * share, style) for share in (estimate.value, *estimate.interval))
    return f"{value}{between}{low} to {high})"


def _overall_finding(result: StudyResult, columns: Sequence[Column]) -> str:
    """Count the columns in which a method is surely better than every other."""
    wins = Counter(
        result.methods_that_stand(Standing.BEST, *column)[0]
        for column in columns
        if not result.methods_that_stand(Standing.TOO_CLOSE, *column)
    )
    kind = "worlds" if len(result.conditions) == 1 else "conditions" if len(result.worlds) == 1 else "columns"
    of_all = f"the {len(columns):,} {kind}"
    if not wins:
        return f"No method is a clear winner in any of {of_all}."
    (leader, count), *others = wins.most_common()
    if count == len(columns):
        return f"{leader} is the clear winner in each of {of_all}."
    parts = [f"{leader} is the clear winner in {count:,} of {of_all}"]
    parts += [f"{method} in {count:,}" for method, count in others]
    undecided = len(columns) - sum(wins.values())
    rest = f" In {undecided:,}, the best are {TOO_CLOSE}." if undecided else ""
    return f"{', and '.join(parts)}.{rest}"


def _column_finding(result: StudyResult, world: str, condition: str) -> str:
    (best,) = result.methods_that_stand(Standing.BEST, world, condition)
    close = result.methods_that_stand(Standing.TOO_CLOSE, world, condition)
    worse = result.methods_that_stand(Standing.WORSE, world, condition)
    behind = {method: result.verdicts[CellKey(method, world, condition)].behind for method in close + worse}
    score = result.cells[CellKey(best, world, condition)].score
    assert score, "Only a cell with a score has a verdict."
    where = f"In {world} under {condition}" if len(result.conditions) > 1 else f"In {world}"
    if not behind:
        return f"{where}, its success in percent is {points_text(score.success, '.1f', ' (95% interval ')}."
    if 1 + len(behind) < len(result.methods):
        where += ", of the methods that finished"
    success = f"{score.success.value:.1%}"
    if not close:
        lead = f"{100 * behind[worse[0]]:.1f} points"
        return f"{where}, {best} is best with {success}. Its lead of {lead} is too large to be chance."
    level = [method for method in close if not behind[method]]
    near = [method for method in close if behind[method]]
    text = f"{where}, {best} has the highest success, {success}"
    if level:
        text = f"{where}, {_names([best, *level])} are level at {success}"
    if near:
        gap = f"{'up to ' if len(near) > 1 else ''}{100 * behind[near[-1]]:.1f} points behind"
        text += f", but that is {TOO_CLOSE} against {_names(near)}, {gap}"
    text += "."
    return f"{text} {_names(worse)} {'are' if len(worse) > 1 else 'is'} worse." if worse else text


def _change_findings(result: StudyResult) -> list[str]:
    """Give each condition's largest change. It is chosen from many, so it is described and not called real."""
    first, *others = result.conditions
    lines = []
    for condition in others[:_MOST_SENTENCES]:
        changes = {key: change for key, change in result.changes.items() if key.condition == condition}
        if changes:
            key = max(changes, key=lambda key: abs(changes[key].value))
            size = points_text(changes[key], "+.1f", " points (95% interval ")
            which = "the largest change" if len(changes) > 1 else "the change"
            lines.append(f"From {first} to {condition}, {which} is {size}, for {key.method} in {key.world}.")
    return lines


def _cautions(result: StudyResult) -> list[str]:
    """Say where the number of training seeds limits what a verdict means."""
    if len(result.methods) == 1:
        return []
    lines = []
    one_file = [method for method in result.trained if result.seed_counts[method] == 1]
    if one_file:
        lines.append(f"A verdict on {_names(one_file)} holds for one file, and not for the way that it was trained.")
    few_seeds = [method for method in result.too_few_seeds if method not in one_file]
    if few_seeds and any(verdict.standing is Standing.TOO_CLOSE for verdict in result.verdicts.values()):
        lines.append(
            f"With fewer than {ENOUGH_SEEDS} training seeds for {_names(few_seeds)}, "
            f"even a large lead can be {TOO_CLOSE}."
        )
    return lines


def _names(names: Sequence[str]) -> str:
    if 1 < len(names) <= _MOST_NAMED:
        return f"{', '.join(names[:-1])} and {names[-1]}"
    return listing(names, _MOST_NAMED)


def cell_name(key: CellKey) -> str:
    """Name a cell by its method, its world and its condition."""
    return " / ".join(key)


def _unfinished_headline(result: StudyResult) -> list[str]:
    """The count of unfinished cells, then for each cause its cells and its remedy."""
    unfinished = result.unfinished
    opening = f"INCOMPLETE: {len(unfinished):,} of {len(result.cells):,} cells did not finish, and have no score."
    if all(run.was_only_stopped for run in unfinished.values()):
        return [f"{opening} {RESUMES}", *result.reason.splitlines()]
    cells_by_cause: dict[Cause, list[CellKey]] = defaultdict(list)
    for key, run in unfinished.items():
        cells_by_cause[run.cause].append(key)
    lines = [opening, *result.reason.splitlines()]
    for keys in cells_by_cause.values():
        cells = listing([cell_name(key) for key in keys], _MOST_CELLS_NAMED)
        first_run = unfinished[keys[0]]
        lines += f"{cells}: {cause_text(first_run)}".splitlines()
        lines.append(remedy(first_run))
    return lines


def remedy(run: UnfinishedRun) -> str:
    """Say what to do about a study's run that did not finish."""
    return remedy_text(run, "the same command", "run the study again, which plays what has changed")


def study_notices(result: StudyResult) -> list[str]:
    """List the study's own notices, and then those of its runs."""
    return _seed_notices(result) + _time_notices(result) + _robot_notices(result) + _run_notices(result)


def _seed_notices(result: StudyResult) -> list[str]:
    if not result.too_few_seeds:
        return []
    counts = [f"{method} has {result.seed_counts[method]}" for method in result.too_few_seeds]
    return [
        f"Too few training seeds to say much of a method: {listing(counts, _MOST_METHODS_NAMED)}. "
        f"A claim about a method needs {ENOUGH_SEEDS} or more. "
        "With one, an interval covers only the scenarios, and not how much another training run would differ."
    ]


def _time_notices(result: StudyResult) -> list[str]:
    """Say so if conditions differ in their step's length, and thereby in how long an episode may last."""
    limits_s = {
        key.condition: record.bounds.max_steps * record.profile.step_s
        for key, cell in result.cells.items()
        for record in cell.records
        if record.profile.time_limit_s is None
    }
    if len(set(limits_s.values())) < 2 or not any("step_s" in keys for keys in result.conditions.values()):
        return []
    limits = listing([f"{limit_s:g} s under {name}" for name, limit_s in limits_s.items()], _MOST_METHODS_NAMED)
    return [
        f"The conditions do not have the same time: {limits}. That can change the success by itself. "
        "Put time_limit_s in the study's profile."
    ]


def _robot_notices(result: StudyResult) -> list[str]:
    """Say so if the methods in a column had different drives or lidars."""
    first_profiles: dict[Column, Profile] = {}
    keys: set[str] = set()
    for key, cell in result.cells.items():
        for record in cell.records[:1]:
            first = first_profiles.setdefault((key.world, key.condition), record.profile)
            keys.update(_HARDWARE_KEYS.intersection(record.profile.differences(first)))
    if not keys:
        return []
    return [
        f"The methods did not drive the same robot: they differ in {listing(sorted(keys), _MOST_KEYS_NAMED)}. "
        "A method's profile wins over the study's. To compare them on one robot, give those keys only in the study's."
    ]


def _run_notices(result: StudyResult) -> list[str]:
    """Each of the runs' own notices once, after the methods and worlds that have it."""
    places_by_notice: dict[str, set[str]] = defaultdict(set)
    for key, cell in result.cells.items():
        for record in cell.records:
            for notice in record.notices:
                places_by_notice[notice].add(f"{key.method} in {key.world}")
    notices = [f"{listing(sorted(places), _MOST_CELLS_NAMED)}: {text}" for text, places in places_by_notice.items()]
    left_out = len(notices) - _MOST_NOTICES
    if left_out > 0:
        return [*notices[:_MOST_NOTICES], f"The runs themselves have {left_out:,} more notices."]
    return notices
