"""Translating so that a glossary's terms are used, each in the place of the model's own word.

A constraint alone says that a term must come, and a model is apt to write its own word and add the term
somewhere. So the model also reads the source with the terms already in it, which says where they go.
"""

from dataclasses import replace
from functools import cache

from headwise.decoding.constrained import Constraints, Phrase, Spelling
from headwise.tasks.translation.generator import SequenceGenerator
from headwise.translating.backend import Candidate
from headwise.translating.glossary.terms import Term, unmet
from headwise.translating.glossary.words import forms, may_be_member, words_of

LEAST_BEAM = 4  # one place is kept for the output that lacks fewest terms, however poor it is
MOST_FORCED = 24  # in one text, since a step's cost grows with their square. Any more are only hinted.
_ANCHORS = "(a1"  # a word is encoded after one of these, to learn how it is spelt in the middle of a text


def search_with_terms(
    generator: SequenceGenerator,
    texts: list[str],
    terms: list[list[Term]],
    n_best: int = 1,
    free: list[str] | None = None,
) -> list[list[Candidate]]:
    """The best candidates for each text, which should fit the room. Those with most terms come first.

    The first search forces only the terms that a text's `free` translation lacks, and lets them run into
    compounds. Where that leaves any unmet, a second forces them all as whole words. A term stays unmet if the
    vocabulary cannot spell it, or the longest output has no room for it.
    """
    speller = _Speller(generator)
    writable = [
        [term for term in each if speller.phrase(term.target, term.language, False)] for each in terms
    ]
    lacking = writable if free is None else list(map(unmet, writable, free))
    found = _search(speller, texts, lacking, n_best, compounds=True)
    found = list(map(_by_use, found, terms))
    again = [index for index, drafts in enumerate(found) if unmet(writable[index], drafts[0].text)]
    retried = _search(
        speller, [texts[at] for at in again], [writable[at] for at in again], n_best, compounds=False
    )
    for index, drafts in zip(again, retried, strict=True):
        distinct = {draft.text: draft for draft in drafts + found[index]}
        found[index] = _by_use(list(distinct.values()), terms[index])[:n_best]
    return found


def _search(
    speller: "_Speller", texts: list[str], terms: list[list[Term]], n_best: int, compounds: bool
) -> list[list[Candidate]]:
    generator = speller.generator
    rows, hints = (
        [row[: generator.room] for row in generator.vocabulary.encode(version)]
        for version in (texts, list(map(_substituted, texts, terms)))
    )
    if generator.runner.config.is_parallel:  # it has no next token to force, and can only copy the hint
        return generator.search(hints, n_best)
    constraints = [
        speller.constraints(each[:MOST_FORCED], generator.framed(hint), compounds)
        for each, hint in zip(terms, hints, strict=True)
    ]
    config = replace(generator.config, beam=max(generator.config.beam, LEAST_BEAM))
    sources = list(map(generator.framed, rows))
    found = generator.hypotheses(sources, config, n_best, constraints)
    return [
        generator.candidates(hypotheses) or generator.search([row], n_best)[0]
        for hypotheses, row in zip(found, rows, strict=True)
    ]


def _by_use(drafts: list[Candidate], terms: list[Term]) -> list[Candidate]:
    return sorted(drafts, key=lambda draft: len(unmet(terms, draft.text)))


def _substituted(text: str, terms: list[Term]) -> str:
    for term in sorted(terms, key=lambda term: -term.start):
        text = text[: term.start] + term.target + text[term.end :]
    return text


class _Speller:
    """How a vocabulary writes terms. It only encodes and decodes, so any kind of vocabulary will do."""

    def __init__(self, generator: SequenceGenerator) -> None:
        self.generator, self._vocabulary, tokens = generator, generator.vocabulary, generator.tokens
        self._barred, self._size = {*tokens.banned, tokens.eos}, tokens.vocab_size
        rows = self._vocabulary.encode(list(_ANCHORS), target=True)
        self._anchors = list(zip(_ANCHORS, rows, strict=True))
        self.phrase, self._surface = cache(self._phrase), cache(self._decode_one)

    def constraints(self, terms: list[Term], hint: list[int], compounds: bool) -> Constraints:
        members = [compounds and may_be_member(term.target, term.language) for term in terms]
        phrases = [
            self.phrase(term.target, term.language, member)
            for term, member in zip(terms, members, strict=True)
        ]
        return Constraints(phrases, (lambda first, second: False) if any(members) else self._joins, hint)

    def _joins(self, first: int, second: int) -> bool:
        """Whether two tokens run into one word."""
        meeting = self._surface(first)[-1:] + self._surface(second)[:1]
        return len(meeting) == 2 and len(words_of(meeting)) == 1 and not meeting.isspace()

    def _phrase(self, target: str, language: str | None, member: bool) -> Phrase:
        """Empty if the term cannot be written as it stands. It may be a `member` of a compound."""
        chunks, parts = target.split(), []
        for index, chunk in enumerate(chunks):
            last = words_of(chunk)[-1]
            written = [
                chunk[: last.start] + form for form in forms(last.text, language, index == len(chunks) - 1)
            ]
            written[0] = chunk  # with its own apostrophe, say
            if not index and chunk.islower():  # it may open the sentence
                written += [form[0].upper() + form[1:] for form in written]
            gaps = (" ",) if index else (" ", "")  # or follow a hyphen or a quote
            spellings = [self._spelling(gap + form) for form in written for gap in gaps]
            if not any(spellings[: len(gaps)]):
                return ()
            if member:
                spellings += [self._spelling(form.lower()) for form in written]
            parts.append(tuple(dict.fromkeys(filter(None, spellings))))
        return tuple(parts)

    def _spelling(self, text: str) -> Spelling:
        for anchor, before in self._anchors:
            (row,) = self._vocabulary.encode([anchor + text], target=True)
            own = row[len(before) :]
            if (
                row[: len(before)] == before
                and self._barred.isdisjoint(own)
                and max(own, default=0) < self._size
            ):
                return tuple(own) if _words(self._decode_after(before, own)) == _words(text) else ()
        return ()

    def _decode_one(self, token: int) -> str:
        return self._decode_after(self._anchors[1][1], [token])

    def _decode_after(self, before: list[int], row: list[int]) -> str:
        """A decoder drops the space that opens a text."""
        opening, whole = self._vocabulary.decode([before, before + row])
        return whole.removeprefix(opening)


def _words(text: str) -> list[str]:
    return [word.text for word in words_of(text)]
