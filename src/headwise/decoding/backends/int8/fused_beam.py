"""The twin of `beam.beam_search` for replayed steps. A small model's step is quicker than NumPy's calls."""

import numpy as np

from headwise.decoding.backends.int8.listing import Listing, QuantizedShortlist
from headwise.decoding.backends.int8.stepper import ReplayStepper
from headwise.decoding.backends.int8.workspace import Workspace
from headwise.decoding.beam import Hypothesis, SearchConfig, Tokens
from headwise.engine.int8 import beams
from headwise.engine.int8.program import Cycle, Program
from headwise.engine.int8.scores import new_ranking
from headwise.engine.vector.compiler import Call

STEPS_AT_ONCE = 8  # between asking how many threads are free
KINDS_KEPT = 4  # first tries and retries take turns


def fused_beam_search(
    stepper: ReplayStepper,
    tokens: Tokens,
    limits: np.ndarray,
    config: SearchConfig,
    n_best: int = 1,
    shortlist: QuantizedShortlist | None = None,
) -> list[list[Hypothesis]]:
    """For a stepper that has been fed nothing, and with no `no_repeat_ngram`. `shortlist` is the tokens'."""
    kept, kind = stepper.space.searches, (tokens, config, n_best)
    if (search := next((each for each in kept if each.kind == kind), None)) is None:
        search = _Search(stepper.space, *kind, shortlist)
        kept[:] = search, *kept[: KINDS_KEPT - 1]
    return search.run(stepper, limits.tolist())


class _Search:
    """The arrays and the program for one kind of search in one workspace."""

    def __init__(
        self,
        space: Workspace,
        tokens: Tokens,
        config: SearchConfig,
        n_best: int,
        shortlist: QuantizedShortlist | None,
    ) -> None:
        rows, positions, slots, _ = space.capacity
        self.kind = tokens, config, n_best
        self._never, self._not_yet = np.array(tokens.banned, np.int64), np.array([*tokens.banned, tokens.eos])
        self._best = new_ranking(rows, min(config.candidates, tokens.vocab_size))
        self._counters = np.zeros(6, np.int64)
        self._slots = beams.Slots(*(np.empty(slots, kind) for kind in (np.int32, np.float32, np.int32)))
        self._listing = Listing(shortlist, space, self._slots.sentence) if shortlist else None
        self._rank = (self._listing or space.ranker).program(self._best)
        self._limits, self._sources = np.empty(rows, np.int32), np.empty((2, rows), np.int32)
        self._finished = new_ranking(rows, n_best)
        inputs = beams.Inputs(space.tokens, space.pos, space.own, space.source)
        sentences = beams.Sentences(self._limits, self._sources[0], self._sources[1], self._finished)
        arguments = self._counters, self._best, inputs, self._slots, sentences, config.penalties(positions)
        scratch = np.empty(rows + 1, np.int32), new_ranking(1, 2 * config.beam)
        self._step = Program(space.target, [Call.of(beams.step, *arguments, *scratch)])
        programs = (space.decode.address, True), (self._rank.address, True), (self._step.address, False)
        self._cycle = Cycle(space.target, self._counters[beams.ROWS :], programs)

    def run(self, stepper: ReplayStepper, limits: list[int]) -> list[list[Hypothesis]]:
        (tokens, config, _), space, count = self.kind, stepper.space, len(limits)
        rows, start, room = count * config.beam, len(tokens.prefix), space.capacity
        if rows > room.rows or start + max(limits) - 1 > min(room.positions, room.slots // rows):
            raise IndexError("The search is larger than the size that its batch was started with.")
        if self._listing:
            self._listing.start(stepper.sources or ())
        for token in tokens.prefix:  # each takes the next `count` slots
            stepper.feed(np.full((count, 1), token))
        first = slice((start - 1) * count, start * count)
        self._slots.log_prob[first], self._slots.sentence[first] = 0, space.in_order[:count]
        self._sources[0, :count], self._sources[1, :count] = (
            space.source.last[:count],
            space.source.size[:count],
        )
        self._limits[:count], self._finished.values[:count] = limits, -np.inf
        self._counters[:] = count, start * count, 1, config.beam, tokens.eos, start

        counters = self._counters.data
        space.ranker.ban(self._not_yet if config.min_length else self._never)
        self._rank.run(count, stepper.threads())
        self._step.run(count, 1)
        while counters[beams.ROWS]:
            if counters[beams.LENGTH] == config.min_length + 1:
                space.ranker.ban(self._never)
            self._cycle.run(
                STEPS_AT_ONCE if counters[beams.LENGTH] > config.min_length else 1, stepper.threads()
            )
        return self._results(count, first.stop, space.own.parents.data)

    def _results(self, count: int, prefix_slots: int, parents: memoryview) -> list[list[Hypothesis]]:
        tokens, eos = self._slots.token.data, self.kind[0].eos

        def spell(score: float, code: int) -> Hypothesis:
            slot, last = divmod(code, beams.TOKEN_RANGE)
            backwards = [] if last == eos else [last]
            while slot >= prefix_slots:
                backwards.append(tokens[slot])
                slot = parents[slot]
            return Hypothesis(backwards[::-1], score, last == eos)

        scores, codes = self._finished.values[:count].tolist(), self._finished.ids[:count].tolist()
        return [
            [spell(score, code) for score, code in zip(*each, strict=True) if score > -np.inf]
            for each in zip(scores, codes, strict=True)
        ]
