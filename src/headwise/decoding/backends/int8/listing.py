"""Shortlists in the form that the kernels read."""

import threading
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from headwise.decoding.backends.int8.workspace import Workspace
from headwise.decoding.shortlist import Shortlist
from headwise.decoding.stepper import Sources
from headwise.engine.int8.matrix import Matrix, aligned
from headwise.engine.int8.program import Program
from headwise.engine.int8.scores import Ranking
from headwise.engine.int8.shortlist import Estimator, Lists, Table, codes_by_token, shortlist_calls


class QuantizedShortlist(NamedTuple):
    listed: Callable[[Sequence[int]], Collection[int]]
    estimator: Estimator | None
    codes: np.ndarray
    scales: np.ndarray


class Shortlists:
    """Those of one model. Each is quantised when it is first used, and all workspaces share it."""

    def __init__(self, table: Matrix) -> None:
        self._table, self._lock = table, threading.Lock()
        self._made: dict[Shortlist, QuantizedShortlist] = {}

    @cached_property
    def _codes(self) -> np.ndarray:
        return codes_by_token(self._table)

    def quantized(self, shortlist: Shortlist) -> QuantizedShortlist:
        with self._lock:
            if shortlist not in self._made:
                table, screen = self._table, shortlist.screen
                estimator = Estimator(table.target, *screen) if screen else None
                made = QuantizedShortlist(shortlist.listed, estimator, self._codes, table.packed.scales)
                self._made[shortlist] = made
            return self._made[shortlist]


class Listing:
    """Takes the place of a workspace's `Ranker` in one search."""

    def __init__(self, shortlist: QuantizedShortlist, space: Workspace, sentence_of_slot: np.ndarray) -> None:
        self._shortlist, self._space, rows = shortlist, space, space.capacity.rows
        ids, counts = aligned((rows, space.vocab_size), np.int32), np.zeros(rows, np.int32)
        self._lists = Lists(ids, counts, space.own.last, sentence_of_slot)

    def program(self, out: Ranking) -> Program:
        shortlist, space = self._shortlist, self._space
        table = Table(shortlist.codes, shortlist.scales, space.ranker.bias, space.ranker.banned)
        calls = shortlist_calls(space.output, space.hidden, shortlist.estimator, table, self._lists, out)
        return Program(space.target, calls)

    def start(self, sources: Sources) -> None:
        """Ids outside the vocabulary are left out, since kernels check no bounds."""
        size = self._space.vocab_size
        for index, source in enumerate(sources):
            ids = [token for token in self._shortlist.listed(source) if 0 <= token < size]
            self._lists.ids[index, : len(ids)], self._lists.counts[index] = ids, len(ids)
