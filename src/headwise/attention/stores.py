"""Where mixers keep what they have seen. The batch is axis 0 of everything, and time is axis 1."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import torch
from torch import Tensor

from headwise.attention.tape import Tape
from headwise.engine.span import Span
from headwise.errors import HeadwiseError

State: TypeAlias = Any  # a store, None, or a tuple of states
MAX_REWIND = 16  # how many entries a store that evicts must be able to forget


class Ring(Tape):
    """Keeps the `size` - 1 entries that the next token's window reaches, and enough before them to rewind."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size, self._evicted = size, False

    def extend(self, span: Span, *parts: Tensor) -> None:
        # Evicting before and not after lets the early queries of a long chunk see all that they should.
        if (spent := self._length - (self.size - 1 + MAX_REWIND)) > 0:
            self._buffers = [buffer[:, spent:] for buffer in self._buffers]
            self._length, self._evicted = self._length - spent, True
        follows = self._length > 0
        super().extend(span, *parts)
        if follows and span.padded and bool((span.pos[:, 0] < 0).any()):
            self._close_gaps()

    def rewind(self, count: int) -> None:
        if self._evicted and self._length - count < self.size - 1:
            raise HeadwiseError(f"A sliding window can take back {MAX_REWIND} tokens, and not {count}.")
        super().rewind(count)

    def restore(self, saved: list[Tensor]) -> None:
        super().restore(saved)
        self._evicted = bool(saved) and bool((saved[0][:, 0] > 0).any())

    def _close_gaps(self) -> None:
        """Move padding to the far left, so that neighbouring positions are in neighbouring columns."""
        order = (self._buffers[0][:, : self._length] >= 0).byte().argsort(dim=1, stable=True)
        rows = torch.arange(len(order), device=order.device)[:, None]
        self._buffers = [buffer[rows, order] for buffer in self._buffers]


class Slots:
    """Keeps entries in the columns that the mixer names, row by row, so that padding shifts none of them.

    Rows finish their blocks at different steps, and yet block n's summary is in column n of every row.
    """

    def __init__(self) -> None:
        self._buffers: list[Tensor] = []  # positions, then the parts; each [B, capacity, ...]
        self._length = 0

    def put(self, slots: Tensor, pos: Tensor, *parts: Tensor) -> None:
        """Write parts [B, N, ...], tagged with `pos` [B, N], over columns `slots` [B, N]. A slot of -1 skips.

        A row must not name a slot twice in one call.
        """
        entries, (rows, columns) = [pos, *parts], (slots >= 0).nonzero(as_tuple=True)
        slots = slots[rows, columns]
        self._length = max(self._length, int(slots.max()) + 1 if len(slots) else 0)
        capacity = self._length if torch.is_grad_enabled() or not self._buffers else 2 * self._length
        self._buffers = self._buffers or [
            entry.new_empty(len(entry), 0, *entry.shape[2:]) for entry in entries
        ]
        for index, (buffer, entry) in enumerate(zip(self._buffers, entries, strict=True)):
            if buffer.shape[1] < self._length:
                shape = len(buffer), capacity - buffer.shape[1], *buffer.shape[2:]
                buffer = torch.cat([buffer, buffer.new_full(shape, 0 if index else -1)], 1)
            write = buffer.index_put if torch.is_grad_enabled() else buffer.index_put_
            self._buffers[index] = write((rows, slots), entry[rows, columns].to(buffer.dtype))

    def read(self) -> tuple[Span, tuple[Tensor, ...]]:
        """Up to the last column written in any row. An empty slot is at position -1, and holds zeros."""
        pos, *parts = self.save()
        return Span(pos, padded=True), tuple(parts)

    def select(self, rows: Tensor) -> None:
        self._buffers = [buffer.index_select(0, rows) for buffer in self._buffers]

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self.save()[1:])

    def save(self) -> list[Tensor]:
        return [buffer[:, : self._length] for buffer in self._buffers]

    def restore(self, saved: list[Tensor]) -> None:
        self._buffers, self._length = saved, saved[0].shape[1] if saved else 0


class Cell:
    """One tensor, replaced on each call: the state of a recurrence."""

    def __init__(self) -> None:
        self.value: Tensor | None = None

    def select(self, rows: Tensor) -> None:
        if self.value is not None:
            self.value = self.value.index_select(0, rows)

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self.save())

    def save(self) -> list[Tensor]:
        return [] if self.value is None else [self.value]

    def restore(self, saved: list[Tensor]) -> None:
        self.value = saved[0] if saved else None


class Stores:
    """The factory that a caller hands to `Mixer.new_state`. A subclass changes storage for every mixer."""

    tape: Callable[[], Tape] = Tape
    slots: Callable[[], Slots] = Slots
    cell: Callable[[], Cell] = Cell

    def ring(self, size: int) -> Tape:
        return Ring(size)


def leaves(state: State) -> Iterator[Any]:
    """Every store in a state."""
    if isinstance(state, tuple):
        for part in state:
            yield from leaves(part)
    elif state is not None:
        yield state


def select(state: State, rows: Tensor) -> None:
    """Keep these rows of every store: repeats expand a batch, a permutation reorders it, omissions drop."""
    for store in leaves(state):
        store.select(rows)


def can_rewind(state: State) -> bool:
    return all(hasattr(store, "rewind") for store in leaves(state))


def rewind(state: State, count: int) -> None:
    """Forget the last `count` entries of every store. A count of 0 asks whether they can."""
    if not can_rewind(state):
        raise HeadwiseError(
            "This model keeps recurrent state or summaries of blocks, so cannot take tokens back. "
            "Generate without speculative decoding."
        )
    for store in leaves(state):
        store.rewind(count)


def state_bytes(state: State) -> int:
    """What the stores hold, leaving out their positions and their spare room."""
    return sum(store.nbytes for store in leaves(state))


def save(state: State) -> dict[str, Tensor]:
    """A copy of all that a state holds, which safetensors can write. A recurrence rewinds only by this."""
    return {
        f"{index}.{part}": tensor.detach().clone(memory_format=torch.contiguous_format)
        for index, store in enumerate(leaves(state))
        for part, tensor in enumerate(store.save())
    }


def restore(state: State, saved: Mapping[str, Tensor]) -> None:
    """Make a state of the same mixers hold what was saved, which stays fit to be restored again."""
    for index, store in enumerate(leaves(state)):
        count = sum(name.startswith(f"{index}.") for name in saved)
        store.restore([saved[f"{index}.{part}"].clone() for part in range(count)])
