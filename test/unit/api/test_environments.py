import subprocess
import sys
import warnings

import gymnasium
import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from gymnasium.utils.env_checker import check_env
from support import ROOT, read_run

from velodyne_eval import load_baseline
from velodyne_eval.api.env import NavigationEnv
from velodyne_eval.api.vector_env import NavigationVectorEnv
from velodyne_eval.errors import InputError
from velodyne_eval.report.drawing import GOAL_COLOUR, ROBOT_COLOUR
from velodyne_eval.task.profile import Profile
from velodyne_eval.task.sampling import sample_scenarios

ENV_ID = "velodyne_eval:VelodyneNav-v0"
AHEAD = [1.0, 0.0]
STILL = [-1.0, 0.0]
TO_GOAL = {"start": [0, -1, 1.5708], "goal": [0, 0]}
TO_WALL = {"start": [1.5, 4.2, 1.5708], "goal": [0, 0]}


def play(env, policy, **reset):
    state, _ = env.reset(**reset)
    total = 0.0
    steps = 0
    while True:
        state, reward, terminated, truncated, info = env.step(policy(state))
        assert state in env.observation_space
        total += reward
        steps += 1
        if terminated or truncated:
            assert (info["true_return"], info["true_length"]) == (pytest.approx(total), steps)
            return terminated, truncated, info


def test_gymnasium_finds_no_fault():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.filterwarnings("ignore", ".*opens no window")
        warnings.filterwarnings("ignore", category=DeprecationWarning)
        check_env(gymnasium.make(ENV_ID).unwrapped)


@pytest.mark.slow
@pytest.mark.parametrize("imports", ["velodyne_eval, gymnasium", "gymnasium, velodyne_eval"])
def test_the_environment_is_registered_whichever_package_comes_first(imports):
    code = f"import {imports}; import velodyne_eval; print(gymnasium.spec('VelodyneNav-v0').vector_entry_point)"
    assert "NavigationVectorEnv" in subprocess.check_output([sys.executable, "-W", "error:WARN", "-c", code], text=True)


@pytest.mark.slow
def test_the_package_is_light_and_works_when_catkin_executes_its_text(tmp_path):
    package = ROOT / "src" / "velodyne_eval"
    (tmp_path / "velodyne_eval").mkdir()
    relay = f"__path__.append({str(package)!r})\nexec(open({str(package / '__init__.py')!r}).read())"
    (tmp_path / "velodyne_eval" / "__init__.py").write_text(relay)
    code = """
import importlib.util, sys, velodyne_eval
assert "src" not in velodyne_eval.__file__.split("/")[-3]
assert importlib.util.find_spec("gymnasium") and not hasattr(velodyne_eval, "nothing")
assert not {"torch", "numba"} & set(sys.modules)
from velodyne_eval import evaluate_policy
assert "VelodyneNav-v0" in sys.modules["gymnasium"].registry
assert not {"torch", "stable_baselines3"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


def test_the_episodes_are_those_that_run_plays(cli, tmp_path):
    cli("run", "--policy=reactive", "--seed=5", "--episodes=12", "--max-steps=60", "--no-report", "--output=run")
    expected = [(each["outcome"], each["steps"], each["return"]) for each in read_run(tmp_path / "run")[1]]
    assert {"goal", "time_limit"} <= {outcome for outcome, _, _ in expected}
    env = gymnasium.make(ENV_ID, max_steps=60)
    policy = load_baseline("reactive")
    infos = [play(env, lambda state: policy.predict(state)[0], seed=None if i else 5)[2] for i in range(12)]
    assert [(info["outcome"], info["true_length"], info["true_return"]) for info in infos] == expected
    assert {info["simulator"] for info in infos} == {"builtin"}


@pytest.mark.parametrize(
    ("scenario", "action", "ending"),
    [(TO_GOAL, AHEAD, (True, False, "goal")), (TO_WALL, AHEAD, (True, False, "collision")),
     (TO_GOAL, STILL, (False, True, "time_limit"))],
)  # fmt: skip
def test_endings_are_kept_apart(scenario, action, ending):
    env = NavigationEnv(max_steps=20)
    terminated, truncated, info = play(env, lambda _: action, options={"scenario": scenario})
    assert (terminated, truncated, info["outcome"]) == ending
    assert info["is_success"] == (info["outcome"] == "goal")
    with pytest.raises(ResetNeeded, match="has ended"):
        env.step(action)


def test_a_goal_on_the_last_step_is_not_a_time_limit():
    options = {"scenario": {"start": [0, 0, 0], "goal": [0, 0]}}
    assert play(NavigationEnv(max_steps=1), lambda _: STILL, options=options)[:2] == (True, False)


def test_the_profile_sets_the_spaces_and_the_rules(tmp_path):
    (tmp_path / "profile.yaml").write_text("bins: 8\nbin_scale: 0.1\ngoal_reward: 7\nlinear_range_m_s: [0.2, 0.6]\n")
    env = gymnasium.make(ENV_ID, profile=tmp_path / "profile.yaml")
    state, _ = env.reset(options={"scenario": {"start": [0, 0, 0], "goal": [0.1, 0]}})
    assert state in env.observation_space
    assert env.observation_space.high[:8].tolist() == [1.0] * 8
    state, reward, *_ = env.step(AHEAD)
    assert (len(state), reward, state[-2]) == (12, 7, pytest.approx(0.6))


def test_a_world_that_is_partly_modelled_must_be_accepted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mesh = "<geometry><mesh><uri>model://absent/shape.dae</uri></mesh></geometry>"
    model = f"<model name='statue'><link name='link'><collision name='c'>{mesh}</collision></link></model>"
    (tmp_path / "odd.world").write_text(f"<sdf version='1.6'><world name='odd'>{model}</world></sdf>")
    with pytest.raises(InputError, match="statue"):
        gymnasium.make(ENV_ID, world="odd.world")
    assert gymnasium.make(ENV_ID, world="odd.world", accept_unmodelled=True).reset(seed=0)[0][:20].min() == 10


def test_unseeded_environments_differ_and_a_constructor_seed_holds():
    assert not np.array_equal(NavigationEnv().reset()[0], NavigationEnv().reset()[0])
    assert np.array_equal(NavigationEnv(seed=3).reset()[0], NavigationEnv().reset(seed=3)[0])


@pytest.mark.parametrize(
    ("action", "cause"), [([1.5, 0], r"\[-1, 1\]"), ([np.nan, 0], "nan"), ([0, 0, 0], "shape"), ([[0, 0]], "shape")]
)
def test_an_action_that_breaks_the_contract_is_refused(action, cause):
    env = NavigationEnv(seed=0)
    env.reset()
    with pytest.raises(InputError, match=cause):
        env.step(action)


@pytest.mark.parametrize(
    ("misuse", "cause"),
    [
        (lambda: NavigationEnv(render_mode="ansi"), "rgb_array"),
        (lambda: NavigationEnv(max_steps=501), "at most 500"),
        (lambda: NavigationEnv(max_steps=0), "max_steps"),
        (lambda: NavigationEnv(max_episode_steps=0), "max_episode_steps is 0"),
        (lambda: NavigationEnv().reset(options={"scenario": [0, 0]}), "scenario is a list"),
        (lambda: NavigationEnv().reset(seed=-1), "seed is -1"),
        (lambda: NavigationEnv().reset(options={"senario": TO_GOAL}), "senario"),
        (lambda: NavigationEnv().reset(options={"scenario": {"start": [5.4, 0, 0], "goal": [0, 0]}}), "obstacle"),
        (lambda: NavigationVectorEnv(0), "num_envs"),
        (lambda: NavigationVectorEnv(2, autoreset_mode="never"), "NextStep"),
        (lambda: NavigationVectorEnv(2).reset(options={"reset_mask": np.array([True, False])}), "first reset"),
        (lambda: NavigationVectorEnv(2).reset(options={"reset_mask": np.array([0, 1])}), "booleans"),
    ],
)
def test_misuse_is_explained(misuse, cause):
    with pytest.raises(InputError, match=cause):
        misuse()


def test_step_needs_a_reset_first():
    with pytest.raises(ResetNeeded):
        NavigationVectorEnv(1).step([AHEAD])


def test_make_vec_gives_the_native_vector():
    options = {"profile": Profile(bins=8)}
    if gymnasium.__version__.startswith("0."):
        with pytest.raises(InputError, match="did not pass on profile"):
            gymnasium.make_vec(ENV_ID, vectorization_mode="custom", **options)
        options = {"vectorization_mode": "custom", "vector_kwargs": options}
    envs = gymnasium.make_vec(ENV_ID, num_envs=3, **options)
    assert isinstance(envs.unwrapped, NavigationVectorEnv)
    assert envs.reset(seed=0)[0] in envs.observation_space
    assert envs.step(envs.action_space.sample())[0].shape == (3, 12)
    envs.close()


def test_each_part_of_a_vector_has_its_own_scenarios_however_fast_it_plays(task):
    envs = NavigationVectorEnv(3, autoreset_mode="Disabled")
    goals = [each.goal for each in sample_scenarios(task, 9, range(3 * 80))]
    assert list(map(tuple, envs.reset(seed=9)[1]["goal"])) == goals[:3]
    turns = np.zeros(3, int)
    for step in range(1, 80):
        mask = np.array([step % 20 == 0, True, False])
        turns += mask
        info = envs.reset(options={"reset_mask": mask})[1]
        assert list(map(tuple, info["goal"])) == [goals[3 * turn + i] for i, turn in enumerate(turns)]


def ended_vector(mode):
    envs = NavigationVectorEnv(2, autoreset_mode=mode, max_steps=1)
    envs.reset(seed=0)
    return envs, envs.step([AHEAD, AHEAD])


def test_next_step_mode_spends_a_step_on_the_reset():
    envs, (states, _, _, truncated, _) = ended_vector("NextStep")
    assert truncated.all() and (states[:, -2] == 1).all()
    states, rewards, terminated, truncated, info = envs.step([AHEAD, AHEAD])
    assert not (
        states[:, -2].any() or rewards.any() or terminated.any() or truncated.any() or info["true_length"].any()
    )


def test_same_step_mode_keeps_the_last_state_in_the_info():
    states, _, _, truncated, info = ended_vector("SameStep")[1]
    assert truncated.all() and not states[:, -2].any()
    last_states = info["final_observation" if gymnasium.__version__.startswith("0.") else "final_obs"]
    assert np.array_equal(np.stack(last_states), ended_vector("NextStep")[1][0])


def test_disabled_mode_never_resets():
    with pytest.raises(ResetNeeded):
        ended_vector("Disabled")[0].step([AHEAD, AHEAD])


def centre_of(frame, colour):
    """The median row and column of the pixels with about this hue."""
    wanted = 255 - np.frombuffer(bytes.fromhex(colour[1:]), np.uint8).astype(float)
    ink = 255.0 - frame
    size = np.linalg.norm(ink, axis=2)
    return np.median(np.argwhere((size > 100) & (ink @ wanted > 0.998 * size * np.linalg.norm(wanted))), axis=0)


def test_frames_show_the_robot_moving_and_the_goal():
    env = NavigationEnv(render_mode="rgb_array")
    env.reset(options={"scenario": {"start": [0, -1, 1.5708], "goal": [1, -4]}})
    before = env.render()
    for _ in range(15):
        env.step(AHEAD)
    after = env.render()
    assert before.dtype == np.uint8 and before.shape == after.shape == (576, 576, 3)
    assert centre_of(after, ROBOT_COLOUR)[0] < centre_of(before, ROBOT_COLOUR)[0] - 30
    assert (centre_of(before, GOAL_COLOUR) > centre_of(before, ROBOT_COLOUR) + 30).all()


def test_a_vector_renders_each_part():
    envs = NavigationVectorEnv(2, render_mode="rgb_array", profile=Profile(bins=8))
    envs.reset(seed=0)
    first, second = envs.render()
    assert (first != second).any()


def test_human_mode_says_when_there_is_no_window():
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    figures = pyplot.get_fignums()
    env = NavigationEnv(render_mode="human")
    with pytest.warns(UserWarning, match="opens no window"):
        env.reset(seed=0)
    assert env.render() is None
    env.close()
    assert pyplot.get_fignums() == figures
