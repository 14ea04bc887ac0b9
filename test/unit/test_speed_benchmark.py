"""The benchmark's arithmetic and its honesty. No test here depends on how long anything takes."""

import importlib
import itertools
import sys
from pathlib import Path

import numpy as np
import pytest
from support import ROOT

from velodyne_eval import load_actor
from velodyne_eval.config.study_inputs import StudyInputs
from velodyne_eval.policy.loader import DEMO_PATH
from velodyne_eval.task.profile import Profile
from velodyne_eval.task.scenario_file import load_scenarios
from velodyne_eval.task.task import Task
from velodyne_eval.world.suite import load_world

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The benchmark is for Linux")


@pytest.fixture
def speed(monkeypatch):
    monkeypatch.syspath_prepend(str(ROOT / "benchmarks"))
    return importlib.import_module("speed")


def test_ratios_and_their_geometric_mean(speed, monkeypatch, capsys):
    torch_rates = itertools.cycle([1000.0, 500.0, 2000.0])

    def time_fast_path(actor, episodes):
        return speed.Timing({"a.pth": 2000, "b.pth": 8000}[actor.name], 1.0, 4.0, 0.0)

    monkeypatch.setattr(speed, "time_fast_path", time_fast_path)
    monkeypatch.setattr(speed, "time_rival", lambda *_: speed.TorchTiming(next(torch_rates), (0.25, 0.5)))
    assert speed.main(["x/a.pth", "x/b.pth", "--sections", "torch", "--repeats", "3"]) == 0
    *_, first, _, mean = capsys.readouterr().out.splitlines()
    assert first == "| x/a.pth | 25.0% and 50.0% | 2,000 (2,000 to 2,000) | 2.00 (1.00 to 4.00) | 0.50 (0.25 to 1.00) |"
    assert mean.startswith("| geometric mean |") and mean.endswith("| 4.00 (2.00 to 8.00) | 1.00 (0.50 to 2.00) |")


@pytest.mark.slow
def test_a_real_run_is_measured(speed):
    timing = speed.time_fast_path(DEMO_PATH, 5, "--max-steps=2")
    assert timing.steps == 10
    assert 0 < timing.stepping_s < timing.process_s
    assert 50 < timing.peak_mb < 20_000  # Not bytes, kilobytes or gigabytes.


def test_the_seeds_of_the_study_differ_but_drive_alike(speed, tmp_path):
    paths = [str(tmp_path / f"{seed}.pth") for seed in range(3)]
    importlib.import_module("speed_runs").save_near_copies(DEMO_PATH, paths)
    states = np.ones((1, 24), np.float32)
    actors = [load_actor(path) for path in paths]
    assert len({actor.weights["layer_3.bias"].tobytes() for actor in actors}) == 3
    assert actors[-1].act(states) == pytest.approx(load_actor(DEMO_PATH).act(states), abs=1e-4)


@pytest.mark.slow
def test_a_run_that_does_not_complete_gives_no_figure(speed, tmp_path, capsys):
    assert speed.main([str(tmp_path / "absent.pth"), "--sections", "size"]) == 1
    out = capsys.readouterr().out
    assert "NOT MEASURED" in out and "does not exist" in out and "|" not in out


@pytest.mark.slow
def test_irsim_is_given_the_same_world(speed):
    pytest.importorskip("irsim", reason="IR-SIM is not installed")
    assert importlib.import_module("speed_rivals").time_irsim(DEMO_PATH, 1e-9).bin_error_m < 0.02


@pytest.mark.slow
def test_a_made_course_is_as_cluttered_as_barn_s_and_can_be_crossed(speed, tmp_path):
    study = speed.barn_study(speed.make_clone(tmp_path / "clone", 1), tmp_path / "study", 1)
    (column,) = StudyInputs(speed.listed_study(study, DEMO_PATH), launch_given=False).worlds
    task = Task(Profile(**column.keys), load_world(column.worlds[0]))
    (scenario,) = load_scenarios(Path(column.scenario_files[0]), task).listed
    assert 200 < len(task.fixed_shapes) < 340 and not task.world.unmodelled
    assert 9 < scenario.shortest_path_m < 10.5  # To go round the outside is longer.
