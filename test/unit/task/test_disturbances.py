"""A disturbance reaches either the policy or the robot, and never the score's own reading."""

import json
import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from made_runs import FAR_BOXES, make_run
from support import read_run

from velodyne_eval.api.env import NavigationEnv
from velodyne_eval.task.profile import Profile

PARKED = (-1.0, 0.0)
SCENARIO = {"start": [0.0, -2.0, 1.57], "goal": [4.0, 4.0], "boxes": FAR_BOXES}


class Drive(NamedTuple):
    states: np.ndarray
    rewards: np.ndarray
    poses: np.ndarray


def drive(steps, action=(0.0, 0.3), **keys):
    """Repeat one action under a profile of these keys. States and poses begin with those of the reset."""
    env = NavigationEnv(profile=Profile(**keys), seed=0)
    first_state, _ = env.reset(options={"scenario": SCENARIO})
    states = [first_state]
    rewards = []
    poses = [SCENARIO["start"]]
    for _ in range(steps):
        state, reward, _, _, info = env.step(action)
        states.append(state)
        rewards.append(reward)
        poses.append(info["pose"])
    return Drive(np.array(states), np.array(rewards), np.array(poses))


@pytest.fixture(scope="module")
def clean():
    return drive(20)


def told_states(clean, **keys):
    """Return the disturbed states, having checked that they can be repeated and that nothing else changed."""
    disturbed = drive(20, **keys)
    assert np.array_equal(disturbed.rewards, clean.rewards)
    assert np.array_equal(disturbed.poses, clean.poses)
    assert np.array_equal(disturbed.states, drive(20, **keys).states)
    return disturbed.states


def test_noise_reaches_only_the_policys_bins(clean):
    errors = told_states(clean, disturb_noise_m=0.1) - clean.states
    assert errors[:, :20].std() == pytest.approx(0.1, rel=0.1)
    assert not errors[:, 20:].any()


def test_dropout_empties_only_the_policys_bins(clean):
    states = told_states(clean, disturb_dropout=0.3)
    dropped = states != clean.states
    assert (states[dropped] == 10).all()
    assert (states[:, :20] == 10).mean() == pytest.approx(0.3, abs=0.06)


def test_drift_reaches_only_the_policys_goal_and_begins_at_zero(clean):
    errors = told_states(clean, disturb_drift=0.2) - clean.states
    assert np.diff(errors[:, 20]).std() == pytest.approx(0.2 * math.sqrt(0.1), rel=0.4)
    assert not errors[0].any()
    assert not errors[:, :20].any()


def test_a_delay_reaches_only_the_robot(clean):
    late = drive(20, disturb_delay_steps=3)
    assert late.poses[3:] == pytest.approx(clean.poses[:-3])
    assert np.array_equal(late.states[:, -2:], clean.states[:, -2:])


def test_slip_reaches_only_a_robot_that_moves(clean):
    slipping = drive(20, disturb_slip=0.2)
    assert 0.01 < np.abs(slipping.poses - clean.poses).max() < 1
    assert np.array_equal(slipping.states[:, -2:], clean.states[:, -2:])
    assert np.array_equal(drive(5, PARKED, disturb_slip=0.5).poses, drive(5, PARKED).poses)


def test_a_parked_robots_episodes_are_the_same_with_noise(tmp_path):
    def play(name, profile):
        (tmp_path / "p.yaml").write_text(profile)
        make_run(tmp_path / name, lambda _: PARKED, profile=tmp_path / "p.yaml", episodes=10, max_steps=60)
        _, episodes = read_run(tmp_path / name)
        return episodes

    noisy = play("noisy", "movers: 8\ndisturb_noise_m: 0.5")
    assert noisy == play("quiet", "movers: 8")
    assert [episode["outcome"] for episode in noisy] == ["time_limit"] * 10


@pytest.mark.slow
def test_a_public_actor_keeps_its_goals_when_the_noise_is_its_alone(cli, material):
    Path("p.yaml").write_text("disturb_noise_m: 0.1")
    actor = material / "checkpoints" / "legacy_format"
    done = cli("run", "--profile=p.yaml", "--model-dir", actor, "--episodes=1000", "--no-report", "--json")
    result = json.loads(done.out)
    assert result["summary"]["success_rate"] == pytest.approx(0.92, abs=0.025)
    assert result["notices"] == []
