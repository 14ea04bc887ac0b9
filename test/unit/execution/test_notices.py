"""Each notice speaks when it should, reaches every reader, and raises no false alarm."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest
from sdf_text import room, save_world
from support import CASES, read_run

from velodyne_eval.world.suite import suite_names

LANE = [-4.4, 0, -0.1, 10]


def notices(cli, *words, profile=""):
    Path("p.yaml").write_text(profile)
    result = cli("run", "--profile=p.yaml", *words, "--no-report", "--json")
    assert result.code == 0, result.err
    return [each for each in json.loads(result.out)["notices"] if not each.startswith("The world lacks")]


@pytest.mark.parametrize("world", suite_names())
@pytest.mark.parametrize("policy", [[], ["--policy=reactive"], ["--policy=random"]], ids=["demo", "reactive", "random"])
def test_the_reference_profile_in_the_suite_gets_none(cli, world, policy):
    assert notices(cli, "--world", world, *policy, "--episodes=300") == []


def test_no_movers_in_a_world_that_has_its_own(cli):
    assert "has 5 movers" in notices(cli, "--world=movers-v1", "--episodes=2", profile="movers: 0")[0]
    assert notices(cli, "--world=clutter-v1", "--episodes=2", profile="movers: 0") == []


def test_noise_that_trips_the_rule(cli):
    (said,) = notices(cli, "--episodes=200", profile=(CASES / "noisy_lidar.yaml").read_text())
    assert "noise trips the collision rule" in said and "disturb_noise_m" in said
    assert notices(cli, "--episodes=200", profile="lidar_noise_m: 0.1\ncollision_rule: contact") == []
    assert notices(cli, "--episodes=200", "--policy=random", profile="lidar_noise_m: 0.013") == []


def test_a_public_actor_with_a_noisy_lidar(cli, material):
    words = "--model-dir", material / "checkpoints" / "legacy_format", "--episodes=200"
    assert " of 83 collisions" in notices(cli, *words, profile="lidar_noise_m: 0.1")[0]


def check_course(cli, world, region):
    assert "sampling_region_m" in notices(cli, "--world", world, "--episodes=2")[0]
    said = notices(cli, "--world", world, "--episodes=200", "--output=run", profile=f"sampling_region_m: {region}")
    assert not any("enclosure" in each for each in said)
    places = [place for each in read_run("run")[1] for place in (each["start"], each["goal"], *each["boxes"])]
    assert all(region[0] < x < region[2] and region[1] < y < region[3] for x, y, *_ in places)
    assert max(y for _, y, *_ in places) > 9


def test_an_open_lane_needs_a_region_and_then_all_is_inside(cli):
    check_course(cli, CASES / "open_lane.world", LANE)


def test_a_barn_course_likewise(cli, material):
    check_course(cli, material / "worlds" / "barn_150.world", LANE)


def test_a_region_may_choose_another_room_or_part_of_the_reference(cli, tmp_path):
    world = save_world(tmp_path, room("home", 4), room("annex", 3, x=12))
    notices(cli, "--world", world, "--output=annex", profile="sampling_region_m: [8, -4, 16, 4]")
    assert all(9 < each["start"][0] < 15 and 9 < each["goal"][0] < 15 for each in read_run("annex")[1])
    notices(cli, "--output=half", profile="sampling_region_m: [0, -9, 9, 9]")
    assert all(0 < x < 4.5 for each in read_run("half")[1] for x, *_ in (each["start"], each["goal"], *each["boxes"]))


def test_bins_that_never_leave_their_maximum(cli, tmp_path):
    assert any("stayed at its maximum" in each for each in notices(cli, "--world", save_world(tmp_path)))


def test_goals_that_are_won_at_the_start_and_the_remedy(cli):
    (said,) = notices(cli, "--episodes=200", profile="goal_distance_m: 1.5")
    assert "won at the start" in said and "min_goal_distance_m" in said
    assert notices(cli, "--episodes=200", "--output=run", profile="goal_distance_m: 1.5\nmin_goal_distance_m: 3") == []
    assert min(each["goal_distance_m"] for each in read_run("run")[1]) >= 3


def test_short_goals_in_a_large_world(cli, tmp_path):
    words = "--world", save_world(tmp_path, room("hall", 15)), "--episodes=20"
    assert any("within 7.1 m of its start" in each for each in notices(cli, *words))
    assert not any("of its start" in each for each in notices(cli, *words, profile="goal_offset_m: 30"))


def test_a_notice_reaches_the_table_the_page_the_exports_and_junit(cli):
    words = "--profile", CASES / "blind_beyond_collision.yaml", "--episodes=3", "--junit=j.xml", "--output=run"
    texts = [cli("run", *words).out, Path("run/report.html").read_text()]
    texts += [ElementTree.parse("j.xml").find(".//property[@name='notice']").get("value"), cli("report", "run").out]
    texts += [Path(f"run/report.{kind}").read_text() for kind in ("md", "tex", "csv", "json")]
    assert all("cannot sense a collision" in text for text in [*texts, cli("compare", "run", "run").out])
