import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import DATA, read_lines

from velodyne_eval.task import contract
from velodyne_eval.task.actions import to_commands
from velodyne_eval.task.profile import REFERENCE, Profile
from velodyne_eval.task.state import StateMaker, situation

POINTS = st.lists(st.tuples(*[st.floats(-12, 12, width=32)] * 2, st.floats(-0.5, 1, width=32)), max_size=60)


@pytest.fixture(params=["own", "all"])
def recordings(request):
    return DATA if request.param == "own" else request.getfixturevalue("material") / "gazebo"


def judge(least_m, distance_m, command=(0.0, 0.0), profile=REFERENCE, gained_m=0.0):
    """Return one step's reward, whether it reached the goal, and whether it collided."""
    bins = np.array([[least_m] + [10.0] * 19])
    step = contract.judge(profile, bins, np.array([distance_m]), np.array([command]), gained_m)
    return step.reward[0], step.goal[0], step.collision[0]


def test_it_reproduces_the_reference_codes_transitions(recordings):
    recorded = read_lines(recordings / "transitions.jsonl")
    assert {line["outcome"] for line in recorded} == {None, "goal", "collision"}

    def column(key):
        return np.array([line[key] for line in recorded])

    reading = contract.Reading(column("state")[:, :20], column("pose"), np.zeros(len(recorded)))
    sent = column("command")
    seen = situation(reading, column("goal"), sent, sent)
    steps = contract.judge(REFERENCE, reading.bins_m, seen.distance_m, sent)
    np.testing.assert_allclose(StateMaker(REFERENCE, 1).frames(seen), column("state"), rtol=0, atol=1e-3)
    np.testing.assert_allclose(steps.reward, column("reward"), rtol=0, atol=1e-3)
    assert steps.goal.tolist() == [line["outcome"] == "goal" for line in recorded]
    assert steps.collision.tolist() == [line["outcome"] == "collision" for line in recorded]


def test_it_reproduces_the_reference_codes_bins(recordings):
    rosbag = pytest.importorskip("rosbag", reason="reading a bag needs ROS")
    messages = pytest.importorskip("velodyne_eval.ros.transport.messages", reason="reading a cloud needs ROS")
    with rosbag.Bag(str(recordings / "clouds.bag")) as bag:
        bins = [messages.read_bins(REFERENCE, cloud) for _, cloud, _ in bag.read_messages()]
    expected = [line["bins"] for line in read_lines(recordings / "clouds_bins.jsonl")]
    assert np.array(bins) == pytest.approx(np.array(expected), abs=1e-5)


def test_thresholds_are_strict_and_the_goal_wins():
    assert judge(0.35, 0.3) == (pytest.approx(-0.325), False, False)
    assert judge(0.3499, 0.3) == (-100, False, True)
    assert judge(0.3499, 0.2999) == (100, True, False)


def test_a_profile_changes_the_rewards_scales_and_ranges():
    profile = Profile(progress_reward=10, step_reward=-1, angular_reward=0, bin_scale=0.1, distance_scale=0.5)
    assert judge(0.5, 2, (0.4, 1), profile, gained_m=0.05)[0] == pytest.approx(0.2 - 0.25 + 0.5 - 1)
    reading = contract.Reading(np.full((1, 20), 5.0), np.zeros((1, 3)), np.zeros(1))
    seen = situation(reading, np.array([[0.0, 4.0]]), np.zeros((1, 2)), np.zeros((1, 2)))
    states = StateMaker(profile, 1).frames(seen)
    assert (states[0, 0], states[0, 20], seen.distance_m[0]) == (0.5, 2, 4)
    faster = Profile(linear_range_m_s=(-0.5, 1.5), angular_range_rad_s=(-2, 2))
    assert to_commands(faster, np.array([[-1, 0.5], [1, -1]])).tolist() == [[-0.5, 1], [1.5, -2]]


def test_an_outcome_is_written_as_its_value():
    outcome = contract.Outcome.TIME_LIMIT
    assert (str(outcome), f"{outcome}", f"{outcome:>12}") == ("time_limit", "time_limit", "  time_limit")
    assert json.dumps(outcome) == '"time_limit"'


def test_bin_edges():
    edge = math.pi / 2 + 0.03
    azimuths = np.array([-edge - 1e-9, -edge + 1e-9, -1e-9, 0, edge - 1e-9, edge + 1e-9])
    assert contract.bin_of(REFERENCE, azimuths).tolist() == [-1, 0, 9, 10, 19, -1]
    assert contract.reduce_points(REFERENCE, np.array([[1, 0, -0.2], [3, 0, 4], [30, 1, 0]]))[10] == 5


@given(POINTS, st.randoms(use_true_random=False))
def test_bins_are_the_least_distance_in_any_order_and_despite_nan(points, random):
    expected = [10.0] * 20
    for x, y, z in points:
        azimuth = math.atan2(y, x)
        if z > -0.2 and (x or y) and abs(azimuth) < math.pi / 2 + 0.03:
            index = int(contract.bin_of(REFERENCE, np.array([azimuth]))[0])
            assert abs(azimuth - (index - 9.5) * math.pi / 20) <= math.pi / 40 + (0.03 if index in (0, 19) else 1e-9)
            expected[index] = min(expected[index], math.sqrt(x * x + y * y + z * z))
    mixed = [*points, (math.nan, 1, 0), (1, math.inf, 0), (0, 0, 1)]
    random.shuffle(mixed)
    assert contract.reduce_points(REFERENCE, np.array(mixed)) == pytest.approx(expected)


STATE = [5.0] * 19 + [0.5, 2.0, -0.1, 0.6, -0.2]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["validate-state", *STATE], {"valid": True, "length": 24}),
        (["validate-action", "-1,-1e-1"], {"command": [0, -0.1]}),
        (["validate-action", "--command", "--action", "[0.5, 1]"], {"command": [0.5, 1]}),
        (["reduce-points", "[[2, 0, 0], [0, -1, 0]]"], {"bins": [1] + [10] * 9 + [2] + [10] * 9}),
        (["evaluate", json.dumps(STATE)], {"reward": pytest.approx(-0.05), "outcome": None}),
        (["evaluate", 0.2, *STATE[1:]], {"reward": -100, "outcome": "collision", "done": True}),
    ],
)
def test_the_command_accepts(cli, words, expected):
    answer = json.loads(cli("contract", *words, "--json").out)
    assert {key: answer[key] for key in expected} == expected


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["validate-state", *STATE[1:]], "(23,)"),
        (["validate-state", 1, *STATE], "(25,)"),
        (["validate-state", *STATE[:3], "nan", *STATE[4:]], "state value 3 is nan, expected a finite"),
        (["validate-action", 1.01, 0], "[-1, 1]"),
        (["validate-action", "--command", -0.5, 0], "command"),
        (["reduce-points", "1,0,inf"], "not finite"),
        (["reduce-points", "0,0,1"], "no horizontal range"),
        (["reduce-points", "[[1,2],[3,4],[5,6]]"], "x, y and z"),
        (["evaluate", "missing.json"], "missing.json"),
    ],
)
def test_the_command_refuses(cli, words, cause):
    result = cli("contract", *words)
    assert result.code == 2
    assert cause in result.err
