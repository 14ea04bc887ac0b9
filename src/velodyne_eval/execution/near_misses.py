"""Replay a run's collisions under the contact rule, to tell near misses from crashes. It changes no score."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from velodyne_eval.errors import Interrupted
from velodyne_eval.execution.pool import Assignment
from velodyne_eval.rollout.job import Job
from velodyne_eval.rollout.runner import Runner
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.rollout.trace import PlayedEpisode, X, Y
from velodyne_eval.rollout.watchdog import abandoning_stuck_calls
from velodyne_eval.sim.backend import BuiltinBackend
from velodyne_eval.store.reader import Run
from velodyne_eval.store.record import NearMisses, RunRecord, Status
from velodyne_eval.task.contract import ONLY_SLOT, SCORED, Outcome, Scenario
from velodyne_eval.task.randomness import scramble

MOST_REPLAYS = 200
_REPLAY_WALL_S = 20.0  # The replay must not hold a run up.
_SAME_PATH_M = 0.001
_WORK = "Replaying the collisions"


def find_near_misses(assignment: Assignment | None, record: RunRecord, folder: Path, stop: Stop) -> NearMisses | None:
    """Replay the collisions of a complete run in which the body had touched nothing.

    Return None if there are none, if the replay is cut short, or if it is not the run over again: on a live
    simulator, with an object that may have changed, or with a policy that takes another path this time.
    """
    if assignment is None or assignment.spec.over_ros or assignment.spec.model is not None:
        return None
    has_collisions = record.summary and record.summary.collision
    if record.status is not Status.COMPLETE or record.collision_rule == "contact" or not has_collisions:
        return None
    clock = stop.with_deadline(_REPLAY_WALL_S)
    try:
        clock.check()
        run = clock.await_work(_WORK, lambda: Run(folder, record.bounds.episodes))
        episodes = _sample(run)
        if not episodes:
            return None
        job = assignment.policy.builtin_job(assignment.spec.plan)
        replays = _replay(job, [run.scenario(episode) for episode in episodes], clock)
    except Interrupted:
        return None
    if not all(_continues(replay, run.trace(episode)) for replay, episode in zip(replays, episodes)):
        return None
    untouched = [replay.outcome for replay in replays if replay.contact is None]
    return NearMisses(
        replayed=len(replays),
        goal=untouched.count(Outcome.GOAL),
        contact=len(replays) - len(untouched),
        time_limit=untouched.count(Outcome.TIME_LIMIT),
    )


def _sample(run: Run) -> list[int]:
    """Choose at random, because a scenario file may be sorted by difficulty."""
    episodes = np.flatnonzero((run.outcomes == Outcome.COLLISION.value) & (run.contacts == 0))
    shuffled = episodes[np.argsort(scramble(run.record.seed, episodes))]
    return sorted(shuffled[:MOST_REPLAYS].tolist())


def _replay(job: Job, scenarios: list[Scenario], stop: Stop) -> list[PlayedEpisode]:
    """Only the judge is another. The policy and the simulator, with its scene and its noise, are the run's own."""
    seed = job.scenarios.seed

    def prepare() -> BuiltinBackend:
        backend = BuiltinBackend(job.task, seed, len(scenarios))
        backend.reset(ONLY_SLOT, scenarios[:1])  # If only workers have played, this builds the lidar's scene.
        return backend

    backend = stop.await_work(_WORK, prepare)
    with abandoning_stuck_calls(stop):
        runner = Runner(job.task.judged_by("contact"), backend, job.policy.fresh(), job.max_steps, stop, seed=seed)
        return list(runner.play(0, scenarios))


def _continues(replay: PlayedEpisode, trace: np.ndarray) -> bool:
    """Say whether a replay is scored, and follows a stored trace up to its end."""
    if replay.outcome not in SCORED or len(replay.trace) < len(trace):
        return False
    return bool(np.abs(replay.trace[: len(trace), [X, Y]] - trace[:, [X, Y]]).max() <= _SAME_PATH_M)
