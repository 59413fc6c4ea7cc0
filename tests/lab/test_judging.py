"""The checks that stand between an interval and a verdict. Power is held against simulated studies."""

import re

import numpy as np
import pytest
from scipy import stats

from headwise.lab.studies.judging import Budget, Judge, ceiling, control, floor
from headwise.lab.studies.statistics import Estimate, estimate, samples_to_see

BUDGET = Budget(scale=2, seeds=3)
CLEAR, NOISY, QUIET = estimate([0.10, 0.11, 0.09]), estimate([0.05, -0.04, 0.0]), estimate([1e-3, -1e-3, 0])


def with_unit_noise(count):
    values = np.arange(count)
    return estimate(values / values.std(ddof=1))


def share_seen(effect, count):
    studies = np.random.default_rng(0).normal(effect, 1, (4000, count))
    return np.mean(stats.ttest_1samp(studies, 0, axis=1).pvalue < 0.05)


@pytest.mark.parametrize("count", [2, 3, 10, 200])
def test_the_smallest_effect_is_seen_four_times_in_five(count):
    assert 0.78 < share_seen(with_unit_noise(count).smallest_effect, count) < 0.87


@pytest.mark.parametrize("effect", [0.3, 1.0, 2.0])
def test_the_seeds_that_would_do_are_enough_and_half_of_them_are_not(effect):
    needed = samples_to_see(effect, with_unit_noise(3))
    assert share_seen(effect, needed // 2) < 0.7 and share_seen(effect, needed) > 0.78


def test_no_difference_is_reported_only_by_a_study_that_could_have_seen_one():
    judge = Judge([], BUDGET, matters=0.02)
    gaps = CLEAR, CLEAR.times(-1), QUIET, NOISY, estimate([5.0]), None
    verdicts = [judge.direction("claim", gap, "above") for gap in gaps]
    assert [verdict.outcome for verdict in verdicts] == [
        *("supported", "contradicted", "no difference shown"),
        *("uninformative", "uninformative", "not measured"),
    ]
    assert [verdict.smallest_effect for verdict in verdicts] == ["3.6%", "3.6%", "0.4%", "16.0%", None, None]
    assert re.search(r"--seeds 4\d ", verdicts[3].failed_checks[0].remedy)
    assert "--seeds 3" in verdicts[4].failed_checks[0].remedy


def test_two_things_are_level_only_if_the_whole_interval_says_so():
    judge, borderline = Judge([], BUDGET, matters=0.02), estimate([0.019, 0.02, 0.021])
    outcomes = [judge.level("claim", gap).outcome for gap in (QUIET, CLEAR, borderline, NOISY)]
    assert outcomes == ["supported", "contradicted", "uninformative", "uninformative"]


def test_an_interval_across_a_margin_is_no_finding_of_no_difference():
    judge, gap = Judge([], BUDGET, matters=0.05), estimate([0.04, 0.044, 0.048])
    verdict = judge.direction("It loses under 5%.", gap, "below", mark=0.05)
    assert gap.sign and verdict.outcome == "uninformative"
    assert f"--seeds {samples_to_see(0.006, gap)} " in verdict.failed_checks[0].remedy


def test_the_seeds_that_would_do_allow_for_other_comparisons():
    gap = estimate([0, 0.01, 0.02], comparisons=7)
    needed = samples_to_see(0.02, gap)
    spreads = (estimate(0.01 * np.arange(n) / np.arange(n).std(ddof=1), 7) for n in (needed - 1, needed))
    assert [each.smallest_effect <= 0.02 for each in spreads] == [False, True]


@pytest.mark.parametrize(
    ("check", "remedy"),
    [
        (control("known", NOISY, "above", BUDGET), "--scale 8"),
        (control("known", CLEAR, "below", BUDGET), "--scale 8"),
        (control("known", CLEAR, "above", BUDGET, mark=0.2, remedy="other data"), "other data"),
        (control("known", None, "above", BUDGET), "--scale 8"),
        (control("known", estimate([0.05, 0.1, 0.15]), "above", BUDGET), "--seeds 5"),
        (floor("loss", {"a": 5.9, "b": 6.1}, 6, 0, "longer"), "longer"),
        (ceiling("BLEU", {"a": 99, "b": 96}, 0, 100, "harder"), "harder"),
    ],
)
def test_one_failed_check_withholds_even_a_clear_result(check, remedy):
    passed = [
        control("known", CLEAR, "above", BUDGET),
        floor("loss", {"a": 5.9, "b": 3}, 6, 0, ""),
        ceiling("BLEU", {"a": 99, "b": 60}, 0, 100, ""),
    ]
    judge = Judge(passed, BUDGET, matters=0.02)
    assert judge.direction("claim", CLEAR, "below").outcome == "contradicted"
    verdict = judge.also(check).direction("claim", CLEAR, "below")
    assert (verdict.outcome, verdict.failed_checks) == ("uninformative", [check]) and remedy in check.remedy


def test_each_kind_of_budget_names_its_own_option():
    cases = Estimate(0.0, -0.1, 0.1, count=100)
    assert "--scale 4.1 " in Budget(scale=0.5).to_see(0.05, cases)  # 0.5 × (0.143 / 0.05)²
    assert "over 100 seeds" in BUDGET.to_see(0.001, NOISY)
    assert Budget(scale=1, fixed="A deeper model.").to_see(0.01, cases) == "A deeper model."
