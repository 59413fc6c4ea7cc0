"""Whether the layers that a user asks for can be trained."""

from collections.abc import Callable
from typing import Any

from headwise.attention import Mixer
from headwise.attention.parts import rely_on
from headwise.attention.softmax.multi_head import MultiHeadAttention
from headwise.errors import HeadwiseError
from headwise.model.building import build_cache
from headwise.model.config import ModelConfig
from headwise.model.costs import weightless
from headwise.model.transformer import Transformer
from headwise.registry import layers

_DEPTHS = {
    "encoder_mixer": "encoder_layers",
    "decoder_mixer": "decoder_layers",
    "cross_mixer": "decoder_layers",
}
_TEXT_SIZES = [4**power for power in range(8, 21)]  # in bytes; they reach every rung of a ladder


def deep_enough(shape: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """A chosen shape, with the layers for one whole round of each pattern that was given."""
    shape = dict(shape)
    for pattern, depth in _DEPTHS.items():
        if pattern in given and depth in shape:
            shape[depth] = max(shape[depth], len(layers(given[pattern])))
    return shape


def require_trainable(shape: ModelConfig) -> None:
    for pattern, depth in _DEPTHS.items():
        if 0 < getattr(shape, depth) < (count := len(layers(getattr(shape, pattern)))):
            raise HeadwiseError(
                f"{pattern} names {count} layers, but {depth} is {getattr(shape, depth)}, so some would be "
                f"left out. Set {depth}={count}, or shorten the pattern."
            )
    build_cache(shape)
    model = weightless(shape)  # which refuses a part that cannot be built
    if shape.decoding == "diffusion":
        _require_whole_past(model)
    elif shape.decoder_layers and not shape.is_parallel:
        rely_on(model.decoder, "causality", "be trained to predict the next token")


def _require_whole_past(model: Transformer) -> None:
    """Other mixers' bidirectional forms take a whole text in one call, and would forget earlier blocks."""
    mixers = (module for module in model.modules() if isinstance(module, Mixer))
    if not all(type(mixer) is MultiHeadAttention and mixer.site.pattern is None for mixer in mixers):
        raise HeadwiseError("Diffusion needs multi-head attention with no pattern. Leave out decoder_mixer.")


def require_trainable_at_some_size(plan: Callable[[int], ModelConfig]) -> None:
    """Before the data is read. Its size will choose the widths, so refuse only what no size could mend."""
    refusals = []
    for text_bytes in _TEXT_SIZES:
        try:
            return require_trainable(plan(text_bytes))
        except HeadwiseError as refusal:
            refusals.append(refusal)
    raise refusals[0]
