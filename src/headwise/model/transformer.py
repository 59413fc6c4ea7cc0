"""The encoder-decoder of "Attention Is All You Need" (Figure 1), from the whole down to a block's halves.

With no encoder, it is a language model. With no decoder, it is BERT, or over patches the Vision Transformer.
With sound for its source, it is Whisper.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from headwise import engine
from headwise.attention import Mixer, Positions, Site, Span, State, Stores
from headwise.attention.building import build_mixer, build_positions
from headwise.attention.parts import Form, broken, rely_on
from headwise.engine.halving import Halvable
from headwise.engine.layers import HALF, Linear, Table, products_in, widened
from headwise.engine.roles import Role, deferred_initialization, initialize
from headwise.engine.span import Context, checked_mask
from headwise.errors import HeadwiseError
from headwise.model.building import build_feed_forward, build_norm, build_sublayer_norm, first_site
from headwise.model.config import ModelConfig
from headwise.model.heads import LabelHead, WordHead, pool
from headwise.model.length import LengthHead
from headwise.model.patches import Patches
from headwise.model.recomputing import recomputed
from headwise.model.sound import Sound
from headwise.registry import register


class Memory(NamedTuple):
    vectors: Tensor  # [B, S, D] the encoder's output, for the decoder to attend to
    span: Span


class BlockState(NamedTuple):
    own: State  # one row for each hypothesis
    cross: State  # one row for each source sentence


class Output(NamedTuple):
    logits: Tensor | None  # [B, T, vocabulary], or a classifier's [B, labels]; a bare encoder has none
    hidden: Tensor  # [B, T, D] the last layer's output, and zeros at padding
    auxiliary_loss: Tensor | float  # what some parts ask to have added to the loss, such as experts' balance


class Transformer(Halvable):
    """Token batches are [B, T], each with a mask of the same shape that marks what is not padding."""

    def __init__(self, config: ModelConfig, weights: Mapping[str, Tensor] | None = None) -> None:
        """Adopts `weights`, without a copy, or else starts at random. An empty mapping leaves them unset."""
        super().__init__()
        self.config = config
        # Section 3.4: one matrix embeds both languages and scores the output, unless a use has its own.
        sizes = {} if config.image_size else {"target": config.vocab_size}
        if config.encoder_layers and not config.share_embeddings:
            sizes["source"] = config.source_vocab_size or config.vocab_size
        if not config.tie_embeddings:
            sizes["output"] = config.vocab_size
        with deferred_initialization():
            tables = {use: Table(size, config.d_model, quantizes=True) for use, size in sizes.items()}
            self.tables = nn.ModuleDict(tables)
            if config.encoder_layers:
                self.encoder = Stack(config, decodes=False)
            if config.decoder_layers:
                self.decoder = Stack(config, decodes=True)
            self.patches = Patches(config) if config.image_size else None
            self.sound = Sound(config) if config.mel_bands else None
            self.length_head = LengthHead(config) if config.decoding == "mask-predict" else None
            self.word_head = WordHead(config) if config.word_head else nn.Identity()
            self.label_head = LabelHead(config) if config.labels or config.pooler else nn.Identity()
        self.output_bias = nn.Parameter(torch.empty(config.vocab_size)) if config.output_bias else None
        self.roles = {"output_bias": Role(nn.init.zeros_)}
        self.packs = all(module.packs for module in self.modules() if isinstance(module, Mixer))
        if weights is None:
            initialize(self)
        else:
            self.load_state_dict(weights, strict=bool(weights), assign=True)

    def forward(
        self,
        tokens: Tensor,
        mask: Tensor | None = None,
        *,
        source: Tensor | None = None,
        source_mask: Tensor | None = None,
    ) -> Output:
        """Only an encoder-decoder takes a `source`, which may be a spectrogram [B, bands, frames].

        A model of pictures takes pixels [B, C, S, S]. Neither pixels nor sound have a mask.
        """
        config, context = self.config, Context()
        if (source is not None) != bool(config.encoder_layers and config.decoder_layers):
            raise HeadwiseError("A model takes a source if it has an encoder and a decoder, and only then.")
        if config.image_size:
            real = tokens.new_ones(len(tokens), config.picture_tokens, dtype=torch.bool)
        else:
            real = checked_mask(mask, tokens)
        with products_in(tokens if config.image_size else self.table("target")):
            if config.decoder_layers:
                source_real = None if source is None else checked_mask(source_mask, source)
                vectors = self.decode(source, source_real, tokens, real, context)
            else:
                vectors = self.represent(widened(tokens), real, context)
            hidden = vectors.new_zeros(*real.shape, config.d_model).index_put((real,), vectors)
            logits = self.logits(hidden) if config.decoder_layers or config.word_head else None
            if config.labels:
                logits = self.label_head(pool(vectors, real.sum(1), config.pooling))
        return Output(logits, hidden, sum(context.losses, 0.0))

    def decode(
        self,
        source: Tensor | None,
        source_real: Tensor | None,
        target: Tensor,
        real: Tensor,
        context: Context | None = None,
    ) -> Tensor:
        """The decoder's output at the real tokens of `target`, [tokens, D]. With no encoder, no source."""
        memory = None
        if source is not None and self.sound is not None:
            memory = self.hear(self.sound(source), context)
        elif source is not None and source_real is not None:
            memory = self.encode(*self.lay_out(source, source_real, context))
        return self.attend_to(memory, target, real, context)

    def attend_to(
        self, memory: Memory | None, target: Tensor, real: Tensor, context: Context | None
    ) -> Tensor:
        """`decode`, once the source has been encoded."""
        target, span = self.lay_out(target, real, context)
        hidden = self.decoder(self.embed(target, "target"), span, memory)
        return hidden[0] if self.packs else hidden[real]

    def lay_out(self, tokens: Tensor, real: Tensor, context: Context | None) -> tuple[Tensor, Span]:
        if self.packs:  # all texts end to end in one row, so that no work goes on padding
            return tokens[real][None], Span.packed(real, context)
        return tokens, Span.over(real, context)

    def encode(self, source: Tensor, span: Span) -> Memory:
        return Memory(self.encoder(self.embed(source, "source"), span), span)

    def hear(self, sound: Tensor, context: Context | None = None) -> Memory:
        """`encode` for the vectors of sound, [B, S, D]."""
        x, span = self.lay_out(sound, sound.new_ones(sound.shape[:2], dtype=torch.bool), context)
        return Memory(self.encoder(x, span), span)

    def table(self, use: str) -> Tensor:
        """The matrix for "source", "target" or "output"."""
        return self.tables[use if use in self.tables else "target"].weight  # type: ignore[return-value]

    def embed(self, tokens: Tensor, side: str) -> Tensor:
        table, scale = self.table(side), self.config.d_model**0.5 if self.config.scale_embeddings else 1.0
        if isinstance(table, Tensor) and table.dtype in HALF:  # the residual stream stays in fp32
            return engine.embed(tokens, table).float() * scale
        return engine.embed(tokens, table, scale)

    def logits(self, hidden: Tensor) -> Tensor:
        logits = engine.linear(self.word_head(hidden), self.table("output"), self.output_bias)
        return engine.soft_cap(logits, self.config.logit_cap) if self.config.logit_cap else logits

    def loss(self, hidden: Tensor, gold: Tensor, smoothing: float) -> tuple[Tensor, Tensor]:
        """The smoothed loss and the negative log-likelihood of hidden [tokens, D], each summed."""
        hidden, cap = self.word_head(hidden), self.config.logit_cap
        return engine.cross_entropy(hidden, self.table("output"), gold, smoothing, self.output_bias, cap)

    def represent(self, source: Tensor, real: Tensor | None, context: Context | None = None) -> Tensor:
        """The encoder's output at each real token, [tokens, D]. Pixels [B, C, S, S] come with no mask."""
        x = self.embed(source, "source") if self.patches is None else self.patches(source)
        real = x.new_ones(x.shape[:2], dtype=torch.bool) if real is None else real
        hidden = self.encoder(*self.lay_out(x, real, context))
        return hidden[0] if self.packs else hidden[real]

    def classify(self, source: Tensor, real: Tensor | None, context: Context | None = None) -> Tensor:
        """The logits of each input's labels, [B, labels]."""
        hidden = self.represent(source, real, context)
        lengths = hidden.new_full([len(source)], len(hidden) // len(source), dtype=torch.long)
        return self.label_head(pool(hidden, lengths if real is None else real.sum(1), self.config.pooling))


class Stack(nn.Module):
    """The encoder or the decoder (section 3.1): positions, then N blocks. It takes and gives vectors."""

    def __init__(self, config: ModelConfig, decodes: bool) -> None:
        super().__init__()
        form: Form = "causal" if decodes and not config.is_parallel else "bidirectional"
        layers = config.decoder_layers if decodes else config.encoder_layers
        self.dropout = config.dropout if config.embedding_dropout is None else config.embedding_dropout
        site = first_site(config, form, layers)
        self.positions: Positions = build_positions(site)
        self.embedding_norm = build_norm(config) if config.embedding_norm else nn.Identity()
        site = replace(site, positions=self.positions)
        self.blocks = nn.ModuleList(Block(config, site.at(layer), decodes) for layer in range(layers))
        self.norm = None if config.norm_placement == "post" else build_norm(config)
        self.shares = any(module.shares for module in self.modules() if isinstance(module, Mixer))
        self.steps = form != "causal" or not broken(self, "chunks")
        if form == "causal" and config.encoder_layers:
            rely_on(self, "chunks", "decode a translation")

    def forward(
        self, x: Tensor, span: Span, memory: Memory | None = None, states: list[BlockState] | None = None
    ) -> Tensor:
        if not self.steps and span.start:
            rely_on(self, "chunks", "go on from a cache")
        if self.shares and span.context is None:
            span = span._replace(context=Context())
        x = self.embedding_norm(self.positions.add(x, span))
        x = engine.dropout(x, self.dropout if self.training else 0.0)
        for layer, block in enumerate(self.blocks):
            x = block(x, span, memory, states[layer] if states else None)
        return x if self.norm is None else self.norm(x)

    def new_state(self, stores: Stores) -> list[BlockState]:
        return [block.new_state(stores) for block in self.blocks]  # type: ignore[operator]

    def remember(self, memory: Memory, states: list[BlockState]) -> None:
        for block, state in zip(self.blocks, states, strict=True):
            block.remember(memory, state)  # type: ignore[operator]


class Block(nn.Module):
    """One layer: self-attention, then in a decoder attention over the memory, then the feed-forward."""

    def __init__(self, config: ModelConfig, site: Site, decodes: bool) -> None:
        super().__init__()
        self.norm_placement, self.dropout = config.norm_placement, config.dropout
        self.recomputes = False  # the trainer turns this on for activation checkpointing
        mixers = config.decoder_mixer if decodes else config.encoder_mixer
        self.mixer, self.mixer_norm = build_mixer(mixers, site), build_sublayer_norm(config)
        self.cross_mixer: Mixer | None = None
        if decodes and config.encoder_layers:
            site = first_site(config, "cross", site.layers).at(site.layer)
            self.cross_mixer = build_mixer(config.cross_mixer, site)
            self.cross_mixer_norm = build_sublayer_norm(config)
        self.feed_forward = build_feed_forward(config, site.layer)
        if self.feed_forward is not None:
            self.feed_forward_norm = build_sublayer_norm(config)

    def forward(self, x: Tensor, span: Span, memory: Memory | None, state: BlockState | None) -> Tensor:
        """With no `state` the call stands alone. With no `memory`, the state has already remembered it."""
        if self.recomputes and self.training and state is None:
            return recomputed(partial(self._sublayers, memory=memory, state=None), x, span)
        return self._sublayers(x, span, memory, state)

    def _sublayers(self, x: Tensor, span: Span, memory: Memory | None, state: BlockState | None) -> Tensor:
        own, cross = state = state or self.new_state(Stores())
        if memory is not None:
            self.remember(memory, state)
        x = self._residual(x, self.mixer_norm, lambda h: self.mixer(h, span, own))
        if (cross_mixer := self.cross_mixer) is not None:
            x = self._residual(x, self.cross_mixer_norm, lambda h: cross_mixer(h, span, cross))
        if (feed_forward := self.feed_forward) is not None:
            x = self._residual(x, self.feed_forward_norm, lambda h: feed_forward(h, span))
        return x

    def _residual(self, x: Tensor, norm: nn.Module, sublayer: Callable[[Tensor], Tensor]) -> Tensor:
        rate = self.dropout if self.training else 0.0
        if self.norm_placement == "post":  # the paper's LayerNorm(x + Dropout(Sublayer(x)))
            return norm(engine.dropout(sublayer(x), rate, residual=x))
        branch = sublayer(norm(x)) if self.norm_placement == "pre" else norm(x, sublayer)
        return engine.dropout(branch, rate, residual=x)

    def new_state(self, stores: Stores) -> BlockState:
        cross = None if self.cross_mixer is None else self.cross_mixer.new_state(stores)
        return BlockState(self.mixer.new_state(stores), cross)

    def remember(self, memory: Memory, state: BlockState) -> None:
        if self.cross_mixer is not None:
            self.cross_mixer.remember(memory.vectors, memory.span, state.cross)


@register("feed-forward", "dense")
class FeedForward(nn.Module):
    """FFN(x) = max(0, xW₁ + b₁)W₂ + b₂ at each position (section 3.3), or with another activation."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        bias = config.feed_forward_bias
        self.expand = Linear(config.d_model, config.d_ff, bias=bias, activation=config.activation)
        self.contract = Linear(config.d_ff, config.d_model, bias=bias, ends_branch=True)

    def forward(self, x: Tensor, span: Span) -> Tensor:
        return self.contract(self.expand(x))
