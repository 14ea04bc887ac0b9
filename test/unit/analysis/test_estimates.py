"""Intervals over seeds and scenarios, and the stratified estimate: each in a simulation whose truth is known."""

import numpy as np
import pytest
from scipy.special import expit, ndtri
from scipy.stats import mannwhitneyu, trim_mean
from support import read_lines

from velodyne_eval.analysis import seeds, strata
from velodyne_eval.analysis.seeds import Goals
from velodyne_eval.analysis.statistics import wilson_interval
from velodyne_eval.jobs.confirm import replay_chances
from velodyne_eval.policy.actor import CompiledActor
from velodyne_eval.policy.loader import admit
from velodyne_eval.rollout.job import Job
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.task.contract import Scenario
from velodyne_eval.task.scenario_file import ScenarioSource


def simulated(rng, count, level, seed_sd, scenario_sd, episodes=200, tasks=1):
    skill = level + seed_sd * rng.standard_normal((count, 1))
    chances = [expit(skill + 0.5 * task + scenario_sd * rng.standard_normal(episodes)) for task in range(tasks)]
    return [Goals(rng.random(each.shape) < each, np.arange(episodes)) for each in chances]


@pytest.mark.parametrize("count", [3, 5, 10])
@pytest.mark.parametrize(("level", "seed_sd", "scenario_sd"), [(1.5, 0.6, 1.5), (0, 1, 0.3), (3, 0.1, 2), (4, 0.7, 1)])
def test_a_cells_interval_covers_the_truth(count, level, seed_sd, scenario_sd):
    rng = np.random.default_rng(count)
    truth = expit(level + np.hypot(seed_sd, scenario_sd) * rng.standard_normal(1_000_000)).mean()
    ends = np.array(
        [seeds.mean_success(*simulated(rng, count, level, seed_sd, scenario_sd)).interval for _ in range(500)]
    )
    covered = ((ends[:, 0] <= truth) & (truth <= ends[:, 1])).mean()
    print(f"{covered:.1%}")
    assert covered >= 0.9 and np.ptp(ends, axis=1).mean() < 1.6 / count**0.5


@pytest.mark.slow
@pytest.mark.parametrize("count", [3, 5, 10])
def test_the_aggregates_intervals_cover_the_truth(count, monkeypatch):
    monkeypatch.setattr(seeds, "_DRAWS", 200)  # They only estimate a variance, so fewer add noise but no bias.
    rng, worlds, covered = np.random.default_rng(count), list("abc"), []
    normal = ndtri((np.arange(1000) + 0.5) / 1000)  # Evenly by probability, so that the truth has no noise.
    skills = 0.6 * normal[:, None, None] + np.reshape([1.3, 1], (2, 1, 1, 1))
    ours, theirs = expit(skills + 0.5 * np.arange(3)[:, None] + 1.5 * normal).mean(axis=-1)
    truths = seeds.interquartile_mean(ours), seeds.probability_of_improvement(ours, theirs)
    for _ in range(200):
        both = [simulated(rng, count, level, 0.6, 1.5, tasks=3) for level in (1.3, 1)]
        found = (
            seeds.aggregate(seeds.interquartile_mean, both[:1], worlds),
            seeds.aggregate(seeds.probability_of_improvement, both, worlds),
        )
        covered.append([each.interval[0] <= truth <= each.interval[1] for each, truth in zip(found, truths)])
    print(np.mean(covered, axis=0))
    assert (np.mean(covered, axis=0) >= 0.9).all()


def test_one_seed_has_wilsons_interval_and_repeats_do_not_narrow_it():
    reached = np.arange(50) < 40
    for repeats in (1, 4):
        goals = Goals(np.repeat(reached, repeats)[None], np.repeat(np.arange(50), repeats))
        assert seeds.mean_success(goals).interval == pytest.approx(wilson_interval(40, 50))


def test_conditions_that_share_their_scenarios_do_not_narrow_an_aggregate():
    tasks = [Goals(np.ones((1, 10), bool), np.arange(10))] * 4
    assert seeds.aggregate(seeds.interquartile_mean, [tasks], ["a"] * 4).interval == wilson_interval(10, 10)


def test_the_aggregates_are_the_trimmed_mean_and_mann_and_whitneys_statistic():
    ours, theirs = (np.random.default_rng(count).integers(0, 9, (count, 7)) / 8 for count in (5, 3))
    assert seeds.interquartile_mean(ours) == pytest.approx(trim_mean(ours, 0.25, axis=None))
    assert seeds.probability_of_improvement(ours, theirs) == pytest.approx(mannwhitneyu(ours, theirs)[0].mean() / 15)


def resampled(chances, results, count, rng, times=1500):
    """The estimate's bias, how many times less it varies than a plain sample's, and how often its interval covers."""
    layers, truth = strata.stratify(chances), results.mean()
    sizes = strata.allocate(layers, count)
    draws = ([results[rng.choice(each.episodes, size)] for each, size in zip(layers, sizes)] for _ in range(times))
    values, ends = map(np.array, zip(*(strata.estimate(layers, samples, len(chances) > 1) for samples in draws)))
    found = (
        values.mean() - truth,
        results.var() / count / values.var(),
        ((ends[:, 0] <= truth) & (truth <= ends[:, 1])).mean(),
    )
    print("bias {:+.4f}, variance {:.2f} times less, covers {:.1%}".format(*found))
    return found


@pytest.mark.parametrize("paired", [False, True])
@pytest.mark.parametrize("wrong_share", [0, 0.03, 0.1, 0.5, 1])
def test_the_estimate_is_unbiased_and_covers_however_wrong_the_predictions(wrong_share, paired):
    rng = np.random.default_rng(0)
    chances = np.where(rng.random((1 + paired, 1000)) < 0.15, 0.6, rng.random((1 + paired, 1000)) < 0.9)
    reached = (rng.random(chances.shape) < chances) ^ (rng.random(chances.shape) < wrong_share)
    bias, _, covered = resampled(chances, np.array([1.0, -1])[: 1 + paired] @ reached, 60, rng)
    assert abs(bias) < 0.008 and covered >= 0.93


def test_a_precision_is_priced_and_every_stratum_is_drawn_from():
    layers = strata.stratify(np.array([[1.0] * 800 + [0.5] * 199 + [0.0]]))
    assert strata.allocate(layers, 5).tolist() == [2, 1, 2] and strata.allocate(layers, 1000).tolist() == [800, 1, 199]
    count = strata.sample_for(layers, 0.05, False)
    assert (
        strata.expected_half_width(layers, count, False) <= 0.05 < strata.expected_half_width(layers, count - 1, False)
    )
    assert strata.sample_for(layers, 0.001, False) is None


@pytest.mark.slow
def test_on_the_recorded_gazebo_episodes_the_replays_cut_the_variance(material, task):
    chances, results = [], []
    for name in ("cuda_pair", "legacy_format", "middling"):
        episodes = read_lines(material / "gazebo" / f"episodes_{name}.jsonl")
        scenarios = tuple(Scenario(tuple(each["start"]), each["goal"], each["boxes"], 1.0) for each in episodes)
        actor = CompiledActor(admit(material / "checkpoints" / name / "TD3_velodyne_actor.pth").network)
        chances += replay_chances(Job(task, ScenarioSource(0, scenarios), actor, 500), Stop()).tolist()
        results += [each["outcome"] == "goal" for each in episodes]
    rng, chances, results = np.random.default_rng(0), np.tile(chances, 5)[None], np.tile(results, 5).astype(float)
    _, gain, covered = resampled(chances, results, 60, rng)
    assert gain >= 2.5 and covered >= 0.93
    for wrong in (1 - chances, rng.permutation(chances, axis=1), np.ones_like(chances)):
        assert resampled(wrong, results, 60, rng)[2] >= 0.93
