"""From episodes to what is stored: a line of JSON with the metrics, and the trace's bytes."""

from __future__ import annotations

import json
from typing import Any, NamedTuple, Sequence

import numpy as np
from pydantic_core import to_json

from velodyne_eval.rollout.failures import blame
from velodyne_eval.rollout.metrics import measure_all
from velodyne_eval.rollout.trace import SCAN_AGE, TIME, PlayedEpisode
from velodyne_eval.task.contract import SCORED
from velodyne_eval.task.task import Task


class Episode(NamedTuple):
    """One episode, ready to write. The numbers that a summary needs stand beside the line, to save parsing it."""

    episode: int
    outcome: str
    steps: int
    total_return: float
    contact: bool | None  # None where it was not judged.
    line: bytes
    trace: bytes

    @staticmethod
    def from_line(line: bytes, trace: bytes) -> Episode:
        fields = json.loads(line)
        totals = fields["episode"], fields["outcome"], fields["steps"], fields["return"]
        return Episode(*totals, fields.get("contact"), line, trace)


def make_episodes(task: Task, episodes: Sequence[PlayedEpisode]) -> list[Episode]:
    metrics = measure_all([each for each in episodes if each.outcome in SCORED], task.profile)
    return [_record(task, each, next(metrics) if each.outcome in SCORED else {}) for each in episodes]


def _record(task: Task, episode: PlayedEpisode, metrics: dict[str, Any]) -> Episode:
    scenario, outcome, steps = episode.scenario, episode.outcome.value, episode.steps
    total_return = round(episode.total_return, 6)
    fields: dict[str, Any] = {
        "episode": episode.index,
        "outcome": outcome,
        "steps": steps,
        "return": total_return,
        **scenario.entry(),
    }
    if metrics:
        (fields["failure"], hit, struck), live = blame(task, episode), episode.trace.shape[1] > SCAN_AGE
        fields.update(metrics)
        if live:
            fields["step_time_s"] = round(round(float(episode.trace[-1, TIME]), 4) / steps, 4)
            fields["scan_age_s"] = round(float(np.median(episode.trace[:, SCAN_AGE])), 4)
        fields["contact"], fields["hit"] = episode.contact is not None, hit
        if struck is not None:
            fields["struck"] = struck
        if live and task.world.unmodelled and not fields["contact"]:
            fields["contact"] = None  # It may have touched what the map lacks.
    if metrics and episode.answers:
        fields.update(episode.answers)
    if scenario.repeat:
        fields["repeat"] = scenario.repeat
    if episode.note:
        fields["note"] = episode.note
    if episode.retries:
        fields["retries"] = episode.retries
    line = to_json(fields) + b"\n"
    return Episode(episode.index, outcome, steps, total_return, fields.get("contact"), line, episode.trace.tobytes())
