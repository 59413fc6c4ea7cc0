"""A language model's advertised context, against the context in which it still answers."""

from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import takewhile
from pathlib import Path
from statistics import fmean
from typing import Any

from headwise.engine.hardware import Runtime
from headwise.errors import HeadwiseError
from headwise.files import checksum
from headwise.lab.studies.context.questions import CHOICES, DEPTHS, TASKS, draw, written
from headwise.lab.studies.context.reader import Reader, open_language_model
from headwise.lab.studies.findings import Figure, Findings, Heatmap, Lines, Series, Table, Verdict
from headwise.lab.studies.judging import Budget, Judge, ceiling, control, floor
from headwise.lab.studies.statistics import Estimate, estimate, proportion
from headwise.lab.studies.study import Results, Run, Study
from headwise.model.causality import require_causal_weights

ROUNDS = 8  # of the depths, for each task and length
MATTERS = 0.2  # of accuracy
SHORTEST, MOST_LENGTHS = 256, 6
BAR = 0.856  # RULER's, which is Llama 2 7B's score at 4,096 tokens
_RULER = "Hsieh et al. 2024, arXiv 2404.06654"

Hits = dict[int, list[bool]]  # of one task: for each length, in order, whether each case was answered

# The probe for leaks reads a text whole, which for a longer one may not fit where the study's chunks do.
LONGEST_PROBE = 4096


@dataclass(frozen=True, kw_only=True)
class WorkingContext(Study):
    name = "context"
    question = "How much of its advertised context can a model use?"
    trains = False

    model: str
    lengths: tuple[int, ...] = ()
    settings: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if min(self.lengths, default=1) < 1:
            raise HeadwiseError(f"--length must be above 0, not {min(self.lengths)}.")
        if max(self.lengths, default=0) > self.advertised:
            raise HeadwiseError(
                f"--length is {max(self.lengths):,}, but the context of {self.model} is {self.advertised:,} "
                "tokens. To go past it, add --set max_positions=N or --set 'positions=yarn(factor=4)'."
            )

    @cached_property
    def advertised(self) -> int:
        return open_language_model(self.model, self.settings).config.max_positions

    @property
    def tested_lengths(self) -> list[int]:
        """By default the advertised one, halved again and again. A model of 256 tokens still gets two."""
        halves = [self.advertised >> times for times in range(MOST_LENGTHS)]
        return sorted(set(self.lengths or halves[:2] + [each for each in halves if each >= SHORTEST]))

    @property
    def cases(self) -> int:
        return len(DEPTHS) * self.scaled(ROUNDS)

    def identity(self) -> dict[str, Any]:
        origin = open_language_model(self.model, {}).origin
        files = sorted(Path(self.model).glob("*.safetensors"))
        return super().identity() | {
            "weights": [checksum(each) for each in files] or (origin and origin.revision)
        }

    def grid(self, results: Results) -> list[Run]:
        return [Run(task, {"length": length}) for length in self.tested_lengths[::-1] for task in TASKS]

    def _reader(self, runtime: Runtime, folder: Path) -> Reader:
        return _open_cached(self.model, tuple(self.settings.items()), runtime, folder)

    def verify(self, runtime: Runtime, folder: Path) -> None:
        stored = open_language_model(self.model, self.settings)
        length = min(self.tested_lengths[-1], LONGEST_PROBE)
        require_causal_weights(stored.config, stored.weights, length, runtime.device)

    def estimate(self, run: Run, runtime: Runtime, folder: Path) -> float:
        reader, longest = self._reader(runtime, folder), self.tested_lengths[-1]
        if (
            run.arm == "needle"
            and written(draw(run.arm, 0), 0, min(longest, SHORTEST), reader.encode) is None
        ):
            raise HeadwiseError(
                f"Even one fact and its question take more than {longest:,} of this model's tokens. "
                "Give a longer --length, or a model with a longer context."
            )
        return self.cases * reader.seconds(run.config["length"])

    def measure(self, run: Run, runtime: Runtime, folder: Path) -> dict[str, Any]:
        reader, hits = self._reader(runtime, folder), []
        for case in range(self.cases):
            if (rows := written(draw(run.arm, case), case, run.config["length"], reader.encode)) is None:
                return {"hits": None}
            right, *wrong = reader.scores(rows)
            hits.append(bool(right > max(wrong)))
        return {"hits": hits, "precision": reader.runner.runtime.precision}

    def findings(self, results: Results) -> Findings:
        tasks: dict[str, Hits] = {task: {} for task in TASKS}
        precision = ""
        for result in sorted(results, key=lambda result: result.run.config["length"]):
            if result["hits"]:
                tasks[result.run.arm][result.run.config["length"]] = result["hits"]
                precision = f", in {result['precision']}"
        able = {
            task: hits for task, hits in tasks.items() if hits and _share(hits[min(hits)]).low > 1 / CHOICES
        }
        verdicts = [self._working_context(able)] if able else []
        verdicts += [self._by_length(task, hits, max(1, len(able))) for task, hits in tasks.items()]
        if "retrieval" in able:
            verdicts.append(self._by_depth(able["retrieval"]))
        method = (
            f"{self.model} reads facts that are hidden among made-up sentences{precision}. It scores if it "
            f"finds the right ending likelier than {CHOICES - 1} others. The needle is a lone password. "
            f"Retrieval asks for one of {CHOICES}. Tracing asks for one that was copied from another person. "
            f"Aggregation asks which word had most votes. Each task has {self.cases} cases at each length, "
            f"shared among {len(DEPTHS)} depths. A case has the same facts at every length."
        )
        limits = [
            "Choosing among four is easier than writing the answer, so these scores are not RULER's.",
            "The facts stand out from the filler, and share words with the question. Real texts are harder.",
            "The text is plain English with no chat template. A chat model may do better with its own.",
        ]
        return Findings(
            method, verdicts, self._exhibits({t: hits for t, hits in tasks.items() if hits}), limits
        )

    def _working_context(self, able: dict[str, Hits]) -> Verdict:
        reached = []
        for task, hits in able.items():
            passed = [length for length, _ in takewhile(lambda item: fmean(item[1]) >= BAR, hits.items())]
            reached.append(f"{task}: {passed[-1]:,}" if passed else f"{task}: under {min(hits):,}")
        claim = f"Of {self.advertised:,} tokens advertised, how many keep the accuracy at {BAR:.1%}"
        return Verdict(claim, "measured", f"{'; '.join(reached).capitalize()}.", f"The bar of {_RULER}")

    def _judge(self, task: str, hits: Hits, compared: dict[str, float]) -> Judge:
        budget, short, measure = Budget(self.scale), min(hits), f"accuracy in {task}"
        abler = "The task is beyond this model. Give an abler one, or a shorter --length."
        harder = "More cases would not help. Give a longer --length, with --set if it is past the context."
        known = f"In {task}, reading {short:,} tokens must beat a guess of {1 / CHOICES:.0%}"
        checks = [
            control(known, _share(hits[short]), "above", budget, spec=".0%", remedy=abler, mark=1 / CHOICES),
            floor(measure, compared, 1 / CHOICES, 1.0, abler, ".0%"),
            ceiling(measure, compared, 1 / CHOICES, 1.0, harder, ".0%"),
        ]
        return Judge(checks, budget, MATTERS, ".0%")

    def _by_length(self, task: str, hits: Hits, comparisons: int) -> Verdict:
        claim = f"{task.capitalize()}: accuracy falls as the text grows."
        if not hits:
            return Verdict(claim, "not measured", "No length that had room for its facts was run.", _RULER)
        short, long = min(hits), max(hits)
        detail = f"{_share(hits[short]):.0%} at {short:,} tokens"
        if short == long:
            return Verdict(claim, "not measured", f"{detail}, and there is no other length.", _RULER)
        changes = [after - before for before, after in zip(hits[short], hits[long], strict=True)]
        gap = estimate(changes, comparisons).allowing_for(len(changes))
        detail += f", and {_share(hits[long]):.0%} at {long:,}: a change of {gap:+.0%}."
        judge = self._judge(
            task, hits, {f"{length:,} tokens": fmean(hits[length]) for length in (short, long)}
        )
        return judge.direction(claim, gap, "below", detail, _RULER)

    def _by_depth(self, hits: Hits) -> Verdict:
        """Over all lengths, with one sample for each round of the depths."""
        claim = "A fact in the middle of a text is found less often than one at either end."
        by_case = [fmean(each) for each in zip(*hits.values(), strict=True)]
        rounds = [by_case[first : first + len(DEPTHS)] for first in range(0, len(by_case), len(DEPTHS))]
        start, middle, end = zip(*((each[0], fmean(each[1:-1]), each[-1]) for each in rounds), strict=True)
        places = {"the start": fmean(start), "the middle": fmean(middle), "the end": fmean(end)}
        # The middle must score below both ends, or a liking for recent facts would pass for this effect.
        weaker = min(start, end, key=fmean)
        gap = estimate((inside - outside for inside, outside in zip(middle, weaker, strict=True)), 2)
        gap = gap.allowing_for(len(rounds) * len(hits))
        listed = ", ".join(f"{share:.0%} at {place}" for place, share in places.items())
        detail = f"Retrieval is {listed}. Against the weaker end: {gap:+.0%}."
        judge = self._judge("retrieval", hits, places)
        return judge.direction(claim, gap, "below", detail, "Liu et al. 2023, arXiv 2307.03172")

    def _exhibits(self, tasks: dict[str, Hits]) -> list[Figure | Table]:
        if not tasks:
            return []
        lengths = self.tested_lengths
        shares = {
            task: [_share(hits[n]) if n in hits else None for n in lengths] for task, hits in tasks.items()
        }
        overview = Lines(
            "Accuracy by length",
            "tokens",
            "accuracy",
            [Series(task, lengths, each) for task, each in shares.items()],
            log_x=True,
            y_range=(0, 1.02),
            y_marks={"chance": 1 / CHOICES, "RULER's bar": BAR},
        )
        columns = {"task": ""} | {f"{length:,} tokens": ".0%" for length in lengths}
        table = Table("Accuracy", columns, [[task, *each] for task, each in shares.items()])
        maps = [
            Heatmap(
                f"{task.capitalize()}, by length and depth",
                "tokens",
                "the way through the text",
                [f"{length:,}" for length in hits],
                [f"{depth:.0%}" for depth in DEPTHS],
                [
                    [fmean(each[index :: len(DEPTHS)]) for each in hits.values()]
                    for index in range(len(DEPTHS))
                ],
                (0, 1),
                ".0%",
                f"Cases in each cell: {self.cases // len(DEPTHS)}. The question is at the text's end.",
            )
            for task, hits in tasks.items()
        ]
        return [overview, table, *maps]


def _share(hits: list[bool]) -> Estimate:
    return proportion(sum(hits), len(hits))


@lru_cache(maxsize=1)
def _open_cached(
    model: str, settings: tuple[tuple[str, Any], ...], runtime: Runtime, _folder: Path
) -> Reader:
    return Reader(open_language_model(model, dict(settings)), runtime)
