"""Each episode's metrics and failure label, against cases worked out by hand."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
from made_runs import Scripted, forwards

from velodyne_eval.rollout.episode import make_episodes
from velodyne_eval.rollout.failures import blame
from velodyne_eval.rollout.job import Job
from velodyne_eval.rollout.trace import PlayedEpisode
from velodyne_eval.task.contract import Outcome, Scenario
from velodyne_eval.task.profile import Profile
from velodyne_eval.task.scenario_file import ScenarioSource, parse_scenario
from velodyne_eval.task.task import Task
from velodyne_eval.world.geometry import Box, Cylinder, World

RADIUS_M, GOAL_M = 0.191, 0.3
WALL = Box("wall", (3.0, 0.0, 0.5), (0.2, 4.0, 1.0))  # Its faces are at x = 2.9 and 3.1, and its ends at y = +-2.
CRATE = Box("crate", (0.0, 20.0, 0.15), (0.5, 0.4, 0.3))


NAMES = {"hit_wall": "wall", "hit_box": "crate", "hit_unmapped": None}


def arena(*shapes, crate_yaw=0.0, **profile):
    world = World("arena", (*shapes, replace(CRATE, yaw=crate_yaw)), {"crate": (0.0, 20.0, 0.15, crate_yaw)})
    return Task(Profile(box_models=("crate",), **profile), world)


def play(task, rule, start=(0, 0, 0), goal=(-9, 9), boxes=(), max_steps=500):
    scenario = parse_scenario({"start": start, "goal": goal, "boxes": boxes}, task)
    return json.loads(Job(task, ScenarioSource(0, (scenario,)), Scripted(rule), max_steps).play(range(1))[0].line)


def stored(task, rows, outcome, scenario):
    episode = PlayedEpisode(0, scenario, outcome, 0.0, np.array(rows, np.float32))
    return json.loads(make_episodes(task, [episode])[0].line)


def around_corner(along_m, aside_m):
    """A tangent and an arc: from a point to abreast of a corner that is so far along and so far aside."""
    distance_m = math.hypot(along_m, aside_m)
    turn_rad = math.atan2(aside_m, along_m) + math.asin(RADIUS_M / distance_m)
    return math.sqrt(distance_m**2 - RADIUS_M**2) + RADIUS_M * turn_rad


def around_pillar(distance_m, radius_m):
    reach_m = radius_m + RADIUS_M
    return 2 * (math.sqrt(distance_m**2 - reach_m**2) + reach_m * math.asin(reach_m / distance_m))


def wall_with_gap(gap_m):
    length_m = 2 - gap_m / 2
    return [Box("wall", (3.0, side * (2 - length_m / 2), 0.5), (0.2, length_m, 1.0)) for side in (-1, 1)]


@pytest.mark.parametrize(
    ("shapes", "goal", "boxes", "expected_m"),
    [
        ([WALL], (-3, 4), [], 5.0),
        ([WALL], (6, 0), [], 2 * around_corner(2.9, 2.0) + 0.2),
        (wall_with_gap(0.40), (6, 0), [], 6.0),
        (wall_with_gap(0.36), (6, 0), [], 2 * around_corner(2.9, 2.0) + 0.2),
        ([WALL], (-4, 0), [(-2, 0)], 2 * around_corner(1.75, 0.2) + 0.5),
        ([Cylinder("pillar", (3.0, 0.0, 0.5), 1.0, 1.0)], (6, 0), [], around_pillar(3.0, 1.0)),
    ],
    ids=["open floor", "round a wall", "a gap that fits", "a gap that does not", "round a box", "round a pillar"],
)
def test_the_shortest_path_and_spl_match_geometry(shapes, goal, boxes, expected_m):
    task = arena(*shapes)
    scenario = parse_scenario({"start": (0, 0, 0), "goal": goal, "boxes": boxes}, task)
    detour = [[0, 0, 0, 0, 0, 0, 5], [1, 0, 6, 0, 0, 0, 5], [2, 8, 12, 0, 0, 0, 5]]  # 6 m, then 10 m.
    line = stored(task, detour, Outcome.GOAL, scenario)
    assert line["shortest_path_m"] == pytest.approx(expected_m - GOAL_M, rel=0.002)
    assert line["spl"] == pytest.approx((expected_m - GOAL_M) / 16, rel=0.002)


def test_metrics_of_a_trace_written_by_hand():
    rows = [[0, 0, 0, 0, 0, 0, 0.1], [0.1, 3, 4, 0, 1.0, 0.5, 0.5], [0.2, 3, 5, 0, 0.5, -0.5, 2.0]]
    scenario = Scenario((0, 0, 0), (6, 8), (), shortest_path_m=4.5)
    line = stored(arena(WALL), rows, Outcome.GOAL, scenario)
    expected = {"goal_distance_m": 10, "time_to_goal_s": 0.2, "path_length_m": 6, "spl": 0.75, "min_clearance_m": 0.5}
    expected.update(near_obstacle_share=0.5, linear_change_m_s=0.75, angular_change_rad_s=0.75, failure=None)
    assert {key: line[key] for key in expected} == expected
    failed = stored(arena(WALL), rows, Outcome.TIME_LIMIT, scenario)
    assert (failed["spl"], failed["time_to_goal_s"]) == (0, None)
    assert not {"spl", "failure"} & stored(arena(WALL), rows, Outcome.INVALID, scenario).keys()


@pytest.mark.parametrize("goal", [(2.0, 0), (0, 0)])
def test_a_straight_drive_or_a_goal_at_the_start_has_full_spl(goal):
    assert play(arena(WALL), forwards, goal=goal)["spl"] == pytest.approx(1, abs=0.06)


def flip_turn(state):
    return -1.0, -1.0 if state[-1] > 0 else 1.0


def sweep(state):
    """Turns until the goal is well to one side, then back."""
    return -1.0, np.sign(state[-3]) if abs(state[-3]) > 0.5 else np.sign(state[-1]) or 1.0


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (lambda _: (0.0, 1.0), "circling"),
        (lambda _: (-1.0, -0.3), "circling"),
        (flip_turn, "dithering"),
        (lambda state: (-0.9, flip_turn(state)[1]), "dithering"),
        (sweep, "dithering"),
        (lambda _: (-1.0, 0.0), "standing_still"),
        (lambda _: (-0.92, 0.0), "still_driving"),
        (forwards, "hit_wall"),
    ],
    ids=["circles", "spins slowly", "flips its turn", "flips and creeps", "sweeps", "stands", "creeps", "drives on"],
)
def test_scripted_policies_get_their_labels(rule, expected):
    assert play(arena(WALL), rule)["failure"] == expected


@pytest.mark.parametrize("rule", [forwards, lambda state: (1.0, 0.2 * flip_turn(state)[1])], ids=["steady", "wiggling"])
def test_pushing_at_a_kerb_below_the_lidar_is_being_stuck(rule):
    kerb = Box("kerb", (1.0, 0.0, 0.03), (0.2, 4.0, 0.06))
    line = play(arena(kerb), rule)
    assert (line["outcome"], line["failure"]) == ("time_limit", "stuck")


def test_an_episode_too_short_to_judge_is_still_driving():
    assert play(arena(WALL), lambda _: (-1.0, 0.0), max_steps=5)["failure"] == "still_driving"


def test_a_box_in_the_way_takes_the_blame():
    assert play(arena(WALL), forwards, boxes=[(1.5, 0.1)])["failure"] == "hit_box"


@pytest.mark.parametrize(
    ("pose", "boxes", "crate_yaw", "expected"),
    [
        ((2.45, 0, 0), [(2.1, 0.0)], 0, "hit_wall"),  # The box is nearer, but behind the lidar.
        ((2.45, 0, math.pi / 2), [], 0, "hit_wall"),  # Alongside, at the edge of the view.
        ((2.45, 0, math.pi), [(1.75, 0.0)], 0, "hit_box"),
        ((0, 19.05, math.pi / 2), [], math.pi / 2, "hit_box"),  # Where the world declares it: in reach as it is turned.
        ((0, 19.05, math.pi / 2), [], 0, "hit_unmapped"),
        ((-5, -5, 0), [], 0, "hit_unmapped"),
    ],
)
def test_only_what_the_lidar_could_see_takes_the_blame(pose, boxes, crate_yaw, expected):
    trace = np.array([[0, *pose, 0, 0, 0.34]] * 2, np.float32)
    episode = PlayedEpisode(0, Scenario(pose, (0, 0), tuple(boxes)), Outcome.COLLISION, 0.0, trace)
    assert blame(arena(WALL, crate_yaw=crate_yaw), episode) == (expected, NAMES[expected], None)
