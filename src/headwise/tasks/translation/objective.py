"""What translation asks of the trainer: a loss on batches of pairs, and scores on held-out ones."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from headwise.data.tokens import OWN_FRAME, EncodedPair, Frame
from headwise.decoding.stepper import pad
from headwise.engine.hardware import Runtime
from headwise.engine.span import Context
from headwise.model.config import ModelConfig
from headwise.model.transformer import Transformer
from headwise.pretrained.stored import StoredModel
from headwise.tasks.translation.backend import open_translator
from headwise.tasks.translation.masked_loss import masked_pair_loss
from headwise.tasks.translation.r_drop import r_drop_loss
from headwise.tasks.translation.scoring import quick_scores
from headwise.tasks.translation.streams import Mixture, Stream
from headwise.training.config import TrainingConfig


def longest_target(config: ModelConfig) -> int:
    """A parallel decoder is fed both the start and the end token, and any other only the start."""
    return config.max_positions - (1 if config.is_parallel else 0)


def read_back(
    model: Transformer, source: Tensor, target: Tensor, frame: Frame, context: Context | None = None
) -> Tensor:
    """The decoder's output before each real token of right-padded targets, [tokens, D]."""
    shifted = torch.nn.functional.pad(target[:, :-1], (1, 0), value=frame.start)
    return model.decode(source, source != frame.pad, shifted, target != frame.pad, context)


def pair_loss(
    model: Transformer,
    source: Tensor,
    target: Tensor,
    smoothing: float,
    frame: Frame = OWN_FRAME,
    generator: torch.Generator | None = None,
    *,
    r_drop: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """The summed loss and negative log-likelihood of right-padded pairs, each within its frame."""
    if model.config.is_parallel:
        return masked_pair_loss(model, source, target, smoothing, frame, generator)
    gold, context = target[target != frame.pad], Context()
    if r_drop:  # its two passes are the halves of one batch
        hidden = read_back(model, source.repeat(2, 1), target.repeat(2, 1), frame, context)
        loss, likelihood = r_drop_loss(model, hidden.unflatten(0, (2, -1)), gold, smoothing, r_drop)
    else:
        loss, likelihood = model.loss(read_back(model, source, target, frame, context), gold, smoothing)
    return loss + len(gold) * sum(context.losses), likelihood


class PairObjective:
    """Its examples are [pairs, 2, length]: each a source and a target, padded on the right."""

    def __init__(
        self, streams: Sequence[Stream], config: TrainingConfig, device: torch.device, packs: bool
    ) -> None:
        self.config, self.device, self.frame = config, device, streams[0].frame
        self._by_length = config.batch_by_length or not packs  # mixed lengths are free only with no padding
        self.draw_from(streams)

    def draw_from(self, streams: Sequence[Stream]) -> None:
        self.mixture = Mixture(streams, self.config.batch_tokens, self.config.seed, self._by_length)

    def batch(self, step: int) -> tuple[np.ndarray, int]:
        pairs = self.mixture.pairs(step)
        examples = pad([side for pair in pairs for side in pair], self.frame.pad)
        return examples.reshape(len(pairs), 2, -1), sum(len(target) for _, target in pairs)

    def sides(self, examples: np.ndarray) -> tuple[Tensor, Tensor]:
        """The sources and the targets, each no wider than it needs to be."""
        widths = (examples != self.frame.pad).any(0).sum(1)
        source, target = (torch.from_numpy(examples[:, side, : widths[side]]).long() for side in (0, 1))
        return source.to(self.device), target.to(self.device)

    def loss(self, model: Transformer, examples: np.ndarray) -> tuple[Tensor, Tensor]:
        (source, target), config = self.sides(examples), self.config
        return pair_loss(model, source, target, config.label_smoothing, self.frame, r_drop=config.r_drop)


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
        loss = self.likelihood(weights)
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
    def likelihood(self, weights: Mapping[str, Tensor], encoded: list[EncodedPair] | None = None) -> float:
        """The loss for each token of its own pairs, or of those that are given."""
        device, room = self.runtime.device, longest_target(self.model.config)
        model = Transformer(self.model.config, weights).to(device).eval()
        encoded = encoded or self.frame.encode(self.model.vocabulary, self.pairs)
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


class DirectionsValidator:
    """The mean scores of several directions, and each one's own, as in "bleu en → de"."""

    def __init__(self, validators: Sequence[PairValidator]) -> None:
        self.validators = {"{} → {}".format(*each.languages): each for each in validators}

    def validate(self, weights: Mapping[str, Tensor]) -> dict[str, float]:
        found = {direction: each.validate(weights) for direction, each in self.validators.items()}
        common = [name for name in ("loss", "bleu", "chrf") if all(name in each for each in found.values())]
        means = {name: fmean(each[name] for each in found.values()) for name in common}
        return means | {
            f"{name} {direction}": found[direction][name] for direction in found for name in common
        }
