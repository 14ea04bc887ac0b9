"""Runs of format 1. They have no digests, so their files are held against each other."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from velodyne_eval.rollout.metrics import METRICS, Traces
from velodyne_eval.rollout.trace import LEAST_BIN, LINEAR, YAW, PlayedEpisode, X
from velodyne_eval.store.digests import damaged
from velodyne_eval.store.files import EPISODES, RECORD, TRACES, WORLD
from velodyne_eval.store.record import Status, Summary
from velodyne_eval.task.contract import Outcome, judge
from velodyne_eval.task.profile import Profile

if TYPE_CHECKING:
    from velodyne_eval.store.reader import Run

_SLACK = 2e-3  # Stored values are rounded, and trajectories are float32.
_AT_ONCE = 4096  # Episodes.


def migrate(stored: dict[str, Any]) -> None:
    """Release 1 knew no contact, so only the lidar ever ended its episodes."""
    stored["collision_rule"] = "sensed"
    if not Profile.model_validate(stored["contract"]["profile"]).senses_collisions:
        stored["notices"].append(
            "With this profile the lidar cannot sense a collision, and this run is from before contact was judged. "
            "Its collisions are missing from the score. Make the run again."
        )


def check(run: Run) -> None:
    record, summary = run.record, run.record.summary
    if run.task.world.digest() != record.world.sha256 or run.task.world.name != record.world.name:
        raise damaged(run.folder / WORLD, f"it is not the world that {RECORD} names")
    whole = run.counts["goal"] + run.counts["collision"] + run.counts["time_limit"] == record.bounds.episodes
    if len(run) > record.bounds.episodes or (record.status is Status.COMPLETE and not (whole and summary)):
        raise damaged(run.folder / EPISODES, f"it does not hold the {record.bounds.episodes} episodes of {RECORD}")
    if summary and not _agrees(summary, run):
        raise damaged(run.folder / EPISODES, f"it does not give the summary in {RECORD}")
    needed_bytes = 4 * len(record.trajectory_columns) * int((run.steps + 1).sum())
    found_bytes = (run.folder / TRACES).stat().st_size
    if found_bytes < needed_bytes or (summary and found_bytes > needed_bytes):
        raise damaged(run.folder / TRACES, f"it has {found_bytes:,} bytes, and {EPISODES} needs {needed_bytes:,}")
    scored = np.flatnonzero(run.scored)
    for start in range(0, len(scored), _AT_ONCE):
        episodes = scored[start : start + _AT_ONCE]
        for episode in episodes[~_follow_from_traces(run, episodes)]:
            raise damaged(run.folder / TRACES, f"it does not give line {episode + 1} of {EPISODES} under {RECORD}")


def _agrees(summary: Summary, run: Run) -> bool:
    if summary.counts != run.counts or summary.scored != run.scored.sum():
        return False
    returns, steps = run.returns[run.scored], run.steps[run.scored]
    stated = summary.success_rate, summary.mean_return, summary.std_return, summary.mean_length
    return not summary.scored or np.allclose(
        np.array(stated, float), [summary.goal / summary.scored, returns.mean(), returns.std(), steps.mean()]
    )


def _follow_from_traces(run: Run, indices: np.ndarray) -> np.ndarray:
    """Whether each episode's start, metrics and outcome are those of its trace."""
    rules, numbers = run.record.profile, {key: column[indices] for key, column in run.numbers.items()}
    episodes = [
        PlayedEpisode(
            i, replace(run.scenario(i), shortest_path_m=shortest_m), Outcome(run.outcomes[i]), 0.0, run.trace(i)
        )
        for i, shortest_m in zip(indices, numbers["shortest_path_m"])
    ]
    traces, places, ends = Traces(episodes, rules), run.places[indices], run.last_rows(indices)
    sound = np.array([math.dist(each.trace[0, X:YAW], each.scenario.start[:2]) < 0.1 for each in episodes])
    for key, metric in METRICS.items():
        slack = _SLACK / np.minimum(traces.path_m + 1e-9, 1) if key == "spl" else _SLACK
        sound &= np.isclose(metric.measure(traces), numbers[key], rtol=0, atol=slack, equal_nan=True)
    sound &= _give_returns(traces, places[:, 3:5], run.outcomes[indices], numbers["return"])
    beyond_goal_m = np.hypot(*(ends[:, X:YAW] - places[:, 3:5]).T) - rules.goal_distance_m
    beyond_collision_m = ends[:, LEAST_BIN] - rules.collision_distance_m
    endings = {
        "goal": beyond_goal_m < _SLACK,
        "collision": (beyond_goal_m > -_SLACK) & (beyond_collision_m < _SLACK),
        "time_limit": (np.minimum(beyond_goal_m, beyond_collision_m) > -_SLACK)
        & (traces.steps == run.record.bounds.max_steps),
    }
    return sound & np.select([run.outcomes[indices] == outcome for outcome in endings], list(endings.values()), False)


def _give_returns(traces: Traces, goals: np.ndarray, outcomes: np.ndarray, returns: np.ndarray) -> np.ndarray:
    rules, rows, last = traces.rules, traces.rows.astype(np.float64), np.cumsum(traces.steps + 1) - 1
    distance_m = np.hypot(*(rows[:, X:YAW] - np.repeat(goals, traces.steps + 1, axis=0)).T)
    endless = rules.model_copy(update={"goal_distance_m": 0.0, "collision_distance_m": 0.0})
    gained_m = -np.diff(distance_m, prepend=0)
    rewards = judge(endless, rows[:, [LEAST_BIN]], distance_m, rows[:, LINEAR:LEAST_BIN], gained_m).reward
    rewards[last[outcomes == "goal"]], rewards[last[outcomes == "collision"]] = (
        rules.goal_reward,
        rules.collision_reward,
    )
    scale = max(1.0, *(abs(value) for key, value in rules if key.endswith("_reward")))
    return np.isclose(traces.over_steps(np.add, rewards), returns, rtol=1e-5, atol=scale * _SLACK)
