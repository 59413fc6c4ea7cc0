"""From a config's names to the parts of a block."""

from torch import nn

from headwise.attention import Site, Stores
from headwise.attention.parts import Form
from headwise.engine.layers import LayerNorm
from headwise.engine.rms_norm import RMSNorm
from headwise.model.config import ModelConfig
from headwise.model.sandwich import Sandwich
from headwise.registry import for_layer, lookup

NO_FEED_FORWARD = "none"  # for a mixer that is a whole block by itself


def first_site(config: ModelConfig, form: Form, layers: int) -> Site:
    return Site(
        form,
        0,
        config.d_model,
        config.heads,
        *config.head_widths,
        bias=config.attention_bias,
        dropout=config.attention_dropout,
        kv_heads=config.kv_heads,
        scale=config.attention_scale,
        qk_norm=config.qk_norm,
        norm_eps=config.norm_eps,
        max_positions=config.max_positions if form == "causal" else config.encoder_positions,
        layers=layers,
        scheme=None if form == "cross" else config.positions,
    )


def build_feed_forward(config: ModelConfig, layer: int) -> nn.Module | None:
    if (choice := for_layer(config.feed_forward, layer)) == NO_FEED_FORWARD:
        return None
    kind, options = lookup("feed-forward", choice)
    return kind(config, **options)


def build_cache(config: ModelConfig) -> Stores | None:
    if config.cache is None:
        return None
    kind, options = lookup("cache", config.cache)
    return kind(**options)


def build_sublayer_norm(config: ModelConfig) -> nn.Module:
    norm = build_norm(config)
    return Sandwich(norm, build_norm(config)) if config.norm_placement == "sandwich" else norm


def build_norm(config: ModelConfig) -> LayerNorm | RMSNorm:
    shape = config.d_model, config.norm_eps
    return LayerNorm(*shape) if config.norm == "layer" else RMSNorm(*shape)
