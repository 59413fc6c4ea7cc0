"""Intervals for means and for paired differences. Every verdict of the lab comes from these."""

import math
from bisect import bisect_left
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

LEVEL = 0.95
# An effect of this many times an interval's reach is seen four times in five: (1.96 + 0.84) / 1.96.
# That is for a known variance, and with Student's wider intervals it is seen a little more often.
_REACHES_TO_SEE = 1.43
_MOST_SAMPLES = 10**9
Key = TypeVar("Key", bound=Hashable)  # a seed, or a test case


@dataclass(frozen=True)
class Estimate:
    """A mean and its interval. One sample has no interval, and so shows no difference."""

    mean: float
    low: float = -math.inf
    high: float = math.inf
    count: int = 1
    freedom: int | None = None  # of the variance, if the interval is Student's
    level: float = LEVEL  # which is higher where several intervals must hold at once

    @property
    def bounded(self) -> bool:
        return math.isfinite(self.low) and math.isfinite(self.high)

    @property
    def reach(self) -> float:
        return (self.high - self.low) / 2

    @property
    def smallest_effect(self) -> float:
        """That a study with this much noise would see, four times in five."""
        return _REACHES_TO_SEE * self.reach

    @property
    def sign(self) -> int:
        """1 or -1 if the whole interval is on that side of zero, and otherwise 0."""
        return (self.low > 0) - (self.high < 0)

    def as_change(self) -> "Estimate":
        """A difference of logarithms as a relative change: 0.1 is 10% more."""
        if not self.bounded:
            return Estimate(math.expm1(self.mean), count=self.count)
        mean, low, high = (math.expm1(min(each, 700)) for each in (self.mean, self.low, self.high))
        return replace(self, mean=mean, low=low, high=high)

    def at_least(self, reach: float) -> "Estimate":
        """With its interval widened, if need be, to go this far on each side."""
        low, high = min(self.low, self.mean - reach), max(self.high, self.mean + reach)
        return replace(self, low=low, high=high)

    def allowing_for(self, cases: int) -> "Estimate":
        """For a change in accuracy. Where few cases change, Student's interval is too narrow: even if none
        of n does, 3 in n others may."""
        return self.at_least(min(3 / cases, 1))

    def times(self, factor: float) -> "Estimate":
        low, high = sorted((self.low * factor, self.high * factor))
        return replace(self, mean=self.mean * factor, low=low, high=high)

    def __format__(self, spec: str) -> str:
        mean, low, high = (format(each, spec or ".3g") for each in (self.mean, self.low, self.high))
        return f"{mean} ({low} to {high})" if self.bounded else mean


def estimate(samples: Iterable[float], comparisons: int = 1) -> Estimate:
    """Student's interval. So many of them hold all at once, 95 times in 100 (Bonferroni)."""
    values = np.fromiter(samples, float)
    variance = float(values.var(ddof=1)) if len(values) > 1 else math.nan
    return _interval(values, variance, len(values) - 1, comparisons)


def proportion(successes: int, trials: int, comparisons: int = 1) -> Estimate:
    """Wilson's interval, which stays between 0 and 1 and has width even at those ends."""
    from scipy import stats  # slow to import

    level = 1 - (1 - LEVEL) / comparisons
    low, high = stats.binomtest(successes, trials).proportion_ci(level, method="wilson")
    return Estimate(successes / trials, float(low), float(high), trials)


def spearman(first: Sequence[float], second: Sequence[float]) -> float:
    from scipy import stats

    return float(stats.spearmanr(first, second).statistic)


def kendall(first: np.ndarray, second: np.ndarray) -> float:
    """Kendall's τ-b. A ranking that is all ties agrees with nothing."""
    from scipy import stats

    return float(stats.kendalltau(first, second).statistic) if np.ptp(first) and np.ptp(second) else 0.0


def paired(first: Mapping[Key, float], second: Mapping[Key, float], comparisons: int = 1) -> Estimate | None:
    """`first` less `second`, over the seeds or cases that both have. None if they share none."""
    gaps = [value - second[key] for key, value in first.items() if key in second]
    return estimate(gaps, comparisons) if gaps else None


def against(
    samples: Mapping[str, Mapping[Key, float]], baseline: str, pooled: bool = False
) -> dict[str, Estimate]:
    """Each other arm less the baseline, with an allowance for there being several.

    Three seeds say little about one arm's noise. `pooled` learns it from all the arms, as an analysis of
    variance by arm and seed does. That suits variants of one model. A noisier arm keeps its own variance.
    Even so, a baseline with three times the rest's noise gives a false difference in up to one study in five.
    """
    base, others = samples.get(baseline, {}), [arm for arm in samples if arm != baseline]
    whole = np.array([[each[key] for key in base] for each in samples.values() if each.keys() >= base.keys()])
    freedom = (len(whole) - 1) * (len(base) - 1) if pooled and base else 0
    differences = {}
    for arm in others:
        gaps = np.array([value - base[key] for key, value in samples[arm].items() if key in base])
        if freedom and len(gaps) > 1:
            residuals = whole - whole.mean(0) - whole.mean(1, keepdims=True) + whole.mean()
            variance = max(2 * (residuals**2).sum() / freedom, gaps.var(ddof=1))
            differences[arm] = _interval(gaps, variance, freedom, len(others))
        elif len(gaps):
            differences[arm] = estimate(gaps, len(others))
    return differences


def samples_to_see(effect: float, gap: Estimate) -> int:
    """How many seeds or cases would bring the smallest effect that `gap` could see down to this one."""
    from scipy import stats

    def reach(count: int) -> float:
        """In proportion. More samples also tell the variance better, which narrows Student's interval."""
        freedom = gap.freedom * (count - 1) / (gap.count - 1) if gap.freedom else math.inf
        return float(stats.t.ppf((1 + gap.level) / 2, freedom)) / math.sqrt(count)

    allowed = reach(gap.count) * effect / gap.smallest_effect if gap.reach else math.inf
    counts = range(gap.count + 1, _MOST_SAMPLES)
    return counts.start + bisect_left(counts, True, key=lambda count: reach(count) <= allowed)


def untrained(scores: Iterable[float], chance: float, perfect: float, share: float = 0.05) -> bool:
    """Whether an arm's mean has come less than this share of the way from chance to a perfect score."""
    return not (float(np.mean(list(scores))) - chance) / (perfect - chance) >= share


def _interval(values: np.ndarray, variance: float, freedom: int, comparisons: int) -> Estimate:
    from scipy import stats

    mean = float(values.mean())
    if len(values) < 2 or not math.isfinite(variance):
        return Estimate(mean, count=len(values))
    level = 1 - (1 - LEVEL) / comparisons
    reach = float(stats.t.ppf((1 + level) / 2, freedom)) * math.sqrt(variance / len(values))
    return Estimate(mean, mean - reach, mean + reach, len(values), freedom, level)
