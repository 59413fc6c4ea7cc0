"""Whether all of a source is accounted for in its translation. It needs no ability of the model.

Every translation is compared with its source's length and sentence ends, which costs next to nothing. A few
are then suspects: their clauses are translated one by one, and each draft is looked for in the whole.
"""

import math
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import regex

from headwise.documents.inline import prose
from headwise.documents.sentences import DOUBTFUL_END, at_doubtful_ends, clauses, halves, sentences
from headwise.languages import LanguagePair, base_language
from headwise.translating.guards.text import width

# The usual width of a text against its English: the median over the longer messages of Django 5.2, whose
# translations were made by people. Languages that are not here came within 6% of English, or are not known.
_WIDTHS = {
    language: ratio
    for ratio, languages in {
        0.78: "he ja zh",
        0.86: "ar kk ne th",
        1.08: "bg ca da id it mk ms nl pt ro ru tr ug",
        1.15: "de el es ga ko ml sq uz",
        1.2: "fr gd tg",
    }.items()
    for language in languages.split()
}
# Shortfalls in length, in standard deviations. These and the rest were tuned on newstest2013.
_SUSPECT, _LIKELY, _EVIDENT = 1.9, 2.75, 3.75
_SHORT_OF_DRAFTS = 2.0
_LEAST_MISSING = 16  # characters; less is a word or two, which good translations also drop
_STEM = 5  # characters that two texts must share in a row, so that an inflection does not matter
_LONG_WORD = 4  # letters; an article or a preposition may rightly go
_MOSTLY = 0.6
_LONGEST_QUOTE = 80
_STAND_IN = regex.compile(r"X\d+\W*")  # which alone is no sentence
_WORD = regex.compile(r"\w+")


class Draft(NamedTuple):
    """A part of a source, and what it became when it was translated alone."""

    source: str
    translation: str


def is_suspect(source: str, target: str, languages: LanguagePair) -> bool:
    """Whether it is worth making drafts of the source's `parts`."""
    return _shortfall(_expected(source, target, languages), target) > _SUSPECT or _lost_an_end(source, target)


def parts(source: str) -> list[str]:
    """A model that drops part of a sentence seldom drops it when it is given nothing else."""
    found = [clause for piece in at_doubtful_ends((source,)) for clause in clauses(piece.content)]
    if sum(part.is_prose for part in found) < 2:
        found = halves((source,))
    return [prose(part.content) for part in found if part.is_prose]


def omission(source: str, target: str, languages: LanguagePair, drafts: Sequence[Draft] = ()) -> str | None:
    """A note, if part of the source seems to be missing."""
    expected = _expected(source, target, languages)
    shortfall = _shortfall(expected, target)
    if drafts and (missing := _missing_draft(source, target, drafts, shortfall)):
        quoted = (
            missing.source if len(missing.source) <= _LONGEST_QUOTE else f"{missing.source[:_LONGEST_QUOTE]}…"
        )
        return f"It seems to leave out some or all of “{quoted}”."
    ours = _count_sentences(source, languages[0])
    if ours > 1 and (theirs := _count_sentences(target, languages[1])) < ours:
        return f"The source has {ours} sentences, and the translation {theirs}."
    if shortfall > _EVIDENT or (shortfall > _LIKELY and _is_short_of(drafts, target)):
        return f"It is {width(target) / expected:.0%} as long as a translation usually is."
    return _only_dropped(source, target)


def is_restored(drafts: Sequence[Draft], faulty: str, retry: str) -> bool:
    """Whether a retry has what a faulty answer lacks, and is not just long enough to pass."""
    texts = [draft.translation for draft in drafts]
    before, after = max(zip(_absent(texts, faulty), _absent(texts, retry), strict=True), default=(0, 0))
    is_found = after <= before / 2 or before <= _STEM  # or else the drafts never showed what was missing
    return is_found and width(retry) - width(faulty) >= _LEAST_MISSING / 2


def _only_dropped(source: str, target: str) -> str | None:
    """Length says little of a short text. But if no word is new, those that are gone were not translated."""
    source_letters = source.casefold()
    if any(match[0] not in source_letters for match in _WORD.finditer(target.casefold())):
        return None  # mostly at the first word
    ours, theirs = _WORD.findall(source), set(_WORD.findall(target.casefold()))
    if not theirs <= {word.casefold() for word in ours}:
        return None
    lost = [word for word in ours if word.casefold() not in theirs and len(word) >= _LONG_WORD]
    return f"It seems to leave out “{' '.join(lost[:5])}”." if lost else None


def _missing_draft(source: str, target: str, drafts: Sequence[Draft], shortfall: float) -> Draft | None:
    absent = _absent([draft.translation for draft in drafts], target)
    if _lost_an_end(source, target):
        # A short sentence hardly changes the length of a long one, so each is looked for by itself.
        lacking = _total_width(drafts) - width(target)
        for draft, size in zip(drafts, absent, strict=True):
            whole = width(draft.translation)
            if size > max(_MOSTLY * whole, _STEM) and lacking > whole / 2:
                return draft
    if shortfall > _SUSPECT and _is_short_of(drafts, target) and max(absent) >= _LEAST_MISSING:
        return drafts[absent.index(max(absent))]
    return None


def _is_short_of(drafts: Sequence[Draft], target: str) -> bool:
    return _shortfall(_total_width(drafts), target) > _SHORT_OF_DRAFTS


def _total_width(drafts: Sequence[Draft]) -> float:
    return width(" ".join(draft.translation for draft in drafts))


def _expected(source: str, target: str, languages: LanguagePair) -> float:
    """The width that a whole translation would have."""
    ours, theirs = map(_usual_width, (source, target), languages)
    return max(width(source), 1) * theirs / ours


def _usual_width(text: str, language: str | None) -> float:
    if width(text) > 1.5 * len(text) and language != "ko":  # ideographs, whatever the language is said to be
        language = "zh"
    return _WIDTHS.get(base_language(language or ""), 1.0)


def _shortfall(expected: float, target: str) -> float:
    """As in Gale and Church (1993), the variance grows with length. A writer's style adds a share of it."""
    missing = expected - width(target)
    return missing / math.sqrt(expected + (0.03 * expected) ** 2) if missing >= _LEAST_MISSING else 0.0


def _lost_an_end(source: str, target: str) -> bool:
    ours = len(DOUBTFUL_END.findall(source))
    return ours > 0 and len(DOUBTFUL_END.findall(target)) < ours


def _count_sentences(text: str, language: str | None) -> int:
    found = (prose(part.content) for part in sentences((text,), language) if part.is_prose)
    return sum(not _STAND_IN.fullmatch(each) for each in found)


def _absent(drafts: list[str], target: str) -> list[float]:
    """For each draft, the width of its longest stretch that the target mostly lacks."""
    target_words, *draft_words = (_WORD.findall(text.casefold()) for text in (target, *drafts))
    drafted, widths = set(chain(*draft_words)), []
    for words in draft_words:
        # A word that only another draft has is accounted for, and could match this one only by chance.
        others = drafted.difference(words)
        rest = " ".join(word for word in target_words if word not in others)
        widths.append(_longest_unshared(" ".join(words), rest))
    return widths


def _longest_unshared(draft: str, target: str) -> float:
    density = width(draft) / len(draft) if draft else 1.0  # an ideograph says as much as several letters
    size = min(max(round(_STEM / density), 2), len(draft))
    longest = run = shared_until = 0
    for place in range(len(draft)):
        if place + size <= len(draft) and draft[place : place + size] in target:
            shared_until = place + size
        if place >= shared_until:
            run += 1
            longest = max(longest, run)
        elif run:
            run -= 1
    return longest * density
