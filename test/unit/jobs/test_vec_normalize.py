"""Every job takes a zip's VecNormalize statistics, as `run` does."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import read_run

from velodyne_eval.api.env import NavigationEnv

sb3 = pytest.importorskip("stable_baselines3", reason="Stable-Baselines3 is not installed")
pytestmark = pytest.mark.slow
SHORT = "--episodes=3", "--max-steps=20"
WATCH = "watch", "in", *SHORT, "--poll=0.02", "--versions=1", "--idle-timeout=20", "--output=out"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    vectors = sb3.common.vec_env
    env = vectors.VecNormalize(vectors.DummyVecEnv([NavigationEnv]))
    sb3.PPO("MlpPolicy", env, n_steps=64, seed=0).learn(64).save(folder / "model.zip")
    env.save(folder / "stats.pkl")
    return folder


@pytest.fixture
def expected(cli, trained, monkeypatch):
    """The episodes of `run` with the statistics."""
    monkeypatch.setattr("velodyne_eval.jobs.rank.FORMATS", ["json"])
    shutil.copytree(trained, "in")
    for name, statistics in (("run", "in/stats.pkl"), ("unscaled", "none")):
        words = "--load-path=in/model.zip", f"--vec-normalize={statistics}", "--no-report", f"--output={name}"
        assert cli("run", *SHORT, *words).code == 0
    assert read_run("run")[1] != read_run("unscaled")[1]
    return read_run("run")[1]


@pytest.mark.parametrize("words", [("rank", "in", *SHORT, "--output=out"), WATCH], ids=["rank", "watch"])
def test_a_ranking_takes_the_flag(cli, expected, words):
    assert cli(*words, "--vec-normalize=in/stats.pkl").code == 0
    assert read_run("out/validation/0001")[1] == expected


def test_watch_keeps_the_statistics_that_lie_beside_a_zip_with_its_best_copy(cli, expected):
    Path("in/stats.pkl").rename("in/model_vecnormalize.pkl")
    assert cli(*WATCH).code == 0
    shutil.rmtree("in")
    assert cli("run", "--load-path=out/best/TD3_velodyne_actor.zip", *SHORT, "--no-report", "--output=best").code == 0
    assert read_run("out/validation/0001")[1] == read_run("best")[1] == expected


@pytest.mark.parametrize(("key", "flags"), [("vec_normalize: in/*.pkl", []), ("", ["--vec-normalize=in/stats.pkl"])])
def test_a_study_takes_a_key_or_the_flag(cli, expected, key, flags):
    methods = f"{{PPO: {{load_paths: in/model.zip, {key}}}, Rule: {{policy: reactive}}}}"
    Path("study.yaml").write_text(f"episodes: 3\nmax_steps: 20\nmethods: {methods}")
    cell, _ = json.loads(cli("study", "study.yaml", "--output=out", "--json", *flags).out)["cells"]
    assert read_run(cell["runs"][0])[1] == expected


def test_watch_keeps_the_statistics_that_lie_beside_a_graph(cli, trained, monkeypatch):
    onnx = pytest.importorskip("onnx")
    monkeypatch.setattr("velodyne_eval.jobs.rank.FORMATS", ["json"])
    inputs, outputs = (
        [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["rows", size])]
        for name, size in (("state", 24), ("action", 2))
    )
    weights = onnx.numpy_helper.from_array(np.full((24, 2), 0.02, np.float32), "weights")
    node = onnx.helper.make_node("MatMul", ["state", "weights"], ["action"])
    graph = onnx.helper.make_graph([node], "actor", inputs, outputs, [weights])
    Path("in").mkdir()
    opsets = [onnx.helper.make_opsetid("", 13)]
    onnx.save(onnx.helper.make_model(graph, opset_imports=opsets, ir_version=8), "in/model.onnx")
    shutil.copy(trained / "stats.pkl", "in/model_vecnormalize.pkl")
    assert cli(*WATCH).code == 0
    assert "vec_normalize" in read_run("out/validation/0001")[0]["checkpoint"]["companions"]
