"""Runs of format 1. They have no digests, so their files are held against each other."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from velodyne_eval.rollout.metrics import METRICS, Traces
from velodyne_eval.rollout.trace import LEAST_BIN, LINEAR, YAW, PlayedEpisode, X
from velodyne_eval.store.checksum import JsonObject
from velodyne_eval.store.columns import GOAL
from velodyne_eval.store.contents import RunContents, row_bytes
from velodyne_eval.store.digests import damaged
from velodyne_eval.store.files import EPISODES, RECORD, TRACES, WORLD
from velodyne_eval.store.record import RunRecord, Status, Summary
from velodyne_eval.task.contract import Outcome, judge

# The metrics that release 1 stored. This list never grows: a later metric is simply missing from these runs.
_STORED_METRICS = (
    "goal_distance_m",
    "time_to_goal_s",
    "path_length_m",
    "shortest_path_m",
    "spl",
    "min_clearance_m",
    "near_obstacle_share",
    "linear_change_m_s",
    "angular_change_rad_s",
)
_SLACK = 2e-3  # Stored values are rounded, and trajectories are float32.
_START_SLACK_M = 0.1  # A live robot settles a little after it is placed.
_CHUNK_EPISODES = 4096  # So many are checked at one time.
_COLLISIONS_MISSING = (
    "With this profile the lidar cannot sense a collision, and this run is from before contact was judged. "
    "Its collisions are missing from the score. Make the run again."
)


def migrate(stored: JsonObject) -> JsonObject:
    """Turn the values of a `run.json` of format 1 into those of format 2.

    Release 1 knew no contact, so only the lidar ever ended its episodes.
    """
    values: JsonObject = {**stored, "collision_rule": "sensed"}
    record = RunRecord.model_validate(values)
    if not record.profile.senses_collisions:
        values["notices"] = [*record.notices, _COLLISIONS_MISSING]
    return values


def check(run: RunContents) -> None:
    """Raise `InputError` unless the files of a run of format 1 agree with each other."""
    _check_world(run)
    _check_episodes(run)
    _check_size_of_traces(run)
    scored = np.flatnonzero(run.scored)
    for start in range(0, len(scored), _CHUNK_EPISODES):
        indices = scored[start : start + _CHUNK_EPISODES]
        with np.errstate(all="ignore"):  # A damaged trace can hold any number.
            wrong = indices[~_follow_from_traces(run, indices)]
        if len(wrong):
            raise damaged(run.folder / TRACES, f"it does not give line {wrong[0] + 1} of {EPISODES} under {RECORD}")


def _check_world(run: RunContents) -> None:
    world = run.task.world
    if world.digest() != run.record.world.sha256 or world.name != run.record.world.name:
        raise damaged(run.folder / WORLD, f"it is not the world that {RECORD} names")


def _check_episodes(run: RunContents) -> None:
    planned = run.record.bounds.episodes
    summary = run.record.summary
    whole = run.scored.sum() == planned and summary is not None
    if len(run) > planned or (run.record.status is Status.COMPLETE and not whole):
        raise damaged(run.folder / EPISODES, f"it does not hold the {planned} episodes of {RECORD}")
    if summary and not _gives_summary(run, summary):
        raise damaged(run.folder / EPISODES, f"it does not give the summary in {RECORD}")


def _gives_summary(run: RunContents, summary: Summary) -> bool:
    if summary.counts != run.counts or summary.scored != run.scored.sum():
        return False
    if not summary.scored:
        return True
    returns = run.returns[run.scored]
    stated = [summary.success_rate, summary.mean_return, summary.std_return, summary.mean_length]
    computed = [summary.goal / summary.scored, returns.mean(), returns.std(), run.steps[run.scored].mean()]
    return bool(np.allclose(np.array(stated, float), computed))


def _check_size_of_traces(run: RunContents) -> None:
    """A killed run, which has no summary, may hold the traces of episodes whose lines were never written."""
    path = run.folder / TRACES
    needed_bytes = row_bytes(run.record) * int((run.steps + 1).sum())
    size_bytes = path.stat().st_size
    if size_bytes < needed_bytes or (run.record.summary and size_bytes > needed_bytes):
        raise damaged(path, f"it has {size_bytes:,} bytes, and {EPISODES} needs {needed_bytes:,}")


def _follow_from_traces(run: RunContents, indices: np.ndarray) -> np.ndarray:
    """Return whether the start, metrics, return and outcome of each of these episodes are those of its trace."""
    episodes = [_as_played(run, index) for index in indices]
    traces = Traces(episodes, run.record.profile)
    starts_agree = np.array(
        [math.dist(episode.trace[0, X:YAW], episode.scenario.start[:2]) < _START_SLACK_M for episode in episodes]
    )
    return np.asarray(
        starts_agree
        & _metrics_agree(run, indices, traces)
        & _returns_agree(run, indices, traces)
        & _outcomes_agree(run, indices)
    )


def _as_played(run: RunContents, index: int) -> PlayedEpisode:
    scenario = replace(run.scenario(index), shortest_path_m=run.metrics["shortest_path_m"][index])
    return PlayedEpisode(index, scenario, Outcome(run.outcomes[index]), run.returns[index], run.trace(index))


def _metrics_agree(run: RunContents, indices: np.ndarray, traces: Traces) -> np.ndarray:
    agree = np.ones(len(indices), bool)
    for name in _STORED_METRICS:
        # SPL divides by the path's length, so a short path magnifies its rounding.
        slack = _SLACK / np.minimum(traces.path_m + 1e-9, 1) if name == "spl" else _SLACK
        measured = METRICS[name].measure(traces)
        agree &= np.isclose(measured, run.metrics[name][indices], rtol=0, atol=slack, equal_nan=True)
    return agree


def _returns_agree(run: RunContents, indices: np.ndarray, traces: Traces) -> np.ndarray:
    profile = run.record.profile
    rows = traces.rows.astype(np.float64)
    goals = np.repeat(run.places[indices, GOAL], traces.steps + 1, axis=0)
    distance_m = _distances_m(rows[:, X:YAW], goals)
    gained_m = -np.diff(distance_m, prepend=0)

    # Rounding could end an episode a step early, so every step is judged as an ordinary one, and the ending is put in.
    endless = profile.model_copy(update={"goal_distance_m": 0.0, "collision_distance_m": 0.0})
    rewards = judge(endless, rows[:, [LEAST_BIN]], distance_m, rows[:, LINEAR:LEAST_BIN], gained_m).reward
    outcomes = run.outcomes[indices]
    rewards[traces.last_rows[outcomes == Outcome.GOAL.value]] = profile.goal_reward
    rewards[traces.last_rows[outcomes == Outcome.COLLISION.value]] = profile.collision_reward

    largest_reward = max(abs(value) for key, value in profile if key.endswith("_reward"))
    slack = max(1.0, largest_reward) * _SLACK
    return np.isclose(traces.over_steps(np.add, rewards), run.returns[indices], rtol=1e-5, atol=slack)


def _outcomes_agree(run: RunContents, indices: np.ndarray) -> np.ndarray:
    profile = run.record.profile
    ends = run.last_rows(indices)
    beyond_goal_m = _distances_m(ends[:, X:YAW], run.places[indices, GOAL]) - profile.goal_distance_m
    beyond_collision_m = ends[:, LEAST_BIN] - profile.collision_distance_m
    at_step_cap = run.steps[indices] == run.record.bounds.max_steps

    may_be_goal = beyond_goal_m < _SLACK
    may_be_collision = (beyond_goal_m > -_SLACK) & (beyond_collision_m < _SLACK)
    may_be_time_limit = (beyond_goal_m > -_SLACK) & (beyond_collision_m > -_SLACK) & at_step_cap
    outcomes = run.outcomes[indices]
    return np.asarray(
        (may_be_goal & (outcomes == Outcome.GOAL.value))
        | (may_be_collision & (outcomes == Outcome.COLLISION.value))
        | (may_be_time_limit & (outcomes == Outcome.TIME_LIMIT.value))
    )


def _distances_m(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.asarray(np.linalg.norm(points - others, axis=1))
