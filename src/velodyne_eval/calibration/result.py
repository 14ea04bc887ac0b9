"""A robot's calibration: everything that one recording shows of it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Sequence

from pydantic import ValidationError

from velodyne_eval.calibration.drive_fit import DriveFit, fit_drive
from velodyne_eval.calibration.drive_keys import doubt_findings, drive_findings, fit_notices, topic_findings
from velodyne_eval.calibration.findings import Finding, Found, Notice, NotShown, unset
from velodyne_eval.calibration.held_out import HeldOut, try_on_held_out
from velodyne_eval.calibration.lidar_keys import lidar_findings
from velodyne_eval.calibration.motion import RecordedMotion, measure_motion
from velodyne_eval.calibration.recording import Recording
from velodyne_eval.task.key_groups import LIMITED_DRIVE_KEYS
from velodyne_eval.task.profile import REFERENCE, Profile
from velodyne_eval.user_files import explain

_BODY = NotShown(
    "footprint, robot_height_m, track_m",
    "A bag does not show the robot's size, so the body stays an earlier profile's, or the reference's. Add yours, "
    "such as `footprint: [[0.2, 0.15], [-0.2, 0.15], [-0.2, -0.15], [0.2, -0.15]]`.",
)


@dataclass(frozen=True)
class Calibration:
    """The keys that a recording shows, those that it does not, and how well the drive predicts it."""

    recording: Recording
    motion: RecordedMotion
    fit: DriveFit
    held_out: HeldOut | None
    found: Sequence[Found]
    not_shown: Sequence[NotShown]
    notices: Sequence[str]

    @property
    def keys(self) -> dict[str, object]:
        """The robot's profile."""
        return {found.key: found.value for found in self.found}


def calibrate_recording(recording: Recording) -> Calibration:
    """Find the robot's keys, or raise `InputError` if the recording has no motion that follows its commands."""
    motion = measure_motion(recording)
    fit = fit_drive(motion, recording.topics)
    held_out = try_on_held_out(motion, fit)
    findings = _within_limits(
        [
            _BODY,
            *fit_notices(recording, motion, fit, held_out),
            *topic_findings(recording, fit),
            *drive_findings(fit),
            *doubt_findings(fit, held_out),
            *lidar_findings(recording, motion),
        ]
    )
    return Calibration(
        recording=recording,
        motion=motion,
        fit=fit,
        held_out=held_out,
        found=[finding for finding in findings if isinstance(finding, Found)],
        not_shown=[finding for finding in findings if isinstance(finding, NotShown)],
        notices=[finding.text for finding in findings if isinstance(finding, Notice)],
    )


def _within_limits(findings: Sequence[Finding]) -> list[Finding]:
    """Replace each key that a profile would refuse with the reason, so that `run` always takes the file."""
    profile = REFERENCE
    checked: list[Finding] = []
    for finding in findings:
        if isinstance(finding, Found):
            try:
                profile = profile.changed(**{finding.key: finding.value})
            except ValidationError as error:
                _, cause = explain(error, Profile.model_fields)
                if finding.key in LIMITED_DRIVE_KEYS:
                    checked.append(unset(finding.key))
                finding = NotShown(finding.key, f"The bag gives {finding.value}, which a profile refuses: {cause}")
        checked.append(finding)
    return checked
