"""Studies that train several models on one corpus: a sweep of rates, and then fresh seeds at the best."""

import math
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any, ClassVar

from headwise.engine.hardware import Runtime
from headwise.errors import HeadwiseError
from headwise.lab.studies.corpora import CORPORA, Corpus, checksums, open_prepared
from headwise.lab.studies.effects import require_distinct, require_limits_in_reach
from headwise.lab.studies.findings import Check, Lines, Series, Verdict
from headwise.lab.studies.fitting import (
    SWEEP,
    best_rate,
    fit,
    fit_seconds,
    in_stages,
    sweep,
    swept,
    training_config,
)
from headwise.lab.studies.judging import Budget, Judge, ceiling, floor, require_seeds
from headwise.lab.studies.statistics import Estimate, estimate, paired, untrained
from headwise.lab.studies.study import PREPARED, Result, Results, Run, Study
from headwise.model.causality import require_autoregressive
from headwise.model.config import ModelConfig
from headwise.model.costs import parameters_by_part
from headwise.schema import field_names
from headwise.tasks.settings import Settings, gather
from headwise.tasks.table import task_class
from headwise.training.config import TrainingConfig
from headwise.training.updates import Objective

MAIN = "main"
MATTERS = 0.02  # a change in the loss that a study must be able to see, where no paper gives the size
_CURVE_POINTS = 50
# A window is held against the texts with this share of the tokens. The few longest would not test it.
_USUAL_SHARE = 0.95
# Scoring a model takes about as long as this many updates.
_SCORING_UPDATES = 15
_NOT_SETTINGS = {
    "steps": "--scale",
    "minutes": "--minutes",
    "seed": "--seeds",
    "learning_rate": "--learning-rate",
    **dict.fromkeys(
        ["task", "recipe", "preset", "vocabulary", "lora_rank", "average_last", "tensorboard"], ""
    ),
}
_TRAINING_FIELDS = set(field_names(TrainingConfig))


@dataclass(frozen=True, kw_only=True)
class CorpusStudy(Study):
    default_rates: ClassVar[tuple[float, ...]] = 0.005, 0.01, 0.02

    task: str = "lm"
    data: tuple[str, ...] = ()
    encoding: str = "utf-8"
    settings: dict[str, Any] = field(default_factory=dict)  # from --set, for every arm
    seeds: int = 3
    rates: tuple[float, ...] = ()  # to sweep. One alone is used as it is.

    def __post_init__(self) -> None:
        if self.task not in CORPORA:
            raise HeadwiseError(f"A study's --task is {' or '.join(CORPORA)}, not {self.task!r}.")
        require_seeds(self.seeds)
        if not all(0 < rate < math.inf for rate in self.rates):
            raise HeadwiseError("Each --learning-rate must be above 0.")
        object.__setattr__(self, "settings", self.checked(self.settings))
        object.__setattr__(self, "rates", tuple(sorted(set(self.rates or self.default_rates))))

    def checked(self, given: dict[str, Any]) -> dict[str, Any]:
        """Settings as `train` reads them, less those that a study decides."""
        for key in given:
            if (flag := _NOT_SETTINGS.get(key.rpartition(".")[2])) is not None:
                remedy = f"Use {flag}." if flag else "Leave it out."
                raise HeadwiseError(f"A study does not take the setting {key}. {remedy}")
        return self.of_task(gather(None, given))

    def of_task(self, settings: Settings) -> dict[str, Any]:
        unused = *task_class(self.task).unused_settings(), *settings.search
        for name in settings.model | settings.training | settings.search:
            if name in unused:
                raise HeadwiseError(
                    f"The setting {name} has no use in this study of {self.task}. Leave it out."
                )
        return settings.model | settings.training

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"data": checksums(self.data)}

    def prepare(self, into: Path) -> None:
        CORPORA[self.task].write(self.data, self.encoding, self.settings.get("vocab_size"), into)

    @abstractmethod
    def settings_of(self, run: Run, corpus: Corpus) -> dict[str, Any]:
        """Those of the run's model and its training, `steps` among them."""

    def objective(self, corpus: Corpus, config: TrainingConfig, runtime: Runtime) -> Objective:
        return corpus.objective(config, runtime)

    def plan(self, run: Run, folder: Path) -> tuple[Corpus, ModelConfig, TrainingConfig]:
        corpus = open_prepared(self.task, folder / PREPARED)
        settings = self.settings_of(run, corpus)
        shape = shape_from(settings, corpus)
        training = {name: value for name, value in settings.items() if name in _TRAINING_FIELDS}
        steps, rate = training.pop("steps"), run.config.get("rate")
        config = training_config(steps, run.seed, shape.d_model, **training, learning_rate=rate)
        if self.task == "lm" and config.max_length > shape.max_positions:
            raise HeadwiseError(f"max_positions must be at least max_length, {config.max_length:,}.")
        return corpus, shape, config

    def require_effects(
        self, designs: dict[str, dict[str, Any]], runtime: Runtime, folder: Path, baseline: str | None = None
    ) -> None:
        """Refuse arms that differ in name alone. Those that are trained differently may share a model."""
        corpus, _, config = self.plan(Run(next(iter(designs))), folder)
        corpus.objective(config, runtime)  # which refuses too little text, before the slow comparisons
        rows = corpus.rows(config, _USUAL_SHARE)
        shapes = {arm: shape_from(design, corpus) for arm, design in designs.items()}
        lengthen = "the rows longer with --set max_length=N" if self.task == "lm" else "give longer sentences"
        require_limits_in_reach(shapes, rows, runtime.device, lengthen)
        trained_alike: dict[str, dict[str, ModelConfig]] = {}
        for arm, design in designs.items():
            training = sorted((name, value) for name, value in design.items() if name in _TRAINING_FIELDS)
            trained_alike.setdefault(repr(training), {})[arm] = shapes[arm]
        for group in trained_alike.values():
            require_distinct(group, rows, runtime.device, baseline)

    def sweep(self, arm: str, config: dict[str, Any], results: Results) -> list[Run]:
        return sweep(arm, config, list(self.rates), results) if len(self.rates) > 1 else []

    def rate(self, arm: str, results: Results) -> float:
        return best_rate(arm, results, self.rates[len(self.rates) // 2])

    def seeded(self, arm: str, config: dict[str, Any]) -> list[Run]:
        return [Run(arm, config, seed, MAIN) for seed in range(1, self.seeds + 1)]

    def tuned_grid(self, arms: Iterable[str], results: Results) -> list[Run]:
        runs = []
        for arm in arms:
            runs += self.sweep(arm, {}, results) + self.seeded(arm, {"rate": self.rate(arm, results)})
        return in_stages(runs)

    def estimate(self, run: Run, runtime: Runtime, folder: Path) -> float:
        corpus, shape, config = self.plan(run, folder)
        objective = self.objective(corpus, config, runtime)
        training = fit_seconds(shape, objective, config, runtime, corpus.rows(config).target)
        return training * (1 + _SCORING_UPDATES / (config.steps or 1))

    def measure(self, run: Run, runtime: Runtime, folder: Path) -> dict[str, Any]:
        corpus, shape, config = self.plan(run, folder)
        model, progress = fit(shape, self.objective(corpus, config, runtime), config, runtime)
        # Rates are chosen on one part of the held-out data, and arms compared on the other.
        scores = corpus.scores(
            model, config, "validation" if run.stage.startswith(SWEEP) else "test", runtime
        )
        history = progress.history[1:][:: -max(1, len(progress.history) // _CURVE_POINTS)][::-1]
        return scores | {
            "corpus": corpus.facts,
            "parameters": parameters(shape),
            "tokens": progress.tokens,
            "flops": progress.tokens * corpus.token_flops(shape, config),
            "curve": [[entry["tokens"], round(entry["loss"], 4)] for entry in history],
            "model": asdict(shape),
            "training": asdict(config),
        }

    @property
    def budget(self) -> Budget:
        return Budget(self.scale, self.seeds)

    def judge(self, results: Results, arms: Iterable[str], *controls: Check, by_bleu: bool = False) -> Judge:
        """For a change in loss or BLEU between arms. Each must have learnt, and not all to perfection."""
        every, checks = scored(results), list(controls)
        losses = {arm: mean.mean for arm in arms if (mean := mean_of(every.where(arm=arm), "loss"))}
        if losses:
            chance, worst = every.first["corpus"]["chance"], max(losses, key=losses.__getitem__)
            learnt = floor("loss", {worst: losses[worst]}, chance, 0.0, self.budget.more_work)
            remedy = f"More work would not help. Give {'harder' if self.data else 'real'} text with --data."
            if self.task == "translation":
                bleu = {arm: fmean(run["bleu"] for run in every.where(arm=arm)) for arm in losses}
                checks += [learnt, ceiling("BLEU", bleu, 0.0, 100.0, remedy)]
                if by_bleu:
                    checks.append(floor("BLEU", bleu, 0.0, 100.0, self.budget.more_work))
            else:
                checks += [learnt, ceiling("loss", losses, chance, 0.0, remedy)]
        return Judge(checks, self.budget, MATTERS)

    def tuning(self) -> str:
        """In words."""
        seeds = "1 seed" if self.seeds == 1 else f"{self.seeds} seeds"
        if len(self.rates) == 1:
            return f"The rate is {self.rates[0]:g}, and scores are on held-out data, over {seeds}."
        return (
            f"Rates are tuned on half of the held-out data, and scores are on the other half, over {seeds}."
        )

    def caveats(self, results: Results) -> list[str]:
        """What every such study may have to admit."""
        notes = ["One seed gives no interval, so no difference can be shown."] if self.seeds == 1 else []
        if len(self.rates) == 1:
            notes.append("There was no sweep, and one rate may suit some arms better than others.")
        sweeps = {arm: swept(arm, results) for arm in dict.fromkeys(each.run.arm for each in results)}
        edged = [
            arm
            for arm, losses in sweeps.items()
            if losses and self.rate(arm, results) in (min(losses), max(losses))
        ]
        if edged:
            notes.append(f"The best rate was at an end of those that finished, for: {', '.join(edged)}.")
        return [*notes, "Intervals cover the luck of the seed, and not that of the held-out data."]


def shape_from(settings: dict[str, Any], corpus: Corpus) -> ModelConfig:
    fields = {name: value for name, value in settings.items() if name not in _TRAINING_FIELDS}
    fields["vocab_size"] = corpus.vocab_size
    require_autoregressive(shape := ModelConfig(**fields), "be compared by its loss")
    return shape


def parameters(shape: ModelConfig) -> int:
    return sum(parameters_by_part(shape).values())


def scored(results: Results, stage: str = MAIN) -> Results:
    return Results(result for result in results.where(stage=stage) if result["loss"] is not None)


def trained(results: Results) -> tuple[Results, list[Verdict]]:
    """The scored runs of arms that have learnt more than how common each token is, and word of the others."""
    runs, verdicts, left_out = scored(results), [], set()
    most = max(map(len, runs.by_seed("loss").values()), default=0)
    for arm, losses in runs.by_seed("loss").items():
        if len(losses) < most:
            detail = "The rest diverged or failed, so it is judged by its survivors, which flatters it."
            verdicts.append(Verdict(f"{arm} finished {len(losses)} of {most} seeds.", "measured", detail))
        chance = runs.where(arm=arm).first["corpus"]["chance"]
        if untrained(losses.values(), chance, 0.0):
            left_out.add(arm)
            loss = estimate(losses.values()).mean
            detail = f"Its loss is {loss:.2f}, and counting tokens gives {chance:.2f}."
            verdicts.append(Verdict(f"{arm} has learnt too little to compare.", "untrained", detail))
    return Results(result for result in runs if result.run.arm not in left_out), verdicts


def log_losses(results: Results) -> dict[str, dict[int, float]]:
    """Their differences are relative changes, whose noise is alike in good arms and bad."""
    return results.by_seed(_log_loss)


def loss_change(runs: Results, baseline: Results, comparisons: int = 1) -> Estimate | None:
    """Relative to the baseline's, and paired by seed. Each side has one run for a seed."""
    first, second = ({run.run.seed: _log_loss(run) for run in side} for side in (runs, baseline))
    gap = paired(first, second, comparisons)
    return gap and gap.as_change()


def _log_loss(result: Result) -> float:
    return math.log(max(result["loss"], 1e-9))


def mean_of(results: Results, name: str) -> Estimate | None:
    values = [result[name] for result in results if result[name] is not None]
    return estimate(values) if values else None


def curves(results: Results) -> list[Lines]:
    series = []
    for arm in results.by_seed("loss"):
        runs = [result["curve"] for result in results.where(arm=arm)]
        points = [
            [estimate(values).mean for values in zip(*at, strict=True)] for at in zip(*runs, strict=False)
        ]
        if len(points) > 1:
            series.append(Series(arm, [x for x, _ in points], [y for _, y in points], "curve"))
    note = "The mean over seeds."
    return [Lines("Training loss", "tokens", "nats a token", series, log_y=True, note=note)] if series else []


def sweeps(results: Results) -> list[Lines]:
    losses = {arm: swept(arm, results) for arm in dict.fromkeys(result.run.arm for result in results)}
    series = [Series(arm, list(each), list(each.values())) for arm, each in losses.items() if each]
    note = "One run at each rate, with a seed of its own. A sweep is widened if its best is at an end."
    figure = Lines("The sweep of rates", "peak rate", "validation loss", series, True, True, note=note)
    return [figure] if series else []
