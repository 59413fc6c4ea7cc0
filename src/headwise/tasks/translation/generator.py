"""One direction of a model, with the settings of its search. It checks nothing."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

from headwise.data.vocabularies import Vocabulary
from headwise.decoding.beam import Hypothesis, SearchConfig, Tokens
from headwise.decoding.constrained import Constraints
from headwise.decoding.runner import Runner
from headwise.decoding.shortlist import Shortlist
from headwise.errors import damaged_weights
from headwise.pretrained.directions import Direction
from headwise.pretrained.stored import SpecialTokens
from headwise.tasks.translation.consensus import by_consensus
from headwise.translating.backend import Candidate
from headwise.translating.guards.spelling import GAP


@dataclass(frozen=True)
class SequenceGenerator:
    runner: Runner
    vocabulary: Vocabulary
    special: SpecialTokens
    direction: Direction
    config: SearchConfig
    max_source_tokens: int
    marks_gaps: bool = False  # whether the unknown token is written as GAP, or as nothing
    shortlist: Shortlist | None = None

    @cached_property
    def tokens(self) -> Tokens:
        prefix = self.special.start + self.direction.marks.forced
        special, size = self.special, self.runner.config.vocab_size
        return Tokens(prefix, special.eos, size, special.banned, special.mask, self.shortlist)

    @cached_property
    def room(self) -> int:
        """The most tokens that a source's own text may have."""
        return max(self.max_source_tokens - len(self.framed([])), 1)

    def framed(self, row: list[int]) -> list[int]:
        """A source's ids with the model's prefix, language and end tokens."""
        before, after = self.special.around_source(self.direction.marks)
        return before + row + after

    def search(self, rows: Sequence[list[int]], n_best: int = 1) -> list[list[Candidate]]:
        """The best candidates for each encoded source, which must fit the room."""
        if not rows:
            return []
        sources, plain = list(map(self.framed, rows)), replace(self.config, mbr=None)
        if not (count := self.config.mbr):
            return self._search(sources, plain, n_best)
        beams = self._search(sources, plain, plain.beam)
        samples = self._search(sources, replace(self.config, beam=count), count)
        return [by_consensus(*each)[:n_best] for each in zip(beams, samples, strict=True)]

    def hypotheses(
        self,
        sources: Sequence[list[int]],
        config: SearchConfig,
        n_best: int = 1,
        constraints: Sequence[Constraints] | None = None,
    ) -> list[list[Hypothesis]]:
        """For framed sources. Those that may copy the same foreign ids are searched together."""
        if not (foreign := self.direction.foreign):
            return self.runner.search(sources, self.tokens, config, n_best, constraints)
        groups, found = defaultdict(list), dict[int, list[Hypothesis]]()
        for number, source in enumerate(sources):
            wanted = chain(source, constraints[number].tokens if constraints else ())
            groups[foreign.intersection(wanted)].append(number)
        for copied, numbers in groups.items():
            tokens = self.tokens._replace(banned=(*self.tokens.banned, *sorted(foreign - copied)))
            own = constraints and [constraints[number] for number in numbers]
            results = self.runner.search([sources[number] for number in numbers], tokens, config, n_best, own)
            found |= zip(numbers, results, strict=True)
        return [found[number] for number in range(len(sources))]

    def _search(self, sources: list[list[int]], config: SearchConfig, n_best: int) -> list[list[Candidate]]:
        found = self.hypotheses(sources, config, n_best)
        if not all(found):
            raise damaged_weights()
        return [self.candidates(hypotheses) for hypotheses in found]

    def candidates(self, hypotheses: Sequence[Hypothesis]) -> list[Candidate]:
        return [
            Candidate(self._text(each.tokens), each.score, each.ended, self._mean_log_prob(each))
            for each in hypotheses
        ]

    def _mean_log_prob(self, hypothesis: Hypothesis) -> float:
        if self.runner.config.is_parallel:
            return hypothesis.score
        length = max(len(hypothesis.tokens) + hypothesis.ended, 1)
        return hypothesis.score * self.config.penalty(length) / length

    def _text(self, row: list[int]) -> str:
        unknown = self.vocabulary.unk_id if self.marks_gaps else None
        before_gaps = [row[:place] for place, token in enumerate(row) if token == unknown]
        text, *prefixes = self.vocabulary.decode([row, *before_gaps])
        for prefix in reversed(prefixes):
            text = text[: len(prefix)] + GAP + text[len(prefix) :]
        return text.strip()
