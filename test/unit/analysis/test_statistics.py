"""Intervals and tests, against published examples and against simulation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from velodyne_eval.analysis import statistics


@pytest.mark.parametrize(
    ("k", "n", "expected"),
    [(81, 263, (0.2553, 0.3662)), (15, 148, (0.0624, 0.1605)), (0, 20, (0, 0.1611)), (1, 29, (0.0061, 0.1718))],
)
def test_wilson_matches_the_examples_of_newcombe_1998(k, n, expected):
    assert statistics.wilson_interval(k, n) == pytest.approx(expected, abs=5e-5)


@given(st.integers(0, 500), st.integers(0, 500))
def test_wilson_is_scipys(goals, failures):
    n = max(goals + failures, 1)
    expected = stats.binomtest(goals, n).proportion_ci(method="wilson")
    assert statistics.wilson_interval(goals, n) == pytest.approx(tuple(expected), abs=1e-12)


def test_mcnemar_matches_the_statsdirect_manual():
    """Its example, from Armitage and Berry, has 12 and 2 discordant pairs."""
    assert mcnemar_p(12, 2) == mcnemar_p(2, 12) == pytest.approx(0.0129, abs=5e-5)
    assert mcnemar_p(0, 0) == 1


def test_the_paired_interval_matches_the_contingencytables_package():
    """Its example, from Cavo and others, has 6 and 16 discordant pairs among 161."""
    assert statistics.paired_interval(*moments(6, 16, 161)) == pytest.approx((-0.1195, -0.0032), abs=5e-5)


def test_holm_by_hand():
    assert statistics.holm([0.01, 0.04, 0.03]) == pytest.approx([0.03, 0.06, 0.06])
    assert statistics.holm([0.9, 0.6]) == [1, 1]
    assert statistics.holm([]) == []


@pytest.mark.parametrize(("n", "rate"), [(30, 0.5), (100, 0.9), (1000, 0.75)])
def test_wilson_covers_95_percent(n, rate):
    intervals = [statistics.wilson_interval(int(k), n) for k in np.random.default_rng(0).binomial(n, rate, 4000)]
    assert np.mean([low <= rate <= high for low, high in intervals]) == pytest.approx(0.95, abs=0.02)


@pytest.mark.parametrize(("n", "first", "second"), [(100, 0.18, 0.04), (1000, 0.05, 0.05)])
def test_the_paired_interval_covers_95_percent(n, first, second):
    draws = np.random.default_rng(0).multinomial(n, [first, second, 1 - first - second], 4000)
    intervals = [statistics.paired_interval(*moments(won, lost, n)) for won, lost, _ in draws.tolist()]
    assert np.mean([low <= first - second <= high for low, high in intervals]) == pytest.approx(0.95, abs=0.02)


def test_the_bootstrap_covers_95_percent_of_lopsided_returns():
    rng = np.random.default_rng(0)
    returns = np.where(rng.random((400, 100)) < 0.8, 100, -100) + rng.normal(0, 10, (400, 100))
    covered = [low <= 60 <= high for low, high in map(statistics.bootstrap_interval, returns)]
    assert np.mean(covered) == pytest.approx(0.95, abs=0.025)


def test_the_bootstrap_repeats_itself_and_needs_two_values():
    values = np.random.default_rng(1).normal(size=50)
    assert statistics.bootstrap_interval(values) == statistics.bootstrap_interval(values)
    assert statistics.bootstrap_interval(values[:1]) is None
    assert statistics.bootstrap_interval(np.full(5, 3.0)) == (3, 3)


@pytest.mark.parametrize(("won", "lost", "n"), [(9, 5, 100), (3, 0, 10)])
def test_the_advised_episodes_tell_about_four_times_in_five(won, lost, n):
    needed = statistics.pairs_to_tell(*moments(won, lost, n)[:2])
    draws = np.random.default_rng(0).multinomial(needed, [won / n, lost / n, 1 - (won + lost) / n], 300)
    assert 0.74 < np.mean([mcnemar_p(a, b) < 0.05 for a, b, _ in draws.tolist()]) < 0.93
    assert statistics.pairs_to_tell(*moments(won, lost, n)[:2], tests=6) > needed > n
    assert statistics.pairs_to_tell(*moments(won, won, n)[:2]) is None


def test_noise_alone_seldom_reads_as_a_regression():
    draws = np.random.default_rng(0).multinomial(500, [0.05, 0.05, 0.9], 1000).tolist()
    assert np.mean([lost > won and mcnemar_p(won, lost) < 0.05 for won, lost, _ in draws]) <= 0.025


def mcnemar_p(won, lost):
    return statistics.paired_p(np.repeat([1, -1], [won, lost]))


def moments(won, lost, n):
    return statistics.paired_moments(np.repeat([1, -1, 0], [won, lost, n - won - lost]), np.ones(n))


@given(st.integers(0, 40), st.integers(0, 40))
def test_the_unpaired_test_doubles_fishers_nearer_tail(count, other_count):
    table = [[count, 40 - count], [other_count, 60 - other_count]]
    nearer = min(stats.fisher_exact(table, alternative=tail)[1] for tail in ("less", "greater"))
    assert statistics.unpaired_p(count, 40, other_count, 60) == pytest.approx(min(1, 2 * nearer))
