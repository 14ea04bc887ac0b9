"""Stacked frames, Dict observations and each kind of action, against Stable-Baselines3 itself."""

import collections
import json
import zipfile

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete

from velodyne_eval import load_actor
from velodyne_eval.errors import CheckpointRejected
from velodyne_eval.policy.loader import DEMO_PATH, admit
from velodyne_eval.task.actions import to_commands
from velodyne_eval.task.profile import Profile

sb3 = pytest.importorskip("stable_baselines3", reason="Stable-Baselines3 is not installed")
vectors = sb3.common.vec_env
pytestmark = pytest.mark.slow  # Importing the library and making a first model takes seconds.
FLAT = Box(0, 6, (24,))
KEYED = Dict(collections.OrderedDict(laser=Box(0, 6, (20,)), goal=Box(-30, 30, (4,))))  # Not in alphabetical order.
UNIT = Box(-1, 1, (2,))
STATES = np.random.default_rng(0).uniform(0, 6, (40, 24)).astype(np.float32)
TABLE = [(0.1, 0), (0.2, 1), (0.3, -1)]


class Noise(gymnasium.Env):
    """Gives random observations, and keeps them."""

    def __init__(self, observations, actions):
        self.observation_space = observations
        self.action_space = actions
        self.frames = []

    def reset(self, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.step(None)[0], {}

    def step(self, action):
        seen = self.observation_space.sample()
        self.frames.append(seen)
        return seen, 0.0, False, False, {}


def environment(observations=FLAT, actions=UNIT):
    return vectors.DummyVecEnv([lambda: Noise(observations, actions)])


def make(name, env, seed=0, use_sde=False, **options):
    keys = {"n_steps": 64} if name in ("PPO", "A2C") else {"buffer_size": 100, "learning_starts": 1000}
    keys.update({"use_sde": True} if use_sde else {})
    kind = "MultiInputPolicy" if isinstance(env.observation_space, Dict) else "MlpPolicy"
    model = getattr(sb3, name)(kind, env, policy_kwargs={"net_arch": [16], **options}, seed=seed, **keys)
    for parameter in model.policy.parameters():
        parameter.data += torch.randn_like(parameter) * 0.7 / parameter.shape[-1] ** 0.5
    return model


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.zip"


@pytest.mark.parametrize(
    ("name", "observations", "actions", "history", "normalising"),
    [
        ("PPO", FLAT, UNIT, 3, None),
        ("SAC", KEYED, UNIT, 1, None),
        ("TD3", KEYED, UNIT, 3, {}),
        ("PPO", KEYED, UNIT, 2, {"norm_obs_keys": ["laser"], "clip_obs": 1}),
        ("A2C", FLAT, Discrete(3), 1, None),
        ("PPO", KEYED, Discrete(3), 1, None),
        ("DQN", FLAT, Discrete(3), 1, None),
        ("DQN", KEYED, Discrete(3), 2, None),
    ],
)
def test_a_model_gives_its_librarys_actions(path, name, observations, actions, history, normalising):
    inner = environment(observations, actions)
    env = vectors.VecFrameStack(inner, history) if history > 1 else inner
    if normalising is not None:
        env = vectors.VecNormalize(env, **normalising)
    model = make(name, env).learn(20)
    model.save(path)
    if normalising is not None:
        env.training = False
        env.save(path.with_name("m_vecnormalize.pkl"))
    frames = inner.envs[0].frames
    frames.clear()
    keys = ["laser", "goal"] if history == 1 else ["goal", "laser"]  # VecFrameStack sorts them.
    seen = env.reset()
    states = []
    expected = []
    for _ in range(40):
        flat = [np.concatenate([each[key] for key in keys]) if observations is KEYED else each for each in frames]
        states.append(np.concatenate([np.zeros(24 * history), *flat])[-24 * history :])
        expected.append(model.predict(seen, deterministic=True)[0][0])
        seen = env.step(np.array(expected[-1:]))[0]
    choice = {"action": "discrete", "action_table": TABLE} if isinstance(actions, Discrete) else {}
    profile = Profile(history=history, **choice)
    assert np.std(expected, axis=0).max() > 0.05
    assert load_actor(path, profile).predict(states)[0] == pytest.approx(np.array(expected), abs=2e-5)
    description = admit(path, profile).description
    order = ", ".join(f"{key} ({KEYED[key].shape[0] * history})" for key in keys)
    assert (order in description) == (observations is KEYED)
    assert ("it gives the zip's last observation" in description) == (normalising is not None)


def test_a_mismatch_gives_both_numbers(path):
    make("DQN", environment(KEYED, Discrete(4))).save(path)
    with pytest.raises(CheckpointRejected, match=r"laser \(20\), goal \(4\).* 24 inputs.* 34"):
        admit(path, Profile(bins=30))
    with pytest.raises(CheckpointRejected, match="`action: discrete` and an action_table of 4 rows"):
        admit(path)
    with pytest.raises(CheckpointRejected, match="among 4 actions, but action_table has 3 rows"):
        admit(path, Profile(action="discrete", action_table=TABLE))


@pytest.mark.parametrize("name", ["PPO", "TD3"])
def test_the_command_is_the_librarys_under_each_kind_of_action(path, name):
    def commands(**keys):
        profile = Profile(**keys)
        return to_commands(profile, load_actor(path, profile).act(STATES))

    model = make(name, environment(actions=Box(-0.5, 2, (2,))))
    model.save(path)
    expected = model.predict(STATES, deterministic=True)[0]
    wide = {"linear_range_m_s": (-3, 3), "angular_range_rad_s": (-3, 3)}
    exact = {"linear_range_m_s": (-0.5, 2), "angular_range_rad_s": (-0.5, 2)}
    assert commands(action="command", **wide) == pytest.approx(expected, abs=2e-5)
    assert commands(output=("sigmoid", "tanh"), **exact) == pytest.approx(expected, abs=2e-5)
    wheels = commands(action="wheels", wheel_range_m_s=(-0.5, 2))
    assert wheels[:, 0] == pytest.approx(expected.mean(axis=1), abs=2e-5)


def as_of_version_2_1(path):
    with zipfile.ZipFile(path) as source:
        members = {name: source.read(name) for name in source.namelist()}
    data = json.loads(members["data"])
    data["policy_kwargs"]["squash_output"] = True
    with zipfile.ZipFile(path, "w") as target:
        for name, content in {**members, "data": json.dumps(data), "_stable_baselines3_version": "2.1.0"}.items():
            target.writestr(name, content)
    return path


def test_an_old_squash_output_has_no_tanh_without_gsde_and_is_refused_where_it_is_ambiguous(path):
    model = make("PPO", environment())
    model.save(path)
    expected = model.predict(STATES, deterministic=True)[0]
    assert load_actor(as_of_version_2_1(path)).act(STATES) == pytest.approx(expected, abs=1e-5)
    make("PPO", environment(actions=Box(0, 2, (2,))), use_sde=True, squash_output=True).save(path)
    admit(path, Profile(action="command"))
    with pytest.raises(CheckpointRejected, match=r"2\.1 or earlier"):
        admit(as_of_version_2_1(path), Profile(action="command"))


def test_vec_normalize_is_not_asked_of_a_zip_that_had_none(path):
    env = vectors.VecFrameStack(environment(Box(-1, 1, (24,))), 2)
    make("TD3", env).learn(8).save(path)
    profile = Profile(
        history=2, state=[{"part": "bins", "offset": -1}, {"part": "distance", "offset": -1}, "bearing", "last_command"]
    )
    admit(path, profile)
    sb3.TD3.load(path, env).save(path)
    admit(path, profile)


@pytest.mark.parametrize(
    ("name", "wrapped", "other_space", "cause"),
    [
        ("TD3", True, FLAT, "does not give the zip's last observation"),
        ("A2C", True, Box(0, 9, (24,)), "other bounds"),
        ("A2C", False, FLAT, "trained without"),
    ],
)
def test_statistics_of_another_run_are_found_out(path, name, wrapped, other_space, cause):
    make(name, vectors.VecNormalize(environment()) if wrapped else environment()).learn(8).save(path)
    other = vectors.VecNormalize(environment(other_space))
    other.obs_rms.update(np.tile(STATES / 2, (50, 1)))
    beside = path.with_name("m_vecnormalize.pkl")
    other.save(beside)
    with pytest.raises(CheckpointRejected, match=cause):
        admit(path)
    assert cause in admit(path, vec_normalize=str(beside)).description
    vectors.VecNormalize(environment(Box(0, 6, (30,)))).save(beside)
    with pytest.raises(CheckpointRejected, match="is for 30 values, but it takes 24"):
        admit(path)


@pytest.mark.parametrize("name", ["A2C", "TD3"])
def test_the_statistics_of_a_checkpoint_callback_pass(tmp_path, name):
    callback = sb3.common.callbacks.CheckpointCallback(30, str(tmp_path), save_vecnormalize=True)
    make(name, vectors.VecNormalize(environment())).learn(64, callback)
    for steps in (30, 60):
        assert f"and the zip {steps} steps" in admit(tmp_path / f"rl_model_{steps}_steps.zip").description


@pytest.mark.filterwarnings("ignore")
def test_an_exported_lstm_remembers_and_takes_the_statistics_beside_it(tmp_path):
    pytest.importorskip("onnx", reason="onnx is not installed")

    class Recurrent(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm = torch.nn.LSTM(24, 2, num_layers=2)

        def forward(self, states, hidden, cell):
            outputs, (hidden, cell) = self.lstm(states[None], (hidden, cell))
            return outputs[0], hidden, cell

    module = Recurrent()
    graph = tmp_path / "a.onnx"
    names = {"input_names": ["state", "h", "c"], "dynamic_axes": {"state": [0], "h": [1], "c": [1]}}
    torch.onnx.export(module, (torch.ones(1, 24), *torch.zeros(2, 2, 1, 2)), str(graph), dynamo=False, **names)
    env = vectors.VecNormalize(environment(), clip_obs=1)
    env.obs_rms.update(STATES)
    env.save(tmp_path / "a_vecnormalize.pkl")
    steps = STATES.reshape(8, 5, 24)
    checkpoint = admit(graph)
    state = None
    for states, expected in zip(steps, module.lstm(torch.tensor(env.normalize_obs(steps)))[0].detach().numpy()):
        actions, state = checkpoint.policy.predict(states, state)
        assert actions == pytest.approx(expected, abs=1e-5)
    assert "VecNormalize from a_vecnormalize.pkl" in checkpoint.description
    assert "VecNormalize" not in admit(graph, vec_normalize="none").description
    admit(DEMO_PATH, vec_normalize="none")
