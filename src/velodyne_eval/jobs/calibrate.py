"""Write a robot's profile from its bag, with a page and a figure beside it."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple, Sequence

from velodyne_eval.calibration.recording import read_recording
from velodyne_eval.calibration.result import calibrate_recording
from velodyne_eval.calibration.topics import TopicNames
from velodyne_eval.errors import InputError
from velodyne_eval.report.calibration_report import calibration_report, profile_text
from velodyne_eval.report.document import Document
from velodyne_eval.report.exports import export, replacing

_NOT_PROFILES = ".html", ".png", ".bag", ".db3", ".mcap"


class CalibrationFiles(NamedTuple):
    """A calibration's document, and the files that were written."""

    document: Document
    paths: Sequence[Path]


def calibrate(bag: Path, output: Path, topics: TopicNames, force: bool = False) -> CalibrationFiles:
    """Calibrate from a bag. Raises `InputError` if a file would be replaced without `force`, or the bag will not do."""
    _check_output(bag, output)
    page = output.with_suffix(".html")
    figure = output.with_suffix(".png")
    existing = [str(path) for path in (output, page, figure) if os.path.lexists(path)]
    if existing and not force:
        raise InputError(f"This would replace {', '.join(existing)}. Choose another --output, or add --force.")

    calibration = calibrate_recording(read_recording(bag, topics))
    document = calibration_report(calibration, output)
    with replacing(output) as file:
        file.write(profile_text(calibration).encode())
    export(document, output.parent, output.stem, ["html"])
    if not document.pictures:
        figure.unlink(missing_ok=True)  # It would be another calibration's.
        return CalibrationFiles(document, [output, page])
    from velodyne_eval.report.printed import image

    with replacing(figure) as file:
        file.write(image(document.pictures[0], f"{document.title}. {document.stamp}", "png"))
    return CalibrationFiles(document, [output, page, figure])


def _check_output(bag: Path, output: Path) -> None:
    """Not even --force may replace a bag, or a part of one."""
    is_of_a_bag = output.name == "metadata.yaml" or os.path.realpath(output) == os.path.realpath(bag)
    is_special = os.path.exists(output) and not os.path.isfile(output)
    if is_of_a_bag or is_special or not output.name or output.suffix.lower() in _NOT_PROFILES:
        raise InputError(f"--output is {output}, expected the name of a profile to write, such as my_robot.yaml.")
