"""Whisper (Radford et al. 2022, arXiv 2212.04356): mBART's layers, after two convolutions over sound."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from headwise.data.spectrogram import HOP, RATE, WINDOW
from headwise.errors import HeadwiseError
from headwise.model.config import ModelConfig
from headwise.model.sound import KERNEL
from headwise.pretrained.families.fairseq_layout import read_layout
from headwise.pretrained.hub import PREPROCESSOR
from headwise.pretrained.published import PublishedFolder
from headwise.pretrained.settings import Settings
from headwise.pretrained.stored import SpecialTokens, SpeechDetails, StoredModel
from headwise.pretrained.weight_map import Link, WeightMap, link_lm_tables

ARCHITECTURES: tuple[str, ...] = ("WhisperForConditionalGeneration",)
_ENGLISH_VOCABULARY = 51864  # the size by which OpenAI's own code knows a model of English alone
_DEFAULTS = {  # transformers', where they are not BART's
    "d_model": 384,
    **{"encoder_layers": 4, "encoder_attention_heads": 6, "encoder_ffn_dim": 1536},
    **{"decoder_layers": 4, "decoder_attention_heads": 6, "decoder_ffn_dim": 1536},
}
_UNUSED = "classifier_proj_size use_weighted_layer_sum median_filter_width"
# These generation settings repeat what the tokeniser says, or what the rules of timestamps do anyway.
_IMPLIED = """
    begin_suppress_tokens forced_decoder_ids lang_to_id task_to_id language task no_timestamps_token_id
    prev_sot_token_id max_initial_timestamp_index return_timestamps
"""


def read(folder: PublishedFolder) -> StoredModel:
    settings = folder.settings
    settings.document = _DEFAULTS | settings.document
    settings.ignore(*_UNUSED.split())
    settings.require(scale_embedding=False)
    tables = link_lm_tables(
        folder.tensors, "model.decoder.embed_tokens.weight", folder.tying(), output="proj_out.weight"
    )
    config, links, spare = read_layout(
        folder,
        activation="gelu",
        scaled=False,
        tying=folder.tying(),
        output_bias=False,
        vocab_size=settings.get("vocab_size", 51865),
        positions="learned",
        norm_placement="pre",
        max_positions=settings.get("max_target_positions", 448),
        mel_bands=settings.get("num_mel_bins", 80),
        sound_positions=settings.get("max_source_positions", 1500),
        **tables.settings,
    )
    if folder.has(PREPROCESSOR):
        steps = Settings(folder.path / PREPROCESSOR)
        steps.require(sampling_rate=RATE, n_fft=WINDOW, hop_length=HOP, feature_size=config.mel_bands)
    links |= tables.links | _link_stem(config) | _link_key_biases(links, config)
    vocabulary = folder.tokenizer()
    tokens, details = _tokens(folder, config, vocabulary.special_tokens)
    return folder.checked(
        config,
        links,
        [*spare, *tables.copies],
        vocabulary,
        tokens,
        task="speech",
        details=dataclasses.asdict(details),
    )


def _link_stem(config: ModelConfig) -> WeightMap:
    """A convolution's weight is [out, in, frames], and our layer's is [out, frames × in]."""
    links = {}
    for ours, theirs, inputs in (
        ("first", "conv1", config.mel_bands or 0),
        ("second", "conv2", config.d_model),
    ):
        links[f"sound.{ours}.bias"] = Link((f"model.encoder.{theirs}.bias",))
        links[f"sound.{ours}.weight"] = Link(
            (f"model.encoder.{theirs}.weight",),
            shapes=((config.d_model, inputs, KERNEL),),
            convert=lambda weight: weight.mT.flatten(1),
        )
    return links


def _link_key_biases(links: WeightMap, config: ModelConfig) -> WeightMap:
    """Whisper's keys have no bias. In our fused projections it is zero, and comes before the values'."""

    def with_zeros(*biases: Tensor) -> Tensor:
        *query, value = biases
        return torch.cat([*query, torch.zeros_like(value), value])

    mended = {}
    for name, link in links.items():
        if name.endswith("key_value.bias"):
            stored = tuple(each for each in link.names if ".k_proj." not in each)
            mended[name] = Link(stored, shapes=((config.d_model,),) * len(stored), convert=with_zeros)
    return mended


def _tokens(
    folder: PublishedFolder, config: ModelConfig, special: Mapping[str, int]
) -> tuple[SpecialTokens, SpeechDetails]:
    def find(*names: str) -> int:
        for name in names:
            if special.get(f"<|{name}|>", config.vocab_size) < config.vocab_size:
                return special[f"<|{name}|>"]
        raise HeadwiseError(f"The tokeniser of {folder.name} lacks <|{names[0]}|>, so it is not Whisper's.")

    eos, start, no_timestamps = find("endoftext"), find("startoftranscript"), find("notimestamps")
    if config.vocab_size - no_timestamps - 1 <= config.sound_positions:
        raise HeadwiseError(f"The vocab_size of {folder.name} leaves too little room for its timestamps.")
    own = folder.generation.unhonoured
    for name in _IMPLIED.split():
        own.pop(name, None)
    multilingual = own.pop("is_multilingual", config.vocab_size != _ENGLISH_VOCABULARY)
    codes = {name[2:-2]: token for name, token in special.items() if start < token < find("translate")}
    details = SpeechDetails(
        languages=dict(sorted(codes.items())) if multilingual else {},
        transcribe=find("transcribe"),
        no_speech=find("nospeech", "nocaptions"),
        first_timestamp=no_timestamps + 1,
        alignment_heads=_alignment_heads(config, own.pop("alignment_heads", [])),
    )
    usual = SpecialTokens(start=(start,), eos=eos, pad=eos, banned=tuple(range(eos + 1, no_timestamps + 1)))
    return folder.generation.lm_tokens(usual), details


def _alignment_heads(config: ModelConfig, named: Any) -> list[tuple[int, int]]:
    """A distilled model may still name its teacher's. With none, the later half of the layers serve."""
    layers, heads = range(config.decoder_layers), range(config.heads)
    every = [(layer, head) for layer in layers for head in heads]
    chosen = [each for each in every if isinstance(named, list) and list(each) in named]
    return chosen or every[len(layers) // 2 * len(heads) :]
