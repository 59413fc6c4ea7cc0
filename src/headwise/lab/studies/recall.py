"""Associative recall against the size of the state (Arora et al. 2024, arXiv 2402.18668).

A row lists keys with their values, and then asks for keys at random:    a 4 c 1 b 7 c a a  →  1 4 4
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from headwise import registry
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
from headwise.lab.studies.effects import Rows, require_distinct, require_limits_in_reach
from headwise.lab.studies.findings import Check, Figure, Findings, Lines, Series, Table, Verdict
from headwise.lab.studies.fitting import (
    SWEEP,
    SWEEP_SEED,
    best_rate,
    fit,
    fit_seconds,
    in_stages,
    sweep,
    training_config,
)
from headwise.lab.studies.judging import Budget, Judge, ceiling, control, floor, require_seeds
from headwise.lab.studies.statistics import estimate, paired, untrained
from headwise.lab.studies.study import Result, Results, Run, Study
from headwise.model.config import ModelConfig
from headwise.model.costs import cache_bytes
from headwise.model.presets import LLAMA_PARTS
from headwise.schema import build
from headwise.training.config import TrainingConfig

CONTROL = (
    "sliding-window(window=16)"  # which sees all of the shortest lists, and cannot see all of longer ones
)
MIXERS = "multi-head", CONTROL, "linear", "delta-net", "gated-delta-net"
HEAD_WIDTHS = 8, 16, 32
# A convolution in front of every mixer puts each key beside its value. Some mixers have one, and would
# otherwise win by that and not by their state.
SHIFT = "gated-convolution(taps=2)"
SHAPE = LLAMA_PARTS | {"d_model": 64, "heads": 1, "positions": "nope", "feed_forward": "none", "dropout": 0.0}
STEPS, QUESTIONS, TEST_QUESTIONS = 800, 256, 2048  # questions in an update, and for each number of pairs
RATES = [0.005, 0.01, 0.02]
MATTERS = 0.1  # of accuracy
FEWEST, MOST = 4, 512  # pairs in a row that is scored
_OWN_SETTINGS = "decoder_mixer", "decoder_layers", "encoder_layers", "d_k", "d_v", "vocab_size"
_BASED = "Arora et al. 2024, arXiv 2402.18668"

Arm = tuple[str, int]  # a mixer, and the width of its heads


def draw_rows(generator: np.random.Generator, questions: int, pairs: int, symbols: int) -> np.ndarray:
    """Keys are below `symbols`, and values are the next so many ids. No answer is ever fed back."""
    rows = max(1, questions // pairs)
    keys = distinct(generator, symbols, rows, pairs)
    values = symbols + generator.integers(symbols, size=(rows, pairs))
    asked = generator.integers(pairs, size=(rows, pairs))
    listed = np.stack([keys, values], 2).reshape(rows, -1)
    fed = np.hstack([listed, np.take_along_axis(keys, asked, 1)])
    gold = np.hstack([np.full_like(listed, UNASKED), np.take_along_axis(values, asked, 1)])
    return np.stack([fed, gold], 1)


def guessing(rows: np.ndarray) -> float:
    """The accuracy of ignoring the keys, and answering with a row's commonest value."""
    pairs = rows.shape[2] // 3
    return fmean(np.bincount(fed[1 : 2 * pairs : 2]).max() / pairs for fed in rows[:, 0])


class RecallObjective(DrawnObjective):
    """Short lists come first, since a model that starts on long ones is slow to find the keys at all."""

    def __init__(self, seed: int, steps: int, counts: list[int], symbols: int) -> None:
        super().__init__(seed)
        self.steps, self.counts, self.symbols = steps, [2, *counts], symbols

    def draw(self, generator: np.random.Generator, step: int) -> np.ndarray:
        opened = self.counts[: 1 + 2 * (len(self.counts) - 1) * step // self.steps]
        return draw_rows(generator, QUESTIONS, opened[step % len(opened)], self.symbols)


@dataclass(frozen=True, kw_only=True)
class Recall(Study):
    name = "recall"
    question = "How much can a mixer recall, for the state that it keeps?"
    precision = "fp32"  # bf16 is no faster at this width

    mixers: tuple[str, ...] = MIXERS
    head_widths: tuple[int, ...] = HEAD_WIDTHS
    pairs: int = 32
    seeds: int = 3
    settings: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require_seeds(self.seeds)
        if not FEWEST <= self.pairs <= MOST:
            raise HeadwiseError(f"--pairs must be from {FEWEST} to {MOST}, not {self.pairs}.")
        if not 1 <= min(self.head_widths) <= max(self.head_widths) <= 1024:
            raise HeadwiseError("Each --head-width must be from 1 to 1,024.")
        if own := [name for name in self.settings if name in _OWN_SETTINGS]:
            raise HeadwiseError(f"This study sets {own[0]} itself. Use --mixer, --head-width and --pairs.")

    @property
    def counts(self) -> list[int]:
        """The numbers of pairs that are scored."""
        return [
            count for power in range(self.pairs.bit_length()) if (count := self.pairs >> power) >= FEWEST
        ][::-1]

    @property
    def symbols(self) -> int:
        return max(64, 2 * self.pairs)

    @property
    def usual_width(self) -> int:
        """At which rates are swept, and mixers compared."""
        return sorted(self.head_widths)[(len(self.head_widths) - 1) // 2]

    def grid(self, results: Results) -> list[Run]:
        runs, seeds = [], range(1, self.seeds + 1)
        for mixer in self.mixers:
            runs += sweep(mixer, {"head_width": self.usual_width}, RATES, results)
            rate = best_rate(mixer, results, RATES[1])
            runs += [
                Run(mixer, {"head_width": width, "rate": rate}, seed)
                for width in sorted(self.head_widths)
                for seed in seeds
            ]
        if CONTROL not in self.mixers:
            config = {"head_width": self.usual_width, "rate": RATES[1]}
            runs += [Run(CONTROL, config, seed, "control") for seed in seeds]
        return in_stages(runs)

    def shape(self, mixer: str, head_width: int) -> ModelConfig:
        own = {"decoder_mixer": f"{SHIFT}, {mixer}", "decoder_layers": 1 + len(registry.layers(mixer))}
        own |= {"d_k": head_width, "d_v": head_width, "vocab_size": 2 * self.symbols}
        return build(ModelConfig, SHAPE | {"max_positions": 3 * self.pairs} | self.settings | own)

    def _plan(self, run: Run) -> tuple[ModelConfig, RecallObjective, TrainingConfig]:
        shape, steps = self.shape(run.arm, run.config["head_width"]), self.scaled(STEPS, least=2)
        rates = {"learning_rate": run.config["rate"], "weight_decay": 0.1, "cooldown": 0.5}
        objective = RecallObjective(run.seed, steps, self.counts, self.symbols)
        return shape, objective, training_config(steps, run.seed, shape.d_model, **rates)

    def verify(self, runtime: Runtime, folder: Path) -> None:
        shapes = {mixer: self.shape(mixer, self.usual_width) for mixer in self.mixers}
        require_limits_in_reach(shapes, Rows(3 * self.pairs), runtime.device, "raise --pairs")
        require_distinct(shapes, Rows(3 * self.pairs), runtime.device)

    def estimate(self, run: Run, runtime: Runtime, folder: Path) -> float:
        shape, objective, config = self._plan(run)
        objective.counts = [self.pairs]
        return fit_seconds(shape, objective, config, runtime, 3 * self.pairs)

    def measure(self, run: Run, runtime: Runtime, folder: Path) -> dict[str, Any]:
        shape, objective, config = self._plan(run)
        model, _ = fit(shape, objective, config, runtime)
        generator = np.random.default_rng(VALIDATION if run.stage.startswith(SWEEP) else TEST)
        questions = min(self.scaled(4 * TEST_QUESTIONS, least=QUESTIONS), TEST_QUESTIONS)
        tests = [draw_rows(generator, questions, count, self.symbols) for count in self.counts]
        marks = [mark(model, rows, runtime) for rows in tests]
        alone = replace(shape, decoder_mixer=run.arm, decoder_layers=shape.decoder_layers - 1)
        state = cache_bytes(alone, 2 * self.pairs)
        return {
            "loss": fmean(losses.mean() for losses, _ in marks),
            "accuracy": [float(hits.mean()) for _, hits in marks],
            "guessing": [guessing(rows) for rows in tests],
            "state_bytes": state,
            "grows": cache_bytes(alone, 3 * self.pairs) > state,
            "parameters": sum(weight.numel() for weight in model.parameters()),
        }

    def findings(self, results: Results) -> Findings:
        arms: dict[Arm, list[Result]] = {}
        for result in results.where(stage="main"):
            arms.setdefault((result.run.arm, result.run.config["head_width"]), []).append(result)
        lost = [
            arm
            for arm, runs in arms.items()
            if untrained((run["accuracy"][0] for run in runs), runs[0]["guessing"][0], 1)
        ]
        trained = {arm: runs for arm, runs in arms.items() if arm not in lost}
        verdicts = self._verdicts(trained, self._checks(results, arms))
        if lost:
            names = ", ".join(map(_named, lost))
            detail = f"No better than a guess with {self.counts[0]} pairs: {names}."
            verdicts.append(
                Verdict("Some arms never learnt the task, and are not compared.", "untrained", detail)
            )
        method = (
            f"A row lists up to {self.pairs} keys with their values, each from {self.symbols} symbols, and "
            "then asks for keys at random. Each model is a convolution over two tokens and then the mixer. "
            f"It trains for {self.scaled(STEPS, least=2):,} updates of {QUESTIONS} questions, with "
            f"{self.seeds} seeds, at the best rate of a sweep at head width {self.usual_width}. The state is "
            "the mixer's own, in fp32, once the pairs have been read."
        )
        limits = [
            "What a state can hold is not told apart from what training finds in so few updates.",
            "Wider heads have more parameters, as well as more state.",
            "Lists this short leave a growing cache small. They show nothing of its cost in a long text.",
        ]
        return Findings(method, verdicts, self._exhibits(arms, lost) if arms else [], limits)

    def _checks(self, results: Results, arms: Mapping[Arm, list[Result]]) -> list[Check]:
        budget = Budget(self.scale, self.seeds)
        windowed = [
            run
            for run in results.where(arm=CONTROL, head_width=self.usual_width)
            if run.run.seed != SWEEP_SEED
        ]
        falls = estimate(run["accuracy"][-1] - run["accuracy"][0] for run in windowed) if windowed else None
        known = f"A window of 16 tokens must recall less of {self.pairs} pairs than of {self.counts[0]}"
        remedy = "The lists are too short to differ. Try --pairs 32." if len(self.counts) == 1 else None
        checks = [control(known, falls, "below", budget, spec=".0%", remedy=remedy)]
        if arms:
            easiest = {_named(arm): fmean(run["accuracy"][0] for run in runs) for arm, runs in arms.items()}
            chance = next(iter(arms.values()))[0]["guessing"][0]
            checks.append(
                floor(f"recall of {self.counts[0]} pairs", easiest, chance, 1.0, budget.more_work, ".0%")
            )
        return checks

    def _verdicts(self, arms: Mapping[Arm, list[Result]], checks: list[Check]) -> list[Verdict]:
        """Each is on the longest lists, and paired by seed."""
        scores = {arm: {run.run.seed: run["accuracy"][-1] for run in runs} for arm, runs in arms.items()}
        usual, least, most = self.usual_width, min(self.head_widths), max(self.head_widths)
        growing = [mixer for mixer, width in arms if width == usual and arms[mixer, width][0]["grows"]]
        fixed = [mixer for mixer, width in arms if width == usual and mixer not in growing]
        enlarged = [
            mixer
            for mixer in fixed
            if {(mixer, least), (mixer, most)} <= arms.keys()
            and arms[mixer, most][0]["state_bytes"] > arms[mixer, least][0]["state_bytes"]
        ]
        claims = [
            ("A state that grows recalls more than a fixed one.", _BASED, (growing, usual), (fixed, usual)),
            ("A larger fixed state recalls more.", _BASED, (enlarged, most), (enlarged, least)),
        ]
        if {"delta-net", "linear"} <= set(self.mixers):
            claim = "The delta rule recalls more than plain linear attention."
            claims.append(
                (claim, "Yang et al. 2024, arXiv 2406.06484", (["delta-net"], usual), (["linear"], usual))
            )
        verdicts = []
        for claim, source, *sides in claims:
            first, second = (
                _mean_by_seed([scores.get((m, width), {}) for m in names]) for names, width in sides
            )
            gap, detail = paired(first, second, len(claims)), "It needs a trained arm on each side."
            judge = Judge(checks, Budget(self.scale, self.seeds), MATTERS, ".0%")
            if gap is not None:
                means = {
                    _named((", ".join(names), width)): fmean(each.values())
                    for each, (names, width) in zip((first, second), sides, strict=True)
                }
                listed = ", against ".join(f"{mean:.0%} for {name}" for name, mean in means.items())
                detail = f"With {self.pairs} pairs: {listed}. The gap is {gap:+.0%}."
                judge = judge.also(*self._room(means, next(iter(arms.values()))[0]["guessing"][-1]))
            elif arms and all(names for names, _ in sides):
                judge = judge.also(Check("floor", False, "One side has not learnt.", judge.budget.more_work))
            verdicts.append(judge.direction(claim, gap, "above", detail, source))
        return verdicts

    def _room(self, means: dict[str, float], chance: float) -> list[Check]:
        fewer, more = (
            f"Try --pairs {pairs}." for pairs in (max(FEWEST, self.pairs // 2), min(2 * self.pairs, MOST))
        )
        measure = f"recall of {self.pairs} pairs"
        return [
            floor(measure, means, chance, 1.0, fewer, ".0%"),
            ceiling(measure, means, chance, 1.0, more, ".0%"),
        ]

    def _exhibits(self, arms: Mapping[Arm, list[Result]], lost: list[Arm]) -> list[Figure | Table]:
        accuracy = {
            arm: [mean_accuracy(each) for each in zip(*(run["accuracy"] for run in runs), strict=True)]
            for arm, runs in arms.items()
        }
        by_state, by_pairs = [], []
        for mixer in self.mixers:
            if own := [arm for arm in arms if arm[0] == mixer and arm not in lost]:
                sizes = [arms[arm][0]["state_bytes"] for arm in own]
                by_state.append(Series(mixer, sizes, [accuracy[arm][-1] for arm in own]))
            if (mixer, self.usual_width) in own:
                by_pairs.append(Series(mixer, self.counts, accuracy[mixer, self.usual_width]))
        guesses = next(iter(arms.values()))[0]["guessing"]
        by_pairs.append(Series("guessing", self.counts, guesses, "dashed"))
        columns = {"mixer": "", "head width": "", "state": "", "bytes": "", "parameters": "", "rate": ""}
        rows = [
            [
                f"{arm[0]} (untrained)" if arm in lost else arm[0],
                arm[1],
                "grows" if first["grows"] else "fixed",
                first["state_bytes"],
                first["parameters"],
                first.run.config["rate"],
                *accuracy[arm][-3:],
            ]
            for arm, (first, *_) in arms.items()
        ]
        axes: dict[str, Any] = {"y_label": "accuracy", "log_x": True, "y_range": (0, 1.02)}
        return [
            Lines(
                f"Recall of {self.pairs} pairs, by the state's size",
                "bytes of state",
                series=by_state,
                y_marks={"guessing": guesses[-1]},
                note="Each line joins one mixer's head widths.",
                **axes,
            ),
            Lines(
                f"Recall by the list's length, at head width {self.usual_width}",
                "pairs",
                series=by_pairs,
                **axes,
            ),
            Table("Accuracy", columns | {f"{count} pairs": ".0%" for count in self.counts[-3:]}, rows),
        ]


def _named(arm: Arm) -> str:
    return f"{arm[0]} at head width {arm[1]}"


def _mean_by_seed(arms: list[dict[int, float]]) -> dict[int, float]:
    shared = set.intersection(*map(set, arms)) if arms else set()
    return {seed: fmean(arm[seed] for arm in arms) for seed in sorted(shared)}
