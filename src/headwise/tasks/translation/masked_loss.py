"""Mask-predict's loss (Ghazvininejad et al. 2019, arXiv 1904.09324): hidden tokens, and the length."""

import torch
import torch.nn.functional as F
from torch import Tensor

from headwise.data.tokens import Frame
from headwise.engine.span import Context
from headwise.model.heads import pool
from headwise.model.transformer import Transformer
from headwise.tasks.hiding import choose_hidden

LENGTH_WEIGHT = 0.5  # of a sentence's error in length, beside one token's loss


def masked_pair_loss(
    model: Transformer,
    source: Tensor,
    target: Tensor,
    smoothing: float,
    frame: Frame,
    generator: torch.Generator | None = None,
) -> tuple[Tensor, Tensor]:
    """As `pair_loss`. The hidden tokens' mean stands for all of the targets' tokens, so that sums compare."""
    assert model.length_head is not None and frame.mask is not None
    draft = F.pad(target, (1, 0), value=frame.start)
    real, source_real, context = draft != frame.pad, source != frame.pad, Context()
    # The start and the end are always shown, which tells every token how far it is from both.
    writable = real & (draft != frame.eos)
    writable[:, : 1 + len(frame.before_target)] = False
    hidden = choose_hidden(writable, generator)

    memory = model.encode(*model.lay_out(source, source_real, context))
    vectors = model.attend_to(memory, draft.masked_fill(hidden, frame.mask), real, context)
    loss, likelihood = model.loss(vectors[hidden[real]], draft[hidden], smoothing)

    encoded = memory.vectors[0] if model.packs else memory.vectors[source_real]
    source_lengths = source_real.sum(1)
    lengths = model.length_head(pool(encoded, source_lengths, "mean"), source_lengths)
    length_loss = F.smooth_l1_loss(lengths, writable.sum(1).float(), reduction="sum")

    tokens = (target != frame.pad).sum()
    scale = tokens / hidden.sum().clamp(min=1)
    return scale * loss + LENGTH_WEIGHT * length_loss + tokens * sum(context.losses), scale * likelihood
