"""Train, run and compare Transformers.

The names here and in `headwise.attention` are the public interface. Everything else is private.
"""

import importlib
from typing import TYPE_CHECKING, Any

from headwise.errors import HeadwiseError

if TYPE_CHECKING:
    from headwise.data.trees import Tree
    from headwise.lab.checking import check_mechanism
    from headwise.lab.maps import AttentionMaps, attention_maps
    from headwise.model.config import ModelConfig
    from headwise.model.transformer import Transformer
    from headwise.tasks.encoder.classification.classifier import Classification, Classifier
    from headwise.tasks.encoder.encoder import Choice
    from headwise.tasks.encoder.masked.model import Filled, MaskedModel
    from headwise.tasks.lm.language_model import Completion, LanguageModel
    from headwise.tasks.lm.scoring import Likelihood, TextScores
    from headwise.tasks.loading import load
    from headwise.tasks.modules import load_transformer
    from headwise.tasks.parsing.parser import Parser
    from headwise.tasks.speech.segment import Segment
    from headwise.tasks.speech.transcriber import Transcriber
    from headwise.tasks.speech.transcript import Transcript
    from headwise.tasks.training import train
    from headwise.tasks.translating_files import FileResults, Flag, translate_files
    from headwise.translating.translator import Translation, Translator

__all__ = [
    "AttentionMaps",
    "Choice",
    "Classification",
    "Classifier",
    "Completion",
    "FileResults",
    "Filled",
    "Flag",
    "HeadwiseError",
    "LanguageModel",
    "Likelihood",
    "MaskedModel",
    "ModelConfig",
    "Parser",
    "Segment",
    "TextScores",
    "Transcriber",
    "Transcript",
    "Transformer",
    "Translation",
    "Translator",
    "Tree",
    "attention_maps",
    "check_mechanism",
    "load",
    "load_transformer",
    "train",
    "translate_files",
]

_HOMES = {
    "AttentionMaps": "lab.maps",
    "Choice": "tasks.encoder.encoder",
    "Classification": "tasks.encoder.classification.classifier",
    "Classifier": "tasks.encoder.classification.classifier",
    "Completion": "tasks.lm.language_model",
    "FileResults": "tasks.translating_files",
    "Filled": "tasks.encoder.masked.model",
    "Flag": "tasks.translating_files",
    "LanguageModel": "tasks.lm.language_model",
    "Likelihood": "tasks.lm.scoring",
    "MaskedModel": "tasks.encoder.masked.model",
    "ModelConfig": "model.config",
    "Parser": "tasks.parsing.parser",
    "Segment": "tasks.speech.segment",
    "TextScores": "tasks.lm.scoring",
    "Transcriber": "tasks.speech.transcriber",
    "Transcript": "tasks.speech.transcript",
    "Transformer": "model.transformer",
    "Translation": "translating.translator",
    "Translator": "translating.translator",
    "Tree": "data.trees",
    "attention_maps": "lab.maps",
    "check_mechanism": "lab.checking",
    "load": "tasks.loading",
    "load_transformer": "tasks.modules",
    "train": "tasks.training",
    "translate_files": "tasks.translating_files",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `headwise --help` need not wait for PyTorch."""
    if name not in _HOMES:
        raise AttributeError(f"module 'headwise' has no attribute {name!r}")
    return getattr(importlib.import_module(f"headwise.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
