"""Every way of decoding on the same sentences: its BLEU, its passes, and its time alone and in bulk."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from headwise.decoding.beam import beam_search
from headwise.decoding.jacobi import JacobiStepper
from headwise.engine.hardware import Runtime, choose_runtime
from headwise.pretrained.opening import open_model
from headwise.tasks.translation.backend import EncoderDecoder
from headwise.tasks.translation.generator import SequenceGenerator
from headwise.tasks.translation.scoring import quick_scores
from headwise.translating.backend import Options

ORDINARY, SHALLOW, MASK_PREDICT = "ordinary", "shallow-decoder", "mask-predict"
MOST_SENTENCES, TIMED_ALONE, TIMED_IN_BULK = 1000, 100, 300
PARTS = 10  # of the test set. How their scores differ gives each gap its interval.
ROUNDS = 5


class Way(NamedTuple):
    arm: str
    beam: int = 1  # or for mask-predict, the lengths that it tries
    passes: int | None = None
    jacobi: int | None = None

    def __str__(self) -> str:
        if self.passes:
            lengths = "1 length" if self.beam == 1 else f"{self.beam} lengths"
            return f"{self.arm}, {lengths}, {'1 pass' if self.passes == 1 else f'{self.passes} passes'}"
        search = (
            f"Jacobi {self.jacobi}" if self.jacobi else "greedy" if self.beam == 1 else f"beam {self.beam}"
        )
        return f"{self.arm}, {search}"


WAYS = [
    *(Way(arm, beam) for arm in (ORDINARY, SHALLOW) for beam in (1, 4)),
    *(Way(ORDINARY, jacobi=width) for width in (2, 4)),
    *(Way(MASK_PREDICT, lengths, passes) for lengths in (1, 4) for passes in (1, 2, 4, 10)),
]


def run(models: Path, pairs: list[list[str]], target_lang: str | None, runtime: Runtime) -> dict[str, Any]:
    """The search alone is timed, in the precision that `translate` would choose. The ways take turns."""
    runtime = choose_runtime(str(runtime.device), "auto", 1, training=False)
    backends = {arm: EncoderDecoder(open_model(models / arm), runtime) for arm in {way.arm for way in WAYS}}
    sources, references = map(list, zip(*pairs, strict=True))
    entrants = {}
    found: dict[Way, dict[str, Any]] = {}
    for way in WAYS:
        generator = backends[way.arm].generator(Options(beam=way.beam, raw=True))
        generator = replace(generator, config=replace(generator.config, passes=way.passes, jacobi=way.jacobi))
        rows = [row[: generator.room] for row in generator.vocabulary.encode(sources)]
        texts = [best.text for best, *_ in generator.search(rows)]
        entrants[way] = generator, list(map(generator.framed, rows))
        found[way] = {
            "texts": texts,
            "bleu": quick_scores(texts, references, target_lang)[0],
            "parts": [
                quick_scores(texts[at::PARTS], references[at::PARTS], target_lang)[0] for at in range(PARTS)
            ],
            "passes": _mean_passes(generator, entrants[way][1][:TIMED_ALONE]),
            "alone": [],
            "bulk": [],
        }
    for _ in range(ROUNDS):
        for way, (generator, rows) in entrants.items():
            found[way]["alone"].append(_seconds_each(generator, [[row] for row in rows[:TIMED_ALONE]]))
            found[way]["bulk"].append(_seconds_each(generator, [rows[:TIMED_IN_BULK]]))
    greedy = found[Way(ORDINARY)]["texts"]
    for values in found.values():
        values["same_as_greedy"] = float(np.mean(np.array(values.pop("texts")) == np.array(greedy)))
    ways = {str(way): values for way, values in found.items()}
    return {"ways": ways, "sentences": len(pairs), "precision": runtime.precision}


def _seconds_each(generator: SequenceGenerator, batches: list[list[list[int]]]) -> float:
    start = time.perf_counter()
    for batch in batches:
        generator.runner.search(batch, generator.tokens, generator.config)
    return (time.perf_counter() - start) / sum(map(len, batches))


def _mean_passes(generator: SequenceGenerator, rows: list[list[int]]) -> float | None:
    """Through the decoder, for a sentence by itself. A beam's are not counted."""
    config, passes = generator.config, 0
    if config.passes or config.beam > 1:
        return config.passes
    width = config.jacobi or 1
    for row in rows:
        limit = min(config.max_length(len(row)), generator.runner.config.max_positions)
        with generator.runner.start([row], width, limit) as stepper:
            beam_search(
                counted := JacobiStepper(stepper, width, limit), generator.tokens, np.array([limit]), config
            )
        passes += counted.passes
    return passes / len(rows)
