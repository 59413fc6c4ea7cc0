"""What a conversion asks of the trainer: to imitate the original, and never to learn the text itself.

At first each new layer is given the original's input and must give its output, which needs no pass backwards
through the model and no logits. Then the whole model must predict what the original does.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from headwise.attention import Mixer, Stores
from headwise.data.token_stream import RowOrder, TokenStream
from headwise.engine.hardware import Runtime
from headwise.engine.span import Context
from headwise.model.config import ModelConfig
from headwise.model.transformer import Transformer
from headwise.pretrained.stored import StoredModel
from headwise.tasks.converting.passes import mixers_of, read_rows, relative_error, span_of, watching
from headwise.tasks.converting.predictions import Predictions
from headwise.tasks.converting.target import without_dropout
from headwise.training.config import TrainingConfig

# Adam adjusts quickly to gradients that grow and slowly to those that shrink, so the first stage's are small.
MATCHING_WEIGHT = 0.01


class Score(NamedTuple):
    loss: float  # nats a token
    divergence: float  # from the original, in the same


class Original:
    """The model that is being converted."""

    def __init__(self, stored: StoredModel, runtime: Runtime) -> None:
        self.weights = {name: stored.weights[name].contiguous() for name in stored.weights}
        self.runtime, self._start = runtime, stored.tokens.start[:1]
        self.model = self.ready(without_dropout(stored.config), self.weights)
        self.predictions = Predictions(self.model, runtime)

    def ready(self, config: ModelConfig, weights: Mapping[str, Tensor]) -> Transformer:
        return Transformer(config, weights).to(self.runtime.device).eval().requires_grad_(False)

    def opened(self, rows: np.ndarray) -> Tensor:
        """Rows [B, T] as inputs. A model that has a token to start with always gets it first."""
        inputs = torch.tensor(rows, device=self.runtime.device)
        if self._start:
            inputs[:, 0] = self._start[0]
        return inputs

    @torch.no_grad()
    def compare(self, others: Sequence[Transformer], inputs: np.ndarray, gold: np.ndarray) -> list[Score]:
        """Its own score on rows [B, T], and then theirs."""
        sums = []
        for row, wanted in zip(self.opened(inputs).split(1), torch.tensor(gold), strict=True):
            with self.runtime.autocast():
                hiddens = [read_rows(model, row)[0] for model in (self.model, *others)]
            sums.append(self.predictions.compare(hiddens, wanted.to(row.device)))
        return [Score(*each) for each in (torch.stack(sums).sum(0) / gold.size).tolist()]


class Imitation:
    def __init__(
        self,
        original: Original,
        stream: TokenStream,
        config: TrainingConfig,
        layers: Sequence[int],
        matching_share: float,
    ) -> None:
        self.original, self.stream, self.layers = original, stream, layers
        self.matching_share, self.matches = matching_share, matching_share > 0
        self.length = min(config.max_length, len(stream))
        self.order = RowOrder(
            len(stream), self.length, max(1, config.batch_tokens // self.length), config.seed
        )

    def reach(self, done: float) -> None:
        self.matches = done < self.matching_share

    def batch(self, step: int) -> tuple[np.ndarray, int]:
        starts = self.order.starts(step)
        return starts, len(starts) * self.length

    def loss(self, model: Transformer, examples: np.ndarray) -> tuple[Tensor, Tensor]:
        rows, context = self.original.opened(self.stream.take(examples, self.length)[0]), Context()
        loss = (self._layers_error if self.matches else self._divergence)(model, rows, context)
        return (loss + rows.numel() * sum(context.losses)) * (MATCHING_WEIGHT if self.matches else 1), loss

    def _layers_error(self, model: Transformer, rows: Tensor, context: Context) -> Tensor:
        mixers, errors = mixers_of(model), []

        def match(old: Mixer, x: Tensor, y: Tensor) -> None:
            new = mixers[old.site.layer]
            errors.append(relative_error(new(x, span_of(x, context), new.new_state(Stores())), y))

        with watching(self.original.model, self.layers, match):
            read_rows(self.original.model, rows)
        return torch.stack(errors).mean() * rows.numel()

    def _divergence(self, model: Transformer, rows: Tensor, context: Context) -> Tensor:
        wanted = read_rows(self.original.model, rows).flatten(0, 1)
        return self.original.predictions.divergence(read_rows(model, rows, context).flatten(0, 1), wanted)


@dataclass(frozen=True)
class ImitationValidator:
    original: Original
    shape: ModelConfig
    rows: tuple[np.ndarray, np.ndarray]
    tokens_per_byte: float

    def validate(self, weights: Mapping[str, Tensor]) -> dict[str, float]:
        """The loss is the divergence."""
        _, score = self.original.compare([self.original.ready(self.shape, weights)], *self.rows)
        return {"loss": score.divergence, "bits_per_byte": score.loss * self.tokens_per_byte / math.log(2)}
