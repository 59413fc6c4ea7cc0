"""A model as it was found: all that is needed to run it or train it further, and no behaviour."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from headwise.data.vocabularies import Vocabulary
from headwise.model.config import ModelConfig
from headwise.model.screen import Screen
from headwise.pretrained.directions import Languages, Marks
from headwise.pretrained.lexicon import LexicalShortlist


@dataclass(frozen=True, kw_only=True)
class SpecialTokens:
    start: tuple[int, ...]  # what the decoder is always fed first; a language model may have none
    eos: int  # ends a source and an output, or a document
    pad: int
    source_start: tuple[int, ...] = ()
    mask: int | None = None  # stands for a word that the model is to fill in
    banned: tuple[int, ...] = ()  # never generated
    other_ends: tuple[int, ...] = ()  # which also finish a language model's text

    @property
    def ends(self) -> tuple[int, ...]:
        return self.eos, *self.other_ends

    def around_source(self, marks: Marks) -> tuple[list[int], list[int]]:
        """What goes before a source's text, and what goes after it."""
        return [*self.source_start, *marks.before], [self.eos, *marks.after]


NO_TOKENS = SpecialTokens(start=(), eos=0, pad=0)  # those of a model that reads pictures


@dataclass(frozen=True, kw_only=True)
class ChatTemplate:
    text: str  # Jinja, written by whoever published the model
    tokens: dict[str, str] = field(default_factory=dict)  # variables that it may use, such as bos_token


@dataclass(frozen=True, kw_only=True)
class SpeechDetails:
    """The `details` of a model that transcribes."""

    languages: dict[str, int]  # each one's token; none if it knows only English
    transcribe: int  # the token that follows the language's
    no_speech: int  # what it expects in place of a language when nobody speaks
    first_timestamp: int  # each later token is one position of the encoder later
    alignment_heads: list[tuple[int, int]]  # the layers and heads of cross-attention that follow the speech


@dataclass(frozen=True, kw_only=True)
class Origin:
    """The published model that this one is, or began as."""

    name: str
    family: str
    revision: str | None = None  # the hub's commit


@dataclass(frozen=True, kw_only=True)
class StoredModel:
    name: str  # as the user gave it
    task: str  # one of `tasks.kinds`; a published encoder-decoder's is "translation"
    config: ModelConfig
    weights: Mapping[str, Tensor]  # each is read when it is looked up
    vocabulary: Vocabulary
    tokens: SpecialTokens
    languages: Languages = field(default_factory=Languages)
    search: Mapping[str, Any] = field(default_factory=dict)  # fields of a SearchConfig
    max_source_tokens: int = 0  # special tokens included; 0 with no encoder
    doubt_limit: float | None = None  # past which a translation is `unsure`; set on validation data
    screens: Mapping[str, Screen] = field(default_factory=dict)  # our shortlists, by target language
    lexicon: LexicalShortlist | None = None  # the shortlist that came with a model of Marian's
    sampling: Mapping[str, Any] = field(default_factory=dict)  # fields of a SamplingConfig
    chat: ChatTemplate | None = None
    details: Mapping[str, Any] = field(default_factory=dict)  # any other task's own JSON, which it checks
    origin: Origin | None = None
    partners: tuple["StoredModel", ...] = ()  # the other members, if it was opened as an ensemble
    notices: tuple[str, ...] = ()  # a sentence for each published setting that is not honoured
