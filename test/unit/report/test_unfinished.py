"""What a study, a ranking and a confirmation say of a run that did not complete: its cause, and a true remedy."""

import json
from pathlib import Path

import numpy as np
import pytest
from made_runs import forwards, make_run, straight_runs

from velodyne_eval.analysis.confirmation import design_confirmation, pending_confirmation, summarise_confirmation
from velodyne_eval.analysis.ranking import Candidate, summarise_ranking
from velodyne_eval.analysis.study import StudyEntry, summarise_study
from velodyne_eval.analysis.unfinished import Cause, open_run
from velodyne_eval.cli.main import main
from velodyne_eval.errors import ExitCode, Interrupted
from velodyne_eval.report.confirmation_report import confirmation_report
from velodyne_eval.report.ranking_report import ranking_report
from velodyne_eval.report.study_report import study_report
from velodyne_eval.store.reader import Run
from velodyne_eval.store.writer import RunWriter

POLICIES = """
import numpy as np

class Lost:
    def predict(self, observation, state=None, episode_start=None, deterministic=True):
        return np.full((len(observation), 2), np.nan), state

class Raises:
    def predict(self, observation, state=None, episode_start=None, deterministic=True):
        raise KeyError("no such layer")

class Misshapen:
    def predict(self, observation, state=None, episode_start=None, deterministic=True):
        return "left"
"""
RESUMES = "The same command resumes."


def lost_if_the_goal_is_behind(state):
    return (np.nan, 0) if abs(state[-3]) > 2 else (1, 0)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """A folder with a real run of each ending, all of the same four scenarios."""
    home = tmp_path_factory.mktemp("unfinished")
    scenarios = straight_runs(home / "scenarios.json", 2, 2)
    task = {"scenarios": scenarios, "max_steps": 15, "policy": "reactive"}
    make_run(home / "complete", forwards, **task)
    make_run(home / "stopped", forwards, stop_after=1, **task)
    make_run(home / "invalid", lost_if_the_goal_is_behind, **task)
    make_run(home / "invalid_and_stopped", lost_if_the_goal_is_behind, stop_after=3, **task)
    make_run(home / "invalid_live", lost_if_the_goal_is_behind, labelled="gazebo", **task)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(RunWriter, "finish", lambda self: None)
        make_run(home / "killed", forwards, stop_after=1, **task)
    (home / "policies.py").write_text(POLICIES)
    for name, word in {
        "late": "--deadline=1e-6",
        "raised": f"--policy={home / 'policies.py'}:Raises",
        "misshapen": f"--policy={home / 'policies.py'}:Misshapen",
        "rejected": f"--load-path={scenarios}",
    }.items():
        main(["run", f"--scenarios={scenarios}", "--workers=1", "--no-report", f"--output={home / name}", word])
    return home


def study_of(runs, *names):
    entries = [StudyEntry(name, "world", "clean", 0, runs / name) for name in names]
    result = summarise_study(entries, {"clean": {}}, None)
    return result, study_report(result, runs)


def candidate(folder):
    run = Run(folder)
    status = run.record.status.value
    return Candidate(folder.name, folder, status, "", run.record, folder, run if status == "complete" else None)


def first_note(folder):
    return Run(folder).episode(2).note.rstrip(".")


@pytest.mark.parametrize(
    ("name", "cause", "remedy"),
    [
        ("absent", Cause.NOT_PLAYED, RESUMES),
        ("stopped", Cause.INTERRUPTED, RESUMES),
        ("killed", Cause.INTERRUPTED, RESUMES),
        ("late", Cause.DEADLINE, "give the same command a longer --deadline"),
        ("raised", Cause.POLICY_FAILED, "Mend the policy and run the study again"),
        ("misshapen", Cause.POLICY_FAILED, "Mend the policy and run the study again"),
        ("rejected", Cause.REJECTED, "Mend the checkpoint"),
        ("invalid", Cause.INVALID_EPISODES, "Resuming cannot help"),
        ("invalid_and_stopped", Cause.INVALID_EPISODES, "Resuming cannot help"),
    ],
)
def test_each_kind_of_unfinished_cell_has_its_own_remedy(runs, name, cause, remedy):
    assert open_run(runs / name).cause is cause
    result, document = study_of(runs, "complete", name)
    assert (result.exit_code, result.verdicts) == (ExitCode.INCOMPLETE, {})
    headline = " ".join(document.headline)
    assert remedy in headline and (RESUMES in headline) == (remedy == RESUMES)
    (table,) = [table for table in document.tables if table.title == "Not finished"]
    ((cell, _, shown_remedy),) = table.rows
    assert cell == f"{name} / world / clean" and remedy in shown_remedy


def test_cells_with_different_causes_are_each_told_theirs(runs):
    _, document = study_of(runs, "invalid", "absent", "raised")
    invalid, invalid_remedy, absent, absent_remedy, *raised = document.headline[1:]
    assert invalid.startswith("invalid / world / clean: invalid is invalid. 2 of 4 episodes")
    assert invalid.endswith(f"Episode 2 is the first invalid one: {first_note(runs / 'invalid')}.")
    assert invalid_remedy.startswith("Resuming cannot help") and "delete" not in invalid_remedy
    assert (absent, absent_remedy) == ("absent / world / clean: absent was not played.", RESUMES)
    assert "no such layer" in raised[-2] and raised[-1].startswith("Mend the policy")
    assert document.stamp == "Simulator: built-in simulator (not Gazebo); INCOMPLETE"


@pytest.mark.slow
def test_a_study_of_a_policy_that_answers_nan_says_so_and_the_remedy_works(cli):
    Path("policies.py").write_text(POLICIES)
    study = {
        "episodes": 2,
        "max_steps": 5,
        "worlds": ["reference-v1"],
        "methods": {"A": {"policy": "policies.py:Lost"}},
    }
    Path("study.yaml").write_text(json.dumps(study))
    words = "study", "study.yaml", "--output=out", "--workers=1"
    first = cli(*words)
    (cell,) = json.loads(Path("out/study.json").read_text())["cells"]
    note = Run(cell["runs"][0]).episode(0).note.rstrip(".")
    assert first.code == 5 and "nan" in note and note in cell["reason"]
    assert note in first.out and "same command resumes" not in first.out
    Path("policies.py").write_text(POLICIES.replace("np.nan", "0.5"))
    assert cli(*words).code == 0


@pytest.mark.parametrize(
    ("name", "remedy"),
    [("stopped", RESUMES), ("late", "a longer --deadline"), ("raised", "Mend the policy and confirm a new run")],
)
def test_an_unfinished_confirmation_has_the_remedy_of_its_live_run(runs, name, remedy):
    design = design_confirmation([Run(runs / "complete")], np.ones((1, 4)), 4, None, 0)
    result = summarise_confirmation(design, [runs / name], None)
    headline = " ".join(confirmation_report(result, runs).headline)
    assert (result.estimate, result.exit_code) == (None, ExitCode.INCOMPLETE)
    assert remedy in headline and (RESUMES in headline) == (remedy == RESUMES)
    assert RESUMES in confirmation_report(pending_confirmation(design), runs).headline[0]


def test_a_confirmation_with_invalid_episodes_names_the_folder_to_delete(runs):
    design = design_confirmation([Run(runs / "complete")], np.ones((1, 4)), 4, None, 0)
    result = summarise_confirmation(design, [runs / "invalid_live"], Interrupted("It is invalid."))
    headline = " ".join(confirmation_report(result, runs).headline)
    assert first_note(runs / "invalid_live") in headline and f"delete {runs / 'invalid_live'}," in headline
    assert RESUMES not in headline


@pytest.mark.parametrize(
    ("validation", "test", "remedy"),
    [
        (["complete"], "invalid", "Episode 2 is the first invalid one"),
        (["invalid"], None, "Episode 2 is the first invalid one"),
        (["complete", "raised"], None, "Mend the policy and rank again"),
        (["invalid", "late"], None, "a longer --deadline"),
        (["complete", "invalid", "invalid_and_stopped"], None, "with `--resume`"),
    ],
)
def test_an_unfinished_ranking_has_the_remedy_of_the_run_in_its_way(runs, validation, test, remedy):
    candidates = [candidate(runs / name) for name in validation]
    result = summarise_ranking(candidates, candidate(runs / test) if test else None, Interrupted("It ended."))
    document = ranking_report(result, runs, {})
    assert (result.winner, document.data["best"], document.data["test"]) == (None, None, None)
    advice = [line for line in document.headline[2:] if not line.startswith("Leading so far")]
    assert [remedy in line for line in advice] == [True]
