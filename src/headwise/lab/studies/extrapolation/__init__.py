"""Train short, test long (Press et al. 2021, arXiv 2108.12409).

A low loss on a long text does not show that a model reads it: one that ignores all but the last few tokens
has that too. So every row also begins with secrets, which are asked for at its end.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from headwise import registry
from headwise.data.token_stream import TokenStream
from headwise.engine.hardware import Runtime
from headwise.errors import HeadwiseError
from headwise.lab.studies.answers import (
    TEST,
    UNASKED,
    VALIDATION,
    DrawnObjective,
    distinct,
    mark,
    mean_accuracy,
)
from headwise.lab.studies.corpora import Text, checksums
from headwise.lab.studies.effects import Rows, require_distinct
from headwise.lab.studies.extrapolation.claims import (
    CLAIMS,
    DROPE,
    FACTORS,
    JUDGED,
    LEARNT,
    ROTARY,
    WORDS,
    Measure,
    Readings,
    by_seed,
    verdict,
)
from headwise.lab.studies.findings import Figure, Findings, Lines, Series, Table, Verdict
from headwise.lab.studies.fitting import fit, fit_seconds, training_config
from headwise.lab.studies.judging import Budget, require_seeds
from headwise.lab.studies.statistics import Estimate, estimate, untrained
from headwise.lab.studies.study import PREPARED, Results, Run, Study
from headwise.model.changes import changed_config, choice_text
from headwise.model.config import ModelConfig
from headwise.model.presets import LLAMA_PARTS
from headwise.model.transformer import Transformer
from headwise.schema import build
from headwise.training.config import TrainingConfig

SCHEMES = "sinusoidal", "learned", ROTARY, "alibi", "nope", DROPE
EXTENSIONS = "position-interpolation", "ntk-aware", "yarn"
# Embeddings are scaled as in the Transformer paper, or sinusoids would drown them.
SHAPE = LLAMA_PARTS | {"decoder_layers": 2, "d_model": 64, "d_ff": 128, "heads": 4, "dropout": 0.0}
SHAPE |= {"scale_embeddings": True}
STEPS, BATCH_TOKENS, RATE, TEST_ROWS = 1500, 1024, 0.01, 192
DROPPED_SHARE = 0.25  # of DroPE's updates, which come after its rotation is taken out
GROWTHS = 0.0, 0.1, 0.2, 0.4, 0.8  # for `drope-scaled`
SECRETS = 2  # in a row
ADDED_TOKENS = SECRETS + WORDS + SECRETS * WORDS  # the questions, the answers, and each secret with each word
SHORTEST, LONGEST = 16, 8192
_OWN_SETTINGS = "positions", "max_positions", "vocab_size", "encoder_layers"


def with_secrets(text: np.ndarray, generator: np.random.Generator, trained: int, first_id: int) -> np.ndarray:
    """Rows from text [B, T + 1]. Secrets go in its first half of a trained length, and questions in its last.

    So one generator gives the same secrets and questions, in the same places from the ends, whatever T is.
    """
    text, half, each = text.copy(), trained // 2, np.arange(len(text))[:, None]
    secrets, words = np.arange(SECRETS), generator.integers(WORDS, size=(len(text), SECRETS))
    answers = first_id + SECRETS
    text[each, distinct(generator, half, len(text), SECRETS)] = answers + WORDS * (1 + secrets) + words
    places = text.shape[1] - 2 - 2 * distinct(generator, half // 2, len(text), SECRETS)
    text[each, places], text[each, places + 1] = first_id + secrets, answers + words
    gold = text[:, 1:]
    foreseeable = (gold < first_id) | ((answers <= gold) & (gold < answers + WORDS))
    return np.stack([text[:, :-1], np.where(foreseeable, gold, UNASKED)], 1)


def _ending_at(stream: TokenStream, ends: np.ndarray, length: int) -> np.ndarray:
    return stream.take(ends - length - 1, length + 1)[1]


class SecretsObjective(DrawnObjective):
    def __init__(self, seed: int, corpus: Text, length: int) -> None:
        super().__init__(seed)
        self.corpus, self.length, self.first_step = corpus, length, 0

    def batch(self, step: int) -> tuple[np.ndarray, int]:
        return super().batch(self.first_step + step)

    def draw(self, generator: np.random.Generator, step: int) -> np.ndarray:
        stream = self.corpus.streams["train"]
        ends = generator.integers(len(stream), size=max(4, BATCH_TOKENS // self.length))
        return with_secrets(
            _ending_at(stream, ends, self.length), generator, self.length, self.corpus.vocab_size
        )


@dataclass(frozen=True, kw_only=True)
class Extrapolation(Study):
    name = "extrapolation"
    question = "Which positions let a model read longer texts than it was trained on?"
    precision = "fp32"  # bf16 is no faster at this width

    data: tuple[str, ...] = ()
    encoding: str = "utf-8"
    schemes: tuple[str, ...] = SCHEMES
    extensions: tuple[str, ...] = EXTENSIONS
    length: int = 32
    seeds: int = 3
    settings: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require_seeds(self.seeds)
        if not SHORTEST <= self.length <= LONGEST:
            raise HeadwiseError(f"--length must be from {SHORTEST} to {LONGEST:,}, not {self.length}.")
        if own := [name for name in self.settings if name in _OWN_SETTINGS]:
            raise HeadwiseError(f"This study sets {own[0]} itself. Use --positions and --length.")
        if self.extensions != EXTENSIONS and ROTARY not in self.schemes:
            raise HeadwiseError("An --extension changes the rotary model, so add --positions rotary.")
        if any("factor" in registry.parse(name)[1] for name in self.extensions):
            raise HeadwiseError("An --extension is told each length in turn. Leave out its factor.")

    @property
    def steps(self) -> int:
        return self.scaled(STEPS, least=4)

    @property
    def test_rows(self) -> int:
        return min(self.scaled(4 * TEST_ROWS, least=8), TEST_ROWS)

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"data": checksums(self.data)}

    def prepare(self, into: Path) -> None:
        Text.write(self.data, self.encoding, None, into)
        held, needed = len(Text(into).streams["valid"]), 2 * (FACTORS[-1] * self.length + 1)
        if held < needed:
            raise HeadwiseError(
                f"Only {held:,} tokens could be held out, and this study needs {needed:,}. "
                "Give more text, or a lower --length."
            )

    def grid(self, results: Results) -> list[Run]:
        schemes = dict.fromkeys([*self.schemes, ROTARY])  # whose failure on long rows is the control
        return [Run(scheme, seed=seed) for seed in range(1, self.seeds + 1) for scheme in schemes]

    def _shape(self, scheme: str, corpus: Text) -> ModelConfig:
        """A learned table has rows for the longest test, which training never reaches."""
        own = {"positions": ROTARY if scheme == DROPE else scheme, "max_positions": FACTORS[-1] * self.length}
        return build(
            ModelConfig, SHAPE | self.settings | own | {"vocab_size": corpus.vocab_size + ADDED_TOKENS}
        )

    def _training_config(self, steps: int, seed: int, shape: ModelConfig) -> TrainingConfig:
        rate = RATE * min(1, 128 / shape.d_model)
        return training_config(steps, seed, shape.d_model, learning_rate=rate, weight_decay=0.1, cooldown=0.5)

    def _changed(self, model: Transformer, scheme: str, **options: float) -> Transformer:
        """The same weights with other positions, which are told the trained length."""
        name, given = registry.parse(scheme)
        trained = replace(model.config, max_positions=self.length)
        shape = changed_config(trained, {"positions": choice_text(name, options | given)}, "the model")
        return Transformer(shape, model.state_dict()).to(model.table("target").device).eval()

    def verify(self, runtime: Runtime, folder: Path) -> None:
        corpus = Text(folder / PREPARED)
        shapes = {scheme: self._shape(scheme, corpus) for scheme in self.schemes if scheme != DROPE}
        require_distinct(shapes, Rows(FACTORS[-1] * self.length), runtime.device)

    def estimate(self, run: Run, runtime: Runtime, folder: Path) -> float:
        corpus = Text(folder / PREPARED)
        shape, objective = self._shape(run.arm, corpus), SecretsObjective(run.seed, corpus, self.length)
        config = self._training_config(self.steps, run.seed, shape)
        training = fit_seconds(shape, objective, config, runtime, shape.max_positions)
        readings = 3 if run.arm in ("nope", DROPE) else 1
        if run.arm == ROTARY:
            readings += len([self._changed(Transformer(shape), name, factor=2) for name in self.extensions])
        # Reading a token takes about a third of the time that learning from it does.
        rows_read = readings * self.test_rows * sum(FACTORS)
        return training * (1 + rows_read / 3 / (self.steps * len(objective.batch(0)[0])))

    def measure(self, run: Run, runtime: Runtime, folder: Path) -> dict[str, Any]:
        corpus = Text(folder / PREPARED)
        model = self._train(run, corpus, runtime)

        def read(models: list[Transformer]) -> dict[str, list[float]]:
            marks = (self.read(*each, corpus, TEST, runtime) for each in zip(models, FACTORS, strict=True))
            return dict(zip(("loss", "found"), map(list, zip(*marks, strict=True)), strict=True))

        readings, growth = {run.arm: read([model] * len(FACTORS))}, None
        if run.arm == ROTARY:
            for name in self.extensions:
                readings[name] = read([self._changed(model, name, factor=factor) for factor in FACTORS])
        elif model.config.positions == "nope":
            scaled = {each: self._changed(model, "drope-scaled", growth=each) for each in GROWTHS}
            growth = min(
                scaled, key=lambda g: self.read(scaled[g], FACTORS[JUDGED], corpus, VALIDATION, runtime)
            )
            readings[f"{run.arm}, scaled"] = read([scaled[growth]] * len(FACTORS))
        return {"readings": readings, "growth": growth, "chance": corpus.chance, "text": corpus.facts["name"]}

    def _train(self, run: Run, corpus: Text, runtime: Runtime) -> Transformer:
        shape, objective = self._shape(run.arm, corpus), SecretsObjective(run.seed, corpus, self.length)
        later = round(DROPPED_SHARE * self.steps) if run.arm == DROPE else 0
        model, _ = fit(shape, objective, self._training_config(self.steps - later, run.seed, shape), runtime)
        if later:
            objective.first_step = self.steps - later
            model, _ = fit(
                self._changed(model, "nope"),
                objective,
                self._training_config(later, run.seed, shape),
                runtime,
            )
        return model

    def read(
        self, model: Transformer, factor: int, corpus: Text, part: int, runtime: Runtime
    ) -> tuple[float, float]:
        """The loss on the text that ends each row, and the share of secrets that are found.

        Those are the same tokens and questions at every factor. Only what comes before them grows.
        """
        stream, longest = corpus.streams["valid"], FACTORS[-1] * self.length
        half = len(stream) // 2
        ends = (half if part == TEST else 0) + np.linspace(longest + 1, half, self.test_rows).astype(int)
        text = _ending_at(stream, ends, factor * self.length)
        rows = with_secrets(text, np.random.default_rng(part), self.length, corpus.vocab_size)
        gold = rows[:, 1]
        gold[:, : -(self.length // 2)] = UNASKED
        is_secret = gold[gold != UNASKED] >= corpus.vocab_size
        losses, hits = mark(model, rows, runtime)
        return float(losses[~is_secret].mean()), float(hits[is_secret].mean())

    def findings(self, results: Results) -> Findings:
        readings: Readings = {}
        for result in results:
            for name, reading in result["readings"].items():
                if None not in reading["loss"]:
                    readings.setdefault(name, {})[result.run.seed] = reading
        any_run = results.first
        lost: dict[Measure, list[str]] = {
            "loss": [
                n
                for n in readings
                if untrained(by_seed(readings, n, "loss", 0).values(), any_run["chance"], 0)
            ],
            "found": [
                n
                for n in readings
                if untrained(by_seed(readings, n, "found", 0).values(), 1 / WORDS, 1, LEARNT)
            ],
        }
        claims = [claim for claim in CLAIMS if {claim.first[0], claim.second[0]} <= readings.keys()]
        budget = Budget(self.scale, self.seeds)
        verdicts = [
            verdict(claim, readings, self.length, any_run["chance"], budget, len(claims)) for claim in claims
        ]
        verdicts += self._summary(readings, lost)
        method = (
            f"Each model trains on {any_run['text']} for {self.steps:,} updates, in rows of {self.length} "
            f"tokens, with {self.seeds} seeds. It then reads new rows up to {FACTORS[-1]} times as long. "
            f"The loss is on the same last {self.length // 2} tokens at every length. Each row also has "
            f"{SECRETS} secrets near its start, each one of {WORDS} words, which are asked for near its end. "
            "The extensions of rotary positions are told the factor, and get no more training. DroPE spends "
            f"the last {DROPPED_SHARE:.0%} of the same updates with no rotation. A scaled model sharpens its "
            "scores past the trained length, by a growth that is chosen on validation text."
        )
        limits = [
            "The models are tiny. Published ones train on thousands of tokens a row, and billions in all.",
            "Every arm has the same rate. One that learns slowly, as those with no positions do, is behind "
            "at every length.",
            "A secret is one token that is unlike any other, which is the easiest kind to find.",
            "Position interpolation is meant to be trained further, and here it is not.",
        ]
        return Findings(method, verdicts, self._exhibits(readings), limits)

    def _summary(self, readings: Readings, lost: Mapping[Measure, list[str]]) -> list[Verdict]:
        """Every reading, since a user's own scheme is in no claim."""
        figures = {
            name: [fmean(by_seed(readings, name, measure, JUDGED).values()) for measure in ("loss", "found")]
            for name in readings
            if name not in lost["loss"]
        }
        listed = "; ".join(
            f"{name} {loss:.2f}, {'never learnt' if name in lost['found'] else f'{found:.0%}'}"
            for name, (loss, found) in sorted(figures.items(), key=lambda item: item[1])
        )
        claim = f"The loss, and the secrets found, at {FACTORS[JUDGED]} times the trained length"
        verdicts = [Verdict(claim, "measured", f"{listed}.")] if listed else []
        if lost["loss"]:
            detail = f"No better than the tokens' frequencies: {'; '.join(lost['loss'])}."
            verdicts.append(
                Verdict("Some arms never learnt the text, and are not compared.", "untrained", detail)
            )
        return verdicts

    def _exhibits(self, readings: Readings) -> list[Figure | Table]:
        lengths = [factor * self.length for factor in FACTORS]
        remedies = [name for name in readings if name in self.extensions or name.endswith(", scaled")]
        groups = {"as trained": [name for name in readings if name not in remedies]}
        if remedies:
            groups["when changed for the length"] = [name for name in readings if name in (ROTARY, *remedies)]
        exhibits: list[Figure | Table] = []
        kinds: list[tuple[Measure, str, str, str, Callable[..., Estimate]]] = [
            ("loss", "Loss", "nats a token", ".2f", estimate),
            ("found", "Secrets found", "accuracy", ".0%", mean_accuracy),
        ]
        for measure, title, unit, spec, summed_up in kinds:
            figures = {
                name: [summed_up(by_seed(readings, name, measure, i).values()) for i in range(len(lengths))]
                for name in readings
            }
            exhibits += [
                Lines(
                    f"{title}, {group}",
                    "tokens in a row",
                    unit,
                    [Series(name, lengths, figures[name]) for name in names],
                    log_x=True,
                    y_range=(0, 1.02) if measure == "found" else (None, None),
                    y_marks={"chance": 1 / WORDS} if measure == "found" else {},
                    note=f"The trained length is {self.length:,}.",
                )
                for group, names in groups.items()
            ]
            columns = {"positions": ""} | {f"{length:,} tokens": spec for length in lengths}
            exhibits.append(Table(title, columns, [[name, *each] for name, each in figures.items()]))
        return exhibits
