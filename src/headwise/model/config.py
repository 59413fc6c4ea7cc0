"""The shape of a model. The defaults are the paper's base model."""

from dataclasses import dataclass
from typing import Any, Literal

from headwise.errors import HeadwiseError, unknown_name
from headwise.schema import require_fraction, require_not_negative, require_positive

PRESETS: dict[str, dict[str, Any]] = {}


def register_preset(name: str, like: str | None = None, **fields: Any) -> None:
    """Name a shape, by its differences from the preset `like` or else from ModelConfig's defaults."""
    if name in PRESETS:
        raise HeadwiseError(f"There is already a preset named {name!r}.")
    PRESETS[name] = (preset_shape(like) if like else {}) | fields


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    vocab_size: int = 37000
    source_vocab_size: int | None = None  # if the source has a vocabulary of its own
    encoder_layers: int = 6  # 0 makes a language model
    decoder_layers: int = 6  # 0 makes an encoder such as BERT
    d_model: int = 512
    d_ff: int = 2048
    heads: int = 8
    kv_heads: int | None = None  # `heads` unless given
    d_k: int | None = None  # d_model / heads unless given
    d_v: int | None = None
    # Parts are named as in `registry`. Several mixers or feed-forwards, with commas between, repeat.
    encoder_mixer: str = "multi-head"
    decoder_mixer: str = "multi-head"
    cross_mixer: str = "multi-head"
    cache: str | None = None  # how decoding keeps keys and values, if not in the engine's own way
    attention_scale: float | None = None  # 1/√d_k unless given
    qk_norm: bool = False
    feed_forward: str = "dense"
    activation: Literal["relu", "gelu", "gelu-tanh", "silu"] = "relu"
    positions: str = "sinusoidal"
    max_positions: int = 1024
    norm: Literal["layer", "rms"] = "layer"
    norm_placement: Literal["post", "pre", "sandwich"] = "post"
    norm_eps: float = 1e-6
    share_embeddings: bool = True  # the source's table is the target's
    tie_embeddings: bool = True  # the target's table also scores the output
    scale_embeddings: bool = True
    embedding_norm: bool = False
    output_bias: bool = False
    logit_cap: float | None = None  # logits become cap × tanh(logit / cap)
    attention_bias: bool = True
    feed_forward_bias: bool = True
    dropout: float = 0.1
    embedding_dropout: float | None = None  # `dropout` unless given
    attention_dropout: float = 0.0
    # The decoder writes a token at a time, a whole translation at once, or a block of text at once.
    decoding: Literal["autoregressive", "mask-predict", "diffusion"] = "autoregressive"
    block_tokens: int = 16  # for diffusion
    # With no decoder, these say what follows the encoder, and whether it reads pictures.
    word_head: bool = False  # for filling masks
    labels: int = 0  # to classify among
    pooling: Literal["first", "mean"] = "first"  # which tokens' vectors stand for the whole input
    pooler: Literal["tanh", "relu"] | None = None  # a layer with this activation, before the labels
    image_size: int | None = None  # pixels a side; such a model has no vocabulary
    patch_size: int = 16
    channels: int = 3
    mel_bands: int | None = None  # the source is sound, as a spectrogram of this many bands
    sound_positions: int = 1500  # the encoder then has these, and `max_positions` is the decoder's

    def __post_init__(self) -> None:
        require_positive(self, "vocab_size", "source_vocab_size", "d_model", "d_ff", "heads")
        require_positive(self, "kv_heads", "d_k", "d_v", "attention_scale", "max_positions", "norm_eps")
        require_positive(self, "logit_cap", "image_size", "patch_size", "mel_bands", "sound_positions")
        require_not_negative(self, "encoder_layers", "decoder_layers", "labels")
        require_fraction(self, "dropout", "embedding_dropout", "attention_dropout")
        for name, most in ("vocab_size", 2**24), ("encoder_layers", 1000), ("decoder_layers", 1000):
            if (value := getattr(self, name)) > most:
                raise HeadwiseError(f"Setting {name} must be at most {most:,}, not {value:,}.")
        if self.d_model % self.heads and not (self.d_k and self.d_v):
            raise HeadwiseError(
                f"{self.heads} heads do not divide d_model {self.d_model}. Change one, or set d_k and d_v."
            )
        if self.kv_heads and self.heads % self.kv_heads:
            raise HeadwiseError(f"kv_heads ({self.kv_heads}) must divide heads ({self.heads}).")
        if self.source_vocab_size and self.share_embeddings:
            raise HeadwiseError("A source_vocab_size needs share_embeddings=false.")
        if not self.encoder_layers + self.decoder_layers:
            raise HeadwiseError("Setting encoder_layers or decoder_layers must be above 0.")
        for name in "word_head", "labels", "pooler", "image_size":
            if self.decoder_layers and getattr(self, name):
                raise HeadwiseError(f"Setting {name} is for an encoder alone, so it needs decoder_layers=0.")
        if self.mel_bands and not (self.encoder_layers and self.decoder_layers):
            raise HeadwiseError("Setting mel_bands is for a model with both an encoder and a decoder.")
        if self.image_size:
            self._check_pictures(self.image_size)
        if self.is_parallel:
            self._check_parallel()

    def _check_parallel(self) -> None:
        translates = self.decoding == "mask-predict"
        if not self.decoder_layers or translates != bool(self.encoder_layers):
            raise HeadwiseError("The decoding mask-predict is for translators, and diffusion for --task lm.")
        require_positive(self, "block_tokens")
        if not translates and (
            self.max_positions % self.block_tokens or self.max_positions == self.block_tokens
        ):
            raise HeadwiseError(
                f"The context ({self.max_positions:,}) must be two or more whole blocks of block_tokens "
                f"({self.block_tokens:,}). Change one."
            )

    def _check_pictures(self, size: int) -> None:
        if size % self.patch_size:
            raise HeadwiseError(f"patch_size ({self.patch_size}) must divide image_size ({size}).")
        if self.channels not in (1, 3):
            raise HeadwiseError(f"Setting channels must be 1 for grey or 3 for colour, not {self.channels}.")
        if self.max_positions < self.picture_tokens:
            raise HeadwiseError(
                f"A picture takes {self.picture_tokens:,} positions, but max_positions is "
                f"{self.max_positions:,}. Raise it, or patch_size."
            )
        if self.word_head:
            raise HeadwiseError("A model with an image_size has no words, so it needs word_head=false.")

    @classmethod
    def preset(cls, name: str, **changes: Any) -> "ModelConfig":
        """The paper's `tiny`, `small`, `base` or `big`; or such as `gpt2`, `llama`, `bert` or `vit`."""
        return cls(**(preset_shape(name) | changes))

    @property
    def is_parallel(self) -> bool:
        """Whether the decoder fills in masks, with each token in sight of those that are fed with it."""
        return self.decoding != "autoregressive"

    @property
    def head_widths(self) -> tuple[int, int]:
        """d_k and d_v."""
        return self.d_k or self.d_model // self.heads, self.d_v or self.d_model // self.heads

    @property
    def encoder_positions(self) -> int:
        return self.sound_positions if self.mel_bands else self.max_positions

    @property
    def picture_tokens(self) -> int:
        """The class token, and one for each patch."""
        return 1 + ((self.image_size or 0) // self.patch_size) ** 2


def preset_shape(name: str) -> dict[str, Any]:
    if name not in PRESETS:
        raise unknown_name("preset", name, PRESETS)
    return dict(PRESETS[name])
