"""Samples of a translation, for choosing among: epsilon sampling (Hewitt et al. 2022, arXiv 2210.15191)."""

from dataclasses import replace

import numpy as np

from headwise.decoding.beam import Hypothesis, SearchConfig, Tokens, beam_search, likeliest
from headwise.decoding.stepper import Ranking, Sources

EPSILON = 0.02  # a token less likely than this is never drawn, unless it is the likeliest
MOST_CHOICES = 16  # at one step


def draw_samples(
    stepper: Ranking, sources: Sources, tokens: Tokens, limits: np.ndarray, config: SearchConfig
) -> list[list[Hypothesis]]:
    """`config.beam` for each source. Its own ids seed the draws, so they do not depend on its batch."""
    count, wide = config.beam, replace(config, beam=MOST_CHOICES - 1)
    generators = [np.random.default_rng(list(source)) for source in sources]

    def select(
        sentences: np.ndarray, log_probs: np.ndarray, fed: np.ndarray, history: np.ndarray, banned: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each beam goes on with one token. At the first step there is one beam, which becomes them all."""
        gains, choices = likeliest(stepper, fed, history, banned, wide, tokens.vocab_size)
        parents = np.broadcast_to(np.arange(log_probs.size).reshape(log_probs.shape), (len(sentences), count))
        chances = np.exp(gains)
        chances[chances < np.minimum(EPSILON, chances.max(1, keepdims=True))] = 0
        bounds = chances.cumsum(1)[parents]
        points = np.array([generators[sentence].random(count) for sentence in sentences]) * bounds[..., -1]
        drawn = (bounds > points[..., None]).argmax(2)
        return log_probs + gains[parents, drawn], choices[parents, drawn], parents

    return beam_search(stepper, tokens, limits, config, count, select)
