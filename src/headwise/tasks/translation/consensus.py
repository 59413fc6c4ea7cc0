"""Minimum Bayes risk: the candidate that is most like a model's samples, by chrF.

Each is scored once, against the samples' mean n-gram counts (Vamvas and Sennrich 2024, arXiv 2402.04251), so
the cost grows with their number and not with its square.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from headwise.translating.backend import Candidate

ORDERS = 6


def by_consensus(beam: list[Candidate], samples: list[Candidate]) -> list[Candidate]:
    """Both kinds, best first. A sample is seldom the likeliest, so the beam says how sure the model is."""
    candidates = list({each.text: each for each in reversed([*beam, *samples])}.values())[::-1]
    scores = pooled_chrf([each.text for each in candidates], [each.text for each in samples])
    ranked = sorted(zip(candidates, scores, strict=True), key=lambda each: (not each[0].ended, -each[1]))
    return [candidate._replace(log_prob=beam[0].log_prob) for candidate, _ in ranked]


def pooled_chrf(candidates: Sequence[str], samples: Sequence[str]) -> np.ndarray:
    """Each candidate's, from 0 to 100, with β = 1. The usual 2 favours recall, and so pads a translation."""
    texts = list(dict.fromkeys([*candidates, *samples]))
    times = Counter(samples)
    weights = np.array([times[text] for text in texts]) / len(samples)
    letters = ["".join(text.split()) for text in texts]
    sizes = np.array(list(map(len, letters)))
    codes = np.frombuffer("".join(letters).encode("utf-32-le", "surrogatepass"), np.uint32).astype(np.int64)
    owners = np.repeat(np.arange(len(texts)), sizes)
    room = np.repeat(sizes.cumsum(), sizes) - np.arange(len(codes))  # from each letter to its text's end

    precision, recall, orders = np.zeros((3, len(texts)))
    grams = np.zeros_like(codes)  # a number for the n-gram that starts at each letter
    for order in range(ORDERS):
        distinct, grams = np.unique(grams << 21 | np.roll(codes, -order), return_inverse=True)
        whole = room > order
        cells, counts = np.unique(owners[whole] * len(distinct) + grams[whole], return_counts=True)
        text, gram = np.divmod(cells, len(distinct))
        pool = np.bincount(gram, counts * weights[text], len(distinct))
        matches = np.bincount(text, np.minimum(counts, pool[gram]), len(texts))
        if pool.any():  # as in sacreBLEU, an order that either side is too short for does not count
            precision += matches / np.maximum(sizes - order, 1)
            recall += matches / pool.sum()
            orders += sizes > order
    denominator = np.maximum(orders * (precision + recall), 1e-12)
    scores = dict(zip(texts, 200 * precision * recall / denominator, strict=True))
    return np.array([scores[candidate] for candidate in candidates])
