"""Notices that the robot cannot give what the policy expects, or that a part of it is borrowed or in doubt."""

from __future__ import annotations

import math
from typing import Iterator

import numpy as np

from velodyne_eval.config.settings import EXTERNAL
from velodyne_eval.policy.builtin import PLANNERS
from velodyne_eval.task.actions import command_bounds
from velodyne_eval.task.beams import binned_azimuths_rad, bins_of_beams, fan_of
from velodyne_eval.task.contract import wrap_angle
from velodyne_eval.task.key_groups import POOR_FIT_SHARE
from velodyne_eval.task.parts import BIN_PARTS
from velodyne_eval.task.profile import REFERENCE, Profile

_SHORTFALL = 0.95  # A robot that gives this share of what is expected differs only by rounding, or a fit's error.
_STRETCH = 1.25  # A calibration is trusted up to this many times the speeds that it was fitted to.
_AXES = ("speed", "m/s"), ("turn rate", "rad/s")
_DIRECTIONS = 720  # How many are tried, to find what share of the policy's view the lidar covers.
_BODY_KEYS = "footprint", "robot_front_m", "robot_rear_m", "robot_width_m"


def about_robot(profile: Profile, policy_kind: str) -> list[str]:
    """Return the notices for a policy of this kind on the profile's robot. A planner expects nothing of it."""
    notices = [*_borrowed_body(profile), *_borrowed_lidar(profile), *_poor_fit(profile), *_beyond_the_bag(profile)]
    if policy_kind in (*PLANNERS, EXTERNAL):
        return notices
    if any(part in BIN_PARTS for part in profile.parts):
        notices += _narrow_view(profile)
        notices += _short_range(profile)
    return [*notices, *_low_speeds(profile)]


def _borrowed_body(profile: Profile) -> Iterator[str]:
    if profile.drive == "limited" and all(getattr(profile, key) == getattr(REFERENCE, key) for key in _BODY_KEYS):
        yield (
            f"The drive is your own, but the body is the reference robot's, {profile.front_m + profile.rear_m:.2f} m "
            f"long and {profile.robot_width_m:.2f} m wide. Give yours as `footprint` in the robot's profile."
        )


def _borrowed_lidar(profile: Profile) -> Iterator[str]:
    is_given = "lidar_forward_m" in profile.model_fields_set
    if profile.drive == "limited" and not is_given:
        yield (
            f"The drive is your own, but the lidar is where the reference robot has it, {profile.lidar_forward_m:g} m "
            "ahead of the base. Measure yours, and give lidar_forward_m, lidar_left_m and lidar_height_m."
        )


def _poor_fit(profile: Profile) -> Iterator[str]:
    for (name, _), share in zip(_AXES, profile.calibration_error or ()):
        if share is None:
            yield (
                f"The robot's {name} was not tested when it was calibrated (calibration_error). Calibrate from a "
                "longer drive, with turns."
            )
        elif share > POOR_FIT_SHARE:
            yield (
                f"The robot's profile fitted its bag badly: its {name} was off by {share:.0%} (calibration_error). So "
                "this score may not be the real robot's."
            )


def _beyond_the_bag(profile: Profile) -> Iterator[str]:
    speeds = profile.steady_speeds(*_top_commands(profile))
    excesses = [
        f"a {name} of {speed:.3g} {unit}, but its bag showed at most {seen:.3g}"
        for (name, unit), speed, seen in zip(_AXES, speeds, profile.calibrated_up_to or ())
        if speed > _STRETCH * seen
    ]
    if excesses:
        yield (
            f"The simulated robot may reach {'; and '.join(excesses)} (calibrated_up_to). The real one may have a "
            "limit in between. Calibrate from a drive at full command, or give drive_speed_limit."
        )


def _top_commands(profile: Profile) -> np.ndarray:
    return np.asarray(np.abs(command_bounds(profile)).max(axis=0))


def _narrow_view(profile: Profile) -> Iterator[str]:
    """Say so if the lidar does not cover the bins' view or, failing that, if some bins fall between its beams."""
    fan = fan_of(profile)
    half_covered_rad = fan.offsets_rad[-1] + (fan.offsets_rad[1] - fan.offsets_rad[0])  # Up to the next beam.
    directions_rad = profile.begin_rad + np.linspace(0, profile.field_of_view_rad, _DIRECTIONS)
    covered = float(np.mean(np.abs(wrap_angle(directions_rad - fan.middle_rad)) <= half_covered_rad))
    empty = len(np.setdiff1d(np.arange(profile.bins), bins_of_beams(profile, binned_azimuths_rad(profile))))
    effect = f" {empty} of its {profile.bins} bins have no beam, and always read as clear." if empty else ""
    if covered < _SHORTFALL:
        view_deg = math.degrees(profile.field_of_view_rad)
        yield (
            f"The policy expects a field of view of {view_deg:.0f}°, but the robot's lidar covers only "
            f"{covered * view_deg:.0f}° of it.{effect} Check field_of_view_rad and lidar_angles_rad."
        )
    elif empty:
        yield f"The lidar has too few beams for the policy's field of view.{effect} Check bins and lidar_beams."


def _short_range(profile: Profile) -> Iterator[str]:
    if profile.lidar_range_m and profile.lidar_range_m < _SHORTFALL * profile.max_range_m:
        yield (
            f"The policy expects a range of {profile.max_range_m:g} m, but the robot's lidar reaches only "
            f"{profile.lidar_range_m:g} m (lidar_range_m). Whatever is further reads as {profile.max_range_m:g} m, "
            "which the policy may not have met in training."
        )


def _low_speeds(profile: Profile) -> Iterator[str]:
    commands = _top_commands(profile)
    speeds = profile.steady_speeds(*commands)
    shortfalls = [
        f"a {name} of up to {command:.3g} {unit}, but the robot does at most {speed:.3g}"
        for (name, unit), command, speed in zip(_AXES, commands, speeds)
        if speed < _SHORTFALL * command
    ]
    effect = "may need a longer time limit"
    if shortfalls:
        keys = "drive_speed_limit, drive_gain" + (", drive_joint_limit" if profile.drive_joint_limit else "")
        yield (
            f"The policy commands {'; and '.join(shortfalls)} ({keys}). So the robot will drive other curves than in "
            f"training, and {effect}."
        )
    elif profile.drive_joint_limit:
        share = 1 / np.sum(commands * profile.drive_gain / profile.drive_joint_limit)
        if share < _SHORTFALL:
            yield (
                f"At the policy's top speed and turn rate together, the robot's wheels give only {share:.0%} of each "
                f"(drive_joint_limit). So the robot will slow down in curves, and {effect}."
            )
