"""The lab's statistics, against printed values and against simulation."""

import math

import numpy as np
import pytest
from scipy import stats

from headwise.lab.studies.scaling_law import Law, fit_law
from headwise.lab.studies.statistics import against, estimate, paired, proportion, spearman, untrained


@pytest.mark.parametrize(("count", "comparisons", "t"), [(2, 1, 12.706), (3, 1, 4.303), (11, 5, 3.169)])
def test_an_interval_reaches_as_far_as_the_printed_tables_of_t(count, comparisons, t):
    values = np.arange(count, dtype=float)
    found = estimate(values, comparisons)
    assert found.high - found.mean == pytest.approx(t * values.std(ddof=1) / count**0.5, rel=2e-4)


def test_a_paired_interval_uses_only_the_seeds_that_both_have():
    first, second = np.random.default_rng(0).normal(size=(2, 6))
    gap = paired(dict(enumerate(first)) | {99: 1e9}, dict(enumerate(second)), comparisons=5)
    assert (gap.low, gap.high) == pytest.approx(stats.ttest_rel(first, second).confidence_interval(0.99))
    assert paired({1: 0.0}, {2: 0.0}) is None


@pytest.mark.parametrize("successes", [0, 7, 40])
def test_wilsons_interval(successes):
    ours = proportion(successes, 40)
    z = 1.959964
    reach = z * math.sqrt(successes * (1 - successes / 40) + z**2 / 4)
    wanted = [(successes + z**2 / 2 + sign * reach) / (40 + z**2) for sign in (-1, 1)]
    assert [ours.low, ours.high] == pytest.approx(wanted, abs=1e-6)


def test_one_sample_or_equal_ones_show_no_difference():
    assert estimate([5.0]).sign == estimate([0, 0, 0]).sign == 0
    assert f"{estimate([5.0]).as_change():.0f}" == "147"
    assert estimate([5.0, 5.1, 4.9]).times(-1).sign == -1


def simulated(generator, effects, noises):
    luck = generator.normal(size=3) * 10  # of each seed, which pairing must remove
    rows = enumerate(zip(effects, noises, strict=True))
    return {
        str(n): dict(enumerate(luck + mean + noise * generator.normal(size=3))) for n, (mean, noise) in rows
    }


@pytest.mark.parametrize(
    ("pooled", "noises"),
    [(False, [1] * 8), (True, [1] * 8), (True, [1] * 6 + [3, 3]), (False, [1] * 7 + [9])],
)
def test_equal_arms_seldom_have_a_winner(pooled, noises):
    generator = np.random.default_rng(0)
    trials = [against(simulated(generator, [0] * 8, noises), "0", pooled) for _ in range(600)]
    assert np.mean([any(gap.sign for gap in gaps.values()) for gaps in trials]) < 0.07


def test_pooling_finds_what_three_seeds_alone_cannot():
    generator = np.random.default_rng(0)
    samples = [simulated(generator, [0] * 19 + [4], [1] * 20) for _ in range(50)]
    found = [np.mean([against(each, "0", pooled)["19"].sign for each in samples]) for pooled in (False, True)]
    assert found[0] < 0.25 and found[1] > 0.75


def test_an_arm_at_chance_is_untrained():
    assert untrained([5.0, 4.9], chance=5.0, perfect=0.0) and not untrained([4.0], 5.0, 0.0)
    assert untrained([0.11], chance=0.1, perfect=1.0) and untrained([math.nan], 0.1, 1.0)


def test_ranks_share_ties():
    assert spearman([3, 1, 3, 9], [1, 2, 3, 4]) == pytest.approx(
        np.corrcoef([2.5, 1, 2.5, 4], range(4))[0, 1]
    )


def test_no_term_of_a_fitted_law_is_negative():
    fitted = fit_law([(n, d, 1 + n / 1e3 + 9 / d**0.3) for n in (10, 100, 1000) for d in (10, 100, 1000)])
    assert min(fitted) >= 0


def test_the_fit_recovers_a_published_law():
    law = Law(1.69, 406.4, 0.34, 410.7, 0.28)
    fitted = fit_law([(n, d, law.loss(n, d)) for n in (1e7, 1e8, 1e9, 1e10) for d in (1e9, 1e10, 1e11)])
    assert (fitted.floor, fitted.alpha, fitted.beta) == pytest.approx((1.69, 0.34, 0.28), abs=0.005)
    assert fitted.loss(7e10, 1.4e12) == pytest.approx(law.loss(7e10, 1.4e12), rel=0.002)
