"""A trained model under examination, with one way to run it whatever its task."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from headwise.decoding.encoding import EncoderRunner
from headwise.decoding.runner import Runner
from headwise.decoding.stepper import PADDING, pad
from headwise.engine.hardware import Runtime
from headwise.engine.span import Context
from headwise.errors import HeadwiseError, damaged_weights
from headwise.lab.studies.cases import Case, HeldOutCases
from headwise.model.causality import require_autoregressive, require_causal_weights
from headwise.pretrained.opening import open_model
from headwise.pretrained.stored import StoredModel

BATCH_TOKENS = {"cpu": 512, "cuda": 8192}
PROBED_CASES = 8


class Batch(NamedTuple):
    """Each is [B, length], with PADDING on the right. A side that the model lacks has no columns."""

    source: Tensor
    fed: Tensor
    gold: Tensor  # in the columns of `fed` that predict it, with PADDING elsewhere; or [B, 1] labels

    def queries(self, form: str) -> Tensor:
        return self.source if form == "bidirectional" else self.fed

    def keys(self, form: str) -> Tensor:
        return self.fed if form == "causal" else self.source


class Subject:
    def __init__(self, stored: StoredModel, halves: HeldOutCases, runtime: Runtime) -> None:
        require_autoregressive(stored.config, "be studied head by head")
        self.stored, self.halves, self.runtime = stored, halves, runtime
        self.runner = runner_for(stored, runtime)
        self.model, self.classifies = self.runner.model, not stored.config.decoder_layers
        self._pass_seconds: float | None = None

    def cases(self, count: int, fitting: bool = False) -> list[Case]:
        """So many, or all that there are. A text with no label is given the model's own."""
        cases = (self.halves.fitting if fitting else self.halves.test)[:count]
        if all(case.gold for case in cases):
            return cases
        with torch.no_grad():
            batches = self.batches([case._replace(gold=[0]) for case in cases])
            own = torch.cat([self.logits(batch).argmax(-1) for batch in batches]).tolist()
        return [case._replace(gold=case.gold or [label]) for case, label in zip(cases, own, strict=True)]

    def batches(self, cases: Sequence[Case]) -> Iterator[Batch]:
        """In order."""
        size = max(1, BATCH_TOKENS[self.runtime.device.type] * len(cases) // sum(map(_length, cases)))
        for start in range(0, len(cases), size):
            sources, feds, golds, _ = zip(*cases[start : start + size], strict=True)
            placed = [
                [PADDING] * (len(fed) - len(gold)) + gold for fed, gold in zip(feds, golds, strict=True)
            ]
            yield Batch(
                *(torch.from_numpy(pad(rows)).to(self.runtime.device) for rows in (sources, feds, placed))
            )

    def logits(self, batch: Batch, context: Context | None = None) -> Tensor:
        """For each of `gold` that is not padding, in row order: [predictions, V or labels]."""
        source, source_real = batch.source.clamp(min=0), batch.source != PADDING
        fed, real = batch.fed.clamp(min=0), batch.fed != PADDING
        with self.runtime.autocast():
            if self.classifies:
                return self.model.classify(source, source_real, context).float()
            has_encoder = self.stored.config.encoder_layers
            hidden = self.model.decode(source if has_encoder else None, source_real, fed, real, context)
            return self.model.logits(hidden[(batch.gold != PADDING)[real]]).float()

    def laid_out(self, values: Tensor, tokens: Tensor) -> Tensor:
        """Something for each of these tokens, [B, T, ...], as the model's layers hold them."""
        return values[tokens != PADDING][None] if self.model.packs else values

    def own_words(self, tokens: Tensor, form: str) -> Tensor:
        """Which of a form's keys [B, S] are the text's own, and neither special nor padding."""
        before, after = (1, 0) if form == "causal" else self.halves.frame
        columns = torch.arange(tokens.shape[1], device=tokens.device)
        return (columns >= before) & (columns < (tokens != PADDING).sum(1, keepdim=True) - after)

    def require_causal(self) -> None:
        longest = max(len(case.fed) for case in self.halves.test)
        require_causal_weights(self.stored.config, self.stored.weights, longest, self.runtime.device)

    def pass_seconds(self) -> float:
        """What one case takes, forwards only. It also refuses a model whose weights are damaged."""
        if self._pass_seconds is None:
            cases = self.cases(PROBED_CASES)

            @torch.no_grad()
            def run() -> None:
                if not all(self.logits(batch).isfinite().all() for batch in self.batches(cases)):
                    raise damaged_weights()

            self._pass_seconds = min(timed(run), timed(run)) / len(cases)
        return self._pass_seconds


@lru_cache(maxsize=1)
def open_subject(
    model: str, folder: Path, runtime: Runtime, kind: Callable[..., Subject] = Subject
) -> Subject:
    if runtime.precision == "int8":
        raise HeadwiseError(
            "This study needs gradients, which int8 lacks. Choose the precision fp32 or bf16."
        )
    return kind(open_model(model), HeldOutCases.read(folder), runtime)


def runner_for(stored: StoredModel, runtime: Runtime) -> Runner | EncoderRunner:
    return (Runner if stored.config.decoder_layers else EncoderRunner)(stored.config, stored.weights, runtime)


def timed(work: Callable[[], object]) -> float:
    """The work must read its result, so that a GPU has finished."""
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def _length(case: Case) -> int:
    return max(len(case.source), len(case.fed))
