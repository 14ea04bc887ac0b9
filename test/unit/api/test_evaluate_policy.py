import warnings

import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import RecordEpisodeStatistics, TimeLimit

from velodyne_eval import evaluate_policy, load_baseline
from velodyne_eval.api import policy_evaluation
from velodyne_eval.api.env import NavigationEnv
from velodyne_eval.api.vector_env import NavigationVectorEnv
from velodyne_eval.errors import EvalError, InputError

MODES = ["NextStep", "SameStep", "Disabled"]


class Countdown(gymnasium.Env):
    """Every episode has the same length, and every step the same reward. The observation is the step count."""

    observation_space = gymnasium.spaces.Box(0, 100, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, length, reward=2.0):
        self.length = length
        self.reward = reward
        self.renders = 0
        self.metadata = {"render_modes": []}

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        return np.array([self.steps], np.float32), self.reward, self.steps == self.length, False, {"step": self.steps}

    def render(self):
        self.renders += 1


class Tenfold(gymnasium.RewardWrapper):
    def reward(self, reward):
        return 10 * reward


class Lives(gymnasium.Wrapper):
    """Signals an ending at every step, but resets only when the episode is really over."""

    over = True

    def step(self, action):
        self.seen, reward, terminated, truncated, info = self.env.step(action)
        self.over = terminated or truncated
        return self.seen, reward, True, truncated, info

    def reset(self, **options):
        return self.env.reset(**options) if self.over else (self.seen, {})


class Recorder:
    """A recurrent model whose state is the number of calls."""

    def __init__(self):
        self.calls = []

    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        self.calls.append((observation.copy(), state, episode_start.copy(), deterministic))
        return np.zeros(len(observation), int), len(self.calls)


def vector(makers, mode, kind=gymnasium.vector.SyncVectorEnv):
    if hasattr(gymnasium.vector, "AutoresetMode"):
        return kind(makers, autoreset_mode=gymnasium.vector.AutoresetMode(mode))
    if mode != ("SameStep" if gymnasium.__version__.startswith("0.") else "NextStep"):
        pytest.skip(f"Gymnasium {gymnasium.__version__} has no {mode} mode")
    return kind(makers)


def episodes(model, env, count, **options):
    """Each episode's length and return, sorted. Any warning is an error."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        returns, lengths = evaluate_policy(model, env, count, return_episode_rewards=True, **options)
    assert {*map(type, returns)} == {float} and {*map(type, lengths)} == {int}
    return sorted(zip(lengths, returns))


def test_the_default_is_the_mean_and_deviation_of_ten_episodes():
    envs = gymnasium.vector.SyncVectorEnv([lambda: Countdown(1), lambda: Countdown(4)])
    assert evaluate_policy(Recorder(), envs, warn=False) == (5.0, 3.0)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("count", "lengths"), [(6, [1, 1, 3, 3, 7, 7]), (4, [1, 3, 7, 7]), (1, [7])])
def test_short_episodes_get_no_more_than_their_number(mode, count, lengths):
    envs = vector([lambda n=n: Countdown(n) for n in (1, 3, 7)], mode)
    assert episodes(Recorder(), envs, count, warn=False) == [(n, 2.0 * n) for n in lengths]


@pytest.mark.parametrize("mode", [None, *MODES])
def test_a_recurrent_model_gets_its_state_and_each_episodes_start(mode):
    env = vector([lambda: Countdown(2), lambda: Countdown(3)], mode) if mode else Countdown(2)
    model = Recorder()
    episodes(model, env, 6, deterministic=False, warn=False)
    observations, states, starts, deterministic = zip(*model.calls)
    assert np.array_equal(np.array(observations)[..., 0] == 0, starts)
    assert states == (None, *range(1, len(states))) and not any(deterministic)


@pytest.mark.parametrize("mode", [None, *MODES])
def test_a_monitor_gives_true_episodes_under_wrappers(mode):
    def make():
        return Lives(Tenfold(RecordEpisodeStatistics(Countdown(3))))

    assert episodes(Recorder(), vector([make, make], mode) if mode else make(), 4) == [(3, 6.0)] * 4


def test_a_monitor_is_found_in_another_process():
    envs = gymnasium.vector.AsyncVectorEnv([lambda: Lives(Tenfold(RecordEpisodeStatistics(Countdown(3))))] * 2)
    try:
        assert episodes(Recorder(), envs, 2) == [(3, 6.0)] * 2
    finally:
        envs.close()


def test_without_a_monitor_the_rewards_count_as_they_appear_with_a_warning():
    with pytest.warns(UserWarning, match="Monitor") as caught:
        assert evaluate_policy(Recorder(), Tenfold(Countdown(3))) == (60.0, 0.0)
    assert [each.filename for each in caught] == [__file__]


def test_a_time_limit_outside_the_monitor_still_ends_episodes():
    env = TimeLimit(RecordEpisodeStatistics(Countdown(9)), 4)
    assert episodes(Recorder(), env, 2, warn=False) == [(4, 8.0)] * 2


def test_a_monitor_that_never_records_is_an_error_not_an_endless_loop(monkeypatch):
    monkeypatch.setattr(policy_evaluation, "MAX_UNRECORDED_ENDINGS", 20)
    with pytest.raises(InputError, match="recorded no episode"):
        evaluate_policy(Recorder(), Lives(RecordEpisodeStatistics(Countdown(99))))


@pytest.mark.parametrize("mode", MODES)
def test_the_callback_sees_every_part_after_every_step_and_only_counted_endings(mode):
    seen = []
    model = Recorder()
    envs = vector([lambda: Countdown(1), lambda: Countdown(3)], mode)
    episodes(model, envs, 4, warn=False, callback=lambda names, _: seen.append(dict(names)))
    assert [each["i"] for each in seen] == [0, 1] * len(model.calls)
    assert sorted(each["info"]["step"] for each in seen if each["done"]) == [1, 1, 3, 3]
    assert sum(each["reward"] for each in seen) == 2 * sum(each["counted"] for each in seen) == 16


def test_render_is_called_after_each_step_only_when_asked():
    env = Countdown(3)
    episodes(Recorder(), env, 2, warn=False)
    episodes(Recorder(), env, 2, warn=False, render=True)
    assert env.renders == 6


def test_the_threshold_is_a_minimum():
    assert episodes(Recorder(), Countdown(3), 1, warn=False, reward_threshold=6) == [(3, 6.0)]
    with pytest.raises(AssertionError, match=r"is 6, below the threshold of 6\.1"):
        episodes(Recorder(), Countdown(3), 1, warn=False, reward_threshold=6.1)


def test_a_return_that_is_not_a_number_is_no_score():
    with pytest.raises(EvalError, match="nan"):
        evaluate_policy(Recorder(), Countdown(3, np.nan), reward_threshold=0)


def test_dict_observations_are_batched():
    class Nested(gymnasium.ObservationWrapper):
        observation_space = gymnasium.spaces.Dict(count=Countdown.observation_space)

        def observation(self, observation):
            return {"count": observation}

    class Reader(Recorder):
        def predict(self, observation, **options):
            return super().predict(observation["count"], **options)

    model = Reader()
    episodes(model, Nested(Countdown(2)), 1, warn=False)
    assert [call[0].tolist() for call in model.calls] == [[[0]], [[1]]]


class Bare:
    def predict(self, observation, **options):
        return np.zeros((len(observation), 2))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"model": "actor.pth"}, "load_actor"),
        ({"model": Bare()}, r"\(actions, state\)"),
        ({"env": "VelodyneNav-v0"}, "gymnasium.make"),
        ({"n_eval_episodes": 0}, "n_eval_episodes"),
        ({"reward_threshold": np.nan}, "NaN"),
    ],
)
def test_bad_arguments_are_explained(arguments, cause):
    with pytest.raises(InputError, match=cause):
        evaluate_policy(**{"model": Recorder(), "env": Countdown(1), **arguments})


@pytest.fixture(scope="module")
def planner():
    return load_baseline("reactive")


@pytest.fixture(scope="module")
def expected(planner):
    return episodes(planner, NavigationEnv(seed=4, max_steps=60), 6)


@pytest.mark.parametrize("mode", MODES)
def test_the_native_vector_plays_the_single_environments_episodes(planner, expected, mode):
    assert episodes(planner, NavigationVectorEnv(3, autoreset_mode=mode, seed=4, max_steps=60), 6) == expected


def test_a_vector_that_gymnasium_builds_gives_the_same_episodes(planner):
    envs = gymnasium.make_vec("VelodyneNav-v0", 2, "sync", max_steps=60, seed=4)
    assert episodes(planner, envs, 4) == sorted(2 * episodes(planner, NavigationEnv(seed=4, max_steps=60), 2))


def test_our_environment_needs_no_monitor_for_true_returns(planner, expected):
    assert episodes(planner, Tenfold(TimeLimit(NavigationEnv(seed=4), 60)), 6) == expected


@pytest.mark.slow  # Importing the library takes seconds.
class TestWithStableBaselines3:
    @pytest.fixture(autouse=True)
    def sb3(self):
        pytest.importorskip("stable_baselines3", reason="Stable-Baselines3 is not installed")

    @pytest.mark.filterwarnings("ignore:.*Monitor")
    @pytest.mark.parametrize("kind", ["bare", "monitored", "dummy", "normalised", "native"])
    def test_both_give_the_same_numbers(self, planner, kind):
        from stable_baselines3.common import evaluation, vec_env
        from stable_baselines3.common.monitor import Monitor

        from velodyne_eval.api.sb3 import SB3VecEnv

        def single(seed=4):
            return NavigationEnv(seed=seed, max_steps=60)

        def dummy():
            return vec_env.DummyVecEnv([lambda seed=seed: Monitor(single(seed)) for seed in range(3)])

        make = {
            "bare": single,
            "monitored": lambda: Tenfold(Monitor(single())),
            "dummy": dummy,
            "normalised": lambda: vec_env.VecNormalize(dummy(), norm_obs=False),
            "native": lambda: SB3VecEnv(3, seed=4, max_steps=60),
        }[kind]
        theirs, ours = (
            function(planner, make(), 5, return_episode_rewards=True)
            for function in (evaluation.evaluate_policy, evaluate_policy)
        )
        assert ours[0] == pytest.approx(theirs[0], abs=1e-4) and ours[1] == theirs[1]

    def test_its_monitor_is_honoured_in_other_environments(self):
        from stable_baselines3.common.monitor import Monitor
        from stable_baselines3.common.vec_env import DummyVecEnv

        envs = DummyVecEnv([lambda: Lives(Tenfold(Monitor(Countdown(3))))] * 2)
        assert episodes(Recorder(), envs, 3) == [(3, 6.0)] * 3

    def test_its_checker_finds_no_fault(self):
        from stable_baselines3.common.env_checker import check_env

        with warnings.catch_warnings():
            warnings.simplefilter("error", UserWarning)
            check_env(NavigationEnv())

    def test_the_native_vec_env_is_seeded_and_marks_time_limits(self, planner, expected):
        from velodyne_eval.api.sb3 import SB3VecEnv

        envs = SB3VecEnv(2, max_steps=60)
        envs.seed(4)
        assert episodes(planner, envs, 6) == expected
        envs = SB3VecEnv(1, max_steps=1, seed=0)
        envs.reset()
        states, _, dones, (info,) = envs.step(np.array([[1.0, 0.0]]))
        assert dones[0] and info["TimeLimit.truncated"]
        assert (info["terminal_observation"][-2], states[0, -2]) == (1, 0)
