"""Keys and values at addresses that never change, as a CUDA graph needs them."""

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from headwise.attention import Span, State, Stores
from headwise.attention.stores import MAX_REWIND
from headwise.engine.fast_paths import NoFastPath, Tracer
from headwise.errors import HeadwiseError


class _OneTape(Stores):
    """Hands a mixer its only store, and notes how far back the mixer will look."""

    def __init__(self, buffers: tuple[Tensor, ...] = (), cache: "FixedCache | None" = None) -> None:
        self._tape = _FixedTape(cache, buffers)
        self.window: float | None = None

    def ring(self, size: float) -> Any:
        if self.window is not None:
            raise NoFastPath("a layer has more than one store")
        self.window = size
        return self._tape

    def tape(self) -> Any:
        return self.ring(math.inf)

    def cell(self) -> Any:
        raise NoFastPath("it has state other than keys and values")

    slots = cell


def window_of(mixer: Any) -> float:
    """How many of the latest keys it sees, which may be infinite."""
    mixer.new_state(stores := _OneTape())
    return stores.window or math.inf


class FixedCache:
    """The keys and values, [layers, rows, capacity, H, d], of the layers that have one window.

    They share their positions, at which an empty column is padding. When the columns run out, the entries
    that the window still reaches slide to the front, between one replay and the next.
    """

    def __init__(self, pos: Tensor, parts: Sequence[Tensor], window: float = math.inf) -> None:
        self.pos, self.parts, self.window = pos, parts, window
        self.capacity, self.filled, self._has_slid = pos.shape[1], 0, False
        self._layers = zip(*parts, strict=True)

    def state(self, mixer: Any) -> State:
        """For the next of its layers."""
        buffers = next(self._layers)
        return None if mixer is None else mixer.new_state(_OneTape(buffers, self))

    def claim(self, count: int) -> range:
        """The columns for the next pass."""
        if self.filled + count > self.capacity:
            self._slide(int(self.window) - 1 + MAX_REWIND)
        self.filled += count
        return range(self.filled - count, self.filled)

    def open(self, pos: Tensor, columns: Tensor, width: int) -> None:
        """The next pass writes at `columns`, and reads the first `width`."""
        self.pos[: len(pos)].index_copy_(1, columns, pos)
        self.columns, self.span = columns, Span(self.pos[:, :width], padded=True)

    def copy_rows(self, new: Tensor, old: Tensor) -> None:
        for store in self.pos[None], *self.parts:
            filled = store[:, :, : self.filled]
            filled.index_copy_(1, new, filled.index_select(1, old))

    def rewind(self, count: int) -> None:
        if self._has_slid and self.filled - count < self.window - 1:
            raise HeadwiseError(f"A sliding window can take back {MAX_REWIND} tokens, and not {count}.")
        self.filled -= count
        self.pos[:, self.filled :] = -1

    def _slide(self, kept: int) -> None:
        # Padding sorts first, so that each row keeps its own latest entries.
        latest = self.pos[:, : self.filled].argsort(dim=1)[:, -kept:]
        self.pos[:, :kept] = self.pos.gather(1, latest)
        self.pos[:, kept:] = -1
        for part in self.parts:
            for layer in part:  # one at a time, so that the copy in between is small
                layer[:, :kept] = layer.take_along_dim(latest[:, :, None, None], 1)
        self.filled, self._has_slid = kept, True


class _FixedTape(Tracer):
    def __init__(self, cache: Any, buffers: tuple[Tensor, ...]) -> None:
        self.cache, self.buffers = cache, buffers

    def extend(self, span: Span, *parts: Tensor) -> None:
        if len(parts) != 2 or any(part.ndim != 4 for part in parts):
            raise NoFastPath("it has state other than keys and values")
        # A pruned layer fills only the first of the heads.
        self.buffers = tuple(buffer[:, :, : parts[0].shape[2]] for buffer in self.buffers)
        for buffer, part in zip(self.buffers, parts, strict=True):
            if part.shape[2:] != buffer.shape[2:]:
                raise NoFastPath("it has state other than keys and values")
            buffer[: len(part)].index_copy_(1, self.cache.columns, part.to(buffer.dtype))

    def read(self) -> tuple[Span, tuple[Tensor, ...]]:
        return self.cache.span, tuple(buffer[:, : self.cache.span.pos.shape[1]] for buffer in self.buffers)
