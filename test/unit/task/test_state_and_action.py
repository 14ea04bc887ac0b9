"""Each key of the state and of the action gives the commands that plain code, written here, gives."""

import json
import math
import statistics
from pathlib import Path

import numpy as np
import pytest
import torch
from made_runs import write_scenarios
from sdf_text import room, save_world, walls
from support import read_run, save

from velodyne_eval.api.env import NavigationEnv
from velodyne_eval.api.evaluation import load_actor
from velodyne_eval.errors import InputError, PolicyFailed
from velodyne_eval.policy.actor import TorchActor
from velodyne_eval.policy.builtin import make_builtin_policy
from velodyne_eval.policy.loader import admit
from velodyne_eval.policy.user_code import Predictor
from velodyne_eval.rollout.job import Job
from velodyne_eval.rollout.trace import ANGULAR, LEAST_BIN, LINEAR, YAW, X
from velodyne_eval.sim.lidar import Lidar
from velodyne_eval.task.actions import to_commands
from velodyne_eval.task.contract import ONLY_SLOT, Outcome, Scenario
from velodyne_eval.task.local_goals import LocalGoals
from velodyne_eval.task.medians import cloud_medians
from velodyne_eval.task.profile import Profile, load_profile
from velodyne_eval.task.scenario_file import ScenarioSource
from velodyne_eval.task.task import Task

STEPS = 6
# With no noise, the scan follows from a trace. With no ramp, and a step of 0.3 s, so do the speeds.
COMMON = {
    "bins": 4,
    "lidar_beams": 30,
    "lidar_noise_m": 0,
    "max_range_m": 4,
    "wheel_acceleration_m_s2": 0,
    "actor_layers": ["a", "b"],
    "hidden_widths": [8],
}
SCENARIOS = (  # The second is over at once, so that the others change their rows. No wall hides a goal.
    Scenario((-1.0, -1.5, 0.4), (2.0, -2.0)),
    Scenario((1.0, -2.0, 0.0), (1.1, -2.0)),
    Scenario((1.5, -1.0, 3.1), (-2.0, -1.7)),
)
TABLE = [[0.2, 0.0], [0.1, 1.5], [0.1, -1.5], [1.4, 0.3], [-0.1, 0.1]]
TRANSFORMED = [
    {"part": "bearing", "scale": 0.159, "offset": 0.5},
    {"part": "mirrored_bins", "reciprocal": True, "scale": 0.7, "clip": [0.4, 0.8]},
    {"part": "distance", "offset": -1, "clip": [None, 2.2]},
    {"part": "last_command", "scale": [2, -1], "offset": [-1, 0.25]},
]
CASES = {
    "transforms": {"state": TRANSFORMED, "bin_scale": 0.5, "bearing_scale": 2},
    "speeds": {"state": ["linear_speed", "bins", "angular_speed"], "step_s": 0.3},
    "speeds, usual steering": {"state": ["angular_speed", "linear_speed", "yaw"], "steering_sign": 1, "step_s": 0.3},
    "pose": {"state": ["position", "yaw", "goal_position"]},
    "local goal": {"state": ["local_goal", "bins"], "local_goal_m": 0.7},
    "history": {"history": 3, "state": TRANSFORMED},
    "history of the first": {"history": 3, "history_fill": "first"},
    "medians of a scan": {"bin_reduction": "median", "scan_type": "LaserScan"},
    "medians of a cloud": {"bin_reduction": "median"},
    "medians of a cloud's upper rings": {"bin_reduction": "median", "min_height_m": 0.3},
    "medians all round": {"bin_reduction": "median", "field_of_view_rad": 2 * math.pi, "first_bin_rad": 0},
    "sigmoid": {"output": "sigmoid", "state": ["bins", "last_action"]},
    "sigmoid and tanh": {"output": ["sigmoid", "tanh"], "angular_range_rad_s": [-2, 1]},
    "linear": {"output": "linear"},
    "command": {"action": "command", "output": "linear", "angular_range_rad_s": [-1.5, 0.4]},
    "command after tanh": {"action": "command", "state": ["bearing", "bins", "last_action"]},
    "wheels": {"action": "wheels", "wheel_range_m_s": [-0.5, 1.5], "track_m": 0.23},
    "wheels after a sigmoid": {"action": "wheels", "output": "sigmoid", "wheel_range_m_s": [0.05, 0.5]},
    "discrete": {
        "action": "discrete",
        "action_table": TABLE,
        "state": ["yaw", "last_action", "last_command", "position"],
    },
    "constant speed": {"linear_range_m_s": [0.15, 0.15]},
}
EXOTIC = {
    "state": [*TRANSFORMED, "linear_speed", "yaw", "local_goal"],
    "history": 2,
    "bin_reduction": "median",
    "action": "discrete",
    "action_table": [[0.5, 0], [0.2, 1], [0.2, -1]],
}


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """A room of 6 by 6 m, whose northern half is split by a wall from (0, 0.5) to the north."""
    return save_world(tmp_path_factory.mktemp("world"), room("room", 3), walls("screen", (0, 0.5), (0, 3)))


@pytest.fixture(scope="module")
def room_task(world):
    return Task.load(world)


def save_network(profile, path):
    rng = np.random.default_rng(3)
    outputs = len(profile.action_table) or 2
    shapes = {"a.weight": (8, profile.state_size), "a.bias": (8,), "b.weight": (outputs, 8), "b.bias": (outputs,)}
    weights = {key: rng.normal(0, shape[-1] ** -0.5, shape).astype(np.float32) for key, shape in shapes.items()}
    save({key: torch.tensor(value) for key, value in weights.items()}, path)
    return weights


def plain_bins(profile, lidar, pose):
    scan = lidar.scan(pose, np.zeros((0, 3)), 0)
    beams = [[] for _ in range(profile.bins)]
    first = -profile.field_of_view_rad / 2 if profile.first_bin_rad is None else profile.first_bin_rad
    for azimuth, ranges in zip(lidar.azimuths_rad, scan.T):
        counted = [r for r, up in zip(ranges, lidar.elevations_rad) if min(r, 1e6) * np.sin(up) > profile.min_height_m]
        place = int((azimuth - first) % math.tau / profile.field_of_view_rad * profile.bins)
        beams[place].append(min([*counted, profile.max_range_m]))
    return np.array([(statistics.median if profile.bin_reduction == "median" else min)(each) for each in beams])


def plain_frame(keys, profile, bins, pose, goal, command, action):
    x, y, yaw = pose
    distance = math.hypot(goal[0] - x, goal[1] - y)
    bearing = math.remainder(math.atan2(goal[1] - y, goal[0] - x) - yaw, math.tau)
    parts = {
        "bins": bins * profile.bin_scale,
        "mirrored_bins": bins[::-1] * profile.bin_scale,
        "distance": [distance],
        "bearing": [bearing * profile.bearing_scale],
        "last_command": command,
        "last_action": action,
        "linear_speed": [command[0]],
        "angular_speed": [command[1] * profile.steering_sign],
        "position": [x, y],
        "yaw": [math.remainder(yaw, math.tau)],
        "goal_position": goal,
        "local_goal": [min(distance, profile.local_goal_m), bearing],
    }
    frame = []
    for entry in keys.get("state", ["bins", "distance", "bearing", "last_command"]):
        steps = entry if isinstance(entry, dict) else {"part": entry}
        values = np.array(parts[steps["part"]], float)
        if steps.get("reciprocal"):
            values = 1 / values
        values = values * steps.get("scale", 1) + steps.get("offset", 0)
        frame.extend(np.clip(values, *steps["clip"]) if "clip" in steps else values)
    return frame


def plain_action_and_command(profile, sums):
    if profile.action == "discrete":
        return [sums.argmax()], TABLE[sums.argmax()]
    names = [profile.output] * 2 if isinstance(profile.output, str) else profile.output
    functions = {"tanh": math.tanh, "sigmoid": lambda value: 1 / (1 + math.exp(-value)), "linear": float}
    action = [functions[name](value) for name, value in zip(names, sums)]
    ranges = profile.linear_range_m_s, profile.angular_range_rad_s
    if profile.action == "command":
        return action, [np.clip(value, *ends) for value, ends in zip(action, ranges)]
    spans = [(0, 1) if name == "sigmoid" else (-1, 1) for name in names]
    if profile.action == "normalised":
        return action, list(map(np.interp, action, spans, ranges))
    left, right = (np.interp(value, span, profile.wheel_range_m_s) for value, span in zip(action, spans))
    return action, [(left + right) / 2, (right - left) / profile.track_m]


def trace_of(episode):
    return np.frombuffer(episode.trace, np.float32).reshape(-1, LEAST_BIN + 1)


def plain_commands(keys, task, weights, episode):
    """The command for each pose of an episode but its last."""
    profile = task.profile
    action = [0] if profile.action == "discrete" else [0, 0]
    command = [0, 0]
    frames = []
    for pose in trace_of(episode)[:-1, X : YAW + 1].astype(float):
        bins = plain_bins(profile, Lidar.of(task), pose)
        frame = plain_frame(keys, profile, bins, pose, episode.scenario.goal, command, action)
        frames = frames or [frame if profile.history_fill == "first" else [0] * len(frame)] * profile.history
        frames = [*frames[1:], frame]
        hidden = np.maximum(weights["a.weight"] @ np.concatenate(frames) + weights["a.bias"], 0)
        action, command = plain_action_and_command(profile, weights["b.weight"] @ hidden + weights["b.bias"])
        yield command


def play(task, policy):
    return Job(task, ScenarioSource(0, SCENARIOS), policy, STEPS).play(range(len(SCENARIOS)))


def commands_of(episodes):
    return np.vstack([trace_of(episode)[1:, [LINEAR, ANGULAR]] for episode in episodes])


@pytest.mark.parametrize("keys", CASES.values(), ids=CASES)
def test_a_profile_gives_the_commands_of_plain_code(room_task, tmp_path, keys):
    task = room_task.driven_as(**COMMON, **keys)
    weights = save_network(task.profile, tmp_path / "a.pth")
    in_torch = TorchActor(admit(tmp_path / "a.pth", task.profile).require_network())
    one_at_a_time = Predictor.of(in_torch, task.profile).with_rows(1)
    for policy in (load_actor(tmp_path / "a.pth", task.profile), in_torch, one_at_a_time):
        episodes = play(task, policy)
        expected = [command for episode in episodes for command in plain_commands(keys, task, weights, episode)]
        assert len(expected) > STEPS and len(np.unique(expected, axis=0)) > 1
        assert commands_of(episodes) == pytest.approx(np.array(expected), abs=2e-3)


@pytest.mark.parametrize("keys", [{}, {"min_height_m": 0.3}, {"field_of_view_rad": math.tau, "first_bin_rad": 0}])
def test_a_cloud_without_its_misses_gives_the_same_medians(room_task, keys):
    task = room_task.driven_as(**COMMON, **keys, bin_reduction="median")
    lidar = Lidar(task)
    pose = np.array(SCENARIOS[0].start)
    scan = lidar.scan(pose, np.zeros((0, 3)), 0)
    rings, beams = np.nonzero(scan < task.profile.max_range_m)
    up = lidar.elevations_rad[rings]
    around = lidar.azimuths_rad[beams]
    rays = np.column_stack([np.cos(up) * np.cos(around), np.cos(up) * np.sin(around), np.sin(up)])
    medians = cloud_medians(task.profile, rays * scan[rings, beams, None])
    assert medians == pytest.approx(plain_bins(task.profile, lidar, pose), abs=1e-4)


def test_the_local_goal_leads_round_a_wall_and_ends_at_the_goal(room_task):
    goals = LocalGoals(room_task, 1)
    goals.reset(ONLY_SLOT, [Scenario((-1.0, 2.0, 0.0), (1.0, 2.0))])
    path = [np.array([[-1.0, 2.0]])]
    for _ in range(5):
        path.append(goals.find(ONLY_SLOT, path[-1]))
    points = np.vstack(path)
    assert np.linalg.norm(points[1] - points[0]) == pytest.approx(1) and points[1, 0] < 0 and points[1, 1] < 1.2
    assert points[2, 1] < 0.45 and points[-1].tolist() == [1, 2]


@pytest.mark.parametrize("keys", [*CASES.values(), EXOTIC], ids=[*CASES, "all"])
def test_the_spaces_of_gymnasium_hold_the_states_and_the_actions(world, keys):
    profile = Profile(**COMMON, **keys)
    env = NavigationEnv(world=world, profile=profile)
    env.action_space.seed(0)
    states = [env.reset(options={"scenario": {"start": [-1, -1.5, 3.1], "goal": [2, -2]}})[0]]
    states += [env.step(env.action_space.sample())[0] for _ in range(3)]
    assert all(state in env.observation_space for state in states)
    assert getattr(env.action_space, "n", 0) == len(profile.action_table)


@pytest.mark.parametrize("action", [3, -1, 0.5, [0, 1]])
def test_a_discrete_environment_refuses_what_is_no_row(world, action):
    env = NavigationEnv(world=world, profile=Profile(**COMMON, **EXOTIC))
    env.reset(seed=0)
    with pytest.raises(InputError, match="from 0 to 2"):
        env.step(action)


@pytest.mark.parametrize("name", ["untrained", "random"])
@pytest.mark.parametrize("case", ["sigmoid", "linear", "command", "wheels", "discrete"])
def test_the_baselines_give_valid_actions_of_every_kind(room_task, name, case):
    task = room_task.driven_as(**COMMON, **CASES[case])
    assert Outcome.INVALID not in [each.outcome for each in play(task, make_builtin_policy(name, task.profile, 0))]


@pytest.mark.slow
def test_the_planners_stand_beside_such_a_policy_in_a_study(cli, world, no_hints):
    keys = {**EXOTIC, "actor_layers": ["a", "b"], "hidden_widths": [8]}
    save_network(Profile(**keys), "a.pth")
    write_scenarios(Path("s.json"), {"start": [-1, -1.5, 0.4], "goal": [1, -2]})
    methods = {"Net": {"load_paths": ["a.pth"]}, "DWA": {"policy": "dwa"}, "Reactive": {"policy": "reactive"}}
    worlds = [{"world": str(world), "scenarios": "s.json"}]
    Path("study.yaml").write_text(json.dumps({"profile": keys, "methods": methods, "worlds": worlds, "max_steps": 80}))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("velodyne_eval.jobs.study.export", lambda *_, **__: [])
        patch.setattr("velodyne_eval.execution.finish._write_page", lambda *_, **__: None)
        result = cli("study", "study.yaml", "--output=out", "--workers=1")
    assert result.code == 0, result.err
    runs = {folder.name.split("-")[0]: read_run(folder) for folder in Path("out/runs").iterdir()}
    assert [runs[name][1][0]["outcome"] for name in ("DWA", "Reactive")] == ["goal", "goal"]
    told = {name for name, (header, _) in runs.items() if any("given a path" in each for each in header["notices"])}
    assert told == {"Net"}


class TakesTheRest:
    def predict(self, observation, **rest):
        assert sorted(rest) == ["deterministic", "episode_start", "state"]
        return np.tile([0.0, 0.5], (len(observation), 1)), None


class HasItsOwnNames:
    def predict(self, obs, hidden, starts, greedy):
        assert hidden is None and len(starts) == len(obs) and greedy is True
        return np.tile([0.0, 0.5], (len(obs), 1)), None


class HasAnotherOrder:
    def predict(self, obs, deterministic=False, state=None, episode_start=None):
        return HasItsOwnNames().predict(obs, state, episode_start, deterministic)


class Answers:
    def __init__(self, answer):
        self.answer = answer

    def predict(self, observation, *_):
        return np.array([self.answer] * len(observation)), None


@pytest.mark.parametrize("model", [TakesTheRest(), HasItsOwnNames(), HasAnotherOrder()])
def test_own_code_is_called_as_its_signature_asks(room_task, model):
    commands = commands_of(play(room_task, Predictor.of(model, room_task.profile)))
    assert np.unique(commands, axis=0).tolist() == [[0.5, 0.5]]


def test_own_code_chooses_a_row_by_its_number_or_by_scores(room_task):
    task = room_task.driven_as(**CASES["discrete"])
    for answer in (2, [2], [0.1, -3, 7, 0, 6]):
        commands = commands_of(play(task, Predictor.of(Answers(answer), task.profile)))
        assert np.allclose(commands, TABLE[2])
    for answer in (5, 1.5):
        assert "from 0 to 4" in play(task, Predictor.of(Answers(answer), task.profile))[0].note
    with pytest.raises(PolicyFailed, match="a row's number or 5 scores"):
        Predictor.of(Answers([0, 1]), task.profile).act(np.ones((1, task.profile.state_size), np.float32))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("state: [bins, lineer_speed]", "linear_speed"),
        ("state: [{part: bins, scal: 2}]", "scale"),
        ("state: [{scale: 2}]", "part"),
        ("state: [{part: bins, scale: fast}]", "Expected a number"),
        ("state: [{part: bins, scale: nan}]", "finite"),
        ("state: [{part: bins, clip: [1, 0]}]", "[lowest, highest]"),
        ("state: [{part: position, offset: [1, 2, 3]}]", "position has 2 values, but its offset lists 3"),
        ("state: [bins, {part: bins, scale: 2}]", "only once"),
        ("history: 0", "history"),
        ("history: 64\nbins: 1000", "64,256 values, above the limit of 16,384"),
        ("history_fill: last", "first"),
        ("bin_reduction: mean", "median"),
        ("output: softmax", "tanh, sigmoid or linear"),
        ("output: [tanh, tanh, tanh]", "a list of two"),
        ("action: discrete", "needs an action_table"),
        ("action_table: [[0, 1], [1, 0]]", "only with `action: discrete`"),
        ("action: discrete\naction_table: [[0, 1], [1]]", "action_table"),
        ("wheel_range_m_s: [0, 2]", "only with `action: wheels`"),
        ("linear_range_m_s: [1, 0]", "[lowest, highest]"),
    ],
)
def test_a_bad_profile_gets_a_clear_message(tmp_path, text, said):
    (tmp_path / "p.yaml").write_text(text)
    with pytest.raises(InputError) as refusal:
        load_profile(tmp_path / "p.yaml")
    assert said in str(refusal.value) and "\n" not in str(refusal.value)


def first_command(material, world, name, **keys):
    """For a goal that lies straight ahead."""
    profile = load_profile(material / "cases" / "small_net.yaml").changed(**keys)
    scenario = {"start": [-1, -1.5, 0], "goal": [1, -1.5]}
    state, _ = NavigationEnv(world=world, profile=profile).reset(options={"scenario": scenario})
    return to_commands(profile, load_actor(material / "cases" / name, profile).act(state[None]))[0]


def test_a_speed_that_is_a_sigmoid(material, world):
    speed_m_s, _ = first_command(material, world, "sigmoid_speed.pth", output=["sigmoid", "tanh"])
    assert speed_m_s == pytest.approx(0.731, abs=1e-3)


def test_a_bearing_with_an_offset(material, world):
    state = ["bins", "distance", {"part": "bearing", "scale": 1 / math.tau, "offset": 0.5}, "last_command"]
    assert first_command(material, world, "bearing_offset.pth", state=state)[1] == pytest.approx(0, abs=1e-6)
    assert abs(first_command(material, world, "bearing_offset.pth")[1]) > 0.5
