"""How two models' predictions of the next token differ. Logits exist for a few tokens at a time."""

import torch
import torch.nn.functional as F
from torch import Tensor

from headwise import engine
from headwise.engine.exact import without_autocast
from headwise.engine.hardware import Runtime
from headwise.model.transformer import Transformer

LOGITS_AT_ONCE = {"cpu": 2**22 + 2**21, "cuda": 2**27}


class Predictions:
    """The output layer, which a conversion leaves as it is, and which both models therefore share."""

    def __init__(self, model: Transformer, runtime: Runtime) -> None:
        table, self._bias, self._cap = model.table("output"), model.output_bias, model.config.logit_cap
        # GPT-2's logits all lie near -100, where bf16 has steps of 0.5. So their mean is kept apart.
        self._mean = table.mean(0)
        self._table = (table - self._mean).to(torch.bfloat16 if runtime.precision == "bf16" else table.dtype)
        self._rows = max(1, LOGITS_AT_ONCE[runtime.device.type] // len(table))

    def log_probs(self, hidden: Tensor) -> Tensor:
        """[tokens, D] to [tokens, vocabulary]."""
        with without_autocast(hidden.device):
            logits = F.linear(hidden.to(self._table.dtype), self._table).float()
            if self._bias is not None:
                logits = logits + self._bias
            if self._cap:  # without one, the mean changes no probability
                logits = engine.soft_cap(logits + (hidden.float() @ self._mean)[:, None], self._cap)
            return logits.log_softmax(-1)

    def divergence(self, hidden: Tensor, wanted: Tensor) -> Tensor:
        """KL(original ‖ converted), summed over [tokens, D] of each, with a gradient for `hidden`."""
        total, gradients = hidden.new_zeros(()), []
        for part, wanted_part in zip(
            hidden.detach().split(self._rows), wanted.split(self._rows), strict=True
        ):
            found, target = self.log_probs(part.requires_grad_()), self.log_probs(wanted_part)
            shares = target.exp()
            total += _divergence(found.detach(), target, shares)
            gradients += torch.autograd.grad(found, part, shares.neg_())
        # A term whose value is zero carries the gradient, so that no logits are kept for the backward pass.
        return total + ((hidden - hidden.detach()) * torch.cat(gradients)).sum()

    def compare(self, hiddens: list[Tensor], gold: Tensor) -> Tensor:
        """[models, 2]: each one's summed negative log-likelihood of `gold`, and divergence from the first."""
        sums = torch.zeros(len(hiddens), 2, dtype=torch.float64, device=gold.device)
        for ids, *parts in zip(*(each.split(self._rows) for each in (gold, *hiddens)), strict=True):
            found = [self.log_probs(part) for part in parts]
            shares = found[0].exp()
            for own, log_probs in zip(sums, found, strict=True):
                own[0] += F.nll_loss(log_probs, ids, reduction="sum")
                own[1] += _divergence(log_probs, found[0], shares)
        return sums


def _divergence(found: Tensor, target: Tensor, shares: Tensor) -> Tensor:
    return (target - found).mul_(shares).sum()
