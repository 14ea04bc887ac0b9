"""Stable-Baselines3's zips and ONNX graphs, against the libraries that wrote them."""

import base64
import functools
import json
import os
import pickle
import zipfile
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from support import read_run

from velodyne_eval import load_actor
from velodyne_eval.api.env import NavigationEnv
from velodyne_eval.errors import CheckpointRejected
from velodyne_eval.policy.loader import DEMO_PATH, admit
from velodyne_eval.task.profile import Profile

sb3 = pytest.importorskip("stable_baselines3", reason="Stable-Baselines3 is not installed")
onnx = pytest.importorskip("onnx", reason="onnx is not installed")
pytestmark = pytest.mark.slow  # Importing the two libraries and making a first model takes seconds.
STATES = np.random.default_rng(0).uniform(-1, 6, (150, 24)).astype(np.float32)
SHORT = ["--episodes=2", "--max-steps=5", "--no-report"]


def make(name, env=None, use_sde=False, **options):
    """A model whose weights are far from their start, so that clipping and squashing matter."""
    sizes = {"n_steps": 64} if name in ("PPO", "A2C") else {"buffer_size": 100}
    sde = {"use_sde": True} if use_sde else {}
    model = getattr(sb3, name)("MlpPolicy", env or NavigationEnv(), policy_kwargs=options, seed=0, **sizes, **sde)
    for parameter in model.policy.parameters():
        parameter.data += torch.randn_like(parameter) * 0.7 / parameter.shape[-1] ** 0.5
    return model


def saved(model, path):
    model.save(path)
    return path


def rewritten(path, change):
    with zipfile.ZipFile(path) as source:
        members = {name: source.read(name) for name in source.namelist()}
    change(members)
    with zipfile.ZipFile(path, "w") as target:
        for name, data in members.items():
            target.writestr(name, data)
    return path


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in ("PPO", "A2C", "SAC", "TD3", "DDPG")),
        ("PPO", {"use_sde": True, "squash_output": True, "activation_fn": torch.nn.ELU}),
        ("A2C", {"net_arch": {"pi": [30, 20, 10], "vf": [5]}, "activation_fn": torch.nn.LeakyReLU}),
        ("PPO", {"net_arch": []}),
        ("SAC", {"use_sde": True, "activation_fn": torch.nn.SiLU, "clip_mean": 0.5}),
        ("TD3", {"net_arch": [50], "activation_fn": torch.nn.Tanh}),
    ],
)
def test_a_zip_acts_as_its_library_does(tmp_path, name, options):
    model = make(name, **options)
    expected = model.predict(STATES, deterministic=True)[0]
    path = saved(model, tmp_path / "model.zip")
    assert expected.std() > 0.05
    assert load_actor(path).predict(STATES)[0] == pytest.approx(expected, abs=1e-5)
    assert load_actor(path, as_torch=True)(torch.tensor(STATES)).detach().numpy() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("name", ["PPO", "SAC"])
def test_actions_that_are_commands_must_be_the_profiles(tmp_path, name):
    model = make(name, gymnasium.wrappers.RescaleAction(NavigationEnv(), *np.float32([[0, -2], [0.5, 2]])))
    path = saved(model, tmp_path / "model.zip")
    with pytest.raises(CheckpointRejected, match=r"linear_range_m_s: \[0.0, 0.5\]"):
        load_actor(path)
    actions = load_actor(path, Profile(linear_range_m_s=(0, 0.5), angular_range_rad_s=(-2, 2))).act(STATES)
    assert actions * (0.25, 2) + (0.25, 0) == pytest.approx(model.predict(STATES, deterministic=True)[0], abs=2e-5)


@pytest.mark.parametrize("name", ["PPO", "TD3"])
def test_vec_normalize_is_asked_for_and_applied(cli, name):
    vectors = sb3.common.vec_env
    env = vectors.VecNormalize(vectors.DummyVecEnv([NavigationEnv]), clip_obs=3)
    model = make(name, env).learn(64)
    model.save("model.zip")
    env.save("stats.pkl")
    refused = cli("run", "--load-path=model.zip", *SHORT)
    assert refused.code == 3 and "VecNormalize" in refused.out and "stats.pkl" in refused.out
    expected = model.predict(env.normalize_obs(STATES), deterministic=True)[0]
    assert load_actor("model.zip", vec_normalize="stats.pkl").act(STATES) == pytest.approx(expected, abs=1e-5)
    assert "VecNormalize from stats.pkl" in cli("run", "--load-path=model.zip", "--vec-normalize=stats.pkl", *SHORT).out
    assert "no VecNormalize" in cli("run", "--load-path=model.zip", "--vec-normalize=none", *SHORT).out
    os.rename("model.zip", "rl_64_steps.zip")
    os.rename("stats.pkl", "rl_vecnormalize_64_steps.pkl")
    assert load_actor("rl_64_steps.zip").act(STATES) == pytest.approx(expected, abs=1e-5)
    assert admit(saved(make(name).learn(64), Path("plain.zip"))).network.normaliser is None


class Hostile:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_a_hostile_pickle_runs_nothing(cli):
    def in_every_object(members):
        data = json.loads(members["data"])
        for value in data.values():
            if isinstance(value, dict) and ":serialized:" in value:
                value[":serialized:"] = base64.b64encode(pickle.dumps(Hostile())).decode()
        members["data"] = json.dumps(data)

    def in_the_weights(members):
        torch.save({"a": Hostile()}, "hostile.pth")
        members["policy.pth"] = Path("hostile.pth").read_bytes()

    def rejection(*more_words):
        result = cli(*words, *more_words)
        assert result.code == 3
        return " ".join(result.out.split())

    Path("hostile.pkl").write_bytes(pickle.dumps(Hostile()))
    words = "run", "--load-path=m.zip", *SHORT
    rewritten(saved(make("PPO"), "m.zip"), in_every_object)
    assert cli(*words).code == 0
    assert "its VecNormalize file is corrupt" in rejection("--vec-normalize=hostile.pkl")
    rewritten(saved(make("TD3").learn(4), "m.zip"), in_every_object)
    assert "its last state is corrupt" in rejection()
    rewritten(saved(make("PPO"), "m.zip"), in_the_weights)
    assert "non-tensor object, posix.mkdir" in rejection()
    assert not Path("ran").exists()


class Doubling(sb3.common.torch_layers.BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 24)


def test_what_a_zip_does_not_say_is_asked_for(tmp_path):
    path = saved(make("PPO", activation_fn=functools.partial(torch.nn.ELU)), tmp_path / "m.zip")
    with pytest.raises(CheckpointRejected, match="give it as `activation`"):
        admit(path)
    assert "elu (assumed)" in admit(path, Profile(activation="elu")).description
    with pytest.raises(CheckpointRejected, match="bins: 20"):
        admit(path, Profile(bins=30))
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("padding", bytes(5_000_000))
    with pytest.raises(CheckpointRejected, match="unpacks to"):
        admit(path, max_bytes=1_000_000)
    with pytest.raises(CheckpointRejected, match="code of its own"):
        admit(saved(make("SAC", features_extractor_class=Doubling), path))
    with pytest.raises(CheckpointRejected, match="corrupt"):
        admit(rewritten(path, lambda members: members.update(data="[]")))


def exported(path, module=None, rows=1, dynamic=True):
    axes = {"state": {0: "rows"}} if dynamic else None
    module = module or load_actor(DEMO_PATH, as_torch=True)
    torch.onnx.export(module, torch.ones(rows, 24), str(path), input_names=["state"], dynamic_axes=axes, dynamo=False)
    return path


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
class TestOnnx:
    @pytest.mark.parametrize(("rows", "dynamic", "beside"), [(1, True, False), (1, False, False), (7, False, True)])
    def test_a_graph_acts_as_its_module_does(self, tmp_path, rows, dynamic, beside):
        path = exported(tmp_path / "a.onnx", rows=rows, dynamic=dynamic)
        onnx.save(onnx.load(path), path, save_as_external_data=beside, location="a.onnx.data")
        policy = load_actor(path)
        module = load_actor(DEMO_PATH, as_torch=True)
        assert policy.act(STATES) == pytest.approx(module(torch.tensor(STATES)).detach().numpy(), abs=1e-5)
        assert np.array_equal(policy.act(STATES)[70:73], pickle.loads(pickle.dumps(policy)).act(STATES[70:73]))
        assert list(admit(path).companions) == (["a.onnx.data"] if beside else [])

    def test_an_export_of_stable_baselines3_is_clipped_as_its_predict_is(self, tmp_path):
        class Greedy(torch.nn.Module):
            def __init__(self, policy):
                super().__init__()
                self.policy = policy

            def forward(self, states):
                return self.policy(states, deterministic=self.greedy)

        model = make("PPO")
        module = Greedy(model.policy)
        Greedy.greedy = True
        expected = model.predict(STATES, deterministic=True)[0]
        assert load_actor(exported(tmp_path / "a.onnx", module)).act(STATES) == pytest.approx(expected, abs=1e-5)
        Greedy.greedy = False
        with pytest.raises(CheckpointRejected, match="random numbers"):
            load_actor(exported(tmp_path / "a.onnx", module))

    def test_the_loader_has_the_same_limits(self, tmp_path):
        def refuses(cause, **options):
            with pytest.raises(CheckpointRejected, match=cause):
                admit(path, **options)

        path = exported(tmp_path / "a.onnx")
        refuses("the limit is 1,000", max_bytes=1000)
        refuses("takes 24 inputs", profile=Profile(bins=30))
        model = onnx.load(path)
        size = onnx.helper.make_node("Constant", [], ["size"], value_ints=[100_000, 100_000])
        model.graph.node.extend([size, onnx.helper.make_node("ConstantOfShape", ["size"], ["huge"])])
        onnx.save(model, path)
        refuses("huge is above the limit")
        onnx.save(onnx.load(exported(path)), path, save_as_external_data=True, location="123.data")
        path.write_bytes(path.read_bytes().replace(b"123.data", b"../.data"))
        refuses("its own folder")
        path.write_bytes(exported(path).read_bytes()[:5000])
        refuses("corrupt")
        exported(path, torch.nn.Linear(24, 3))
        refuses("action of two values")
        diverged = torch.nn.Linear(24, 2)
        diverged.weight.data[0, 0] = np.nan
        exported(path, diverged)
        refuses("non-finite")

    def test_every_kind_of_file_is_ranked_on_two_workers(self, cli):
        Path("files").mkdir()
        exported(Path("files/demo.onnx"))
        make("PPO").save("files/ppo.zip")
        ranking = json.loads(cli("rank", "files", "--episodes=20", "--max-steps=150", "--workers=2", "--json").out)
        assert [each["name"] for each in ranking["leaderboard"]] == ["demo.onnx", "ppo.zip"]
        assert (
            cli(
                "run", "--load-path=files/demo.onnx", "--episodes=20", "--max-steps=150", "--output=one", "--no-report"
            ).code
            == 0
        )
        assert read_run("one")[1] == read_run(ranking["leaderboard"][0]["run"])[1]
