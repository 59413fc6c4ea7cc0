"""What a task supplies to a training run. The run's order, folder, resuming and card are the same for all."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from torch import Tensor

from headwise.data.report import Report
from headwise.data.vocabularies import Vocabulary
from headwise.decoding.beam import SearchConfig
from headwise.engine.hardware import Runtime
from headwise.errors import HeadwiseError
from headwise.model.config import ModelConfig
from headwise.pretrained.stored import StoredModel
from headwise.schema import field_names
from headwise.tasks.settings import Settings
from headwise.training.config import TrainingConfig
from headwise.training.loop import Validator
from headwise.training.updates import Objective

Record = Mapping[str, Any]  # the content of training.json
Say = Callable[[str], None]

_ENCODER_SETTINGS = (
    *("word_head", "labels", "pooling", "pooler", "mask_share"),
    *("image_size", "patch_size", "channels"),
)
_PAIR_SETTINGS = "teacher_mbr", "roughening", "drop_misaligned", "r_drop"
_SOUND_SETTINGS = "mel_bands", "sound_positions"
_DECODER_SETTINGS = (
    *("decoder_layers", "decoder_mixer", "cross_mixer", "cache", "source_vocab_size", "share_embeddings"),
    *("decoding", "block_tokens", "vocabulary", *field_names(SearchConfig)),
)


@dataclass(frozen=True, kw_only=True)
class Request:
    """A `train` command."""

    data: list[str]
    valid: list[str]
    general: list[str]  # test sets from outside the domain
    out: Path
    encoding: str
    source_lang: str | None
    target_lang: str | None
    settings: Settings
    base: StoredModel | None  # the model to go on from
    teacher: StoredModel | None  # the model that supplies the targets
    runtime: Runtime
    ranks: int
    both_directions: bool = False
    monolingual: Sequence[str] = ()  # text in the target language, to back-translate
    earlier: Record | None = None  # the finished run that this one goes on from, whose model is `base`
    whole_budget: Mapping[str, Any] = field(default_factory=dict)  # with `earlier`: as the command gave it

    @property
    def tuned(self) -> StoredModel | None:
        """The base, unless it is only an earlier stage of a new model, which goes on as a new model would."""
        return self.base if self.earlier is None or "from" in self.earlier["request"] else None


class Staged(NamedTuple):
    files: list[str]
    report: Report
    identity: dict[str, Any]  # what else about the data must be the same for a command to resume a run


class Heading(NamedTuple):
    """The task's words on a model card."""

    metadata: dict[str, Any]
    title: str
    usage: str


class Task(ABC):
    """One run of one task. Only the leader is asked to stage, begin, encode, validate or conclude."""

    foreign_settings: ClassVar[tuple[str, ...]]  # those that mean nothing to this task
    has_decoder: ClassVar[bool] = True
    translates: ClassVar[bool] = False
    also_starts_from: ClassVar[tuple[str, ...]] = ()  # other tasks, whose models --from may name
    unit: ClassVar[str] = "token"  # what it predicts
    settings_note: ClassVar[str] = "Saved as a file, these can be given to `headwise train --config`."

    def __init__(self, request: Request) -> None:
        """Refuse what can be refused before the data is read."""
        self.request = request

    @classmethod
    def unused_settings(cls) -> tuple[str, ...]:
        of_other_shapes = _ENCODER_SETTINGS if cls.has_decoder else _DECODER_SETTINGS
        return (
            *cls.foreign_settings,
            *of_other_shapes,
            *_SOUND_SETTINGS,
            *(() if cls.translates else _PAIR_SETTINGS),
        )

    @abstractmethod
    def stage(self, scratch: Path, say: Say) -> Staged:
        """Read, clean and split the data."""

    @abstractmethod
    def begin(self, say: Say) -> tuple[StoredModel, TrainingConfig]:
        """Plan a new run, and learn its vocabulary. The model's weights are not read."""

    @abstractmethod
    def encode(
        self, model: StoredModel, config: TrainingConfig, folder: Path, say: Say
    ) -> tuple[StoredModel, dict[str, int]]:
        """Write the ids into a new folder. Gives the model with what they tell of it, and their counts.

        Among those is "target": the tokens that one epoch predicts.
        """

    def starting_weights(
        self, base: StoredModel, model: StoredModel, seed: int
    ) -> tuple[Mapping[str, Tensor], bool]:
        """What `model` takes from --from, and whether that already does the task or has a new head."""
        return base.weights, True

    def trains(self, name: str) -> bool:
        """Whether the parameter of this name learns."""
        return True

    def new_rows(self, base: StoredModel, model: StoredModel) -> Mapping[str, Collection[int]]:
        """By tensor, the rows of tokens that `model` has and `base` lacks. LoRA does not freeze these."""
        return {}

    @abstractmethod
    def objective(self, model: StoredModel, config: TrainingConfig, folder: Path) -> Objective:
        """From a folder that `encode` wrote. Damage to it is a HeadwiseError."""

    @abstractmethod
    def validator(
        self, model: StoredModel, config: TrainingConfig, folder: Path, runtime: Runtime
    ) -> Validator: ...

    def conclude(self, say: Say) -> dict[str, Any]:
        """Have the last word on the model in `--out`. Gives additions to the run's result."""
        return {}

    @staticmethod
    def conclusions(record: Record) -> dict[str, str]:
        """Those additions, in words."""
        return {}

    def tokens_per_target(self, record: Record) -> float:
        """How many tokens pass through a stack for each `unit` that is predicted."""
        return 1.0

    @abstractmethod
    def token_flops(self, shape: ModelConfig, record: Record) -> float:
        """The arithmetic of training, for each `unit` that is predicted."""

    @staticmethod
    @abstractmethod
    def heading(model: StoredModel) -> Heading: ...

    @staticmethod
    @abstractmethod
    def data_rows(record: Record) -> dict[str, str]:
        """What was trained on, in words."""

    @staticmethod
    @abstractmethod
    def scores(record: Record) -> str:
        """A finished run's validation, in words."""


def fingerprint(model: StoredModel) -> int:
    """What a model is known by, wherever it is kept."""
    crc = 0
    for weights in (member.weights for member in (model, *model.partners)):
        for name in sorted(weights):
            crc = zlib.crc32(weights[name].float().contiguous().numpy().data, crc)
    return crc


def refuse_languages(request: Request) -> None:
    if request.source_lang or request.target_lang:
        raise HeadwiseError("--source-lang and --target-lang are for translation. Leave them out.")


def note_size(vocabulary: Vocabulary, wanted: int, say: Say) -> None:
    if len(vocabulary) != wanted:
        say(f"A vocabulary of {wanted:,} does not suit this text, so it has {len(vocabulary):,} pieces.")
