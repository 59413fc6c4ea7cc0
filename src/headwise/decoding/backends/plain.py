"""The model as it is written, on any device. The fast backends have the same interface."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from itertools import chain
from typing import TypeAlias, cast

import numpy as np
import torch
from torch import Tensor

from headwise.attention.stores import Stores, can_rewind
from headwise.decoding.batching import longest_first
from headwise.decoding.beam import Hypothesis, SearchConfig, Tokens, beam_search
from headwise.decoding.constrained import Constraints, constrained_search
from headwise.decoding.drawing import draw_samples
from headwise.decoding.jacobi import JacobiStepper
from headwise.decoding.mask_predict import Filler, mask_predict
from headwise.decoding.stepper import PlainStepper, Sources, Stepper
from headwise.engine.hardware import Runtime
from headwise.model.building import build_cache
from headwise.model.transformer import Transformer

HeadMask: TypeAlias = dict[tuple[str, int], Tensor]


class PlainBackend:
    """Threads may share one. A fast backend overrides `start`, and raises `NoFastPath` as it is made."""

    name = "plain"

    def __init__(self, model: Transformer, runtime: Runtime, head_mask: HeadMask | None = None) -> None:
        self.model, self.runtime = model, runtime
        self.batch_tokens = 32768 if runtime.device.type == "cuda" else 8192  # of sources, times the beam
        self.batches_at_once = 1
        self._stores, self._head_mask = build_cache(model.config), head_mask

    @cached_property
    def rewinds(self) -> bool:
        """Whether its steppers can take tokens back, which a recurrence's cannot."""
        states = self.model.decoder.new_state(self._stores or Stores())
        return can_rewind(tuple(state.own for state in states))

    def start(self, sources: Sources | None, rows: int, length: int) -> AbstractContextManager[Stepper]:
        """A stepper for at most `rows` rows of `length` tokens. A language model has no sources."""
        return nullcontext(PlainStepper(self.model, self.runtime, sources, self._stores, self._head_mask))

    @torch.inference_mode()
    def hear(self, spectrogram: np.ndarray) -> Tensor:
        """A model of sound's source, from [bands, frames]. It is costly, so several searches may share it."""
        assert self.model.sound is not None
        with self.runtime.autocast():
            sound = self.model.sound(torch.from_numpy(spectrogram).to(self.runtime.device)[None])
            return self.model.hear(sound).vectors[0]

    def beam_search(
        self, stepper: Stepper, tokens: Tokens, limits: np.ndarray, config: SearchConfig, n_best: int
    ) -> list[list[Hypothesis]]:
        return beam_search(stepper, tokens, limits, config, n_best)

    def batches(self, sources: Sources, beam: int) -> list[list[int]]:
        """The indices of the sources, in batches of similar length."""
        costs = {index: len(source) + 8 for index, source in enumerate(sources)}
        return list(longest_first(costs, self.batch_tokens // beam))

    def search_batch(
        self,
        sources: Sources,
        tokens: Tokens,
        config: SearchConfig,
        n_best: int,
        constraints: Sequence[Constraints] | None,
    ) -> list[list[Hypothesis]]:
        fed = len(tokens.prefix) - 1  # the last token that is generated is never fed
        limits = np.array([config.max_length(len(source)) for source in sources])
        if constraints is not None:
            limits += [each.length for each in constraints]
        if self.model.config.is_parallel:
            fed += 2  # a draft is fed whole, with its end
        limits = limits.clip(max=self.model.config.max_positions - fed)
        rows, length = size = len(sources) * config.beam, fed + int(limits.max())
        if self.model.config.is_parallel:
            with self.start(sources, *size) as filler:
                return mask_predict(cast(Filler, filler), tokens, limits, config, n_best)
        if config.mbr and constraints is None:
            with self.start(sources, *size) as stepper:
                return draw_samples(stepper, sources, tokens, limits, config)
        if config.jacobi and config.beam == 1 and constraints is None and self.rewinds:
            # A guess that is taken back may still hold its place in the cache.
            with self.start(sources, rows * config.jacobi, length) as stepper:
                return beam_search(JacobiStepper(stepper, config.jacobi, length), tokens, limits, config)
        with self.start(sources, *size) as stepper:
            if constraints is None:
                return self.beam_search(stepper, tokens, limits, config, n_best)
            with self.start([each.hint for each in constraints], *size) as hinted:
                return constrained_search(stepper, hinted, tokens, limits, config, constraints, n_best)

    def search(
        self,
        sources: Sources,
        tokens: Tokens,
        config: SearchConfig,
        n_best: int = 1,
        constraints: Sequence[Constraints] | None = None,
        threads: int = 1,
    ) -> list[list[Hypothesis]]:
        """Any number of sources, in batches, of which `threads` are searched at once."""

        def search_batch(batch: list[int]) -> list[list[Hypothesis]]:
            wanted = None if constraints is None else [constraints[index] for index in batch]
            return self.search_batch([sources[index] for index in batch], tokens, config, n_best, wanted)

        batches = self.batches(sources, config.beam)
        if min(threads, len(batches)) < 2:
            found = list(map(search_batch, batches))
        else:
            with ThreadPoolExecutor(threads) as workers:
                found = list(workers.map(search_batch, batches))
        by_index = dict(zip(chain(*batches), chain(*found), strict=True))
        return [by_index[index] for index in range(len(sources))]
