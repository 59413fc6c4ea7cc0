"""What the race of decoders shows."""

import math
from collections.abc import Mapping
from statistics import median
from typing import Any

from headwise.lab.studies.findings import Cell, Findings, Lines, Series, Table, Verdict
from headwise.lab.studies.judging import Budget, Judge, ceiling, control, floor
from headwise.lab.studies.parallel.race import MASK_PREDICT, ORDINARY, PARTS, SHALLOW, WAYS, Way
from headwise.lab.studies.statistics import Estimate, estimate
from headwise.lab.studies.study import Results

Ways = Mapping[str, Mapping[str, Any]]

NEAR = 2.0  # BLEU
TEACHER, GREEDY, BEST = Way(ORDINARY, 4), Way(ORDINARY), Way(MASK_PREDICT, 4, 10)
_PAPER = "Ghazvininejad et al. 2019"


def findings(results: Results, scale: float, has_real_data: bool) -> Findings:
    if not (raced := results.where(stage="race")):
        return Findings("", [Verdict("The decoders were not compared.", "not measured", "A run failed.")], [])
    race, tokens = raced.first, results.where(arm=ORDINARY).first["tokens"]
    method = (
        f"Three translators of equal depth each train for about {tokens:,} target tokens. The ordinary one "
        "learns from the data, and the other two from its translations. All then translate the same "
        f"{race['sentences']:,} unseen sentences in {race['precision']}, on one core or one GPU."
    )
    limits = [
        "Each model is trained once. Intervals cover the luck of the test set and timing, not the seed.",
        "Parallel decoding needs idle arithmetic to gain anything. One core has little, and a GPU much.",
        "In int8, an ordinary search runs natively, and the others return to Python after each pass.",
        "The students' budgets leave out their teacher's.",
    ]
    ways = race["ways"]
    return Findings(method, _verdicts(ways, scale, has_real_data), [*_plots(ways), _table(ways)], limits)


def _bleu_gap(ways: Ways, first: Way, second: Way) -> Estimate:
    return estimate(a - b for a, b in zip(ways[str(first)]["parts"], ways[str(second)]["parts"], strict=True))


def _time_change(ways: Ways, first: Way, second: Way) -> Estimate:
    rounds = zip(ways[str(first)]["alone"], ways[str(second)]["alone"], strict=True)
    return estimate(math.log(a / b) for a, b in rounds).as_change()


def _verdicts(ways: Ways, scale: float, has_real_data: bool) -> list[Verdict]:
    budget = Budget(scale, fixed="Give more pairs to test on.")
    scores = {str(way): ways[str(way)]["bleu"] for way in (TEACHER, BEST)}
    harder = "Give harder text." if has_real_data else "Give real text with --data."
    room = [floor("BLEU", scores, 0, 100, budget.more_work), ceiling("BLEU", scores, 0, 100, harder)]
    known = _bleu_gap(ways, BEST, BEST._replace(passes=1))
    quality = Judge(
        [control("Ten passes beat one", known, "above", budget, spec=".1f"), *room], budget, NEAR, ".1f"
    )
    steadier = Budget(scale, fixed="Repeat it on a quieter machine.")
    known = _time_change(ways, BEST, BEST._replace(passes=1))
    speed = Judge(
        [control("Ten passes take longer than one", known, "above", steadier), *room], steadier, 0.1
    )

    def faster(claim: str, way: Way, than: Way, source: str) -> Verdict:
        change, gap = _time_change(ways, way, than), _bleu_gap(ways, way, than)
        detail = f"Alone, {way} takes {change:+.0%} time against {than}, for {gap:+.1f} BLEU."
        return speed.direction(claim, change, "below", detail, source)

    gap, jacobi = _bleu_gap(ways, BEST, TEACHER), Way(ORDINARY, jacobi=2)
    same = min(ways[str(way)]["same_as_greedy"] for way in WAYS if way.jacobi)
    return [
        quality.direction(
            f"In ten passes, mask-predict comes within {NEAR:g} BLEU of its teacher.",
            gap,
            "above",
            f"The gap is {gap:+.1f}, over {PARTS} parts of the test set.",
            _PAPER,
            mark=-NEAR,
        ),
        faster("Mask-predict is faster than beam search.", BEST._replace(passes=4), TEACHER, _PAPER),
        faster("A shallow decoder is faster than mask-predict.", Way(SHALLOW, 4), BEST, "Kasai et al. 2021"),
        faster("Jacobi decoding is faster than greedy search.", jacobi, GREEDY, "Santilli et al. 2023"),
        Verdict(f"Jacobi decoding gives greedy search's text for {same:.1%} of the sentences.", "measured"),
    ]


def _plots(ways: Ways) -> list[Lines]:
    lines: dict[str, list[Way]] = {}
    for way in WAYS:
        name = str(way).rpartition(",")[0] if way.passes else "Jacobi" if way.jacobi else way.arm
        lines.setdefault(name, []).append(way)

    def plot(title: str, x_label: str, figures: Mapping[Way, float | None]) -> Lines:
        series = []
        for name, members in lines.items():
            points = {way: x for way in members if (x := figures[way]) is not None}
            scores, labels = [ways[str(way)]["bleu"] for way in points], [_label(way) for way in points]
            series.append(Series(name, list(points.values()), scores, labels=labels))
        return Lines(title, x_label, "BLEU", series, log_x=True)

    passes = {way: ways[str(way)]["passes"] for way in WAYS}
    alone, bulk = ({way: 1000 * median(ways[str(way)][use]) for way in WAYS} for use in ("alone", "bulk"))
    return [
        plot("Quality against passes", "passes through the decoder, for a sentence", passes),
        plot("Quality against time, one sentence at a time", "milliseconds a sentence", alone),
        plot("Quality against time, in bulk", "milliseconds a sentence", bulk),
    ]


def _label(way: Way) -> str:
    return str(way).rpartition(", ")[2]


def _table(ways: Ways) -> Table:
    rows: list[list[Cell]] = [
        [name, each["bleu"], each["passes"], 1000 * median(each["alone"]), 1000 * median(each["bulk"])]
        for name, each in ways.items()
    ]
    columns = {"way": "", "BLEU": ".1f", "passes": ".1f", "ms alone": ".2f", "ms in bulk": ".2f"}
    return Table("Every way of decoding", columns, rows, "Times are medians of rounds, for the search alone.")
