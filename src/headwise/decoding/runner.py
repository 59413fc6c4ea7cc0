"""A model made ready to decode on one machine."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from copy import copy

from torch import Tensor

from headwise.decoding.backends import choose_backend
from headwise.decoding.backends.ensemble import EnsembleBackend
from headwise.decoding.backends.plain import HeadMask, PlainBackend, Sources
from headwise.decoding.backends.pool import BatchPool
from headwise.decoding.beam import Hypothesis, SearchConfig, Tokens
from headwise.decoding.constrained import Constraints
from headwise.decoding.stepper import Stepper
from headwise.engine.hardware import Runtime
from headwise.model.config import ModelConfig


class Runner:
    """Threads may share one."""

    def __init__(self, config: ModelConfig, weights: Mapping[str, Tensor], runtime: Runtime) -> None:
        self.backend = choose_backend(config, weights, runtime)
        self.config, self.model, self.runtime = config, self.backend.model, self.backend.runtime
        self.pool: BatchPool | None = None

    def with_head_mask(self, head_mask: HeadMask) -> "Runner":
        """The same weights, with heads scaled as a `Context` asks. Only the plain backend can do that."""
        masked = copy(self)
        masked.backend, masked.pool = PlainBackend(self.model, self.runtime, head_mask), None
        return masked

    def with_partners(self, partners: Sequence["Runner"]) -> "Runner":
        """An ensemble of this model and those."""
        together = copy(self)
        together.backend = EnsembleBackend([each.backend for each in (self, *partners)])
        return together

    def open_pool(self, on_batch: Callable[[int], object]) -> BatchPool:
        """From now on, searches from all threads share batches. `on_batch` is told the size of each."""
        self.pool = BatchPool(self.backend, on_batch)
        return self.pool

    def start(self, sources: Sources | None, rows: int, length: int) -> AbstractContextManager[Stepper]:
        """A stepper for at most `rows` rows of `length` tokens. A language model has no sources."""
        return self.backend.start(sources, rows, length)

    def search(
        self,
        sources: Sources,
        tokens: Tokens,
        config: SearchConfig,
        n_best: int = 1,
        constraints: Sequence[Constraints] | None = None,
    ) -> list[list[Hypothesis]]:
        """The `n_best` outputs for each source, in order. It has none if its constraints cannot be met."""
        if self.pool is not None:
            return self.pool.search(sources, tokens, config, n_best, constraints)
        return self.backend.search(sources, tokens, config, n_best, constraints, self.backend.batches_at_once)
