"""The profile's keys for the recorded lidar: its place, beams, range, rate and noise."""

from __future__ import annotations

import math
from typing import Iterator, NamedTuple

import numpy as np

from velodyne_eval.calibration.findings import Finding, Found, Notice, NotShown, rounded
from velodyne_eval.calibration.motion import AXES, Motion
from velodyne_eval.calibration.recording import Recording
from velodyne_eval.calibration.scans import Clouds, CloudView, LaserScans
from velodyne_eval.task.contract import wrap_angle
from velodyne_eval.task.profile import REFERENCE

_PLACE_KEYS = "lidar_forward_m, lidar_left_m, lidar_height_m"
_BEAM_KEYS = "lidar_beams, lidar_angles_rad"
_GROUND_FRAME = "footprint"  # How the name of a frame on the ground ends (REP 120).
_NOTABLE_TILT_RAD = math.radians(1.5)
_STEEPEST_RAD = math.radians(45)
_HALF_TURN_SLACK_RAD = 0.01  # People write 3.14 or 3.1416 for half a turn.
_REST_S = 0.5  # The robot is at rest if for this long, before and after a scan,
_REST_TRAVEL = 0.004  # it moves less than this, in m and in rad.
_LEAST_RESTING_SCANS = 3
_EDGE_INCREMENTS = 1.5  # Two clouds end alike if their edges are within this many beams.
_FULL_CIRCLE_GAP_RAD = math.radians(3)


class _Mount(NamedTuple):
    """How the lidar is turned on the robot."""

    yaw_rad: float
    sense: int  # -1 if it is upside down.
    tilt_rad: float
    basis: str

    def angles_rad(self, first_rad: float, last_rad: float) -> tuple[float, float]:
        """Turn the directions of two beams from the lidar's frame into the robot's."""
        return round(self.yaw_rad + self.sense * first_rad, 6), round(self.yaw_rad + self.sense * last_rad, 6)


def lidar_findings(recording: Recording, motion: Motion) -> Iterator[Finding]:
    """Yield the lidar's keys, and say which of them the bag does not show."""
    topic = recording.topics.scan
    if topic is None:
        yield NotShown(
            "scan_topic, scan_type, lidar_*",
            "No LaserScan or PointCloud2 was read, so the lidar stays the reference's Velodyne. Record the scan, tf "
            "and tf_static too.",
        )
        return
    yield Found("scan_topic", topic.name, f"{topic.messages:,} messages")
    yield Found("scan_type", topic.kind, "The topic's type")
    base = _base_frame(recording)
    placement = recording.frames.placement(recording.scan_frame, base) if base and recording.scan_frame else None
    if placement and placement.is_rigid:
        mount = _mount(placement.matrix)
        yield from _place(recording, base, placement.matrix)
    else:
        mount = _Mount(0.0, 1, 0.0, "ASSUMES that the lidar is upright and faces forwards")
        cause = "A moving transform joins" if placement else "No transform in the bag joins"
        yield NotShown(
            _PLACE_KEYS,
            f"{cause} the scan's frame `{recording.scan_frame}` to odometry's child frame `{base}`. The lidar keeps "
            "the reference's place, and is taken to be upright and to face forwards. Measure it, or record tf and "
            "tf_static too.",
        )
    if mount.tilt_rad > _NOTABLE_TILT_RAD:
        yield Notice(
            f"The lidar is tilted by {math.degrees(mount.tilt_rad):.0f} degrees, but the simulated one is level. The "
            "real one may see the floor, or over low obstacles."
        )
    if isinstance(recording.scans, Clouds):
        yield from _cloud(recording.scans.views, mount)
    else:
        yield from _laser(recording.scans, mount)
        yield _noise(recording, recording.scans, motion)
    yield _rate(recording, motion)


def _base_frame(recording: Recording) -> str:
    """Some drivers leave odometry's child frame empty. The usual name then stands in."""
    usual = [name for name in ("base_footprint", "base_link") if name in recording.frames.names]
    return recording.base_frame or (usual[0] if usual else "")


def _mount(matrix: np.ndarray) -> _Mount:
    yaw_rad = math.atan2(matrix[1, 0], matrix[0, 0])
    if yaw_rad < _HALF_TURN_SLACK_RAD - math.pi:
        yaw_rad += math.tau
    sense = 1 if matrix[2, 2] >= 0 else -1
    basis = "In the robot's frame"
    if abs(yaw_rad) > _NOTABLE_TILT_RAD:
        basis += f"; the lidar is turned by {math.degrees(yaw_rad):.0f} degrees"
    if sense < 0:
        basis += "; the lidar is upside down"
    return _Mount(yaw_rad, sense, math.acos(min(abs(matrix[2, 2]), 1.0)), basis)


def _place(recording: Recording, base: str, matrix: np.ndarray) -> Iterator[Finding]:
    forward_m, left_m, height_m = (round(float(value), 4) + 0.0 for value in matrix[:3, 3])
    basis = f"From tf: {recording.scan_frame} in {base}"
    yield Found("lidar_forward_m", forward_m, basis)
    yield Found("lidar_left_m", left_m, basis)
    if recording.scan_frame == base:
        yield NotShown("lidar_height_m", f"The scans are in the base's own frame, `{base}`. Measure the lidar's place.")
        return
    for ground in (base, *recording.frames.names):
        placement = recording.frames.placement(recording.scan_frame, ground) if ground.endswith(_GROUND_FRAME) else None
        if placement and placement.is_rigid:
            height_m = round(float(placement.matrix[2, 3]), 4)
            yield Found("lidar_height_m", height_m, f"From tf: {recording.scan_frame} in {ground}")
            break
    else:
        yield Found("lidar_height_m", height_m, f"{basis}, which is ASSUMED to be on the ground")
        yield Notice(f"tf has no base_footprint. If `{base}` is above the ground, add its height to lidar_height_m.")
    if isinstance(recording.scans, Clouds) and height_m < -REFERENCE.min_height_m:
        yield Notice(f"Set min_height_m above {-height_m:g}, or this low lidar's floor is an obstacle.")


def _beams(mount: _Mount, beams: int, first_rad: float, increment_rad: float, basis: str) -> Iterator[Finding]:
    if mount.tilt_rad > _STEEPEST_RAD:
        yield NotShown(_BEAM_KEYS, "The scan's plane is too steep for its angles to be bearings.")
        return
    yield Found("lidar_beams", beams, basis)
    yield Found("lidar_angles_rad", mount.angles_rad(first_rad, first_rad + (beams - 1) * increment_rad), mount.basis)


def _laser(scans: LaserScans, mount: _Mount) -> Iterator[Finding]:
    if not scans.layouts:
        yield NotShown(f"{_BEAM_KEYS}, lidar_blind_m, lidar_range_m", "Every scan is empty, or has no angles.")
        return
    layouts = sorted(scans.layouts.elements())
    layout = layouts[len(layouts) // 2]
    basis = "As the scans declare"
    if layouts[0].beams != layouts[-1].beams:
        basis = f"The median of scans of {layouts[0].beams} to {layouts[-1].beams} beams"
    yield from _beams(mount, layout.beams, layout.first_rad, layout.increment_rad, basis)
    yield Found("lidar_blind_m", round(layout.least_m, 4), "The scans' range_min")
    yield Found("lidar_range_m", round(layout.most_m, 4), "The scans' range_max")
    if not scans.has_returns:
        yield Notice("No scan has a single valid range. Check that the lidar works.")


def _cloud(views: list[CloudView], mount: _Mount) -> Iterator[Finding]:
    yield NotShown("lidar_noise_m", "Clouds cannot be matched point by point. The reference's noise stays.")
    yield Notice("For a cloud, the simulator always casts a Velodyne's 16 rings, within 15 degrees of level.")
    if not views:
        yield NotShown(f"{_BEAM_KEYS}, lidar_blind_m, lidar_range_m", "The clouds have too few points in any one ring.")
        return
    yield NotShown(
        "lidar_blind_m, lidar_range_m",
        f"A cloud does not declare them. The points seen were {min(view.nearest_m for view in views):.2f} to "
        f"{max(view.furthest_m for view in views):.2f} m away. Take both from the data sheet.",
    )
    increment_rad = float(np.median([view.increment_rad for view in views]))
    slack_rad = _EDGE_INCREMENTS * increment_rad
    widest = max(views, key=lambda view: view.span_rad)
    alike = [
        view
        for view in views
        if abs(wrap_angle(np.array(view.first_rad - widest.first_rad))) < slack_rad
        and widest.span_rad - view.span_rad < slack_rad
    ]
    basis = "From the spacing of the clouds' points"
    if math.tau - widest.span_rad < max(slack_rad, _FULL_CIRCLE_GAP_RAD):
        beams = round(math.tau / increment_rad)
        yield from _beams(mount, beams, -math.pi, math.tau / beams, basis)
    elif len(alike) > max(1, len(views) / 3):
        beams = round(widest.span_rad / increment_rad) + 1
        yield from _beams(mount, beams, widest.first_rad, widest.span_rad / max(beams - 1, 1), basis)
    else:
        yield NotShown(
            _BEAM_KEYS,
            "A cloud has points only where something was hit, and these clouds end at no steady edge. The widest "
            f"covers {math.degrees(widest.span_rad):.0f} degrees.",
        )


def _noise(recording: Recording, scans: LaserScans, motion: Motion) -> Finding:
    times_s = motion.clock.robot_time_s(recording.scan_times["time_s"])
    befores_s = np.roll(times_s, 1) - _REST_S
    deviations_m = np.array(scans.deviations_m)
    is_at_rest = np.isfinite(deviations_m) & (motion.times_s[0] < befores_s) & (times_s < motion.times_s[-1])
    for axis in AXES:
        before, after = np.interp([befores_s, times_s + _REST_S], motion.times_s, motion.travel[:, axis])
        is_at_rest &= np.abs(after - before) < _REST_TRAVEL
    if is_at_rest.sum() < _LEAST_RESTING_SCANS:
        reason = "Too few scans with returns were taken at rest, so the reference's noise stays. Stand still for 5 s."
        return NotShown("lidar_noise_m", reason)
    noise_m = round(float(np.median(deviations_m[is_at_rest])), 4)
    return Found("lidar_noise_m", noise_m, f"From {is_at_rest.sum():,} scans at rest")


def _rate(recording: Recording, motion: Motion) -> Finding:
    """The usual wait between scans gives the rate, so that lost ones do not lower it."""
    waits_s = np.diff(recording.scan_times["stamp_s"])
    if np.sum(waits_s > 0) <= len(waits_s) / 2:
        waits_s = np.diff(motion.clock.robot_time_s(recording.scan_times["time_s"]))
    waits_s = np.sort(waits_s[waits_s > 0])
    if len(waits_s) < 2:
        return NotShown("lidar_rate_hz", "The bag has too few scans.")
    usual_s = waits_s[np.abs(waits_s / waits_s[(len(waits_s) - 1) // 2] - 1) < 0.5]
    return Found("lidar_rate_hz", rounded(1 / usual_s.mean()), "From the times of the scans")
