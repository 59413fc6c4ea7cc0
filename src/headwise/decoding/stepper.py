"""A batch part-way through decoding. A stepper holds all the state, so one model serves many at once."""

from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np
import torch
from torch import Tensor

from headwise import engine
from headwise.attention import Span, Stores
from headwise.attention.stores import rewind, select
from headwise.engine.hardware import Runtime
from headwise.engine.span import Context
from headwise.model.heads import pool
from headwise.model.transformer import BlockState, Memory, Transformer

PADDING = -1

# Each is a text's ids or, for a model of sound, the encoder's output [S, D], which a backend's `hear` gives.
Sources: TypeAlias = Sequence[Any]


class Ranking(Protocol):
    """What beam search needs of a `Stepper`."""

    def best(self, tokens: np.ndarray, k: int, banned: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Feed tokens, and give each row's k best log-probabilities and their ids, none of them `banned`."""

    def keep(
        self, rows: np.ndarray, sentences: np.ndarray | None = None, spent: np.ndarray | None = None
    ) -> None:
        """Go on with these rows, as many for each sentence; and, if some have left, with these sentences.

        `spent` marks kept rows whose results will never be read, so that they need not be computed.
        """


class Stepper(Ranking, Protocol):
    """It starts with a row for each source or prompt. Tokens are [rows, T], with any PADDING on the left."""

    def advance(self, tokens: np.ndarray, every: bool = False) -> Tensor:
        """Feed tokens, and give the logits [rows, V] for what follows; or after `every` one, [rows, T, V]."""

    def best_at(
        self, tokens: np.ndarray, places: np.ndarray, k: int, banned: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """As `best`, with a line of results for each token that `places` [rows, T] marks, in order."""

    def rewind(self, count: int) -> None:
        """Forget the last `count` tokens of every row."""


class PlainStepper:
    """Calls the model as it is written, so it serves any mixer on any device."""

    def __init__(
        self,
        model: Transformer,
        runtime: Runtime,
        sources: Sources | None,
        stores: Stores | None = None,
        head_mask: dict[tuple[str, int], Tensor] | None = None,
    ) -> None:
        self.model, self.runtime = model, runtime
        self.stores = stores or Stores()
        self.states, context = model.decoder.new_state(self.stores), Context()
        self.head_mask = context.head_mask = head_mask or {}
        self.lengths = np.zeros(1, np.int64)  # of each row's own text
        self.columns, self.padded = 0, False
        if sources is not None:
            with torch.inference_mode(), runtime.autocast():
                model.decoder.remember(memory := self._memory(sources, context), self.states)
                if model.length_head is not None:
                    sizes = (real := memory.span.pos >= 0).sum(1)
                    means = pool(memory.vectors[real], sizes, "mean")
                    self.expected_lengths = model.length_head(means, sizes).cpu().numpy()
        self.from_encoder = context.shared

    def _memory(self, sources: Sources, context: Context) -> Memory:
        if self.model.sound is not None:
            heard = torch.stack(list(sources))
            return Memory(heard, Span.over(heard.new_ones(heard.shape[:2], dtype=torch.bool), context))
        source = self._tensor(pad(sources))
        return self.model.encode(source.clamp(min=0), Span.over(source != PADDING, context))

    @torch.inference_mode()
    def advance(self, tokens: np.ndarray, every: bool = False) -> Tensor:
        with self.runtime.autocast():
            hidden = self._feed(tokens)
            return self.model.logits(hidden if every else hidden[:, -1])

    def _feed(self, tokens: np.ndarray) -> Tensor:
        real = tokens != PADDING
        counts = self.lengths[:, None] + real.cumsum(1)
        self.lengths, self.padded = counts[:, -1], self.padded or not real.all()
        pos = self._tensor(np.where(real, counts - 1, -1))
        context = Context(self.from_encoder)
        context.head_mask = self.head_mask
        span = Span(pos, self.columns, self.padded, context=context)
        self.columns += tokens.shape[1]
        return self.model.decoder(self.vectors(tokens), span, None, self.states)

    def vectors(self, tokens: np.ndarray) -> Tensor:
        """What the decoder is given for these tokens, [rows, T, D]."""
        return self.model.embed(self._tensor(tokens.clip(min=0)), "target")

    @torch.inference_mode()
    def best(self, tokens: np.ndarray, k: int, banned: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        log_probs, ids = engine.top_log_probs(self.advance(tokens), k, self._tensor(banned))
        return log_probs.cpu().numpy(), ids.cpu().numpy()

    @torch.inference_mode()
    def best_at(
        self, tokens: np.ndarray, places: np.ndarray, k: int, banned: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        with self.runtime.autocast():
            logits = self.model.logits(self._feed(tokens)[self._tensor(places).bool()])
        log_probs, ids = engine.top_log_probs(logits, k, self._tensor(banned))
        return log_probs.cpu().numpy(), ids.cpu().numpy()

    def restart(self, drafts: int) -> None:
        fresh = self.model.decoder.new_state(self.stores)
        self.states = [BlockState(new.own, old.cross) for new, old in zip(fresh, self.states, strict=True)]
        self.lengths, self.columns, self.padded = np.zeros(1, np.int64), 0, False

    @torch.inference_mode()
    def keep(
        self, rows: np.ndarray, sentences: np.ndarray | None = None, spent: np.ndarray | None = None
    ) -> None:
        self.lengths = self.lengths[rows]
        select(tuple(state.own for state in self.states), self._tensor(rows))
        if sentences is not None:
            select(tuple(state.cross for state in self.states), self._tensor(sentences))

    def rewind(self, count: int) -> None:
        rewind(tuple(state.own for state in self.states), count)
        self.lengths, self.columns = self.lengths - count, self.columns - count

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, dtype=torch.long, device=self.runtime.device)


def pad(rows: Sequence[Sequence[int]], filler: int = PADDING) -> np.ndarray:
    """Right-padded, as an encoder takes them."""
    grid = np.full((len(rows), max(map(len, rows))), filler)
    for line, row in zip(grid, rows, strict=True):
        line[: len(row)] = row
    return grid
