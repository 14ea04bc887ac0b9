"""The typed episode, and how it is written to and read from its line of `episodes.jsonl`."""

from __future__ import annotations

import math
from typing import Mapping, NamedTuple, Optional, Sequence, Tuple

import numpy as np
from pydantic import BaseModel, ConfigDict, Field
from pydantic_core import to_json

from velodyne_eval.rollout.failures import Failure, blame
from velodyne_eval.rollout.metrics import METRICS, measure_all
from velodyne_eval.rollout.trace import SCAN_AGE, TIME, ControllerAnswers, PlayedEpisode
from velodyne_eval.task.contract import SCORED, Outcome, Scenario
from velodyne_eval.task.movers import Mover
from velodyne_eval.task.task import Task

_RETURN_DECIMALS = 6
_TIME_DECIMALS = 4


class Episode(NamedTuple):
    """One measured episode: everything on its line of `episodes.jsonl`, and its trace.

    The fields hold what writing and tallying need. The properties read the rest from `line` when they are asked,
    because workers send tens of thousands of episodes a second to a parent that never looks at them.
    """

    episode: int  # Its index in the run, from 0.
    outcome: Outcome
    steps: int
    total_return: float
    contact: bool | None  # Whether the body touched anything; None where that was not judged.
    line: bytes  # Its line of `episodes.jsonl`, with the newline.
    trace: bytes  # Its `steps + 1` rows of `trajectories.f32`; empty if the reset never finished.

    @staticmethod
    def from_line(line: bytes, trace: bytes) -> Episode:
        """Return the episode of a stored line. Raises `ValueError` if the line is not one."""
        stored = _Line.model_validate_json(line)
        return Episode(stored.episode, stored.outcome, stored.steps, stored.total_return, stored.contact, line, trace)

    @property
    def scenario(self) -> Scenario:
        """The scenario that was played. The length of its shortest path is in `metrics`."""
        stored = self._stored()
        movers = tuple(Mover(mover.path, mover.speed_m_s, mover.radius_m, mover.loop) for mover in stored.movers)
        return Scenario(
            stored.start,
            stored.goal,
            stored.boxes,
            repeat=stored.repeat,
            movers=movers,
            reference_time_s=stored.reference_time_s,
        )

    @property
    def failure(self) -> Failure | None:
        """Why the goal was missed; None for a goal, and for an episode that is not scored."""
        return self._stored().failure

    @property
    def metrics(self) -> dict[str, float]:
        """The value of each entry of `METRICS`; NaN for one that this episode lacks."""
        stored = self._stored().model_extra or {}
        return {name: math.nan if stored.get(name) is None else float(stored[name]) for name in METRICS}

    @property
    def hit(self) -> str | None:
        """The model of the collision or, failing that, of the first contact."""
        return self._stored().hit

    @property
    def struck(self) -> bool | None:
        """Whether the mover that was hit ran into the robot, and not the robot into it; None if `hit` is no mover."""
        return self._stored().struck

    @property
    def step_time_s(self) -> float | None:
        """The mean simulated time of a step; None unless the simulator was live."""
        return self._stored().step_time_s

    @property
    def scan_age_s(self) -> float | None:
        """The median age of the scan when the simulator paused; None unless the simulator was live."""
        return self._stored().scan_age_s

    @property
    def answers(self) -> ControllerAnswers | None:
        """How an external controller answered; None unless one drove and the episode is scored."""
        stored = self._stored()
        if stored.unanswered_steps is None or stored.clipped_steps is None:
            return None
        return ControllerAnswers(stored.latency_s, stored.unanswered_steps, stored.clipped_steps, stored.sideways_steps)

    @property
    def note(self) -> str:
        """Why the episode is invalid or interrupted; empty for any other."""
        return self._stored().note

    @property
    def retries(self) -> int:
        """How many earlier tries the simulator spoiled."""
        return self._stored().retries

    def _stored(self) -> _Line:
        return _Line.model_validate_json(self.line)


class _StoredMover(BaseModel):
    model_config = ConfigDict(defer_build=True)

    path: Tuple[Tuple[float, float], ...]
    speed_m_s: float
    radius_m: float
    loop: bool = False


class _Line(BaseModel):
    """A line of `episodes.jsonl` as it is read. The metrics are its extra keys."""

    model_config = ConfigDict(extra="allow", defer_build=True)

    episode: int
    outcome: Outcome
    steps: int
    total_return: float = Field(alias="return")
    start: Tuple[float, float, float]
    goal: Tuple[float, float]
    boxes: Tuple[Tuple[float, float], ...]
    movers: Tuple[_StoredMover, ...] = ()
    reference_time_s: Optional[float] = None
    failure: Optional[Failure] = None
    step_time_s: Optional[float] = None
    scan_age_s: Optional[float] = None
    contact: Optional[bool] = None
    hit: Optional[str] = None
    struck: Optional[bool] = None
    latency_s: Optional[float] = None
    unanswered_steps: Optional[int] = None
    clipped_steps: Optional[int] = None
    sideways_steps: Optional[int] = None
    repeat: int = 0
    note: str = ""
    retries: int = 0


def make_episodes(task: Task, played_episodes: Sequence[PlayedEpisode]) -> list[Episode]:
    """Measure played episodes, and return them ready to be written."""
    scored = [played for played in played_episodes if played.outcome in SCORED]
    metrics = measure_all(scored, task.profile)
    return [
        _make_episode(task, played, next(metrics) if played.outcome in SCORED else None) for played in played_episodes
    ]


def _make_episode(task: Task, played: PlayedEpisode, metrics: Mapping[str, float | None] | None) -> Episode:
    """Write an episode's line. `metrics` is None unless it is scored. The order of the keys is released."""
    steps = played.steps
    total_return = round(played.total_return, _RETURN_DECIMALS)
    contact = None
    line: dict[str, object] = {
        "episode": played.index,
        "outcome": played.outcome.value,
        "steps": steps,
        "return": total_return,
        **played.scenario.entry(),
    }
    if metrics is not None:
        live = played.trace.shape[1] > SCAN_AGE
        contact = _judge_contact(task, played, live)
        cause = blame(task, played)
        line["failure"] = cause.failure
        line.update(metrics)
        if live:
            time_s = round(float(played.trace[-1, TIME]), _TIME_DECIMALS)
            line["step_time_s"] = round(time_s / steps, _TIME_DECIMALS)
            line["scan_age_s"] = round(float(np.median(played.trace[:, SCAN_AGE])), _TIME_DECIMALS)
        line["contact"] = contact
        line["hit"] = cause.hit
        if cause.struck is not None:
            line["struck"] = cause.struck
        if played.answers:
            line.update(played.answers._asdict())
    if played.scenario.repeat:
        line["repeat"] = played.scenario.repeat
    if played.note:
        line["note"] = played.note
    if played.retries:
        line["retries"] = played.retries
    text = to_json(line) + b"\n"
    return Episode(played.index, played.outcome, steps, total_return, contact, text, played.trace.tobytes())


def _judge_contact(task: Task, played: PlayedEpisode, live: bool) -> bool | None:
    """Return whether the body touched anything, or None if it may have touched what the map lacks."""
    if played.contact is not None:
        return True
    return None if live and task.world.unmodelled else False
