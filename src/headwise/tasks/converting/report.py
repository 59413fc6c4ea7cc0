"""Quality, cache and speed, before and after: measured into a run's record, and put into words."""

import math
from collections.abc import Mapping, Sequence
from statistics import median
from time import perf_counter
from typing import Any

import numpy as np
from torch import Tensor

from headwise.decoding.backends.plain import PlainBackend
from headwise.decoding.runner import Runner
from headwise.decoding.sampling import prefill
from headwise.engine.hardware import Runtime, choose_runtime
from headwise.model.config import ModelConfig
from headwise.model.costs import cache_bytes
from headwise.tasks.converting.objective import Score

TIMED_TOKENS, TIMED_ROUNDS = 32, 3


def quality(name: str, tokens: int, scores: Sequence[Score]) -> dict[str, Any]:
    stages = zip(("original", "start", "trained"), scores, strict=True)
    return {"text": name, "tokens": tokens} | {stage: score._asdict() for stage, score in stages}


def costs(
    models: Sequence[tuple[ModelConfig, Mapping[str, Tensor]]], row: np.ndarray, trained_on: Runtime
) -> list[dict[str, Any]]:
    """As `generate` would run each: it reads most of `row` [1, T] at once, and the rest a token at a time."""
    runtime = choose_runtime(str(trained_on.device), "auto", trained_on.threads, training=False)
    runners = [Runner(config, weights, runtime) for config, weights in models]
    # They take turns, so that a busy machine slows both. The first round only warms up.
    _, *rounds = ([_rates(runner, row) for runner in runners] for _ in range(1 + TIMED_ROUNDS))
    return [
        {
            "cache_bytes": cache_bytes(runner.config, row.shape[1]),
            "read_per_second": median(reading for reading, _ in rates),
            "written_per_second": median(writing for _, writing in rates),
            "precision": runner.runtime.precision,
            "fast_steps": type(runner.backend) is not PlainBackend,
        }
        for runner, rates in zip(runners, zip(*rounds, strict=True), strict=True)
    ]


def _rates(runner: Runner, row: np.ndarray) -> tuple[float, float]:
    prompt, rest = np.split(row, [max(row.shape[1] - TIMED_TOKENS, row.shape[1] // 2)], 1)
    with runner.start(None, *row.shape) as stepper:
        began = perf_counter()
        stepper.advance(prefill(stepper, prompt)).argmax().item()  # which waits for the device
        read = perf_counter()
        for token in np.split(rest, rest.shape[1], 1):
            stepper.advance(token).argmax().item()
        return prompt.size / (read - began), rest.size / (perf_counter() - read)


def in_words(conversion: Mapping[str, Any]) -> dict[str, str]:
    before, after = conversion["costs"]
    layers, context = conversion["layers"], conversion["context"]
    asked = ", ".join(
        [conversion["to"], *(f"{name}={value}" for name, value in conversion["settings"].items())]
    )
    start = ", from a random start" if conversion["random_start"] else ""
    rows = {"mechanism": f"{asked}, in {len(layers)} of {conversion['depth']} layers{start}"}
    if conversion["kept"] == "start":
        rows["weights"] = "those of the start, since training brought them no closer to the original"
    for number, scores in enumerate(conversion["quality"]):
        rows[f"test {number}" if number else "held out"] = _quality_in_words(scores, conversion["kept"])
    sizes = " → ".join(f"{each['cache_bytes'] / 1e6:,.3g} MB" for each in (before, after))
    rows["cache"] = (
        f"{sizes} ({after['cache_bytes'] / before['cache_bytes']:.0%}), at {context:,} tokens in fp32"
    )
    precisions = " → ".join(dict.fromkeys(each["precision"] for each in (before, after)))
    for name, key in ("reading", "read_per_second"), ("writing", "written_per_second"):
        rows[name] = f"{before[key]:,.0f} → {after[key]:,.0f} tokens/s in {precisions}"
    if before["fast_steps"] and not after["fast_steps"]:
        rows["engine"] = "it has fast steps for the original, and none for this mechanism"
    return rows


def _quality_in_words(scores: Mapping[str, Any], kept: str) -> str:
    # Past 700, a loss has no exponential.
    before, start, after = (
        math.exp(min(scores[stage]["loss"], 700)) for stage in ("original", "start", kept)
    )
    began = "" if kept == "start" else f", from a start at {start:,.2f}"
    return (
        f"perplexity {before:,.2f} → {after:,.2f} ({after / before - 1:+.1%}){began}, "
        f"on {scores['tokens']:,} tokens of {scores['text']}"
    )
