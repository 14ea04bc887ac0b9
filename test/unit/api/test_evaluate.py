import logging
import signal
import tempfile

import numpy as np
import pytest
from made_runs import save_demo
from support import random_tensors, read_run, save, save_constant_actor

from velodyne_eval import evaluate, load_actor
from velodyne_eval.config.spec import RunSpec
from velodyne_eval.errors import CheckpointRejected, EvalError, InputError, Interrupted
from velodyne_eval.policy.actor import CompiledActor
from velodyne_eval.policy.architecture import actor_shapes
from velodyne_eval.task.profile import Profile


@pytest.fixture(scope="module")
def actor(tmp_path_factory):
    return save_constant_actor(tmp_path_factory.mktemp("actor") / "any name.pt", 0.5, 0.1)


def results_of(folder):
    summary = read_run(folder)[0]["summary"]
    return {
        "mean_episode_length": summary["mean_length"],
        "std_episode_length": summary["std_length"],
        "mean_return_r1": summary["mean_return"],
    }


@pytest.mark.filterwarnings("error::UserWarning")
def test_the_results_are_those_of_run_and_no_file_is_left(cli, tmp_path, actor, capsys, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    results = evaluate(load_path=actor)
    assert not list(tmp_path.iterdir()) and capsys.readouterr().out == ""
    cli("run", "--load-path", actor, "--no-report", "--output=run")
    assert results == results_of(tmp_path / "run")


def test_without_a_path_an_untrained_actor_is_evaluated_with_a_warning(cli, tmp_path):
    with pytest.warns(UserWarning, match="untrained"):
        results = evaluate(episodes=3)
    cli("run", "--policy=untrained", "--episodes=3", "--no-report", "--output=run")
    assert results == results_of(tmp_path / "run")


def test_a_config_folder_sets_the_profile_and_the_scenarios(tmp_path, actor):
    (tmp_path / "profile.yaml").write_text("goal_reward: 42\n")
    (tmp_path / "scenarios.yaml").write_text("scenarios: [{start: [0, 0, 0], goal: [0, 0]}]\n")
    assert evaluate(tmp_path, 1, actor) == {"mean_episode_length": 1, "std_episode_length": 0, "mean_return_r1": 42}
    with pytest.raises(InputError, match="only 1"):
        evaluate(tmp_path, 2, actor)


def test_bad_input_raises(tmp_path, actor):
    with pytest.raises(CheckpointRejected, match="does not exist"):
        evaluate(load_path=tmp_path / "absent.pth")
    with pytest.raises(InputError, match="does not exist"):
        evaluate(tmp_path / "absent", load_path=actor)
    with pytest.raises(InputError, match="episodes"):
        evaluate(episodes=0, load_path=actor)


def test_one_invalid_episode_leaves_no_score(actor, monkeypatch):
    def act(self, states):
        actions = np.ones((len(states), 2), np.float32)
        actions[2:] = np.nan
        return actions

    monkeypatch.setattr(CompiledActor, "act", act)
    with pytest.raises(EvalError, match=r"Episode 2 is invalid.*nan"):
        evaluate(episodes=3, load_path=actor)


def test_a_run_that_is_cut_short_leaves_no_score(actor, monkeypatch):
    monkeypatch.setattr(RunSpec, "deadline_wall_s", 0.0)
    with pytest.raises(Interrupted, match="deadline"):
        evaluate(load_path=actor)


def test_a_loaded_actor_predicts_for_one_state_or_a_batch(actor):
    policy = load_actor(str(actor))
    assert policy.predict(np.ones(24)) == (pytest.approx([0.5, 0.1]), None)
    assert policy.predict(np.ones((3, 24)))[0].shape == (3, 2)


def test_loading_holds_the_file_to_the_given_profile(tmp_path):
    profile = Profile(bins=40, hidden_widths=(16, 8))
    path = save(random_tensors(actor_shapes(profile)), tmp_path / "wide.pth")
    with pytest.raises(CheckpointRejected, match="44"):
        load_actor(path)
    assert load_actor(path, profile).state_size == 44


def test_a_real_checkpoint_scores_about_as_on_gazebo(material):
    results = evaluate(episodes=200, load_path=material / "checkpoints" / "cuda_pair" / "TD3_velodyne_actor.pth")
    assert 60 < results["mean_return_r1"] < 100


class Steady:
    """Drives on at one speed. Its second batch of episodes is interrupted, if it is told so."""

    def __init__(self, speed, interrupted=False):
        self.speed, self.interrupted, self.batches = speed, interrupted, 0

    def predict(self, observation, state, episode_start, deterministic):
        self.batches += state is None
        if self.interrupted and self.batches == 2:
            signal.raise_signal(signal.SIGINT)
        return np.tile([self.speed, 0.1], (len(observation), 1)), "going"


def test_an_object_resumes_only_a_run_whose_episodes_it_drives_again(tmp_path):
    settings = {"episodes": 300, "max_steps": 5, "no_report": True}
    with pytest.raises(KeyboardInterrupt):
        evaluate(policy=Steady(1.0, interrupted=True), output=tmp_path / "run", **settings)
    stopped = read_run(tmp_path / "run")
    assert (stopped[0]["reason"], stopped[0]["summary"]["scored"]) == ("Interrupted by Ctrl-C (SIGINT).", 256)
    with pytest.raises(InputError, match="drives episode 0 otherwise"):
        evaluate(policy=Steady(0.9), output=tmp_path / "run", resume=True, **settings)
    assert read_run(tmp_path / "run") == stopped
    resumed = evaluate(policy=Steady(1.0), output=tmp_path / "run", resume=True, **settings)
    assert resumed == evaluate(policy=Steady(1.0), **settings)


def test_a_notice_and_a_hint_reach_the_log_without_a_folder(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("velodyne_eval"), "propagate", True)
    evaluate(load_path=save_demo(tmp_path / "mirrored.pth", mirrored=True), max_steps=150)
    assert "`steering_sign: 1`" in caplog.text


def test_a_class_in_place_of_an_object_is_named():
    with pytest.raises(InputError, match=r"expected an object of it: Steady\(\)"):
        evaluate(policy=Steady)
