"""Finding the pairs that are not translations, by the scores of a model that is still learning from them.

A pair's evidence is how much likelier its target is after its own source than after another of that length.
For a misaligned pair the two are alike, so its evidence is near zero.
"""

import numpy as np
import torch
import torch.nn.functional as F

from headwise.data.tokens import Frame, TokenPairs
from headwise.engine.hardware import Runtime
from headwise.model.transformer import Transformer
from headwise.tasks.translation.objective import read_back

PASS_PAIRS = 48
LEAST_NEGATIVE = 0.015  # the share of pairs with negative evidence that makes it worth scoring a whole corpus
LEAST_SEPARATION = 2.5  # of the two kinds of pair, in standard deviations
FITTING_ROUNDS = 30


@torch.enable_grad()  # only so that it takes the training kernels; the model must be frozen
def evidence(
    model: Transformer, pairs: TokenPairs, rows: np.ndarray, frame: Frame, runtime: Runtime
) -> np.ndarray:
    """For each of the rows, in nats over the square root of its length, so that chance spreads all alike."""
    found = np.zeros(len(rows))
    by_length = np.argsort(pairs.source_lengths[rows], kind="stable")
    for part in np.array_split(by_length, -(-len(rows) // PASS_PAIRS)):
        source, target = (torch.from_numpy(side).to(runtime.device) for side in pairs.take(rows[part]))
        # Neighbours in a file may be alike, so the other source is from half a pass away.
        with runtime.autocast():
            own, other = (
                _log_likelihoods(model, each, target, frame)
                for each in (source, source.roll(len(part) // 2, 0))
            )
        found[part] = (own - other).cpu().numpy()
    return found / np.sqrt(pairs.target_lengths[rows])


def _log_likelihoods(
    model: Transformer, source: torch.Tensor, target: torch.Tensor, frame: Frame
) -> torch.Tensor:
    real, hidden = target != frame.pad, read_back(model, source, target, frame)
    losses = F.cross_entropy(model.logits(hidden).float(), target[real], reduction="none")
    return -losses.new_zeros(real.shape).masked_scatter(real, losses).sum(1)


def is_clean(found: np.ndarray) -> bool:
    return bool(np.mean(found < 0) < LEAST_NEGATIVE)


def threshold(found: np.ndarray) -> float | None:
    """The evidence below which a pair is likelier misaligned than not, by a mixture of two normal curves.

    None unless one curve lies near zero and the other stands clear of it, as it will not early in a run.
    """
    negative = found[found < 0]
    means = np.array([0, np.quantile(found, 0.75)])
    spreads = np.array([np.sqrt(np.mean(negative**2)), found.std()])
    shares = np.array([len(negative), len(found) - len(negative)])

    def densities(points: np.ndarray) -> np.ndarray:
        return shares / spreads * np.exp(-(((points[:, None] - means) / spreads) ** 2) / 2) + 1e-300

    for _ in range(FITTING_ROUNDS):
        members = (each := densities(found)) / each.sum(1, keepdims=True)
        shares = members.sum(0)
        means = found @ members / shares
        spreads = np.sqrt(((found[:, None] - means) ** 2 * members).sum(0) / shares) + 1e-6
    if means[0] > spreads[0] or means[1] - means[0] < LEAST_SEPARATION * spreads.mean():
        return None
    between = np.linspace(means[0], means[1], 100)
    return float(between[densities(between).argmax(1).argmax()])
