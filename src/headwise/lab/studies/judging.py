"""From an interval to a verdict, if the study was able to give one.

A study must show that it sees an effect which is known to be there (`control`), and that its scores have room
to differ (`floor` and `ceiling`). If it then finds nothing, it must have been able to see an effect of the
size that matters. Otherwise the verdict is "uninformative", and says what would do.

    budget = Budget(self.scale, self.seeds)
    checks = [control("Half the updates raise the loss", known, "above", budget), ceiling(bleu, 0, 100, ...)]
    Judge(checks, budget, matters=0.02).direction("Ours has the lower loss.", change, "below", detail)
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from headwise.errors import HeadwiseError
from headwise.lab.studies.findings import Check, Outcome, Verdict
from headwise.lab.studies.statistics import Estimate, samples_to_see

MOST_SEEDS = 100
EDGE = 0.05  # of the way from chance to a perfect score: nearer than this to either, scores cannot differ
_MORE_WORK = 4  # how much longer to train is a guess, since no interval says when a model will learn

Side = Literal["above", "below"]


@dataclass(frozen=True)
class Budget:
    """What the study was given. With no `seeds`, its samples are cases, whose number goes with the scale."""

    scale: float
    seeds: int | None = None
    fixed: str | None = None  # what must change instead, where no option gives more samples
    harder: str | None = None  # what must change instead, where more work would only reach a ceiling

    @property
    def more_work(self) -> str:
        return self.harder or f"Try --scale {_MORE_WORK * self.scale:g}, with another --out."

    def to_see(self, effect: float, gap: Estimate) -> str:
        """What would show an effect of this size, through the noise that `gap` has."""
        if self.fixed:
            return self.fixed
        if not gap.bounded:
            return self.more_work if self.seeds is None else "An interval needs more runs: try --seeds 3."
        needed = samples_to_see(effect, gap)
        if self.seeds is None:
            return f"About --scale {_rounded_up(self.scale * needed / gap.count):g} would do, given the data."
        if needed > MOST_SEEDS:
            return f"That would take over {MOST_SEEDS} seeds, so the runs must be steadier. {self.more_work}"
        return f"About --seeds {needed} would do."


def require_seeds(seeds: int) -> None:
    if not 1 <= seeds <= MOST_SEEDS:
        raise HeadwiseError(f"--seeds must be from 1 to {MOST_SEEDS}, not {seeds}.")


def control(
    known: str,
    gap: Estimate | None,
    side: Side,
    budget: Budget,
    *,
    spec: str = ".1%",
    remedy: str | None = None,
    mark: float = 0.0,
) -> Check:
    """`known` says why the truth is on this side of `mark`, and `gap` is what the study saw of it.

    `remedy` is for when more samples would not help. By default it is to train for longer.
    """
    remedy = remedy or budget.more_work
    if gap is None:
        return Check("control", False, f"{known}, but that was not measured.", remedy)
    if _side_of(gap, mark) == side:
        return Check("control", True, f"{known}, and the study shows it: {gap:+{spec}}.")
    lead = gap.mean - mark if side == "above" else mark - gap.mean
    # A lead that is small beside its interval may be noise, and then no number of samples would show it.
    if not gap.bounded or lead > gap.reach / 2:
        remedy = budget.to_see(lead, gap)
    return Check("control", False, f"{known}, but the study does not show it: {gap:+{spec}}.", remedy)


def floor(
    measure: str,
    scores: Mapping[str, float],
    chance: float,
    perfect: float,
    remedy: str,
    spec: str = ".3g",
    edge: float = EDGE,
) -> Check:
    """Fails if even the best of the compared scores is about what chance gives."""
    best = max(scores, key=lambda arm: _progress(scores[arm], chance, perfect))
    detail = f"The {measure} of {best} is {scores[best]:{spec}}, and chance gives {chance:{spec}}."
    passed = _progress(scores[best], chance, perfect) >= edge
    return Check("floor", passed, detail, "" if passed else remedy)


def ceiling(
    measure: str, scores: Mapping[str, float], chance: float, perfect: float, remedy: str, spec: str = ".3g"
) -> Check:
    """Fails if even the worst of the compared scores is nearly perfect."""
    worst = min(scores, key=lambda arm: _progress(scores[arm], chance, perfect))
    detail = (
        f"The worst {measure} is {scores[worst]:{spec}}, that of {worst}, and {perfect:{spec}} is perfect."
    )
    passed = _progress(scores[worst], chance, perfect) <= 1 - EDGE
    return Check("ceiling", passed, detail, "" if passed else remedy)


@dataclass(frozen=True)
class Judge:
    checks: Sequence[Check]
    budget: Budget
    matters: float  # the size of effect that the study must be able to see before it reports none
    spec: str = ".1%"  # the format of an effect

    def also(self, *checks: Check) -> "Judge":
        return replace(self, checks=[*self.checks, *checks])

    def direction(
        self,
        claim: str,
        gap: Estimate | None,
        side: Side | None,
        detail: str = "",
        source: str | None = None,
        mark: float = 0.0,
    ) -> Verdict:
        """For the claim that `gap` is on this side of `mark`. With no side, either is just "measured"."""
        outcome: Outcome = "no difference shown"
        if gap is not None and (found := _side_of(gap, mark)):
            outcome = "measured" if side is None else "supported" if found == side else "contradicted"
        return self._checked(Verdict(claim, outcome, detail, source), gap, [mark] if mark else [])

    def level(self, claim: str, gap: Estimate | None, detail: str = "", source: str | None = None) -> Verdict:
        """For the claim that `gap` is too small to matter, in either direction."""
        outcome: Outcome = "no difference shown"
        if gap is not None and -self.matters <= gap.low and gap.high <= self.matters:
            outcome = "supported"
        elif gap is not None and (gap.low > self.matters or gap.high < -self.matters):
            outcome = "contradicted"
        return self._checked(Verdict(claim, outcome, detail, source), gap, [-self.matters, self.matters])

    def _checked(self, verdict: Verdict, gap: Estimate | None, margins: Sequence[float]) -> Verdict:
        """An interval across one of a claim's `margins` may be far from zero, so it settles nothing."""
        checks = list(self.checks)
        if gap is None:
            at_floor = any(check.kind == "floor" and not check.passed for check in checks)
            if at_floor:
                return replace(verdict, outcome="uninformative", checks=checks)
            return replace(verdict, outcome="not measured")
        smallest = format(gap.smallest_effect, self.spec) if gap.bounded else None
        if verdict.outcome == "no difference shown" and margins:
            nearest = min(margins, key=lambda margin: abs(margin - gap.mean))
            distance = max(abs(nearest - gap.mean), self.matters / 10)
            detail = f"The interval lies on both sides of {nearest:+{self.spec}}."
            checks.append(Check("sensitivity", False, detail, self.budget.to_see(distance, gap)))
        elif verdict.outcome == "no difference shown" and gap.smallest_effect > self.matters:
            detail = f"An effect of {self.matters:{self.spec}} would matter, and could be missed."
            checks.append(Check("sensitivity", False, detail, self.budget.to_see(self.matters, gap)))
        outcome = verdict.outcome if all(check.passed for check in checks) else "uninformative"
        return replace(verdict, outcome=outcome, checks=checks, smallest_effect=smallest)


def _side_of(gap: Estimate, mark: float) -> Side | None:
    """None unless the whole interval is on one side."""
    return "above" if gap.low > mark else "below" if gap.high < mark else None


def _progress(score: float, chance: float, perfect: float) -> float:
    return (score - chance) / (perfect - chance) if perfect != chance else 0.0


def _rounded_up(number: float) -> float:
    """To two figures."""
    unit = 10.0 ** (math.floor(math.log10(number)) - 1)
    return math.ceil(number / unit - 1e-9) * unit
