"""A calibration as a document, and as a commented profile."""

from __future__ import annotations

import textwrap
from pathlib import Path

from velodyne_eval.calibration.drive_model import TIMEOUT
from velodyne_eval.calibration.findings import Found
from velodyne_eval.calibration.held_out import HORIZONS_S, HeldOut, Prediction
from velodyne_eval.calibration.motion import SPAN_S
from velodyne_eval.calibration.result import Calibration
from velodyne_eval.report.calibration_figures import CALIBRATED, DEFAULT, INSTANT, motion_picture
from velodyne_eval.report.document import Cell, Document, Section, Table, number
from velodyne_eval.task.profile import profile_line
from velodyne_eval.text import printable

_COMMENT_WIDTH = 116
_AHEAD = f"{HORIZONS_S[-1]:g} s ahead"


def calibration_report(calibration: Calibration, output: Path) -> Document:
    """Describe a calibration whose profile is written to `output`."""
    held_out = calibration.held_out
    keys = [(found.key, _value(found), found.basis) for found in calibration.found]
    tables = [
        Table("The robot's profile", ("Key", "Value", "Basis"), keys),
        Table("What the bag does not show", ("Keys", "Why"), calibration.not_shown),
    ]
    sections = [Section("The robot", tables)]
    if held_out:
        sections.append(Section("The test", [_error_table(held_out)], [motion_picture(calibration.motion, held_out)]))
    usage = f"Add your footprint to {output}, and give it after the policy's: --profile POLICY.yaml --profile {output}"
    return Document(
        title=f"Calibration from {_bag_name(calibration)}",
        stamp=_stamp(calibration),
        headline=[_test_summary(held_out), usage],
        tone="plain" if held_out and not held_out.poor_axes else "bad",
        notices=calibration.notices,
        sections=sections,
        data=_data(calibration, output),
    )


def profile_text(calibration: Calibration) -> str:
    """Return the profile's file: each key with its basis, and then what the bag does not show."""
    lines = [
        *_comment(f"The robot of {_bag_name(calibration)}, by `velodyne-eval calibrate`. {_stamp(calibration)}."),
        *_comment(_test_summary(calibration.held_out)),
        *_comment("Bins, action ranges and steering_sign are the policy's. Give its profile first, and then this one."),
        "",
        *(f"{profile_line(found.key, found.value)}  # {printable(found.basis)}" for found in calibration.found),
        "",
        "# What the bag does not show",
    ]
    for key, reason in calibration.not_shown:
        lines += _comment(f"- {key} - {reason}", indent="  ")
    if calibration.notices:
        lines += ["", "# Notes"]
    for notice in calibration.notices:
        lines += _comment(f"- {notice}", indent="  ")
    return "\n".join(lines) + "\n"


def _comment(text: str, indent: str = "") -> list[str]:
    return [f"# {line}" for line in textwrap.wrap(printable(text), _COMMENT_WIDTH, subsequent_indent=indent)]


def _value(found: Found) -> str:
    return profile_line(found.key, found.value).partition(": ")[2]


def _bag_name(calibration: Calibration) -> str:
    return calibration.recording.path.resolve().name


def _stamp(calibration: Calibration) -> str:
    held_out_s = calibration.held_out.duration_s if calibration.held_out else 0
    return f"A bag of {calibration.recording.duration_s:,.0f} s; the fit was tested on {held_out_s:,.0f} s of it"


def _test_summary(held_out: HeldOut | None) -> str:
    if held_out is None:
        return "The drive is UNTESTED."
    warning = "The drive FITS BADLY. " if held_out.poor_axes else ""
    ours = held_out.calibrated
    default = held_out.default
    return (
        f"{warning}On the held-out part, this profile is off by {ours.speed_error_m_s:.4f} m/s and "
        f"{ours.turn_rate_error_rad_s:.4f} rad/s, and the default profile by {default.speed_error_m_s:.4f} m/s and "
        f"{default.turn_rate_error_rad_s:.4f} rad/s."
    )


def _error_table(held_out: HeldOut) -> Table:
    drives = {CALIBRATED: held_out.calibrated, DEFAULT: held_out.default, INSTANT: held_out.instant}
    rows: list[list[Cell]] = [
        [name, *(number(error, ".4f") for error in _errors(prediction).values())] for name, prediction in drives.items()
    ]
    note = (
        f"Speeds are means over {SPAN_S} s, from odometry's poses, so their errors include its noise. Each drive is "
        "given the robot's turn sign and any command time-out."
    )
    columns = "Drive", "Speed (m/s)", "Turn rate (rad/s)", f"Position {_AHEAD} (m)"
    return Table("Mean error on the held-out part", columns, rows, note)


def _errors(prediction: Prediction) -> dict[str, float | None]:
    return {
        "speed_error_m_s": prediction.speed_error_m_s,
        "turn_rate_error_rad_s": prediction.turn_rate_error_rad_s,
        "position_error_m": prediction.position_errors_m[-1],
    }


def _data(calibration: Calibration, output: Path) -> dict[str, object]:
    held_out = calibration.held_out
    test = None
    if held_out:
        test = {
            "duration_s": held_out.duration_s,
            "horizon_s": HORIZONS_S[-1],
            "fits_badly": bool(held_out.poor_axes),
            "calibrated": _errors(held_out.calibrated),
            "default": _errors(held_out.default),
            "instant": _errors(held_out.instant),
        }
    return {
        "ok": True,
        "bag": str(calibration.recording.path),
        "duration_s": calibration.recording.duration_s,
        "output": str(output),
        "profile": calibration.keys,
        "basis": {found.key: found.basis for found in calibration.found},
        "not_shown": [{"keys": key.split(", "), "reason": reason} for key, reason in calibration.not_shown],
        "command_timeout_s": calibration.fit.terms.get(TIMEOUT),
        "held_out": test,
        "notices": list(calibration.notices),
    }
