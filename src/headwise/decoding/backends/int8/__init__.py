"""Decoding in int8 on a CPU, by replaying recorded passes of the model: one native call for a whole step."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from headwise.decoding.backends.int8.encoder import record_encoder
from headwise.decoding.backends.int8.filler import ReplayFiller
from headwise.decoding.backends.int8.fused_beam import fused_beam_search
from headwise.decoding.backends.int8.listing import Shortlists
from headwise.decoding.backends.int8.stepper import PASS_ROWS, ReplayStepper
from headwise.decoding.backends.int8.workspace import Capacity, Workspace
from headwise.decoding.backends.plain import PlainBackend, Sources
from headwise.decoding.beam import Hypothesis, SearchConfig, Tokens, beam_search
from headwise.decoding.shortlist import WIDEST_BEAM
from headwise.engine.fast_paths import tracing
from headwise.engine.hardware import Runtime
from headwise.engine.int8.matrix import Matrix
from headwise.engine.vector.targets import Target
from headwise.model.transformer import Transformer


class Int8Backend(PlainBackend):
    """Lends out workspaces, which are costly enough to keep."""

    name = "int8"
    rewinds = True  # even a recurrence keeps its state at every token

    def __init__(self, model: Transformer, runtime: Runtime, target: Target) -> None:
        super().__init__(model, runtime)
        self.target = target
        # The cache is then about as large as the weights, so that reading neither dominates.
        self.batch_tokens = max(4 * model.config.d_model, 1024)
        # Replayed steps release the interpreter's lock, so each core can take a batch of its own.
        self.batches_at_once = runtime.threads
        self._idle = [
            self._workspace(Capacity(PASS_ROWS, min(256, model.config.max_positions), 1 << 14, 1 << 12))
        ]
        self._shortlists = Shortlists(cast(Matrix, model.table("output")))
        self._busy: set[object] = set()
        self._encoder = None if model.sound is None else record_encoder(model, target)

    @contextmanager
    def start(self, sources: Sources | None, rows: int, length: int) -> Iterator[ReplayStepper]:
        sizes = [len(source) for source in sources or [()]]
        longest = max(sizes) if self.model.sound is None else 0  # sound is encoded already
        if self.model.config.is_parallel:  # a whole draft must fit in one pass, as a source must
            longest = max(longest, length)
        needed = Capacity(max(rows, longest), max(length, longest), rows * length, sum(sizes))
        try:
            space = self._idle.pop()
        except IndexError:
            space = self._workspace(needed._replace(rows=max(needed.rows, PASS_ROWS)))
        if any(map(int.__gt__, needed, space.capacity)):
            space = self._workspace(Capacity(*map(max, needed, space.capacity)))
        try:
            with self._sharing_cores() as threads:
                yield (ReplayFiller if space.is_parallel else ReplayStepper)(space, sources, threads)
        finally:
            self._idle.append(space)

    @torch.inference_mode()
    def hear(self, spectrogram: np.ndarray) -> Tensor:
        if self.model.sound is None or self._encoder is None:
            return super().hear(spectrogram)
        with self._sharing_cores() as threads:
            (sound,) = self.model.sound(torch.from_numpy(spectrogram)[None])
            return self._encoder.run(sound, [len(sound)], threads())

    @contextmanager
    def _sharing_cores(self) -> Iterator[Callable[[], int]]:
        """Gives the threads to use now. Batches in progress share them, so the last of many has them all."""
        self._busy.add(batch := object())
        try:
            yield lambda: max(1, self.runtime.threads // len(self._busy))
        finally:
            self._busy.remove(batch)

    def beam_search(
        self, stepper: Any, tokens: Tokens, limits: np.ndarray, config: SearchConfig, n_best: int
    ) -> list[list[Hypothesis]]:
        if config.no_repeat_ngram:
            return beam_search(stepper, tokens, limits, config, n_best)
        shortlist = tokens.shortlist if config.beam <= WIDEST_BEAM else None
        quantized = self._shortlists.quantized(shortlist) if shortlist else None
        return fused_beam_search(stepper, tokens, limits, config, n_best, quantized)

    def _workspace(self, needed: Capacity) -> Workspace:
        capacity = Capacity(*(1 << (size - 1).bit_length() for size in needed))
        if needed.positions <= (most := self.model.config.max_positions):  # a learned table ends there
            capacity = capacity._replace(positions=min(capacity.positions, most))
        with tracing(self.model):
            return Workspace(self.model, self.target, capacity)
