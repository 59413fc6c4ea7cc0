"""Batches that mix pairs from several streams: a model's directions, and back-translated text."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from headwise.data.batches import BatchOrder
from headwise.data.tokens import OWN_FRAME, EncodedPair, Frame, TokenPairs

Alteration: TypeAlias = Callable[[list[EncodedPair], random.Random], list[EncodedPair]]


@dataclass(frozen=True)
class Stream:
    pairs: TokenPairs
    frame: Frame = OWN_FRAME
    weight: float = 1.0  # its share of each batch, beside the other streams'
    kept: np.ndarray | None = None  # the rows to train on, if not all
    alter: Alteration | None = None
    first_step: int = 0  # at which its first epoch begins


class Mixture:
    """Each stream goes through epochs of its own. A batch is a pure function of the seed and the step."""

    def __init__(self, streams: Sequence[Stream], batch_tokens: int, seed: int, by_length: bool) -> None:
        self.streams, self._seed, self.orders = streams, seed, list[BatchOrder]()
        total = sum(stream.weight for stream in streams)
        for number, stream in enumerate(streams):
            rows = slice(None) if stream.kept is None else stream.kept
            lengths = stream.pairs.source_lengths[rows], stream.pairs.target_lengths[rows]
            tokens = max(round(batch_tokens * stream.weight / total), 1)
            # With one seed, a pair and its reverse would always share a batch.
            self.orders.append(BatchOrder(*lengths, tokens, seed + (number << 32), by_length))

    def pairs(self, step: int) -> list[EncodedPair]:
        batch, chance = [], random.Random(f"{self._seed} {step}")
        for stream, order in zip(self.streams, self.orders, strict=True):
            rows = order.rows(max(step - stream.first_step, 0))
            pairs = stream.pairs.lists(rows if stream.kept is None else stream.kept[rows])
            batch += stream.alter(pairs, chance) if stream.alter else pairs
        return batch
