"""A policy's profile and a robot's together, a time limit in seconds, and the time score."""

import csv
import json
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, read_run

from velodyne_eval.config.merge import merge_settings
from velodyne_eval.errors import InputError
from velodyne_eval.execution.robot_notices import about_robot
from velodyne_eval.execution.world_notices import little_floor
from velodyne_eval.report.episode_table import write_episode_table
from velodyne_eval.store.reader import Run
from velodyne_eval.task.profile import Profile, load_profile
from velodyne_eval.task.task import Task
from velodyne_eval.world.geometry import Grid, World

pytestmark = pytest.mark.usefixtures("no_hints")
STRAIGHT = """
import numpy as np

class Ahead:
    def predict(self, observation, *_):
        return np.tile([1.0, 0.0], (len(observation), 1)), None
"""


def write(**files):
    for name, text in files.items():
        Path(f"{name}.yaml").write_text(text)


def test_the_later_profile_wins_and_the_stored_command_repeats_the_run(cli):
    write(a="step_s: 0.2\nmax_steps: 9\ndrive_lag_s: 0.3", b="max_steps: 4\ndrive: limited")
    assert cli("run", "--profile=a.yaml", "--profile=b.yaml", "--episodes=2", "--no-report", "--output=one").code == 0
    record, episodes = read_run("one")
    assert record["contract"]["overrides"] == {"step_s": 0.2, "max_steps": 4, "drive": "limited", "drive_lag_s": 0.3}
    assert cli(*shlex.split(record["command"])[1:], "--output=two").code == 0
    assert read_run("two")[1] == episodes
    assert cli("run", "--resume", "one").code == 0


def test_a_launch_argument_lists_profiles_unless_that_is_one_files_name(tmp_path):
    for name in ("a.yaml", "b.yaml", "a.yaml,c.yaml"):
        (tmp_path / name).touch()
    both = merge_settings({"profile": "a.yaml, b.yaml"}, cwd=tmp_path)
    assert both.profile == (str(tmp_path / "a.yaml"), str(tmp_path / "b.yaml"))
    assert f"profile:={tmp_path}/a.yaml,{tmp_path}/b.yaml" in both.command(as_launch=True)
    assert merge_settings({"profile": "a.yaml,c.yaml"}, cwd=tmp_path).profile == str(tmp_path / "a.yaml,c.yaml")


@pytest.mark.parametrize(
    ("second", "said"),
    [
        ("bins: 20\ndrive_lag: 1", "b.yaml, line 2: unknown key drive_lag. Did you mean drive_lag_s?"),
        ("drive_lag_s: 1", "a.yaml with b.yaml: drive_lag_s is used only with `drive: limited`"),
        ("footprint: [[1, 1], [-1, -1], [1, -1], [-1, 1]]", "sides cross"),
        ("footprint: [[21, 16], [-21, 16], [-21, -16]]", "in metres"),
        ("footprint: [[1, 1], [2, 1], [2, 2]]", "around the base"),
        ("footprint: [[1, 1], [-1, -1]]", "3 to 128 corners"),
        ("lidar_angles_rad: [0, 359]", "in radians"),
        ("robot_radius: 0.175", "b.yaml, line 1: robot_radius is no key of a profile. Set robot_front_m"),
        ("image: a.pgm\noccupied_thresh: 0.65", "looks like a map"),
        ("lidar_range_m: 0.2", "above lidar_blind_m"),
        ("time_limit_s: 5000", "50,000 steps"),
        ("drive: limited\ndrive_gain: [1, 0]", "above 0"),
    ],
)
def test_a_wrong_robot_is_refused_with_its_cause(cli, second, said):
    write(a="bins: 20", b=second)
    with pytest.raises(InputError) as raised:
        load_profile(["a.yaml", "b.yaml"])
    assert said in str(raised.value)


def test_a_footprint_may_be_typed_as_move_base_takes_it(cli):
    write(a='footprint: "[[0.2, 0.1], [-.2,0.1], [ -0.2, -0.1 ], [0.2, -0.1]]"', b="footprint: []", c='footprint: "[]"')
    assert load_profile("a.yaml").footprint == ((0.2, 0.1), (-0.2, 0.1), (-0.2, -0.1), (0.2, -0.1))
    assert load_profile("b.yaml").footprint is load_profile("c.yaml").footprint is None


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        (
            {"field_of_view_rad": 6.283, "lidar_angles_rad": [-2.356, 2.356]},
            "the robot's lidar covers only 27",
        ),
        ({"lidar_angles_rad": [1.57, 4.71]}, "18 of its 20 bins have no beam"),
        ({"lidar_angles_rad": [0, 6.02], "lidar_beams": 24}, "too few beams"),
        ({"lidar_range_m": 3.5}, "a range of 10 m, but the robot's lidar reaches only 3.5 m"),
        ({"drive_speed_limit": [0.26, 1.8]}, "a speed of up to 1 m/s, but the robot does at most 0.26 ("),
        ({"drive_gain": [1, 0.5]}, "commands a turn rate of up to 1 rad/s, but the robot does at most 0.5"),
        ({"drive_joint_limit": [0.3, 2.4]}, "a speed of up to 1 m/s, but the robot does at most 0.3 ("),
        ({"drive_joint_limit": [1, 4]}, "wheels give only 80% of each"),
        ({"drive_speed_limit": [1, 2], "lidar_range_m": 12, "lidar_angles_rad": [0, 6.2657]}, None),
    ],
)
def test_a_notice_says_what_the_robot_cannot_give_a_policy(keys, said):
    profile = Profile(drive="limited", robot_width_m=0.3, lidar_forward_m=0.125, **keys)
    assert [said in notice for notice in about_robot(profile, "checkpoint")] == ([True] if said else [])
    assert not about_robot(profile, "dwa")


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"calibrated_up_to": [0.2, 0.9]}, "reach a speed of 1 m/s, but its bag showed at most 0.2 ("),
        ({"calibrated_up_to": [0.3, 0.9], "drive_joint_limit": [0.3, 2.4], "calibration_error": [0.1, 0]}, None),
        ({"calibration_error": [0.02, 0.3]}, "its turn rate was off by 30%"),
        ({"calibration_error": [None, 0.02]}, "speed was not tested"),
    ],
)
def test_a_calibrations_doubts_reach_even_a_planners_run(keys, said):
    profile = Profile(drive="limited", robot_width_m=0.3, lidar_forward_m=0, **keys)
    assert [said in notice for notice in about_robot(profile, "dwa")] == ([True] if said else [])
    assert not profile.differences(profile.changed(calibrated_up_to=None, calibration_error=None))


def test_a_run_says_when_its_robot_has_the_references_body_and_lidar(cli):
    write(robot="drive: limited")
    said = " ".join(cli("run", "--profile=robot.yaml", "--max-steps=1", "--no-report").out.split())
    assert "the body is the reference robot's" in said and "the lidar is where the reference robot has it" in said


def test_steps_of_different_length_are_comparable_under_one_time_limit(cli):
    write(short="step_s: 0.1", long="step_s: 0.2\nmax_steps: 7", limit="time_limit_s: 0.6", other="time_limit_s: 0.7")
    for name, flags in {
        "short": "--profile=short.yaml --profile=limit.yaml",
        "long": "--profile=long.yaml --profile=limit.yaml",
        "other": "--profile=long.yaml --profile=other.yaml",
        "capped": "--profile=short.yaml --profile=limit.yaml --max-steps=3",
    }.items():
        assert cli("run", *flags.split(), "--episodes=3", "--no-report", "--output", name).code == 0
    assert [read_run(name)[0]["bounds"]["max_steps"] for name in ("short", "long", "other")] == [6, 3, 3]
    compared = cli("compare", "short", "long")
    assert compared.code == 0 and "compare only their success" in " ".join(compared.out.split())
    assert "time_limit_s" in cli("compare", "long", "other").err
    assert "max_steps" in cli("compare", "long", "capped").err


@pytest.mark.slow
def test_a_study_takes_methods_with_different_steps_only_under_a_time_limit(cli):
    methods = "episodes: 2\nmethods: {a: {policy: dwa}, b: {policy: dwa, profile: {step_s: 0.2}}}\n"
    write(steps=methods, seconds=methods + "profile: {time_limit_s: 1}")
    assert "step_s may differ if both have the same time_limit_s" in cli("study", "steps.yaml", "--output=a").err
    assert cli("study", "seconds.yaml", "--output=b", "--workers=1").code == 0
    write(uneven="episodes: 1\nmax_steps: 5\nmethods: {a: {policy: dwa}}\nconditions: {x: {}, y: {step_s: 0.2}}")
    assert "the same time: 0.5 s under x, 1 s under y" in cli("study", "uneven.yaml", "--output=c", "--workers=1").out


@pytest.mark.parametrize(("distance_m", "warned"), [(2.2, True), (0.35, False)])
def test_a_notice_says_when_scenarios_are_drawn_from_little_floor(distance_m, warned):
    solid = np.pad(np.zeros((58, 58), bool), 1, constant_values=True)
    room = World("room", (Grid("walls", solid, 0.1, (0, 0, 0), 50),), {})
    task = Task(Profile(collision_distance_m=distance_m), room)
    assert any("drawn from only" in notice for notice in little_floor(task)) == warned


def test_the_time_score_is_barns(cli):
    Path("ahead.py").write_text(STRAIGHT)
    routes = [f"- {{start: [0, 0, 0], goal: [3.25, 0], reference_time_s: {time_s}}}" for time_s in (1, 2, 0.1)]
    routes += ["- {start: [0, 0, 0], goal: [0, 1], reference_time_s: 1}", "- {start: [0, 0, 0], goal: [1, 0]}"]
    write(robot="drive: limited\ntime_limit_s: 4", routes="scenarios:\n" + "\n".join(routes))
    flags = "--policy=ahead.py:Ahead", "--profile=robot.yaml", "--scenarios=routes.yaml", "--no-report", "--output=run"
    Path("empty.world").write_text("<sdf version='1.6'><world name='w'/></sdf>")
    assert cli("run", "--world=empty.world", *flags).code == 0
    _, episodes = read_run("run")
    assert episodes[0]["time_to_goal_s"] == 3  # The first 0.1 s of it go on the first 0.1 m.
    assert [each.get("time_score", "none") for each in episodes] == [round(1 / 2.9, 4), 0.5, 0.125, 0, "none"]
    assert Run(Path("run")).scenario(1).reference_time_s == 2

    write_episode_table(Run(Path("run")), Path("table.csv"))
    rows = csv.DictReader(Path("table.csv").read_text().splitlines())
    assert [row["time_score"] for row in rows] == ["0.3448", "0.5", "0.125", "0", ""]


@pytest.mark.slow
def test_the_barn_example_makes_one_row_for_each_method(cli):
    courses = Path("clone/jackal_helper/worlds/BARN")
    (courses / "path_files").mkdir(parents=True)
    post = "<model name='p{0}'><static>1</static><pose>{0} 8 0.5 0 0 0</pose><link name='l'><collision name='c'>"
    post += "<geometry><cylinder><radius>0.075</radius><length>1</length></cylinder></geometry>"
    post += "</collision></link></model>"
    for course, cell in ((2, (15.5, 20)), (10, (0, 20))):
        posts = post.format(-2.6) + post.format(-1.9)
        (courses / f"world_{course}.world").write_text(f"<sdf version='1.6'><world name='w'>{posts}</world></sdf>")
        np.save(courses / "path_files" / f"path_{course}.npy", [cell])
    example = [sys.executable, ROOT / "examples" / "barn.py", "clone", "barn", "--courses", "2", "10", "--repeats=1"]
    subprocess.run(example, check=True)
    result = cli("study", "barn/study.yaml", "--output=results", "--workers=1")
    assert result.code == 0 and "Time score in BARN" in result.out
    dwa, _ = json.loads(Path("results/study.json").read_text())["cells"]
    episodes = [read_run(folder)[1][0] for folder in dwa["runs"]]
    bent_m = np.hypot(2.325, 5.075) + np.hypot(2.325, 4.925)
    assert [each["reference_time_s"] for each in episodes] == pytest.approx([5, bent_m / 2], abs=1e-3)
    assert (dwa["method"], dwa["success_rate"]) == ("DWA", 1)
    assert dwa["time_score"] == pytest.approx(np.mean([each["time_score"] for each in episodes]))


@pytest.mark.parametrize(("profile", "code"), [("collision_rule: contact", 2), ("bins: 10", 0)])
def test_an_older_planners_run_is_not_resumed_if_it_would_now_drive_otherwise(cli, monkeypatch, profile, code):
    write(robot=profile)
    with monkeypatch.context() as earlier:
        earlier.setattr("velodyne_eval.execution.start.PLANNER_REVISION", 1)
        cli("run", "--policy=dwa", "--profile=robot.yaml", "--max-steps=2", "--no-report", "--output=run")
    resumed = cli("run", "--resume=run")
    assert (resumed.code, "drives this robot otherwise" in resumed.err) == (code, bool(code))


@pytest.mark.parametrize(("profile", "code"), [("min_height_m: 0.1", 2), ("{min_height_m: 0.1, lidar_noise_m: 0}", 0)])
def test_a_run_is_not_resumed_if_its_noise_would_now_be_drawn_otherwise(cli, monkeypatch, profile, code):
    write(robot=profile)
    flags = ["--policy=reactive", "--profile=robot.yaml", "--max-steps=2", "--no-report"]
    with monkeypatch.context() as earlier:
        earlier.setattr("velodyne_eval.execution.start.NOISE_REVISION", 1)
        cli("run", *flags, "--output=older")
    resumed = cli("run", "--resume=older")
    assert (resumed.code, "noise is now drawn otherwise" in resumed.err) == (code, bool(code))
    cli("run", *flags, "--output=newer")
    assert cli("run", "--resume=newer").code == 0
