"""From units to outcomes: protect what is not prose, split, ask the memory or the model, and check."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple, get_args

import regex

from headwise.documents.branches import lift_blocks, put_back
from headwise.documents.characters import Repertoire
from headwise.documents.flat import Flat, found, is_balanced
from headwise.documents.inline import Inline, Tag, inline, prose, spelled
from headwise.documents.placeholders import Protected, hidden_prose, keeps_syntax, protect
from headwise.documents.sentences import Part, at_doubtful_ends, clauses, halves, sentences
from headwise.documents.stand_ins import as_shown, show
from headwise.documents.units import Origin, Outcome, Unit
from headwise.languages import LanguagePair
from headwise.translating.backend import Backend, Context, Options
from headwise.translating.guards import text as guards
from headwise.translating.guards.language import foreign
from headwise.translating.offers import with_echoes_flagged, with_near_matches
from headwise.translating.retries import Request, Retrier

if TYPE_CHECKING:
    from headwise.translating.glossary.terms import Glossary
    from headwise.translating.memory import TranslationMemory

LONGEST_SENTENCE = 160  # tokens; past this, models that can read more still drop clauses
# Not "numbers": most such faults are a number in another form, and a sentence in pieces reads far worse.
_CURED_BY_SPLITTING = frozenset({"empty", "cut-off", "loop", "length", "omission", "untranslated"})
_UNSPACED_END = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}、。，！？；：」』）]$")
_ENDS_CLAUSE = regex.compile(r"[\p{Terminal_Punctuation}\p{Pf}—]$")


class Sentence(NamedTuple):
    content: Inline
    plural_count: int | None  # its unit's `count`
    context: Context = Context()


Passage = list[Sentence | Outcome]  # what the model must translate, among what is settled


class _Waiting(NamedTuple):
    """A unit that the memory does not have."""

    unit: Unit
    content: Inline  # its source, with a tag for each block of plural or select branches
    blocks: list[Tag]
    protected: Protected

    def branches(self) -> list[Unit]:
        return [
            replace(branch, printf=self.unit.printf, key=self.unit.key, note=self.unit.note)
            for tag in self.blocks
            for branch in tag.payload.branches
        ]


class Pipeline:
    def __init__(
        self,
        backend: Backend,
        options: Options,
        repertoire: Repertoire,
        languages: LanguagePair,
        glossary: "Glossary | None" = None,
        memory: "TranslationMemory | None" = None,
    ) -> None:
        self.backend, self.options, self.languages = backend, options, languages
        self._repertoire = repertoire
        self._glossary, self._memory = glossary, memory
        self._retrier = Retrier(backend, options, glossary, languages)

    def run(self, units: Sequence[Unit]) -> list[Outcome]:
        """Each target holds its source's tags once each, well nested, and spells the same placeholders."""
        lifted = [lift_blocks(unit.source, self.languages[1], unit.is_laravel) for unit in units]
        recalled = [
            self._recalled(unit, bool(blocks)) for unit, (_, blocks) in zip(units, lifted, strict=True)
        ]
        waiting = [
            _Waiting(unit, content, blocks, protect(content, unit.printf))
            for unit, (content, blocks), outcome in zip(units, lifted, recalled, strict=True)
            if outcome is None
        ]
        outcomes = self._translate([self._passage(each.unit, each.protected) for each in waiting])
        branches = [branch for each in waiting for branch in each.branches()]
        branch_outcomes = iter(self.run(branches) if branches else [])
        finished = (
            self._finished(each, outcome, [next(branch_outcomes) for _ in each.branches()])
            for each, outcome in zip(waiting, outcomes, strict=True)
        )
        return [outcome or next(finished) for outcome in recalled]

    def _finished(self, waiting: _Waiting, outcome: Outcome, branches: list[Outcome]) -> Outcome:
        """The outcome and each of its alternatives, spelled out and with its branches put back."""
        options = []
        for option in (outcome, *outcome.alternatives):
            option = self._checked(option, waiting.protected, waiting.content, waiting.unit.printf)
            if waiting.blocks:
                target = put_back(option.target, waiting.blocks, (branch.target for branch in branches))
                option = _merged([option, *branches], target)
            options.append(option)
        best, *others = options
        return self._with_offers(replace(best, alternatives=tuple(others)) if others else best, waiting.unit)

    def _with_offers(self, outcome: Outcome, unit: Unit) -> Outcome:
        if self._memory is None or outcome.origin != "model":
            return outcome
        outcome = with_near_matches(outcome, unit.source, self._memory, self.languages)
        return with_echoes_flagged(outcome, self.languages[1]) if self.backend.context_sentences else outcome

    def _recalled(self, unit: Unit, has_blocks: bool = False) -> Outcome | None:
        if self._memory is None:
            return None
        target = self._memory.lookup(unit.source, unit.context, unit.count, unit.place)
        if target is None or not (has_blocks or keeps_syntax(unit.source, target, unit.printf)):
            return None
        outcome = Outcome(target, "memory")
        if self._glossary is None:
            return outcome
        return _with_terms_checked(outcome, protect(unit.source, unit.printf), self._glossary)

    def _passage(self, unit: Unit, protected: Protected) -> Passage:
        """Split a unit into sentences, and settle those that the model need not see."""
        parts = sentences(protected.content, self.languages[0], unit.whole)
        passage: Passage = []
        for content, is_prose in parts:
            recalled = None
            if is_prose and self._memory is not None and len(parts) > 1 and is_balanced(content):
                recalled = self._recalled(replace(unit, source=protected.spell(content)))
            if recalled:  # it is spelled already, so it must not be escaped again
                passage.append(replace(recalled, target=(found("word", recalled.target),)))
            elif not is_prose:
                passage.append(Outcome(content, "copy"))
            elif note := foreign(_words_of(content), self.languages):
                left = Outcome(content, "copy", flags={"language": note})
                passage.append(_located(content, left) if len(parts) > 1 else left)
            else:
                passage += self._carried(content, unit)
        return self._with_context(passage, unit) if self.backend.context_sentences else passage

    def _with_context(self, passage: Passage, unit: Unit) -> Passage:
        """Give each sentence its neighbours, its unit's hints, and what the memory has that is like it."""
        before, after = (
            [part.content for part in sentences(protect(each).content, self.languages[0]) if part.is_prose]
            for each in unit.neighbours
        )
        own = {index: each for index, each in enumerate(passage) if isinstance(each, Sentence)}
        texts = list(map(_words_of, [*before, *(each.content for each in own.values()), *after]))
        result = list(passage)
        for place, (index, sentence) in enumerate(own.items(), len(before)):
            earlier = tuple(texts[max(place - self.backend.context_sentences, 0) : place])
            near = self._memory.near_matches(spelled(sentence.content)) if self._memory else []
            matches = tuple(as_shown(match.source, match.target) for match in near)
            context = Context(earlier, tuple(texts[place + 1 : place + 2]), unit.key, unit.note, matches)
            result[index] = sentence._replace(context=context)
        return result

    def _carried(self, sentence: Inline, unit: Unit) -> Passage:
        """Set aside the words that the model cannot read. If that is most of them, it is not asked."""
        content = self._repertoire.carry(sentence)
        if content is sentence:
            return [Sentence(content, unit.count)]
        before, after = (sum(map(str.isalpha, prose(each))) for each in (sentence, content))
        if after == 0 or (after < before / 3 and before > 20):
            return [Outcome(sentence, "copy", flags={"untranslated": "The model cannot read its letters."})]
        return _as_passage(sentences(content, self.languages[0], unit.whole), unit.count)

    def _translate(self, passages: list[Passage], may_split: bool = True) -> list[Outcome]:
        """One outcome for each passage. A sentence that comes twice is translated once."""
        distinct = list(
            dict.fromkeys(each for passage in passages for each in passage if isinstance(each, Sentence))
        )
        if not distinct:
            return [_joined(passage, {}) for passage in passages]
        shown = [show(sentence.content, sentence.plural_count) for sentence in distinct]
        sizes = self.backend.count_tokens([each.text for each in shown])
        room = min(self.backend.max_tokens(self.options), LONGEST_SENTENCE)
        requests, long = {}, []
        for sentence, each, size in zip(distinct, shown, sizes, strict=True):
            if size > room and len(Flat(sentence.content).text) > 1:
                long.append(sentence)
            else:
                requests[sentence] = Request(each, sentence.context)
        outcomes = dict(zip(requests, self._retrier.translate(list(requests.values())), strict=True))

        for cut, part in ((at_doubtful_ends, "sentence"), (clauses, "clause")) if may_split else ():
            outcomes |= self._cured_by_splitting(outcomes, cut, part)
        pieces = self._translate(
            [_as_passage(halves(each.content), each.plural_count) for each in long], may_split
        )
        for sentence, outcome in zip(long, pieces, strict=True):
            outcomes[sentence] = outcome.flagged(
                split=f"It is over {room} tokens, and was translated in pieces."
            )
        return [_joined(passage, outcomes) for passage in passages]

    def _cured_by_splitting(
        self, outcomes: dict[Sentence, Outcome], cut: Callable[[Inline], list[Part]], part: str
    ) -> dict[Sentence, Outcome]:
        """Those of the failed sentences that come out better when each part is translated alone."""
        failed = {
            sentence: cut(sentence.content)
            for sentence, outcome in outcomes.items()
            if not _CURED_BY_SPLITTING.isdisjoint(outcome.flags)
        }
        failed = {each: parts for each, parts in failed.items() if sum(one.is_prose for one in parts) > 1}
        passages = [_as_passage(parts, sentence.plural_count) for sentence, parts in failed.items()]
        cured = {}
        for sentence, outcome in zip(failed, self._translate(passages, may_split=False), strict=True):
            whole = outcomes[sentence]
            if _harm(outcome) < _harm(whole):
                fault = next(note for flag, note in whole.flags.items() if flag in _CURED_BY_SPLITTING)
                cured[sentence] = outcome.flagged(
                    split=f"It was translated a {part} at a time, since the whole had a fault. {fault}"
                )
        return cured

    def _checked(self, outcome: Outcome, protected: Protected, source: Inline, printf: bool) -> Outcome:
        """Spell the tags out again, and make sure of the result as a program would read it."""
        if hidden := hidden_prose(protected.content):
            outcome = outcome.flagged(untranslated=f"“{hidden[0]}” is inside markup, and was not translated.")
        if outcome.origin == "copy":
            return replace(outcome, target=source)
        target = protected.spell(outcome.target)
        if outcome.origin == "model" and not keeps_syntax(source, target, printf):
            note = "Its placeholders could not be kept safe, so the source was kept."
            return Outcome(source, "copy", outcome.score, outcome.flags | {"untranslated": note})
        outcome = outcome if target == outcome.target else replace(outcome, target=target)
        return outcome if self._glossary is None else _with_terms_checked(outcome, protected, self._glossary)


def _with_terms_checked(outcome: Outcome, source: Protected, glossary: "Glossary") -> Outcome:
    from headwise.translating.glossary.checks import unmet_note

    if note := unmet_note(glossary.find(_words_of(source.content)), _words_of(outcome.target)):
        return outcome.flagged(term=f"{outcome.flags.get('term', '')} {note}".lstrip())
    return outcome


def _as_passage(parts: Iterable[Part], count: int | None) -> Passage:
    return [Sentence(content, count) if is_prose else Outcome(content, "copy") for content, is_prose in parts]


def _words_of(content: Inline) -> str:
    """Its prose, with a space for each tag that parts words."""
    parts = (part for part in content if isinstance(part, str) or part.role in ("word", "point"))
    return "".join(part if isinstance(part, str) else " " for part in parts)


def _harm(outcome: Outcome) -> int:
    return sum(guards.HARM.get(flag, 0) for flag in outcome.flags)


def _joined(passage: Passage, outcomes: dict[Sentence, Outcome]) -> Outcome:
    """A passage's outcome. Its second-best translation is made of each sentence's second best, and so on."""
    parts = [outcomes[each] if isinstance(each, Sentence) else each for each in passage]
    if len(parts) == 1:
        return parts[0]
    if sum(isinstance(each, Sentence) for each in passage) > 1:
        parts = [
            _located(each.content, part) if isinstance(each, Sentence) else part
            for each, part in zip(passage, parts, strict=True)
        ]
    options = []
    for rank in range(1 + max((len(part.alternatives) for part in parts), default=0)):
        chosen = [(part, *part.alternatives)[min(rank, len(part.alternatives))] for part in parts]
        options.append(_merged(chosen, _concatenated(chosen)))
    return replace(options[0], alternatives=tuple(options[1:]))


def _located(sentence: Inline, outcome: Outcome) -> Outcome:
    """The outcome with notes that say which of a paragraph's sentences they are about."""
    if not outcome.flags:
        return outcome
    opening = " ".join(_words_of(sentence).split()[:4])[:40]
    return replace(outcome, flags={flag: f"At “{opening}”: {note}" for flag, note in outcome.flags.items()})


def _merged(parts: list[Outcome], target: Inline) -> Outcome:
    """One outcome with the flags of all the parts, and up to three notes on each."""
    origin: Origin = min((part.origin for part in parts), key=get_args(Origin).index, default="copy")
    notes: dict[str, dict[str, None]] = {}
    for part in parts:
        for flag, note in part.flags.items():
            notes.setdefault(flag, {})[note] = None
    flags = {flag: " ".join(list(each)[:3]) for flag, each in notes.items()}
    return Outcome(target, origin, sum(part.score for part in parts), flags)


def _concatenated(parts: list[Outcome]) -> Inline:
    """Chinese and Japanese put no space between sentences, and other languages need one."""
    pieces: list[str | Tag] = []
    for before, part, after in zip([None, *parts], parts, [*parts[1:], None], strict=False):
        end = prose(before.target)[-1:] if before and before.origin != "copy" else ""
        if part.origin == "copy":
            is_needless = part.target == (" ",) and after and _UNSPACED_END.match(end)
            pieces += () if is_needless else part.target
        else:
            if _ENDS_CLAUSE.match(end) and not _UNSPACED_END.match(end):
                pieces.append(" ")
            pieces += part.target
    return inline(pieces)
