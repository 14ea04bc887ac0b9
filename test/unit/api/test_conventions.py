"""What the manuals of Gymnasium and Stable-Baselines3 lead a user to expect."""

import gymnasium
import numpy as np
import pytest

from velodyne_eval import load_baseline
from velodyne_eval.api.env import NavigationEnv
from velodyne_eval.api.vector_env import NavigationVectorEnv
from velodyne_eval.errors import InputError
from velodyne_eval.task.profile import Profile

ENV_ID = "velodyne_eval:VelodyneNav-v0"
STILL = [-1.0, 0.0]
FAR = {"scenario": {"start": [0, -1, 1.5708], "goal": [0, 0]}}
BEFORE_1_0 = gymnasium.__version__.startswith("0.")
KINDS = pytest.mark.parametrize("make", [NavigationEnv, lambda **task: NavigationVectorEnv(2, **task)])
LIMITS = pytest.mark.parametrize(
    ("options", "steps"),
    [
        ({}, 500),
        ({"max_episode_steps": 700}, 700),
        ({"max_episode_steps": 30}, 30),
        ({"profile": Profile(max_steps=600)}, 600),
        ({"max_episode_steps": 700, "max_steps": 40}, 40),
    ],
)


def stand_still(env, action):
    env.reset(seed=0, options=FAR)
    for steps in range(1, 1000):
        _, _, terminated, truncated, info = env.step(action)
        if np.any(terminated | truncated):
            return steps, info


@LIMITS
def test_make_honours_max_episode_steps(options, steps):
    env = gymnasium.make(ENV_ID, **options)
    found, info = stand_still(env, np.float32(STILL))
    assert (found, info["outcome"]) == (steps, "time_limit")
    assert stand_still(gymnasium.make(env.spec), np.float32(STILL))[0] == steps


@LIMITS
@pytest.mark.parametrize("native", [True, False])
def test_make_vec_honours_max_episode_steps(options, steps, native):
    if not native:
        options = {"vectorization_mode": "sync", **options}
    elif BEFORE_1_0:
        options = {"vectorization_mode": "custom", "vector_kwargs": dict(options)}
    if BEFORE_1_0 and "max_episode_steps" in {**options, **options.get("vector_kwargs", {})}:
        pytest.skip("make_vec of Gymnasium 0.29 does not pass max_episode_steps on")
    assert stand_still(gymnasium.make_vec(ENV_ID, 2, **options), np.float32([STILL] * 2))[0] == steps


def test_a_list_of_seeds_gives_each_environment_the_episodes_and_noise_of_its_own():
    seeds, envs = [7, 3, 7], NavigationVectorEnv(3, autoreset_mode="Disabled")
    singles = [NavigationEnv() for _ in seeds]
    for given in (seeds, [None] * 3, [None, 11, None]):
        assert np.array_equal(envs.reset(seed=given)[0], [env.reset(seed=s)[0] for env, s in zip(singles, given)])
        assert np.array_equal(envs.step([STILL] * 3)[0], [env.step(STILL)[0] for env in singles])
    assert np.array_equal(envs.reset(seed=5)[0], NavigationVectorEnv(3).reset(seed=5)[0])
    with pytest.raises(InputError, match="2 seeds, expected one for each of 3"):
        envs.reset(seed=[1, 2])


@KINDS
def test_a_seed_decides_np_random(make):
    made, reset = make(seed=4), make()
    made.reset()
    reset.reset(seed=4)
    assert made.np_random.random() == reset.np_random.random() == np.random.default_rng(4).random()


@KINDS
def test_an_assigned_np_random_decides_the_episodes(make):
    def first_two(seed):
        env = make(seed=0)
        env.np_random = np.random.default_rng(seed)
        return [env.reset()[0].tolist() for _ in range(2)]

    first, second = first_two(1)
    assert first != second
    assert [first, second] == first_two(1) != first_two(2)


@KINDS
@pytest.mark.skipif(BEFORE_1_0, reason="np_random_seed came with Gymnasium 1.0")
def test_np_random_seed_repeats_an_unseeded_environment(make):
    env = make()
    assert np.array_equal(env.reset()[0], make().reset(seed=env.np_random_seed)[0])


def test_gymnasiums_wrapper_can_add_the_episode_statistics():
    env = gymnasium.wrappers.RecordEpisodeStatistics(gymnasium.make(ENV_ID, max_episode_steps=510))
    info = stand_still(env, np.float32(STILL))[1]
    assert (info["episode"]["l"], info["episode"]["r"]) == (510, pytest.approx(info["true_return"], rel=1e-4))


@pytest.mark.filterwarnings("error:.*Monitor")
def test_stable_baselines_logs_and_evaluates_true_episodes():
    sb3 = pytest.importorskip("stable_baselines3", reason="Stable-Baselines3 is an optional extra")
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.vec_env import VecNormalize

    from velodyne_eval.api.sb3 import SB3VecEnv

    model = sb3.PPO("MlpPolicy", SB3VecEnv(2, max_steps=1, seed=0), n_steps=4, batch_size=8, n_epochs=1).learn(8)
    assert [(each["l"], each["t"] > 0) for each in model.ep_info_buffer] == [(1, True)] * 8
    policy, env = load_baseline("reactive"), NavigationEnv(seed=0)
    state, total, ended = env.reset()[0], 0.0, False
    while not ended:
        state, reward, *endings, _ = env.step(policy.predict(state)[0])
        total, ended = total + reward, any(endings)
    normalised = VecNormalize(SB3VecEnv(1, seed=0), norm_obs=False)
    assert evaluate_policy(policy, normalised, n_eval_episodes=1)[0] == pytest.approx(total)
