"""What the figures of a run and of a ranking show."""

from __future__ import annotations

from typing import Any, Mapping, Sequence

import numpy as np

from velodyne_eval.analysis.measures import Measures, Rate
from velodyne_eval.policy.loader import ACTOR_SUFFIX
from velodyne_eval.report.document import Mark, Panel, Picture
from velodyne_eval.report.maps import map_panel, scenario_marks, thinned
from velodyne_eval.report.wording import FAILURE_TITLES, OUTCOME_TITLES
from velodyne_eval.rollout.trace import X, Y
from velodyne_eval.store.reader import Run

OUTCOME_COLOURS = {"goal": "green", "collision": "vermilion", "time_limit": "blue"}
_MOST_PATHS, _MOST_NAMES, _CELLS = 120, 12, 28  # More would only blot the figure.
_SHADES = 0.25, 0.5, 0.75, 1.0


def run_pictures(run: Run, measured: Measures) -> dict[str, Picture]:
    """By name. A figure with nothing to show is left out."""
    pictures = [_rates(measured), _trajectories(run)]
    if measured.worst_episodes:
        pictures += [_endings(run), _worst(run, measured.worst_episodes)]
    return {picture.name: picture for picture in pictures}


def learning_curve(entries: Sequence[tuple[str, Rate | None]], best: int) -> Picture:
    """`entries` are names in order, each with its success if it has a score."""
    scored = {number: success for number, (_, success) in enumerate(entries, start=1) if success}
    marks = rate_marks(list(scored), [(each.rate, *(each.interval or ())) for each in scored.values()], "blue")
    marks.append(
        Mark("points", [np.array([[best + 1, scored[best + 1].rate]])], "vermilion", size=5, style=2, label="Best")
    )
    names = [name.replace(ACTOR_SUFFIX, "")[-10:] for name, _ in entries] if len(entries) <= _MOST_NAMES else []
    limits, ticks = (0.5, 0, len(entries) + 0.5, 1), list(enumerate(names, start=1))
    panel = Panel("Learning curve", marks, limits, "Checkpoint", "Success in validation", True, ticks)
    return Picture("learning_curve", "Success in order of name, with 95% intervals.", [panel])


def rate_marks(
    places: Sequence[float], rates: Sequence[Any], colour: str, style: int = 0, label: str = ""
) -> list[Mark]:
    """A curve through rates, each with the two ends of its interval."""
    points = np.column_stack([places, [rate for rate, _, _ in rates]])
    bars = [np.array([[place, low], [place, high]]) for place, (_, low, high) in zip(places, rates)]
    return [
        Mark("line", [points], colour, size=1.4, style=style),
        Mark("line", bars, colour),
        Mark("points", [points], colour, size=3, style=style, label=label),
    ]


def _rates(measured: Measures) -> Picture:
    marks, bands = [], measured.success_by_distance
    for place, (outcome, colour) in enumerate(OUTCOME_COLOURS.items()):
        marks += rate_marks(
            [place], [(measured.rates[outcome].rate, *(measured.rates[outcome].interval or ()))], colour
        )
    ticks = list(enumerate(map(OUTCOME_TITLES.__getitem__, OUTCOME_COLOURS)))
    outcomes = Panel("Outcomes", marks, (-0.5, 0, 2.5, 1), "", "Share of scored episodes", True, ticks)
    middles = [(band.from_m + band.to_m) / 2 for band in bands]
    marks = rate_marks(middles, [(band.rate, *(band.interval or ())) for band in bands], "green")
    labels = "Straight distance to the goal (m)", "Success"
    distances = Panel("Success by goal distance", marks, (0, 0, bands[-1].to_m, 1), *labels, of_rates=True)
    return Picture("rates", "Rates with their 95% Wilson intervals.", [outcomes, distances])


def _trajectories(run: Run) -> Picture:
    panels = []
    for outcome, colour in OUTCOME_COLOURS.items():
        shown, total = np.flatnonzero(run.outcomes == outcome)[:_MOST_PATHS], run.counts[outcome]
        paths = Mark("line", thinned(run.task, [run.trace(i)[:, [X, Y]] for i in shown]), colour, 0.55, 0.6)
        count = f"{total:,}" if len(shown) == total else f"first {len(shown):,} of {total:,}"
        ends = Mark("points", [run.last_rows(shown)[:, [X, Y]]], colour, size=1.2)
        panels.append(map_panel(f"{OUTCOME_TITLES[outcome]}: {count}", run.task, [paths, ends]))
    caption = "Trajectories by outcome; a dot marks each end. The boxes move between episodes and are not drawn."
    return Picture("trajectories", caption, panels)


def _endings(run: Run) -> Picture:
    panels, bounds = [], np.reshape(run.task.map_bounds, (2, 2))
    for outcome in ("collision", "time_limit"):
        ends = run.last_rows(np.flatnonzero(run.outcomes == outcome))[:, [X, Y]]
        if not len(ends):
            continue
        side_m = np.ptp(np.vstack([bounds, ends]), axis=0).max() / _CELLS
        cells, counts = np.unique(ends // side_m, axis=0, return_counts=True)
        squares = (cells[:, None] + np.array([(0, 0), (1, 0), (1, 1), (0, 1)])) * side_m
        tops = np.unique(np.ceil(counts.max() ** np.array([0, 1 / 3, 2 / 3, 1]))).astype(int)
        marks = []
        for least, most, shade in zip((1, *(tops + 1)), tops, _SHADES[-len(tops) :]):
            label, inside = (
                f"{least:,} to {most:,}" if least < most else f"{most:,}",
                (least <= counts) & (counts <= most),
            )
            marks.append(Mark("area", list(squares[inside]), OUTCOME_COLOURS[outcome], shade, label=label))
        panels.append(map_panel(f"{OUTCOME_TITLES[outcome]}: {len(ends):,}", run.task, marks))
    return Picture("collisions", "Where the failed episodes ended: all of them, counted by square.", panels)


def _worst(run: Run, worst: Sequence[Mapping[str, Any]]) -> Picture:
    panels = []
    for each in worst:
        path, colour = run.trace(each["episode"])[:, [X, Y]], OUTCOME_COLOURS[each["outcome"]]
        marks = scenario_marks(run.task, run.scenario(each["episode"]))
        marks += [
            Mark("line", thinned(run.task, [path]), colour, size=1.4),
            Mark("points", [path[-1:]], colour, size=2.5),
        ]
        title = f"Episode {each['episode']}: {FAILURE_TITLES.get(each['failure'], 'failed').lower()}"
        panels.append(map_panel(title, run.task, marks))
    caption = "The worst episodes: a square at the start, a green disc at the goal, and a dot at the end."
    if run.scenario(worst[0]["episode"]).movers:
        caption += " Movers go along the dotted lines."
    return Picture("worst_episodes", caption, panels)
