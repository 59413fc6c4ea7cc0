"""`headwise lab ablation`: the paper's Table 3 at an eighth of the width and half the depth."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from headwise.engine.hardware import Runtime
from headwise.errors import HeadwiseError
from headwise.lab.studies.corpora import Corpus, Pairs
from headwise.lab.studies.corpus_study import (
    CorpusStudy,
    log_losses,
    loss_change,
    mean_of,
    scored,
    sweeps,
    trained,
)
from headwise.lab.studies.findings import Cell, Check, Figure, Findings, Intervals, Table, Verdict
from headwise.lab.studies.fitting import in_stages
from headwise.lab.studies.judging import Judge, control
from headwise.lab.studies.statistics import Estimate, against, estimate, spearman
from headwise.lab.studies.study import Result, Results, Run
from headwise.model.config import ModelConfig
from headwise.training.config import TrainingConfig
from headwise.training.updates import Objective

STEPS = 240
EPOCHS = 19  # roughly the base model's: 2.5 billion target tokens from 4.5 million pairs
BASE, CONTROL = "base", "no positions"
LEVEL = 0.01  # of the loss. The paper reads the 1.1% of its row with most heads as a fall in quality.
FEWEST_EPOCHS = 4  # in fewer, a model has hardly begun to learn its data by heart, and needs no dropout
_FEWEST_RANKED = 10  # rows. Fewer are often in the same order by chance, and for every seed alike.
_REAL_TEXT = (
    "Give real pairs with --data, and about a million tokens a run: --scale 4 --set batch_tokens=1024."
)
Settings = dict[str, Any]
# Embedding dropout is off: at so small a width, dropping parts of the positions would drown the words.
_BASE: Settings = {"encoder_layers": 3, "decoder_layers": 3, "d_model": 64, "d_ff": 256, "heads": 8}
_BASE |= {"dropout": 0.1, "embedding_dropout": 0.0, "label_smoothing": 0.1, "initialization": "glorot"}
_BASE |= {"batch_tokens": 384, "batch_by_length": False, "max_positions": 256}


class Row(NamedTuple):
    change: Callable[[Settings], Settings]  # of the base's settings
    perplexity: float | None = None  # as published, on newstest2013
    bleu: float | None = None


def _times(factor: float, *names: str) -> Callable[[Settings], Settings]:
    return lambda base: {name: max(1, round(base[name] * factor)) for name in names}


def _narrow_keys(divisor: int) -> Callable[[Settings], Settings]:
    return lambda base: {"d_k": max(1, base["d_model"] // base["heads"] // divisor)}


def _fixed(**changes: Any) -> Callable[[Settings], Settings]:
    return lambda _: changes


_DEPTHS = "encoder_layers", "decoder_layers"
ROWS = {
    BASE: Row(_fixed(), 4.92, 25.8),
    "A: 1 head": Row(_fixed(heads=1), 5.29, 24.9),
    "A: heads ÷ 2": Row(_times(1 / 2, "heads"), 5.00, 25.5),
    "A: heads × 2": Row(_times(2, "heads"), 4.91, 25.8),
    "A: heads × 4": Row(_times(4, "heads"), 5.01, 25.4),
    "B: d_k ÷ 4": Row(_narrow_keys(4), 5.16, 25.1),
    "B: d_k ÷ 2": Row(_narrow_keys(2), 5.01, 25.4),
    "C: layers × 1/3": Row(_times(1 / 3, *_DEPTHS), 6.11, 23.7),
    "C: layers × 2/3": Row(_times(2 / 3, *_DEPTHS), 5.19, 25.3),
    "C: layers × 4/3": Row(_times(4 / 3, *_DEPTHS), 4.88, 25.5),
    "C: d_model ÷ 2": Row(_times(1 / 2, "d_model"), 5.75, 24.5),
    "C: d_model × 2": Row(_times(2, "d_model"), 4.66, 26.0),
    "C: d_ff ÷ 2": Row(_times(1 / 2, "d_ff"), 5.12, 25.4),
    "C: d_ff × 2": Row(_times(2, "d_ff"), 4.75, 26.2),
    "D: dropout 0": Row(_fixed(dropout=0.0), 5.77, 24.6),
    "D: dropout 0.2": Row(_fixed(dropout=0.2), 4.95, 25.5),
    "D: smoothing 0": Row(_fixed(label_smoothing=0.0), 4.67, 25.3),
    "D: smoothing 0.2": Row(_fixed(label_smoothing=0.2), 5.47, 25.7),
    "E: learned positions": Row(_fixed(positions="learned"), 4.92, 25.7),
    "no √d_k scaling": Row(_fixed(attention_scale=1.0)),
    CONTROL: Row(_fixed(positions="nope")),
    "pre-norm": Row(_fixed(norm_placement="pre")),
}


class Claim(NamedTuple):
    text: str
    arm: str
    score: Literal["loss", "BLEU"]
    expected: Literal["above", "below", "level"]  # the arm's score, against the base's
    source: str


CLAIMS = [
    Claim("One head is worse than several.", "A: 1 head", "loss", "above", "Table 3, row A"),
    Claim("Too many heads are worse too.", "A: heads × 4", "loss", "above", "Table 3, row A"),
    Claim("Narrower keys hurt.", "B: d_k ÷ 4", "loss", "above", "Table 3, row B"),
    Claim("Fewer layers hurt.", "C: layers × 1/3", "loss", "above", "Table 3, row C"),
    Claim("A narrower model is worse.", "C: d_model ÷ 2", "loss", "above", "Table 3, row C"),
    Claim("Dropout helps.", "D: dropout 0", "loss", "above", "Table 3, row D"),
    Claim("Label smoothing worsens perplexity.", "D: smoothing 0", "loss", "below", "Table 3, row D"),
    Claim("Label smoothing improves BLEU.", "D: smoothing 0", "BLEU", "below", "Table 3, row D"),
    Claim(
        "Learned positions do as well as sinusoids.",
        "E: learned positions",
        "loss",
        "level",
        "Table 3, row E",
    ),
    Claim("Scores need dividing by √d_k.", "no √d_k scaling", "loss", "above", "section 3.2.1"),
    Claim("The model needs to be told positions.", CONTROL, "loss", "above", "section 3.5"),
    Claim("Pre-norm trains more easily than post-norm.", "pre-norm", "loss", "below", "Xiong et al. 2020"),
]


@dataclass(frozen=True, kw_only=True)
class Ablation(CorpusStudy):
    name = "ablation"
    question = "Does the paper's Table 3 hold at a small scale?"
    default_rates = 0.003, 0.006, 0.012
    design = 2

    task: str = "translation"
    rows: tuple[str, ...] = ()  # letters or whole names. With none, every row is trained.

    def __post_init__(self) -> None:
        super().__post_init__()
        if empty := [name for name in ("heads", "d_model") if self.settings.get(name, 1) < 1]:
            raise HeadwiseError(f"{empty[0]} must be above 0, not {self.settings[empty[0]]}.")
        if unknown := [name for name in self.rows if not any(_is_named(arm, name) for arm in ROWS)]:
            raise HeadwiseError(
                f"There is no row {unknown[0]!r}. Give --row a letter from A to E, or one of: "
                f"{'; '.join(ROWS)}."
            )
        if (_BASE | self.settings).get("positions") == "nope":
            raise HeadwiseError(
                "The base needs positions, since the row without them is this study's control."
            )

    def settings_of(self, run: Run, corpus: Corpus) -> Settings:
        base = _BASE | self.settings | {"steps": self.scaled(STEPS, least=2)}
        return base | ROWS[run.arm].change(base)

    def arms(self) -> dict[str, Row]:
        """The base, the control and the chosen rows, less any whose change `--set` has made to the base."""
        base = _BASE | self.settings
        whole = asdict(ModelConfig()) | base
        changed = {arm: row for arm, row in ROWS.items() if arm == BASE or whole | row.change(base) != whole}
        return {arm: row for arm, row in changed.items() if self._is_chosen(arm)}

    def _is_chosen(self, arm: str) -> bool:
        return not self.rows or any(_is_named(arm, name) for name in (BASE, CONTROL, *self.rows))

    def verify(self, runtime: Runtime, folder: Path) -> None:
        base = _BASE | self.settings
        designs = {arm: base | row.change(base) for arm, row in self.arms().items()}
        self.require_effects(designs, runtime, folder, BASE)

    def objective(self, corpus: Corpus, config: TrainingConfig, runtime: Runtime) -> Objective:
        assert isinstance(corpus, Pairs)
        # Dropout has nothing to do unless the data is seen many times, as the paper's was.
        most = math.inf if self.data else (config.steps or 0) * config.batch_tokens / EPOCHS
        return corpus.objective(config, runtime, max(most, 4 * config.batch_tokens))

    def grid(self, results: Results) -> list[Run]:
        """As in the paper, the base's rate serves every row, in proportion to d_model^-0.5."""
        base, runs = _BASE | self.settings, self.sweep(BASE, {}, results)
        for arm, row in self.arms().items():
            widening = (base | row.change(base))["d_model"] / base["d_model"]
            runs += self.seeded(arm, {"rate": float(f"{self.rate(BASE, results) / widening**0.5:.3g}")})
        return in_stages(runs)

    def findings(self, results: Results) -> Findings:
        runs, left_out = trained(results)
        # The control stays out of the pool, since so much worse a model may be much noisier too.
        rows = Results(result for result in runs if result.run.arm != CONTROL)
        losses = {arm: gap.as_change() for arm, gap in against(log_losses(rows), BASE, pooled=True).items()}
        if known := loss_change(scored(results).where(arm=CONTROL), scored(results).where(arm=BASE)):
            losses[CONTROL] = known
        verdicts = [*self._verdicts(results, rows, losses), *left_out]
        if not (every := scored(results)):
            return Findings("", verdicts, sweeps(results), self.caveats(results))
        first, base = every.first, _BASE | self.settings
        passes = (
            "" if self.data else f", cut down so that it is seen about {EPOCHS} times, as the paper's was"
        )
        method = (
            f"The base is the paper's post-norm model, with {base['encoder_layers']} + "
            f"{base['decoder_layers']} layers of width {base['d_model']}. Each row changes it in the paper's "
            f"proportion, and trains for {first['tokens']:,} tokens of {first['corpus']['name']}{passes}. "
            f"{self.tuning()}"
        )
        published = {arm: 100 * change for arm in losses if (change := _published_change(arm)) is not None}
        figure = Intervals(
            "Each row against the base",
            "change in test loss, %",
            {arm: change.times(100) for arm, change in losses.items()},
            beside=published,
            note="Lower is better. The seeds' noise is pooled over the rows, so all the intervals hold at "
            "once if the rows are about equally noisy. The paper's loss is the logarithm of its perplexity.",
        )
        training, d_k = first["training"], base["d_model"] // base["heads"]
        limits = [
            "The paper's base has 65 million parameters and sees 2.5 billion tokens. This one has "
            f"{first['parameters']:,}. Its heads have {d_k} dimensions against 64, and the fewer they have, "
            "the more narrow heads hurt and the less scaling matters.",
            f"The optimiser is {training['optimizer'].title()}, its schedule is {training['schedule']}, and "
            "decoding is greedy. The paper used Adam, an inverse square root, and a beam of 4.",
            "Only the base's rate is tuned. As in the paper, it serves every row, scaled by d_model^-0.5.",
            "The paper gives one run for each row and no intervals, so its smaller gaps may be noise.",
        ]
        exhibits: list[Figure | Table] = [figure] if losses else []
        exhibits += [_table(every), *sweeps(results)]
        return Findings(method, verdicts, exhibits, limits + self.caveats(results))

    def _verdicts(self, results: Results, rows: Results, losses: dict[str, Estimate]) -> list[Verdict]:
        remedy = self.budget.more_work if self.data else _REAL_TEXT
        seen = control(
            "A model with no positions must have a higher loss",
            losses.get(CONTROL),
            "above",
            self.budget,
            remedy=remedy,
        )
        gaps = {"loss": losses, "BLEU": against(rows.by_seed("bleu"), BASE, pooled=True)}
        verdicts = _agreement(self.judge(results, rows.by_seed("loss"), seen), rows)
        for claim in (claim for claim in CLAIMS if self._is_chosen(claim.arm)):
            judge = self.judge(results, (BASE, claim.arm), seen, by_bleu=claim.score == "BLEU")
            if claim.arm.startswith("D: dropout") and self.data and rows:
                judge = judge.also(self._overfits(rows.first))
            verdicts.append(_verdict(judge, claim, gaps[claim.score].get(claim.arm)))
        return verdicts

    def _overfits(self, result: Result) -> Check:
        epochs = result["tokens"] / result["corpus"]["tokens"]
        detail = f"Dropout needs about {FEWEST_EPOCHS} passes over the data, and there were {epochs:.1f}."
        if epochs >= FEWEST_EPOCHS:
            return Check("floor", True, detail)
        return Check(
            "floor", False, detail, f"--scale {math.ceil(self.scale * FEWEST_EPOCHS / epochs)} would do."
        )


def _is_named(arm: str, name: str) -> bool:
    return name in (arm, arm.partition(":")[0])


def _published_change(arm: str) -> float | None:
    ours, base = ROWS[arm].perplexity, ROWS[BASE].perplexity
    return math.log(ours) / math.log(base) - 1 if ours and base else None


def _verdict(judge: Judge, claim: Claim, gap: Estimate | None) -> Verdict:
    """The effect that matters is the paper's own, where it gives one."""
    if claim.score == "BLEU":
        published = (ROWS[claim.arm].bleu or 0) - (ROWS[BASE].bleu or 0)
        judge = replace(judge, matters=abs(published), spec=".1f")
    elif change := _published_change(claim.arm):
        judge = replace(judge, matters=abs(change))
    detail = "Its row or the base has no trained run, or they are the same."
    if gap is not None:
        detail = f"“{claim.arm}” changes the {claim.score} by {gap:+{judge.spec}}."
    if claim.expected == "level":
        detail += f" Within {LEVEL:.0%} counts as level."
        return replace(judge, matters=LEVEL).level(claim.text, gap, detail, claim.source)
    return judge.direction(claim.text, gap, claim.expected, detail, claim.source)


def _agreement(judge: Judge, runs: Results) -> list[Verdict]:
    """Spearman's correlation between our losses and the paper's, for each seed that has every row."""
    losses = {arm: each for arm, each in runs.by_seed("loss").items() if ROWS[arm].perplexity}
    seeds = sorted(set.intersection(*map(set, losses.values()))) if len(losses) >= _FEWEST_RANKED else []
    theirs = [ROWS[arm].perplexity or 0.0 for arm in losses]
    ours = [[each[seed] for each in losses.values()] for seed in seeds]
    if not (correlations := [spearman(each, theirs) for each in ours if len(set(each)) > 1]):
        return []
    mean = estimate(correlations)
    detail = f"Over {len(losses)} rows, the rank correlation of our loss with its perplexity is {mean:.2f}."
    judge = replace(judge, matters=0.5, spec=".2f")
    return [judge.direction("The rows come in the paper's order.", mean, "above", detail, "Table 3")]


def _table(runs: Results) -> Table:
    rows: list[list[Cell]] = []
    for arm, losses in runs.by_seed("loss").items():
        own, perplexity = runs.where(arm=arm), math.exp(min(estimate(losses.values()).mean, 700))
        bleu = mean_of(own, "bleu")
        ours = [own.first["parameters"], estimate(losses.values()), perplexity, bleu and bleu.mean]
        rows.append([arm, *ours, ROWS[arm].perplexity, ROWS[arm].bleu])
    columns = {"row": "", "parameters": "", "test loss": ".3f", "perplexity": ",.2f", "BLEU": ".1f"}
    columns |= {"the paper's perplexity": ".2f", "the paper's BLEU": ".1f"}
    return Table(
        "Table 3, beside ours", columns, rows, "The data differs, so only the changes are comparable."
    )
