"""A diffusion model's loss, which in expectation is an upper bound on a text's negative log-likelihood.

In a block of N tokens, n are hidden, for any n from 1 to N, and their loss counts N / n times. That is the
mean loss of writing the block one token at a time in a random order (Uria et al. 2014), and equals the bound
of masked diffusion (Sahoo et al. 2024, arXiv 2406.07524).
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from headwise.attention import Span, Stores
from headwise.attention.stores import select
from headwise.decoding.runner import Runner
from headwise.engine.span import Context
from headwise.model.transformer import Transformer
from headwise.tasks.hiding import choose_hidden


def diffusion_loss(
    model: Transformer,
    rows: np.ndarray,
    mask: int,
    smoothing: float,
    generator: torch.Generator | None = None,
) -> tuple[Tensor, Tensor]:
    """The summed loss and bound of rows [B, T], which are fed block by block, just as in generation.

    Each block goes in twice, whole and with masks, and only the whole one stays in the cache. So no token can
    be seen before it is predicted.
    """
    device, context, count = model.table("target").device, Context(), len(rows)
    states, whole_rows = model.decoder.new_state(Stores()), torch.arange(count, device=device).repeat(2)
    vectors, gold, weights, start = [], [], [], 0
    for block in torch.from_numpy(rows).to(device).split(model.config.block_tokens, 1):
        size = block.shape[1]
        hidden = choose_hidden(torch.ones_like(block, dtype=torch.bool), generator)
        both = torch.cat([block, block.masked_fill(hidden, mask)])
        span = Span(torch.arange(start, start + size, device=device).expand_as(both), start, context=context)
        vectors.append(model.decoder(model.embed(both, "target"), span, None, states)[count:][hidden])
        select(tuple(state.own for state in states), whole_rows)
        gold.append(block[hidden])
        weights.append((size / hidden.sum(1, keepdim=True)).expand_as(block)[hidden])
        start += size
    logits, wanted, weight = model.logits(torch.cat(vectors)).float(), torch.cat(gold), torch.cat(weights)
    loss = (weight * F.cross_entropy(logits, wanted, reduction="none", label_smoothing=smoothing)).sum()
    bound = (weight * F.cross_entropy(logits.detach(), wanted, reduction="none")).sum() if smoothing else loss
    return loss + rows.size * sum(context.losses) / len(vectors), bound.detach()


@torch.inference_mode()
def estimate_bound(
    runner: Runner, ids: np.ndarray, scored: int, mask: int, generator: torch.Generator
) -> float:
    """In nats, for the last `scored` of `ids`, from one draw of masks for each block."""
    size, nats = runner.config.block_tokens, 0.0
    # What follows the text in its last block is not yet written.
    padded = torch.from_numpy(np.pad(ids, (0, -len(ids) % size), constant_values=mask)).long()
    places = torch.arange(len(padded))
    counted = (places >= len(ids) - scored) & (places < len(ids))
    with runner.start(None, 1, len(padded)) as stepper:
        for block, allowed in zip(padded.split(size), counted.split(size), strict=True):
            if allowed.any():
                hidden = choose_hidden(allowed, generator)
                logits = stepper.advance(block.masked_fill(hidden, mask)[None].numpy(), every=True)
                stepper.rewind(size)
                nats += int(allowed.sum()) * float(
                    F.cross_entropy(logits[0].cpu().float()[hidden], block[hidden])
                )
            stepper.advance(block[None].numpy())
    return nats
