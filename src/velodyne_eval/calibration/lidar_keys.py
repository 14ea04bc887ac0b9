"""The profile's keys for the recorded lidar: its place, beams, range, rate and noise."""

from __future__ import annotations

import math
from typing import Iterator

import numpy as np
from scipy.spatial.transform import Rotation

from velodyne_eval.calibration.findings import Finding, Found, Notice, NotShown, rounded
from velodyne_eval.calibration.frames import Placement
from velodyne_eval.calibration.motion import AXES, RecordedMotion
from velodyne_eval.calibration.recording import Recording
from velodyne_eval.calibration.scans import Clouds, CloudView, LaserScans
from velodyne_eval.task.contract import wrap_angle
from velodyne_eval.task.mount import Mount, mount_of
from velodyne_eval.task.profile import REFERENCE

_PLACE_KEYS = "lidar_forward_m, lidar_left_m, lidar_height_m"
_BEAM_KEYS = "lidar_beams, lidar_angles_rad"
_GROUND_FRAME = "footprint"  # How the name of a frame on the ground ends (REP 120).
_NOTABLE_TILT_RAD = math.radians(1.5)
# Two places that a bag gives for the lidar differ materially beyond these.
_MATERIAL_LEVEL_M = 0.05
_MATERIAL_HEIGHT_M = 0.1
_MATERIAL_TURN_RAD = math.radians(5)
_OUTAGE_WAITS = 3  # A wait for a scan is an outage if it is this many times as long as nine in ten are.
_REST_S = 0.5  # The robot is at rest if for this long, before and after a scan,
_REST_TRAVEL = 0.004  # it moves less than this, in m and in rad.
_LEAST_RESTING_SCANS = 3
_EDGE_INCREMENTS = 1.5  # Two clouds end alike if their edges are within this many beams.
_FULL_CIRCLE_GAP_RAD = math.radians(3)


def lidar_findings(recording: Recording, motion: RecordedMotion) -> Iterator[Finding]:
    """Yield the lidar's keys, and say which of them the bag does not show."""
    topic = recording.topics.scan
    if topic is None:
        yield NotShown(
            "scan_topic, scan_type, lidar_*",
            "No LaserScan or PointCloud2 was read, so the lidar stays an earlier profile's, or the reference's "
            "Velodyne. Record the scan, tf and tf_static too.",
        )
        return
    yield Found("scan_topic", topic.name, f"{topic.messages:,} messages")
    yield Found("scan_type", topic.kind, "The topic's type")
    base = _base_frame(recording)
    placement = recording.frames.placement(recording.scan_frame, base) if base and recording.scan_frame else None
    if placement and placement.is_rigid:
        mount = mount_of(placement.matrix[:3, :3]) if _rival_turn_rad(placement) <= _MATERIAL_TURN_RAD else None
        yield from _undisputed_place(recording, base, placement)
    else:
        mount = None
        cause = "A moving transform joins" if placement else "No transform in the bag joins"
        yield NotShown(
            _PLACE_KEYS,
            f"{cause} the scan's frame `{recording.scan_frame}` to odometry's child frame `{base}`. The lidar keeps "
            "an earlier profile's place, or the reference's, and is taken to be upright and to face forwards. "
            "Measure it, or record tf and tf_static too.",
        )
    if mount and mount.tilt_rad > _NOTABLE_TILT_RAD:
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


def _angles_basis(mount: Mount | None) -> str:
    if mount is None:
        return "ASSUMES that the lidar is upright and faces forwards"
    basis = "In the robot's frame"
    if abs(mount.yaw_rad) > _NOTABLE_TILT_RAD:
        basis += f"; the lidar is turned by {math.degrees(mount.yaw_rad):.0f} degrees"
    if mount.sense < 0:
        basis += "; the lidar is upside down"
    return basis


def _rival_turn_rad(placement: Placement) -> float:
    if placement.rival is None:
        return 0.0
    return float(Rotation.from_matrix(placement.matrix[:3, :3].T @ placement.rival[:3, :3]).magnitude())


def _undisputed_place(recording: Recording, base: str, placement: Placement) -> Iterator[Finding]:
    """Yield the lidar's place, unless the bag gives two that differ materially."""
    if placement.rival is not None:
        places_m = placement.matrix[:3, 3], placement.rival[:3, 3]
        level_m = math.dist(places_m[0][:2], places_m[1][:2])
        height_m = abs(places_m[0][2] - places_m[1][2])
        turn_rad = _rival_turn_rad(placement)
        taken, other = ((np.round(place_m, 3) + 0.0).tolist() for place_m in places_m)
        dispute = (
            f"tf gives two places for `{recording.scan_frame}` in `{base}`: {taken} and {other}. They are "
            f"{level_m:.3f} m apart on the level and {height_m:.3f} m in height, and turned by "
            f"{math.degrees(turn_rad):.0f} degrees."
        )
        if level_m > _MATERIAL_LEVEL_M or height_m > _MATERIAL_HEIGHT_M or turn_rad > _MATERIAL_TURN_RAD:
            outcome = "The lidar keeps an earlier profile's place, or the reference's. Measure it, and add the keys."
            yield NotShown(_PLACE_KEYS, f"{dispute} {outcome}")
            return
        yield Notice(f"{dispute} The profile has the first, which is the latest static one. Check it on the robot.")
    yield from _place(recording, base, placement.matrix)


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


def _beams(mount: Mount | None, beams: int, first_rad: float, increment_rad: float, basis: str) -> Iterator[Finding]:
    """Yield the beams' count and angles. `mount` is None if tf does not give it."""
    if mount and not mount.is_level:
        yield NotShown(_BEAM_KEYS, "The scan's plane is too steep for its angles to be bearings.")
        return
    first_rad, increment_rad = (mount or Mount()).sweep(first_rad, increment_rad)
    last_rad = first_rad + (beams - 1) * increment_rad
    yield Found("lidar_beams", beams, basis)
    yield Found("lidar_angles_rad", (round(first_rad, 6), round(last_rad, 6)), _angles_basis(mount))


def _laser(scans: LaserScans, mount: Mount | None) -> Iterator[Finding]:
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


def _cloud(views: list[CloudView], mount: Mount | None) -> Iterator[Finding]:
    yield NotShown("lidar_noise_m", "Clouds cannot be matched point by point.")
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


def _noise(recording: Recording, scans: LaserScans, motion: RecordedMotion) -> Finding:
    times_s = motion.clock.robot_time_s(recording.scan_times["time_s"])
    befores_s = np.roll(times_s, 1) - _REST_S
    deviations_m = np.array(scans.deviations_m)
    is_at_rest = np.isfinite(deviations_m) & (motion.times_s[0] < befores_s) & (times_s < motion.times_s[-1])
    for axis in AXES:
        before, after = np.interp([befores_s, times_s + _REST_S], motion.times_s, motion.travel[:, axis])
        is_at_rest &= np.abs(after - before) < _REST_TRAVEL
    if is_at_rest.sum() < _LEAST_RESTING_SCANS:
        reason = "Too few scans with returns were taken at rest. Stand still for 5 s."
        return NotShown("lidar_noise_m", reason)
    noise_m = round(float(np.median(deviations_m[is_at_rest])), 4)
    return Found("lidar_noise_m", noise_m, f"From {is_at_rest.sum():,} scans at rest")


def _rate(recording: Recording, motion: RecordedMotion) -> Finding:
    """Return the count of scans over their time, without outages. Real scans come too unevenly for a usual wait."""
    waits_s = np.diff(recording.scan_times["stamp_s"])
    if np.sum(waits_s > 0) <= len(waits_s) / 2:
        waits_s = np.diff(motion.clock.robot_time_s(recording.scan_times["time_s"]))
    waits_s = waits_s[waits_s > 0]
    if len(waits_s) < 2:
        return NotShown("lidar_rate_hz", "The bag has too few scans.")
    usual_s = waits_s[waits_s < _OUTAGE_WAITS * np.quantile(waits_s, 0.9)]
    return Found("lidar_rate_hz", rounded(1 / usual_s.mean()), "From the times of the scans")
