"""Altering some pairs of each batch to be like what users send, which a clean corpus never shows.

Faults of case and spelling go into the source alone. Names, numbers and stand-ins take the place of a word
and its translation, so that the model learns to copy them to where that word would have gone.
"""

import string
from functools import cached_property
from random import Random

import numpy as np

from headwise.data.staging.pairs import Pair
from headwise.data.tokens import EncodedPair, Frame, TokenPairs
from headwise.data.vocabularies import Vocabulary
from headwise.tasks.translation.casing import raised
from headwise.tasks.translation.lexicon import WORD, Lexicon, Link

LEXICON_PAIRS = 20_000
# The chances of each change, in a pair that is roughened.
TYPOS = 0.6
COPY = 0.55
RECASE = 0.4  # of those with nothing to copy
NO_STOP = 0.15
JOIN = 0.05
LONE_WORD = 0.3
LONE_NAME = 0.5
TYPO_SHARE = 0.1  # of the words in a source that has typos
STOPS = ".。।"


class Roughener:
    """The vocabulary must give back the text of either side."""

    def __init__(
        self, pairs: TokenPairs, frame: Frame, vocabulary: Vocabulary, share: float, max_length: int
    ) -> None:
        self._pairs, self._frame, self._vocabulary = pairs, frame, vocabulary
        self._share, self._max_length = share, max_length

    def __call__(self, batch: list[EncodedPair], chance: Random) -> list[EncodedPair]:
        """Pairs that are not chosen, or that would become too long, stay as they are."""
        result, waiting = [], batch[::-1]
        while waiting:
            originals = [waiting.pop()]
            if chance.random() >= self._share:
                result += originals
                continue
            if waiting and chance.random() < JOIN:
                originals.append(waiting.pop())
            source, target = map(" ".join, zip(*map(self._text, originals), strict=True))
            altered = self._frame.encode(self._vocabulary, roughen(source, target, self._lexicon, chance))
            fits = all(len(side) <= self._max_length for pair in altered for side in pair)
            result += altered if fits else originals
        return result

    @cached_property
    def _lexicon(self) -> Lexicon:
        rows = np.arange(0, len(self._pairs), -(-len(self._pairs) // LEXICON_PAIRS))
        return Lexicon(list(map(self._text, self._pairs.lists(rows))))

    def _text(self, pair: EncodedPair) -> Pair:
        source, target = self._vocabulary.decode(list(self._frame.within(*pair)))
        return source, target


def roughen(source: str, target: str, lexicon: Lexicon, chance: Random) -> list[Pair]:
    """The altered pair, and perhaps a word and a name, each as a pair of its own."""
    if not (lexicon.source_words and lexicon.target_words):
        return [(source, target)]
    if chance.random() < TYPOS:  # first, so that none falls in what is to be copied
        source = _with_typos(source, chance)
    links, extra = lexicon.links(source, target), []
    if links and chance.random() < LONE_WORD:
        link = chance.choice(links)
        word, translation = source[link.source], target[link.target]
        extra.append((word, translation) if chance.random() < 0.5 else (raised(word), raised(translation)))
    if chance.random() < LONE_NAME:
        extra.append((name := _new_name(lexicon, chance), name))
    if links and chance.random() < COPY:
        source, target = _with_copies(source, target, links, lexicon, chance)
    elif chance.random() < RECASE:
        source = chance.choice((_as_shouting_is_shown, _with_a_capital))(source, chance)
    if chance.random() < NO_STOP and all(len(text) > 1 and text[-1] in STOPS for text in (source, target)):
        source, target = source[:-1].rstrip(), target[:-1].rstrip()
    return [(source, target), *extra]


def _with_copies(source: str, target: str, links: list[Link], lexicon: Lexicon, chance: Random) -> Pair:
    chosen = sorted(chance.sample(links, min(len(links), chance.choice((1, 1, 2, 3)))), key=_source_start)
    stand_ins = (f"X{number}" for number in range(1, len(chosen) + 1))  # numbered as translation shows them
    edits: tuple[list[tuple[slice, str]], ...] = [], []
    for link in chosen:
        kind, written = chance.random(), target[link.target]
        if kind < 0.15:
            ours = theirs = str(chance.randrange(10 ** chance.randint(1, 4)))
        elif kind < 0.75:
            is_name = kind < 0.6 or "X1" in source
            ours = theirs = _new_name(lexicon, chance) if is_name else next(stand_ins)
            link = lexicon.with_articles(link, source, target)
        else:  # a glossary's term, which is put into the source in its plain form and may need an ending
            ours, theirs = lexicon.stem(written), written
            if kind < 0.88:
                other = chance.choice(lexicon.target_words)
                other = raised(other) if written[0].isupper() else other
                ours, theirs = other, other + written.removeprefix(ours)
        edits[0].append((link.source, ours))
        edits[1].append((link.target, theirs))
    return _edited(source, edits[0]), _edited(target, edits[1])


def _source_start(link: Link) -> int:
    return link.source.start


def _edited(text: str, edits: list[tuple[slice, str]]) -> str:
    for place, replacement in sorted(edits, key=lambda edit: -edit[0].start):
        text = text[: place.start] + replacement + text[place.stop :]
    return text


def _new_name(lexicon: Lexicon, chance: Random) -> str:
    """One or two words, each the start of a word, any letter, and the ends of one or two others."""

    def word() -> str:
        words = chance.choice((lexicon.source_words, lexicon.target_words))
        first, *others = chance.choices(words, k=chance.choice((2, 3)))
        middle = chance.choice(string.ascii_lowercase) if first.isascii() else ""
        ends = "".join(other[-chance.randint(1, 4) :] for other in others)
        return raised(first[: chance.randint(1, 5)] + middle + ends)

    return " ".join(word() for _ in range(chance.choice((1, 1, 2))))


def _as_shouting_is_shown(text: str, chance: Random) -> str:
    """Translation lowers a sentence in capitals for the model, and raises its answer again."""
    return raised(text.lower()) if chance.random() < 0.5 else text.lower()


def _with_a_capital(text: str, chance: Random) -> str:
    """Translation lowers the words of a title that it knows, which leaves a few."""
    return " ".join(raised(word) if chance.random() < 0.15 else word for word in text.split(" "))


def _with_typos(text: str, chance: Random) -> str:
    words = [match for match in WORD.finditer(text) if len(match[0]) > 2 and match[0].isalpha()]
    chosen = chance.sample(words, min(len(words), 1 + int(len(words) * TYPO_SHARE + chance.random())))
    return _edited(text, [(slice(*match.span()), _mistyped(match[0], chance)) for match in chosen])


def _mistyped(word: str, chance: Random) -> str:
    place = chance.randrange(len(word) - 1)
    first, second = word[place], word[place + 1]
    stray = chance.choice(string.ascii_lowercase if word.isascii() else word)
    slips = second + first, first, first + second * 2, first + stray, first + stray + second
    return word[:place] + chance.choice(slips) + word[place + 2 :]
