"""Latent attention's start from multi-head attention, after MHA2MLA and TransMLA (Ji; Meng et al. 2025).

The shared key takes, for each rate of turning, what the heads' keys have most in common. The rest of the keys
is no longer turned, and is factored together with the values into the latent.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from headwise.attention.parts import Positions
from headwise.attention.positions.rotary import Rotary
from headwise.attention.softmax.pooling import as_pairs, from_pairs, pair_costs
from headwise.attention.trained import Trained, centred, damped, principal_code, rebuilding

STEADY_SIZE = 3.0  # of the latent's steady dimension, over the usual length of all the others


class Split(NamedTuple):
    """Scores as the sum of two terms: each head's own, and one with a key that all share."""

    query: Tensor  # [H, d_k, D + 1]
    key: Tensor  # [H, d_k, D + 1]
    shared_query: Tensor  # [H, width, D + 1]
    shared_key: Tensor  # [width, D + 1]


def split_keys(trained: Trained, rotary: Positions, width: int) -> Split:
    """`rotary` is what will turn the shared key."""
    if isinstance(old := trained.site.positions, Rotary) and isinstance(rotary, Rotary):
        return _split_turned(trained, old, rotary, width)
    moments = centred(trained.attended_moments)
    shared = principal_code((trained.key_costs @ trained.key).flatten(0, 1), moments, width)
    readers = rebuilding(trained.key, shared, moments)
    return Split(trained.query, trained.key - readers @ shared, readers.mT @ trained.query, shared)


def _split_turned(trained: Trained, old: Rotary, new: Rotary, width: int) -> Split:
    moments, device = trained.attended_moments, trained.key.device
    query, key = as_pairs(trained.query[:, : old.turned]), as_pairs(trained.key[:, : old.turned])
    costs, rates = pair_costs(trained.key_costs, old.turned), old.frequencies(device)
    shared_queries, shared_keys = [], []
    for rate in new.frequencies(device):
        pair = int((rates / rate).log().abs().argmin())
        shared = principal_code(costs[:, pair, None] * key[:, pair], moments, 1)
        readers = rebuilding(key[:, pair], shared, moments)
        key[:, pair] -= readers @ shared
        shared_queries.append(readers.conj() * query[:, pair])
        shared_keys.append(shared[0])
    # What is no longer turned meets its query at the mean of the angles at which its head used to look.
    angles = torch.arange(trained.distances.shape[1], device=device)[:, None] * rates
    mean_turns = trained.distances.to(key.dtype) @ (1j * angles).exp()
    key = key * mean_turns.conj()[..., None]
    unturned = 0, 0, 0, width - new.turned
    return Split(
        trained.query,
        torch.cat([from_pairs(key), trained.key[:, old.turned :]], 1),
        F.pad(from_pairs(torch.stack(shared_queries, 1)), unturned),
        F.pad(from_pairs(torch.stack(shared_keys)), unturned),
    )


def steady_code(costed: Tensor, moments: Tensor, rank: int) -> Tensor:
    """The projection [rank, D + 1] to a latent that, once normed, best serves `costed` [H, n, D + 1]."""
    code = principal_code(costed.flatten(0, 1), centred(moments), rank - 1)
    code[:, -1] -= code @ moments[-1]
    # The norm would lose each latent's length, so that is set by one more dimension, large and steady.
    code = F.pad(code, (0, 0, 0, 1))
    code[-1, -1] = STEADY_SIZE * rank**0.5
    return code


def expansion(trained: Trained, projections: Tensor, latents: Tensor) -> Tensor:
    """The matrix that best gives `projections` [H, n, D + 1], from the latent of each input, [N, rank]."""
    weighted = latents.T * (trained.attended + 1 / len(latents))
    inputs = torch.linalg.solve(damped(weighted @ latents), weighted @ trained.inputs)
    return projections.flatten(0, 1) @ inputs.T
