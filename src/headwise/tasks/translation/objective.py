"""What translation asks of the trainer: a loss on batches of pairs, and scores on held-out ones."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from headwise.data.batches import BatchOrder
from headwise.data.tokens import OWN_FRAME, Frame, TokenPairs
from headwise.decoding.stepper import pad
from headwise.engine.hardware import Runtime
from headwise.engine.span import Context
from headwise.model.config import ModelConfig
from headwise.model.transformer import Transformer
from headwise.pretrained.stored import StoredModel
from headwise.tasks.translation.backend import open_translator
from headwise.tasks.translation.masked_loss import masked_pair_loss
from headwise.tasks.translation.scoring import quick_scores
from headwise.training.config import TrainingConfig


def longest_target(config: ModelConfig) -> int:
    """A parallel decoder is fed both the start and the end token, and any other only the start."""
    return config.max_positions - (1 if config.is_parallel else 0)


def pair_loss(
    model: Transformer,
    source: Tensor,
    target: Tensor,
    smoothing: float,
    frame: Frame = OWN_FRAME,
    generator: torch.Generator | None = None,
) -> tuple[Tensor, Tensor]:
    """The summed loss and negative log-likelihood of right-padded pairs, each within its frame."""
    if model.config.is_parallel:
        return masked_pair_loss(model, source, target, smoothing, frame, generator)
    real, context = target != frame.pad, Context()
    shifted = torch.nn.functional.pad(target[:, :-1], (1, 0), value=frame.start)
    hidden = model.decode(source, source != frame.pad, shifted, real, context)
    loss, likelihood = model.loss(hidden, target[real], smoothing)
    return loss + len(hidden) * sum(context.losses), likelihood


class PairObjective:
    def __init__(
        self,
        pairs: TokenPairs,
        config: TrainingConfig,
        device: torch.device,
        packs: bool,
        frame: Frame = OWN_FRAME,
    ) -> None:
        self.pairs, self.smoothing, self.device, self.frame = pairs, config.label_smoothing, device, frame
        by_length = config.batch_by_length or not packs  # mixed lengths are free only with no padding
        self.order = BatchOrder(
            pairs.source_lengths, pairs.target_lengths, config.batch_tokens, config.seed, by_length
        )

    def batch(self, step: int) -> tuple[np.ndarray, int]:
        rows = self.order.rows(step)
        return rows, int(self.pairs.target_lengths[rows].sum())

    def loss(self, model: Transformer, examples: np.ndarray) -> tuple[Tensor, Tensor]:
        source, target = (torch.from_numpy(side).to(self.device) for side in self.pairs.take(examples))
        return pair_loss(model, source, target, self.smoothing, self.frame)


class PairValidator:
    """Scores weights by likelihood, and by the bare model's greedy translations."""

    def __init__(
        self,
        model: StoredModel,
        pairs: list[tuple[str, str]],
        languages: tuple[str | None, str | None],
        frame: Frame,
        runtime: Runtime,
    ) -> None:
        self.model, self.pairs, self.languages, self.frame, self.runtime = (
            model,
            pairs,
            languages,
            frame,
            runtime,
        )

    def validate(self, weights: Mapping[str, Tensor]) -> dict[str, float]:
        loss = self._likelihood(weights)
        if not np.isfinite(loss):
            return {"loss": loss}
        translator = open_translator(replace(self.model, weights=weights), self.runtime)
        (sources, references), (source_lang, target_lang) = (
            map(list, zip(*self.pairs, strict=True)),
            self.languages,
        )
        results = translator.translate(
            sources, source_lang=source_lang, target_lang=target_lang, beam=1, raw=True
        )
        bleu, chrf = quick_scores([result.text for result in results], references, target_lang)
        return {"loss": loss, "bleu": bleu, "chrf": chrf}

    @torch.inference_mode()
    def _likelihood(self, weights: Mapping[str, Tensor]) -> float:
        device, room = self.runtime.device, longest_target(self.model.config)
        model = Transformer(self.model.config, weights).to(device).eval()
        encoded = self.frame.encode(self.model.vocabulary, self.pairs)
        pairs = sorted(
            ((source[:room], target[:room]) for source, target in encoded), key=lambda pair: len(pair[1])
        )
        total, same_masks = 0.0, torch.Generator().manual_seed(0)
        for start in range(0, len(pairs), 32):
            batch = zip(*pairs[start : start + 32], strict=True)
            source, target = (torch.from_numpy(pad(rows, self.frame.pad)).to(device) for rows in batch)
            with self.runtime.autocast():
                total += float(pair_loss(model, source, target, 0.0, self.frame, same_masks)[1])
        return total / sum(len(target) for _, target in pairs)
