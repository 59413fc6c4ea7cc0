"""Tagged back-translation (Caswell et al. 2019, arXiv 1906.06442), by the model that is being trained.

It first learns mostly the reverse direction. The mean of its weights at that point is the writer, which from
time to time writes sources for the text that is about to be learnt, so that no time goes on text that the
budget would never reach. The writer is frozen because the reverse only gets worse once made pairs come in.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path

import numpy as np
from torch import Tensor

from headwise.addresses import conceal
from headwise.data.corpus import Corpus, table_reader
from headwise.data.parts import Part, Record, language_of_file
from headwise.data.staging.pairs import Pair, StagedPairs, stage_pairs
from headwise.data.streams import content_name
from headwise.data.text import read_lines
from headwise.data.tokens import EncodedPair, Frame, TokenPairs
from headwise.decoding.beam import SearchConfig, Tokens
from headwise.decoding.runner import Runner
from headwise.documents.formats import SUFFIXES
from headwise.documents.inline import spelled
from headwise.documents.sentences import sentences
from headwise.engine.hardware import Runtime
from headwise.errors import HeadwiseError
from headwise.languages import agree
from headwise.pretrained.stored import StoredModel
from headwise.tasks.translation.streams import Stream
from headwise.translating.identifier import identifier

# Writing begins at this share of the budget, or after so many epochs of the reverse, if that is sooner.
FIRST_SHARE, FIRST_EPOCHS = 0.4, 20
# The writer is the mean of so many snapshots, each this share of the time before writing apart.
SNAPSHOTS, SNAPSHOT_GAP = 8, 0.025
REVERSE_FIRST = 4  # before writing, the reverse's weight in a batch over the forward direction's
MOST_MADE = 0.7  # afterwards, the made pairs' share of the tokens that teach the forward direction
USES_OF_PAIRS = 3  # a run has about so many tokens for each that is a real pair's target
_IDENTIFIED_CHARACTERS = 5000
_GREEDY = SearchConfig(beam=1, max_length_ratio=1.5, max_length_extra=5)


def open_monolingual(paths: Sequence[str], language: str | None, encoding: str) -> Corpus | None:
    """Cleaning wants pairs, so each sentence is both sides of one."""

    def records(path: str) -> Iterator[Record]:
        found = _sentences(read_lines(path, encoding), language)
        if (first := next(found, None)) is None:
            raise HeadwiseError(f"{conceal(path)} has no sentences for --monolingual to learn from.")
        return chain([first], found)

    names = tuple(map(conceal, paths))
    for path in names:
        if table_reader(path) or content_name(path).suffix.lower() in SUFFIXES.keys() - {".txt"}:
            raise HeadwiseError(
                f"{path} is not plain text. Give --monolingual a sentence or a paragraph on each line."
            )
        if not agree(named := language_of_file(path), language):
            raise HeadwiseError(
                f"The name of {path} says that it is {named}. Give --monolingual text in the target "
                f"language, {language}."
            )
    parts = tuple(Part(path, (language, language), partial(records, path)) for path in names)
    return Corpus(names, language, language, parts) if names else None


def refuse_source_language(text: Corpus, sample: Sequence[Pair]) -> None:
    """A file whose name gives no language is compared with both sides of a sample of the pairs."""
    unnamed = [part for part in text.parts if not language_of_file(part.path)]
    for part in unnamed:
        opening = (sentence for _, sentence, _ in islice(part.records(), len(sample)))
        own, source, target = (
            identifier().classify(" ".join(side)[:_IDENTIFIED_CHARACTERS])[0]
            for side in (opening, *zip(*sample, strict=True))
        )
        if own == source != target:
            raise HeadwiseError(
                f"{part.path} seems to be in the sources' language. Give --monolingual text in the targets'. "
                "If it is that already, end its name with the language, as in news.de."
            )


def stage_monolingual(text: Corpus, valid: Sequence[Pair], scratch: Path) -> StagedPairs:
    """Without the targets of the validation pairs."""
    targets = Part("validation", text.languages, lambda: _sentences((t for _, t in valid), text.target_lang))
    (folder := scratch / "monolingual").mkdir(exist_ok=True)
    return stage_pairs(text, replace(text, parts=(targets,)), folder)


def _sentences(lines: Iterable[str], language: str | None) -> Iterator[Record]:
    for number, line in enumerate(lines, 1):
        texts = (
            [spelled(part.content) for part in sentences((line,), language) if part.is_prose] if line else []
        )
        yield from ((number, text, text) for text in texts)


@dataclass(frozen=True)
class BackTranslator:
    model: StoredModel
    text: TokenPairs  # its targets are the sentences
    forward: Frame  # with the tag
    backward: Frame
    runtime: Runtime
    max_length: int
    offers_reverse: bool  # so that it must go on being learnt

    def made_weight(self, real: TokenPairs) -> float:
        """Their share of the forward direction. A small text is repeated no more often than the pairs are."""
        text, paired = (int(each.target_lengths.sum()) for each in (self.text, real))
        return min(text / (text + paired), MOST_MADE)

    def share_of_batch(self, made_weight: float) -> float:
        return made_weight / (2 - made_weight) if self.offers_reverse else made_weight

    def first_streams(self, real: Stream, reverse: Stream) -> list[Stream]:
        return [real, replace(reverse, weight=real.weight * REVERSE_FIRST)]

    def later_streams(self, real: Stream, reverse: Stream, made: Stream) -> list[Stream]:
        streams = [replace(real, weight=1 - made.weight)]
        if len(made.pairs):
            streams.append(made)
        if self.offers_reverse:
            streams.append(replace(reverse, weight=1 - made.weight))
        return streams

    def next_rows(self, used: int, tokens: float, seed: int) -> np.ndarray:
        """About so many tokens of sentences, after the first `used` of a shuffled and endless order."""
        order = np.roll(np.random.default_rng(seed).permutation(len(self.text)), -used)
        return order[: 1 + np.searchsorted(self.text.target_lengths[order].cumsum(), tokens)]

    def pairs(self, weights: Mapping[str, Tensor], rows: np.ndarray) -> list[EncodedPair]:
        """A sentence whose source does not come to an end is left out, since the model has looped."""
        config, special = self.model.config, self.model.tokens
        targets = [self.forward.within(*pair)[1] for pair in self.text.lists(rows)]
        sources = [self.backward.around(target, [])[0][: self.max_length] for target in targets]
        tokens = Tokens(special.start, special.eos, config.vocab_size, special.banned, special.mask)
        found = Runner(config, weights, self.runtime).search(sources, tokens, _GREEDY)
        made = [
            self.forward.around(best.tokens, target)
            for target, hypotheses in zip(targets, found, strict=True)
            for best in hypotheses
            if best.ended
        ]
        return [pair for pair in made if len(pair[0]) <= self.max_length]
