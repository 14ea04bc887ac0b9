import numpy as np
import pytest

from velodyne_eval.errors import Blocked, EpisodeSpoiled, Interrupted, SimulatorFault
from velodyne_eval.policy.base import Policy
from velodyne_eval.rollout.runner import Runner
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.rollout.trace import LINEAR
from velodyne_eval.sim.backend import BuiltinBackend
from velodyne_eval.task.contract import Scenario
from velodyne_eval.task.profile import REFERENCE
from velodyne_eval.task.task import Task
from velodyne_eval.world.geometry import Box, World

TASK = Task(REFERENCE, World("lane", (Box("wall", (5, 0, 0.5), (0.2, 9, 1)),), {}))
NEAR, FAR, WALLED = (Scenario((0, 0, 0), (x, 0)) for x in (1, 4, 9))
AWAY = Scenario((0, 0, 3.14), (9, 0))


class Scripted(Policy):
    def __init__(self, rule=lambda states: np.tile([1.0, 0.0], (len(states), 1))):
        self.rule = rule

    def act(self, states):
        return self.rule(states)


class Failing(BuiltinBackend):
    """Raises at these calls, counting resets and steps alike from 1."""

    def __init__(self, error, *calls):
        super().__init__(TASK, 0, 3)
        self.error, self.calls, self.count = error, calls, 0

    def _sense(self, *arguments):
        self.count += 1
        if self.count in self.calls:
            raise self.error
        return super()._sense(*arguments)


def play(scenarios, policy=None, backend=None, max_steps=100, **options):
    runner = Runner(TASK, backend or BuiltinBackend(TASK, 0, 3), policy or Scripted(), max_steps, Stop())
    return runner.play(0, scenarios, **options)


def endings(episodes):
    return [episode.outcome.value for episode in episodes]


def test_the_three_endings_are_kept_apart():
    episodes = list(play([AWAY, NEAR, WALLED]))
    assert endings(episodes) == ["time_limit", "goal", "collision"]
    assert (episodes[0].steps, episodes[0].total_return) == (100, 50)
    assert episodes[1].total_return == 100 + 0.5 * (episodes[1].steps - 1)


def test_endings_are_tested_after_a_step_and_win_over_the_cap():
    (episode,) = play([Scenario((0, 0, 0), (0, 0))], max_steps=1)
    assert (episode.outcome.value, episode.steps, episode.total_return) == ("goal", 1, 100)


def test_the_state_holds_the_command_as_sent():
    seen = []
    list(
        play([FAR], Scripted(lambda states: seen.append(states[0, -2:].tolist()) or np.array([[0.5, -0.25]])), None, 2)
    )
    assert seen == [[0, 0], [0.75, -0.25]]


@pytest.mark.parametrize("bad", [np.nan, 1.5])
def test_a_bad_action_voids_only_its_own_episode(bad):
    policy = Scripted(lambda states: np.where(states[:, 20:21] > 9.5, bad, [[1.0, 0.0]]))
    episodes = list(play([NEAR, AWAY, FAR], policy))
    assert endings(episodes) == ["goal", "invalid", "goal"]
    assert "the action is" in episodes[1].note


def test_a_bad_state_voids_its_episode():
    assert endings(play([Scenario((0, 0, 0), (np.inf, 0)), NEAR])) == ["invalid", "goal"]


def test_a_cut_short_batch_yields_only_its_unbroken_prefix():
    episodes = []
    with pytest.raises(Interrupted, match="gone"):
        episodes.extend(play([NEAR, FAR, NEAR], backend=Failing(SimulatorFault("gone"), 25)))
    assert endings(episodes) == ["goal", "interrupted"]


def test_a_fault_before_the_first_step_blocks():
    with pytest.raises(Blocked):
        next(play([NEAR], backend=Failing(SimulatorFault("gone"), 1), opens_run=True))


@pytest.mark.parametrize(("calls", "ending"), [((2, 4), "goal"), ((2, 4, 6), "invalid")])
def test_a_spoiled_episode_has_two_more_tries(calls, ending):
    (episode,) = play([NEAR], backend=Failing(EpisodeSpoiled("flipped"), *calls))
    assert (episode.outcome.value, episode.retries) == (ending, 2)


class Counting(Scripted):
    """Remembers each episode's first goal distance, and drives for four times as many steps."""

    def act_with_memory(self, states, slots, memory):
        left = 4 * states[:, -4].round() if memory is None else memory
        left[slots] -= 1
        return np.column_stack([np.where(left[slots] >= 0, 1.0, -1.0), np.zeros(len(slots))]), left


def test_each_episode_has_its_own_memory_whoever_ends_first():
    scenarios = [Scenario((0, 0, 0), (0.2, 0)), FAR, Scenario((0, 0, 0), (0, 2))]
    together = list(play(scenarios, Counting()))
    assert [int(each.trace[:, LINEAR].sum()) for each in together] == [0, 16, 8]
    for scenario, episode in zip(scenarios, together):
        assert np.array_equal(next(play([scenario], Counting())).trace, episode.trace)
