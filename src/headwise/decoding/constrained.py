"""Beam search whose outputs hold given phrases, after Post and Vilar 2018 (dynamic beam allocation).

A hypothesis may end only when it owes no phrase. Beside the likeliest tokens, each is offered those that
would begin or continue one. The beam is shared between those that are likely and those that owe little.

The model reads each source and a hint, which is a second source that leads towards the phrases. Its logits
for the two are averaged.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from operator import le, mul
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor

from headwise.decoding.beam import Hypothesis, SearchConfig, Tokens, beam_search, likeliest
from headwise.decoding.stepper import Stepper, pad

HINT_SHARE = 0.5
_ANY_OTHER = -1  # tokens that no phrase wants all have the same effect
_MOST_READINGS = 8  # between phrases. Those that share spellings could be matched in exponentially many ways.

Spelling: TypeAlias = tuple[int, ...]
# Parts in order, each with the spellings that it may take. A part's first spelling joins no token before it.
Phrase: TypeAlias = tuple[tuple[Spelling, ...], ...]
Owed: TypeAlias = tuple[int, ...]  # how often each phrase has yet to begin


class _Reading(NamedTuple):
    """One way to match an output so far against the phrases."""

    owed: Owed
    rest: Spelling = ()  # of the part that is being written
    parts: Phrase = ()  # those that follow it
    inside: bool = False  # a phrase has begun. With nothing left of it, the next token must not join it.


State: TypeAlias = frozenset[_Reading]


class _Ahead(NamedTuple):
    """The readings that a state may have after one more token."""

    between: list[Owed]  # outside any phrase, whatever the token
    inside: dict[int, list[_Reading]]  # by the token


class Constraints:
    """The phrases that one output must hold, in any order and without overlap. One given twice comes twice.

    Where `joins(first, second)`, two tokens run into one word, and so no phrase begins or ends between them.
    The `hint` is for whoever starts the steppers.
    """

    def __init__(
        self, phrases: Sequence[Phrase], joins: Callable[[int, int], bool], hint: Sequence[int]
    ) -> None:
        self.hint = hint
        self.tokens = {token for phrase in phrases for part in phrase for each in part for token in each}
        counts = Counter(phrases)
        self._phrases, self._joins = list(counts), joins
        self._lengths = [_length(phrase) for phrase in counts]
        self.debt, self._ahead, self._step = cache(self._debt), cache(self._look_ahead), cache(self._move)
        self.start: State = frozenset([_Reading(tuple(counts.values()))])
        self.length = self.debt(self.start)

    def wanted(self, state: State) -> list[int]:
        """The tokens that would begin or continue a phrase."""
        return sorted(self._ahead(state, False).inside)

    def after(self, state: State, last: int | None, token: int) -> State:
        """The state once `token` has followed `last`."""
        useful = token if token in self._ahead(state, False).inside else _ANY_OTHER
        at_edge = useful != _ANY_OTHER or len(state) > 1
        return self._step(state, useful, at_edge and last is not None and self._joins(last, token))

    def _debt(self, state: State) -> int:
        """A number of tokens in which the output can be completed. One of `wanted` always lowers it."""
        return min(len(each.rest) + _length(each.parts) + self._unbegun(each.owed) for each in state)

    def _unbegun(self, owed: Owed) -> int:
        return sum(map(mul, owed, self._lengths))

    def _look_ahead(self, state: State, joined: bool) -> _Ahead:
        between = {each.owed for each in state if not (each.rest or each.parts or (joined and each.inside))}
        ahead = _Ahead(sorted(between, key=lambda owed: (self._unbegun(owed), owed))[:_MOST_READINGS], {})
        going: list[tuple[Owed, tuple[Spelling, ...], Phrase]]
        going = [(each.owed, (each.rest,), each.parts) for each in state if each.rest]
        going += [
            (each.owed, each.parts[0], each.parts[1:]) for each in state if each.parts and not each.rest
        ]
        for owed in () if joined else ahead.between:
            for index, (count, phrase) in enumerate(zip(owed, self._phrases, strict=True)):
                if count:
                    going.append(((*owed[:index], count - 1, *owed[index + 1 :]), phrase[0], phrase[1:]))
        for owed, spellings, parts in going:
            for spelling in spellings:
                ahead.inside.setdefault(spelling[0], []).append(
                    _Reading(owed, spelling[1:], parts, inside=True)
                )
        return ahead

    def _move(self, state: State, token: int, joined: bool) -> State:
        """Leaves out readings that can do no better than one between phrases. One of those always stays."""
        between, inside = self._ahead(state, joined)
        return frozenset(
            reading
            for reading in (*map(_Reading, between), *inside.get(token, ()))
            if not any(reading != _Reading(owed) and all(map(le, owed, reading.owed)) for owed in between)
        )


def _length(parts: Phrase) -> int:
    return sum(len(spellings[0]) for spellings in parts)


def constrained_search(
    stepper: Stepper,
    hinted: Stepper,
    tokens: Tokens,
    limits: np.ndarray,
    config: SearchConfig,
    constraints: Sequence[Constraints],
    n_best: int = 1,
) -> list[list[Hypothesis]]:
    """As `beam_search`. There is an output wherever the limit has room for the phrases and none is banned.

    `hinted` has read the hints. A beam of one has no room for choice, and writes the phrases first.
    """
    blend = _Blend(stepper, hinted)
    return beam_search(
        blend, tokens, limits, config, n_best, _Allocation(blend, tokens, limits, config, constraints)
    )


class _Blend:
    """Two steppers as one."""

    def __init__(self, plain: Stepper, hinted: Stepper) -> None:
        self._plain, self._hinted = plain, hinted
        self._log_probs = torch.empty(0)

    @torch.inference_mode()
    def advance(self, tokens: np.ndarray, every: bool = False) -> Tensor:
        plain, hinted = (stepper.advance(tokens, every).float() for stepper in (self._plain, self._hinted))
        return plain.lerp(hinted, HINT_SHARE)

    @torch.inference_mode()
    def best(self, tokens: np.ndarray, k: int, banned: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        self._log_probs = self.advance(tokens).log_softmax(-1)
        self._log_probs.index_fill_(1, self._tensor(banned), -torch.inf)
        log_probs, ids = self._log_probs.topk(k)
        return log_probs.cpu().numpy(), ids.cpu().numpy()

    def look_up(self, ids: np.ndarray) -> np.ndarray:
        """More log-probabilities from the last call of `best`, for ids [rows, any]."""
        return self._log_probs.gather(1, self._tensor(ids)).cpu().numpy()

    def keep(
        self, rows: np.ndarray, sentences: np.ndarray | None = None, spent: np.ndarray | None = None
    ) -> None:
        self._plain.keep(rows, sentences, spent)
        self._hinted.keep(rows, sentences, spent)

    def rewind(self, count: int) -> None:
        self._plain.rewind(count)
        self._hinted.rewind(count)

    def _tensor(self, ids: np.ndarray) -> Tensor:
        return torch.as_tensor(ids, device=self._log_probs.device)


class _Candidate(NamedTuple):
    late: bool  # the model wanted to end, but a phrase was owed, which could now only be tacked on
    log_prob: float
    debt: int
    token: int
    row: int
    state: State


@dataclass
class _Allocation:
    """A `Selector` for one search."""

    stepper: _Blend
    tokens: Tokens
    limits: np.ndarray
    config: SearchConfig
    constraints: Sequence[Constraints]

    def __post_init__(self) -> None:
        # The state of each output that the last step proposed, by its sentence and then its tokens.
        self.states: dict[tuple[int, ...], State] = {
            (index,): each.start for index, each in enumerate(self.constraints)
        }

    def __call__(
        self,
        sentences: np.ndarray,
        log_probs: np.ndarray,
        fed: np.ndarray,
        history: np.ndarray,
        banned: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        beams, width, eos = log_probs.shape[1], 2 * self.config.beam, self.tokens.eos
        outputs = np.column_stack([sentences.repeat(beams), history[:, len(self.tokens.prefix) :]]).tolist()
        so_far = log_probs.ravel().tolist()
        states = {row: self.states[*output] for row, output in enumerate(outputs) if so_far[row] > -np.inf}
        wanted = [
            [eos, *self.constraints[output[0]].wanted(states[row])] if row in states else [eos]
            for row, output in enumerate(outputs)
        ]
        offers = self._offers(fed, history, banned, pad(wanted, eos))

        found: list[list[_Candidate]] = [[] for _ in sentences]
        for row, state in states.items():
            sentence, *written = outputs[row]
            rules, closing = self.constraints[sentence], len(written) + 1 == self.limits[sentence]
            late = rules.debt(state) > 0 and offers[row][eos] == max(offers[row].values())
            for token, gain in offers[row].items():
                after = state if token == eos else rules.after(state, written[-1] if written else None, token)
                debt = rules.debt(after)
                if gain > -np.inf and not (debt and (closing or token == eos)):
                    found[row // beams].append(_Candidate(late, so_far[row] + gain, debt, token, row, after))

        totals = np.full((len(sentences), width), -np.inf, np.float32)
        choices = np.zeros(totals.shape, np.int64)
        parents = choices + beams * np.arange(len(sentences))[:, None]
        self.states = {}
        for place, candidates in enumerate(found):
            for rank, (_, total, _, token, row, after) in enumerate(_by_priority(candidates)[:width]):
                totals[place, rank], choices[place, rank], parents[place, rank] = total, token, row
                self.states[*outputs[row], token] = after
        return totals, choices, parents

    def _offers(
        self, fed: np.ndarray, history: np.ndarray, banned: np.ndarray, wanted: np.ndarray
    ) -> list[dict[int, float]]:
        """The log-probabilities of each row's likeliest tokens and wanted ones. These may repeat a run."""
        gains, ids = likeliest(self.stepper, fed, history, banned, self.config, self.tokens.vocab_size)
        gains, ids = np.hstack([gains, self.stepper.look_up(wanted)]), np.hstack([ids, wanted])
        return [dict(zip(*row, strict=True)) for row in zip(ids.tolist(), gains.tolist(), strict=True)]


def _by_priority(candidates: list[_Candidate]) -> list[_Candidate]:
    """In the order in which they get a place in the beam.

    First is the one that owes least, so that some output is sure to pay. Then come those with the fewest
    betters, a better being likelier and owing no more. Fixed shares would keep poor ones for their debt
    alone. The late come last.
    """
    if not candidates:
        return []
    likeliest_first = sorted(candidates, key=lambda candidate: (candidate.late, -candidate.log_prob))
    debts = np.array([candidate.debt for candidate in likeliest_first])
    betters = np.array([len(debts) if candidate.late else 0 for candidate in likeliest_first])
    for debt in set(debts.tolist()):
        betters[debts == debt] += (debts <= debt).cumsum()[debts == debt]
    betters[debts.argmin()] = 0
    return [likeliest_first[index] for index in betters.argsort(kind="stable")]
