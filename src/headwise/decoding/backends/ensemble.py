"""Several models of one vocabulary as one, which gives each token the mean of their probabilities."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import cast

import numpy as np
import torch
from torch import Tensor

from headwise import engine
from headwise.decoding.backends.plain import PlainBackend
from headwise.decoding.stepper import Sources, Stepper


class EnsembleBackend(PlainBackend):
    """Each member runs on its own fastest backend. The first stands for all where one model is wanted."""

    name = "ensemble"
    rewinds = False

    def __init__(self, members: Sequence[PlainBackend]) -> None:
        super().__init__(members[0].model, members[0].runtime)
        self.members = members
        self.batch_tokens = min(member.batch_tokens for member in members)
        self.batches_at_once = min(member.batches_at_once for member in members)

    @contextmanager
    def start(self, sources: Sources | None, rows: int, length: int) -> Iterator[Stepper]:
        with ExitStack() as stack:
            steppers = [stack.enter_context(member.start(sources, rows, length)) for member in self.members]
            yield cast(Stepper, _Together(steppers))


class _Together:
    """A `Stepper`, but for the methods of a search that takes tokens back."""

    def __init__(self, steppers: Sequence[Stepper]) -> None:
        self.steppers = steppers

    @torch.inference_mode()
    def advance(self, tokens: np.ndarray, every: bool = False) -> Tensor:
        chances = [stepper.advance(tokens, every).float().softmax(-1) for stepper in self.steppers]
        total = sum(chances[1:], chances[0])
        # A token that a glossary forces must keep a finite score, however unlikely it is.
        return total.clamp_(min=torch.finfo().tiny).log_() - math.log(len(chances))

    @torch.inference_mode()
    def best(self, tokens: np.ndarray, k: int, banned: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        logits = self.advance(tokens)
        log_probs, ids = engine.top_log_probs(logits, k, torch.from_numpy(banned).to(logits.device))
        return log_probs.cpu().numpy(), ids.cpu().numpy()

    def keep(
        self, rows: np.ndarray, sentences: np.ndarray | None = None, spent: np.ndarray | None = None
    ) -> None:
        for stepper in self.steppers:
            stepper.keep(rows, sentences, spent)
