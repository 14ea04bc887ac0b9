"""Notices, which say when a result may not mean what it seems to. Each gives a remedy, and changes no score."""

from __future__ import annotations

import math
from typing import Iterator

import numpy as np

from velodyne_eval.analysis.statistics import wilson_interval
from velodyne_eval.execution.world_notices import floor_left_out, little_floor, loose_models_touched
from velodyne_eval.rollout.failures import Failure
from velodyne_eval.rollout.trace import LEAST_BIN, LINEAR, X
from velodyne_eval.sim.lidar import Lidar
from velodyne_eval.store.reader import Run
from velodyne_eval.task.contract import Outcome
from velodyne_eval.task.profile import TOP_RING_RAD, Profile
from velodyne_eval.task.scenario_file import ScenarioSource
from velodyne_eval.task.task import Task
from velodyne_eval.text import listing

SAMPLE = 2000  # This many of the first episodes show any habit that is common enough to matter.
UNKNOWN_FILES = (
    "This run rests on episodes from a release that did not store the digests of the files which the policy imports. "
    "So nothing shows that the same code played them. If you have edited those files since, make the run again."
)
_SHORT_GOAL_SHARE = 0.25  # Of the free floor's diagonal. The reference's longest goals are over half of it.
_NOISE_SLACK_M = 0.05  # The reference's noise makes a bin read up to about 0.03 m short.
_NOISE_SHARE = 0.25  # Of the collisions. Fewer can be the map's small errors.
_FREE_GOAL_SHARE = 0.03  # Of the episodes. In the suite, 1 to 2% of the goals lie at their starts.
_CONTACT_SHARE = 0.05  # Of the episodes. The reference robot's tail brushes something in fewer.
_ALTERED_SHARE = 0.05  # Of the steps. A planner skips a few while it plans.
_LEAST_CASES = 3  # One or two are chance, however short the run.


def about_plan(task: Task, scenarios: ScenarioSource, live: bool) -> list[str]:
    """Return the notices that are known before the first episode."""
    notices = [f"Not modelled: {part}" for part in task.world.unmodelled]
    notices += task.world.notices
    if task.missing_boxes:
        notices.append(f"The world lacks {', '.join(task.missing_boxes)}, so scenarios do not place them.")
    if live and task.world.unmodelled:
        notices.append(
            "Contact is judged from odometry and the map, so it cannot be judged with the parts that are not modelled: "
            "`contact` is null unless the robot touched something else. Mend those parts to have it judged."
        )
    if not task.profile.senses_collisions and task.profile.collision_rule != "contact":
        notices.append(_blind_profile(task.profile))
    if sees_floor(task.profile):
        notices.append(_floor_in_sight(task.profile))
    notices += _unseen_obstacles(task)
    notices += _swapped_wheels(task.profile)
    notices += _single_beams(task.profile)
    if "local_goal" in task.profile.parts:
        notices.append(
            f"The policy was given a path: its state has the point {task.profile.local_goal_m:g} m ahead on the "
            "shortest way to the goal, from a map of the world. A policy without local_goal has the harder task."
        )
    if task.mover_count and scenarios.listed and not any(scenario.movers for scenario in scenarios.listed):
        notices.append("Nothing moves: movers are added only to sampled scenarios. List them in the scenario file.")
    if not scenarios.listed or scenarios.draws_starts:
        notices += _no_enclosure(task)
        notices += floor_left_out(task)
    if not scenarios.listed:
        notices += _movers_kept(task)
        notices += _short_goals(task)
        notices += little_floor(task)
    return notices


def about_episodes(task: Task, run: Run) -> list[str]:
    """Return the notices that a run's episodes call for."""
    if not run.scored.any():
        return []
    checks = _empty_bins, _free_goals, _uncounted_contacts, _altered_commands
    return [
        *_noise_collides(task, run),
        *loose_models_touched(task, run),
        *(notice for check in checks for notice in check(run)),
    ]


def cannot_sense(cause: str, remedy: str) -> str:
    """Word the notice that contact counts as a collision, because the lidar cannot sense one."""
    return (
        f"The lidar cannot sense a collision, because {cause}, which is not below collision_distance_m. "
        f"So contact of the body counts as a collision. {remedy}"
    )


def sees_floor(profile: Profile) -> bool:
    """Say whether a cloud's lowest ring meets the floor within the bins' range, and the height filter lets that in."""
    is_counted = profile.scan_type == "PointCloud2" and profile.min_height_m < -profile.lidar_height_m
    return is_counted and _floor_range_m(profile) < profile.max_range_m


def _floor_range_m(profile: Profile) -> float:
    return profile.lidar_height_m / math.sin(TOP_RING_RAD)


def _floor_in_sight(profile: Profile) -> str:
    return (
        f"The lidar sees the floor, so no bin reads much over {_floor_range_m(profile):.2f} m: it is "
        f"{profile.lidar_height_m:g} m above the floor, and min_height_m, {profile.min_height_m:g}, counts points "
        f"lower than that. Unless the policy was trained so, raise min_height_m above {-profile.lidar_height_m:g}."
    )


def _blind_profile(profile: Profile) -> str:
    key = "lidar_blind_m" if profile.least_range_m == profile.lidar_blind_m else "min_height_m"
    cause = f"with {key}: {getattr(profile, key):g} no bin reads less than {profile.least_range_m:.2f} m"
    return cannot_sense(cause, f"Lower {key} or raise collision_distance_m; or choose `collision_rule: contact`.")


def _unseen_obstacles(task: Task) -> Iterator[str]:
    models = task.unseen_models
    if models:
        text = f"The lidar cannot see {listing(models, 6)} from close by, at least in part, but the body can touch it."
        if task.profile.rule_in_force == "sensed":
            text += " That is a contact, but no collision; `collision_rule: either` in a profile makes it one."
        yield f"{text} If your lidar does see it, correct lidar_height_m or min_height_m."


def _swapped_wheels(profile: Profile) -> Iterator[str]:
    if profile.action == "wheels" and profile.steering_sign < 0:
        yield (
            "With `action: wheels` and steering_sign at -1, a faster right wheel turns the robot to the right, as if "
            "its wheels were swapped. Unless the policy was trained on such a robot, set `steering_sign: 1`."
        )


def _single_beams(profile: Profile) -> Iterator[str]:
    is_renumbered = profile.full_circle and profile.first_bin_rad is not None
    if is_renumbered and profile.lidar_beams < 2 * profile.bins and not profile.lidar_angles_rad:
        yield (
            "A bin here is a single beam. The built-in lidar spreads its beams from behind the robot, and not from "
            f"first_bin_rad, so each may point up to {math.degrees(profile.bin_rad):.1f}° away from your sensor's. "
            "Give its first and last beam's directions as lidar_angles_rad."
        )


def _movers_kept(task: Task) -> Iterator[str]:
    if task.mover_count and "movers" in task.profile.model_fields_set and not task.profile.movers:
        yield (
            f"`movers: 0` stands for the world's own number, so each scenario has {task.mover_count} movers. To begin "
            "from none, use a world that has none of its own, such as clutter-v1."
        )


def _no_enclosure(task: Task) -> Iterator[str]:
    if not (task.arena.enclosed or task.profile.sampling_region_m):
        yield (
            f"{task.world.name} has no enclosure, so scenarios are drawn all around its obstacles, also outside any "
            "course. Give the course as `sampling_region_m: [xmin, ymin, xmax, ymax]` in a profile."
        )


def _short_goals(task: Task) -> Iterator[str]:
    x0, y0, x1, y1 = task.sampling_area.bounds
    longest_m = math.sqrt(2) * task.profile.goal_offset_m
    if longest_m < _SHORT_GOAL_SHARE * math.hypot(x1 - x0, y1 - y0):
        yield (
            f"Every goal is within {longest_m:.1f} m of its start, on a floor of {x1 - x0:.0f} by {y1 - y0:.0f} m, so "
            "the score says little about crossing it. Raise goal_offset_m and min_goal_distance_m in a profile."
        )


def _noise_collides(task: Task, run: Run) -> Iterator[str]:
    """Look again, without noise, from where each sensed collision happened."""
    profile = task.profile
    builtin = run.record.simulator == "builtin"
    hardly_noisy = builtin and 4 * profile.lidar_noise_m < _NOISE_SLACK_M
    collided = np.flatnonzero(run.outcomes == Outcome.COLLISION.value)
    ends = run.last_rows(collided).astype(np.float64)
    by_mover = np.isin(run.failures[collided], [Failure.HIT_MOVER.value, Failure.STRUCK_BY_MOVER.value])
    sensed = (ends[:, LEAST_BIN] < profile.collision_distance_m) & ~by_mover
    if hardly_noisy or profile.collision_rule == "contact" or not sensed.any():
        return
    lidar = Lidar(task.driven_as(lidar_noise_m=0.0))
    boxes = task.box_poses([run.scenario(episode) for episode in collided[sensed]])
    slots = np.arange(sensed.sum())
    poses = np.ascontiguousarray(ends[sensed, X:LINEAR])
    true_m = lidar.bins(slots, poses, boxes, slots.astype(np.uint64)).min(axis=1)
    false = int((true_m > profile.collision_distance_m + _NOISE_SLACK_M).sum())
    least_cases = 1 if builtin else _LEAST_CASES
    if false >= max(least_cases, _NOISE_SHARE * len(collided)):
        yield (
            f"Sensor noise trips the collision rule: in {false:,} of {len(collided):,} collisions, nothing on the map "
            f"was within {profile.collision_distance_m + _NOISE_SLACK_M:g} m of the lidar. They are not the policy's "
            "fault. Give the noise to the policy alone, as disturb_noise_m instead of lidar_noise_m; or set "
            "`collision_rule: contact`."
        )


def _empty_bins(run: Run) -> Iterator[str]:
    most_m = run.record.profile.max_range_m
    if (run.metrics["min_clearance_m"][run.scored] >= round(most_m, 4)).all():
        yield (
            f"Every bin stayed at its maximum, {most_m:g} m, so the policy saw nothing and the score says nothing of "
            "avoiding obstacles. Check that the world has some, and max_range_m, min_height_m and lidar_height_m."
        )


def _free_goals(run: Run) -> Iterator[str]:
    radius_m = run.record.profile.goal_distance_m
    free = run.reached & (run.metrics["goal_distance_m"] < radius_m)
    if _is_common(free, run, _FREE_GOAL_SHARE):
        yield (
            f"{free.sum():,} of {run.reached.sum():,} goals{_among(run)} were won at the start, without driving: they "
            f"lie within goal_distance_m, {radius_m:g} m, of it. Set min_goal_distance_m in a profile, or move them."
        )


def _uncounted_contacts(run: Run) -> Iterator[str]:
    uncounted = (run.contacts == 1) & (run.outcomes != Outcome.COLLISION.value)
    if run.record.collision_rule == "sensed" and _is_common(uncounted, run, _CONTACT_SHARE):
        yield (
            f"In {uncounted.sum():,} episodes{_among(run)} the body touched something that the lidar did not sense as "
            f"a collision, and {(uncounted & run.reached).sum():,} of those are goals. `collision_rule: either` in a "
            "profile counts them as collisions."
        )


def _altered_commands(run: Run) -> Iterator[str]:
    steps = run.steps[run.scored].sum()
    unanswered = np.nansum(run.unanswered_steps) / steps
    clipped = np.nansum(run.clipped_steps) / steps
    if unanswered > _ALTERED_SHARE:
        yield (
            f"In {unanswered:.0%} of the steps the controller sent nothing, so its last command stood for up to half "
            "a second, and then the robot was braked. That is right if it was planning, had given up, or runs less "
            "often than step_s. If it only needs more time, raise controller_wait_s; if it hung, its log may say why."
        )
    if clipped > _ALTERED_SHARE:
        yield (
            f"In {clipped:.0%} of the steps the controller asked for more than the robot can do, and was clipped. "
            "Make its limits agree with linear_range_m_s and angular_range_rad_s."
        )
    sideways = int(np.nansum(run.sideways_steps))
    if sideways:
        yield (
            f"In {sideways:,} of {steps:,} steps the controller sent a sideways speed, linear.y, which was dropped: "
            "the robot cannot move sideways. Set the controller up for a differential drive; for move_base, that is "
            "`holonomic_robot: false`, or `max_vel_y` and `min_vel_y` of 0."
        )


def _is_common(cases: np.ndarray, run: Run, share: float) -> bool:
    """Say whether such episodes are surely more than this share of all, and not only of this sample."""
    count = int(cases.sum())
    total = int(run.scored.sum())
    return count >= min(_LEAST_CASES, total) and wilson_interval(count, total)[0] > share


def _among(run: Run) -> str:
    return f" among the first {SAMPLE:,} episodes" if len(run) == SAMPLE < run.record.bounds.episodes else ""
