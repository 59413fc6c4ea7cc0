"""Any mechanism as an ordinary PyTorch module, for a model and a training loop that are not ours."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from headwise.attention.building import DEFAULT_MIXER, build_mixer, build_positions, settings_of
from headwise.attention.mixer import Site
from headwise.attention.parts import FORMS, Form, rely_on
from headwise.attention.stores import State, Stores
from headwise.engine.halving import Halvable
from headwise.engine.layers import products_in, widened
from headwise.engine.roles import deferred_initialization, initialize
from headwise.engine.span import Context, Span, checked_mask
from headwise.errors import HeadwiseError, unknown_name
from headwise.registry import layers, lookup


@dataclass
class LayerState:
    """What a layer has read so far. Each call with it goes on from the last."""

    stores: State
    columns: int = 0
    lengths: Tensor | int = 0  # of each row's own text, [B, 1]
    padded: bool = False
    ended: bool = False  # padding has followed a text, after which nothing may


class Layer(Halvable):
    """One mechanism, from vectors [B, T, D] to vectors [B, T, D], with no norm or residual round it.

    `name` is written as in a config, such as "sliding-window(window=64)+rotary". `layer` is its depth in the
    caller's model, by which a hybrid chooses its mixer and some mechanisms set their decays.
    """

    def __init__(
        self,
        name: str,
        *,
        d_model: int,
        heads: int,
        form: Form = "causal",
        kv_heads: int | None = None,
        head_width: int | None = None,
        positions: str = "nope",
        max_positions: int = 1024,
        bias: bool = True,
        dropout: float = 0.0,
        qk_norm: bool = False,
        layer: int = 0,
    ) -> None:
        super().__init__()
        if form not in FORMS:
            raise unknown_name("form", form, FORMS)
        given = {"heads": heads, "kv_heads": kv_heads, "positions": positions, "qk_norm": qk_norm}
        settings: dict[str, Any] = {
            "decoder_mixer": DEFAULT_MIXER,
            "cache": None,
            **given,
            **settings_of(name),
        }
        heads, kv_heads, mixers = settings["heads"], settings["kv_heads"], settings["decoder_mixer"]
        if heads < 1 or (head_width is None and d_model % heads):
            raise HeadwiseError(f"{heads} heads do not divide d_model {d_model}. Give head_width.")
        if kv_heads is not None and (kv_heads < 1 or heads % kv_heads):
            raise HeadwiseError(f"kv_heads ({kv_heads}) must divide heads ({heads}).")
        width = head_width or d_model // heads
        site = Site(
            form,
            layer,
            d_model,
            heads,
            width,
            width,
            bias=bias,
            dropout=dropout,
            kv_heads=kv_heads,
            qk_norm=settings["qk_norm"],
            max_positions=max_positions,
            layers=max(layer + 1, len(layers(mixers))),
            scheme=None if form == "cross" else settings["positions"],
        )
        with deferred_initialization():
            self.positions = build_positions(site)
            self.mixer = build_mixer(mixers, replace(site, positions=self.positions))
        if self.mixer.shares:
            raise HeadwiseError(f"{name!r} shares keys between layers, so it needs a headwise.Transformer.")
        if form == "causal":
            rely_on(self, "causality", "be a causal layer")
        initialize(self)
        self.name, self.form, self.d_model, self._cache = name, form, d_model, settings["cache"]
        self.auxiliary_loss: Tensor | float = 0.0

    def new_state(self) -> LayerState:
        if self.form != "causal":
            raise HeadwiseError(f"Only a causal layer goes on from a state, and this one is {self.form}.")
        rely_on(self, "chunks", "go on from a state")
        stores, options = lookup("cache", self._cache) if self._cache else (Stores, {})
        return LayerState(self.mixer.new_state(stores(**options)))

    def forward(
        self,
        x: Tensor,
        mask: Tensor | None = None,
        state: LayerState | None = None,
        *,
        memory: Tensor | None = None,
        memory_mask: Tensor | None = None,
    ) -> Tensor:
        """A mask [B, T] is true at real tokens, and padding gives zeros. The cross form reads `memory`."""
        if (memory is not None) != (self.form == "cross"):
            raise HeadwiseError('A layer takes memory if its form is "cross", and only then.')
        state, context = state or LayerState(self.mixer.new_state(Stores())), Context()
        span = self._advance(state, x, mask, context)
        with products_in(x):
            if memory is not None:
                memory_span = self._advance(LayerState(None), memory, memory_mask, context)
                self.mixer.remember(widened(memory), memory_span, state.stores)
            y = self.mixer(self.positions.add(widened(x), span), span, state.stores).to(x.dtype)
        self.auxiliary_loss = sum(context.losses, 0.0)
        return y if mask is None else y.masked_fill(span.pos[..., None] < 0, 0)

    def _advance(self, state: LayerState, x: Tensor, mask: Tensor | None, context: Context) -> Span:
        """The span of `x`, which follows what the state has read."""
        if x.ndim != 3 or x.shape[2] != self.d_model:
            raise HeadwiseError(f"A layer reads [batch, length, {self.d_model}], and not {list(x.shape)}.")
        if state.ended:
            raise HeadwiseError("A state cannot go on after padding on the right. Pad on the left.")
        real = checked_mask(mask, x)
        counts = state.lengths + real.cumsum(1)
        if mask is not None and not real.all():
            state.padded, state.ended = True, bool((real.any(1) & ~real[:, -1]).any())
        span = Span(torch.where(real, counts - 1, -1), state.columns, state.padded, context=context)
        state.columns, state.lengths = state.columns + x.shape[1], counts[:, -1:]
        return span

    def __getstate__(self) -> dict[str, Any]:
        # The last pass's loss is part of a graph, which cannot be copied.
        return super().__getstate__() | {"auxiliary_loss": 0.0}

    def extra_repr(self) -> str:
        return f"{self.name!r}, {self.form}"
