"""From the name of a mechanism to the converted model's shape."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from headwise.attention.building import read_layer, settings_of
from headwise.attention.parts import rely_on
from headwise.errors import HeadwiseError
from headwise.model.changes import reconfigured
from headwise.model.config import ModelConfig
from headwise.model.costs import weightless
from headwise.registry import for_layer
from headwise.tasks.shapes import require_trainable

_OF_EVERY_LAYER = "kv_heads", "positions", "qk_norm", "attention_bias", "attention_scale"
_CHANGEABLE = (*_OF_EVERY_LAYER, "decoder_mixer", "cache")


def without_dropout(config: ModelConfig) -> ModelConfig:
    """Noise would only keep a model from matching another."""
    return replace(config, dropout=0.0, embedding_dropout=None, attention_dropout=0.0)


def target_shape(original: ModelConfig, mechanism: str, settings: Mapping[str, Any]) -> ModelConfig:
    changes = settings_of(mechanism) | dict(settings)
    for name, value in changes.items():
        if name not in _CHANGEABLE and value != getattr(original, name):
            raise HeadwiseError(
                f"A conversion cannot change {name}. It can change only {', '.join(_CHANGEABLE)}."
            )
    shape = without_dropout(reconfigured(original, changes))
    require_trainable(shape)
    rely_on(weightless(shape).decoder, "chunks", "generate")
    if not changed_layers(original, shape):
        raise HeadwiseError(
            f"{mechanism!r} would leave every layer of this model as it is. "
            "Choose another from `headwise attention list`."
        )
    return shape


def changed_layers(original: ModelConfig, shape: ModelConfig) -> list[int]:
    def choices(config: ModelConfig, layer: int) -> list[Any]:
        parts = [(part.entry, part.options) for part in read_layer(for_layer(config.decoder_mixer, layer))]
        config = replace(config, kv_heads=config.kv_heads or config.heads)
        return [parts, *(getattr(config, name) for name in _OF_EVERY_LAYER)]

    layers = range(shape.decoder_layers)
    return [layer for layer in layers if choices(original, layer) != choices(shape, layer)]
