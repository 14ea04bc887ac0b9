"""The kernels that a run needs after it has drawn its scenarios, as small calls that spare cores can compile early.

A kernel is compiled for the types of its arguments, which are the same in every world. So the reference task serves.
The run's own process compiles the path search and the actor meanwhile.
"""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from velodyne_eval.kernels.ahead import Rehearsal, awaits_compiling, rehearse
from velodyne_eval.policy.builtin import make_builtin_policy
from velodyne_eval.rollout.motion import recent_motion
from velodyne_eval.rollout.nearest_in_view import nearest_in_view
from velodyne_eval.rollout.trace import FIRST_BIN, TIME, PlayedEpisode
from velodyne_eval.sim import rays
from velodyne_eval.sim.backend import BuiltinBackend
from velodyne_eval.sim.drive import Drive
from velodyne_eval.task.contract import ONLY_SLOT, Outcome, Scenario
from velodyne_eval.task.task import Task

_SCENARIO = Scenario(start=(0.0, 0.0, 0.0), goal=(1.0, 0.0))
_SEED = 0


def compile_ahead(with_dwa: bool = False) -> None:
    """If the built-in simulator has never been compiled, begin that on the spare cores."""
    if awaits_compiling(rays):
        rehearse(rehearsals(with_dwa))


def rehearsals(with_dwa: bool) -> list[Rehearsal]:
    """Return the calls in the order in which a run needs their kernels."""
    return [_sense, _drive, _blame, _plan] if with_dwa else [_sense, _drive, _blame]


@lru_cache(maxsize=None)
def _task() -> Task:
    return Task.load()


def _sense() -> None:
    BuiltinBackend(_task(), _SEED).reset(ONLY_SLOT, [_SCENARIO])


def _drive() -> None:
    drive = Drive(_task())
    drive.advance(drive.robots_at_rest(1), ONLY_SLOT, np.zeros((1, 2)), _task().box_poses([_SCENARIO]), ticks=1)


def _blame() -> None:
    trace = np.zeros((2, FIRST_BIN), np.float32)
    trace[-1, TIME] = 1
    nearest_in_view(_task(), PlayedEpisode(0, _SCENARIO, Outcome.COLLISION, 0.0, trace))
    recent_motion(trace)


def _plan() -> None:
    profile = _task().profile
    states = np.ones((1, profile.state_size), np.float32)
    make_builtin_policy("dwa", profile, _SEED).act_with_memory(states, ONLY_SLOT, None)
