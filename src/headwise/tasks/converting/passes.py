"""Passes of a model over whole rows of text, and what its layers of attention see meanwhile."""

from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor
from torch.utils.hooks import RemovableHandle

from headwise.attention import Mixer, Span
from headwise.engine.span import Context
from headwise.model.transformer import Transformer


def mixers_of(model: Transformer) -> list[Mixer]:
    return [block.mixer for block in model.decoder.blocks]  # type: ignore[misc]


def span_of(rows: Tensor, context: Context) -> Span:
    return Span(torch.arange(rows.shape[1], device=rows.device).expand(len(rows), -1), context=context)


def read_rows(model: Transformer, rows: Tensor, context: Context | None = None) -> Tensor:
    """The last layer's output [B, T, D]."""
    return model.decoder(model.embed(rows, "target"), span_of(rows, context or Context()))


@contextmanager
def watching(
    model: Transformer, layers: Collection[int], watch: Callable[[Mixer, Tensor, Tensor], None]
) -> Iterator[None]:
    """On the next pass, `watch` is given the mixer of each of these layers, its input and its output."""
    hooks: dict[Mixer, RemovableHandle] = {}

    def once(mixer: Mixer, arguments: tuple[Tensor, ...], output: Tensor) -> None:
        hooks[mixer].remove()  # so that `watch` may call it
        watch(mixer, arguments[0], output)

    with ExitStack() as stack:
        for mixer in (mixers_of(model)[layer] for layer in layers):
            hooks[mixer] = stack.enter_context(mixer.register_forward_hook(once))
        yield


def relative_error(found: Tensor, wanted: Tensor) -> Tensor:
    """The share of the variance of `wanted` [B, T, D] that is missed: 0 for a copy, and 1 for its mean."""
    variance = wanted.float().var((0, 1), correction=0).mean()
    return (found.float() - wanted.float()).square().mean() / variance.clamp(min=1e-12)
