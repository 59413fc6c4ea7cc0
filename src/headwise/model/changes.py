"""Other settings for a trained model: any that its weights still fit, such as a longer rotary context."""

import inspect
import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from headwise.engine.roles import parameter_roles
from headwise.errors import HeadwiseError
from headwise.model.config import ModelConfig
from headwise.model.transformer import Transformer
from headwise.model.weights import LazyWeights, check_fit, wanted_shapes
from headwise.registry import for_layer, lookup, parse
from headwise.schema import check_types


def changed_config(config: ModelConfig, settings: Mapping[str, Any], name: str) -> ModelConfig:
    """`name` is the model's, for messages."""
    changed = reconfigured(config, settings)
    if changed.decoding != config.decoding:
        raise HeadwiseError(
            f"The decoding of {name} is {config.decoding}. Only a new model can have another."
        )
    check_fit(changed, wanted_shapes(config), f"The weights of {name} do not fit these settings")
    return changed


def reconfigured(config: ModelConfig, settings: Mapping[str, Any]) -> ModelConfig:
    """With these settings, whether or not the weights fit them."""
    changes = check_types(ModelConfig, {key.removeprefix("model."): value for key, value in settings.items()})
    if "positions" in changes:
        changes["positions"], context = _fitted_positions(config, changes["positions"])
        changes.setdefault("max_positions", context)
    return replace(config, **changes)


def with_new_head(
    config: ModelConfig, weights: Mapping[str, Tensor], seed: int, keep_labels: bool = False
) -> LazyWeights:
    """An encoder's weights for the heads in `config`. What it lacks starts at random, as its labels do."""
    with torch.device("meta"):
        weightless = Transformer(config, {})
    readers = {}
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        for name, unset, role in parameter_roles(weightless):
            if name not in weights or (name.startswith("label_head.output.") and not keep_labels):
                assert role.start is not None, f"{name} is not part of a head"
                role.start(fresh := torch.empty(unset.shape))
                readers[name] = fresh.clone
    kept = {name: partial(weights.__getitem__, name) for name in weightless.state_dict()}
    return LazyWeights({**kept, **readers})


def with_layers(config: ModelConfig, change: Callable[[tuple[str, int], str], str]) -> ModelConfig:
    """With each layer's choice of mixer rewritten by `change`, which is also told its `Site.place`."""
    stacks = {
        "encoder_mixer": ("bidirectional", config.encoder_layers),
        "decoder_mixer": ("causal", config.decoder_layers),
        "cross_mixer": ("cross", config.encoder_layers and config.decoder_layers),
    }
    changes: dict[str, Any] = {}
    for setting, (form, depth) in stacks.items():
        old = [for_layer(getattr(config, setting), layer) for layer in range(depth)]
        if (new := [change((form, layer), choice) for layer, choice in enumerate(old)]) != old:
            changes[setting] = ", ".join(new)
    return replace(config, **changes)


def choice_text(name: str, options: Mapping[str, Any]) -> str:
    """A part and its options as a config spells them, such as "yarn(factor=4)"."""
    listed = ", ".join(
        f"{key}={str(value) if isinstance(value, float) else json.dumps(value)}"
        for key, value in options.items()
    )
    return f"{name}({listed})" if listed else name


def _fitted_positions(config: ModelConfig, choice: str) -> tuple[str, int]:
    """The scheme with the options that only the model knows, and the context that it then has.

    With its own defaults, `yarn(factor=4)` would silently use a rotary base that is not the model's.
    """
    (scheme, given), old = lookup("position", choice), parse(config.positions)[1]
    defaults = inspect.getfullargspec(scheme).kwonlydefaults or {}
    known = {"trained_length": round(config.max_positions / old.get("factor", 1))}
    known |= {key: old[key] for key in ("base", "share", "trained_length") if key in old}
    options = {key: value for key, value in known.items() if key in defaults} | given
    text = choice_text(parse(choice)[0], options)
    factor = (defaults | given).get("factor")
    if factor is None or not 1 <= factor < 2**31:  # the scheme itself refuses a bad one
        return text, config.max_positions
    return text, max(1, round((known | given)["trained_length"] * factor))
