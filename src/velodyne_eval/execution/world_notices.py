"""Notices about the world: what was left out of it, and where Gazebo may treat it otherwise."""

from __future__ import annotations

from typing import Iterator

import numpy as np

from velodyne_eval.store.reader import Run
from velodyne_eval.task.task import Task
from velodyne_eval.text import listing

_LITTLE_FLOOR_M2 = 2.0
_LEFT_OUT_SHARE = 0.1  # Of the floor on which scenarios are drawn.


def floor_left_out(task: Task) -> Iterator[str]:
    """Say if much of a map's floor gets no scenario, because the robot cannot get there from the rest."""
    arena = task.arena
    left_out_m2 = sum(floor.area for floor in arena.left_out)
    if left_out_m2 > _LEFT_OUT_SHARE * arena.floor.area:
        largest = max(arena.left_out, key=lambda floor: floor.area)
        region = ", ".join(f"{value:.1f}" for value in largest.bounds)
        yield (
            f"Scenarios are drawn on the largest connected floor of {task.world.name}, {arena.floor.area:,.0f} m2. "
            f"Another {left_out_m2:,.0f} m2 is left out, because no gap of {2 * task.profile.passing_radius_m:.2f} m "
            "leads there. Clear the doorways in the image; or, to draw on the largest other floor, put "
            f"`sampling_region_m: [{region}]` in a profile."
        )


def little_floor(task: Task) -> Iterator[str]:
    """Say if the robot has room to start on only a small part of its floor, so that all scenarios are much alike."""
    area_m2 = task.sampling_area.area
    if area_m2 < _LITTLE_FLOOR_M2 and not task.profile.sampling_region_m:
        yield (
            f"Starts and goals are drawn from only {area_m2:.1f} m2 of {task.world.name}, because they keep "
            f"{task.profile.margin_m:.2f} m from every obstacle. So the score says little about the whole floor. "
            "Lower collision_distance_m, check the robot's size, or clean the map of specks."
        )


def loose_models_touched(task: Task, run: Run) -> Iterator[str]:
    """Count the failures in which the robot touched a model that Gazebo would let it push."""
    failed = run.scored & ~run.reached
    touched = failed & (run.contacts == 1) & np.isin(run.hits, task.world.loose_models)
    if run.record.simulator == "builtin" and touched.any():
        among = f" among the first {len(run):,} episodes" if len(run) < run.record.bounds.episodes else ""
        yield (
            f"In {touched.sum():,} of {failed.sum():,} failures{among} the robot touched a model that is not static: "
            f"{listing(sorted(set(run.hits[touched])), 6)}. Here nothing gives way. On Gazebo the robot may push it "
            "aside or climb it, so the result may differ. Check with `confirm`, or make the model static."
        )
