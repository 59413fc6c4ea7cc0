"""Mask-predict (Ghazvininejad et al. 2019, arXiv 1904.09324): write every token at once, then mend the worst.

A draft of N tokens starts as masks, and the first pass fills them all. After pass t of T, the N(1 - t/T)
tokens that were least likely are masked again, for the next to fill. Each sentence has a draft of several
lengths, and they are ranked by their tokens' mean log-probability.
"""

from typing import Protocol

import numpy as np

from headwise.decoding.beam import Hypothesis, SearchConfig, Tokens
from headwise.decoding.stepper import PADDING, Stepper

USUAL_PASSES = 10


class Filler(Stepper, Protocol):
    """A stepper of a decoder that sees a whole draft."""

    expected_lengths: np.ndarray  # of each source's translation, by the model's length head

    def restart(self, drafts: int) -> None:
        """Forget all that was fed, and go on with this many rows for each source."""


def mask_predict(
    filler: Filler, tokens: Tokens, limits: np.ndarray, config: SearchConfig, n_best: int = 1
) -> list[list[Hypothesis]]:
    """The `n_best` outputs for each sentence, best first, from `config.beam` lengths."""
    if not np.isfinite(filler.expected_lengths).all():
        return [[] for _ in limits]
    lengths = nearest_lengths(filler.expected_lengths, config.beam, max(config.min_length, 1), limits)
    start, passes = len(tokens.prefix), config.passes or USUAL_PASSES
    sizes, places = lengths.reshape(-1, 1), np.arange(lengths.max() + start + 1) - start
    writable = (places >= 0) & (places < sizes)
    drafts = np.where(places == sizes, tokens.eos, PADDING)
    drafts[:, :start] = tokens.prefix
    log_probs = np.zeros(drafts.shape, np.float32)
    banned = np.array([*tokens.banned, tokens.eos])

    hidden = writable
    for done in range(1, passes + 1):
        if not hidden.any():
            break
        drafts[hidden] = tokens.mask
        filler.restart(config.beam)
        unfinished = np.where(hidden.any(1, keepdims=True), drafts, PADDING)
        gains, ids = filler.best_at(unfinished, hidden, 1, banned)
        log_probs[hidden], drafts[hidden] = gains[:, 0], ids[:, 0]
        ranks = np.where(writable, log_probs, np.inf).argsort(1, kind="stable").argsort(1)
        hidden = ranks < sizes * (passes - done) // passes

    # A sentence that wants more room than it may have is cut off, whatever its draft looks like.
    fits = filler.expected_lengths.round() <= limits
    rows = (drafts.reshape(*lengths.shape, -1), log_probs.reshape(*lengths.shape, -1))
    return [
        _ranked(own_drafts[:, start:], own_log_probs[:, start:], own_lengths, bool(ended))[:n_best]
        for own_drafts, own_log_probs, own_lengths, ended in zip(*rows, lengths, fits, strict=True)
    ]


def nearest_lengths(expected: np.ndarray, count: int, least: int, most: np.ndarray) -> np.ndarray:
    """[sentences, count] whole numbers round each expected length. They repeat only if there are too few."""
    first = np.minimum(np.round(expected - (count - 1) / 2).astype(np.int64), most - count + 1).clip(least)
    return np.minimum(first[:, None] + np.arange(count), most[:, None])


def _ranked(drafts: np.ndarray, log_probs: np.ndarray, lengths: np.ndarray, ended: bool) -> list[Hypothesis]:
    distinct = {
        length: Hypothesis(draft[:length].tolist(), float(gains[:length].mean()), ended)
        for draft, gains, length in zip(drafts, log_probs, lengths.tolist(), strict=True)
    }
    usable = (each for each in distinct.values() if np.isfinite(each.score))
    return sorted(usable, key=lambda each: -each.score)
