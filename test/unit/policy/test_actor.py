import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import random_tensors

from velodyne_eval import load_actor
from velodyne_eval.errors import InputError
from velodyne_eval.policy.actor import CompiledActor, TorchActor
from velodyne_eval.policy.architecture import actor_shapes
from velodyne_eval.policy.dense import DenseNetwork
from velodyne_eval.policy.loader import DEMO_PATH
from velodyne_eval.policy.network import Network
from velodyne_eval.policy.sparse import SparseNetwork
from velodyne_eval.task.profile import Profile


def states(count, size=24, seed=0):
    return np.random.default_rng(seed).uniform(-1, 6, (count, size)).astype(np.float32)


def weights_of(**profile):
    return {key: value.numpy() for key, value in random_tensors(actor_shapes(Profile(**profile))).items()}


def dense_sums(weights, inputs):
    return DenseNetwork(Network(weights).layers, "relu")(inputs)


def sparse_sums(weights, inputs):
    """`CompiledActor` would choose the dense kernel for a network that is small, or has many active units."""
    return SparseNetwork(Network(weights).layers)(inputs)


@given(st.integers(1, 100), st.integers(1, 300), st.integers(1, 300), st.floats(-1, 1), st.integers(0, 99))
def test_both_kernels_match_torch_for_any_widths_and_sparsity(bins, first, second, lean, seed):
    weights = weights_of(bins=bins, hidden_widths=(first, second))
    weights["layer_1.bias"] += lean
    weights["layer_2.weight"][seed % second, seed % first] = 5  # An outlier coarsens its unit's screen.
    inputs = states(60, bins + 4, seed)
    expected = TorchActor(weights).act(inputs)
    np.testing.assert_allclose(CompiledActor(weights).act(inputs), expected, rtol=0, atol=5e-6)
    np.testing.assert_allclose(np.tanh(sparse_sums(weights, inputs)), expected, rtol=0, atol=5e-6)


@pytest.mark.parametrize("sign", [1, -1])
def test_the_screen_keeps_units_that_are_barely_active_and_cannot_overflow(sign):
    weights = weights_of()
    weights["layer_1.weight"][:] = 0
    weights["layer_1.bias"][:] = np.linspace(0.01, 1, 800)
    weights["layer_2.weight"][:300] = 0.05 * sign  # Every product at full scale.
    weights["layer_2.bias"][:] = 0.002 - weights["layer_2.weight"].astype(float) @ weights["layer_1.bias"]
    weights["layer_3.weight"][:] = 0.5
    weights["layer_3.bias"][:] = 0
    assert sparse_sums(weights, states(1)) == pytest.approx(600 * 0.002 * 0.5, abs=9e-4)


def test_trained_actors_match_torch(material):
    for path in (DEMO_PATH, *material.glob("checkpoints/*/TD3_velodyne_actor.pth")):
        actor = load_actor(path)
        expected = TorchActor(actor.weights).act(states(2000))
        np.testing.assert_allclose(actor.act(states(2000)), expected, rtol=0, atol=1e-4)


def test_an_action_does_not_depend_on_its_batch():
    actor = load_actor(DEMO_PATH)
    inputs = states(150)
    together = actor.act(inputs)
    assert np.array_equal(together, np.vstack([actor.act(state[None]) for state in inputs]))
    assert np.array_equal(together[::-1], pickle.loads(pickle.dumps(actor)).act(inputs[::-1]))


@pytest.mark.parametrize("sums", [dense_sums, sparse_sums])
def test_an_overflow_is_passed_on(sums):
    weights = weights_of()
    weights["layer_1.weight"][0] = 3e38
    assert np.isnan(sums(weights, np.full((1, 24), 5, np.float32))).all()


def test_torch_runs_in_eval_mode_and_never_changes_device_by_itself(monkeypatch):
    assert not TorchActor(weights_of()).network.training
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(InputError, match="no CUDA device"):
        TorchActor(weights_of(), "cuda")
