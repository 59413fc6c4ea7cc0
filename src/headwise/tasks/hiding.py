"""Choosing the tokens that a parallel decoder must learn to fill in."""

import torch
from torch import Tensor


def choose_hidden(allowed: Tensor, generator: torch.Generator | None = None) -> Tensor:
    """Some of the N places that `allowed` [..., T] marks in each row. Any number from 1 to N is as likely.

    They are drawn on the CPU, so that a seed gives the same ones on any device.
    """
    draws = torch.rand(*allowed.shape[:-1], allowed.shape[-1] + 1, generator=generator).to(allowed.device)
    counts = (draws[..., :1] * allowed.sum(-1, keepdim=True)).long() + 1
    ranks = draws[..., 1:].masked_fill(~allowed, 2).argsort(-1).argsort(-1)
    return allowed & (ranks < counts)
