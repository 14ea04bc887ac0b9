"""Several simulators at once, movers on a live one, and the jobs that use them."""

import json
import shutil
import signal
import sys

import numpy as np
import pytest
import rospy
from conftest import until
from gazebo_msgs.srv import GetWorldProperties
from PIL import Image
from support import ROOT, read_run
from visualization_msgs.msg import MarkerArray

from velodyne_eval.policy.loader import DEMO_PATH

COMMAND = sys.executable, "-m", "velodyne_eval"
RUN = "--policy=reactive", "--episodes=12", "--max-steps=60", "--no-report"


@pytest.fixture
def launch(tmp_path):
    path = tmp_path / "lockstep.launch"
    included = f'<include file="{ROOT}/launch/simulator.launch"><arg name="real_time_factor" value="0"/></include>'
    path.write_text(f"<launch>{included}</launch>")
    return f"--scenario-launch={path}"


def named(process, word):
    return [each for each in process.family() if any(word in part for part in each.cmdline())]


def test_instances_that_die_lose_no_episode_and_repeat_none(rig, launch):
    header, whole = rig.cli(*RUN, launch, "--workers=2", output="whole").expect("complete", 0)
    assert header["simulator"] == "builtin"
    run = rig.cli(*RUN, launch, "--workers=2", "--stall-timeout=3")
    run.wait_for_episodes(2)
    assert len({each.environ()["GAZEBO_MASTER_URI"] for each in named(run, "rosmaster")}) == 2
    for word in ("__name:=simulator", "--sigint-timeout"):  # One's node, and the other's roslaunch.
        victim = sorted(named(run, word), key=lambda each: each.environ()["ROS_MASTER_URI"])[-(word[0] == "-")]
        victim.kill()
    header, episodes = run.expect("complete", 0)
    assert episodes == whole and "A simulator was lost" in run.text
    assert any(notice.startswith("A simulator was lost, and was replaced.") for notice in header["notices"])
    assert rig.run(*COMMAND, "report", str(run.folder)).wait() == 0
    assert "A simulator was lost, and was replaced." in (run.folder / "report.html").read_text()


@pytest.mark.cold
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_nothing_is_left_running(rig, launch, number):
    run = rig.cli(*RUN, launch, "--workers=2")
    run.wait_for_episodes(1)
    run.process.send_signal(number)
    until(lambda: run.process.poll() is not None and not run.family(), "everything to end")
    assert read_run(run.folder)[0]["status"] == "incomplete"


def test_a_confirmation_resumes_and_says_what_it_is(rig, launch):
    assert rig.cli("--policy=reactive", "--episodes=80", "--max-steps=70", output="fast").wait() == 0
    words = *COMMAND, "confirm", "fast", "--episodes=14", launch, "--workers=2"
    stopped, folder = rig.run(*words), rig.folder / "fast" / "confirm-14"
    lines = folder / "gazebo" / "episodes.jsonl"
    until(lambda: (lines.exists() and lines.stat().st_size) or stopped.process.poll() is not None, "an episode")
    assert stopped.process.poll() is None, stopped.text
    stopped.send(signal.SIGINT)
    assert stopped.wait() == 5 and json.loads((folder / "confirmation.json").read_text())["estimate"] is None
    finished = rig.run(*words)
    assert finished.wait() == 0, finished.text
    result, (header, episodes) = json.loads((folder / "confirmation.json").read_text()), read_run(folder / "gazebo")
    assert result["interval"][0] < result["builtin"] < result["interval"][1]
    assert "ESTIMATE for built-in simulator (not Gazebo), from 14 real episodes of 80" in finished.text
    assert [each["goal"] for each in episodes] == [
        read_run(rig.folder / "fast")[1][i]["goal"] for i in result["chosen"]
    ]
    assert header["resumed"] == 1 and "NOT the policy's success" in header["notices"][0]

    assert rig.cli("--policy=random", "--episodes=80", "--max-steps=70", output="poor").wait() == 0
    paired = rig.run(*COMMAND, "confirm", "fast", "poor", "--episodes=16", launch, "--workers=2")
    assert paired.wait() == 0 and "reactive policy, not a trained actor is better there" in paired.text, paired.text


def test_a_run_in_a_map_is_confirmed_in_the_world_that_was_written_from_it(rig):
    cells = np.full((50, 60), 254, np.uint8)
    cells[20:24, 25:30] = 0
    Image.fromarray(cells).save(rig.folder / "map.pgm")
    keys = "resolution: 0.1, origin: [-2, 1, 0.5], negate: 0, occupied_thresh: 0.65, free_thresh: 0.196"
    (rig.folder / "map.yaml").write_text(f"{{image: map.pgm, {keys}}}")
    assert rig.run(*COMMAND, "scenarios", "--world=map.yaml", "--sdf=map.world").wait() == 0
    assert rig.cli(*RUN, "--world=map.yaml", output="fast").wait() == 0
    arguments = f'<arg name="real_time_factor" value="0"/><arg name="world" value="{rig.folder}/map.world"/>'
    launch = rig.folder / "map.launch"
    launch.write_text(f'<launch><include file="{ROOT}/launch/simulator.launch">{arguments}</include></launch>')
    confirmation = rig.run(*COMMAND, "confirm", "fast", "--episodes=6", f"--scenario-launch={launch}")
    assert confirmation.wait() == 0, confirmation.text
    assert "from 6 real episodes of 12" in confirmation.text


def test_a_ranking_and_a_study_use_the_same_pool(rig, launch):
    (rig.folder / "files").mkdir()
    shutil.copy(DEMO_PATH, rig.folder / "files" / "a.pth")
    (rig.folder / "files" / "b.pth").write_text("no actor")
    ranking = rig.run(*COMMAND, "rank", "files", "--episodes=2", "--output=ranking", launch, "--workers=2")
    assert ranking.wait() == 0, ranking.text
    assert read_run(rig.folder / "ranking" / "test")[0]["through"] == "ros"
    methods = "{Demo: {policy: demo}, Rule: {policy: reactive}}"
    (rig.folder / "s.yaml").write_text(
        f"episodes: 2\nconditions: {{a: {{movers: 2}}, b: {{movers: 2, disturb_slip: 0.1}}}}\nmethods: {methods}"
    )
    study = rig.run(*COMMAND, "study", "s.yaml", "--output=study", launch, "--workers=2")
    assert study.wait() == 0, study.text
    cells = json.loads((rig.folder / "study" / "study.json").read_text())["cells"]
    assert [read_run(each["runs"][0])[0]["through"] for each in cells] == ["ros"] * 4


def test_movers_are_spawned_seen_and_removed_on_every_way_out(rig, listen):
    def movers():
        names = rospy.ServiceProxy("/gazebo/get_world_properties", GetWorldProperties)().model_names
        return [name for name in names if "mover" in name]

    rig.simulator()
    entry = {"start": [0, -0.5, 1.57], "goal": [4, 4], "movers": [{"path": [[0, 2.5], [0, -1]], "speed_m_s": 0.5}]}
    (rig.folder / "s.json").write_text(json.dumps({"scenarios": [{**entry, "repeat": 200}]}))
    (rig.folder / "parked.py").write_text("class P:\n  def predict(self, o, *_): return [[-1, 0]] * len(o), None")
    (rig.folder / "p.yaml").write_text("collision_rule: contact")
    settings = {"policy": "parked.py:P", "scenarios": "s.json", "profile": "p.yaml", "no_report": "true"}
    markers = listen("/eval/markers", MarkerArray)
    (episode,) = rig.evaluate("one", episodes=1, **settings).expect("complete", 0)[1]
    assert (episode["failure"], episode["hit"], episode["steps"], movers()) == ("struck_by_mover", "mover_0", 52, [])
    assert markers[-1].markers[-1].pose.position.y == pytest.approx(2.5 - 5.2 * 0.5, abs=0.11)
    for way in ("signal", "killed"):
        run = rig.evaluate(way, **settings)
        run.wait_for_episodes(1)
        assert len(movers()) == 1
        run.node("evaluator").send_signal(signal.SIGINT if way == "signal" else signal.SIGKILL)
        run.expect("incomplete", 5)
        assert movers() == []
