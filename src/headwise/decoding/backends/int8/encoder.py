"""An encoder in int8 on a CPU: its whole stack is one native call for each pass of a few hundred tokens."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from headwise.decoding.backends.int8.stepper import PASS_ROWS
from headwise.decoding.backends.int8.workspace import Caches
from headwise.engine.fast_paths import NoFastPath, tracing
from headwise.engine.int8.chains import Chains
from headwise.engine.int8.recording import Indices, Recording, resolve
from headwise.engine.vector.targets import Target
from headwise.model.transformer import Transformer


def record_encoder(model: Transformer, target: Target) -> "EncoderReplayer | None":
    """None if the model does anything that the kernels lack."""
    try:
        with tracing(model):
            return EncoderReplayer(model, target)
    except NoFastPath:
        return None


class EncoderReplayer:
    """Lends each caller a recorded pass, which is costly enough to keep."""

    def __init__(self, model: Transformer, target: Target) -> None:
        self.model, self.target = model, target
        self._idle = [_Pass(model, target, PASS_ROWS)]

    def run(self, x: Tensor, sizes: Sequence[int], threads: int) -> Tensor:
        """The stack's output for x [tokens, D], which holds inputs of these sizes end to end."""
        if not 0 < min(sizes) <= max(sizes) <= self.model.config.encoder_positions:  # kernels check no bounds
            raise IndexError("An input is empty, or longer than the model's positions.")
        try:
            recorded = self._idle.pop()
        except IndexError:
            recorded = None
        if recorded is None or recorded.rows < max(sizes):
            recorded = _Pass(self.model, self.target, max(PASS_ROWS, 1 << (max(sizes) - 1).bit_length()))
        passes: list[list[int]] = [[]]
        for size in sizes:  # each takes whole inputs
            if passes[-1] and sum(passes[-1]) + size > PASS_ROWS:
                passes.append([])
            passes[-1].append(size)
        parts = zip(x.split(list(map(sum, passes))), passes, strict=True)
        hidden = np.concatenate([recorded.run(part.numpy(), each, threads) for part, each in parts])
        self._idle.append(recorded)
        return torch.from_numpy(hidden)


class _Pass:
    @torch.inference_mode()
    def __init__(self, model: Transformer, target: Target, rows: int) -> None:
        self.rows, (self._pos, last, size) = rows, np.zeros((3, rows), np.int32)
        self._keys = Chains(last, size, None)
        recording = Recording(target, rows, min(rows, model.config.encoder_positions))
        x: Any = recording.new(model.config.d_model)
        x.buffer.array = x.buffer.allocate(rows)
        states = model.encoder.new_state(Caches(np.arange(rows, dtype=np.int32), self._keys, None, False))
        hidden = model.encoder(x, Indices(recording, self._pos).span(), None, states)
        (self._program,) = recording.finish()
        self._x, self._hidden = resolve(x), resolve(hidden)

    def run(self, x: np.ndarray, sizes: list[int], threads: int) -> np.ndarray:
        count, ends, size = len(x), np.cumsum(sizes).repeat(sizes), np.repeat(sizes, sizes)
        self._x[:count], self._pos[:count] = x, np.arange(count) - (ends - size)
        self._keys.last[:count], self._keys.size[:count] = ends - 1, size
        self._program.run(count, threads)
        return self._hidden[:count].copy()
