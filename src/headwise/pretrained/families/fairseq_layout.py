"""The settings and tensor names that BART, mBART, Marian, M2M100 and Whisper share in transformers."""

from typing import Any, NamedTuple

from headwise.model.config import ModelConfig
from headwise.pretrained.published import PublishedFolder
from headwise.pretrained.settings import ACTIVATIONS
from headwise.pretrained.weight_map import Link, Tying, WeightMap, link_modules, link_tables

NORM_EPS = 1e-5  # they have no setting for it
OUTPUT_BIAS = "final_logits_bias"
# Dropouts that we lack, and old settings that transformers no longer reads. If one of those did change the
# model, it has left a tensor over, and that is refused.
_UNUSED = """
    activation_dropout encoder_layerdrop decoder_layerdrop num_hidden_layers add_bias_logits
    add_final_layer_norm normalize_embedding static_position_embeddings extra_pos_embeddings
"""


class Layout(NamedTuple):
    config: ModelConfig
    links: WeightMap
    spare: list[str]


def read_layout(
    folder: PublishedFolder, *, activation: str, scaled: bool, tying: Tying, **fields: Any
) -> Layout:
    """`activation` and `scaled` are the family's defaults, and `fields` are the rest of its ModelConfig."""
    settings, tensors = folder.settings, folder.tensors
    prefix = "model." if any(name.startswith("model.") for name in tensors.shapes) else ""
    tables = link_tables(tensors, prefix, tying, fields.get("share_embeddings", True))
    fields.setdefault("output_bias", OUTPUT_BIAS in tensors.places and bool(tensors.read(OUTPUT_BIAS).any()))
    fields.setdefault("max_positions", settings.get("max_position_embeddings", 1024))
    heads, d_ff = settings.get("encoder_attention_heads", 16), settings.get("encoder_ffn_dim", 4096)
    settings.require(decoder_attention_heads=heads, decoder_ffn_dim=d_ff, do_blenderbot_90_layernorm=False)
    settings.require(normalize_before=fields["norm_placement"] == "pre")
    settings.ignore(*_UNUSED.split())
    config = folder.config(
        encoder_layers=folder.layers("encoder_layers", 12),
        decoder_layers=folder.layers("decoder_layers", 12),
        d_model=settings.get("d_model", 1024),
        d_ff=d_ff,
        heads=heads,
        activation=settings.choice("activation_function", activation, ACTIVATIONS),
        norm_eps=NORM_EPS,
        scale_embeddings=settings.get("scale_embedding", scaled),
        dropout=settings.get("dropout", 0.1),
        attention_dropout=settings.get("attention_dropout", 0.0),
        **(tables.settings | fields),
    )
    links = weight_map(config, prefix) | tables.links
    if not config.share_embeddings:
        links.setdefault("tables.source.weight", links["tables.target.weight"])
    relics = "version", "embed_positions.weights", "embed_positions._float_tensor"
    spare = [f"{prefix}{stack}.{name}" for stack in ("encoder", "decoder") for name in relics]
    return Layout(config, links, [*spare, *tables.copies, OUTPUT_BIAS])


def _first_position(config: ModelConfig) -> int:
    """BART and mBART, the only ones with a norm after the embeddings, leave two rows of positions unused."""
    return 2 if config.embedding_norm else 0


def weight_map(config: ModelConfig, prefix: str = "model.") -> WeightMap:
    """All but the embeddings."""
    links = {"output_bias": Link((OUTPUT_BIAS,), as_row=True)}
    modules: dict[str, str | list[str]] = {}
    for stack, layers in ("encoder", config.encoder_layers), ("decoder", config.decoder_layers):
        positions = f"{prefix}{stack}.embed_positions.weight"
        links[f"{stack}.positions.weight"] = Link((positions,), skipped_rows=_first_position(config))
        modules[f"{stack}.embedding_norm"] = f"{prefix}{stack}.layernorm_embedding"
        modules[f"{stack}.norm"] = f"{prefix}{stack}.layer_norm"
        for layer in range(layers):
            ours, theirs = f"{stack}.blocks.{layer}", f"{prefix}{stack}.layers.{layer}"
            modules |= {
                f"{ours}.mixer.query_key_value": [f"{theirs}.self_attn.{part}_proj" for part in "qkv"],
                f"{ours}.mixer.output": f"{theirs}.self_attn.out_proj",
                f"{ours}.mixer_norm": f"{theirs}.self_attn_layer_norm",
                f"{ours}.cross_mixer.query": f"{theirs}.encoder_attn.q_proj",
                f"{ours}.cross_mixer.key_value": [f"{theirs}.encoder_attn.{part}_proj" for part in "kv"],
                f"{ours}.cross_mixer.output": f"{theirs}.encoder_attn.out_proj",
                f"{ours}.cross_mixer_norm": f"{theirs}.encoder_attn_layer_norm",
                f"{ours}.feed_forward.expand": f"{theirs}.fc1",
                f"{ours}.feed_forward.contract": f"{theirs}.fc2",
                f"{ours}.feed_forward_norm": f"{theirs}.final_layer_norm",
            }
    return links | link_modules(modules, "weight", "bias")
