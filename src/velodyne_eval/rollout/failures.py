"""Why an episode failed. The rules read only the trace and the map, so they serve every simulator alike."""

from __future__ import annotations

import math
from enum import Enum
from typing import NamedTuple

import numpy as np

from velodyne_eval.rollout.motion import DRIVING_M_S, TURNING_RAD_S, recent_motion
from velodyne_eval.rollout.nearest_in_view import nearest_in_view
from velodyne_eval.rollout.trace import TIME, YAW, PlayedEpisode, X
from velodyne_eval.task.body import nearest_obstacle
from velodyne_eval.task.contract import Outcome
from velodyne_eval.task.movers import Mover, discs_of, mover_name
from velodyne_eval.task.task import Task

SHORTEST_S = 2.0  # Any sooner, and the wheels have hardly finished their first ramp.
STUCK_SHARE = 0.25  # Of the commanded speed. A free robot reaches far more, even while it ramps.
DITHER_REVERSALS = 3  # One swerve takes two reversals.
DITHER_M_S = 0.1  # A robot that swerves still gains ground faster than this.
PUSHING_M_S = 0.2  # Below this, a command that keeps reversing can stall the wheels' ramp on open floor.
CLOSING_M_S = 0.1  # A robot that came towards a mover any slower did not run into it.
STANDING_M_S = 0.02  # Above the jitter of a robot that rests in Gazebo.


class Failure(str, Enum):
    """The label of a scored episode that missed its goal. docs/metrics.md defines each."""

    # For a collision:
    HIT_WALL = "hit_wall"
    HIT_BOX = "hit_box"
    HIT_MOVER = "hit_mover"
    STRUCK_BY_MOVER = "struck_by_mover"
    HIT_UNMAPPED = "hit_unmapped"
    # For the time limit:
    STUCK = "stuck"
    DITHERING = "dithering"
    CIRCLING = "circling"
    STANDING_STILL = "standing_still"
    STILL_DRIVING = "still_driving"

    def __str__(self) -> str:
        """Print as the stored word, on every version of Python."""
        return self.value


class Blame(NamedTuple):
    """Why an episode failed, and what the robot hit."""

    failure: Failure | None  # None for a goal.
    hit: str | None  # The model of the collision or, failing that, of the first contact.
    struck: bool | None = None  # If that is a mover: whether it ran into the robot, and not the robot into it.


class _Touch(NamedTuple):
    """The body's first contact."""

    model: str | None
    time_s: float


_NO_TOUCH = _Touch(None, math.inf)


def blame(task: Task, episode: PlayedEpisode) -> Blame:
    """Say why a scored episode failed, if it did, and what the robot hit, if anything."""
    touch = _first_touch(task, episode)
    hit = touch.model
    failure = None
    if episode.outcome is Outcome.TIME_LIMIT:
        failure = _label_time_limit(episode.trace)
    elif episode.outcome is Outcome.COLLISION:
        by_contact = touch.model and task.profile.rule_in_force != "sensed"
        obstacle = touch.model if by_contact else nearest_in_view(task, episode)
        failure = _label_collision(task, obstacle)
        hit = obstacle or touch.model

    movers = {mover_name(number): mover for number, mover in enumerate(episode.scenario.movers)}
    if hit not in movers:
        return Blame(failure, hit)
    meeting_s = touch.time_s if hit == touch.model else math.inf
    struck = _was_struck(episode.trace, movers[hit], meeting_s)
    if failure is Failure.HIT_WALL:  # So far a mover has counted as any other obstacle that is no box.
        failure = Failure.STRUCK_BY_MOVER if struck else Failure.HIT_MOVER
    return Blame(failure, hit, struck)


def _first_touch(task: Task, episode: PlayedEpisode) -> _Touch:
    if not episode.contact:
        return _NO_TOUCH
    x, y, yaw, time_s = episode.contact
    discs = discs_of(episode.scenario.movers, [time_s])[0]
    box_poses = task.box_poses([episode.scenario])[0]
    _, model = nearest_obstacle(task, (x, y, yaw), box_poses, discs)
    return _Touch(model, time_s)


def _label_collision(task: Task, obstacle: str | None) -> Failure:
    if obstacle is None:
        return Failure.HIT_UNMAPPED
    return Failure.HIT_BOX if obstacle in task.box_models else Failure.HIT_WALL


def _was_struck(trace: np.ndarray, mover: Mover, meeting_s: float) -> bool:
    """Return whether the robot came towards the mover too slowly to be the cause of their meeting.

    This looks at the last step that ended before `meeting_s`, because contact may slow the robot.
    """
    row = int(np.searchsorted(trace[:, TIME], meeting_s)) - 1
    row = max(row, 1)
    start_s, end_s = trace[row - 1 : row + 1, TIME].tolist()
    start, end = trace[row - 1 : row + 1, X:YAW].tolist()
    centre = discs_of([mover], [end_s])[0, 0, :2].tolist()
    closed_m = math.dist(start, centre) - math.dist(end, centre)
    return bool(closed_m < CLOSING_M_S * (end_s - start_s))


def _label_time_limit(trace: np.ndarray) -> Failure:
    if trace[-1, TIME] < SHORTEST_S:
        return Failure.STILL_DRIVING
    motion = recent_motion(trace)
    wavers = motion.reversals >= DITHER_REVERSALS
    stands = motion.path_m_s < STANDING_M_S
    told_to_drive = motion.commanded_m_s >= (PUSHING_M_S if wavers else DRIVING_M_S)
    told_to_turn = motion.commanded_rad_s >= TURNING_RAD_S
    cannot_drive = told_to_drive and motion.path_m_s < STUCK_SHARE * motion.commanded_m_s
    cannot_turn = told_to_turn and stands and motion.net_rad_s < STUCK_SHARE * motion.commanded_rad_s

    if cannot_drive or (cannot_turn and not motion.reversals):
        return Failure.STUCK
    if told_to_turn and motion.long_turn_rad >= 2 * math.pi:
        return Failure.CIRCLING
    if wavers and motion.net_m_s < DITHER_M_S:
        return Failure.DITHERING
    return Failure.STANDING_STILL if stands else Failure.STILL_DRIVING
