"""Which words of a pair translate each other, judged by how often they come in the same pairs."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import regex
from scipy import sparse

WORD = regex.compile(r"[\p{L}\p{M}\p{N}]+")
_LAST_WORD = regex.compile(rf"(?r)({WORD.pattern}) $")
LEAST_DICE, LEAST_PAIRS = 0.3, 3
NEAR_BEST = 0.7  # of a word's best Dice coefficient: Vietnamese writes one word as several
# A syllable that many words share has a low coefficient. It still joins a translation that it stands beside,
# if it is in nearly as many of the word's pairs, and is so many times commoner in those than in all.
COMPANION_SHARE, COMPANION_LIFT = 0.8, 4
COMMONEST = 40  # words of a language, which are mostly grammar
UNLINKED = 5  # of those. The rest include "man", "she" and "two", where names and numbers stand.
LONGEST_ENDING, SHORTEST_STEM = 3, 4


class Link(NamedTuple):
    """Where a word is in the source, and its translation in the target."""

    source: slice
    target: slice


class Lexicon:
    def __init__(self, pairs: Sequence[tuple[str, str]]) -> None:
        (self.source_words, sources), (self.target_words, targets) = (
            _occurrences([pair[side].lower() for pair in pairs]) for side in (0, 1)
        )
        self._known_targets, self._unlinked = set(self.target_words), set(self.source_words[:UNLINKED])
        together = (sources.T @ targets).tocoo()
        rows, columns = together.coords
        ours, theirs = sources.sum(0)[rows], targets.sum(0)[columns]
        dice, is_often = 2 * together.data / (ours + theirs), together.data >= LEAST_PAIRS

        def most_in_row(values: np.ndarray) -> np.ndarray:
            most = np.zeros(len(self.source_words))
            np.maximum.at(most, rows, values)
            return most[rows]

        def by_word(chosen: np.ndarray) -> dict[str, set[str]]:
            found = defaultdict(set)
            for row, column in zip(rows[chosen].tolist(), columns[chosen].tolist(), strict=True):
                found[self.source_words[row]].add(self.target_words[column])
            return found

        translates = is_often & (dice >= np.maximum(LEAST_DICE, NEAR_BEST * most_in_row(dice)))
        is_as_often = together.data >= COMPANION_SHARE * most_in_row(together.data * translates)
        lift = together.data * len(pairs) / (ours * theirs)
        accompanies = is_often & is_as_often & (lift >= COMPANION_LIFT) & (columns >= COMMONEST)
        self._translations, self._companions = by_word(translates), by_word(accompanies)

    def links(self, source: str, target: str) -> list[Link]:
        """Only the sure ones: one word, and a run of words that no other word of the source could claim."""
        theirs = list(WORD.finditer(target))
        others, claims = [match[0].lower() for match in theirs], []
        for match in WORD.finditer(source):
            word = match[0].lower()
            wanted = self._translations.get(word, ())
            places = [n for n, other in enumerate(others) if other in wanted or other == word]
            claims.append((word, match, places))
        claimed = Counter(place for *_, places in claims for place in places)

        def run(word: str, first: int, last: int) -> slice:
            companions = () if others[first] == word else self._companions.get(word, ())
            free = {n for n, other in enumerate(others) if other in companions and not claimed[n]}
            while first - 1 in free:
                first -= 1
            while last + 1 in free:
                last += 1
            return slice(theirs[first].start(), theirs[last].end())

        return [
            Link(slice(*match.span()), run(word, places[0], places[-1]))
            for word, match, places in claims
            if places
            and word not in self._unlinked
            and places[-1] - places[0] < len(places)
            and all(claimed[place] == 1 for place in places)
        ]

    def with_articles(self, link: Link, source: str, target: str) -> Link:
        """With the word before on each side, if that is the commonest, like "the". A name takes none."""
        ours = _LAST_WORD.search(source, 0, link.source.start)
        theirs = _LAST_WORD.search(target, 0, link.target.start)
        if not (ours and theirs and ours[1].lower() == self.source_words[0]):
            return link
        if theirs[1].lower() not in self._translations.get(ours[1].lower(), ()):
            return link
        return Link(slice(ours.start(), link.source.stop), slice(theirs.start(), link.target.stop))

    def stem(self, written: str) -> str:
        """The shortest word of the target's language that this one only adds an ending to."""
        sizes = range(max(len(written) - LONGEST_ENDING, SHORTEST_STEM), len(written))
        return next(
            (written[:size] for size in sizes if written[:size].lower() in self._known_targets), written
        )


def _occurrences(texts: Sequence[str]) -> tuple[list[str], sparse.csr_array]:
    """The words, commonest first, and a matrix [texts, words] with a 1 where a text has a word."""
    rows = [list(dict.fromkeys(WORD.findall(text))) for text in texts]
    words = [word for word, _ in Counter(word for row in rows for word in row).most_common()]
    numbers = {word: number for number, word in enumerate(words)}
    columns = np.array([numbers[word] for row in rows for word in row], np.int32)
    matrix = np.ones(len(columns), np.int32), columns, np.cumsum([0, *map(len, rows)])
    return words, sparse.csr_array(matrix, shape=(len(rows), len(words)))
