"""`skills` finds what was planted in a policy, and gates on what it finds."""

import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support import ROOT, read_run

from velodyne_eval.cli.main import main
from velodyne_eval.errors import ExitCode

pytestmark = pytest.mark.slow
PLANTED = ROOT / "test" / "planted_policies.py"
QUICK = "--episodes=10", "--workers=1"


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    folder = tmp_path_factory.mktemp("skills") / "sound"
    assert main(["skills", "--policy=reactive", *QUICK, f"--output={folder}"]) == 0
    return folder


@pytest.fixture
def skills(cli, sound):
    """Run `skills` in a copy of a finished folder, so that DWA's run is not played again."""

    def run(*words):
        if not Path("out").exists():
            shutil.copytree(sound, "out")
        result = cli("skills", *QUICK, "--output=out", "--json", *words)
        result.data = json.loads(result.out)
        return result

    return run


def read(folder):
    return json.loads((folder / "skills.json").read_text())


def test_the_result_has_ten_skills_whose_limits_follow_from_their_levels(sound):
    data = read(sound)
    names = "open_floor door corridor post wall pocket goal_by_wall start_at_wall crossing oncoming"
    assert [skill["name"] for skill in data["skills"]] == names.split()
    open_floor, door = data["skills"][:2]
    assert open_floor["levels"][1]["value"] == [4.0, 0.7854]
    assert {level["success_rate"] for level in open_floor["levels"]} == {1.0}
    assert [level["success_rate"] >= 0.9 for level in door["levels"][:4]] == [True, True, True, False]
    assert door["limit"] == 1.2
    assert door["levels"][0]["success_interval"] == pytest.approx([0.7225, 1], abs=1e-4)
    assert [level["value"] for level in door["levels"] if level["impossible"]] == [0.6, 0.45, 0.35, 0.25]
    assert "Needs doors of 1.2 m; DWA needs 1 m" in [finding["text"] for finding in data["findings"]]
    assert {finding["kind"] for finding in data["findings"]} == {"limit"}
    assert "built-in simulator (not Gazebo)" in data["source"] and "NOT the reference" not in data["source"]
    assert "Limits,Door: width,reactive,1.2 m," in (sound / "skills.csv").read_text()
    assert "Needs doors of 1.2 m" in (sound / "skills.tex").read_text()


@pytest.mark.parametrize(
    ("policy", "kind", "side"),
    [
        ("BlindOnTheLeft", "blind_side", "left"),
        ("TurnsWidely", "circles", None),
        ("IgnoresSingleBins", "thin_things", None),
        ("IgnoresMovers", "ignores_movers", None),
        ("NeverTurnsAway", "no_detour", None),
    ],
)
def test_a_planted_defect_is_the_first_finding_and_a_loss(skills, sound, policy, kind, side):
    result = skills(f"--policy={PLANTED}:{policy}", f"--baseline={sound}")
    first = result.data["findings"][0]
    assert (first["kind"], first["side"]) == (kind, side)
    assert result.code == 1 and "is worse than reactive" in result.data["gates"][0]["detail"]


def test_a_robot_that_never_moves_has_no_habits(skills):
    findings = skills(f"--policy={PLANTED}:Parked").data["findings"]
    assert {finding["kind"] for finding in findings} == {"limit"}
    assert findings[0]["text"] == "Misses goals within 4 m on an open floor"


def test_another_seed_shows_no_difference(skills, sound):
    Path("out").mkdir()
    result = skills("--policy=reactive", "--seed=1", f"--baseline={sound}", f"--beside={sound}")
    assert len(result.data["others"]) == 1
    assert "from 10 of 10 to 2 would not show" in result.data["gates"][0]["detail"]
    assert result.data["skills"] != read(sound)["skills"]
    assert result.code == 0 and result.data["others"][0]["differences"] == []


def test_the_demo_actor_does_not_circle(skills):
    assert "circles" not in [finding["kind"] for finding in skills().data["findings"]]


def test_a_public_actor_circles(skills, material):
    assert skills(f"--model-dir={material}/checkpoints/cuda_pair").data["findings"][0]["kind"] == "circles"


def test_each_required_limit_is_a_junit_case(skills):
    result = skills("--policy=reactive", "--require=door=1.3", "--require=door=1", "--junit=gate.xml")
    assert result.code == 1
    failures = {case.get("name"): case.find("failure") for case in ElementTree.parse("gate.xml").iter("testcase")}
    assert failures["door=1.3"] is None
    assert "at 1 m (0 of 10)" in failures["door=1"].get("message")


@pytest.mark.parametrize(
    ("word", "cause"),
    [
        ("--require=dor=1", "'dor' is no skill"),
        ("--require=door", "expected door=VALUE"),
        ("--require=door=nan", "no level is that hard"),
        ("--require=door=0.6", "level 0.6, which no policy could pass"),
        ("--episode=99999", "There is no episode 99999"),
        ("--episodes=11", "give an even one"),
        ("--policy=external", "cannot take an external controller"),
        ("--baseline=.", "is not the output folder"),
        ("--beside=out", "is also the output folder"),
    ],
)
def test_bad_input_names_its_cause_and_keeps_the_last_result(skills, sound, word, cause):
    result = skills(word)
    assert result.code == 2 and cause in result.err
    assert read(Path("out")) == read(sound)


def test_a_baseline_with_another_robot_is_refused(skills, sound):
    Path("robot.yaml").write_text("collision_rule: contact")
    result = skills("--profile=robot.yaml", f"--baseline={sound}")
    assert result.code == 2 and "collision_rule" in result.err


def test_a_policy_that_breaks_leaves_no_result(skills):
    lines = "class Breaks:", "    calls = 0", "    def predict(self, states, **_):", "        self.calls += 1"
    Path("breaks.py").write_text("\n".join([*lines, "        return states[:, :2] * (0 // (50 - self.calls)), None"]))
    result = skills("--policy=breaks.py:Breaks", "--require=door=2", "--junit=gate.xml")
    assert result.code == ExitCode.INCOMPLETE and result.data["status"] == "incomplete"
    assert read(Path("out"))["skills"] == []
    assert ElementTree.parse("gate.xml").find(".//error") is not None


def test_a_skills_failures_are_exported_without_impossible_levels_and_fail_again(cli, sound):
    door = read(sound)["skills"][1]
    failed = sum(round(10 * (1 - level["success_rate"])) for level in door["levels"] if not level["impossible"])
    assert json.loads(cli("failures", sound, "--skill=door", "--output=hard", "--json").out)["scenarios"] == failed > 0
    assert cli("run", "--policy=reactive", "--config-dir=hard", "--output=again", "--no-report").code == 0
    assert [episode["outcome"] != "goal" for episode in read_run("again")[1]] == [True] * failed
    assert "is no run of the skills" in cli("failures", "again", "--skill=door", "--output=more").err
    assert "no such failure" in cli("failures", sound, "--skill=open_floor", "--output=more").err
