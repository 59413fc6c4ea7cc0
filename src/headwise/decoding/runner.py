"""A model made ready for inference on one machine, and the batching of its work."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from copy import copy
from dataclasses import replace
from typing import TypeAlias

import numpy as np
from torch import Tensor

from headwise.decoding.batching import longest_first
from headwise.decoding.beam import Hypothesis, SearchConfig, Tokens, beam_search
from headwise.decoding.constrained import Constraints, constrained_search
from headwise.decoding.cuda_graphs import GraphDecoder
from headwise.decoding.loading import load_model
from headwise.decoding.stepper import PlainStepper, Stepper
from headwise.engine.hardware import Runtime
from headwise.engine.int8.targets import Target
from headwise.model.blocks import build_cache
from headwise.model.config import ModelConfig

Sources: TypeAlias = Sequence[Sequence[int]]
Starter: TypeAlias = Callable[[Sources | None, int, int], AbstractContextManager[Stepper]]


class Runner:
    """Threads may share one."""

    def __init__(self, config: ModelConfig, weights: Mapping[str, Tensor], runtime: Runtime) -> None:
        """`weights` may read each tensor on demand: in int8, only one at a time is held in fp32."""
        self.config = config
        self._fast_start: Starter | None = None
        self._unconstrained_search: Callable[..., list[list[Hypothesis]]] = beam_search
        self._replays = False
        self._stores = build_cache(config)
        self.model, self.runtime, target = load_model(config, weights, runtime)
        self._head_mask: dict[tuple[str, int], Tensor] = {}
        if target is not None:
            self._record(target)
        elif runtime.device.type == "cuda" and self._stores is None:
            try:
                self._fast_start = GraphDecoder(self.model, runtime).start
            except NotImplementedError as reason:
                self.runtime = replace(runtime, notice=f"This model runs without CUDA graphs: {reason}.")

    def _record(self, target: Target) -> None:
        from headwise.decoding.fused_beam import fused_beam_search  # LLVM is slow to import
        from headwise.decoding.replay import record

        if self._stores is None and (replayer := record(self.model, target, self.runtime.threads)):
            self._fast_start, self._unconstrained_search = replayer.start, fused_beam_search
            self._replays = True

    def with_head_mask(self, head_mask: dict[tuple[str, int], Tensor]) -> "Runner":
        """The same weights, with heads scaled as a `Context` asks. Only the plain stepper can do that."""
        masked = copy(self)
        masked._head_mask, masked._fast_start, masked._replays = head_mask, None, False
        masked._unconstrained_search = beam_search
        return masked

    def start(self, sources: Sources | None, rows: int, length: int) -> AbstractContextManager[Stepper]:
        """A stepper for at most `rows` rows of `length` tokens. A language model has no sources."""
        if self._fast_start is not None:
            return self._fast_start(sources, rows, length)
        return nullcontext(PlainStepper(self.model, self.runtime, sources, self._stores, self._head_mask))

    def search(
        self,
        sources: Sources,
        tokens: Tokens,
        config: SearchConfig,
        n_best: int = 1,
        constraints: Sequence[Constraints] | None = None,
    ) -> list[list[Hypothesis]]:
        """The `n_best` outputs for each source, in order. It has none if its constraints cannot be met."""
        results: list[list[Hypothesis]] = [[] for _ in sources]

        def search_batch(batch: list[int]) -> None:
            wanted = None if constraints is None else [constraints[index] for index in batch]
            found = self._search_batch([sources[index] for index in batch], tokens, config, n_best, wanted)
            for index, hypotheses in zip(batch, found, strict=True):
                results[index] = hypotheses

        batches = list(self._batches(sources, config.beam))
        # Replayed steps release the interpreter's lock, so each core can take a batch of its own.
        if not self._replays or min(self.runtime.threads, len(batches)) < 2:
            for batch in batches:
                search_batch(batch)
            return results
        pool = ThreadPoolExecutor(self.runtime.threads)
        try:
            list(pool.map(search_batch, batches))
        finally:
            pool.shutdown(cancel_futures=True)
        return results

    def _batches(self, sources: Sources, beam: int) -> Iterator[list[int]]:
        if self.runtime.device.type == "cuda":
            tokens = 32768
        elif self._replays:  # the cache is then about as large as the weights, so neither's reading dominates
            tokens = max(4 * self.config.d_model, 1024)
        else:
            tokens = 8192
        return longest_first({index: len(each) + 8 for index, each in enumerate(sources)}, tokens // beam)

    def _search_batch(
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
        limits = limits.clip(max=self.config.max_positions - fed)
        size = len(sources) * config.beam, fed + int(limits.max())
        with self.start(sources, *size) as stepper:
            if constraints is not None:
                with self.start([each.hint for each in constraints], *size) as hinted:
                    return constrained_search(stepper, hinted, tokens, limits, config, constraints, n_best)
            search = beam_search if config.no_repeat_ngram else self._unconstrained_search
            return search(stepper, tokens, limits, config, n_best)
