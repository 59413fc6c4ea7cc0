"""The race's results as curves of BLEU against minutes, in a table and a plot."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from racing.entries import OUR_LAYERS, OUR_WIDTH, Entry
from racing.heats import Result

LOOKS = {
    "headwise": ("headwise", "#0072b2"),
    "headwise-adam": ("headwise with Adam", "#56b4e9"),
    "eole": ("eole", "#d55e00"),
    "marian": ("Marian", "#009e73"),
}


class Point(NamedTuple):
    """The runs that differ only in their seeds."""

    seeds: list[Result]

    @property
    def minutes(self) -> float:
        return fmean(result.seconds for result in self.seeds) / 60

    @property
    def bleu(self) -> float:
        return fmean(result.bleu for result in self.seeds)

    @property
    def speed(self) -> float:
        return fmean(result.target_tokens / result.seconds for result in self.seeds)


Curves = dict[Entry, list[Point]]  # by an entry without its minutes and seed


def curves(results: Iterable[Result]) -> Curves:
    found: dict[Entry, dict[float, list[Result]]] = defaultdict(lambda: defaultdict(list))
    for result in results:
        found[result.entry._replace(minutes=0, seed=0)][result.entry.minutes].append(result)
    return {entry: [Point(runs[minutes]) for minutes in sorted(runs)] for entry, runs in found.items()}


def lead(point: Point, ours: list[Point]) -> str:
    """How many times as long it took as headwise needs for the same BLEU, interpolated in log time."""
    scores, times = [each.bleu for each in ours], [math.log(each.minutes) for each in ours]
    bound = "over " if point.bleu < scores[0] else "under " if point.bleu > scores[-1] else ""
    return f"{bound}{point.minutes / math.exp(np.interp(point.bleu, scores, times)):.1f}"


def label(entry: Entry) -> str:
    name = LOOKS[entry.trainer][0]
    return name if entry.is_ours else f"{name}, {entry.shape.replace('x', '×')}"


def table(found: Curves) -> Iterator[str]:
    ours = next(curve for entry, curve in found.items() if entry.trainer == "headwise")
    yield "|trainer|minutes|tokens/s|BLEU|lead|tuned to|"
    for entry, curve in found.items():
        tuned = f"rate {entry.rate:g}" if entry.rate else ""
        tuned += "" if entry.is_ours else f", batch {entry.batch_tokens}, warm-up {entry.warmup:.0%}"
        for point in curve:
            scores = ", ".join(f"{each.bleu:.1f}" for each in point.seeds)
            measured = f"{point.minutes:.2f}|{point.speed:,.0f}|{scores}|{lead(point, ours)}"
            yield f"|{label(entry)}|{measured}|{tuned}|"


def plot(corpora: dict[str, Curves], path: Path) -> None:
    figure = Figure(figsize=(4.6 * len(corpora), 4), layout="constrained")
    for axes, (title, found) in zip(figure.subplots(1, len(corpora)), corpora.items(), strict=True):
        for entry, curve in found.items():
            _draw(axes, entry, curve)
        axes.set(title=title, xlabel="minutes of one core", ylabel="validation BLEU", xscale="log")
        axes.set_ylim(bottom=0)
        axes.set_xticks([0.25, 0.5, 1, 2, 3], ["¼", "½", "1", "2", "3"])
        axes.minorticks_off()
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="#e5e5e5")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "race"}):
        figure.savefig(path, facecolor="white", metadata={"Date": None})


def _draw(axes: Axes, entry: Entry, curve: list[Point]) -> None:
    """A line through the means, and a dot for each seed."""
    colour, runs = LOOKS[entry.trainer][1], [result for point in curve for result in point.seeds]
    is_dashed = not entry.is_ours and (entry.layers, entry.width) == (OUR_LAYERS, OUR_WIDTH)
    means = [point.minutes for point in curve], [point.bleu for point in curve]
    axes.plot(*means, "--" if is_dashed else "-", color=colour, label=label(entry))
    axes.plot([run.seconds / 60 for run in runs], [run.bleu for run in runs], ".", color=colour)
