"""Sound as a sequence of vectors (Radford et al. 2022, arXiv 2212.04356, section 2.2)."""

import torch.nn.functional as F
from torch import Tensor, nn

from headwise.engine.layers import Linear
from headwise.model.config import ModelConfig

KERNEL = 3  # the frames that each convolution sees at once
STRIDE = 2  # frames for each position


class Sound(nn.Module):
    """A spectrogram [B, bands, frames] to [B, frames / 2, D], by two convolutions over time.

    Each is a linear layer over neighbouring frames laid side by side, so it runs in any precision.
    """

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.first = Linear(KERNEL * (config.mel_bands or 0), config.d_model, activation="gelu")
        self.second = Linear(KERNEL * config.d_model, config.d_model, activation="gelu")

    def forward(self, spectrogram: Tensor) -> Tensor:
        frames = self.first(_neighbours(spectrogram.mT, stride=1))
        return self.second(_neighbours(frames, STRIDE)).float()


def _neighbours(frames: Tensor, stride: int) -> Tensor:
    """[B, T, C] to [B, T / stride, 3C]: the frame before, the frame itself and the frame after."""
    return F.pad(frames, (0, 0, 1, 1)).unfold(1, KERNEL, stride).mT.flatten(2)
