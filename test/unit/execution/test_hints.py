"""A hint needs evidence."""

import numpy as np
import pytest
from made_runs import make_run, write_scenarios
from support import save_constant_actor

from velodyne_eval.execution import hints, notices
from velodyne_eval.task.profile import Profile
from velodyne_eval.task.scenario_file import ScenarioSource

ALL_ROUND = "field_of_view_rad: 6.28\nfirst_bin_rad: 0\n"


def run_with(tmp_path, profile, **settings):
    (tmp_path / "p.yaml").write_text(profile)
    return make_run(tmp_path / "run", profile=tmp_path / "p.yaml", **{"episodes": 20, "max_steps": 150, **settings})


def test_a_lidar_that_sees_the_floor_gets_a_notice_and_no_hint(tmp_path):
    header = run_with(tmp_path, "lidar_height_m: 0.17")
    (said,) = [each for each in header["notices"] if "sees the floor" in each]
    assert "0.66 m" in said and "raise min_height_m above -0.17" in said
    assert set(header["hints"]) <= {"constant_output"} and "untrained" not in str(header["hints"])


@pytest.mark.parametrize("keys", [{"min_height_m": -0.1}, {"scan_type": "LaserScan"}, {"max_range_m": 0.6}])
def test_a_low_lidar_need_not_see_the_floor(keys):
    assert not notices.sees_floor(Profile(lidar_height_m=0.17, **keys))


@pytest.mark.slow
def test_another_field_of_view_is_tried(tmp_path):
    found = run_with(tmp_path, "field_of_view_rad: 0.5")["hints"]
    assert list(found) == ["other_field_of_view"] and "`field_of_view_rad: " in found["other_field_of_view"]


@pytest.mark.parametrize(("usual", "other", "hinted"), [(0, 10, False), (9, 13, False), (1, 17, True)])
def test_only_a_large_gain_to_a_good_score_is_evidence(tmp_path, monkeypatch, usual, other, hinted):
    def goals(probe, episodes, convention):
        in_twenty = other if convention and convention.value == "elu" else usual
        return (np.array(episodes) % 20 < in_twenty).astype(int)

    monkeypatch.setattr(hints._Probe, "_goals", goals)
    assert list(run_with(tmp_path, "", max_steps=4)["hints"]) == ["other_activation"] * hinted


@pytest.mark.parametrize(("different", "probed"), [(39, False), (40, True)])
def test_repeats_of_a_few_scenarios_are_no_evidence(task, tmp_path, monkeypatch, different, probed):
    seen = []
    monkeypatch.setattr(hints._Probe, "hints", lambda probe, *_: seen.extend(probe._scenarios.listed) or {})
    entries = [{**each.entry(), "repeat": 5} for each in ScenarioSource(0).take(task, range(different))]
    run_with(tmp_path, "", scenarios=write_scenarios(tmp_path / "s.json", *entries), max_steps=1)
    assert len({each.identity for each in seen}) == len(seen) == 40 * probed


@pytest.mark.parametrize(("drawn_usual", "hinted"), [(0, True), (1, False)])
def test_a_gain_in_chosen_scenarios_must_hold_in_drawn_ones(task, tmp_path, monkeypatch, drawn_usual, hinted):
    def goals(probe, episodes, convention):
        usual = 0 if probe._scenarios.listed else drawn_usual
        return np.full(len(episodes), 1 if convention and convention.value == "elu" else usual)

    monkeypatch.setattr(hints._Probe, "_goals", goals)
    entries = [each.entry() for each in ScenarioSource(0).take(task, range(40))]
    header = run_with(tmp_path, "", scenarios=write_scenarios(tmp_path / "s.json", *entries), max_steps=1)
    assert list(header["hints"]) == ["other_activation"] * hinted


def test_a_saturated_policy_is_not_called_untrained(tmp_path):
    state = "state: [{part: bins, offset: 100}, distance, {part: bearing, offset: 100}, last_command]"
    said = run_with(tmp_path, state, max_steps=20)["hints"]["constant_output"]
    assert "nearly constant" in said and "untrained" not in said


def test_only_a_policy_that_is_constant_on_any_state_is_called_untrained(tmp_path):
    actor = save_constant_actor(tmp_path / "a.pth", -1.0, 0.5)
    assert "probably untrained" in run_with(tmp_path, "", load_path=actor, max_steps=20)["hints"]["constant_output"]


@pytest.mark.parametrize(
    ("policy", "doubtful", "sound", "said"),
    [
        ("random", "action: wheels", "action: wheels\nsteering_sign: 1", "as if its wheels were swapped"),
        ("random", f"{ALL_ROUND}lidar_beams: 20", f"{ALL_ROUND}lidar_beams: 360", "up to 18.0° away"),
    ],
)
def test_a_robot_that_is_known_to_be_scored_wrongly_gets_a_notice(tmp_path, policy, doubtful, sound, said):
    for name, profile in (("doubtful", doubtful), ("sound", sound)):
        (tmp_path / name).mkdir()
        header = run_with(tmp_path / name, profile, policy=policy, episodes=1, max_steps=1)
        assert any(said in notice for notice in header["notices"]) == (name == "doubtful")
