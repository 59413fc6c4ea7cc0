"""What language modelling asks of the trainer: a loss on rows of text, and scores on held-out ones."""

import math
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from headwise.data.token_stream import RowOrder, TokenStream
from headwise.engine.hardware import Runtime
from headwise.engine.span import Context
from headwise.model.transformer import Transformer
from headwise.pretrained.stored import SpecialTokens, StoredModel
from headwise.tasks.lm.diffusion import diffusion_loss
from headwise.training.config import TrainingConfig

VALIDATION_PASS_TOKENS = 2048


def rows_loss(
    model: Transformer,
    inputs: np.ndarray,
    gold: np.ndarray,
    tokens: SpecialTokens,
    smoothing: float,
    generator: torch.Generator | None = None,
) -> tuple[Tensor, Tensor]:
    """The summed loss and negative log-likelihood of rows [B, T] from a token stream.

    A row is cut wherever a document starts. Each piece counts its positions from 0, and sees no other.
    A diffusion model's blocks take no notice of documents, and it learns their borders from the end token.
    """
    if model.config.is_parallel:
        assert tokens.mask is not None
        return diffusion_loss(model, gold, tokens.mask, smoothing, generator)
    opens = inputs == tokens.eos
    inputs = np.where(opens, (*tokens.start, tokens.eos)[0], inputs)
    opens[:, 0] = True
    lengths = np.diff(np.flatnonzero(opens), append=opens.size)
    return pieces_loss(model, inputs.ravel(), lengths, gold.flatten(), tokens.pad, smoothing)


def pieces_loss(
    model: Transformer,
    inputs: np.ndarray,
    lengths: np.ndarray,
    gold: np.ndarray,
    pad: int,
    smoothing: float,
    learnt: np.ndarray | None = None,
) -> tuple[Tensor, Tensor]:
    """The same for pieces that lie end to end, over the tokens that the mask `learnt` marks, or else all."""
    real = np.arange(lengths.max()) < lengths[:, None]
    pieces = np.full(real.shape, pad)
    pieces[real] = inputs
    device, context = model.table("target").device, Context()
    pieces_there, real_there, gold_there = (torch.from_numpy(x).to(device) for x in (pieces, real, gold))
    hidden = model.decode(None, None, pieces_there, real_there, context)
    if learnt is not None:
        places = torch.from_numpy(np.flatnonzero(learnt)).to(device)
        hidden, gold_there = hidden[places], gold_there[places]
    loss, likelihood = model.loss(hidden, gold_there, smoothing)
    return loss + len(hidden) * sum(context.losses), likelihood


class TextObjective:
    def __init__(self, stream: TokenStream, tokens: SpecialTokens, config: TrainingConfig) -> None:
        self.stream, self.tokens, self.config = stream, tokens, config
        rows = max(1, config.batch_tokens // config.max_length)
        self.length = min(config.max_length, len(stream))  # a longer row would only go round again
        self.order = RowOrder(len(stream), self.length, rows, config.seed)

    def batch(self, step: int) -> tuple[np.ndarray, int]:
        starts = self.order.starts(step)
        return starts, len(starts) * self.length

    def loss(self, model: Transformer, examples: np.ndarray) -> tuple[Tensor, Tensor]:
        rows = self.stream.take(examples, self.length)
        return rows_loss(model, *rows, self.tokens, self.config.label_smoothing)


def validation_rows(tokens: int, config: TrainingConfig) -> tuple[np.ndarray, int]:
    """The starts of rows that do not overlap, spread evenly through the text, and their length."""
    length = min(config.max_length, tokens)
    whole_rows = tokens // length
    count = min(whole_rows, max(1, config.valid_tokens // length))
    return np.arange(count) * whole_rows // count * length, length


class TextValidator:
    def __init__(
        self,
        model: StoredModel,
        stream: TokenStream,
        text_bytes: int,
        config: TrainingConfig,
        runtime: Runtime,
    ) -> None:
        self.model, self.stream, self.runtime = model, stream, runtime
        self.starts, self.length = validation_rows(len(stream), config)
        self.tokens_per_byte = len(stream) / text_bytes

    @torch.inference_mode()
    def validate(self, weights: Mapping[str, Tensor]) -> dict[str, float]:
        model = Transformer(self.model.config, weights).to(self.runtime.device).eval()
        total, rows = 0.0, max(1, VALIDATION_PASS_TOKENS // self.length)
        same_masks = torch.Generator().manual_seed(0)
        for first in range(0, len(self.starts), rows):
            inputs, gold = self.stream.take(self.starts[first : first + rows], self.length)
            with self.runtime.autocast():
                total += float(rows_loss(model, inputs, gold, self.model.tokens, 0.0, same_masks)[1])
        loss = total / (len(self.starts) * self.length)
        return {"loss": loss, "bits_per_byte": loss * self.tokens_per_byte / math.log(2)}
