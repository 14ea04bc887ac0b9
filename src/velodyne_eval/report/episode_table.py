"""A run's episodes as CSV, one a line, for a spreadsheet."""

from __future__ import annotations

import csv
import io
import math
from pathlib import Path

from velodyne_eval.report.exports import csv_cell, replacing
from velodyne_eval.report.wording import policy_name
from velodyne_eval.store.reader import NUMBERS, Run

_PLACES = "start_x_m", "start_y_m", "start_yaw_rad", "goal_x_m", "goal_y_m"
_SOURCE = "policy", "simulator", "run_status"
_COLUMNS = "episode", "outcome", "failure", *NUMBERS, *_PLACES, *_SOURCE, "contact", "hit", "scenario"


def write_episode_table(run: Run, path: Path) -> None:
    """Write a line for each episode. A value that an episode lacks is left empty."""
    record = run.record
    source = [csv_cell(text) for text in (policy_name(record), record.simulator or "", record.status.value)]
    numbers_by_episode = zip(*[run.column(key) for key in NUMBERS])
    with replacing(path) as file, io.TextIOWrapper(file, "utf-8", newline="") as text_file:
        writer = csv.writer(text_file, lineterminator="\n")
        writer.writerow([*_COLUMNS, *run.rare_metrics])
        for index, numbers in enumerate(numbers_by_episode):
            writer.writerow(
                [
                    index,
                    run.outcomes[index],
                    run.failures[index],
                    *map(_number_text, numbers),
                    *run.places[index, : len(_PLACES)].tolist(),
                    *source,
                    _contact_text(run.contacts[index]),
                    csv_cell(run.hits[index]),
                    run.scenario_ids[index],
                    *(_number_text(run.metrics[name][index]) for name in run.rare_metrics),
                ]
            )


def _number_text(value: float) -> str:
    return "" if math.isnan(value) else f"{value:.12g}"


def _contact_text(contact: float) -> str:
    if math.isnan(contact):
        return ""
    return "true" if contact else "false"
