"""Beam search with the paper's length penalty (section 6.1, after Wu et al. 2016).

    score(y) = log P(y | x) / ((5 + |y|) / 6)^α

|y| counts generated tokens, the end token among them. Every decision is taken for each sentence alone,
so a result does not depend on its batch.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from headwise.attention.stores import MAX_REWIND
from headwise.decoding.shortlist import Shortlist
from headwise.decoding.stepper import Ranking
from headwise.errors import HeadwiseError
from headwise.model.config import ModelConfig
from headwise.schema import require_not_negative, require_positive

MOST_PENALTY = 10  # much more would overflow fp32
MOST_PASSES, MOST_SAMPLES = 256, 256


@dataclass(frozen=True, kw_only=True)
class SearchConfig:
    """The defaults are the paper's."""

    beam: int = 4  # 1 is greedy
    length_penalty: float = 0.6  # α
    # An output may have max_length_ratio × the source's tokens + max_length_extra.
    max_length_ratio: float = 1.0
    max_length_extra: int = 50
    min_length: int = 1  # tokens before the end token may come
    no_repeat_ngram: int | None = None  # no run of this many tokens may come twice
    jacobi: int | None = None  # greedy search feeds this many tokens in a pass, all but one of them guesses
    mbr: int | None = None  # draw this many samples, and choose the candidate that is most like them all
    passes: int | None = None  # of a mask-predict model, for which `beam` counts the lengths to try
    shortlist: bool | None = None  # by default, only one that `headwise shortlist` made is used

    def __post_init__(self) -> None:
        require_positive(self, "beam", "no_repeat_ngram", "jacobi", "passes", "mbr")
        for name, most in ("jacobi", MAX_REWIND), ("passes", MOST_PASSES), ("mbr", MOST_SAMPLES):
            if (value := getattr(self, name) or 0) > most:
                raise HeadwiseError(f"Setting {name} must be at most {most}, not {value:,}.")
        require_not_negative(self, "length_penalty", "max_length_ratio", "max_length_extra", "min_length")
        if self.length_penalty > MOST_PENALTY:
            raise HeadwiseError(
                f"length_penalty must be at most {MOST_PENALTY}, not {self.length_penalty:g}."
            )

    @property
    def candidates(self) -> int:
        """The next tokens to take from each row. One may end the text, which a beam must outlast."""
        return self.beam + 1 if self.beam > 1 else 1

    def max_length(self, source_length: int) -> int:
        return max(2, int(self.max_length_ratio * source_length) + self.max_length_extra)

    def penalty(self, length: Any) -> Any:
        """For a number, or an array of them."""
        return ((5 + length) / 6) ** self.length_penalty

    def penalties(self, longest: int) -> np.ndarray:
        """For each length from 0."""
        return self.penalty(np.arange(longest + 1)).astype(np.float32)


def unused_settings(model: ModelConfig) -> tuple[str, ...]:
    """Those of a `SearchConfig` that this model's way of decoding would ignore."""
    token_by_token = "length_penalty", "no_repeat_ngram", "jacobi", "mbr", "shortlist"
    return token_by_token if model.is_parallel else ("passes",)


def require_used(given: Mapping[str, Any], model: ModelConfig) -> None:
    for name in unused_settings(model):
        usual = getattr(SearchConfig, name)  # which a model's card lists, and may be given back
        if given.get(name, usual) != usual:
            raise HeadwiseError(f"Setting {name} is not for a model whose decoding is {model.decoding}.")


class Tokens(NamedTuple):
    """The ids that mean something to a search."""

    prefix: Sequence[int]  # the start token, and any that are forced after it; neither scored nor returned
    eos: int
    vocab_size: int
    banned: Sequence[int] = ()
    mask: int | None = None  # what a parallel decoder is fed where it is to write
    shortlist: Shortlist | None = None  # which a backend may apply


class Hypothesis(NamedTuple):
    tokens: list[int]  # without the end token
    score: float
    ended: bool  # False if it was cut off at the length limit


class Selector(Protocol):
    """Takes the place of the rule that the likeliest candidates go on."""

    def __call__(
        self,
        sentences: np.ndarray,
        log_probs: np.ndarray,
        fed: np.ndarray,
        history: np.ndarray,
        banned: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Take a step. Give the candidates' log-probabilities, tokens and rows, [sentences, 2 × beam].

        Those most worth keeping come first.
        """


def beam_search(
    stepper: Ranking,
    tokens: Tokens,
    limits: np.ndarray,
    config: SearchConfig,
    n_best: int = 1,
    select: Selector | None = None,
) -> list[list[Hypothesis]]:
    """The `n_best` outputs for each sentence, best first, none longer than that sentence's limit."""
    beam, eos, start = config.beam, tokens.eos, len(tokens.prefix)
    never, not_yet = np.array(tokens.banned, np.int64), np.array([*tokens.banned, eos])
    finished: list[list[Hypothesis]] = [[] for _ in limits]
    penalties = config.penalties(limits.max())
    # One entry for each sentence still in play. There is one beam at first, since all would be equal.
    sentences = np.arange(len(limits))
    hopeless = np.full((len(limits), 1), -np.inf)  # a log-probability that cannot beat what has finished
    log_probs = np.zeros((len(limits), 1), np.float32)  # [sentences, beams]
    fed = history = np.tile(tokens.prefix, (len(limits), 1))  # [sentences × beams, start + length]

    for length in range(1, limits.max() + 1):
        banned = never if length > config.min_length else not_yet
        each = np.arange(len(sentences))[:, None]
        if select is not None:
            totals, choices, parents = select(sentences, log_probs, fed, history, banned)
        else:
            gains, choices = likeliest(stepper, fed, history, banned, config, tokens.vocab_size)
            # Rank each sentence's candidates: [sentences, beams × width].
            totals = (log_probs.reshape(-1, 1) + gains).reshape(len(sentences), -1)
            order = (-totals).argsort(axis=1, kind="stable")[:, : 2 * beam]
            order += each * totals.shape[1]
            totals, choices, parents = totals.take(order), choices.take(order), order // gains.shape[1]

        closing = ends = choices == eos
        if length >= limits.min():
            closing = ends | (limits == length)[:, None]
        if closing.any():
            for row, rank in zip(*(closing & (totals > hopeless))[:, :beam].nonzero(), strict=True):
                ended, results = bool(ends[row, rank]), finished[sentences[row]]
                text = history[parents[row, rank], start:].tolist()
                if not ended:
                    text.append(int(choices[row, rank]))
                results.append(Hypothesis(text, float(totals[row, rank] / penalties[length]), ended))
                results.sort(key=lambda hypothesis: -hypothesis.score)
                del results[n_best:]
                if len(results) == n_best:
                    # Log-probability can only fall, and the penalty is at its kindest at the limit.
                    hopeless[row] = results[-1].score * penalties[limits[row]] if beam > 1 else np.inf
            live = closing.argsort(axis=1, kind="stable")  # those that go on come first
            totals = np.where(closing, -np.inf, totals)
            totals, choices, parents = (part[each, live] for part in (totals, choices, parents))
        log_probs, choices, parents = totals[:, :beam], choices[:, :beam], parents[:, :beam]

        hopeful, left = log_probs > hopeless, None
        in_play = hopeful[:, 0] if select is None else hopeful.any(1)
        if not in_play.all():
            if not (left := np.flatnonzero(in_play)).size:
                break
            sentences, limits, hopeless = sentences[left], limits[left], hopeless[left]
            hopeful, log_probs = hopeful[left], log_probs[left]
            choices, parents = choices[left], parents[left]
        rows, fed, spent = parents.ravel(), choices.reshape(-1, 1), None
        if not hopeful.all():
            log_probs, spent = np.where(hopeful, log_probs, -np.inf), ~hopeful.ravel()
        if beam > 1 or left is not None:
            stepper.keep(rows, left, spent)
        history = np.concatenate([history[rows], fed], 1)
    return finished


def likeliest(
    stepper: Ranking,
    fed: np.ndarray,
    history: np.ndarray,
    banned: np.ndarray,
    config: SearchConfig,
    most: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's best next tokens, as log-probabilities and ids, [rows, width]."""
    width, size = config.candidates, config.no_repeat_ngram
    if size is None or history.shape[1] < size:
        return stepper.best(fed, min(width, most), banned)
    runs = np.lib.stride_tricks.sliding_window_view(history, size, axis=1)  # [rows, runs, size]
    begun = (runs[:, :, :-1] == history[:, None, history.shape[1] - size + 1 :]).all(2)
    gains, choices = stepper.best(fed, min(width + int(begun.sum(1).max()), most), banned)
    repeats = (choices[:, :, None] == np.where(begun, runs[:, :, -1], -1)[:, None]).any(2)
    return np.where(repeats, -np.inf, gains), choices
