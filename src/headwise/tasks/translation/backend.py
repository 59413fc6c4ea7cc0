"""Our encoder-decoders as a backend for the translating pipeline."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from headwise.data.vocabulary import LearnedVocabulary
from headwise.decoding.beam import SearchConfig
from headwise.decoding.runner import Runner
from headwise.documents.placing import Alignment
from headwise.engine.hardware import Runtime
from headwise.errors import HeadwiseError
from headwise.model.folder import CONFIG
from headwise.pretrained.stored import StoredModel
from headwise.schema import build, require_positive
from headwise.tasks.table import wrong_task
from headwise.tasks.translation.alignment import align
from headwise.tasks.translation.casing import in_usual_case, label_as_word, raised
from headwise.tasks.translation.generator import SequenceGenerator
from headwise.tasks.translation.shortlists import shortlists_for
from headwise.translating.backend import Backend, Candidate, Options
from headwise.translating.translator import Translator

if TYPE_CHECKING:
    from headwise.translating.glossary.terms import Term

NO_GUESSES = "This model's state cannot take guesses back, so its greedy search goes one token at a time."
NO_SHORTLIST = "This model has no shortlist, so every token is scored. `headwise shortlist` makes one."
SHORTLIST_UNUSED = "Only the int8 engine applies a shortlist, so every token is scored."


def open_translator(stored: StoredModel, runtime: Runtime) -> Translator:
    return Translator(EncoderDecoder(stored, runtime))


class EncoderDecoder(Backend):
    def __init__(self, stored: StoredModel, runtime: Runtime) -> None:
        if stored.task != "translation":
            raise wrong_task(stored.name, stored.task, "a translator")
        try:
            require_positive(stored, "max_source_tokens", "doubt_limit")
            self.search = build(SearchConfig, stored.search)
        except HeadwiseError as error:
            raise HeadwiseError(
                f"The {CONFIG} of {stored.name} does not describe a translator: {error}"
            ) from error
        self.shortlists = shortlists_for(stored, self.search.shortlist)
        self.runner = Runner(stored.config, stored.weights, runtime)
        if partners := [Runner(each.config, each.weights, runtime) for each in stored.partners]:
            self.runner = self.runner.with_partners(partners)
        self.stored = replace(
            stored, weights={}, partners=()
        )  # the runner has them, perhaps in a smaller form
        self.routes = [(tuple(route.sources), tuple(route.targets)) for route in stored.languages.routes]
        self.notices = tuple(filter(None, [*stored.notices, self.runner.runtime.notice]))
        if self.search.jacobi and not self.runner.backend.rewinds:
            self.notices += (NO_GUESSES,)
        if self.search.shortlist and not self.shortlists:
            self.notices += (NO_SHORTLIST,)
        elif self.search.shortlist and self.runner.backend.name != "int8":
            self.notices += (SHORTLIST_UNUSED,)
        self.default_beam, self.doubt_limit = self.search.beam, stored.doubt_limit
        self._is_own = isinstance(stored.vocabulary, LearnedVocabulary)
        self._last_generator: tuple[object, SequenceGenerator] | None = None

    def translate(self, texts: Sequence[str], options: Options) -> list[list[Candidate]]:
        generator = self.generator(options)
        vocabulary, (source_lang, target_lang, *_) = self.stored.vocabulary, generator.direction
        read = words = list(texts) if options.raw else self._as_read(texts)
        if self._is_own and not options.raw:
            words = [label_as_word(text, vocabulary, source_lang) for text in read]
        found = generator.search([row[: generator.room] for row in vocabulary.encode(words)], options.n_best)
        return [
            candidates if text == word else _as_labels(candidates, target_lang)
            for text, word, candidates in zip(read, words, found, strict=True)
        ]

    def translate_with_terms(
        self, texts: list[str], terms: "list[list[Term]]", drafts: list[str], options: Options
    ) -> list[list[Candidate]]:
        from headwise.tasks.translation.terms import search_with_terms  # its word tables are slow to import

        return search_with_terms(self.generator(options), self._as_read(texts), terms, options.n_best, drafts)

    def align(self, sources: list[str], targets: list[str], options: Options) -> list[Alignment]:
        return align(self.generator(options), self._as_read(sources), targets)

    def direction(self, source_lang: str | None, target_lang: str | None) -> tuple[str | None, str | None]:
        return self.stored.languages.choose(source_lang, target_lang, self.stored.name)[:2]

    def lacks(self, character: str) -> bool:
        return self.stored.vocabulary.lacks(character)

    def count_tokens(self, texts: Sequence[str]) -> list[int]:
        return list(map(len, self.stored.vocabulary.encode(self._as_read(texts))))

    def _as_read(self, texts: Sequence[str]) -> list[str]:
        """Every letter keeps its place. A published model has seen enough titles to need no help."""
        return (
            [in_usual_case(text, self.stored.vocabulary) for text in texts] if self._is_own else list(texts)
        )

    def max_tokens(self, options: Options) -> int:
        return self.generator(options).room

    def generator(self, options: Options) -> SequenceGenerator:
        """The last one is kept, since making it shows in a small model's time for a lone sentence."""
        key, last = (options, self.search, self.runner), self._last_generator
        if last is None or last[0] != key:
            self._last_generator = last = key, self._new_generator(options)
        return last[1]

    def _new_generator(self, options: Options) -> SequenceGenerator:
        stored = self.stored
        direction = stored.languages.choose(options.source_lang, options.target_lang, stored.name)
        if self.search.jacobi and options.beam > 1 and not options.is_retry:
            raise HeadwiseError("Jacobi decoding is greedy search, so it takes no wider beam and no n-best.")
        search = replace(self.search, beam=options.beam)
        return SequenceGenerator(
            self.runner,
            stored.vocabulary,
            stored.tokens,
            direction,
            search,
            stored.max_source_tokens,
            marks_gaps=not options.raw,
            # The fault that is being cured may be the shortlist's.
            shortlist=None if options.is_retry else self.shortlists.get(direction.target_lang or ""),
        )


def _as_labels(candidates: list[Candidate], language: str | None) -> list[Candidate]:
    """Each gets its capital back, after which some are the same. A word such as iPhone keeps its own."""
    distinct: dict[str, Candidate] = {}
    for each in candidates:
        text = raised(each.text, language) if each.text.partition(" ")[0].islower() else each.text
        distinct.setdefault(text, each._replace(text=text))
    return list(distinct.values())
