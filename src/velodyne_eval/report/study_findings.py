"""A study's findings in words: who won in each world and condition, and what each condition changed."""

from __future__ import annotations

from collections import Counter
from typing import Sequence

from velodyne_eval.analysis.seeds import ENOUGH_SEEDS, Estimate
from velodyne_eval.analysis.standings import Standing
from velodyne_eval.analysis.study import CellKey, StudyResult
from velodyne_eval.report.wording import TOO_CLOSE
from velodyne_eval.text import listing

STANDING_TITLES = {Standing.BEST: "best", Standing.TOO_CLOSE: TOO_CLOSE, Standing.WORSE: "worse"}
_MOST_SENTENCES = 8  # Of each kind. The tables have the rest.
_MOST_NAMED = 4


def study_findings(result: StudyResult) -> list[str]:
    """Say what the study found, the most important first."""
    if len(result.methods) == 1:
        return [*_lone_method_findings(result), *_change_findings(result)]
    places = list(dict.fromkeys((key.world, key.condition) for key in result.verdicts))
    places.sort(key=lambda place: list(result.conditions).index(place[1]))
    shown = places if len(places) <= _MOST_SENTENCES else _under_first_condition(result, places)[:_MOST_SENTENCES]
    lines = [_overall_finding(result, places)] if len(places) > 1 else []
    lines += [_place_finding(result, world, condition) for world, condition in shown]
    if len(shown) < len(places):
        lines.append(f"The tables have the other {len(places) - len(shown):,} verdicts.")
    return [*lines, *_change_findings(result), *_cautions(result)]


def change_text(change: Estimate) -> str:
    """Write a change in success in points, with its interval."""
    low, high = change.interval
    return f"{100 * change.value:+.1f} ({100 * low:+.1f} to {100 * high:+.1f})"


def _under_first_condition(result: StudyResult, places: Sequence[tuple[str, str]]) -> list[tuple[str, str]]:
    return [place for place in places if place[1] == next(iter(result.conditions))]


def _lone_method_findings(result: StudyResult) -> list[str]:
    (method,) = result.methods
    lines = [f"{method} is the only method, so there is no verdict."]
    condition = next(iter(result.conditions))
    for world in result.worlds[:_MOST_SENTENCES]:
        score = result.cells[CellKey(method, world, condition)].score
        if score:
            low, high = score.success.interval
            figure = f"{score.success.value:.1%} (95% interval {low:.1%} to {high:.1%})"
            lines.append(f"{_place_text(result, world, condition)}, its success is {figure}.")
    return lines


def _overall_finding(result: StudyResult, places: Sequence[tuple[str, str]]) -> str:
    """Count the places in which a method is surely better than every other."""
    wins = Counter(
        result.methods_that_stand(Standing.BEST, *place)[0]
        for place in places
        if not result.methods_that_stand(Standing.TOO_CLOSE, *place)
    )
    kind = "worlds" if len(result.conditions) == 1 else "conditions" if len(result.worlds) == 1 else "comparisons"
    of_all = f"the {len(places):,} {kind}"
    if not wins:
        return f"No method is a clear winner in any of {of_all}."
    (leader, count), *others = wins.most_common()
    if count == len(places):
        return f"{leader} is the clear winner in each of {of_all}."
    parts = [f"{leader} is the clear winner in {count:,} of {of_all}"]
    parts += [f"{method} in {count:,}" for method, count in others]
    undecided = len(places) - sum(wins.values())
    rest = f" In {undecided:,}, the best are {TOO_CLOSE}." if undecided else ""
    return f"{_names(parts)}.{rest}"


def _place_finding(result: StudyResult, world: str, condition: str) -> str:
    (best,) = result.methods_that_stand(Standing.BEST, world, condition)
    close = result.methods_that_stand(Standing.TOO_CLOSE, world, condition)
    worse = result.methods_that_stand(Standing.WORSE, world, condition)
    score = result.cells[CellKey(best, world, condition)].score
    assert score, "Only a cell with a score has a verdict."
    runner_up = (close + worse)[0]
    lead = result.verdicts[CellKey(runner_up, world, condition)].behind
    place = _place_text(result, world, condition)
    if 1 + len(close) + len(worse) < len(result.methods):
        place += ", of the methods that finished"
    success = f"{score.success.value:.1%}"
    if not close:
        return f"{place}, {best} is best with {success}. Its lead of {100 * lead:.1f} points is too large to be chance."
    if lead:
        text = f"{place}, {best} has the highest success, {success}, but is {TOO_CLOSE} against {_names(close)}."
    else:
        text = f"{place}, {_names([best, *close])} are {TOO_CLOSE}, and the first two are level at {success}."
    return f"{text} {_names(worse)} {'are' if len(worse) > 1 else 'is'} worse." if worse else text


def _place_text(result: StudyResult, world: str, condition: str) -> str:
    return f"In {world} under {condition}" if len(result.conditions) > 1 else f"In {world}"


def _change_findings(result: StudyResult) -> list[str]:
    """Give each condition's largest change. It is chosen from many, so it is described and not called real."""
    first, *others = result.conditions
    lines = []
    for condition in others[:_MOST_SENTENCES]:
        changes = {key: change for key, change in result.changes.items() if key.condition == condition}
        if changes:
            key = max(changes, key=lambda key: abs(changes[key].value))
            low, high = changes[key].interval
            size = f"{100 * changes[key].value:+.1f} points (95% interval {100 * low:+.1f} to {100 * high:+.1f})"
            which = "the largest change" if len(changes) > 1 else "the change"
            lines.append(f"From {first} to {condition}, {which} is {size}, for {key.method} in {key.world}.")
    return lines


def _cautions(result: StudyResult) -> list[str]:
    """Say where the number of training seeds limits what a verdict means."""
    if not result.verdicts:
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
