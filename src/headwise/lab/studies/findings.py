"""What a study concludes, as plain data. `results.json` holds it, and the report draws it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from headwise.lab.studies.statistics import Estimate

Outcome = Literal[
    "supported",
    "contradicted",
    "no difference shown",
    "uninformative",
    "untrained",
    "measured",
    "not measured",
]
Number = float | Estimate | None  # None leaves a gap
Cell = str | Number


@dataclass(frozen=True)
class Check:
    """Something that must hold before a verdict can mean anything."""

    kind: Literal["control", "floor", "ceiling", "sensitivity"]
    passed: bool
    detail: str
    remedy: str = ""  # if it failed: the budget that would do, or what else must change

    def __str__(self) -> str:
        return f"{self.kind.capitalize()} check {'passed' if self.passed else 'failed'}. {self.detail}"


@dataclass(frozen=True)
class Verdict:
    """One on a claim comes from a `judging.Judge`. Only a plain figure is made directly."""

    claim: str
    outcome: Outcome
    detail: str = ""  # our figure, with its interval
    source: str | None = None  # who made the claim
    smallest_effect: str | None = None  # that the study would see, four times in five
    checks: Sequence[Check] = ()

    @property
    def failed_checks(self) -> list[Check]:
        return [check for check in self.checks if not check.passed]


@dataclass(frozen=True)
class Table:
    title: str
    columns: Mapping[str, str]  # each heading, and the format of its numbers, such as ",.0f", ".1%" or ""
    rows: Sequence[Sequence[Cell]]
    note: str = ""


@dataclass(frozen=True)
class Series:
    name: str  # series of one name share a colour and an entry in the legend
    x: Sequence[float]
    y: Sequence[Number]
    style: Literal["line", "curve", "dashed", "points"] = "line"  # a curve is a line with no markers
    labels: Sequence[str] = ()  # beside its points, wherever there is room


@dataclass(frozen=True)
class Lines:
    title: str
    x_label: str
    y_label: str
    series: Sequence[Series]
    log_x: bool = False
    log_y: bool = False
    y_range: tuple[float | None, float | None] = (None, None)
    x_marks: Mapping[str, float] = field(default_factory=dict)  # labelled rules, such as the trained length
    y_marks: Mapping[str, float] = field(default_factory=dict)  # or chance
    note: str = ""


@dataclass(frozen=True)
class Intervals:
    """One row for each arm: a point, and its interval."""

    title: str
    x_label: str
    rows: Mapping[str, Number]
    zero: float | None = 0.0  # rows whose intervals leave it out are drawn in colour
    beside: Mapping[str, float] = field(default_factory=dict)  # a hollow mark on some rows
    names: tuple[str, str] = ("measured", "published")  # of the rows' points, and of those marks
    note: str = ""


@dataclass(frozen=True)
class Heatmap:
    title: str
    x_label: str
    y_label: str
    columns: Sequence[str]
    rows: Sequence[str]
    values: Sequence[Sequence[float | None]]  # [rows][columns]
    range: tuple[float, float] | None = None
    format: str = ".2f"  # of the number in each cell, where there is room
    note: str = ""


Figure = Lines | Intervals | Heatmap


@dataclass(frozen=True)
class Findings:
    """All text is plain text."""

    method: str  # what was run, in a few sentences
    verdicts: Sequence[Verdict]
    exhibits: Sequence[Figure | Table]  # in the report's order
    limits: Sequence[str] = ()  # what this study cannot show

    @property
    def checks(self) -> list[Check]:
        """Each once, less those of sensitivity, which belong to a single verdict."""
        every = (check for verdict in self.verdicts for check in verdict.checks)
        return list(dict.fromkeys(check for check in every if check.kind != "sensitivity"))


def show(cell: Cell, spec: str = ".3g") -> str:
    if cell is None or isinstance(cell, str):
        return "–" if cell is None else cell
    return format(cell, spec or (",d" if isinstance(cell, int) else ".3g"))
