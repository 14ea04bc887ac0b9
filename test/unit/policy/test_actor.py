import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import random_tensors

from velodyne_eval.errors import InputError
from velodyne_eval.policy.actor import CompiledActor, TorchActor
from velodyne_eval.policy.architecture import actor_shapes
from velodyne_eval.policy.loader import DEMO_PATH, admit
from velodyne_eval.task.profile import Profile


def states(count, size=24, seed=0):
    return np.random.default_rng(seed).uniform(-1, 6, (count, size)).astype(np.float32)


def weights_of(**profile):
    return {key: value.numpy() for key, value in random_tensors(actor_shapes(Profile(**profile))).items()}


@given(st.integers(1, 100), st.integers(1, 300), st.integers(1, 300), st.floats(-1, 1), st.integers(0, 99))
def test_it_matches_torch_for_any_widths_and_sparsity(bins, first, second, lean, seed):
    weights = weights_of(bins=bins, hidden_widths=(first, second))
    weights["layer_1.bias"] += lean
    weights["layer_2.weight"][seed % second, seed % first] = 5  # An outlier coarsens its unit's screen.
    inputs = states(60, bins + 4, seed)
    assert CompiledActor(weights).act(inputs) == pytest.approx(TorchActor(weights).act(inputs), abs=5e-6)


@pytest.mark.parametrize("sign", [1, -1])
def test_the_screen_keeps_units_that_are_barely_active_and_cannot_overflow(sign):
    weights, state = weights_of(), states(1)
    weights["layer_1.weight"][:], weights["layer_1.bias"][:] = 0, np.linspace(0.01, 1, 800)
    weights["layer_2.weight"][:300] = 0.05 * sign  # Every product at full scale.
    weights["layer_2.bias"][:] = 0.002 - weights["layer_2.weight"].astype(float) @ weights["layer_1.bias"]
    weights["layer_3.weight"][:], weights["layer_3.bias"][:] = 0.5, 0
    assert np.arctanh(CompiledActor(weights).act(state)) == pytest.approx(600 * 0.002 * 0.5, abs=9e-4)


def test_trained_actors_match_torch(material):
    for path in (DEMO_PATH, *material.glob("checkpoints/*/TD3_velodyne_actor.pth")):
        weights = admit(path).weights
        assert CompiledActor(weights).act(states(2000)) == pytest.approx(
            TorchActor(weights).act(states(2000)), abs=1e-4
        )


def test_an_action_does_not_depend_on_its_batch():
    actor, inputs = CompiledActor(admit(DEMO_PATH).weights), states(150)
    together = actor.act(inputs)
    assert np.array_equal(together, np.vstack([actor.act(state[None]) for state in inputs]))
    assert np.array_equal(together[::-1], pickle.loads(pickle.dumps(actor)).act(inputs[::-1]))


def test_an_overflow_is_passed_on():
    weights = weights_of()
    weights["layer_1.weight"][0] = 3e38
    assert np.isnan(CompiledActor(weights).act(np.full((1, 24), 5, np.float32))).all()


def test_torch_runs_in_eval_mode_and_never_changes_device_by_itself(monkeypatch):
    assert not TorchActor(weights_of()).network.training
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(InputError, match="no CUDA device"):
        TorchActor(weights_of(), "cuda")
