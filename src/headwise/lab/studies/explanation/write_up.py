"""The findings of the study of attention as explanation."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean

from headwise.lab.studies.cases import LENGTH_LIMIT
from headwise.lab.studies.explanation.adversaries import FREE_STEPS, TOLERANCE
from headwise.lab.studies.explanation.measures import ERASED, ORDERS, RIVALS, YARDSTICK
from headwise.lab.studies.findings import Check, Figure, Findings, Lines, Series, Table, Verdict
from headwise.lab.studies.judging import EDGE, Budget, Judge, control
from headwise.lab.studies.statistics import Estimate, estimate, proportion
from headwise.lab.studies.study import Result, Results

AGREEMENT, ERASURE = "agreement", "erasure"
UNIFORM, SHUFFLED, FREE, SHARED = "uniform", "shuffled", "an adversary for each case", "one adversary for all"
SCOPES = "every layer", "the last layer"  # in which weights are changed; the verdicts are on the first
JAIN, SERRANO, WIEGREFFE = "Jain and Wallace 2019", "Serrano and Smith 2019", "Wiegreffe and Pinter 2019"
# A τ below WEAK is a weak correlation. Weights that diverge by more than FAR are very different.
WEAK, FAR = 0.5, 0.5
# The effects that the study must be able to see before it reports none: in τ, bits or the share of cases,
# and in the output's movement.
MATTERS, MOVEMENT_MATTERS = 0.1, 0.02
CHOICES = {
    "translation": "one token of a translation, at a random place, by cross-attention",
    "lm": "the token that follows a passage",
    "classification": "a text's label",
}


def write_up(results: Results, model: str, data: str, budget: Budget) -> Findings:
    judge = Judge(list(_checks(results, budget)), budget, MATTERS, ".2f")
    verdicts: list[Verdict] = []
    exhibits: list[Figure | Table] = []
    method = f"{model} on {data}."
    for agreement in results.where(arm=AGREEMENT):
        verdicts += _agreement(judge, agreement)
        exhibits.append(_by_layer(agreement))
        count, choice = len(agreement[YARDSTICK]), CHOICES[agreement["task"]]
        method += f" Each of {count:,} cases is the choice of {choice}."
    for erasure in results.where(arm=ERASURE):
        verdicts += _erasure(judge, erasure) if erasure.run.config["scope"] == SCOPES[0] else ()
        exhibits.append(_erasure_curves(erasure))
    changes = [result for arm in (UNIFORM, SHUFFLED, FREE, SHARED) for result in results.where(arm=arm)]
    verdicts += _adversaries(
        judge, {each.run.arm: each for each in changes if each.run.config["scope"] == SCOPES[0]}
    )
    exhibits += _changes(changes) if changes else ()
    method += (
        " Attention is the choosing position's weights, averaged over heads. It is compared with the "
        "embeddings' gradients, and with leaving each token out. Then those weights alone are erased or "
        "replaced, in every layer or in the last; the verdicts are for every layer. An output's movement is "
        "its total variation, and weights' divergence is Jensen-Shannon's in bits. The output is the same if "
        f"the choice is, and it moves by {TOLERANCE} or less."
    )
    limits = [
        "Gradients and leaving a token out are not the truth either, and a shortened text is an unusual one.",
        "The papers studied one attention layer, mostly over recurrent encoders. Here other positions still "
        "read a token whose weight is erased, and pass it on; and a residual path goes round every layer.",
        f"An adversary's figures are lower bounds: it takes {FREE_STEPS} steps for a case. The shared one is "
        "far smaller than Wiegreffe and Pinter's, which is a whole model.",
        LENGTH_LIMIT,
        "Uniform weights are given to a model that was trained without them.",
    ]
    return Findings(method, verdicts, exhibits, limits)


def _gaps(first: Sequence[float], second: Sequence[float], comparisons: int = 1) -> Estimate:
    return estimate((a - b for a, b in zip(first, second, strict=True)), comparisons)


def _checks(results: Results, budget: Budget) -> Iterator[Check]:
    other = "More cases would not help. Give a model and data whose choices turn on particular tokens."
    for erasure in results.where(arm=ERASURE, scope=SCOPES[0]):
        moved = erasure[f"{ORDERS[-1]}: moved"]
        gap = estimate(case[-1] - case[0] for case in moved)
        known = f"Erasing {ERASED[-1]:.0%} at random must move the output more than {ERASED[0]:.0%}"
        yield control(known, gap, "above", budget, spec=".3f", remedy=other)
    for uniform in results.where(arm=UNIFORM, scope=SCOPES[0]):
        # If any weights would do, it is no feat to find others that give the same output.
        changed = 1 - fmean(_same(uniform))
        detail = f"Uniform weights change the output for {changed:.0%} of the cases."
        yield Check("floor", changed >= EDGE, detail, "" if changed >= EDGE else other)


def _agreement(judge: Judge, result: Result) -> Iterator[Verdict]:
    cases = {name: [taus[0] for taus in result[name]] for name in RIVALS}
    taus = {name: estimate(each, len(RIVALS)) for name, each in cases.items()}
    closest = max(taus.values(), key=lambda tau: (tau.low > WEAK, tau.high))
    yield judge.direction(
        f"Attention ranks tokens unlike gradients or leaving them out: Kendall's τ is below {WEAK}.",
        closest,
        "below",
        f"It is {', '.join(f'{tau:.2f} with {name}' for name, tau in taus.items())}.",
        JAIN,
        mark=WEAK,
    )
    gap = _gaps(result[YARDSTICK], cases[RIVALS[-1]])
    yield judge.direction(
        "Gradient × input agrees with leaving out better than attention does.",
        gap,
        "above",
        f"Its τ is {fmean(result[YARDSTICK]):.2f}, which is {gap:+.2f} against attention's.",
        JAIN,
    )


def _erasure(judge: Judge, result: Result) -> Iterator[Verdict]:
    attention, gradient, random = (list(map(fmean, result[f"{order}: moved"])) for order in ORDERS)
    claims = {
        "Erasing the largest weights moves the output more than erasing random ones.": (attention, random),
        "Gradient × attention finds weights that matter more than the largest do.": (gradient, attention),
    }
    for claim, (first, second) in claims.items():
        gap = _gaps(first, second, len(claims))
        detail = f"On average the output moves by {fmean(first):.3f} against {fmean(second):.3f}: {gap:+.3f}."
        yield replace(judge, matters=MOVEMENT_MATTERS, spec=".3f").direction(
            claim, gap, "above", detail, SERRANO
        )


def _same(result: Result) -> list[bool]:
    return [
        agrees and moved <= TOLERANCE for agrees, moved in zip(result["agrees"], result["moved"], strict=True)
    ]


def _fooled(result: Result) -> list[bool]:
    return [same and far > FAR for same, far in zip(_same(result), result["divergence"], strict=True)]


def _share(flags: Sequence[bool]) -> Estimate:
    return proportion(sum(flags), len(flags))


def _adversaries(judge: Judge, results: dict[str, Result]) -> Iterator[Verdict]:
    if FREE in results:
        fooled = _share(_fooled(results[FREE]))
        yield replace(judge, spec=".0%").direction(
            "For most cases, very different weights give the same output.",
            fooled,
            "above",
            f"Weights more than {FAR} bits away were found for {fooled:.0%}. The mean is "
            f"{estimate(results[FREE]['divergence']):.2f} bits, of at most 1.",
            JAIN,
            mark=0.5,
        )
    if FREE in results and SHARED in results:
        free, shared = (
            [far * same for far, same in zip(results[arm]["divergence"], _same(results[arm]), strict=True)]
            for arm in (FREE, SHARED)
        )
        gap = _gaps(shared, free)
        yield judge.direction(
            "One adversary for all cases gets less far than one for each.",
            gap,
            "below",
            f"On unseen cases its weights are {fmean(results[SHARED]['divergence']):.2f} bits away, and the "
            f"output is the same for {_share(_same(results[SHARED])):.0%}. Counting any other case as 0, it "
            f"gets {fmean(shared):.2f} bits against {fmean(free):.2f}: {gap:+.2f}.",
            WIEGREFFE,
        )
    if UNIFORM in results:
        yield Verdict(
            "Where uniform weights would do, attention has nothing to explain.",
            "measured",
            f"With uniform weights the choice is unchanged for {_share(results[UNIFORM]['agrees']):.0%}, and "
            f"the output is the same for {_share(_same(results[UNIFORM])):.0%}.",
            WIEGREFFE,
        )


def _by_layer(result: Result) -> Lines:
    series = [
        Series(f"with {name}", result["layers"], list(map(estimate, zip(*result[name], strict=True)))[1:])
        for name in RIVALS
    ]
    marks = {YARDSTICK: fmean(result[YARDSTICK])}
    return Lines("How far each layer's attention agrees", "layer", "Kendall's τ", series, y_marks=marks)


def _erasure_curves(result: Result) -> Lines:
    x = [100 * share for share in ERASED]
    series = [
        Series(name, x, list(map(estimate, zip(*result[f"{name}: moved"], strict=True)))) for name in ORDERS
    ]
    changed = (f"{fmean(case[-1] for case in result[f'{name}: changed']):.0%} by {name}" for name in ORDERS)
    return Lines(
        f"Erasing weights in {result.run.config['scope']}",
        "tokens whose weight is erased (%)",
        "movement of the output",
        series,
        y_range=(0, None),
        note=f"With {ERASED[-1]:.0%} erased, the choice changes for {', '.join(changed)}.",
    )


def _changes(results: list[Result]) -> Iterator[Figure | Table]:
    yield Lines(
        f"Other weights in {SCOPES[0]}: a point for each case",
        "divergence from the model's weights (bits)",
        "movement of the output",
        [
            Series(each.run.arm, each["divergence"], each["moved"], "points")
            for each in results
            if each.run.config["scope"] == SCOPES[0]
        ],
        y_marks={"the same output": TOLERANCE},
    )
    columns = {"weights": "", "in": "", "divergence": ".2f", "movement": ".3f"}
    columns |= {"same choice": ".0%", "same output": ".0%", "and very different": ".0%"}
    rows = [
        [
            each.run.arm,
            each.run.config["scope"],
            *(estimate(each[name]) for name in ("divergence", "moved")),
            *map(_share, (each["agrees"], _same(each), _fooled(each))),
        ]
        for each in results
    ]
    yield Table("Other weights", columns, rows)
