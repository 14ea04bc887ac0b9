"""An episode has the same typed values as it is made, pickled, written and read."""

import json
import math
import pickle
from dataclasses import replace

import numpy as np
import pytest
from support import DATA, read_run

from velodyne_eval.errors import InputError
from velodyne_eval.rollout.episode import Episode, make_episodes
from velodyne_eval.rollout.failures import Failure
from velodyne_eval.rollout.trace import ControllerAnswers, PlayedEpisode
from velodyne_eval.store.reader import NUMBERS, Run
from velodyne_eval.store.tally import Tally
from velodyne_eval.store.writer import RunWriter
from velodyne_eval.task.contract import Outcome, Scenario
from velodyne_eval.world.suite import load_world

SCENARIO = Scenario((0.0, 0.0, 0.0), (3.0, 4.0), ((1.0, 2.0),), shortest_path_m=4.7, repeat=2)
# Two steps on a live simulator: time, pose, command, least bin, the scan's age and one bin.
LIVE_TRACE = np.array([[0.1 * step, 0.5 * step, 0, 0, 1, 0, 5, 0.02, 5] for step in range(3)], np.float32)


def test_a_scored_episode_has_a_typed_value_for_everything_on_its_line(task):
    answers = ControllerAnswers(latency_s=0.012, unanswered_steps=1, clipped_steps=0, sideways_steps=2)
    played = PlayedEpisode(7, SCENARIO, Outcome.TIME_LIMIT, 1.23456789, LIVE_TRACE, retries=1, answers=answers)
    (episode,) = make_episodes(task, [played])
    assert (episode.episode, episode.steps, episode.total_return, episode.contact) == (7, 2, 1.234568, False)
    assert episode.outcome is Outcome.TIME_LIMIT
    assert episode.outcome == f"{episode.outcome}" == str(episode.outcome) == "time_limit"
    assert episode.failure is Failure.STILL_DRIVING
    assert episode.scenario == replace(SCENARIO, shortest_path_m=None)
    assert (episode.metrics["goal_distance_m"], episode.metrics["path_length_m"]) == (5, 1)
    assert math.isnan(episode.metrics["time_to_goal_s"])
    assert (episode.step_time_s, episode.scan_age_s, episode.answers) == (0.1, 0.02, answers)
    assert (episode.hit, episode.struck, episode.note, episode.retries) == (None, None, "", 1)
    assert episode.trace == LIVE_TRACE.tobytes()
    assert episode.line.endswith(
        b'"step_time_s":0.1,"scan_age_s":0.02,"contact":false,"hit":null,'
        b'"latency_s":0.012,"unanswered_steps":1,"clipped_steps":0,"sideways_steps":2,"repeat":2,"retries":1}\n'
    )
    older = Episode.from_line(episode.line.replace(b'"sideways_steps":2,', b""), episode.trace)
    assert older.answers == (0.012, 1, 0, None)
    assert Episode.from_line(episode.line, episode.trace) == pickle.loads(pickle.dumps(episode)) == episode


def test_an_invalid_episode_has_its_note_and_no_measure(task):
    (episode,) = make_episodes(task, [PlayedEpisode(0, SCENARIO, Outcome.INVALID, 0.0, LIVE_TRACE, "It broke.")])
    assert (episode.note, episode.failure, episode.contact, episode.answers) == ("It broke.", None, None, None)
    assert all(map(math.isnan, episode.metrics.values()))
    tally = Tally()
    tally.add(episode)
    assert (tally.finished, tally.invalid, tally.counts["invalid"], list(tally.returns)) == (1, [0], 1, [])


@pytest.mark.parametrize("name", ["format_1/over_ros", "format_2/with_profile", "format_2/with_movers"])
def test_a_stored_run_gives_its_episodes_and_columns(name):
    run = Run(DATA / name)
    lines = read_run(DATA / name)[1]
    episodes = [run.episode(index) for index in range(len(run))]
    assert b"".join(episode.line for episode in episodes) == (DATA / name / "episodes.jsonl").read_bytes()
    assert b"".join(episode.trace for episode in episodes) == (DATA / name / "trajectories.f32").read_bytes()
    for episode, line in zip(episodes, lines):
        assert json.loads(json.dumps(episode.scenario.entry())).items() <= line.items()
        assert episode.scenario == run.scenario(episode.episode)
        assert (episode.failure, episode.note) == (line.get("failure"), line.get("note", ""))
    for key in NUMBERS:
        np.testing.assert_array_equal(run.column(key), np.array([line.get(key) for line in lines], float))


def test_a_run_that_ended_before_its_first_episode_resumes_but_not_in_another_world(cli):
    assert cli("run", "--model-dir=nowhere", "--episodes=4", "--max-steps=60", "--no-report", "--output=run").code == 3
    run = Run("run")
    assert len(run) == 0
    elsewhere = run.record.model_copy(update={"world": Run(DATA / "format_2/with_movers").record.world})
    with pytest.raises(InputError, match="another world"):
        RunWriter(run.folder, elsewhere, load_world("movers-v1"), run)
    assert cli("run", "--resume=run", "--policy=reactive").code == 0
    assert read_run("run")[1] == read_run(DATA / "format_2/complete")[1]
