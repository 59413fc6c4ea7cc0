"""An objective whose pairs the model revises as it learns: it drops the misaligned, and back-translates."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from headwise.data.tokens import EncodedPair, Sentences, TokenPairs
from headwise.engine.hardware import Runtime
from headwise.model.config import ModelConfig
from headwise.model.costs import weightless
from headwise.model.transformer import Transformer
from headwise.tasks.task import Say
from headwise.tasks.translation import back_translation, misalignment
from headwise.tasks.translation.back_translation import BackTranslator
from headwise.tasks.translation.objective import PairObjective
from headwise.tasks.translation.streams import Stream
from headwise.training.config import TrainingConfig

NEVER = 2**62
FIRST_CHECK, CHECK_GROWTH = 200, 1.25  # for misaligned pairs: the earliest step, and the ratio between checks
LAST_CHECK_SHARE = 0.6  # of the budget, by which scoring must end if what is left is to repay it
PROBE_PAIRS = 600
SHORTEST_ROUND, LONGEST_ROUND = 200, 2000  # the updates that one back-translation serves
_WRITER = "writer."  # before the name of each of its weights


class RevisingObjective(PairObjective):
    """With a back-translator, the streams are one direction and its reverse.

    A revision has, for each stream, "check.N", the step of its next check, and "dropped.N", its misaligned
    rows. For back-translation it has the writer's weights, and "snapshots", the number in their mean. Then it
    has the made pairs, and "round": the step at which they run out, the number of sentences used so far, and
    the step at which they began.
    """

    def __init__(
        self,
        streams: Sequence[Stream],
        shape: ModelConfig,
        config: TrainingConfig,
        runtime: Runtime,
        back_translator: BackTranslator | None,
        is_trained: bool,
    ) -> None:
        if back_translator:
            streams = back_translator.first_streams(*streams)
        super().__init__(streams, config, runtime.device, weightless(shape).packs)
        self.streams, self.shape, self.runtime = streams, shape, runtime
        self.back_translator, self._real = back_translator, list(streams)
        self._epoch_steps = [order.steps_per_epoch for order in self.mixture.orders]
        # A trained model is asked at once, before it can learn the misaligned pairs by heart.
        firsts = [1 if is_trained else max(steps, FIRST_CHECK) for steps in self._epoch_steps]
        self.revision = {
            f"check.{number}": torch.tensor(first if config.drop_misaligned else NEVER)
            for number, first in enumerate(firsts)
        }

    def dropped(self, number: int) -> np.ndarray:
        """The misaligned rows of a stream, worst first."""
        return self.revision.get(f"dropped.{number}", torch.zeros(0, dtype=torch.long)).numpy()

    def sample(self, number: int) -> list[EncodedPair]:
        """Some of the pairs that a stream has trained on to the end, unaltered."""
        stream = self._real[number]
        rows = np.arange(len(stream.pairs)) if stream.kept is None else stream.kept
        return stream.pairs.lists(rows[:: -(-len(rows) // PROBE_PAIRS)])

    def is_due(self, step: int, done: float) -> bool:
        return bool(self._checks_due(step, done)) or self._writing_is_due(step, done)

    def revise(self, weights: Mapping[str, Tensor], step: int, done: float, say: Say) -> dict[str, Tensor]:
        revision = dict(self.revision)
        if numbers := self._checks_due(step, done):
            model = Transformer(self.shape, weights).to(self.runtime.device).eval().requires_grad_(False)
            for number in numbers:
                revision |= self._check(model, number, step, say)
        if not self._writing_is_due(step, done):
            return revision
        if "round" not in revision:
            revision |= self._with_snapshot(weights)
            if self._readiness(step, done) < 1:
                return revision
            say(f"From step {step:,}, the model also learns from text that it back-translates.")
        return revision | self._next_round({name: revision[_WRITER + name] for name in weights}, step)

    def adopt(self, revision: Mapping[str, Tensor]) -> None:
        self.revision |= revision
        streams = self._real = [
            replace(stream, kept=np.delete(np.arange(len(stream.pairs)), dropped))
            if len(dropped := self.dropped(number))
            else stream
            for number, stream in enumerate(self.streams)
        ]
        if self.back_translator and "round" in revision:
            source, target = (
                Sentences(revision[f"{side}.ids"].numpy(), revision[f"{side}.offsets"].numpy())
                for side in ("source", "target")
            )
            made = Stream(TokenPairs(source, target, self.frame.pad), first_step=int(revision["round"][2]))
            streams = self.back_translator.later_streams(streams[0], streams[1], made)
        self.draw_from(streams)

    def _checks_due(self, step: int, done: float) -> list[int]:
        """Scoring a stream takes about as long as an epoch of it."""
        return [
            number
            for number, epoch in enumerate(self._epoch_steps)
            if step >= self.revision[f"check.{number}"] and done * (1 + epoch / step) <= LAST_CHECK_SHARE
        ]

    def _check(self, model: Transformer, number: int, step: int, say: Say) -> dict[str, Tensor]:
        """A few pairs show whether the corpus is clean, or the model cannot tell yet."""
        pairs, frame = self.streams[number].pairs, self.streams[number].frame
        probe = np.random.default_rng(self.config.seed).permutation(len(pairs))[:PROBE_PAIRS]
        found = misalignment.evidence(model, pairs, probe, frame, self.runtime)
        if misalignment.is_clean(found):
            return {f"check.{number}": torch.tensor(NEVER)}
        if (limit := misalignment.threshold(found)) is None:
            return {f"check.{number}": torch.tensor(max(round(step * CHECK_GROWTH), FIRST_CHECK))}
        found = misalignment.evidence(model, pairs, np.arange(len(pairs)), frame, self.runtime)
        rows = np.argsort(found, kind="stable")[: np.count_nonzero(found < limit)]
        say(f"By the model's scores, {len(rows):,} of {len(pairs):,} pairs are misaligned. Dropping them.")
        return {f"check.{number}": torch.tensor(NEVER), f"dropped.{number}": torch.from_numpy(rows)}

    def _writing_is_due(self, step: int, done: float) -> bool:
        """A snapshot for the writer or, once that is complete, a round of made pairs."""
        if self.back_translator is None:
            return False
        if "round" in self.revision:
            return step >= int(self.revision["round"][0])
        to_come = back_translation.SNAPSHOTS - 1 - int(self.revision.get("snapshots", 0))
        return self._readiness(step, done) >= 1 - to_come * back_translation.SNAPSHOT_GAP

    def _readiness(self, step: int, done: float) -> float:
        """Back-translation begins when this reaches 1."""
        epochs = step / self._epoch_steps[1]
        return max(done / back_translation.FIRST_SHARE, epochs / back_translation.FIRST_EPOCHS)

    def _with_snapshot(self, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
        count = int(self.revision.get("snapshots", 0)) + 1
        means = {
            _WRITER + name: self.revision.get(_WRITER + name, tensor).lerp(tensor, 1 / count)
            if tensor.is_floating_point()
            else tensor
            for name, tensor in weights.items()
        }
        return means | {"snapshots": torch.tensor(count)}

    def _next_round(self, writer: Mapping[str, Tensor], step: int) -> dict[str, Tensor]:
        assert self.back_translator is not None
        used = int(self.revision["round"][1]) if "round" in self.revision else 0
        steps = min(max(step // 8, SHORTEST_ROUND), LONGEST_ROUND)
        tokens = steps * self.config.batch_tokens * self.back_translator.made_share
        rows = self.back_translator.next_rows(used, tokens, self.config.seed)
        pairs = self.back_translator.pairs(writer, rows)
        revision = {"round": torch.tensor([step + steps, used + len(rows), step])}
        for number, side in enumerate(("source", "target")):
            made = Sentences.of([pair[number] for pair in pairs])
            revision |= {
                f"{side}.ids": torch.from_numpy(made.ids),
                f"{side}.offsets": torch.from_numpy(made.offsets),
            }
        return revision
