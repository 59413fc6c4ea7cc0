"""A start from which a model with sinusoids learns word order as soon as one with rotary positions does.

Sinusoids share their columns with the embeddings, which soon grow to twice their size and drown them. So the
columns of a few waves are kept empty in the embeddings, and each head begins by comparing those waves. The
model itself is unchanged, and other runtimes can hold it.
"""

import torch
from torch import Tensor

from headwise.attention.positions.sinusoidal_halves import SinusoidHalves
from headwise.attention.softmax.multi_head import MultiHeadAttention
from headwise.model.transformer import Stack, Transformer

MOST_WAVES, COLUMNS_FOR_EACH_WAVE = 8, 16
FASTEST_SHARE = 0.35  # of all the waves, among which those are spread: periods of 6 to about 100 tokens
OFFSETS = {"bidirectional": (-1, 1, -2, 2), "causal": (-1, -2, -1, -3), "cross": (0,)}  # of each head in turn
OWN_GAIN, CROSS_GAIN = 1.6, 1.2


def start_locally(model: Transformer) -> None:
    """Heads look at their neighbours, and across at about the same place. Other mixers get only the room."""
    positions = next(module.positions for module in model.children() if isinstance(module, Stack))
    if not isinstance(positions, SinusoidHalves):
        return
    count = min(model.config.d_model // COLUMNS_FOR_EACH_WAVE, MOST_WAVES)
    waves = (torch.arange(count) * FASTEST_SHARE * positions.waves / count).long()
    columns = torch.stack([waves, waves + positions.waves], 1)  # of each one's sine and cosine
    for side in "source", "target":
        model.table(side)[:, columns.flatten()] = 0
    speeds = positions.angles(torch.ones(()), positions.waves - 1)[waves]
    for mixer in model.modules():
        if type(mixer) is MultiHeadAttention:
            # A word's translation is only roughly at its place, so cross-attention has only the slow waves.
            first = count // 2 if mixer.site.form == "cross" else 0
            used = slice(first, first + mixer.site.d_k // 2)
            _aim(mixer, columns[used], speeds[used])


def _aim(mixer: MultiHeadAttention, columns: Tensor, speeds: Tensor) -> None:
    """Make the query at t score the key at s by Σ cos ω(t + offset - s), which peaks at s = t + offset."""
    site = mixer.site
    if site.form == "cross":
        queries, keys = mixer.query.weight, mixer.key_value.weight.split(mixer.key_value.outputs)[0]
    else:
        queries, keys, _ = mixer.query_key_value.weight.split(mixer.query_key_value.outputs)
    gain, offsets = CROSS_GAIN if site.form == "cross" else OWN_GAIN, OFFSETS[site.form]
    for number, head in enumerate(queries.split(site.d_k)):
        _read_waves(head, columns, speeds * offsets[number % len(offsets)], gain)
    for head in keys.split(site.d_k):
        _read_waves(head, columns, speeds * 0, gain)


def _read_waves(head: Tensor, columns: Tensor, angles: Tensor, gain: float) -> None:
    """Add each wave's sine and cosine, advanced by its angle, to two of a head's rows."""
    for number, (pair, angle) in enumerate(zip(columns, angles, strict=True)):
        turn = torch.tensor([[angle.cos(), angle.sin()], [-angle.sin(), angle.cos()]])
        head[2 * number : 2 * number + 2, pair] += gain * turn
