"""What the figures of a run and of a ranking show."""

from __future__ import annotations

from typing import NamedTuple, Sequence

import numpy as np

from velodyne_eval.analysis.measures import Band, DetourBand, Measures, Rate, WorstEpisode
from velodyne_eval.analysis.ranking import Candidate
from velodyne_eval.policy.loader import ACTOR_SUFFIX
from velodyne_eval.report.document import Limits, Mark, Panel, Picture
from velodyne_eval.report.maps import episode_panel, map_panel, scenario_marks, thinned
from velodyne_eval.report.wording import OUTCOME_TITLES, detour_title, failure_titles
from velodyne_eval.rollout.trace import X, Y
from velodyne_eval.store.reader import Run

OUTCOME_COLOURS = {"goal": "green", "collision": "vermilion", "time_limit": "blue"}
# More of these would only blot the figure.
_MOST_PATHS = 120
_MOST_NAMES = 12
_SQUARES_ACROSS = 28

_MOST_NAME_LETTERS = 10
_SHADES = 0.25, 0.5, 0.75, 1.0
_UNIT_SQUARE = np.array([(0, 0), (1, 0), (1, 1), (0, 1)])


class RatePoint(NamedTuple):
    """A rate and its interval, at a place on the horizontal axis."""

    place: float
    rate: float
    interval: tuple[float, float]


def run_pictures(run: Run, measured: Measures) -> dict[str, Picture]:
    """Return a run's figures by their names. A figure with nothing to show is left out."""
    pictures = [_rates(measured), _trajectories(run)]
    if measured.worst_episodes:
        pictures += [_endings(run), _worst(run, measured.worst_episodes)]
    return {picture.name: picture for picture in pictures}


def learning_curve(candidates: Sequence[Candidate], leader: Candidate) -> Picture:
    """Draw each candidate's success, in the order in which they were entered, and mark the leader."""
    points = []
    leader_marks = []
    for place, candidate in enumerate(candidates, start=1):
        if candidate.success:
            points.append(_rate_point(place, candidate.success))
        if candidate is leader:
            dot = np.array([[place, points[-1].rate]])
            leader_marks.append(Mark("points", [dot], "vermilion", size=5, style=2, label="Best"))
    names = [candidate.name.replace(ACTOR_SUFFIX, "")[-_MOST_NAME_LETTERS:] for candidate in candidates]
    panel = Panel(
        title="Learning curve",
        marks=rate_curve(points, "blue") + leader_marks,
        limits=Limits(0.5, 0, len(candidates) + 0.5, 1),
        x_label="Checkpoint",
        y_label="Success in validation",
        of_rates=True,
        x_ticks=list(enumerate(names, start=1)) if len(names) <= _MOST_NAMES else [],
    )
    return Picture("learning_curve", "Success in order of name, with 95% intervals.", [panel])


def rate_curve(points: Sequence[RatePoint], colour: str, style: int = 0, label: str = "") -> list[Mark]:
    """Draw a line through rates, each with a dot and the bar of its interval."""
    line = Mark("line", [_coordinates(points)], colour, size=1.4, style=style)
    return [line, *interval_marks(points, colour, style, label)]


def interval_marks(points: Sequence[RatePoint], colour: str, style: int = 0, label: str = "") -> list[Mark]:
    """Draw a dot for each rate, and the bar of its interval."""
    bars = [np.array([(point.place, end) for end in point.interval]) for point in points]
    return [
        Mark("line", bars, colour),
        Mark("points", [_coordinates(points)], colour, size=3, style=style, label=label),
    ]


def _coordinates(points: Sequence[RatePoint]) -> np.ndarray:
    return np.array([(point.place, point.rate) for point in points]).reshape(-1, 2)


def _rate_point(place: float, rate: Rate) -> RatePoint:
    assert rate.rate is not None and rate.interval is not None, "Only a rate of some episodes is drawn."
    return RatePoint(place, rate.rate, rate.interval)


def _rates(measured: Measures) -> Picture:
    panels = [_outcome_panel(measured)]
    if measured.success_by_distance:
        panels.append(_distance_panel(measured.success_by_distance))
    if measured.success_by_detour:
        panels.append(_detour_panel(measured.success_by_detour))
    return Picture("rates", "Rates with their 95% Wilson intervals.", panels)


def _outcome_panel(measured: Measures) -> Panel:
    marks = []
    ticks = []
    for place, (outcome, colour) in enumerate(OUTCOME_COLOURS.items()):
        marks += rate_curve([_rate_point(place, measured.rates[outcome])], colour)
        ticks.append((place, OUTCOME_TITLES[outcome]))
    limits = Limits(-0.5, 0, len(ticks) - 0.5, 1)
    return Panel("Outcomes", marks, limits, "", "Share of scored episodes", of_rates=True, x_ticks=ticks)


def _distance_panel(bands: Sequence[Band]) -> Panel:
    points = [_rate_point((band.from_m + band.to_m) / 2, band) for band in bands]
    return Panel(
        title="Success by goal distance",
        marks=rate_curve(points, "green"),
        limits=Limits(0, 0, bands[-1].to_m, 1),
        x_label="Straight distance to the goal (m)",
        y_label="Success",
        of_rates=True,
    )


def _detour_panel(bands: Sequence[DetourBand]) -> Panel:
    return Panel(
        title="Success by detour",
        marks=rate_curve([_rate_point(place, band) for place, band in enumerate(bands)], "green"),
        limits=Limits(-0.5, 0, len(bands) - 0.5, 1),
        x_label="Shortest path beyond the straight line",
        y_label="Success",
        of_rates=True,
        x_ticks=[(place, detour_title(band).replace(" to ", "-")) for place, band in enumerate(bands)],
    )


def _trajectories(run: Run) -> Picture:
    panels = []
    for outcome, colour in OUTCOME_COLOURS.items():
        shown = np.flatnonzero(run.outcomes == outcome)[:_MOST_PATHS]
        total = run.counts[outcome]
        count = f"{total:,}" if len(shown) == total else f"first {len(shown):,} of {total:,}"
        paths = thinned(run.task, [run.trace(index)[:, [X, Y]] for index in shown])
        marks = [
            Mark("line", paths, colour, opacity=0.55, size=0.6),
            Mark("points", [run.last_rows(shown)[:, [X, Y]]], colour, size=1.2),
        ]
        panels.append(map_panel(f"{OUTCOME_TITLES[outcome]}: {count}", run.task, marks))
    caption = "Trajectories by outcome; a dot marks each end."
    if run.task.box_models:
        caption += " The boxes move between episodes and are not drawn."
    return Picture("trajectories", caption, panels)


def _endings(run: Run) -> Picture:
    panels = []
    for outcome in ("collision", "time_limit"):
        ends = run.last_rows(np.flatnonzero(run.outcomes == outcome))[:, [X, Y]]
        if len(ends):
            marks = _density_marks(ends, np.reshape(run.task.map_bounds, (2, 2)), OUTCOME_COLOURS[outcome])
            panels.append(map_panel(f"{OUTCOME_TITLES[outcome]}: {len(ends):,}", run.task, marks))
    return Picture("collisions", "Where the failed episodes ended: all of them, counted by square.", panels)


def _density_marks(points: np.ndarray, map_corners: np.ndarray, colour: str) -> list[Mark]:
    """Shade each square of a grid by how many points it holds, on a logarithmic scale."""
    side_m = np.ptp(np.vstack([map_corners, points]), axis=0).max() / _SQUARES_ACROSS
    cells, counts = np.unique(points // side_m, axis=0, return_counts=True)
    squares = (cells[:, None] + _UNIT_SQUARE) * side_m
    powers = np.arange(len(_SHADES)) / (len(_SHADES) - 1)
    tops = np.unique(np.ceil(counts.max() ** powers)).astype(int)  # The greatest count of each shade.
    marks = []
    least = 1
    for most, shade in zip(tops, _SHADES[-len(tops) :]):
        label = f"{least:,} to {most:,}" if least < most else f"{most:,}"
        inside = (least <= counts) & (counts <= most)
        marks.append(Mark("area", list(squares[inside]), colour, shade, label=label))
        least = most + 1
    return marks


def _worst(run: Run, worst_episodes: Sequence[WorstEpisode]) -> Picture:
    panels = []
    for worst in worst_episodes:
        path = run.trace(worst.episode)[:, [X, Y]]
        colour = OUTCOME_COLOURS[worst.outcome]
        marks = [
            *scenario_marks(run.task, run.scenario(worst.episode)),
            Mark("line", thinned(run.task, [path]), colour, size=1.4),
            Mark("points", [path[-1:]], colour, size=2.5),
        ]
        cause = failure_titles(run.record.collision_rule).get(worst.failure or "", "failed")
        panels.append(episode_panel(f"{worst.episode}: {cause.lower()}", run.task, marks))
    caption = "The worst episodes, by number. A square is the start, a green disc the goal, and a dot the end."
    if run.scenario(worst_episodes[0].episode).movers:
        caption += " Movers go along the dotted lines."
    return Picture("worst_episodes", caption, panels)
