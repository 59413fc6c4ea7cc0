"""The grammar of Whisper's output, kept to by a stepper that stands between the search and the model.

    <|0.00|> Some words. <|2.40|> <|2.80|> Some more. <|5.00|> <|endoftext|>

Timestamps open and close each segment, and never run backwards.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from headwise.decoding.stepper import Stepper
from headwise.errors import damaged_weights

LATEST_OPENING = 50  # the first timestamp is within a second, as it was in training
BLOCK = 128  # tokens whose best is found at once


class Grammar(NamedTuple):
    eos: int  # text lies below it
    first_timestamp: int

    def allowed(self, tokens: Sequence[int], last_time: int) -> tuple[bool, bool, range]:
        """After these tokens: whether text may come, whether the end may, and which timestamps."""
        first = self.first_timestamp
        if not tokens:
            return False, False, range(first, first + min(LATEST_OPENING, last_time) + 1)
        latest = next(token for token in reversed(tokens) if token >= first)
        if tokens[-1] < first:  # within a segment, which must take some time
            return True, True, range(latest + 1, first + last_time + 1)
        if len(tokens) == 1 or tokens[-2] >= first:  # one has just opened
            return True, True, range(0)
        return False, True, range(latest, first + last_time + 1)


class _Row(NamedTuple):
    window: int
    tokens: tuple[int, ...] = ()
    log_probs: tuple[float, ...] = ()
    offered: dict[int, float] = {}  # noqa: RUF012  # the next tokens that the search was given


class TimedStepper:
    """A `Ranking` for `beam_search`. It has one row for each window, and has been fed all but one token."""

    def __init__(self, inner: Stepper, grammar: Grammar, last_times: Sequence[int]) -> None:
        """`last_times` gives each window's length, in timestamps."""
        self._inner, self._grammar, self._last_times = inner, grammar, last_times
        self._rows = [_Row(window) for window in range(len(last_times))]
        self._has_begun = False
        self.log_probs: dict[tuple[int, tuple[int, ...]], tuple[float, ...]] = {}  # by window and tokens

    def best(self, tokens: np.ndarray, k: int, banned: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self._has_begun:
            self._rows = list(map(self._extended, self._rows, tokens[:, 0].tolist()))
        self._has_begun = True
        logits = self._inner.advance(tokens).float().cpu().numpy()
        if np.isnan(logits[:, self._grammar.eos]).any():
            raise damaged_weights()
        logits[:, banned] = -np.inf
        for row, own in zip(self._rows, logits, strict=True):
            self._forbid(own, row)
        log_probs, ids = _top(logits, k)
        offers = map(dict, map(zip, ids.tolist(), log_probs.tolist()))
        self._rows = [row._replace(offered=own) for row, own in zip(self._rows, offers, strict=True)]
        return log_probs, ids

    def keep(
        self, rows: np.ndarray, sentences: np.ndarray | None = None, spent: np.ndarray | None = None
    ) -> None:
        self._rows = [self._rows[row] for row in rows]
        self._inner.keep(rows, sentences, spent)

    def _extended(self, row: _Row, token: int) -> _Row:
        longer = _Row(row.window, (*row.tokens, token), (*row.log_probs, row.offered[token]))
        self.log_probs.setdefault((row.window, longer.tokens), longer.log_probs)
        return longer

    def _forbid(self, logits: np.ndarray, row: _Row) -> None:
        eos, first = self._grammar
        # A beam with fewer choices than rows is filled up with rows that break the grammar, and never win.
        is_real = not row.tokens or row.tokens[0] >= first
        text, end, times = self._grammar.allowed(row.tokens if is_real else (), self._last_times[row.window])
        logits[first : max(times.start, first)] = logits[max(times.stop, first) :] = -np.inf
        if not text:
            logits[:eos] = -np.inf
        if not end:
            logits[eos] = -np.inf
        if times:
            # The chance of a pause is spread over many timestamps, so the likeliest stands for them all.
            # Otherwise the beam would fill with the same words at slightly different times.
            own = logits[times.start : times.stop]
            likeliest, together = own.argmax(), _log_sum_exp(own)
            own[:] = -np.inf
            own[likeliest] = together


def _log_sum_exp(logits: np.ndarray) -> float:
    peak = logits.max()
    powers = logits - peak
    return peak + np.log(np.exp(powers, out=powers).sum())


def _top(logits: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's k best log-probabilities and their ids, which must lie in its k best blocks.

    PyTorch's `topk` would start threads of its own beside each batch's, and is no faster.
    """
    rows, size = logits.shape
    peaks = np.maximum.reduceat(logits, np.arange(0, size, BLOCK), axis=1)
    blocks = np.sort((-peaks).argsort(1)[:, :k])
    ids = (blocks[:, :, None] * BLOCK + np.arange(BLOCK)).reshape(rows, -1)
    each = np.arange(rows)[:, None]
    near = np.where(ids < size, logits[each, ids.clip(max=size - 1)], -np.inf)
    best = (-near).argsort(1)[:, :k]
    totals = np.array(list(map(_log_sum_exp, logits)))
    return near[each, best] - totals[:, None], ids[each, best].clip(max=size - 1)
