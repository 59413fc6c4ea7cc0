"""Stepping a batch through a workspace's recorded passes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from headwise.attention.stores import MAX_REWIND
from headwise.decoding.backends.int8.workspace import Workspace
from headwise.decoding.stepper import PADDING, Sources
from headwise.errors import HeadwiseError

PASS_ROWS = 256  # tokens in one pass over sources or prompts: few enough that their activations stay in cache


class ReplayStepper:
    """A `Stepper` whose rows are each four numbers, in a workspace's caches."""

    def __init__(self, space: Workspace, sources: Sources | None, threads: Callable[[], int]) -> None:
        self.space, self.sources, self.threads = space, sources, threads
        self._used = 0  # slots
        # [4, rows]: the last slot and the length of the row's own text, then of its source.
        self._rows: np.ndarray | None = None
        if sources is not None:
            self._rows = self._remember(sources) if space.hears else self._encode(sources)
        self._live: np.ndarray | None = None  # the rows worth computing, if not all
        for window in space.windows:
            window.clear()

    def advance(self, tokens: np.ndarray, every: bool = False) -> Tensor:
        space = self.space
        if not every:
            count = self.feed(tokens)
            return torch.from_numpy(self._in_place(space.ranker.logits(count, self.threads()), 0.0))
        logits = np.zeros((*tokens.shape, space.vocab_size), np.float32)
        for rows, columns in self._passes(tokens):
            logits[rows, columns] = space.ranker.logits(len(rows), self.threads())
        return torch.from_numpy(logits)

    def best(self, tokens: np.ndarray, k: int, banned: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        log_probs, ids = self.space.ranker.best(self.feed(tokens), k, banned, self.threads())
        return self._in_place(log_probs, -np.inf), self._in_place(ids, 0)

    def best_at(
        self, tokens: np.ndarray, places: np.ndarray, k: int, banned: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        space, found = self.space, []
        for rows, columns in self._passes(tokens):
            if count := len(wanted := np.flatnonzero(places[rows, columns])):
                for part in space.hidden if count < len(rows) else ():
                    part[:count] = part[wanted]
                found.append([part.copy() for part in space.ranker.best(count, k, banned, self.threads())])
        log_probs, ids = map(np.concatenate, zip(*found, strict=True))
        return log_probs, ids

    def keep(
        self, rows: np.ndarray, sentences: np.ndarray | None = None, spent: np.ndarray | None = None
    ) -> None:
        assert self._rows is not None
        self._rows, self._live = self._rows.take(rows, 1), None if spent is None else (~spent).nonzero()[0]

    def rewind(self, count: int) -> None:
        if not count:
            return
        assert self._rows is not None and count <= self._rows[1].min()
        for _ in range(count):
            self._rows[0] = self.space.own.parents[self._rows[0]]
        self._rows[1] -= count
        self._used = int(self._rows[0].max()) + 1
        if not all(window.holds(self._rows[0]) for window in self.space.windows):
            raise HeadwiseError(f"A sliding window can take back {MAX_REWIND} tokens in all, and no more.")

    def _encode(self, sources: Sequence[Sequence[int]]) -> np.ndarray:
        space, state, used, count = self.space, [], 0, 0
        for source in sources:  # whole sentences, end to end in a pass
            size = len(source)
            if not size or min(source) < 0 or max(source) >= space.source_size:
                raise IndexError("A source is empty, or has an id outside the vocabulary.")
            if count and count + size > PASS_ROWS:
                self._run_encoder(count)
                count = 0
            rows, pos = slice(count, count + size), space.in_order[:size]
            space.tokens[rows], space.pos[rows], space.slots[rows] = source, pos, pos + used
            used, count = used + size, count + size
            space.source.last[rows], space.source.size[rows] = count - 1, size
            state.append((-1, 0, used - 1, size))
        self._run_encoder(count)
        return np.array(state, np.int32).T

    def _remember(self, sources: Sequence[Tensor]) -> np.ndarray:
        """For sound, which is encoded already."""
        space, state, used = self.space, [], 0
        for source in sources:
            for part in source.split(PASS_ROWS):
                count = len(part)
                space.heard[:count, : part.shape[1]] = part.numpy()
                space.slots[:count], used = space.in_order[:count] + used, used + count
                space.encode.run(count, self.threads())
            state.append((-1, 0, used - 1, len(source)))
        return np.array(state, np.int32).T

    def feed(self, tokens: np.ndarray) -> int:
        """Leave the output at each live row's last token at the top of `hidden`, and give their number."""
        if tokens.size == 1 and self._rows is not None and self._live is None and tokens.item() != PADDING:
            self._make_room(1, self._rows[0])
            self._decode_one(tokens.item(), self._rows)
            return 1
        if tokens.shape[1] == 1 and self._rows is not None and tokens.min() != PADDING:
            live = slice(None) if self._live is None else self._live
            last, size, source_last, source_size = self._rows[:, live]
            self._make_room(len(last), last)
            self._rows[0, live] = self._decode(tokens[live, 0], size, last, source_last, source_size)
            self._rows[1] += 1
            return len(last)
        hidden = self.space.hidden
        kept = [np.zeros_like(part[: len(tokens)]) for part in hidden]
        for rows, columns in self._passes(tokens):
            (final,) = (columns == tokens.shape[1] - 1).nonzero()
            for part, copy in zip(hidden, kept, strict=True):
                copy[rows[final]] = part[final]
        for part, copy in zip(hidden, kept, strict=True):
            part[: len(tokens)] = copy
        return len(tokens)

    def _passes(self, tokens: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Feed any number of tokens, and after each pass say which rows and columns it held."""
        if self._rows is None:
            self._rows = np.array([[-1], [0], [0], [0]], np.int32).repeat(len(tokens), 1)
        real, state, self._live = tokens != PADDING, self._rows, None
        rows, columns = real.nonzero()
        self._make_room(len(rows), state[0])
        earlier, counts = (real.cumsum(1) - 1)[real], real.sum(1)
        parents = np.where(earlier > 0, self._used + np.arange(len(rows)) - 1, state[0, rows])
        inputs = np.array([tokens[real], state[1, rows] + earlier, parents, *state[2:, rows]])
        state[0] = np.where(counts > 0, self._used + counts.cumsum() - 1, state[0])
        state[1] += counts
        for start, end in pairwise([0, *self._pass_ends(counts)]):
            self._decode(*inputs[:, start:end])
            yield rows[start:end], columns[start:end]

    def _pass_ends(self, counts: np.ndarray) -> Iterable[int]:
        """Where to cut rows of so many tokens, end to end, into passes."""
        total = int(counts.sum())
        return (min(start + PASS_ROWS, total) for start in range(0, total, PASS_ROWS))

    def _run_encoder(self, count: int) -> None:
        self.space.encode.run(count, self.threads())

    def _run_decoder(self, count: int) -> None:
        self.space.decode.run(count, self.threads())

    def _decode(
        self, tokens: np.ndarray, pos: np.ndarray, parents: np.ndarray, *source: np.ndarray
    ) -> np.ndarray:
        """One pass, which gives each token a new slot."""
        space, count, used = self.space, len(tokens), self._used
        self._check(count, pos.max(), tokens.min(), tokens.max())
        space.tokens[:count], space.pos[:count], space.own.size[:count] = tokens, pos, pos + 1
        space.source.last[:count], space.source.size[:count] = source
        space.own.parents[used : used + count], self._used = parents, used + count
        space.slots[:count] = slots = np.arange(used, used + count)
        self._run_decoder(count)
        return slots

    def _decode_one(self, token: int, state: np.ndarray) -> None:
        """`_decode` for a lone row, without NumPy's calls, which are slow after a step empties the caches."""
        space, slot, (parent, pos, *source) = self.space, self._used, state[:, 0].tolist()
        self._check(1, pos, token, token)
        space.tokens[0], space.pos[0], space.slots[0], space.own.size[0] = token, pos, slot, pos + 1
        (space.source.last[0], space.source.size[0]), space.own.parents[slot] = source, parent
        self._used, state[0, 0], state[1, 0] = slot + 1, slot, pos + 1
        self._run_decoder(1)

    def _make_room(self, count: int, last: np.ndarray) -> None:
        """For that many new tokens, after rows that end at the slots `last`."""
        for window in self.space.windows:
            window.make_room(range(self._used, self._used + count), last, MAX_REWIND)

    def _check(self, count: int, last_pos: int, lowest_id: int, highest_id: int) -> None:
        """Kernels check no bounds."""
        if self._used + count > self.space.capacity.slots or last_pos >= self.space.capacity.positions:
            raise IndexError("The batch has outgrown the size that it was started with.")
        if lowest_id < 0 or highest_id >= self.space.vocab_size:
            raise IndexError("An id is outside the vocabulary.")

    def _in_place(self, results: np.ndarray, filler: float) -> np.ndarray:
        """A copy, with each live row's results in that row."""
        if self._live is None or self._rows is None:
            return results.copy()
        spread = np.full((self._rows.shape[1], results.shape[1]), filler, results.dtype)
        spread[self._live] = results
        return spread
