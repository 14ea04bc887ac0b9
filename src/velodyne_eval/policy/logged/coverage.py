"""How much a log that agrees with a profile proves of it."""

from __future__ import annotations

import numpy as np

from velodyne_eval.policy.logged.log import StepLog
from velodyne_eval.policy.logged.replay import Replay, agrees, scan_bins, unknown_parts
from velodyne_eval.policy.logged.verification import Verification
from velodyne_eval.task.beams import binned_azimuths_rad
from velodyne_eval.task.contract import bin_of, wrap_angle
from velodyne_eval.task.parts import BIN_PARTS
from velodyne_eval.task.profile import Profile
from velodyne_eval.text import listing

ENOUGH_STEPS = 10
_LEAST_TURNS = 10  # The sign of the steering is judged from this many steps that turn,
_LEAST_TURN_RAD_S = 0.1
_CLEAR_CORRELATION = 0.7  # and only if the turns follow the commands this closely.


def verification_of(profile: Profile, log: StepLog, computed: Replay) -> Verification:
    """Say what an agreeing log has shown, and what it has not."""
    unchecked = _unchecked(profile, log, computed)
    notices = _beam_notices(profile, log)
    if logged_steering_sign(log) == -profile.steering_sign:
        unchecked.append("steering_sign, because the logged robot turns the other way")
        notices.append(
            f"The logged robot turns {'anticlockwise' if profile.steering_sign < 0 else 'clockwise'} for a positive "
            "command, but the profile's turns the other way. To score the policy on a robot like the logged one, set "
            f"`steering_sign: {-profile.steering_sign}`."
        )
    return Verification(
        path=str(log.path),
        sha256=log.sha256,
        steps=len(log),
        unchecked=unchecked,
        unreached=_unreached(profile, log, computed),
        notices=notices,
    )


def _unchecked(profile: Profile, log: StepLog, computed: Replay) -> list[str]:
    """List what the log could not show, each with the reason."""
    unchecked = []
    for part in unknown_parts(profile, computed.states):
        reasons = {"local_goal": "a log has no world", "last_action": "no policy was given"}
        reason = reasons.get(part, "the log has no scans" if part in BIN_PARTS else "the log has no speeds")
        unchecked.append(f"{part}, because {reason}")
    if log.states is None:
        unchecked.append("the states themselves, because the log has none")
    if np.isnan(computed.commands).any():
        unchecked.append("the commands, because no policy was given")
    if len(np.unique(log.poses, axis=0)) < ENOUGH_STEPS:
        unchecked.append(f"whether this holds in general, because the log has fewer than {ENOUGH_STEPS} poses")
    return unchecked


def _unreached(profile: Profile, log: StepLog, computed: Replay) -> list[str]:
    """List the limits that no step came to, so that other values would agree as well."""
    unreached = []
    if log.scans and _has_bins(profile) and scan_bins(profile, log.scans).max() < profile.max_range_m:
        unreached.append("max_range_m")
    if np.isnan(computed.commands).any():
        return unreached
    if profile.action == "discrete":
        rows = np.setdiff1d(np.arange(len(profile.action_table)), computed.actions)
        if len(rows):
            unreached.append(f"rows {listing(rows, 6)} of action_table")
    if profile.action == "command":
        for key, commands in zip(("linear_range_m_s", "angular_range_rad_s"), log.commands.T):
            ends = np.array(getattr(profile, key))
            is_reached = agrees(np.array([commands.min(), commands.max()]), ends)
            unreached += [f"the end {end:g} of {key}" for end in ends[~is_reached]]
    return unreached


def _has_bins(profile: Profile) -> bool:
    return any(part in BIN_PARTS for part in profile.parts)


def _beam_notices(profile: Profile, log: StepLog) -> list[str]:
    """Say so if the logged lidar has far fewer beams, because the least of more beams reads shorter."""
    if not (log.scans and _has_bins(profile)):
        return []
    scan = log.scans[0]
    logged = int((bin_of(profile, scan.azimuths_rad) >= 0).sum())
    built_in = int((bin_of(profile, binned_azimuths_rad(profile)) >= 0).sum())
    if 2 * logged > built_in:
        return []
    beams = len(scan.ranges_m)
    ends_rad = [round(scan.angle_min_rad + scan.increment_rad * beam, 6) for beam in (0, beams - 1)]
    return [
        f"The logged scans have {logged} beams in the field of view, but the built-in lidar casts {built_in}. To "
        f"simulate the logged one, set `lidar_beams: {beams}`, `lidar_angles_rad: {ends_rad}` and "
        "`scan_type: LaserScan`."
    ]


def logged_steering_sign(log: StepLog) -> int:
    """Return the sign of the logged robot's steering, or 0 if its poses do not show it clearly."""
    turns_rad = wrap_angle(np.diff(log.poses[:, 2]))
    commands = log.commands[:-1, 1]
    turning = ~log.first[1:] & (np.abs(commands) > _LEAST_TURN_RAD_S) & (turns_rad != 0)
    if turning.sum() < _LEAST_TURNS:
        return 0
    correlation = turns_rad[turning] @ commands[turning]
    correlation /= np.linalg.norm(turns_rad[turning]) * np.linalg.norm(commands[turning])
    return int(np.sign(correlation)) if abs(correlation) >= _CLEAR_CORRELATION else 0
