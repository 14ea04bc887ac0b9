"""A study's verdicts and changes, in simulations whose truth is known. `pytest -rP` prints the measured rates."""

import numpy as np
import pytest
from scipy.special import expit, ndtri
from scipy.stats import binomtest, ttest_ind

from velodyne_eval.analysis import seeds
from velodyne_eval.analysis.seeds import Goals
from velodyne_eval.analysis.standings import Standing, judge, lead_p

STUDIES = 600


def played(rng, rates, hardness):
    """Seeds with these true rates. Half of an episode's luck is its scenario's, which every method shares."""
    luck = (hardness + rng.standard_normal((len(rates), len(hardness)))) / 2**0.5
    return Goals(luck < ndtri(np.clip(rates, 1e-6, 1 - 1e-6))[:, None], np.arange(len(hardness)))


def standings(rng, methods, worlds=1, episodes=500):
    """Each method is its true success, the spread of its seeds, and their count. A seed is as good in every world."""
    rates = [mean + spread * rng.standard_normal(count) for mean, spread, count in methods]
    hardness = rng.standard_normal((worlds, episodes))
    contests = {world: dict(enumerate(played(rng, each, hardness[world]) for each in rates)) for world in range(worlds)}
    return [[verdict.standing for verdict in verdicts.values()] for verdicts in judge(contests).values()]


@pytest.mark.parametrize(
    ("methods", "worlds", "episodes"),
    [
        ([(0.7, 0.03, 5)] * 2, 1, 500),
        ([(0.7, 0.03, 5)] * 3, 2, 500),
        ([(0.7, 0.08, 5), (0.7, 0, 5)], 1, 500),
        ([(0.7, 0.05, 2), (0.7, 0.01, 5)], 1, 500),
        ([(0.7, 0.08, 3), (0.7, 0, 1)], 1, 500),
        ([(0.9, 0, 1)] * 3, 2, 100),
    ],
)
def test_equal_methods_are_seldom_called_worse(methods, worlds, episodes):
    rng = np.random.default_rng(0)
    studies = [standings(rng, methods, worlds, episodes) for _ in range(STUDIES)]
    false = np.mean([any(Standing.WORSE in world for world in study) for study in studies])
    print(f"{false:.1%}")
    assert false <= 0.05


@pytest.mark.parametrize(("level", "rivals"), [(0.55, 1), (0.8, 1), (0.8, 2)])
def test_a_lead_of_ten_points_is_found(level, rivals):
    rng = np.random.default_rng(0)
    methods = [(level, 0.03, 5)] + [(level - 0.1, 0.03, 5)] * rivals
    found = np.mean([standings(rng, methods)[0][:2] == [Standing.BEST, Standing.WORSE] for _ in range(STUDIES)])
    print(f"{found:.1%}")
    assert found >= 0.8


def goals_of(*counts, episodes=100):
    return Goals(np.arange(episodes) < np.array(counts)[:, None], np.arange(episodes))


def test_two_single_policies_get_the_exact_test_and_repeats_add_nothing():
    assert lead_p(goals_of(90), goals_of(83)) == pytest.approx(binomtest(0, 7).pvalue)
    repeated = [Goals(goals.reached.repeat(5, axis=1), np.arange(100).repeat(5)) for goals in map(goals_of, (90, 87))]
    assert lead_p(*repeated) == pytest.approx(binomtest(0, 3).pvalue)


def test_with_very_many_scenarios_it_is_welchs_test():
    ours = np.array([80, 85, 70, 90, 77]) * 1000
    theirs = np.array([70, 72, 69, 75, 66]) * 1000
    p = lead_p(goals_of(*ours, episodes=100_000), goals_of(*theirs, episodes=100_000))
    assert p == pytest.approx(ttest_ind(ours, theirs, equal_var=False).pvalue, rel=0.01)


def test_seeds_that_drive_alike_do_not_multiply_the_evidence_of_a_few_scenarios():
    assert lead_p(goals_of(*[90] * 9), goals_of(*[88] * 9)) > 0.1
    assert lead_p(goals_of(90, 90), goals_of(90, 90)) == 1


def test_one_method_is_best_even_in_a_tie():
    verdicts = judge({"world": {"a": goals_of(50), "b": goals_of(90), "c": goals_of(90)}})["world"]
    assert [verdict.standing.value for verdict in verdicts.values()] == ["worse", "best", "too_close"]
    assert verdicts["a"].behind == pytest.approx(0.4)


@pytest.mark.parametrize(
    ("draw", "least"),
    [
        (lambda rng, count: rng.beta(6, 1, count), 0.93),
        (lambda rng, count: expit(2 + 1.2 * rng.standard_normal(count)), 0.91),
        (lambda rng, count: np.clip(0.9 - rng.exponential(0.1, count), 0, 1), 0.88),
    ],
    ids=["beta", "logit-normal", "exponential"],
)
def test_the_interval_of_five_skewed_seeds_covers(draw, least):
    rng = np.random.default_rng(0)
    truth = draw(rng, 200_000).mean()
    cells = [played(rng, draw(rng, 5), rng.standard_normal(500)) for _ in range(1000)]
    covered = np.mean([low <= truth <= high for low, high in (seeds.mean_success(cell).interval for cell in cells)])
    print(f"{covered:.1%}")
    assert covered >= least


@pytest.mark.parametrize("count", [1, 3, 5])
def test_the_interval_of_a_change_covers_and_gains_from_the_pairing(count):
    rng = np.random.default_rng(0)
    intervals = []
    for _ in range(STUDIES):
        before = 0.75 + 0.08 * rng.standard_normal(count)
        after = before - 0.1 + 0.02 * rng.standard_normal(count) * (count > 1)
        hardness = rng.standard_normal(500)
        intervals.append(seeds.change_in_success(played(rng, after, hardness), played(rng, before, hardness)).interval)
    covered = np.mean([low <= -0.1 <= high for low, high in intervals])
    print(f"{covered:.1%}")
    assert covered >= 0.93 and np.ptp(intervals, axis=1).mean() < 0.17


def test_one_lost_episode_among_perfect_seeds_leaves_a_narrow_interval():
    assert seeds.mean_success(goals_of(200, 199, episodes=200)).interval[0] > 0.9
    assert seeds.mean_success(goals_of(0, 1, episodes=200)).interval[1] < 0.1


def test_four_scenarios_give_no_verdict_however_many_seeds_agree():
    assert lead_p(goals_of(*[100] * 5), goals_of(96)) > 0.1


def test_a_best_method_with_uncertain_seeds_does_not_shield_a_far_worse_one():
    methods = {"best": goals_of(40, 60), "steady": goals_of(*range(45, 50)), "poor": goals_of(*range(20, 25))}
    assert lead_p(methods["best"], methods["poor"]) > 0.05
    verdicts = judge({"world": methods})["world"]
    assert [verdict.standing.value for verdict in verdicts.values()] == ["best", "too_close", "worse"]
