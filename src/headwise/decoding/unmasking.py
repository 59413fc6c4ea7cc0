"""Block diffusion (Arriola et al. 2025, arXiv 2503.09573): fill a block of masks, cache it, and go on.

Each pass reveals the places at which the model is surest, and draws a token for each. The places are chosen
before the draws, so a likely token is not favoured twice. Tokens of one pass are drawn without regard to one
another, which is the price of fewer passes.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from headwise.decoding.sampling import BEFORE_CHUNK, Drawn, Generation, Rules, SamplingConfig, as_array, odds
from headwise.decoding.stepper import Stepper

if TYPE_CHECKING:
    from headwise.decoding.runner import Runner


class Unmasking(Generation):
    """Prompts are taken one after another. When the context is full, its later half starts a new one."""

    def __init__(
        self,
        runner: "Runner",
        prompts: Sequence[Sequence[int]],
        config: SamplingConfig,
        rules: Rules,
        sources: None = None,
        streams: Sequence[int] | None = None,
        *,
        mask: int,
        on_pass: Callable[[list[int]], object] | None = None,
    ) -> None:
        """`on_pass` is shown the block after each pass, with `mask` where nothing is written yet."""
        super().__init__(runner, prompts, config, rules, sources, streams)
        self.limits = [config.max_tokens] * len(prompts)
        self.mask, self.on_pass = mask, on_pass
        self.size = runner.config.block_tokens

    def __iter__(self) -> Iterator[Drawn]:
        context = self.runner.config.max_positions
        for row, prompt in enumerate(self.prompts):
            text, random, start = list(prompt), self._random(row), 0
            while row not in self._over:
                with self.runner.start(None, 1, context) as stepper:
                    yield from self._continue(
                        row, text, range(start, start + context, self.size), stepper, random
                    )
                start += context // self.size // 2 * self.size

    def _continue(
        self, row: int, text: list[int], blocks: range, stepper: Stepper, random: np.random.Generator
    ) -> Iterator[Drawn]:
        for start in blocks:
            BEFORE_CHUNK.get()()
            if len(known := text[start : start + self.size]) < self.size:
                for token in self._filled(known, stepper, random)[len(known) :]:
                    text.append(token)
                    yield self._drawn(row, text)
                    if row in self._over:
                        return
            stepper.advance(np.array([text[start : start + self.size]]))  # later blocks see it with no masks

    def _filled(self, known: list[int], stepper: Stepper, random: np.random.Generator) -> list[int]:
        block = np.array(known + [self.mask] * (self.size - len(known)))
        passes = min(self.config.passes or self.size, self.size - len(known))
        for left in range(passes, 0, -1):
            (hidden,) = (block == self.mask).nonzero()
            logits = as_array(stepper.advance(block[None], every=True))[0, hidden]
            stepper.rewind(self.size)
            logits[:, self._never] = -np.inf
            # The total of the probabilities over that of the likeliest token: 1 if the model is certain.
            doubts = np.exp(logits - logits.max(1, keepdims=True)).sum(1)
            for index in doubts.argsort(kind="stable")[: len(hidden) // left]:
                block[hidden[index]] = odds(logits[index], self.config).draw(random)
            if self.on_pass is not None:
                self.on_pass(block.tolist())
        return block.tolist()
