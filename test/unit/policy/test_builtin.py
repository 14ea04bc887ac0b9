import pickle
import subprocess
import sys

import numpy as np
import pytest

from velodyne_eval import load_baseline
from velodyne_eval.errors import InputError
from velodyne_eval.policy.builtin import BUILTIN_POLICIES, untrained_weights
from velodyne_eval.rollout.job import Job
from velodyne_eval.task.contract import Scenario
from velodyne_eval.task.profile import REFERENCE, Profile
from velodyne_eval.task.scenario_file import ScenarioSource
from velodyne_eval.task.task import Task
from velodyne_eval.world.geometry import Box, World


def some_states(count, bins=20):
    low = [0.3] * bins + [0, -np.pi, 0, -1]
    high = [4] * bins + [8, np.pi, 1, 1]
    return np.random.default_rng(0).uniform(low, high, (count, bins + 4)).astype(np.float32)


def success_rate(task, name, profile=REFERENCE, made_for=None):
    policy = load_baseline(name, made_for or profile)
    episodes = Job(Task(profile, task.world), ScenarioSource(0), policy, profile.max_steps).play(range(100))
    assert not any(episode.outcome == "invalid" for episode in episodes)
    return np.mean([episode.outcome == "goal" for episode in episodes])


@pytest.mark.parametrize("bins", [20, 7])
@pytest.mark.parametrize("name", BUILTIN_POLICIES)
def test_an_action_depends_on_its_state_alone(name, bins):
    policy = load_baseline(name, Profile(bins=bins), seed=3)
    states = some_states(150, bins)
    actions = policy.act(states)
    assert actions.shape == (150, 2) and actions.dtype == np.float32 and (np.abs(actions) <= 1).all()
    assert actions.std(axis=0).all()
    copy = pickle.loads(pickle.dumps(policy))
    assert np.array_equal([copy.predict(state)[0] for state in states[::-1]], actions[::-1])


@pytest.mark.parametrize("name", ["untrained", "random"])
def test_the_seed_decides_the_policy(name):
    first, again, other = (load_baseline(name, seed=seed).act(some_states(9)) for seed in (1, 1, 2))
    assert np.array_equal(first, again) and (first != other).all()


def test_random_actions_are_uniform_even_for_states_that_barely_differ():
    states = np.ones((4000, 24), np.float32)
    states[:, 5] += np.arange(4000) * 2.0**-23
    counts = np.histogram2d(*load_baseline("random").act(states).T, bins=4, range=[[-1, 1]] * 2)[0]
    assert 190 < counts.min() <= counts.max() < 310


def test_untrained_weights_are_spread_as_torch_spreads_them():
    import torch

    torch.manual_seed(0)
    weights = untrained_weights(REFERENCE, 0)
    for name, layer in ("layer_1", torch.nn.Linear(24, 800)), ("layer_2", torch.nn.Linear(800, 600)):
        for part, theirs in layer.state_dict().items():
            ours = weights[f"{name}.{part}"]
            shares = [0, 0.2, 0.8, 1]
            assert np.quantile(ours, shares) == pytest.approx(np.quantile(theirs.numpy(), shares), rel=0.25)


@pytest.mark.slow
def test_untrained_needs_no_torch():
    code = "import sys, velodyne_eval; velodyne_eval.load_baseline('untrained'); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_an_unknown_name_lists_the_known():
    with pytest.raises(InputError, match="untrained, random, reactive, dwa"):
        load_baseline("astar")


@pytest.mark.parametrize("name", ["untrained", "random"])
def test_chance_seldom_reaches_the_goal(task, name):
    assert success_rate(task, name) < 0.15


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"steering_sign": 1},
        {"bin_scale": 0.1, "distance_scale": 0.05, "bearing_scale": 0.3},
        {"linear_range_m_s": (-0.6, 0.6), "angular_range_rad_s": (-2.0, 1.5)},
        {"bins": 36, "field_of_view_rad": 6.28, "max_range_m": 3.5},
        {"step_s": 0.3},
    ],
    ids=lambda changes: ",".join(changes) or "reference",
)
def test_the_planner_reaches_most_goals_on_any_robot(task, changes):
    assert success_rate(task, "reactive", Profile(**changes)) >= 0.85


def test_the_planner_fails_on_a_robot_that_steers_the_other_way(task):
    assert success_rate(task, "reactive", Profile(steering_sign=1), made_for=REFERENCE) < 0.3


def outcomes_of_dwa(task, scenarios):
    job = Job(task, scenarios, load_baseline("dwa", task.profile), task.profile.max_steps)
    return [episode.outcome.value for episode in job.play(range(len(scenarios.listed) or 20))]


@pytest.mark.parametrize(("rule", "outcome"), [("contact", "goal"), ("sensed", "time_limit")])
def test_dwa_passes_a_corridor_that_only_its_body_fits_if_the_rule_allows_that(rule, outcome):
    long_robot = [[0.4, 0.15], [-0.4, 0.15], [-0.4, -0.15], [0.4, -0.15]]
    laser = {"scan_type": "LaserScan", "lidar_blind_m": 0.1, "bins": 90}
    profile = Profile(footprint=long_robot, collision_rule=rule, max_steps=60, **laser)
    sides = tuple(Box("wall", (2, side * 5.25, 0.5), (1, 10, 1)) for side in (1, -1))  # They are 0.5 m apart.
    scenarios = ScenarioSource(0, (Scenario((0, 0, 0), (4, 0), shortest_path_m=3.7),))
    assert outcomes_of_dwa(Task(profile, World("door", sides, {})), scenarios) == [outcome]


def test_dwa_does_not_creep_into_a_wall_with_a_slow_robot():
    body = {"footprint": [[0.04, 0.09], [-0.1, 0.09], [-0.1, -0.09], [0.04, -0.09]], "collision_distance_m": 0.13}
    laser = {"scan_type": "LaserScan", "lidar_forward_m": 0, "lidar_blind_m": 0.12, "lidar_noise_m": 0.01}
    drive = {"drive": "limited", "linear_range_m_s": (0, 0.22), "angular_range_rad_s": (-2, 2)}
    profile = Profile(**body, **laser, **drive, bins=40, field_of_view_rad=6.283, lidar_beams=40, max_steps=300)
    world = World("wall", (Box("wall", (1, 0, 0.5), (0.15, 4, 1)),), {})
    scenarios = tuple(Scenario((0, y / 50, 0), (3, 0), shortest_path_m=5) for y in range(20))
    assert "collision" not in outcomes_of_dwa(Task(profile, world), ScenarioSource(0, scenarios))


@pytest.mark.parametrize(
    "keys",
    [
        {"lidar_forward_m": -0.15, "collision_rule": "either", "lidar_blind_m": 0.1},
        {"drive": "limited", "linear_acceleration_m_s2": 0.4, "angular_acceleration_rad_s2": 1.5, "drive_lag_s": 0.2},
        {"drive": "limited", "drive_gain": (2, 0.5), "drive_speed_limit": (0.6, 2), "lidar_rate_hz": 5},
    ],
)
def test_dwa_allows_for_the_robot(task, keys):
    outcomes = outcomes_of_dwa(task.driven_as(**keys), ScenarioSource(0))
    assert outcomes.count("goal") >= 16 and outcomes.count("collision") <= 2
