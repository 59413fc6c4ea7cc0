"""Generation one token at a time, for a batch of prompts.

The filters act in transformers' order: temperature, top-k, top-p, then min-p.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
from torch import Tensor

from headwise.decoding.stepper import PADDING, Stepper
from headwise.errors import HeadwiseError
from headwise.schema import require_not_negative, require_positive

if TYPE_CHECKING:
    from headwise.decoding.runner import Runner

PREFILL_CHUNK = 256  # columns of a prompt in one call, which bounds the activations
SMALL_TOP_K = 64  # up to this, the stepper finds the candidates and the logits never leave it
_DRAW_BLOCK = 256
_STUCK = "No token can come next: all are ruled out, or the model's weights are damaged."
_CERTAIN = np.ones(1, np.float32)
# A long prompt yields nothing for a while. A caller that may want to give it up sets this, and raises in it.
BEFORE_CHUNK: ContextVar[Callable[[], None]] = ContextVar("before_chunk", default=lambda: None)


@dataclass(frozen=True, kw_only=True)
class SamplingConfig:
    temperature: float = 1.0  # 0 is greedy
    top_k: int | None = None  # keep this many of the likeliest tokens
    top_p: float = 1.0  # keep the fewest that hold this much probability
    min_p: float = 0.0  # keep those at least this share as likely as the best
    seed: int | None = None  # with none, each run differs
    max_tokens: int = 256
    passes: int | None = None  # over each block of a diffusion model; by default one for each token

    def __post_init__(self) -> None:
        require_positive(self, "top_k", "max_tokens", "passes")
        require_not_negative(self, "temperature", "seed")
        if not 0 < self.top_p <= 1:
            raise HeadwiseError(f"Setting top_p must be above 0 and at most 1, not {self.top_p}.")
        if not 0 <= self.min_p <= 1:
            raise HeadwiseError(f"Setting min_p must be from 0 to 1, not {self.min_p}.")


@dataclass(frozen=True, kw_only=True)
class Rules:
    """What a model's own settings allow it to say."""

    ends: Sequence[int] = ()  # any of these finishes a text
    banned: Sequence[int] = ()
    min_length: int = 0  # tokens before an end may come
    no_repeat_ngram: int | None = None  # no run of this many tokens may come twice, counting the prompt

    def __post_init__(self) -> None:
        require_not_negative(self, "min_length")
        require_positive(self, "no_repeat_ngram")

    def repeats(self, text: Sequence[int]) -> list[int]:
        """The tokens that would complete a run which `text` already holds."""
        if (size := self.no_repeat_ngram) is None or len(text) < size:
            return []
        runs = np.lib.stride_tricks.sliding_window_view(np.array(text), size)
        return np.unique(runs[(runs[:, :-1] == runs[-1, 1:]).all(1), -1]).tolist()


class Drawn(NamedTuple):
    row: int  # the prompt's index
    token: int
    finish: Literal["end", "length"] | None  # on a row's last token. With "end", that is the end token.


class Odds(NamedTuple):
    """The tokens that may come next, in order of id, with weights in proportion to their probabilities."""

    ids: np.ndarray
    weights: np.ndarray

    def draw(self, random: np.random.Generator) -> int:
        """Uses one random number. It finds a block and then a token, since a whole running sum is slow."""
        if len(self.ids) == 1:
            random.random()
            return int(self.ids[0])
        starts = np.arange(0, len(self.ids), _DRAW_BLOCK)
        block, rest = _locate(np.add.reduceat(self.weights, starts), random.random())
        index, _ = _locate(self.weights[starts[block] : starts[block] + _DRAW_BLOCK], rest)
        return int(self.ids[starts[block] + index])

    def probability(self, token: int) -> float:
        index = min(int(self.ids.searchsorted(token)), len(self.ids) - 1)
        return float(self.weights[index] / self.weights.sum()) if self.ids[index] == token else 0.0


def _locate(weights: np.ndarray, share: float) -> tuple[int, float]:
    """The entry in which that share of the total falls, never one of weight 0; and how far into it."""
    sums = weights.cumsum(dtype=np.float64)
    point = min(share, 1 - 1e-12) * sums[-1]
    index = int(sums.searchsorted(point, "right"))
    return index, (point - (sums[index - 1] if index else 0)) / weights[index]


def odds(scores: np.ndarray, config: SamplingConfig, ids: np.ndarray | None = None) -> Odds:
    """Filter one row of logits or log-probabilities: of all tokens, or of the rising `ids`."""
    ids, best = _all_ids(len(scores)) if ids is None else ids, int(scores.argmax())
    if not math.isfinite(scores[best]):
        raise HeadwiseError(_STUCK)
    if config.temperature == 0 or config.top_k == 1:
        return Odds(ids[best : best + 1], _CERTAIN)
    weights = scores - scores[best]
    if config.top_k is not None and config.top_k < len(weights):
        kept = (weights >= np.partition(weights, -config.top_k)[-config.top_k]).nonzero()[0]
        ids, weights = ids[kept], weights[kept]
    with np.errstate(over="ignore", under="ignore"):
        if config.temperature != 1:
            weights *= np.float32(min(max(1 / config.temperature, 1e-30), 1e30))
        np.exp(weights, out=weights)  # the best is 1
    floor = max(config.min_p, _nucleus_floor(weights, config.top_p) if config.top_p < 1 else 0.0)
    if floor > 0:
        kept = (weights >= floor).nonzero()[0]
        ids, weights = ids[kept], weights[kept]
    return Odds(ids, weights)


def _nucleus_floor(weights: np.ndarray, top_p: float) -> float:
    """The least weight that top-p keeps. Only the band of weights in which it must lie is sorted."""
    total = float(weights.sum())
    wanted, ceiling = top_p * total, np.inf
    # Few tokens can pass the first floors, and all that are under the last hold less than 1 - top_p.
    last = (1 - top_p) * total / len(weights)
    for floor in [floor for floor in (total / 2**12, total / 2**15) if floor > last] + [last]:
        band = weights.compress((weights >= floor) & (weights < ceiling))
        if (held := float(band.sum())) >= wanted:
            band.sort()
            above = int(band[::-1].cumsum(dtype=np.float64).searchsorted(wanted))
            return float(band[max(len(band) - 1 - above, 0)])
        wanted, ceiling = wanted - held, floor
    return last


@cache
def _all_ids(count: int) -> np.ndarray:
    return np.arange(count)


class Generation:
    """Iterate over it for each token as it is drawn. Between tokens, `stop` ends a row early.

    An encoder-decoder has a source for each prompt, and its prompts are the decoder's prefixes. A row's draws
    depend only on the seed and its number in `streams`, which is its index unless given. Prompts must fit the
    context.
    """

    def __init__(
        self,
        runner: "Runner",
        prompts: Sequence[Sequence[int]],
        config: SamplingConfig,
        rules: Rules,
        sources: Sequence[Sequence[int]] | None = None,
        streams: Sequence[int] | None = None,
    ) -> None:
        self.runner, self.prompts, self.sources = runner, prompts, sources
        self.config, self.rules = config, rules
        self.streams = range(len(prompts)) if streams is None else streams
        context = runner.config.max_positions
        assert all(0 < len(prompt) <= context for prompt in prompts)
        # The last token that is generated is never fed, so it needs no position.
        self.limits = [min(config.max_tokens, context + 1 - len(prompt)) for prompt in prompts]
        self._never = np.array(rules.banned, np.int64)
        self._not_yet = np.array([*rules.banned, *rules.ends], np.int64)
        self._over: set[int] = set()

    def stop(self, row: int) -> None:
        self._over.add(row)

    def __iter__(self) -> Iterator[Drawn]:
        if not self.prompts:
            return
        rows, texts = list(range(len(self.prompts))), [list(prompt) for prompt in self.prompts]
        randoms, longest = [self._random(row) for row in rows], max(map(len, texts))
        with self.runner.start(self.sources, len(rows), longest + max(self.limits) - 1) as stepper:
            fed = prefill(stepper, pad_left(texts))
            for made in range(max(self.limits)):
                choices = self.next_odds(stepper, fed, [texts[row] for row in rows], made)
                for row, choice in zip(rows, choices, strict=True):
                    if row not in self._over:
                        texts[row].append(choice.draw(randoms[row]))
                        yield self._drawn(row, texts[row])
                left = [index for index, row in enumerate(rows) if row not in self._over]
                if not left:
                    return
                if len(left) < len(rows):
                    stepper.keep(np.array(left), None if self.sources is None else np.array(left))
                    rows = [rows[index] for index in left]
                fed = np.array([texts[row][-1:] for row in rows])

    def _random(self, row: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self.config.seed, spawn_key=[self.streams[row]]))

    def _drawn(self, row: int, text: list[int]) -> Drawn:
        ended = text[-1] in self.rules.ends
        if not ended and len(text) - len(self.prompts[row]) < self.limits[row]:
            return Drawn(row, text[-1], None)
        self.stop(row)
        return Drawn(row, text[-1], "end" if ended else "length")

    def _banned(self, made: int) -> np.ndarray:
        return self._never if made >= self.rules.min_length else self._not_yet

    def next_odds(self, stepper: Stepper, fed: np.ndarray, texts: list[list[int]], made: int) -> list[Odds]:
        """Feed the ends of `texts`, of which `made` tokens each were generated."""
        count = 1 if self.config.temperature == 0 else self.config.top_k
        if count is None or count > SMALL_TOP_K:
            rows = as_array(stepper.advance(fed))
            return [self._odds(logits, text, made) for logits, text in zip(rows, texts, strict=True)]
        if count == 1 and self.rules.no_repeat_ngram is None:  # greedy, with the fewest calls between steps
            scores, ids = stepper.best(fed, 1, self._banned(made))
            if not all(math.isfinite(score) for (score,) in scores.tolist()):
                raise HeadwiseError(_STUCK)
            return [Odds(ids[row], _CERTAIN) for row in range(len(texts))]
        repeats = [self.rules.repeats(text) for text in texts]
        count = min(count + max(map(len, repeats)), self.runner.config.vocab_size)
        results = []
        for scores, ids, repeated in zip(*stepper.best(fed, count, self._banned(made)), repeats, strict=True):
            if repeated:
                scores = np.where(np.isin(ids, repeated), -np.inf, scores)
            order = ids.argsort()
            results.append(odds(scores[order], self.config, ids[order]))
        return results

    def _odds(self, logits: np.ndarray, text: list[int], made: int) -> Odds:
        logits[self._banned(made)] = -np.inf
        if repeated := self.rules.repeats(text):
            logits[repeated] = -np.inf
        return odds(logits, self.config)


def pad_left(rows: Sequence[list[int]]) -> np.ndarray:
    longest = max(map(len, rows))
    return np.array([[PADDING] * (longest - len(row)) + row for row in rows])


def prefill(stepper: Stepper, tokens: np.ndarray) -> np.ndarray:
    """Feed all chunks but the last, which is returned."""
    while tokens.shape[1] > PREFILL_CHUNK:
        BEFORE_CHUNK.get()()
        stepper.advance(tokens[:, :PREFILL_CHUNK])
        tokens = tokens[:, PREFILL_CHUNK:]
    return tokens


def as_array(logits: Tensor) -> np.ndarray:
    return logits.float().cpu().numpy()
