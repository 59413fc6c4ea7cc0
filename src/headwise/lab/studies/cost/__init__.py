"""What layers cost: Table 1 of "Attention Is All You Need", measured; and then the whole catalogue."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any, NamedTuple

import torch

from headwise import registry
from headwise.engine.hardware import Runtime
from headwise.errors import HeadwiseError
from headwise.lab.common_size import at_common_size, decoder_mechanisms
from headwise.lab.conformance.specimen import Specimen, Trial
from headwise.lab.influence import influence_shares
from headwise.lab.passes import FITTED, Pass, best_in_turns, layer_of, power, trial_of
from headwise.lab.studies.cost.catalogue import CATALOGUE_WIDTH, MILLION, catalogue_exhibits
from headwise.lab.studies.findings import Cell, Check, Figure, Findings, Lines, Series, Table, Verdict
from headwise.lab.studies.judging import Budget, Judge, control, require_seeds
from headwise.lab.studies.statistics import Estimate, estimate
from headwise.lab.studies.study import Result, Results, Run, Study
from headwise.lab.studies.training_pass import TrainingPass
from headwise.model.config import ModelConfig
from headwise.model.costs import cache_bytes, step_flops
from headwise.schema import build


class Published(NamedTuple):
    """A row of Table 1."""

    work: str
    power: int  # of n, in that work
    path: str


ATTENTION, RECURRENT = "multi-head", "lstm"
TABLE_1 = {
    ATTENTION: Published("n² d", 2, "1"),
    "local(radius=16)": Published("r n d", 1, "n / r"),
    RECURRENT: Published("n d²", 1, "n"),
    "gated-convolution": Published("k n d²", 1, "n / k, or log n if dilated"),
}
WIDTHS, HEAD_WIDTH = (64, 128, 256, 512), 64
SHORTEST, LONGEST = 16, 8192
PATH_LENGTHS = 32, 64, 128, 256
ROUNDS = 2  # for which the layers take turns, in each repeat
TOLERANCE = 0.35  # of a power
TIME_MATTERS = 0.2  # a change in time that the study must be able to see before it reports none
TRAINING_PASSES = 3  # what a pass forwards and backwards costs, roughly, in passes forwards
WAYS = {"alone": "one text at a time", "batched": "in batches of equal size"}
_TIMES, _PATHS, _CATALOGUE, _TRAINING = "times", "paths", "catalogue", "training"
_PAPER = "Vaswani et al. 2017, section 4 and Table 1"


@dataclass(frozen=True, kw_only=True)
class Cost(Study):
    name = "cost"
    question = "What do attention and its rivals cost, as a text grows?"
    precision = "fp32"

    mixers: tuple[str, ...] = ()
    widths: tuple[int, ...] = WIDTHS
    seeds: int = 3  # repeats of Table 1's timings

    def __post_init__(self) -> None:
        require_seeds(self.seeds)
        if odd := [width for width in self.widths if not 0 < width <= 8192 or width % HEAD_WIDTH]:
            raise HeadwiseError(f"--width must be a multiple of {HEAD_WIDTH}, up to 8,192, not {odd[0]}.")

    @property
    def lengths(self) -> list[int]:
        """The longest is also the tokens in a batch. Attention's work goes with its square."""
        doublings = round(math.log2(LONGEST / SHORTEST * math.sqrt(self.scale)))
        return [SHORTEST << times for times in range(max(doublings, 2) + 1)]

    @property
    def layers(self) -> list[str]:
        return list(dict.fromkeys([*TABLE_1, *self.mixers]))

    def grid(self, results: Results) -> list[Run]:
        listed = [ATTENTION, *self.mixers] if self.mixers else [each.name for each in decoder_mechanisms()]
        return [
            *(Run(layer, stage=_PATHS) for layer in self.layers),
            *(
                Run(f"width {width}", {"width": width}, repeat, _TIMES, alone=True)
                for repeat in range(1, self.seeds + 1)
                for width in sorted(self.widths)
            ),
            *(Run(name, stage=stage, alone=True) for stage in (_CATALOGUE, _TRAINING) for name in listed),
        ]

    def estimate(self, run: Run, runtime: Runtime, folder: Path) -> float:
        longest = self.lengths[-1]
        if run.stage == _PATHS:
            return (
                _likely_seconds(run.arm, HEAD_WIDTH, SHORTEST, runtime) * 2 * PATH_LENGTHS[-1] ** 2 / SHORTEST
            )
        if run.stage in (_CATALOGUE, _TRAINING):
            both = ATTENTION, FITTED.get(run.arm, run.arm)
            passes = (1 + ROUNDS) * (TRAINING_PASSES if run.stage == _TRAINING else 1)
            return passes * sum(
                _likely_seconds(each, CATALOGUE_WIDTH, longest // 2, runtime) for each in both
            )
        return sum(
            _likely_seconds(layer, run.config["width"], length, runtime)
            * (1 + ROUNDS * (1 + longest // length))
            for layer in self.layers
            for length in self.lengths
        )

    def measure(self, run: Run, runtime: Runtime, folder: Path) -> dict[str, Any]:
        if run.stage == _PATHS:
            trial = _trial(run.arm, HEAD_WIDTH, PATH_LENGTHS[-1])
            return {"layers": [path_length(trial, length) for length in PATH_LENGTHS]}
        if run.stage == _TIMES:
            return self._times(run.config["width"], runtime)
        length, config = self.lengths[-1] // 2, build(ModelConfig, at_common_size(run.arm))
        kind = TrainingPass if run.stage == _TRAINING else Pass
        with _on(runtime):
            dense, own = (
                kind(_layer(each, CATALOGUE_WIDTH, length), length)
                for each in (ATTENTION, FITTED.get(run.arm, run.arm))
            )
            (peak, state), layers = own.sizes(), len(own.layer.mixers)
            theirs, seconds = best_in_turns([dense, own], ROUNDS)
        measured = {"relative_time": seconds / layers / theirs, "peak_bytes": peak}
        if run.stage == _TRAINING:
            return measured
        return measured | {
            "state_bytes": state / layers,
            "flops_at_a_million": step_flops(config, MILLION),
            "cache_at_a_million": cache_bytes(config, MILLION),
            "cache_grows": cache_bytes(config, MILLION) > cache_bytes(config, MILLION // 2),
        }

    def _times(self, width: int, runtime: Runtime) -> dict[str, Any]:
        """For each layer and length: seconds a token in each way, and a lone text's peak bytes."""
        longest = self.lengths[-1]
        figures: dict[str, Any] = {name: {"alone": [], "batched": [], "peak": []} for name in self.layers}
        with _on(runtime):
            layers = [_layer(name, width, longest) for name in self.layers]
            for length in self.lengths:
                for way, rows in ("alone", 1), ("batched", longest // length):
                    passes = [Pass(layer, length, rows) for layer in layers]
                    if way == "alone":  # which also warms them up
                        for own, each in zip(figures.values(), passes, strict=True):
                            own["peak"].append(each.sizes()[0])
                    times = best_in_turns(passes, ROUNDS)
                    for own, layer, seconds in zip(figures.values(), layers, times, strict=True):
                        own[way].append(seconds / len(layer.mixers) / (rows * length))
        return figures

    def findings(self, results: Results) -> Findings:
        timings = {w: list(own) for w in sorted(self.widths) if (own := results.where(stage=_TIMES, width=w))}
        paths = {result.run.arm: result["layers"] for result in results.where(stage=_PATHS)}
        listed = list(results.where(stage=_CATALOGUE))
        verdicts: list[Verdict] = []
        exhibits: list[Figure | Table] = []
        if timings:
            judge = self._judge(timings[min(timings)])
            verdicts += [self._growth(judge, timings[min(timings)]), *self._races(judge, timings)]
            exhibits += [self._table_1(timings[min(timings)], paths), *self._time_exhibits(timings)]
        if paths:
            verdicts.append(_path_verdict(paths))
            exhibits.append(_path_figure(paths))
        if listed:
            exhibits += catalogue_exhibits(listed, results.where(stage=_TRAINING), self.lengths[-1] // 2)
        method = (
            "One causal layer, with its projections and random weights, passes over whole texts with no "
            f"gradients. Heads are {HEAD_WIDTH} wide. Texts of {SHORTEST} to {self.lengths[-1]:,} tokens "
            f"go one at a time, and then in batches of {self.lengths[-1]:,} tokens. The layers take turns, "
            f"and all is done {self.seeds} times. A path is the number of layers after which a nudge to "
            "the first token moves the last one's output."
        )
        limits = [
            "Times are those of one thread, or one GPU. Table 1's sequential operations matter only where "
            "many units would otherwise wait, and one core hardly shows them.",
            "They are times of these implementations: PyTorch's fused kernels for attention and the LSTM, "
            "and plain operations for most of the rest. Only the catalogue has a backward pass.",
            "An LSTM joins any two tokens within one layer, by a step for each token between. With random "
            "weights the signal fades on the way, so its path here counts the layers that renew it.",
            "The figures at a million tokens are counted, not run. They leave out a recurrence's own "
            "arithmetic, and take a plug-in to read every key that it keeps.",
        ]
        return Findings(method, verdicts, exhibits, limits)

    def _power(self, runs: list[Result], layer: str) -> Estimate:
        """Of a whole text's time."""
        return estimate(1 + power(self.lengths, run[layer]["alone"]) for run in runs)

    def _judge(self, runs: list[Result]) -> Judge:
        budget = Budget(self.scale, self.seeds)
        longer = estimate(
            math.log(2 * run[RECURRENT]["alone"][-1] / run[RECURRENT]["alone"][-2]) for run in runs
        )
        known = "Twice the tokens must take the LSTM longer"
        seen = control(
            known, longer.as_change(), "above", budget, spec=".0%", remedy="Run it on a quieter machine."
        )
        # Where a call's overhead is most of the time, every layer seems to cost the same.
        growth = self._power(runs, RECURRENT).mean
        detail = f"The LSTM's time goes with n^{growth:.2f}. Well below 1, it would be mostly overhead."
        passed = growth >= 1 - TOLERANCE
        return Judge(
            [seen, Check("floor", passed, detail, "" if passed else budget.more_work)],
            budget,
            TIME_MATTERS,
            ".0%",
        )

    def _growth(self, judge: Judge, runs: list[Result]) -> Verdict:
        powers = {layer: self._power(runs, layer) for layer in TABLE_1}
        near = all(abs(powers[name].mean - row.power) <= TOLERANCE for name, row in TABLE_1.items())
        excess = estimate(
            power(self.lengths, run[ATTENTION]["alone"])
            - max(power(self.lengths, run[name]["alone"]) for name in TABLE_1 if name != ATTENTION)
            for run in runs
        )
        detail = (
            f"From {self.lengths[-3]:,} to {self.lengths[-1]:,} tokens at {runs[0].run.arm}, time goes "
            f"with n to the power of {'; '.join(f'{each:.2f} for {name}' for name, each in powers.items())}. "
            f"{'All' if near else 'Not all'} are within {TOLERANCE} of Table 1's."
        )
        claim = "Attention's time grows faster with the length than that of the other three."
        return replace(judge, matters=TOLERANCE, spec=".2f").direction(claim, excess, "above", detail, _PAPER)

    def _races(self, judge: Judge, timings: dict[int, list[Result]]) -> list[Verdict]:
        verdicts = []
        for way, manner in WAYS.items():
            gaps: dict[int, list[float]] = {}  # for each repeat, at the longest text that the claim covers
            for width, runs in timings.items():
                index = max(i for i, length in enumerate(self.lengths) if length < width)
                for run in runs:
                    gaps.setdefault(run.run.seed, []).append(math.log(_ratios(run, way)[index]))
            gap = estimate((max(each) for each in gaps.values()), len(WAYS)).as_change()
            crossings = "; ".join(
                f"{self._crossing(runs, way)} for d = {width}" for width, runs in timings.items()
            )
            detail = (
                "At the longest n below d, and the width that suits it least, its time differs from the "
                f"LSTM's by {gap:+.0%}. It becomes the slower at n = {crossings}."
            )
            claim = f"Attention is faster than recurrence while n is below d: {manner}."
            verdicts.append(judge.direction(claim, gap, "below", detail, _PAPER))
        return verdicts

    def _crossing(self, runs: list[Result], way: str) -> str:
        found = crossover(
            self.lengths, [median(each) for each in zip(*(_ratios(r, way) for r in runs), strict=True)]
        )
        if found == math.inf:
            return f"over {self.lengths[-1]:,}"
        return f"{float(f'{found:.2g}'):,.0f}" if found else f"under {self.lengths[0]}"

    def _table_1(self, runs: list[Result], paths: dict[str, list[int | None]]) -> Table:
        columns = {"layer": "", "published work": "", "power of n in time": ".2f", "in peak memory": ".2f"}
        columns |= {"published path": "", f"layers to cross {PATH_LENGTHS[-1]} tokens": ""}
        rows: list[list[Cell]] = [
            [
                name,
                TABLE_1[name].work if name in TABLE_1 else None,
                self._power(runs, name),
                power(self.lengths, runs[0][name]["peak"]),
                TABLE_1[name].path if name in TABLE_1 else None,
                (paths[name][-1] or "never") if name in paths else None,
            ]
            for name in self.layers
        ]
        note = f"At {runs[0].run.arm}. Attention's kernel never holds all of its scores at once."
        return Table("Table 1, measured", columns, rows, note)

    def _time_exhibits(self, timings: dict[int, list[Result]]) -> list[Figure | Table]:
        lengths, width = self.lengths, max(timings)

        def typical(rows: list[list[float]], unit: float = 1) -> list[float]:
            return [geometric_mean(each) / unit for each in zip(*rows, strict=True)]

        def plot(title: str, y_label: str, lines: dict[str, list[float]], **marks: Any) -> Lines:
            series = [Series(name, lengths, each) for name, each in lines.items()]
            return Lines(title, "tokens in a text, n", y_label, series, log_x=True, log_y=True, **marks)

        exhibits: list[Figure | Table] = []
        for way, manner in WAYS.items():
            times = {name: typical([run[name][way] for run in timings[width]], 1e-6) for name in self.layers}
            ratios = {f"d = {d}": typical([_ratios(run, way) for run in runs]) for d, runs in timings.items()}
            exhibits += [
                plot(f"Time at width {width}, {manner}", "µs a token", times, x_marks={"n = d": width}),
                plot(f"Attention against the LSTM, {manner}", "ratio of times", ratios, y_marks={"equal": 1}),
            ]
        peaks = {name: typical([timings[width][0][name]["peak"]], 1e6) for name in self.layers}
        return [*exhibits, plot(f"Peak memory for one text at width {width}", "MB", peaks)]


def path_length(trial: Trial, length: int) -> int | None:
    """The layers after which the first token moves the last one's output. None if it never does."""
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        moves = influence_shares(trial, "causal", length) > 0  # [outputs, inputs]
    reached = torch.arange(length) == 0
    for rounds in range(1, length):
        reached = reached | moves[:, reached].any(1)
        if reached[-1]:
            return rounds * len(Specimen(trial, "causal").mixers)
    return None


def crossover(lengths: Sequence[int], ratios: Sequence[float]) -> float:
    """The length from which a ratio stays above 1: 0 if it always is, and infinity if it ends below."""
    last = max((index for index, ratio in enumerate(ratios) if ratio <= 1), default=None)
    if last is None or last == len(ratios) - 1:
        return 0 if last is None else math.inf
    share = math.log(1 / ratios[last]) / math.log(ratios[last + 1] / ratios[last])
    return lengths[last] * (lengths[last + 1] / lengths[last]) ** share


def _ratios(run: Result, way: str) -> list[float]:
    return [own / rival for own, rival in zip(run[ATTENTION][way], run[RECURRENT][way], strict=True)]


def _path_verdict(paths: dict[str, list[int | None]]) -> Verdict:
    claim = "Attention joins any two tokens in one layer, and the others' paths grow with the distance."
    if not TABLE_1.keys() <= paths.keys():
        return Verdict(claim, "not measured", "A run did not finish.", _PAPER)
    grow = all((paths[name][-1] or math.inf) > (paths[name][0] or 0) for name in TABLE_1 if name != ATTENTION)
    listed = "; ".join(
        f"{each[0] or 'never'} and {each[-1] or 'never'} for {name}" for name, each in paths.items()
    )
    detail = f"Layers to cross {PATH_LENGTHS[0]} and {PATH_LENGTHS[-1]} tokens: {listed}."
    return Verdict(
        claim, "supported" if grow and set(paths[ATTENTION]) == {1} else "contradicted", detail, _PAPER
    )


def _path_figure(paths: dict[str, list[int | None]]) -> Lines:
    series = [Series(name, PATH_LENGTHS, layers) for name, layers in paths.items()]
    title = "The path from the first token to the last"
    return Lines(title, "tokens in a text, n", "layers", series, log_x=True, log_y=True)


def _trial(choice: str, width: int, longest: int) -> Trial:
    kind = registry.find(registry.names(choice)[0], "mixer", "pattern", "weighting", "recipe").kind
    # A card may ask for fewer heads of keys in its checks, which would flatter its cost here.
    ungrouped = {} if kind == "recipe" else {"kv_heads": None}
    trial = trial_of(choice, width, width // HEAD_WIDTH, longest, **ungrouped)
    if "causal" not in trial.forms:
        raise HeadwiseError(f"{choice} has no causal form, and this study measures a decoder's layers.")
    return trial


def _layer(choice: str, width: int, longest: int) -> Specimen:
    return layer_of(_trial(choice, width, longest), "causal")


@contextmanager
def _on(runtime: Runtime) -> Iterator[None]:
    # Setting a default device adds Python to every operation, which would show in a short text's time.
    with nullcontext() if runtime.device.type == "cpu" else runtime.device, runtime.autocast():
        yield


def _likely_seconds(choice: str, width: int, length: int, runtime: Runtime) -> float:
    """From a short text. What may be quadratic is taken to double its time a token at 4 × width tokens."""
    card = registry.find(registry.names(choice)[0]).card
    quadratic = card is None or card.time == "quadratic"
    return _probe(choice, width, runtime) * length * (1 + quadratic * length / (4 * width))


@cache
def _probe(choice: str, width: int, runtime: Runtime) -> float:
    length = 256
    with _on(runtime):
        return best_in_turns([Pass(_layer(choice, width, length), length)], 2)[0] / length
