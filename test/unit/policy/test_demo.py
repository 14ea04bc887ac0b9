import runpy

import numpy as np
import pytest
from support import ROOT, read_run

from velodyne_eval import load_actor


@pytest.mark.slow
def test_the_demo_reaches_most_goals_that_it_never_saw_and_is_named_as_the_demo(cli, tmp_path):
    result = cli("run", "--episodes=1000", "--no-report", "--output=run")
    header, _ = read_run(tmp_path / "run")
    assert result.code == 0 and "DEMO" in result.out and header["policy"] == "demo"
    assert header["summary"]["goal"] >= 950 and header["summary"]["mean_length"] < 80


@pytest.fixture(scope="module")
def script():
    pytest.importorskip("stable_baselines3", reason="Stable-Baselines3 is not installed")
    script = runpy.run_path(str(ROOT / "examples" / "train_demo.py"))
    script["train"].__globals__["ENVS"] = 32  # One rollout is then one batch, which is enough to move the weights.
    return script


@pytest.mark.slow
def test_training_repeats_itself_and_the_saved_actor_is_the_trained_policy(script, tmp_path):
    import torch

    first = tmp_path / "first" / "demo_actor.pth"
    second = tmp_path / "second" / "demo_actor.pth"
    threads = torch.get_num_threads()
    try:
        model = script["train"](first, steps=1, selection_episodes=4)
        script["train"](second, steps=1, selection_episodes=4)
    finally:
        torch.set_num_threads(threads)
    assert first.read_bytes() == second.read_bytes()
    states = model.env.reset()
    trained = np.tanh(model.predict(states, deterministic=True)[0])
    assert np.abs(trained).max() > 0.001  # Or the next check would pass on zeros.
    assert load_actor(first).act(states) == pytest.approx(trained, abs=1e-6)
