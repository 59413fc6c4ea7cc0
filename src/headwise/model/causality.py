"""A probe of whether a model's decoder sees the future, cheap enough to run before any training.

A stack is causal if each of its sublayers is. So each is tried by itself, on random vectors: the later ones
are changed, and no earlier output may move. Rounding then cannot grow from layer to layer into a false
alarm, and only one layer is copied at a time.
"""

import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from headwise.attention import Mixer, Positions, Span, Stores
from headwise.attention.parts import rely_on
from headwise.engine.span import Context
from headwise.errors import HeadwiseError
from headwise.model.config import ModelConfig
from headwise.model.feed_forward import GatedFeedForward
from headwise.model.transformer import FeedForward, Transformer
from headwise.registry import for_layer

TOLERANCE = 1e-4  # as a share of the largest output
FEWEST_CUTS, MOST_CUTS = 3, 32
BUDGET = 2e10  # weights × tokens × cuts, which gives a small model many cuts and a large one few

Module = TypeVar("Module", bound=nn.Module)


def require_autoregressive(config: ModelConfig, use: str) -> None:
    if config.is_parallel:
        raise HeadwiseError(
            f"A {config.decoding} model cannot {use}, since it does not write from left to right."
        )


def require_causal(
    model: Transformer, length: int, device: torch.device | None = None, *, trains: bool = True
) -> None:
    """Refuse a model whose decoder reads ahead in a text of `length` tokens.

    It is tried in evaluation, and in training mode too if it `trains`. Copies of its layers run on `device`,
    in fp32. The model and all random states are left as they were.
    """
    length = min(length, model.config.max_positions)
    if not model.config.decoder_layers or model.config.is_parallel or length < 2:
        return
    rely_on(model.decoder, "causality", "be trained to predict the next token" if trains else "be scored")
    device = device or next(model.parameters()).device
    sublayers = dict(_sublayers(model))
    count = _cut_count(nn.ModuleList([model.decoder.positions, *sublayers.values()]), length)
    with torch.inference_mode(False), torch.no_grad(), kept_random_state(device):
        torch.default_generator.manual_seed(0)
        texts = torch.randn(3, 1, length, model.config.d_model).to(device)
        # A mixer may take another path when there is padding. A packed batch never has any.
        probes = [
            _Probe(texts, real, model.packs, training, count)
            for real in ([length] if model.packs else [length, length - 1])
            for training in ([True, False] if trains else [False])
        ]
        for name, sublayer in sublayers.items():
            # The stack's position scheme acts inside its mixers, so it must be copied and moved with them.
            opened = _with_gates_open(nn.ModuleList([sublayer, model.decoder.positions])).to(device)
            for probe in probes:
                if leak := probe.find_leak(opened):
                    when = "in training" if probe.training else "in evaluation"
                    raise HeadwiseError(
                        f"This model sees the future, so its scores would mean nothing: {when}, the output "
                        f"of {name} at position {leak.position:,} changes with the tokens from position "
                        f"{leak.cut:,} on. Mend it with `headwise attention check`, or choose another."
                    )


def require_causal_weights(
    config: ModelConfig, weights: Mapping[str, Tensor], length: int, device: torch.device
) -> None:
    """The same for a trained model that is to be scored. Only the weights that are probed are read."""
    if not config.decoder_layers:
        return
    require_autoregressive(config, "be scored token by token")
    model = Transformer(config, {})
    probed = {model.decoder.positions, *(sublayer for _, sublayer in _sublayers(model))}
    prefixes = tuple(f"{name}." for name, module in model.named_modules() if module in probed)
    needed = {name: weights[name] for name in weights if name.startswith(prefixes)}
    model.load_state_dict(needed, strict=False, assign=True)
    require_causal(model, length, device, trains=False)


def choose_cuts(length: int, count: int) -> list[int]:
    """Up to `count` positions from which to change a text. A leak shows only at a cut that it crosses.

    They are the last token, the powers of two where blocks tend to end, and others spread between them.
    """
    if length - 1 <= count:
        return list(range(1, length))
    powers = [2**power for power in range((length - 1).bit_length())][::-1][: count // 3]
    strips = np.array_split(np.arange(1, length - 1), count - 1 - len(powers))
    spread = [int(strip[int(torch.randint(len(strip), ()))]) for strip in strips]
    return sorted({length - 1, *powers, *spread})


@contextmanager
def kept_random_state(device: torch.device) -> Iterator[None]:
    """Put every generator back afterwards, so that two passes inside two of these draw the same numbers."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


def scratch_copy(module: Module) -> Module:
    """A copy that a pass may change, as one in training mode does if it keeps running averages."""
    # deepcopy refuses a tensor that was computed from parameters, such as the one that weight_norm keeps.
    attributes = (value for each in module.modules() for value in vars(each).values())
    computed = (value for value in attributes if isinstance(value, Tensor) and not value.is_leaf)
    return deepcopy(module, {id(tensor): tensor.detach() for tensor in computed})


class WithoutDropout(TorchFunctionMode):
    """Training mode, with nothing dropped.

    A layer that sorts its tokens draws its dropout mask in an order that later tokens decide. Earlier outputs
    then change with the future, and yet say nothing about it.
    """

    def __torch_function__(self, function: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function is F.dropout:
            return args[0]
        if function is F.scaled_dot_product_attention:
            if len(args) > 4:
                args = (*args[:4], 0.0, *args[5:])
            else:
                kwargs = kwargs | {"dropout_p": 0.0}
        return function(*args, **kwargs)


class _Leak(NamedTuple):
    position: int
    cut: int


class _Probe:
    """One text, and a copy of it for each cut, as the model would lay them out in one of its two modes."""

    def __init__(self, texts: Tensor, length: int, packed: bool, training: bool, count: int) -> None:
        self.text, self.other, self.memory = texts
        self.training, self.cuts = training, choose_cuts(length, count)
        self.columns = torch.arange(self.text.shape[1], device=texts.device)
        real, lay_out = self.columns[None] < length, Span.packed if packed else Span.over
        # Each copy has its own context, through which a layer may hand keys on to a later one.
        self.spans = {cut: lay_out(real, Context()) for cut in (None, *self.cuts)}

    def find_leak(self, parts: nn.ModuleList) -> _Leak | None:
        """In the first of `parts`."""
        if self._first_change(parts) is None:
            return None
        with WithoutDropout():
            return self._first_change(parts)

    def _first_change(self, parts: nn.ModuleList) -> _Leak | None:
        wanted = self._output(parts, None)
        limit = TOLERANCE * wanted.abs().max()
        outputs = {cut: self._output(parts, cut) for cut in self.cuts}
        for cut, output in outputs.items():
            moved = ((output - wanted)[:cut].abs() > limit).any(1)
            if moved.any():
                return _Leak(int(moved.nonzero()[0]), cut)
        return None

    def _output(self, parts: nn.ModuleList, cut: int | None) -> Tensor:
        x = self.text if cut is None else torch.where(self.columns[:, None] < cut, self.text, 2 * self.other)
        x, span = x.clone().requires_grad_(self.training), self.spans[cut]
        sublayer = scratch_copy(parts).train(self.training)[0]
        with kept_random_state(x.device), torch.set_grad_enabled(self.training):
            if isinstance(sublayer, Positions):
                output = sublayer.add(x, span)
            elif isinstance(sublayer, Mixer):
                state = sublayer.new_state(Stores())
                if sublayer.site.form == "cross":
                    sublayer.remember(self.memory, span, state)
                output = sublayer(x, span, state)
            else:
                output = sublayer(x, span)
        if span.context is not None:
            span.context.losses.clear()  # they would keep the pass's activations alive
        return output[0].detach()


def _sublayers(model: Transformer) -> Iterator[tuple[str, nn.Module]]:
    """Each part of the decoder that could move information between positions, with a name for messages."""
    config, decoder = model.config, model.decoder
    if decoder.positions.defines("add", Positions):
        yield f"the positions {config.positions!r}", decoder.positions
    for layer, block in enumerate(decoder.blocks):
        for pattern, sublayer in [
            (config.decoder_mixer, block.mixer),
            (config.cross_mixer, block.cross_mixer),
            (config.feed_forward, block.feed_forward),
        ]:
            # The usual feed-forwards hold most of the weights, and are products at each position alone.
            if isinstance(sublayer, nn.Module) and type(sublayer) not in (FeedForward, GatedFeedForward):
                place = "cross-attention" if sublayer is block.cross_mixer else "decoder"
                yield f"{for_layer(pattern, layer)!r} in {place} layer {layer}", sublayer


def _cut_count(sublayers: nn.Module, length: int) -> int:
    """Built-in parts have passed the full checks, so only a model with a plug-in is worth many cuts."""
    if all(type(each).__module__.startswith(("headwise.", "torch.")) for each in sublayers.modules()):
        return FEWEST_CUTS
    weights = sum(parameter.numel() for parameter in sublayers.parameters())
    return min(max(int(BUDGET / max(1, weights * length)), FEWEST_CUTS), MOST_CUTS)


def _with_gates_open(module: Module) -> Module:
    """A copy with noise in its weights. A leak may hide behind a zero or a shut gate until it is trained."""
    module = scratch_copy(module).float()
    for parameter in module.parameters():
        spread = parameter[0].numel() ** -0.5 if parameter.dim() > 1 else 0.3
        parameter.clamp_(-3, 3).add_(torch.randn(parameter.shape).to(parameter.device), alpha=0.7 * spread)
    return module
