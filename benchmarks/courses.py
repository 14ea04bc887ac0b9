"""Studies of many courses, and courses like BARN's for them: about 250 posts each, saved as Gazebo saves them."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import yaml
from speed_runs import NotMeasured

_EXAMPLE = Path(__file__).resolve().parent.parent / "examples" / "barn.py"
_BARN_COURSES = 300
_CELL_M = 0.15
_COLUMNS = 30
_ROWS = 64
_FIRST_CLUTTERED_ROW = 34
_CLUTTER_SHARE = 0.14  # Of the cells there, off the lane.
_LANE_CELLS = 3  # To either side of its middle.

_GEOMETRY = "<geometry><cylinder><radius>0.075</radius><length>1</length></cylinder></geometry>"
_INERTIA = "".join(f"<{axes}>0.1</{axes}>" for axes in ("ixx", "ixy", "ixz", "iyy", "iyz", "izz"))
_POST = f"""<model name='post_{{number}}'><static>1</static><pose frame=''>{{pose}}</pose><link name='link'>
<inertial><mass>1</mass><inertia>{_INERTIA}</inertia></inertial>
<collision name='collision'>{_GEOMETRY}<max_contacts>10</max_contacts>
<surface><contact><ode/></contact><bounce/><friction><torsional><ode/></torsional><ode/></friction></surface>
</collision>
<visual name='visual'>{_GEOMETRY}<material><script><name>Gazebo/Grey</name><uri>grey</uri></script></material></visual>
<self_collide>0</self_collide><kinematic>0</kinematic><gravity>1</gravity></link></model>
"""
_AT_REST = "".join(f"<{tag}>0 0 0 0 0 0</{tag}>" for tag in ("velocity", "acceleration", "wrench"))
_SAVED_POST = f"""<model name='post_{{number}}'><pose frame=''>{{pose}}</pose><scale>1 1 1</scale>
<link name='link'><pose frame=''>{{pose}}</pose>{_AT_REST}</link></model>
"""


class StudyTiming(NamedTuple):
    process_s: float  # From starting the command to its exit.
    peak_mb: float  # Resident memory of the largest process.


def make_clone(clone: Path, count: int) -> Path:
    """Write `count` courses and their reference paths, laid out as in a clone of the-barn-challenge."""
    folder = clone / "jackal_helper" / "worlds" / "BARN"
    (folder / "path_files").mkdir(parents=True)
    # A smaller study has other numbers, so those are written too.
    for course in {*_numbers(count), *_numbers(max(count // 10, 1))}:
        posts, lane = _course(np.random.default_rng(course))
        poses = [f"{(column - _COLUMNS + 0.5) * _CELL_M:f} {(row + 0.5) * _CELL_M:f} 0 0 0 0" for row, column in posts]
        models = "".join(_POST.format(number=number, pose=pose) for number, pose in enumerate(poses))
        state = "".join(_SAVED_POST.format(number=number, pose=pose) for number, pose in enumerate(poses))
        world = f"<sdf version='1.6'><world name='default'>\n{models}<state>\n{state}</state></world></sdf>\n"
        (folder / f"world_{course}.world").write_text(world)
        np.save(folder / "path_files" / f"path_{course}.npy", lane)
    return clone


def _course(random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return the row and column of each post, and the cells of a winding lane that is kept free through the clutter."""
    rows = _ROWS - _FIRST_CLUTTERED_ROW
    middles = np.clip(
        _COLUMNS // 2 + random.integers(-1, 2, rows).cumsum(), 1 + _LANE_CELLS, _COLUMNS - 2 - _LANE_CELLS
    )
    is_off_lane = np.abs(np.arange(_COLUMNS) - middles[:, None]) > _LANE_CELLS
    has_post = np.zeros((_ROWS, _COLUMNS), bool)
    has_post[_FIRST_CLUTTERED_ROW:] = is_off_lane & (random.random(is_off_lane.shape) < _CLUTTER_SHARE)
    has_post[0] = True
    has_post[:, [0, -1]] = True
    return np.argwhere(has_post), np.column_stack([middles, np.arange(rows)])


def _numbers(count: int) -> list[int]:
    """Spread this many courses over BARN's numbers. Fifty are those of its challenge."""
    return [place * _BARN_COURSES // count for place in range(count)]


def barn_study(clone: Path, folder: Path, count: int) -> Path:
    """Write the example's study of `count` courses with one episode each, and return its file."""
    _run([str(_EXAMPLE), str(clone), str(folder), "--repeats=1", "--courses", *map(str, _numbers(count))])
    return folder / "study.yaml"


def listed_study(example: Path, actor: Path) -> Path:
    """Write a study of one actor beside the example's, with an entry for each course, and return its file."""
    worlds = [
        {"world": f"courses/{course.name}", "scenarios": f"routes/{course.stem.replace('world', 'route')}.yaml"}
        for course in sorted(example.parent.glob("courses/*.world"))
    ]
    profile = yaml.safe_load(example.read_text())["profile"]
    path = example.with_name("listed.json")
    path.write_text(
        json.dumps({"profile": profile, "worlds": worlds, "methods": {"Actor": {"load_paths": str(actor)}}})
    )
    return path


def time_study(path: Path) -> StudyTiming:
    """Time a study with its pages and figures, on all cores."""
    with tempfile.TemporaryDirectory() as scratch:
        return _run(["-m", "velodyne_eval", "study", str(path), f"--output={scratch}"])


def _run(arguments: list[str]) -> StudyTiming:
    """Run Python with these arguments. Raise `NotMeasured` if it fails."""
    with tempfile.TemporaryFile() as log:
        began = time.perf_counter()
        process = subprocess.Popen([sys.executable, *arguments], stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        process_s = time.perf_counter() - began
        process.returncode = status  # It has been reaped, so Popen must not wait for it.
        if status:
            log.seek(0)
            raise NotMeasured(f"The study did not complete: {log.read().decode(errors='replace')[-1000:].strip()}")
    return StudyTiming(process_s, usage.ru_maxrss * 1024 / 1e6)
