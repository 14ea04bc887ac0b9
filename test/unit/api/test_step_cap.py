"""Gymnasium's `max_episode_steps` replaces the profile's step cap, however the environment is made."""

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec

from velodyne_eval.api.env import NavigationEnv
from velodyne_eval.task.profile import Profile

ENV_ID = "VelodyneNav-v0"
FAR = {"scenario": {"start": [0, -1, 1.5708], "goal": [0, 0]}}
BEFORE_1_0 = gymnasium.__version__.startswith("0.")
SHORT = Profile(max_steps=10)
LIMITS = pytest.mark.parametrize(
    ("options", "steps"),
    [
        ({"profile": SHORT}, 10),
        ({"profile": SHORT, "max_episode_steps": 14}, 14),
        ({"profile": SHORT, "max_episode_steps": 3}, 3),
        ({"profile": SHORT, "max_episode_steps": 14, "max_steps": 4}, 4),
        pytest.param(
            {"profile": SHORT, "max_episode_steps": -1},
            10,
            marks=pytest.mark.skipif(BEFORE_1_0, reason="-1 came with Gymnasium 1.0"),
        ),
    ],
)
UNSEEN_LIMIT = "cannot raise the cap"

pytestmark = pytest.mark.filterwarnings(f"error:.*{UNSEEN_LIMIT}")


class Subclass(NavigationEnv):
    def __init__(self):
        super().__init__(profile=SHORT)


def stand_still(env):
    """Return the number of steps to the first ending, and the info of the last."""
    action = np.broadcast_to(np.float32([-1, 0]), env.action_space.shape)
    env.reset(seed=0, options=FAR)
    for steps in range(1, 1000):
        _, _, terminated, truncated, info = env.step(action)
        if np.any(terminated | truncated):
            return steps, info
    pytest.fail("The episode did not end.")


def time_limit_of(env):
    steps, info = stand_still(env)
    assert info["outcome"] == "time_limit"
    return steps


@pytest.fixture
def register():
    def registered(**spec):
        gymnasium.register("Mine-v0", **spec)
        return "Mine-v0"

    yield registered
    del gymnasium.registry["Mine-v0"]


@LIMITS
def test_make_honours_max_episode_steps(options, steps):
    env = gymnasium.make(ENV_ID, **options)
    assert time_limit_of(env) == steps
    assert time_limit_of(gymnasium.make(env.spec)) == steps


@LIMITS
@pytest.mark.parametrize("native", [True, False])
def test_make_vec_honours_max_episode_steps(options, steps, native):
    if BEFORE_1_0 and "max_episode_steps" in options and native:
        pytest.skip("make_vec of Gymnasium 0.29 does not pass max_episode_steps on to a native vector")
    if not native:
        options = {"vectorization_mode": "sync", **options}
    elif BEFORE_1_0:
        options = {"vectorization_mode": "custom", "vector_kwargs": dict(options)}
    assert stand_still(gymnasium.make_vec(ENV_ID, 2, **options))[0] == steps


@pytest.mark.parametrize(("options", "steps"), [({}, 500), ({"profile": Profile(max_steps=505)}, 505)])
def test_without_a_limit_the_profile_decides_even_above_the_reference(options, steps):
    assert time_limit_of(gymnasium.make(ENV_ID, **options)) == steps


def test_a_spec_keeps_its_limit_through_json_and_takes_another():
    spec = gymnasium.make(ENV_ID, max_episode_steps=3).spec
    assert time_limit_of(gymnasium.make(EnvSpec.from_json(spec.to_json()))) == 3
    assert time_limit_of(gymnasium.make(spec, max_episode_steps=14, profile=SHORT)) == 14


def test_the_observation_space_follows_the_limit():
    made = gymnasium.make(ENV_ID, max_episode_steps=10**8).observation_space
    assert made == NavigationEnv(max_episode_steps=10**8).observation_space != NavigationEnv().observation_space


@pytest.mark.parametrize("limit", [3, 14])
def test_another_id_has_its_registered_limit_and_warns_that_make_cannot_raise_it(register, limit):
    env = gymnasium.make(register(entry_point=Subclass, max_episode_steps=limit))
    with pytest.warns(UserWarning, match=UNSEEN_LIMIT):
        assert time_limit_of(env) == limit
    assert time_limit_of(env) == limit  # It warns only once.


def test_another_id_takes_the_limit_of_make_if_it_follows_the_warning(register):
    wrappers = gymnasium.spec(ENV_ID).additional_wrappers
    name = register(entry_point=Subclass, max_episode_steps=12, additional_wrappers=wrappers)
    assert time_limit_of(gymnasium.make(name)) == 12
    assert time_limit_of(gymnasium.make(name, max_episode_steps=14)) == 14


def test_an_entry_point_that_calls_make_keeps_its_limit(register):
    name = register(entry_point=lambda: gymnasium.make(ENV_ID, profile=SHORT, max_episode_steps=14))
    assert time_limit_of(gymnasium.make(name)) == 14


def test_gymnasiums_wrapper_can_add_the_episode_statistics():
    env = gymnasium.wrappers.RecordEpisodeStatistics(gymnasium.make(ENV_ID, profile=SHORT, max_episode_steps=14))
    info = stand_still(env)[1]
    assert (info["episode"]["l"], info["episode"]["r"]) == (14, pytest.approx(info["true_return"], rel=1e-4))
