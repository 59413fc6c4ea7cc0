"""All that the pipeline knows of a model: sentences in, candidates out."""

import re
import sys
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, NamedTuple, Protocol

from headwise.documents.placing import Alignment
from headwise.errors import HeadwiseError

if TYPE_CHECKING:
    from headwise.translating.glossary.terms import Term


class Options(NamedTuple):
    """How to translate a batch. A backend may ignore any that it has no use for."""

    source_lang: str | None = None  # as `Backend.direction` gave them
    target_lang: str | None = None
    beam: int = 1
    n_best: int = 1  # the most candidates that are wanted for a sentence
    raw: bool = False  # the model is to run exactly as it was published
    is_retry: bool = False  # the first answer had a fault, so another is wanted
    formality: str | None = None  # these two are only for a backend that `follows_instructions`
    instructions: str | None = None


class Context(NamedTuple):
    """What may help with a sentence, and is not to be translated."""

    before: tuple[str, ...] = ()  # its neighbours
    after: tuple[str, ...] = ()
    key: str = ""  # these two are its unit's
    note: str = ""
    near_matches: tuple[tuple[str, str], ...] = ()  # from the memory, each a source and its translation
    terms: tuple[tuple[str, str], ...] = ()  # from the glossary

    def with_terms(self, terms: "Sequence[Term]") -> "Context":
        return self._replace(terms=tuple(dict.fromkeys((term.source, term.target) for term in terms)))


class BackendFailure(HeadwiseError):
    """A service that a backend relies on has failed."""


class Candidate(NamedTuple):
    text: str  # with U+FFFD wherever the model needed a letter that it cannot write
    score: float = 0.0  # higher is better
    ended: bool = True  # False if it was cut off at a length limit
    log_prob: float | None = None  # the mean over its tokens, if the model tells
    flags: Mapping[str, str] = MappingProxyType({})  # faults that the backend itself has seen, with notes

    @property
    def line(self) -> str:
        """Its text on one line, since a sentence must not add lines to a file."""
        text = self.text.strip()
        return text if text.isprintable() else re.sub(r"\s*[\n\r]\s*", " ", text)


class Backend(Protocol):
    """Subclass this and write `translate`. Threads may call it at the same time.

    Everything else is an ability that a model may lack. Its default goes by the text alone, so that every
    guard holds for every backend.
    """

    # Any of a route's source languages goes into any of its targets. With no routes, nothing is stated.
    routes: Sequence[tuple[Sequence[str], Sequence[str]]] = ()
    notices: Sequence[str] = ()  # a sentence for each thing that was asked for and is not done
    default_beam: int = 1
    doubt_limit: float | None = None  # past which it is `unsure`, if it has measured one
    context_sentences: int = 0  # how many earlier ones a `Context` has. With none, it is left empty.
    follows_instructions: bool = False  # it has no routes, and is told its languages and style in words

    def __init__(self) -> None:
        """One that is named as NAME:ARGUMENT takes that text here."""

    @abstractmethod
    def translate(self, texts: Sequence[str], options: Options) -> list[list[Candidate]]:
        """The candidates for each sentence, best first."""

    def translate_in_context(
        self, texts: Sequence[str], contexts: Sequence[Context], options: Options
    ) -> list[list[Candidate]]:
        """As `translate`, with what is known about each sentence."""
        return self.translate(texts, options)

    def translate_with_terms(
        self, texts: list[str], terms: "list[list[Term]]", drafts: list[str], options: Options
    ) -> list[list[Candidate]]:
        """Candidates that use each sentence's glossary terms, some of which its draft lacks."""
        return self.translate(texts, options)

    def align(self, sources: list[str], targets: list[str], options: Options) -> list[Alignment]:
        """Which words of each translation came from which words of its source."""
        return list(map(Alignment.by_position, sources, targets))

    def direction(self, source_lang: str | None, target_lang: str | None) -> tuple[str | None, str | None]:
        """The model's own names for a pair of languages. One that it lacks raises a `HeadwiseError`."""
        return source_lang, target_lang

    def lacks(self, character: str) -> bool:
        """Whether the model cannot read or write this character."""
        return False

    def count_tokens(self, texts: Sequence[str]) -> list[int]:
        return [len(text.split()) for text in texts]

    def max_tokens(self, options: Options) -> int:
        """The longest sentence that it may be given."""
        return sys.maxsize
