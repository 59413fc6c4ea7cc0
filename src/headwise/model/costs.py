"""What a model costs: parameters, cache and arithmetic. All are measured on a model that has no weights."""

from collections import Counter
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import nn

from headwise.attention import Cell, Mixer, Stores, Tape
from headwise.attention.building import DEFAULT_MIXER
from headwise.attention.parts import Form
from headwise.attention.stores import Ring, Slots, leaves
from headwise.engine.span import Context
from headwise.model.building import build_sublayer_norm
from headwise.model.config import ModelConfig
from headwise.model.dry_run import dissect, feed_forwards, without_feed_forwards
from headwise.model.transformer import Transformer

# To measure what a state holds, a layer is run on at most this many tokens.
MEASURED_TOKENS = 1024

_PARTS = {
    "tables": "embeddings",
    "output_bias": "output bias",
    "patches": "patch embedding",
    "sound": "sound stem",
    "length_head": "length head",
    "word_head": "masked-word head",
    "label_head": "classification head",
    "positions": "positions",
    "mixer": "self-attention",
    "cross_mixer": "cross-attention",
    "feed_forward": "feed-forward",
}


def weightless(config: ModelConfig) -> Transformer:
    with torch.device("meta"):
        return Transformer(config, {})


def parameters_by_part(config: ModelConfig) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for name, parameter in weightless(config).named_parameters():
        path = name.split(".")
        part = next((_PARTS[step] for step in path if step in _PARTS), "norms")
        counts[part if path[0] in _PARTS else f"{path[0]} {part}"] += parameter.numel()
    return dict(counts)


def parameter_count(config: ModelConfig) -> int:
    """The sum of `parameters_by_part`, found quickly even with thousands of experts."""
    any_mixer = replace(
        config, decoder_mixer=DEFAULT_MIXER
    )  # so that configs which differ only there share it
    return _size(without_feed_forwards(config)) + _feed_forward_parameters(any_mixer)


@lru_cache(maxsize=64)
def _feed_forward_parameters(config: ModelConfig) -> int:
    norm, stacks = _size(build_sublayer_norm(config)), (config.encoder_layers, config.decoder_layers)
    kinds = (kind for layers in stacks for kind in feed_forwards(config, layers))
    return sum(count * (_size(module) + norm) for module, count in kinds)


def _size(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def cache_bytes_per_token(config: ModelConfig) -> int:
    """What a generated token adds to the fp32 cache, until a window is full."""
    slot_bytes, _ = _untaped_bytes(config, MEASURED_TOKENS)
    return sum(size for size, _ in _measure(config).entries) + slot_bytes // MEASURED_TOKENS


def cache_bytes(config: ModelConfig, length: int) -> int:
    """The fp32 state that is kept after `length` tokens. Windows and recurrences bound it."""
    taped = sum(size * min(length, window or length) for size, window in _measure(config).entries)
    return taped + sum(_untaped_bytes(config, length))


def training_flops(config: ModelConfig, source_length: float, target_length: float) -> float:
    """Matrix arithmetic, forwards and backwards, for one pair; or with one stack, for one text or picture.

    It counts the experts that a token chooses, and the scores within a window, causal or not.
    """
    costs, s, t = _measure(config), source_length, target_length
    products = s * costs.source_products + t * costs.target_products
    for form, width, window in costs.attention:
        queries, keys = {"bidirectional": (s, s), "causal": (t, t), "cross": (t, s)}[form]
        if window is not None:
            keys = min(keys, window if form == "causal" else 2 * window - 1)
        products += queries * keys * width
    return 6 * products  # a multiply and an add, once forwards and twice backwards


def step_flops(config: ModelConfig, length: int) -> int:
    """A language model's matrix arithmetic for the last of `length` tokens, apart from a recurrence's own.

    A mixer or pattern that does not simply read every key that it keeps gives its `step_products`.
    """
    products = _measure(config).target_products
    for mixer in _own_mixers(config):
        site, tapes = (
            mixer.site,
            (each for each in leaves(mixer.new_state(Stores())) if isinstance(each, Tape)),
        )
        if counted := getattr(mixer, "step_products", None):
            products += counted(length)
        elif counted := getattr(site.pattern, "step_products", None):
            products += counted(site, length)
        else:
            keys = sum(min(length, _window(tape) or length) for tape in tapes)
            products += keys * site.heads * (site.d_k + site.d_v)
    return 2 * products


@lru_cache(maxsize=4)
def _own_mixers(config: ModelConfig) -> list[Mixer]:
    return [block.mixer for block in without_feed_forwards(config).decoder.blocks]  # type: ignore[misc]


class _Costs(NamedTuple):
    source_products: int  # with weights, for each token
    target_products: int
    attention: list[tuple[Form, int, int | None]]  # with its products for each query and key, and its window
    entries: list[tuple[int, int | None]]  # each of the decoder's own tapes: bytes for a token, its window
    only_tapes: bool


@lru_cache(maxsize=64)
@torch.no_grad()
def _measure(config: ModelConfig) -> _Costs:
    """Pass one token through each kind of sublayer."""
    ends, sublayers = dissect(config)
    if config.decoder_layers or config.word_head:  # with no decoder, the targets are the masked words
        ends.module.logits(torch.zeros(1, 1, config.d_model))  # type: ignore[operator]
    source, target, context = 0, ends.take_products(), Context()
    attention, own = [], []
    for sublayer in sublayers:
        state, for_source, for_target = sublayer.run(1, context)
        source, target = source + sublayer.count * for_source, target + sublayer.count * for_target
        if isinstance(mixer := sublayer.hollow.module, Mixer):
            site, stores = mixer.site, sublayer.count * list(leaves(state))
            width = site.heads * (site.d_k + site.d_v)
            # A parallel decoder's keys are the target's too, though it sees them all.
            form = "causal" if sublayer.stack == "decoder" and site.form != "cross" else site.form
            attention += [(form, width, _window(store)) for store in stores if isinstance(store, Tape)]
            own += stores if form == "causal" else []
    entries = [(store.nbytes, _window(store)) for store in own if isinstance(store, Tape)]
    return _Costs(source, target, attention, entries, only_tapes=len(entries) == len(own))


def _untaped_bytes(config: ModelConfig, length: int) -> tuple[int, int]:
    """In slots, which may get one summary for many tokens, and in cells. Slots go on at their latest rate."""
    if _measure(config).only_tapes or not length:
        return 0, 0
    measured = min(length, config.max_positions, MEASURED_TOKENS)
    slot_bytes, cell_bytes = _held_after(config, measured)
    # Summaries of blocks go on growing and sink tokens do not, so measure the growth.
    if slot_bytes and length > measured:
        half = measured // 2
        growth = slot_bytes - _untaped_bytes(config, half)[0]
        slot_bytes += growth * (length - measured) // (measured - half)
    return slot_bytes, cell_bytes


@lru_cache(maxsize=64)
def _held_after(config: ModelConfig, length: int) -> tuple[int, int]:
    """A mixer with slots and no cells may give its `slot_bytes`, and is then not run."""
    own, counted, context = [], 0, Context()
    for sublayer in dissect(config)[1]:
        mixer = sublayer.hollow.module
        if not isinstance(mixer, Mixer) or mixer.site.form != "causal":
            continue
        if slot_bytes := getattr(mixer, "slot_bytes", None):
            counted += sublayer.count * slot_bytes(length)
        elif mixer.shares or not all(isinstance(store, Tape) for store in leaves(mixer.new_state(Stores()))):
            own += sublayer.count * list(leaves(sublayer.run(length, context)[0]))
    slots, cells = (sum(store.nbytes for store in own if isinstance(store, kind)) for kind in (Slots, Cell))
    return counted + slots, cells


def _window(store: Tape) -> int | None:
    return store.size if isinstance(store, Ring) else None
