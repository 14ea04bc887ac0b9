"""Logged steps prove a profile, or show the right one."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import their_code
import yaml
from support import read_run

from velodyne_eval.policy.loader import admit
from velodyne_eval.policy.logged.verify import StepsDiffer, verify
from velodyne_eval.task.profile import Profile

SCAN = "ranges", "angle_min", "angle_increment"
DESIGN = {
    "state": [{"part": "bearing", "scale": 0.159, "offset": 0.5}, "mirrored_bins", "distance", "linear_speed"],
    "bins": 10,
    "max_range_m": 5.0,
    "bin_reduction": "min",
    "bin_scale": 0.2,
    "distance_scale": 1.0,
    "bearing_scale": 1.0,
    "history": 2,
    "history_fill": "zeros",
    "actor_layers": ["a", "b"],
    "hidden_widths": [16],
    "activation": "elu",
    "action": "normalised",
    "output": ["sigmoid", "tanh"],
    "linear_range_m_s": [0.0, 0.22],
    "angular_range_rad_s": [-2.0, 2.0],
}
CHECK = "check", "--load-path=actor.pth", "--profile=profile.yaml", "--steps=steps.jsonl"


def save(weights, path):
    import torch

    torch.save({key: torch.tensor(value, dtype=torch.float32) for key, value in weights.items()}, path)
    return path


@pytest.fixture
def steps(cli):
    rng = np.random.default_rng(0)
    weights = their_code.draw_weights(rng, DESIGN)
    save(weights, "actor.pth")
    Path("profile.yaml").write_text(yaml.safe_dump(DESIGN))
    logged = their_code.log_steps(rng, DESIGN, weights)
    their_code.write_steps(Path("steps.jsonl"), logged)
    return logged


def trial(seed, folder):
    """Change one key of a drawn profile. Return whether it is named, and whether the solution is the true profile."""
    rng = np.random.default_rng(seed)
    design = their_code.draw_design(rng)
    weights = their_code.draw_weights(rng, design)
    load = partial(admit, save(weights, folder / "actor.pth"))
    log = their_code.write_steps(folder / "steps.jsonl", their_code.log_steps(rng, design, weights))
    true = Profile(**design)
    assert verify(log, true, load).unchecked == []
    key, changed = their_code.change_one_key(rng, design)
    with pytest.raises(StepsDiffer) as differ:
        verify(log, Profile(**changed), load)
    if differ.value.solution is None:
        return False, False
    solved = Profile(**{**changed, **differ.value.solution})
    verify(log, solved, load)
    return key in differ.value.solution, solved.differences(true) == []


@pytest.mark.slow
def test_the_true_profile_passes_and_a_changed_key_is_found(tmp_path):
    named, true = np.mean([trial(seed, tmp_path) for seed in range(20)], axis=0)
    assert named >= 0.9 and true >= 0.9


def test_the_printed_lines_take_the_reference_to_the_true_profile(cli, steps):
    Path("profile.yaml").write_text("actor_layers: [a, b]\nhidden_widths: [16]\n")
    result = cli(*CHECK)
    assert result.code == 3 and "Its states have 26 values, but the profile's has 24." in result.err
    printed = result.err.split("make the log agree.\n")[1]
    solved = Profile(**yaml.safe_load(printed), actor_layers=["a", "b"], hidden_widths=[16])
    assert solved.differences(Profile(**DESIGN)) == []


def test_a_difference_names_its_part_with_both_values(cli, steps):
    Path("profile.yaml").write_text(yaml.safe_dump({**DESIGN, "distance_scale": 0.5}))
    answer = json.loads(cli(*CHECK, "--json").out)
    distance_m = steps[0]["state"][24]
    assert (answer["exit_code"], answer["solution"]) == (3, {"distance_scale": 1.0})
    assert [each["part"] for each in answer["differences"]] == ["distance"]
    assert f"the log has {distance_m:.5g} where we compute {distance_m / 2:.5g} (line 1, value 24;" in answer["error"]


def test_commands_with_noise_get_no_profile(cli, steps):
    noise = np.random.default_rng(1).normal(0, 0.02, (len(steps), 2))
    noisy = [{**step, "command": (step["command"] + row).tolist()} for step, row in zip(steps, noise)]
    their_code.write_steps(Path("steps.jsonl"), noisy)
    answer = json.loads(cli(*CHECK, "--json").out)
    assert (answer["exit_code"], answer["solution"]) == (3, None)


@pytest.mark.parametrize(
    ("without", "words", "said"),
    [
        ((), CHECK, "The profile was verified: the states and the commands agree with 40 logged steps"),
        (SCAN, CHECK, "Not checked: mirrored_bins, because the log has no scans."),
        (("speed",), CHECK, "Not checked: linear_speed, because the log has no speeds."),
        (("state",), CHECK, "Not checked: the states themselves, because the log has none."),
        ((), (CHECK[0], *CHECK[2:]), "Not checked: the commands, because no policy was given."),
    ],
)
def test_a_log_is_checked_as_far_as_it_goes(cli, steps, without, words, said):
    their_code.write_steps(Path("steps.jsonl"), steps, without)
    result = cli(*words)
    assert result.code == 0 and said in result.out


def test_a_log_without_states_still_shows_the_activation(cli, steps):
    their_code.write_steps(Path("steps.jsonl"), steps, ["state"])
    Path("profile.yaml").write_text(yaml.safe_dump({**DESIGN, "activation": "relu"}))
    assert json.loads(cli(*CHECK, "--json").out)["solution"] == {"activation": "elu"}


@pytest.mark.parametrize(
    ("line", "change", "said"),
    [
        (3, {"goal": None}, "line 3: goal is missing."),
        (3, {"angle_min": None}, "line 3: angle_min is missing."),
        (3, {"state": None}, "line 3: state is missing, which other lines have."),
        (3, {"state": [1, 2]}, "line 3: state has 2 values, but 26 in the first step."),
        (3, {"pose": [1, "x", 3]}, "line 3: pose[1] is 'x'."),
        (1, {"first": False}, "line 1: first is false."),
    ],
)
def test_a_bad_log_is_refused_with_its_line(cli, steps, line, change, said):
    steps[line - 1] = {key: value for key, value in {**steps[line - 1], **change}.items() if value is not None}
    their_code.write_steps(Path("steps.jsonl"), steps)
    for words in (CHECK, ("run", *CHECK[1:], "--output=run")):
        result = cli(*words)
        assert result.code == 2 and said in result.err
    assert not Path("run").exists()


def test_a_robot_that_turns_the_other_way_is_pointed_out(cli, steps):
    for before, step in zip(steps, steps[1:]):
        step["pose"][2] = before["pose"][2] + 0.1 * before["command"][1]
    their_code.write_steps(Path("steps.jsonl"), [{**step, "state": step["goal"]} for step in steps])
    for sign, is_said in ((-1, True), (1, False)):
        Path("profile.yaml").write_text(f"state: [goal_position]\nsteering_sign: {sign}")
        out = cli(CHECK[0], *CHECK[2:]).out
        assert ("set `steering_sign: 1`" in out, "steering_sign, because" in out) == (is_said, is_said)
    Path("profile.yaml").write_text("state: [{part: goal_position, scale: 2}]")
    assert "  steering_sign: 1" in cli(CHECK[0], *CHECK[2:]).err.splitlines()


def test_what_the_log_never_reached_is_not_claimed(cli, steps):
    near = [{**step, "ranges": [2.0] * 10, "angle_min": -1.5, "angle_increment": 0.32} for step in steps]
    their_code.write_steps(Path("steps.jsonl"), [{**step, "state": step["ranges"]} for step in near])
    Path("profile.yaml").write_text("state: [bins]\nbins: 10")
    out = cli(CHECK[0], *CHECK[2:]).out
    assert "Never reached in the log, and so not proved: max_range_m." in out and "`lidar_beams: 10`" in out


@pytest.mark.usefixtures("no_hints")
def test_a_run_checks_first_and_says_so(cli, steps):
    run = "run", *CHECK[1:], "--episodes=2", "--max-steps=3", "--no-report"
    assert "The profile was verified: the states" in cli(*run, "--output=right").out
    assert read_run("right")[0]["verification"]["steps"] == 40
    Path("profile.yaml").write_text(yaml.safe_dump({**DESIGN, "activation": "relu"}))
    assert cli(*run, "--output=wrong").code == 3
    record, episodes = read_run("wrong")
    assert (record["status"], record["verification"], episodes) == ("rejected", None, [])
    assert record["reason"].endswith("  activation: elu")


def test_a_state_that_no_profile_gives_is_explained_as_far_as_it_can_be(cli, steps):
    odd = [{**step, "state": [*step["state"][13:25], step["pose"][0] ** 2]} for step in steps]
    their_code.write_steps(Path("steps.jsonl"), odd)
    result = cli(CHECK[0], *CHECK[2:])
    assert result.code == 3
    assert "match: bearing at 0, mirrored_bins at 1 to 10, distance at 11, NOTHING KNOWN at 12." in result.err
