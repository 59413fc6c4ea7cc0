"""The published claims about long texts, and their verdicts from each scheme's readings."""

import math
from statistics import fmean
from typing import Literal, NamedTuple

from headwise.lab.studies.findings import Check, Verdict
from headwise.lab.studies.judging import Budget, Judge, ceiling, control, floor
from headwise.lab.studies.statistics import Estimate, paired

DROPE, ROTARY = "drope", "rotary"
FACTORS = 1, 2, 4, 8  # of the trained length
JUDGED = FACTORS.index(4)
# A loss counts as unchanged if it rises by less than this share.
MARGIN = 0.05
LEARNT = 0.5  # of the way from chance to finding every secret at the trained length
FOUND_MATTERS = 0.2  # of the secrets
WORDS = 8  # that a secret may be

Measure = Literal["loss", "found"]
Readings = dict[str, dict[int, dict[Measure, list[float]]]]  # by name and seed, with a figure for each factor


class Claim(NamedTuple):
    text: str
    source: str
    first: tuple[str, int]  # a reading, and an index into FACTORS
    second: tuple[str, int]
    test: Literal["loss holds", "loss is lower", "finds more"]


_PRESS, _PENG = "Press et al. 2021, arXiv 2108.12409", "Peng et al. 2023, arXiv 2309.00071"
_DROPE = "Gelberg et al. 2025, arXiv 2512.12167"
CLAIMS = [
    Claim(
        "Sinusoids let a model read longer texts than it was trained on.",
        "Vaswani et al. 2017, section 3.5, as a hope",
        ("sinusoidal", JUDGED),
        ("sinusoidal", 0),
        "loss holds",
    ),
    Claim("ALiBi lets a model read longer texts.", _PRESS, ("alibi", JUDGED), ("alibi", 0), "loss holds"),
    *(
        Claim(
            f"With no more training, {title} reads a longer text better than plain rotary positions.",
            _PENG,
            (name, JUDGED),
            (ROTARY, JUDGED),
            "loss is lower",
        )
        for name, title in (("ntk-aware", "NTK-aware scaling"), ("yarn", "YaRN"))
    ),
    Claim(
        "A model with no positions does better on longer texts than a rotary one.",
        "Kazemnejad et al. 2023, arXiv 2305.19466, on reasoning tasks",
        ("nope", JUDGED),
        (ROTARY, JUDGED),
        "loss is lower",
    ),
    Claim("DroPE loses little at the trained length.", _DROPE, (DROPE, 0), (ROTARY, 0), "loss holds"),
    Claim(
        "DroPE finds a distant secret more often than YaRN.",
        _DROPE,
        (f"{DROPE}, scaled", JUDGED),
        ("yarn", JUDGED),
        "finds more",
    ),
]


def verdict(
    claim: Claim, readings: Readings, length: int, chance: float, budget: Budget, comparisons: int
) -> Verdict:
    measure: Measure = "found" if claim.test == "finds more" else "loss"
    spec = ".0%" if measure == "found" else ".2f"
    means = {
        f"{name} at {FACTORS[index] * length:,} tokens": fmean(
            by_seed(readings, name, measure, index).values()
        )
        for name, index in (claim.first, claim.second)
    }
    listed = ", against ".join(f"{mean:{spec}} for {name}" for name, mean in means.items())
    gap = _gap(readings, measure, claim.first, claim.second, comparisons)
    if measure == "found":
        judge = Judge(_secret_checks(claim, readings, means, budget), budget, FOUND_MATTERS, ".0%")
        detail = f"{listed}: {gap:+.0%}." if gap else "The two share no seed."
        return judge.direction(claim.text, gap, "above", detail, claim.source)
    judge = Judge(_loss_checks(claim, readings, chance, budget), budget, MARGIN)
    detail = f"The loss is {listed}: {gap:+.1%}." if gap else "The two share no seed."
    if claim.test == "loss holds":
        detail += f" Up to {MARGIN:.0%} more is allowed."
        return judge.direction(claim.text, gap, "below", detail, claim.source, mark=MARGIN)
    return judge.direction(claim.text, gap, "below", detail, claim.source)


def _loss_checks(claim: Claim, readings: Readings, chance: float, budget: Budget) -> list[Check]:
    rise = _gap(readings, "loss", (ROTARY, JUDGED), (ROTARY, 0))
    known = f"Plain rotary positions must have a higher loss at {FACTORS[JUDGED]} times the trained length"
    name, loss = max(_as_trained(claim, readings, "loss").items(), key=lambda item: item[1])
    return [
        control(known, rise, "above", budget),
        floor("loss", {name: loss}, chance, 0.0, budget.more_work),
        ceiling("loss", {name: loss}, chance, 0.0, "More work would not help. Give harder text with --data."),
    ]


def _secret_checks(claim: Claim, readings: Readings, means: dict[str, float], budget: Budget) -> list[Check]:
    fall = _gap(readings, "found", (ROTARY, JUDGED), (ROTARY, 0))
    known = f"Plain rotary positions must find fewer secrets at {FACTORS[JUDGED]} times the trained length"
    name, found = min(_as_trained(claim, readings, "found").items(), key=lambda item: item[1])
    shorter = "More work would not help. Try a shorter --length."
    longer = "More work would not help. The task must be harder: try a longer --length."
    return [
        control(known, fall, "below", budget, spec=".0%"),
        floor("share of secrets", {name: found}, 1 / WORDS, 1.0, budget.more_work, ".0%", edge=LEARNT),
        floor("share of secrets", means, 1 / WORDS, 1.0, shorter, ".0%"),
        ceiling("share of secrets", means, 1 / WORDS, 1.0, longer, ".0%"),
    ]


def _gap(
    readings: Readings,
    measure: Measure,
    first: tuple[str, int],
    second: tuple[str, int],
    comparisons: int = 1,
) -> Estimate | None:
    """Paired by seed. For the loss it is a relative change."""
    if not {first[0], second[0]} <= readings.keys():
        return None
    ours, theirs = (by_seed(readings, name, measure, index) for name, index in (first, second))
    if measure == "found":
        return paired(ours, theirs, comparisons)
    ours, theirs = ({seed: math.log(loss) for seed, loss in each.items()} for each in (ours, theirs))
    gap = paired(ours, theirs, comparisons)
    return gap and gap.as_change()


def _as_trained(claim: Claim, readings: Readings, measure: Measure) -> dict[str, float]:
    names = claim.first[0], claim.second[0]
    return {
        f"{name} at the trained length": fmean(by_seed(readings, name, measure, 0).values()) for name in names
    }


def by_seed(readings: Readings, name: str, measure: Measure, index: int) -> dict[int, float]:
    return {seed: reading[measure][index] for seed, reading in readings[name].items()}
