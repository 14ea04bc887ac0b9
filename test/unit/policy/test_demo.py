import runpy

import numpy as np
import pytest
from support import ROOT, read_run

from velodyne_eval import load_actor


def test_the_demo_reaches_most_goals_that_it_never_saw_and_is_named_as_the_demo(cli, tmp_path):
    result = cli("run", "--episodes=1000", "--no-report", "--output=run")
    header, _ = read_run(tmp_path / "run")
    assert result.code == 0 and "DEMO" in result.out and header["policy"] == "demo"
    assert header["summary"]["goal"] >= 950 and header["summary"]["mean_length"] < 80


@pytest.fixture(scope="module")
def script():
    pytest.importorskip("stable_baselines3", reason="Stable-Baselines3 is not installed")
    return runpy.run_path(str(ROOT / "examples" / "train_demo.py"))


def test_training_repeats_itself_and_the_saved_actor_is_the_trained_policy(script, tmp_path):
    import torch

    threads = torch.get_num_threads()
    try:
        first, second = (tmp_path / name / "demo_actor.pth" for name in "ab")
        model, _ = (script["train"](path, steps=1, selection_episodes=4) for path in (first, second))
    finally:
        torch.set_num_threads(threads)
    assert first.read_bytes() == second.read_bytes()
    states = model.env.reset()
    trained = np.tanh(model.predict(states, deterministic=True)[0])
    assert np.abs(trained).max() > 0.001
    assert load_actor(first).act(states) == pytest.approx(trained, abs=1e-6)
