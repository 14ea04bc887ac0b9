"""What a run's page says of near misses and of detours."""

from pathlib import Path

import pytest
from made_runs import make_run, make_spec, write_scenarios
from support import DATA

from velodyne_eval.execution import near_misses
from velodyne_eval.execution.executor import Executor
from velodyne_eval.report.run_report import run_report
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.sim.lidar import Lidar
from velodyne_eval.store.reader import Run
from velodyne_eval.world.geometry import Cylinder, World

STRAIGHT_ON = """
import numpy as np

class Policy:
    def predict(self, observation, state=None, episode_start=None, deterministic=True):
        return np.tile([{speed}, 0.0], (len(observation), 1)), None
"""


@pytest.fixture(autouse=True)
def post(tmp_path, monkeypatch, no_hints):
    """A world with a post of radius 0.3 m at the origin. No page is written."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("velodyne_eval.execution.finish._write_page", lambda *_, **__: None)
    world = World("post", (Cylinder("post", (0.0, 0.0, 0.5), 0.3, 1.0),), {"post": (0.0, 0.0, 0.0, 0.0)})
    Path("world.json").write_text(world.to_json())


def lanes(*offsets_m, speed="0.0", **settings):
    """Settings that drive straight past the post, at these distances from its middle."""
    Path("straight.py").write_text(STRAIGHT_ON.format(speed=speed))
    entries = [{"start": [-1.2, y, 0], "goal": [1.2, y]} for y in offsets_m]
    task = {"world": "world.json", "scenarios": write_scenarios(Path("s.json"), *entries), "max_steps": 70}
    return {"policy": "straight.py:Policy", "no_report": False, **task, **settings}


def headline():
    return " ".join(run_report(Run("run"), with_figures=False, hurried=True).headline)


def test_a_graze_is_a_near_miss_and_a_crash_is_not():
    built = Lidar.of.cache_info().misses
    make_run(Path("run"), **lanes(0, 0.58, -0.58, 2))
    assert Run("run").record.near_misses.model_dump() == {"replayed": 3, "goal": 2, "contact": 1, "time_limit": 0}
    assert "Of 3 collisions, 2 were only near misses" in headline()
    assert Lidar.of.cache_info().misses == built + 1


def test_a_sample_is_called_one(monkeypatch):
    monkeypatch.setattr(near_misses, "MOST_REPLAYS", 2)
    make_run(Path("run"), **lanes(0.58, 0.59, -0.58))
    assert "3 had no contact. In a random sample of 2 of those, 2 were only near misses" in headline()


@pytest.mark.parametrize("why", [{"labelled": "gazebo"}, {"no_report": True}, {"speed": "np.random.rand() / 9"}])
def test_without_a_true_replay_only_the_episodes_speak(why):
    assert make_run(Path("run"), **lanes(0, 0.58, **why))["near_misses"] is None
    assert "Of 2 collisions, 2 had no contact" in headline() and "near miss" not in headline()


@pytest.mark.parametrize("trouble", [lambda stop: stop.request("Ctrl-C"), lambda _: 1 / 0])
def test_trouble_in_the_replay_costs_the_run_nothing(monkeypatch, trouble):
    stop = Stop()
    sample = near_misses._sample
    monkeypatch.setattr(near_misses, "_sample", lambda run: trouble(stop) or sample(run))
    record, _ = Executor(stop, quiet=True).execute(make_spec(Path("run"), **lanes(0.58)))
    assert (record.exit_code, Run("run").record.summary.collision, record.near_misses) == (0, 1, None)


@pytest.mark.parametrize(("each", "said"), [(10, True), (3, False)])
def test_detours_are_banded_and_a_difference_needs_evidence(each, said):
    offsets_m = [place + step / 1000 for place in (0, 2) for step in range(each)]
    make_run(Path("run"), **lanes(*offsets_m, no_report=True))
    bands = run_report(Run("run"), with_figures=False, hurried=True).data["success_by_detour"]
    # Round a disc of about 0.5 m, the 2.4 m become about 2.6 m.
    assert [(band["from_share"], band["count"], band["of"]) for band in bands] == [(0, each, each), (0.01, 0, each)]
    assert ("Success is 100% on direct routes and 0% on the others." in headline()) == said


def test_a_run_from_before_contact_was_judged_says_nothing_of_it():
    document = run_report(Run(DATA / "format_1/complete"), with_figures=False, hurried=True)
    assert document.data["near_misses"] is None and "no contact" not in " ".join(document.headline)
