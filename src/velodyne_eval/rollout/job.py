"""Everything needed to play any range of a run's episodes on the built-in simulator, in any process."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass

from velodyne_eval.errors import Interrupted
from velodyne_eval.policy.base import Policy
from velodyne_eval.rollout.episode import Episode, make_episodes
from velodyne_eval.rollout.runner import Runner
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.rollout.trace import PlayedEpisode
from velodyne_eval.rollout.watchdog import abandoning_stuck_calls
from velodyne_eval.sim.backend import BuiltinBackend
from velodyne_eval.task.contract import ONLY_SLOT, Scenario
from velodyne_eval.task.scenario_file import ScenarioSource
from velodyne_eval.task.task import Task


@dataclass(frozen=True)
class Job:
    """A policy with its task and scenarios. Playing it writes no file."""

    task: Task
    scenarios: ScenarioSource
    policy: Policy
    max_steps: int
    keep_scans: bool = False

    def play(self, episodes: range, stop: Stop | None = None) -> list[Episode]:
        """Play these episodes, and return them in order. If they are cut short, the last is the interrupted one.

        Raises `Interrupted` if `stop` comes before they begin.
        """
        stop = stop or Stop()
        preparing = f"Preparing episodes from {episodes.start:,} on"
        backend, scenarios = stop.await_work(preparing, lambda: self._prepare(episodes))
        runner = Runner(self.task, backend, self.policy, self.max_steps, stop, self.keep_scans, seed=backend.seed)
        played: list[PlayedEpisode] = []
        with suppress(Interrupted), abandoning_stuck_calls(stop):
            played.extend(runner.play(episodes.start, scenarios))
        return make_episodes(self.task, played)

    def _prepare(self, episodes: range) -> tuple[BuiltinBackend, list[Scenario]]:
        backend = BuiltinBackend(self.task, self.scenarios.seed, len(episodes))
        scenarios = self.scenarios.take(self.task, episodes)
        backend.reset(ONLY_SLOT, scenarios[:1])  # This builds the lidar's scene.
        return backend, scenarios
