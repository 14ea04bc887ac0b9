"""Multilayer perceptrons of other shapes, and the states that they take."""

import json
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from made_runs import make_run
from support import CASES, random_tensors, read_run, save

from velodyne_eval import load_actor
from velodyne_eval.api.env import NavigationEnv
from velodyne_eval.errors import CheckpointRejected, InputError
from velodyne_eval.policy.actor import CompiledActor, TorchActor
from velodyne_eval.policy.architecture import actor_shapes
from velodyne_eval.policy.loader import DEMO_PATH, admit
from velodyne_eval.policy.network import Network
from velodyne_eval.sim.lidar import Lidar
from velodyne_eval.task.contract import reduce_rays
from velodyne_eval.task.profile import Activation, Profile, load_profile
from velodyne_eval.task.task import Task

ACTIVATIONS = get_args(Activation)


def network_of(widths, activation, bins=20, gain=1):
    profile = Profile(bins=bins, hidden_widths=widths, actor_layers=[str(i) for i in range(len(widths) + 1)])
    tensors = random_tensors(actor_shapes(profile, own_names=True))
    return Network({key: gain * value.numpy() for key, value in tensors.items()}, activation)


@given(st.lists(st.integers(1, 200), max_size=4), st.sampled_from(ACTIVATIONS), st.integers(1, 300), st.integers(1, 5))
def test_any_network_matches_torch_and_ignores_its_batch(widths, activation, bins, gain):
    network = network_of(widths, activation, bins, gain)
    states = np.random.default_rng(bins).uniform(-3, 6, (101, bins + 4)).astype(np.float32)
    actor = CompiledActor(network)
    actions = actor.act(states)
    assert actions == pytest.approx(TorchActor(network).act(states), abs=2e-5)
    assert np.array_equal(actions[94:], np.vstack([actor.act(state[None]) for state in states[94:]]))


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations_saturate_as_torchs_do_and_pass_a_nan_on(activation):
    network = network_of([1], activation, bins=1, gain=0)
    network.weights["layer_1.weight"][0, 0] = 1
    network.weights["layer_2.weight"][:] = [[1], [1e-3]]
    states = np.zeros((2002, 5), np.float32)
    states[:, 0] = [*np.sinh(np.linspace(-8, 8, 2001)), np.nan]
    assert CompiledActor(network).act(states) == pytest.approx(TorchActor(network).act(states), abs=1e-6, nan_ok=True)


@pytest.mark.parametrize(
    "extra", [{}, {"log_std": (2,)}, {"log_std_linear.weight": (2, 7), "log_std_linear.bias": (2,)}]
)
def test_the_lines_that_a_rejection_prints_fit_the_file(cli, extra):
    layers = {"actor_layers": ["net.0", "net.2", "no", "mu: 1"], "hidden_widths": [9, 8, 7]}
    save(random_tensors({**actor_shapes(Profile(**layers)), **extra}), "a.pth")
    refused = cli("check", "--load-path=a.pth", "--load-state-dict")
    assert refused.code == 3
    Path("p.yaml").write_text(refused.err.partition("fit it:\n")[2] + "  activation: Tanh")
    ran = cli("run", "--load-path=a.pth", "--profile=p.yaml", "--episodes=2", "--max-steps=5", "--no-report")
    assert ran.code == 0 and "24 > 9 > 8 > 7 > 2, activation tanh (assumed" in ran.out
    assert ("not used: log_std" in ran.out) == bool(extra)


def test_a_layer_that_the_profile_does_not_name_is_never_skipped(tmp_path):
    profile = Profile(actor_layers=["a", "b"], hidden_widths=[8])
    path = save(random_tensors({**actor_shapes(profile), "norm.weight": (8,), "norm.bias": (8,)}), tmp_path / "a.pth")
    with pytest.raises(CheckpointRejected, match=r"extra keys norm\.weight.*No profile fits"):
        admit(path, profile)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("actor_layers: [a, b]", "hidden_widths needs one entry fewer"),
        ("state: [bins, bins]", "only once"),
        ("state: [bins, goal]", r"no part of a state. Did you mean goal_position\?$"),
        ("activation: gelu", "silu"),
        ("first_bin_rad: 180", "6.29"),
    ],
)
def test_keys_that_make_no_sense_are_refused(tmp_path, text, cause):
    (tmp_path / "p.yaml").write_text(text)
    with pytest.raises(InputError, match=cause):
        load_profile(tmp_path / "p.yaml")


def test_the_state_has_its_parts_in_the_given_order():
    parts = ["last_action", "sin_bearing", "cos_bearing", "mirrored_bins", "distance"]
    usual = NavigationEnv(seed=0)
    other = NavigationEnv(seed=0, profile=Profile(state=parts))
    states = [(usual.reset()[0], other.reset()[0], [0, 0])]
    states.append((usual.step([0.5, -1])[0], other.step([0.5, -1])[0], [0.5, -1]))
    for state, reordered, action in states:
        assert reordered == pytest.approx([*action, np.sin(state[21]), np.cos(state[21]), *state[19::-1], state[20]])
        assert reordered in other.observation_space


@pytest.mark.parametrize(
    ("view", "first", "expected"),
    [(2 * np.pi, 0, [0, 1, 3]), (6.28, -np.pi / 2, [1, 2, 0]), (2 * np.pi, 0.3, [3, 1, 3]), (np.pi, 0, [0, 2, None])],
)
def test_bins_begin_at_first_bin_rad_in_a_scan_and_in_the_simulator(task, view, first, expected):
    profile = Profile(field_of_view_rad=view, first_bin_rad=first, bins=4, lidar_noise_m=0)
    for azimuth, index in zip((0.1, 2.0, -1.0), expected):
        assert np.flatnonzero(reduce_rays(profile, np.array([azimuth]), np.ones(1)) == 1).tolist() == (
            [] if index is None else [index]
        )
    lidar = Lidar(Task(profile, task.world))
    pose = np.array([[1, -0.5, 0.7]])
    boxes = np.full((1, 4, 3), 50.0)

    def bins_of(lidar, pose):
        return lidar.bins(np.zeros(1, int), pose, boxes, np.zeros(1, np.uint64))[0]

    bins_m = bins_of(lidar, pose)
    assert bins_m == pytest.approx(lidar.reduce(lidar.scan(pose[0], boxes[0], 0)), abs=1e-4)
    ahead = Lidar(Task(profile.changed(first_bin_rad=None, lidar_forward_m=0), task.world))
    centred = Lidar(Task(profile.changed(lidar_forward_m=0), task.world))
    turned = pose + np.array([0, 0, first + view / 2])
    assert bins_of(centred, pose) == pytest.approx(bins_of(ahead, turned), abs=0.03)


@pytest.mark.slow
def test_mirrored_bins_and_another_activation_are_hinted_at(tmp_path):
    tensors = {key: torch.tensor(value) for key, value in admit(DEMO_PATH).weights.items()}
    (tmp_path / "tanh.yaml").write_text("activation: tanh")
    hints = make_run(tmp_path / "tanh", profile=tmp_path / "tanh.yaml", episodes=30, max_steps=150)["hints"]
    assert list(hints) == ["other_activation"] and "Nothing was switched" in hints["other_activation"]
    tensors["layer_1.weight"][:, :20] = tensors["layer_1.weight"][:, :20].flip(1)
    hints = make_run(tmp_path / "run", load_path=save(tensors, tmp_path / "a.pth"), episodes=30, max_steps=150)["hints"]
    assert "`state: [mirrored_bins, distance, bearing, last_command]`" in hints["mirrored_bins"]


def test_load_actor_gives_a_torch_module():
    module = load_actor(DEMO_PATH, as_torch=True)
    states = torch.rand(5, 24, generator=torch.manual_seed(0))
    assert isinstance(module, torch.nn.Module) and not module.training
    assert module(states).detach().numpy() == pytest.approx(load_actor(DEMO_PATH).act(states.numpy()), abs=1e-5)


def test_runs_that_sense_differently_are_compared_by_label(cli):
    Path("p.yaml").write_text("bins: 40\nfield_of_view_rad: 4\nstate: [distance, bearing, bins, last_action]")
    common = "run", "--episodes=4", "--max-steps=10", "--no-report"
    wide = cli(*common, "--policy=dwa", "--profile=p.yaml", "--label=Wide <DWA>", "--output=a")
    assert "Policy      Wide <DWA>: the built-in dwa policy" in wide.out
    assert cli(*common, "--policy=reactive", "--output=b").code == 0
    result = json.loads(cli("compare", "a", "b", "--json").out)
    assert list(result["runs"]) == ["Wide <DWA>", "b"]
    assert list(result["pairs"][0]["differences"]) == ["bins", "field_of_view_rad", "state"]
    assert "bins (40 and 20)" in result["notices"][-1] and "collision_rule: contact" in result["notices"][-1]


def test_the_dynamic_window_reaches_nine_goals_in_ten_within_its_window(tmp_path):
    assert make_run(tmp_path / "run", policy="dwa", episodes=60)["summary"]["goal"] >= 54
    rows = np.fromfile(tmp_path / "run" / "trajectories.f32", np.float32).reshape(-1, 7)
    assert np.diff(rows[:, 4]).max() == pytest.approx(1.8 * 0.2)


def test_a_planner_gets_the_state_that_it_needs(cli):
    Path("p.yaml").write_text("state: [bins, distance, cos_bearing, last_action]")
    common = "run", "--policy=dwa", "--episodes=3", "--no-report"
    assert cli(*common, "--profile=p.yaml", "--output=lacking").code == cli(*common, "--output=whole").code == 0
    assert read_run("lacking")[1] == read_run("whole")[1]


@pytest.mark.parametrize(("name", "goals"), [("two_layers", 78), ("turtlebot", 75)])
@pytest.mark.slow
def test_public_policies_of_other_kinds(cli, material, monkeypatch, name, goals):
    (path,) = (material / "checkpoints" / "other_policies" / name).iterdir()
    words = ["run", "--load-path", path, "--episodes=100", "--no-report", "--profile=p.yaml"]
    Path("p.yaml").write_text("actor_layers: [CFC.0, CFC.3]\nhidden_widths: [384]")
    if name == "turtlebot":
        monkeypatch.setenv("GAZEBO_MODEL_PATH", str(material / "worlds" / "models"))
        words += ["--world", material / "worlds" / "turtlebot_room.world"]
        Path("p.yaml").write_text((CASES / "turtlebot.yaml").read_text())
        assert "`first_bin_rad: 0.0`" in cli(*words).out
        Path("p.yaml").write_text((CASES / "turtlebot.yaml").read_text() + "first_bin_rad: 0")
    assert cli(*words, "--output=one").code == cli(*words, "--output=two", "--workers=2").code == 0
    assert read_run("one")[0]["summary"]["goal"] == pytest.approx(goals, abs=3)
    assert read_run("one")[1] == read_run("two")[1]
