"""From the name of a mechanism to the converted model's shape."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from headwise.attention.building import read_layer, settings_of
from headwise.attention.parts import rely_on
from headwise.attention.stores import Ring, Stores, leaves
from headwise.errors import HeadwiseError
from headwise.model.changes import reconfigured
from headwise.model.config import ModelConfig
from headwise.model.costs import weightless
from headwise.model.weights import wanted_shapes
from headwise.registry import for_layer
from headwise.tasks.shapes import require_trainable

_OF_EVERY_LAYER = "kv_heads", "positions", "qk_norm", "attention_bias", "attention_scale"
_CHANGEABLE = (*_OF_EVERY_LAYER, "decoder_mixer", "cache")


def without_dropout(config: ModelConfig) -> ModelConfig:
    """Noise would only keep a model from matching another."""
    return replace(config, dropout=0.0, embedding_dropout=None, attention_dropout=0.0)


def target_shape(original: ModelConfig, mechanism: str, settings: Mapping[str, Any]) -> ModelConfig:
    own = settings_of(mechanism)
    if clash := next((name for name in settings if own.get(name, settings[name]) != settings[name]), None):
        raise HeadwiseError(f"{mechanism!r} sets {clash} itself. Leave it out of --set, or change --to.")
    changes = own | dict(settings)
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
    if (shape.kv_heads or shape.heads) != (original.kv_heads or original.heads) and wanted_shapes(
        shape
    ) == wanted_shapes(replace(shape, kv_heads=original.kv_heads)):
        raise HeadwiseError(
            f"The layers {shape.decoder_mixer!r} have no heads of keys, so kv_heads would change nothing."
        )
    return shape


def require_windows_within(shape: ModelConfig, layers: Collection[int], context: int) -> None:
    """A window that no row outgrows would be neither trained nor scored, and would seem to cost nothing."""
    states = weightless(shape).decoder.new_state(Stores())
    for store in leaves(tuple(states[layer].own for layer in layers)):
        if isinstance(store, Ring) and store.size >= context:
            raise HeadwiseError(
                f"A window of {store.size:,} tokens is never tried in rows of {context:,}. "
                "Give a longer --context, or a smaller window."
            )


def changed_layers(original: ModelConfig, shape: ModelConfig) -> list[int]:
    def choices(config: ModelConfig, layer: int) -> list[Any]:
        parts = [(part.entry, part.options) for part in read_layer(for_layer(config.decoder_mixer, layer))]
        config = replace(config, kv_heads=config.kv_heads or config.heads)
        return [parts, *(getattr(config, name) for name in _OF_EVERY_LAYER)]

    layers = range(shape.decoder_layers)
    return [layer for layer in layers if choices(original, layer) != choices(shape, layer)]
