"""`headwise lab scaling`: loss against parameters and compute, and dense against experts."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from headwise.errors import HeadwiseError
from headwise.lab.studies.corpora import Corpus
from headwise.lab.studies.corpus_study import CorpusStudy, loss_change, mean_of, scored, sweeps, trained
from headwise.lab.studies.findings import (
    Cell,
    Check,
    Figure,
    Findings,
    Lines,
    Series,
    Table,
    Verdict,
)
from headwise.lab.studies.fitting import in_stages
from headwise.lab.studies.judging import control
from headwise.lab.studies.scaling_law import EXPONENTS, Law, fit_law
from headwise.lab.studies.statistics import Estimate, estimate
from headwise.lab.studies.study import Result, Results, Run
from headwise.model.presets import LLAMA_PARTS

STEPS = 150, 350, 800  # the budgets. Rates are tuned at the middle one.
TOLERANCE = 0.03  # a prediction of the loss that is this near counts as right
EXPERTS, CHOSEN = 8, 2
HEAD_WIDTH = 8  # the least; every width is a multiple of it
SOURCE = "Hoffmann et al. 2022"
PUBLISHED = Law(1.69, 406.4, 0.34, 410.7, 0.28)
_BASE = LLAMA_PARTS | {"decoder_layers": 2, "dropout": 0.0}
_BASE |= {"batch_tokens": 512, "max_length": 64, "valid_tokens": 32768}


def _dense(width: int) -> str:
    return f"width {width}"


def _sparse(width: int) -> str:
    return f"width {width}, experts"


@dataclass(frozen=True, kw_only=True)
class Scaling(CorpusStudy):
    name = "scaling"
    question = "Does a power law predict the loss of a larger model?"

    widths: tuple[int, ...] = 16, 24, 32, 48, 64  # the law must predict the largest

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "widths", tuple(sorted(set(self.widths))))
        if len(self.widths) < 4:
            raise HeadwiseError(
                "Give --width at least four times: three sizes to fit a law, and one to check it."
            )
        if odd := [width for width in self.widths if width % HEAD_WIDTH or not 0 < width <= 8192]:
            raise HeadwiseError(f"Each --width is a multiple of {HEAD_WIDTH}, up to 8,192, and not {odd[0]}.")
        if chosen := sorted(self.settings.keys() & {"d_model", "d_ff", "feed_forward"}):
            raise HeadwiseError(f"This study chooses {chosen[0]}. Leave it out, or use --width.")

    @property
    def budgets(self) -> list[int]:
        return [self.scaled(steps, least) for least, steps in enumerate(STEPS, 2)]

    @property
    def fitted_widths(self) -> tuple[int, ...]:
        """Those of at most half the largest, so that the law has far to reach; or else the three smallest."""
        return self.widths[: max(3, sum(2 * width <= self.widths[-1] for width in self.widths))]

    @property
    def expert_widths(self) -> tuple[int, int]:
        return self.widths[0], self.widths[-2]

    def grid(self, results: Results) -> list[Run]:
        arms = [(_dense(width), width, False, self.budgets) for width in self.widths]
        arms += [(_sparse(width), width, True, self.budgets[-1:]) for width in self.expert_widths]
        runs = []
        for arm, width, experts, budgets in arms:
            config = {"width": width, "experts": experts}
            runs += self.sweep(arm, config | {"steps": self.budgets[1]}, results)
            for steps in budgets:
                runs += self.seeded(arm, config | {"steps": steps, "rate": self.rate(arm, results)})
        return in_stages(runs)

    def settings_of(self, run: Run, corpus: Corpus) -> dict[str, Any]:
        width = run.config["width"]
        heads = max(count for count in range(1, max(2, width // 32) + 1) if width % (2 * count) == 0)
        settings = _BASE | {"d_model": width, "d_ff": 3 * width, "heads": heads} | self.settings
        if run.config["experts"]:  # the chosen experts are together as wide as the dense layer
            settings["feed_forward"] = f"experts(count={EXPERTS}, top_k={CHOSEN}, d_ff={3 * width // CHOSEN})"
        return {"max_positions": settings["max_length"], "steps": run.config["steps"]} | settings

    def findings(self, results: Results) -> Findings:
        (runs, left_out), every = trained(results), scored(results)
        dense = runs.where(experts=False)
        fitted = Results(result for result in dense if result.run.config["width"] in self.fitted_widths)
        law = _law(fitted)
        laws = {seed: each for seed in range(1, self.seeds + 1) if (each := _law(fitted, seed))}
        verdicts = [
            self._prediction(laws, every),
            *_exponents(law, laws),
            *self._experts(runs, every),
            *left_out,
        ]
        if not every:
            return Findings("", verdicts, sweeps(results), self.caveats(results))
        first, most = every.first, max(result["tokens"] for result in every)
        method = (
            f"Language models of {len(self.widths)} widths train on {first['corpus']['name']}, for each of "
            f"{len(STEPS)} budgets up to {most:,} tokens. L = E + A / N^α + B / D^β is fitted to widths up "
            f"to {self.fitted_widths[-1]}, and must then predict the loss at {self.widths[-1]}. N counts "
            f"every parameter. {self.tuning()}"
        )
        sizes, budgets = _span(every.where(experts=False), "parameters"), _span(every, "tokens")
        limits = [
            f"The sizes span a factor of {sizes:.0f} and the budgets {budgets:.0f}. Over so short a range, "
            "quite different exponents fit almost as well.",
            "The token table is a large share of a small model, and each rate is tuned at one budget only.",
            "Compute is the matrix arithmetic, and not time: small experts take longer than it suggests.",
        ]
        if most > first["corpus"]["tokens"]:
            limits.append("The longest runs go over the text more than once, and the law is for fresh text.")
        exhibits = [*self._figures(every, law), self._table(every, law), *sweeps(results)]
        return Findings(method, verdicts, exhibits, limits + self.caveats(results))

    def _prediction(self, laws: dict[int, Law], every: Results) -> Verdict:
        """Each seed has a law of its own, so that the interval covers the fit's luck too."""
        claim = f"A law fitted to smaller models predicts a larger one's loss to within {TOLERANCE:.0%}."
        larger, smaller = (self._longest(every, width) for width in (self.widths[-1], self.fitted_widths[-1]))
        judge = self.judge(
            Results([*larger, *smaller]), map(_dense, self.widths), self._size_counts(smaller, larger)
        )
        judge = replace(judge, matters=TOLERANCE)
        checked = [result for result in larger if result.run.seed in laws]
        if not checked:
            return judge.level(claim, None, "Too few sizes have trained.", SOURCE)
        error = estimate(_predicted(laws[each.run.seed], each) / each["loss"] - 1 for each in checked)
        loss = estimate(each["loss"] for each in checked).mean
        detail = f"At {checked[0]['parameters']:,} parameters the loss is {loss:.3f}."
        return judge.level(claim, error, f"{detail} The law is off by {error:+.1%}.", SOURCE)

    def _size_counts(self, smaller: Results, larger: Results) -> Check:
        """The law's test must be one that a law with no term for size would fail."""
        gap = loss_change(smaller, larger)
        known = f"A guess that size does nothing must miss by more than the {TOLERANCE:.0%} that is allowed"
        remedy = f"Size must count for more, so add --width {2 * self.widths[-1]}. {self.budget.more_work}"
        return control(known, gap, "above", self.budget, remedy=remedy, mark=TOLERANCE)

    def _experts(self, runs: Results, every: Results) -> list[Verdict]:
        verdicts = []
        for width in self.expert_widths:
            claim = f"Experts beat a dense model of equal compute, at width {width}."
            sparse, dense = self._longest(runs, width, experts=True), self._longest(runs, width)
            shorter = every.where(arm=_dense(width), steps=self.budgets[-2])
            known = f"Fewer updates must raise the loss at width {width}"
            seen = control(known, loss_change(shorter, dense), "above", self.budget)
            judge = self.judge(every.where(steps=self.budgets[-1]), (_sparse(width), _dense(width)), seen)
            change, detail = loss_change(sparse, dense, len(self.expert_widths)), ""
            if change:
                size, compute = (sparse.first[name] / dense.first[name] for name in ("parameters", "flops"))
                detail = (
                    f"With {size:.1f} times the parameters and {compute:.2f} times the arithmetic, they "
                    f"change the test loss by {change:+.1%}."
                )
            verdicts.append(judge.direction(claim, change, "below", detail, "Switch, Fedus et al. 2021"))
        return verdicts

    def _longest(self, runs: Results, width: int, experts: bool = False) -> Results:
        return runs.where(width=width, steps=self.budgets[-1], experts=experts)

    def _figures(self, runs: Results, law: Law | None) -> list[Figure]:
        by_size = []
        for steps in self.budgets:
            if not (budget := runs.where(steps=steps, experts=False)):
                continue
            tokens = budget.first["tokens"]
            by_size.append(points := _series(f"{tokens:,} tokens", budget, "width", "parameters", "points"))
            if law is not None:
                sizes = np.geomspace(points.x[0], points.x[-1], 30)
                by_size.append(
                    Series(points.name, sizes.tolist(), law.loss(sizes, tokens).tolist(), "dashed")
                )
        widest = runs.where(width=self.widths[-1], experts=False)
        held_out = {"held out": widest.first["parameters"]} if widest else {}
        by_compute = [
            _series(arm, runs.where(arm=arm), "steps", "flops", "line") for arm in runs.by_seed("loss")
        ]
        note = "Points are measured, and dashes are the law."
        return [
            Lines(
                "Loss against size",
                "parameters",
                "test loss",
                by_size,
                True,
                True,
                x_marks=held_out,
                note=note,
            ),
            Lines("Loss against compute", "operations in training", "test loss", by_compute, True, True),
        ]

    def _table(self, runs: Results, law: Law | None) -> Table:
        rows: list[list[Cell]] = []
        for arm, steps in dict.fromkeys((result.run.arm, result.run.config["steps"]) for result in runs):
            own = runs.where(arm=arm, steps=steps)
            first = own.first
            predicted = None if law is None or first.run.config["experts"] else _predicted(law, first)
            sizes = [first["parameters"], first["tokens"], first["flops"] / 1e9, first.run.config["rate"]]
            rows.append([arm, *sizes, mean_of(own, "loss"), predicted])
        columns = {"model": "", "parameters": "", "tokens": "", "G operations": ",.1f", "rate": ""}
        return Table("Every model", columns | {"test loss": ".3f", "the law's": ".3f"}, rows)


def _law(runs: Results, seed: int | None = None) -> Law | None:
    """Of one seed or of all. Each exponent needs three values."""
    points = [(run["parameters"], run["tokens"], run["loss"]) for run in runs if seed in (None, run.run.seed)]
    enough = len(points) > len(Law._fields) and all(len({point[i] for point in points}) > 2 for i in (0, 1))
    return fit_law(points) if enough else None


def _predicted(law: Law, result: Result) -> float:
    return law.loss(result["parameters"], result["tokens"])


def _exponents(law: Law | None, laws: dict[int, Law]) -> list[Verdict]:
    if law is None:
        return []
    formula = f"L = {law.floor:.2f} + {law.size_weight:.3g} / N^{law.alpha:.2f}"
    formula += f" + {law.data_weight:.3g} / D^{law.beta:.2f}"
    settled = [
        each
        for each in laws.values()
        if min(each.size_weight, each.data_weight) > 0
        and all(EXPONENTS[0] < exponent < EXPONENTS[1] for exponent in (each.alpha, each.beta))
    ]
    detail = f"The published exponents are {PUBLISHED.alpha} and {PUBLISHED.beta}."
    if len(settled) < max(1, len(laws)):
        detail += " These runs do not settle ours: for some seed, a term vanishes or runs to its bound."
    else:
        alpha, beta, share = (_over(settled, name) for name in ("alpha", "beta", "size_share"))
        detail += (
            f" Seed by seed, α is {alpha:.2f} and β is {beta:.2f}. The best size then grows as compute to "
            f"the power {share:.2f}, against {PUBLISHED.size_share:.2f}."
        )
    return [Verdict(formula, "measured", detail, SOURCE)]


def _over(laws: list[Law], name: str) -> Estimate:
    return estimate(getattr(law, name) for law in laws)


def _series(name: str, runs: Results, setting: str, x: str, style: Any) -> Series:
    """A point for each value of the setting, over the seeds."""
    groups = [
        runs.where(**{setting: value}) for value in dict.fromkeys(each.run.config[setting] for each in runs)
    ]
    return Series(
        name, [group.first[x] for group in groups], [mean_of(group, "loss") for group in groups], style
    )


def _span(runs: Results, name: str) -> float:
    values = [result[name] for result in runs] or [1]
    return max(values) / min(values)
