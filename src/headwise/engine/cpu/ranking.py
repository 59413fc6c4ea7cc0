"""Indexers' scores, ranked as they are made. A task takes a few queries through all the keys before them."""

from typing import Any

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from headwise.engine.cpu.jit import blocks, jit, parallel_for
from headwise.engine.cpu.tile import COLUMNS, ROWS, tile
from headwise.engine.cpu.top import choose_best, room_to_rank

QUERIES = 48  # in a task of best_keys
PANELS = 4  # of keys, which stay in the first cache while the queries pass; or of queries, while keys pass


def best_keys(query: Tensor, gates: Tensor, key: Tensor, bias: Tensor, ends: Tensor, count: int) -> Tensor:
    chosen = ends.new_empty(*query.shape[:2], count)
    panels = _panels(key)
    bias = F.pad(bias.expand(key.shape[:2]), (0, -key.shape[1] % (PANELS * COLUMNS)))
    ends = ends.expand(query.shape[:2]).clamp(0, key.shape[1])  # kernels do not check bounds
    _best_keys(*map(_array, (query, gates, panels, bias, ends, chosen)))
    return chosen


def best_blocks(query: Tensor, key: Tensor, block: int, ends: Tensor, count: int) -> Tensor:
    chosen = ends.new_empty(*query.shape[:3], count)
    ends = ends[..., None].expand(query.shape[:3]).clamp(0, key.shape[1] // block)
    arrays = map(_array, (_panels(query.flatten(1, 2)), key, ends.flatten(1), chosen.flatten(1, 2)))
    _best_blocks(*arrays, block)
    return chosen


def _panels(vectors: Tensor) -> Tensor:
    """[B, N, d] as the right-hand operands of `tile`, [B, runs, PANELS, d, COLUMNS]."""
    padded = F.pad(vectors, (0, 0, 0, -vectors.shape[1] % (PANELS * COLUMNS)))
    return padded.unflatten(1, (-1, PANELS, COLUMNS)).mT


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().contiguous().numpy()


@jit
def _multiply(rows: np.ndarray, panels: np.ndarray, out: np.ndarray) -> None:
    for panel in range(PANELS):
        for i in range(0, len(rows), ROWS):
            place = out[i : i + ROWS, panel * COLUMNS : (panel + 1) * COLUMNS]
            tile(rows[i : i + ROWS], panels[panel], place, place, 1.0, 0.0)


@jit
def _keys_for_some(task: int, query: Any, gates: Any, panels: Any, bias: Any, ends: Any, chosen: Any) -> None:
    _, length, heads, width = query.shape
    text, top = divmod(task, blocks(length, QUERIES))
    some = slice(top * QUERIES, (top + 1) * QUERIES)
    rows, gates, ends = query[text, some].reshape(-1, width), gates[text, some], ends[text, some]
    runs = blocks(ends.max(), PANELS * COLUMNS)
    # One run more than is needed keeps the rows from all starting in the same set of the cache.
    scores = np.empty((len(ends), runs | 1, PANELS * COLUMNS), np.float32)
    products = np.empty((len(rows), PANELS * COLUMNS), np.float32)
    for run in range(runs):
        _multiply(rows, panels[text, run], products)
        biases = bias[text, run * PANELS * COLUMNS :]
        for t in range(len(ends)):
            total = scores[t, run]
            for j in range(len(total)):
                total[j] = biases[j]
            for h in range(heads):
                gate, product = gates[t, h], products[t * heads + h]
                for j in range(len(total)):
                    total[j] += gate * max(product[j], np.float32(0))
    room = room_to_rank(ends.max())
    for t in range(len(ends)):
        choose_best(scores[t].reshape(-1)[: ends[t]], chosen[text, some.start + t], room)


@jit
def _best_keys(query: Any, gates: Any, panels: Any, bias: Any, ends: Any, chosen: Any) -> None:
    tasks = len(query) * blocks(query.shape[1], QUERIES)
    parallel_for(_keys_for_some, tasks, (query, gates, panels, bias, ends, chosen))


@jit
def _blocks_for_some(task: int, panels: Any, key: Any, ends: Any, chosen: Any, block: int) -> None:
    """Here the queries are the columns, so that a block's maximum runs down whole vectors."""
    text, run = divmod(task, panels.shape[1])
    some = slice(run * PANELS * COLUMNS, (run + 1) * PANELS * COLUMNS)
    ends = ends[text, some]
    scores = np.empty((len(ends), ends.max()), np.float32)
    products = np.empty((block, PANELS * COLUMNS), np.float32)
    highest = products[0]
    for number in range(scores.shape[1]):
        _multiply(key[text, number * block : (number + 1) * block], panels[text, run], products)
        for i in range(1, block):
            product = products[i]
            for t in range(len(highest)):
                highest[t] = max(highest[t], product[t])
        for t in range(len(ends)):
            scores[t, number] = highest[t]
    room = room_to_rank(scores.shape[1])
    for t in range(len(ends)):
        choose_best(scores[t, : ends[t]], chosen[text, some.start + t], room)


@jit
def _best_blocks(panels: Any, key: Any, ends: Any, chosen: Any, block: int) -> None:
    parallel_for(_blocks_for_some, len(panels) * panels.shape[1], (panels, key, ends, chosen, block))
