"""Asking the model for a sentence, and asking again in other ways while the answer has faults."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from headwise.documents.inline import Inline
from headwise.documents.stand_ins import Answer, Shown, show
from headwise.documents.units import Outcome
from headwise.languages import LanguagePair
from headwise.translating.backend import Backend, Candidate, Context, Options
from headwise.translating.guards import text as guards
from headwise.translating.guards.checks import check
from headwise.translating.guards.omission import Draft, is_restored, is_suspect, omission, parts
from headwise.translating.guards.unsure import doubts, unsure

if TYPE_CHECKING:
    from headwise.translating.glossary.terms import Glossary, Term

RETRY_BEAM = 4


class Request(NamedTuple):
    shown: Shown
    context: Context = Context()
    drafts: tuple[Draft, ...] = ()  # of its parts, once an answer is suspected of leaving one out


class Attempt(NamedTuple):
    """A candidate, with the faults that were found in it."""

    request: Request
    candidate: Candidate
    answer: Answer
    flags: dict[str, str]
    unmet_terms: int
    forcing_fault: str | None = None  # a sign that forcing its terms did harm

    @property
    def shown(self) -> Shown:
        return self.request.shown

    @property
    def harm(self) -> int:
        return sum(guards.HARM[flag] for flag in self.flags) + 3 * self.unmet_terms


@dataclass(frozen=True)
class Retrier:
    """Gives each sentence the answer with the least harmful faults, of all that it was asked for."""

    backend: Backend
    options: Options
    glossary: "Glossary | None"
    languages: LanguagePair

    def translate(self, requests: Sequence[Request]) -> list[Outcome]:
        tries = self._with_drafts(self._ask(requests, self.options))
        # Only the first answer says how sure the model is: a retry is chosen, or forced, on other grounds.
        texts, firsts = [each.shown.text for each in requests], [attempts[0].candidate for attempts in tries]
        notes = [unsure(doubt, self.backend.doubt_limit) for doubt in doubts(self.backend, texts, firsts)]

        def again(
            wanted: Callable[[Attempt], object], ask: Callable[[list[Attempt]], list[list[Attempt]]]
        ) -> None:
            if chosen := [attempts for attempts in tries if wanted(attempts[0])]:
                for attempts, more in zip(chosen, ask([attempts[0] for attempts in chosen]), strict=True):
                    known = {attempt.answer.text for attempt in attempts}
                    attempts += [_after(attempts[0], each) for each in more if each.answer.text not in known]
                    attempts.sort(key=lambda attempt: attempt.harm)  # the earlier wins a tie

        again(_is_worth_retrying, self._whole_beam)
        again(lambda best: "placement" in best.flags and best.shown.stand_ins, self._other_stand_ins)
        again(lambda best: best.unmet_terms, self._with_terms)
        outcomes = self._written([attempts[: self.options.n_best] for attempts in tries])
        return [
            each.flagged(unsure=note) if note else each for each, note in zip(outcomes, notes, strict=True)
        ]

    def _ask(self, requests: Sequence[Request], options: Options) -> list[list[Attempt]]:
        if not requests:
            return []
        texts, contexts = [each.shown.text for each in requests], [each.context for each in requests]
        if self.backend.context_sentences:
            contexts = [
                each.with_terms(self._terms(text)) for each, text in zip(contexts, texts, strict=True)
            ]
        found = self.backend.translate_in_context(texts, contexts, options)
        return [self._checked(*each) for each in zip(requests, found, strict=True)]

    def _with_drafts(self, tries: list[list[Attempt]]) -> list[list[Attempt]]:
        """Check again each sentence that seems to lack something, against quick drafts of its parts."""
        suspects = {
            index: parts(best.shown.text)
            for index, (best, *_) in enumerate(tries)
            if "empty" not in best.flags and is_suspect(best.shown.text, best.answer.text, self.languages)
        }
        texts = list(dict.fromkeys(text for own in suspects.values() for text in own))
        found = self.backend.translate(texts, self.options._replace(beam=1, n_best=1)) if texts else []
        lines = {text: each[0].line if each else "" for text, each in zip(texts, found, strict=True)}
        for index, own in suspects.items():
            request = tries[index][0].request
            request = request._replace(
                drafts=tuple(Draft(request.shown.as_written(text), lines[text]) for text in own)
            )
            tries[index] = [self._with_omission(each._replace(request=request)) for each in tries[index]]
        return tries

    def _whole_beam(self, bests: list[Attempt]) -> list[list[Attempt]]:
        return self._ask([best.request for best in bests], self._widened())

    def _other_stand_ins(self, bests: list[Attempt]) -> list[list[Attempt]]:
        others = [
            show(best.shown.source, as_numbers=not best.shown.stand_ins[0][1].isdigit()) for best in bests
        ]
        sizes = self.backend.count_tokens([other.text for other in others])
        room = self.backend.max_tokens(self.options)
        requests = [
            best.request._replace(shown=other) if size <= room else best.request
            for best, other, size in zip(bests, others, sizes, strict=True)
        ]
        return self._ask(requests, self._widened())

    def _with_terms(self, bests: list[Attempt]) -> list[list[Attempt]]:
        from headwise.translating.glossary.checks import forcing_fault

        texts, drafts = [best.shown.text for best in bests], [best.answer.text for best in bests]
        terms = list(map(self._terms, texts))
        found = self.backend.translate_with_terms(texts, terms, drafts, self._widened())
        return [
            [
                attempt._replace(forcing_fault=forcing_fault(own, best.answer.text, attempt.answer.text))
                for attempt in self._checked(best.request, candidates)
            ]
            for best, own, candidates in zip(bests, terms, found, strict=True)
        ]

    def _terms(self, text: str) -> "list[Term]":
        """Those that may be forced."""
        return [term for term in self.glossary.find(text) if term.fits] if self.glossary else []

    def _widened(self) -> Options:
        beam = max(self.options.beam, RETRY_BEAM)
        return self.options._replace(beam=beam, n_best=beam, is_retry=True)

    def _checked(self, request: Request, candidates: list[Candidate]) -> list[Attempt]:
        shown = request.shown
        attempts, terms = [], self._terms(shown.text)
        for candidate in candidates or [Candidate("")]:
            answer, flags = check(shown, candidate.line, self.languages, self.backend)
            flags |= candidate.flags
            if not candidate.ended:
                flags["cut-off"] = "The model had not finished at the length limit."
            attempts.append(Attempt(request, candidate, answer, flags, _count_unmet(terms, answer)))
        return list(map(self._with_omission, attempts))

    def _with_omission(self, attempt: Attempt) -> Attempt:
        if not attempt.candidate.ended or "empty" in attempt.flags:
            return attempt
        note = omission(attempt.shown.text, attempt.answer.text, self.languages, attempt.request.drafts)
        return attempt._replace(flags=attempt.flags | {"omission": note}) if note else attempt

    def _written(self, tries: list[list[Attempt]]) -> list[Outcome]:
        tagged = [each for attempts in tries for each in attempts if each.shown.needs_alignment(each.answer)]
        alignments = {}
        if tagged:
            sources, targets = [each.shown.text for each in tagged], [each.answer.text for each in tagged]
            found = self.backend.align(sources, targets, self.options)
            alignments = dict(zip(map(id, tagged), found, strict=True))

        def outcome(attempt: Attempt, others: Sequence[Attempt] = ()) -> Outcome:
            shown, answer = attempt.shown, attempt.answer
            target: Inline = (
                shown.source if "empty" in attempt.flags else shown.write(answer, alignments.get(id(attempt)))
            )
            notes = {"placement": shown.lost_pair(target), "term": attempt.forcing_fault}
            flags = {flag: note for flag, note in notes.items() if note} | attempt.flags
            return Outcome(target, "model", attempt.candidate.score, flags, tuple(map(outcome, others)))

        return [outcome(best, others) for best, *others in tries]


def _after(best: Attempt, retry: Attempt) -> Attempt:
    """A retry keeps the flag of an omission that it does not put right."""
    if "omission" in best.flags and not is_restored(best.request.drafts, best.answer.text, retry.answer.text):
        return retry._replace(flags={"omission": best.flags["omission"]} | retry.flags)
    return retry


def _count_unmet(terms: "list[Term]", answer: Answer) -> int:
    if not terms:
        return 0
    from headwise.translating.glossary.terms import unmet

    return len(unmet(terms, answer.text))


def _is_worth_retrying(best: Attempt) -> bool:
    if best.flags.keys() == {"untranslated"}:
        return not guards.may_be_a_name(best.shown.text)
    return any(guards.HARM[flag] for flag in best.flags)
