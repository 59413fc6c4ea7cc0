"""How long a translation will be, which a decoder must know before it can write all of it at once."""

from torch import Tensor, nn

from headwise.engine.exact import ExactLinear
from headwise.engine.roles import Role
from headwise.model.config import ModelConfig


class LengthHead(nn.Module):
    """Each source token adds its own share to the length, as the fertilities of Gu et al. 2018 do.

    Mask-predict's paper has a class for each length. A sum also holds for lengths that were never seen.
    """

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.share = ExactLinear(config.d_model, 1, bias=True)
        self.share.roles["weight"] = Role(nn.init.zeros_)
        self.scale = 1 / config.d_model  # so that one step of Adam moves a length by a small part of itself

    def forward(self, means: Tensor, source_lengths: Tensor) -> Tensor:
        """From the mean of each source's encoded vectors, [B, D], to its target's length, [B]."""
        return source_lengths * (1 + self.scale * self.share(means)[:, 0])
