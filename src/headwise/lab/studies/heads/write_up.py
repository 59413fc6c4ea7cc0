"""The findings of the study of heads."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from statistics import fmean
from typing import Any

from headwise.lab.maps import STACKS
from headwise.lab.studies.cases import LENGTH_LIMIT
from headwise.lab.studies.findings import (
    Cell,
    Check,
    Figure,
    Findings,
    Heatmap,
    Lines,
    Series,
    Table,
    Verdict,
)
from headwise.lab.studies.heads.roles import CONFIDENCE, NEIGHBOURS, SPECIAL
from headwise.lab.studies.judging import Budget, Judge, control, floor
from headwise.lab.studies.statistics import Estimate, estimate
from headwise.lab.studies.study import Result, Results

WHOLE, IMPORTANCE, RANDOM, ROLES = "whole model", "by importance", "at random", "attention maps"
SAVING, TIMING = "smaller model", "speed"
MICHEL, VOITA = "Michel et al. 2019", "Voita et al. 2019"
SPARE, MARGIN = 0.2, 0.01  # the share of heads that is said to be spare, and the accuracy that they may cost
# The effects that the study must be able to see before it reports none.
ORDER_MATTERS = {"bleu": 2.0, "accuracy": 0.02}
CONFIDENCE_MATTERS, SPEED_MATTERS = 0.1, 0.05
POSITIONAL = 0.9  # of queries whose heaviest key is the same neighbour
MOSTLY = 0.5
LISTED = 12
STACK_NAMES: dict[str, str] = {form: stack for stack, form in STACKS.items()}
MEASURES = {"bleu": "BLEU", "accuracy": "accuracy", "loss": "loss (nats)"}

Head = tuple[str, int, int]  # its form, layer and number


def write_up(results: Results, model: str, data: str, saved_as: str, budget: Budget) -> Findings:
    whole, ranked, maps, saved = (
        next(iter(results.where(arm=arm)), None) for arm in (WHOLE, IMPORTANCE, ROLES, SAVING)
    )
    if whole is None or ranked is None:
        return Findings(
            "", [Verdict("Some heads matter more than others.", "not measured", "A run failed.")], []
        )
    orders, shares = list(results.where(arm=RANDOM)), _shares(maps)
    judge = Judge(_checks(whole, orders, budget), budget, MARGIN)
    verdicts = [_order(judge, ranked, orders), _spare(judge, whole, ranked), *_roles(judge, ranked, shares)]
    exhibits: list[Figure | Table] = [*_curves(whole, ranked, orders), *_maps(ranked, shares)]
    exhibits.append(_most_important(ranked, shares))
    if saved is not None:
        verdicts += _smaller(saved, results.where(arm=TIMING), saved_as, budget)
        exhibits += _before_and_after(whole, ranked, saved, results.where(arm=TIMING))

    method = (
        f"{model} on {data}. Heads were ranked on {ranked['cases']:,} cases, by the mean absolute gradient "
        "of a case's loss with respect to a gate on the head, scaled within each layer. They were masked a "
        "tenth at a time, and the rest ranked again. Every layer keeps one head, and heads that share keys "
        f"go together. Scores are on {len(whole['loss']):,} other cases."
    )
    if whole["task"] != "classification":
        method += " Loss and accuracy are those of each next token, given the true ones before it."
    if not whole["labelled"]:
        method += " The texts have no labels, so accuracy is agreement with the whole model."
    limits = [
        "Nothing is trained after pruning. Voita et al. train with their gates, and so remove far more.",
        "The ranking is for this kind of text. A head that is idle here may matter elsewhere.",
        LENGTH_LIMIT,
        "A map shows where a head's weight goes, and not what the model does with it.",
    ]
    if "bleu" in whole.values:
        limits.append("BLEU is greedy and on few sentences. Score the saved model with `headwise evaluate`.")
    return Findings(method, verdicts, exhibits, limits)


def _score(point: Mapping[str, Any], name: str) -> float:
    return point[name] if name == "bleu" else fmean(math.nan if x is None else x for x in point[name])


def _checks(whole: Result, orders: list[Result], budget: Budget) -> list[Check]:
    """The control is also the check for a ceiling: where no head is missed, no order can be better."""
    other = "More cases would not help. Give a model that has learnt this data."
    accuracy = {"the whole model": fmean(whole["accuracy"])}
    checks = [floor("accuracy", accuracy, whole["chance"], 1.0, other, ".1%")]
    if orders:
        pruned = zip(*(order["curve"][-1]["accuracy"] for order in orders), strict=True)
        change = estimate(
            fmean(after) - before for before, after in zip(whole["accuracy"], pruned, strict=True)
        )
        known = (
            f"Pruning {orders[0]['curve'][-1]['share']:.0%} of the heads at random must lower the accuracy"
        )
        checks.append(control(known, change, "below", budget, remedy="Give data that needs the heads more."))
    return checks


def _order(judge: Judge, ranked: Result, orders: list[Result]) -> Verdict:
    name = "bleu" if "bleu" in ranked["curve"][0] else "accuracy"
    own, *others = (fmean(_score(point, name) for point in each["curve"]) for each in (ranked, *orders))
    claim = "Pruning in order of importance keeps more of the score than a random order does."
    if not others:
        return Verdict(claim, "not measured", "", MICHEL)
    # Our ranking is a single order, so it must beat what one random order might score, not just their mean.
    gap = estimate(own - other for other in others)
    gap = gap.at_least((gap.high - gap.mean) * math.sqrt(len(others) + 1))
    detail = f"Averaged along the curve, {MEASURES[name]} is {gap:+.3g} against {len(others)} random orders."
    # The noise is that of the random orders, which more cases would not lessen.
    budget = replace(
        judge.budget, fixed="Random orders differ too much in this model. One with more heads is steadier."
    )
    judge = replace(judge, budget=budget, matters=ORDER_MATTERS[name], spec=".3g")
    return judge.direction(claim, gap, "above", detail, MICHEL)


def _spare(judge: Judge, whole: Result, ranked: Result) -> Verdict:
    point = min(ranked["curve"], key=lambda point: abs(point["share"] - SPARE))
    changes = [after - before for before, after in zip(whole["accuracy"], point["accuracy"], strict=True)]
    change = estimate(changes).allowing_for(len(changes))
    detail = f"Without {point['share']:.0%} of them, accuracy changes by {change:+.1%}"
    if "bleu" in point:
        detail += f", and BLEU goes from {whole['bleu']:.1f} to {point['bleu']:.1f}"
    claim = "A fifth of the heads can go with no noticeable loss, taken here as a point of accuracy."
    return judge.direction(claim, change, "above", f"{detail}.", MICHEL, mark=-MARGIN)


def _heads(units: list[list[Any]]) -> list[Head]:
    return [(form, layer, head) for form, layer, heads in units for head in heads]


def _importances(ranked: Result) -> dict[Head, float]:
    scored = zip(ranked["units"], ranked["importance"], strict=True)
    return {head: score or 0.0 for unit, score in scored for head in _heads([unit])}


def _shares(maps: Result | None) -> dict[Head, dict[str, float]]:
    return {
        (layer["form"], layer["layer"], head): dict(zip(layer["shares"], values, strict=True))
        for layer in (maps["layers"] if maps else ())
        for head, values in enumerate(zip(*layer["shares"].values(), strict=True))
    }


def _roles(judge: Judge, ranked: Result, shares: dict[Head, dict[str, float]]) -> Iterator[Verdict]:
    scores, gaps = {head: score for head, score in _importances(ranked).items() if head in shares}, []
    for place in sorted({head[:2] for head in scores}):
        layer = sorted((head for head in scores if head[:2] == place), key=scores.__getitem__)
        *others, best = (shares[head][CONFIDENCE] for head in layer)
        gaps += [best - fmean(others)] if others else []
    if not gaps:
        return
    gap = estimate(gaps)
    budget = replace(judge.budget, fixed="Each layer is one sample, so it needs a deeper model.")
    yield replace(judge, budget=budget, matters=CONFIDENCE_MATTERS, spec=".2f").direction(
        "A layer's most important head is more confident than its others.",
        gap,
        "above",
        f"Over {len(gaps)} layers, its largest weight is {gap:+.2f} against theirs.",
        VOITA,
    )
    positional = [
        head for head in scores if max(shares[head].get(name, 0) for name in NEIGHBOURS) >= POSITIONAL
    ]
    gone = set(_heads(ranked["order"]))
    detail = f"No head puts its largest weight on one neighbour {POSITIONAL:.0%} of the time."
    if positional:
        detail = (
            f"Heads that put their largest weight on one neighbour {POSITIONAL:.0%} of the time: "
            f"{'; '.join(map(_named, positional))}. When {len(gone) / len(_importances(ranked)):.0%} of all "
            f"heads have gone, {len(set(positional) - gone)} of these {len(positional)} remain."
        )
    yield Verdict("Some heads are positional, and they are among the last to go.", "measured", detail, VOITA)


def _speed_up(timing: Result) -> Estimate:
    return estimate(math.log(whole / smaller) for whole, smaller in zip(*timing["seconds"], strict=True))


def _smaller(saved: Result, timings: Results, saved_as: str, budget: Budget) -> Iterator[Verdict]:
    claim = "The heads can be removed, and not just masked."
    if "refusal" in saved.values:
        yield Verdict(claim, "not measured", f"No smaller model was saved. {saved['refusal']}")
        return
    before, after = saved["parameters"]
    yield Verdict(
        claim,
        "measured",
        f"The folder {saved_as}, beside the report, lacks {len(_heads(saved.run.config['removed']))} heads "
        f"and {1 - after / before:.1%} of the parameters. Its logits differ from the masked model's by "
        f"{saved['gap']:.1g} of their size.",
    )
    for timing in timings:
        precision = " in int8" if timing.run.config["int8"] else ""
        claim = f"The smaller model is faster{precision}."
        if "refusal" in timing.values:
            yield Verdict(claim, "not measured", timing["refusal"], MICHEL)
        else:
            gain = _speed_up(timing).as_change()
            detail = f"Its speed is {gain:+.1%} on {timing['hardware']}."
            quieter = replace(budget, fixed="Time it again on a quieter machine.")
            yield Judge([], quieter, SPEED_MATTERS).direction(claim, gain, "above", detail, MICHEL)


def _before_and_after(whole: Result, ranked: Result, saved: Result, timings: Results) -> Iterator[Table]:
    if "refusal" in saved.values:
        return
    heads = len(_heads(ranked["units"]))
    rows: dict[str, tuple[str, Any]] = {
        "heads": (",", (heads, heads - len(_heads(ranked["removed"])))),
        "parameters": (",", saved["parameters"]),
        "cache bytes a token": (",", saved["cache_bytes"]),
    }
    for name in (name for name in MEASURES if name in whole.values):
        rows[MEASURES[name]] = ".3g", [_score(each.values, name) for each in (whole, saved)]
    for timing in timings:
        if "seconds" in timing.values:
            rows[f"ms a batch, {timing['hardware']}"] = (
                ".1f",
                [1000 * fmean(each) for each in timing["seconds"]],
            )
    cells = [[name, *(format(x, spec) for x in pair)] for name, (spec, pair) in rows.items() if any(pair)]
    yield Table("The saved model", {"": "", "whole": "", "smaller": ""}, cells)


def _curves(whole: Result, ranked: Result, orders: list[Result]) -> Iterator[Lines]:
    x = [0, *(100 * point["share"] for point in ranked["curve"])]
    for name, label in MEASURES.items():
        if name not in whole.values:
            continue
        start = _score(whole.values, name)
        own, *others = ([_score(point, name) for point in each["curve"]] for each in (ranked, *orders))
        series = [Series(IMPORTANCE, x, [start, *own])]
        if others:
            series.append(Series(RANDOM, x, [start, *map(estimate, zip(*others, strict=True))]))
        yield Lines(
            f"{label[0].upper()}{label[1:]} as heads are pruned",
            "heads pruned (%)",
            label,
            series,
            y_range=(0, None),
            note="The interval is over random orders, on the same cases.",
        )


def _maps(ranked: Result, shares: dict[Head, dict[str, float]]) -> Iterator[Heatmap]:
    scores = _importances(ranked)
    places, heads = sorted({head[:2] for head in scores}), range(1 + max(head[2] for head in scores))
    figures = {
        "Importance": (scores, "Each layer's row is scaled to a length of 1, so rows do not compare."),
        "Confidence": (
            {head: shares[head][CONFIDENCE] for head in scores if head in shares},
            "The mean of a head's largest weight on the text's own tokens, and not on special ones.",
        ),
    }
    for title, (values, note) in figures.items():
        if values:
            yield Heatmap(
                f"{title} of each head",
                "head",
                "layer",
                list(map(str, heads)),
                [f"{STACK_NAMES[form]} {layer}" for form, layer in places],
                [[values.get((*place, head)) for head in heads] for place in places],
                range=(0, 1),
                note=note,
            )


def _most_important(ranked: Result, shares: dict[Head, dict[str, float]]) -> Table:
    scores = _importances(ranked)
    rows: list[list[Cell]] = []
    pruned_at = {head: n / len(scores) for n, head in enumerate(_heads(ranked["order"]), 1)}
    for rank, head in enumerate(sorted(scores, key=scores.__getitem__, reverse=True)):
        related = dict(shares.get(head, {}))
        confidence = related.pop(CONFIDENCE, None)
        role = max(related, key=related.__getitem__, default="")
        share = related.get(role, 0.0)
        if share >= MOSTLY:
            if rank < LISTED or role != SPECIAL:
                rows.append([_named(head), scores[head], confidence, role, share, pruned_at.get(head)])
        elif rank < LISTED:
            role = "the source's words" if head[0] == "cross" else "no one thing"
            rows.append(
                [_named(head), scores[head], confidence, role if related else None, None, pruned_at.get(head)]
            )
    columns = {
        "head": "",
        "importance": ".2f",
        "confidence": ".2f",
        "heaviest on": "",
        "for": ".0%",
        "pruned at": ".0%",
    }
    note = (
        f"The {LISTED} most important, and any other whose heaviest key is of one kind for most queries, "
        "unless that is special tokens. Layers and heads count from 0."
    )
    return Table("What heads attend to", columns, rows, note)


def _named(head: Head) -> str:
    return f"{STACK_NAMES[head[0]]} {head[1]}, head {head[2]}"
