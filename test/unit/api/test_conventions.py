"""What the manuals of Gymnasium and Stable-Baselines3 lead a user to expect."""

import gymnasium
import numpy as np
import pytest

from velodyne_eval import load_baseline
from velodyne_eval.api.env import NavigationEnv
from velodyne_eval.api.vector_env import NavigationVectorEnv
from velodyne_eval.errors import InputError

STILL = [-1.0, 0.0]
BEFORE_1_0 = gymnasium.__version__.startswith("0.")
KINDS = pytest.mark.parametrize("make", [NavigationEnv, lambda **task: NavigationVectorEnv(2, **task)])


def test_a_list_of_seeds_gives_each_environment_the_episodes_and_noise_of_its_own():
    seeds = [7, 3, 7]
    envs = NavigationVectorEnv(3, autoreset_mode="Disabled")
    singles = [NavigationEnv() for _ in seeds]
    for given in (seeds, [None] * 3, [None, 11, None]):
        assert np.array_equal(envs.reset(seed=given)[0], [env.reset(seed=s)[0] for env, s in zip(singles, given)])
        assert np.array_equal(envs.step([STILL] * 3)[0], [env.step(STILL)[0] for env in singles])
    assert np.array_equal(envs.reset(seed=5)[0], NavigationVectorEnv(3).reset(seed=5)[0])
    with pytest.raises(InputError, match="2 seeds, expected one for each of 3"):
        envs.reset(seed=[1, 2])


@KINDS
def test_a_seed_decides_np_random(make):
    made = make(seed=4)
    reset = make()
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


@pytest.mark.slow
@pytest.mark.filterwarnings("error:.*Monitor")
def test_stable_baselines_logs_and_evaluates_true_episodes():
    sb3 = pytest.importorskip("stable_baselines3", reason="Stable-Baselines3 is an optional extra")
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.vec_env import VecNormalize

    from velodyne_eval.api.sb3 import SB3VecEnv

    model = sb3.PPO("MlpPolicy", SB3VecEnv(2, max_steps=1, seed=0), n_steps=4, batch_size=8, n_epochs=1).learn(8)
    assert [(sorted(episode), episode["l"]) for episode in model.ep_info_buffer] == [(["l", "r", "t"], 1)] * 8
    policy = load_baseline("reactive")
    env = NavigationEnv(seed=0)
    state = env.reset()[0]
    total = 0.0
    ended = False
    while not ended:
        state, reward, *endings, _ = env.step(policy.predict(state)[0])
        total += reward
        ended = any(endings)
    normalised = VecNormalize(SB3VecEnv(1, seed=0), norm_obs=False)
    assert evaluate_policy(policy, normalised, n_eval_episodes=1)[0] == pytest.approx(total)
