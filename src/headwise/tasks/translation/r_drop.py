"""R-Drop (Liang et al. 2021, arXiv 2106.14448): two passes with different dropout are taught to agree.

For predictions p and q of one token, the loss is half of CE(p) + CE(q) + α (KL(p‖q) + KL(q‖p)) / 2.
"""

from typing import Any

import torch
from torch import Tensor

from headwise.engine.twins import first_order
from headwise.model.transformer import Transformer

# On a CPU, the logits of each pass that are in one array, which glibc reuses only if it is small, and those
# that are worked on at once, so that they stay in the cache.
HELD, CACHED = 1 << 21, 1 << 16


def r_drop_loss(
    model: Transformer, hidden: Tensor, gold: Tensor, smoothing: float, weight: float
) -> tuple[Tensor, Tensor]:
    """The summed loss and negative log-likelihood of both passes' hidden states, [2, tokens, D]."""
    rows, sums = _rows(HELD, model.config.vocab_size, gold), []
    for states, tokens in zip(hidden.split(rows, 1), gold.split(rows), strict=True):
        logits = model.logits(states.flatten(0, 1)).unflatten(0, (2, -1))
        sums.append(_RDrop.apply(logits, tokens, smoothing, weight))
    loss, likelihood = map(torch.stack, zip(*sums, strict=True))
    return loss.sum(), likelihood.sum()


def _rows(logits: int, vocabulary: int, gold: Tensor) -> int:
    return max(logits // vocabulary, 1) if gold.is_cpu else len(gold)


class _RDrop(torch.autograd.Function):
    """Autograd would keep a dozen arrays of the logits' size, which makes an update four times as slow."""

    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, gold: Tensor, smoothing: float, weight: float
    ) -> tuple[Tensor, ...]:
        rows, gradient = _rows(CACHED, logits.shape[2], gold), torch.empty_like(logits)
        slices = zip(logits.split(rows, 1), gold.split(rows), gradient.split(rows, 1), strict=True)
        sums = torch.stack([_losses(*each, smoothing, weight) for each in slices])
        loss, likelihood = sums[:, 0].sum(), sums[:, 1].sum()
        ctx.save_for_backward(gradient)
        ctx.mark_non_differentiable(likelihood)
        return loss, likelihood

    @staticmethod
    @first_order
    def backward(ctx: Any, scale: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        return ctx.saved_tensors[0] * scale, None, None, None


def _losses(logits: Tensor, gold: Tensor, gradient: Tensor, smoothing: float, weight: float) -> Tensor:
    """The loss and the negative log-likelihood. It writes the first one's gradient."""
    log_probs, gold = logits.float().log_softmax(-1), gold[:, None].expand(2, -1, 1)
    probs, of_gold = log_probs.exp(), log_probs.gather(2, gold)
    other_target = smoothing / (logits.shape[2] - 1)  # the target probability of each token but the gold one
    gold_excess = 1 - smoothing - other_target
    entropy = -gold_excess * of_gold.sum() - other_target * log_probs.sum()

    terms = log_probs.sub_(log_probs.flip(0)).mul_(probs)  # p log(p / q), and q log(q / p)
    divergences = terms.sum(-1, keepdim=True)
    # For p's logits, the two divergences have the gradient p log(p / q) - p KL(p‖q) + p - q.
    twice = terms.sub_(probs.flip(0)).mul_(weight / 2).addcmul_(probs, 1 + weight / 2 * (1 - divergences))
    twice.sub_(other_target).scatter_add_(2, gold, torch.full_like(of_gold, -gold_excess))
    torch.mul(twice, 0.5, out=gradient)
    return torch.stack([entropy + weight / 2 * divergences.sum(), -of_gold.sum()]) / 2
