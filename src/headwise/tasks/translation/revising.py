"""An objective whose pairs the model revises as it learns: it drops the misaligned, and back-translates."""

import math
from collections.abc import Callable, Mapping, Sequence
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
    has a round of made pairs, with its first step, its end, its weight and the sentences used so far.

    `same_pairs` takes rows of a stream, and gives them in each stream that has those pairs.
    """

    def __init__(
        self,
        streams: Sequence[Stream],
        shape: ModelConfig,
        config: TrainingConfig,
        runtime: Runtime,
        back_translator: BackTranslator | None,
        same_pairs: Callable[[np.ndarray, int], dict[int, np.ndarray]],
        *,
        is_trained: bool,
    ) -> None:
        if back_translator:
            streams = back_translator.first_streams(*streams)
        super().__init__(streams, config, runtime.device, weightless(shape).packs)
        self.streams, self.shape, self.runtime = streams, shape, runtime
        self.back_translator, self._same_pairs = back_translator, same_pairs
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
        stream = self._aligned(number)
        rows = np.arange(len(stream.pairs)) if stream.kept is None else stream.kept
        return stream.pairs.lists(rows[:: -(-len(rows) // PROBE_PAIRS)])

    def is_due(self, step: int, done: float) -> bool:
        return bool(self._checks_due(step, done)) or self._writing_is_due(step, done)

    def revise(self, weights: Mapping[str, Tensor], step: int, done: float, say: Say) -> dict[str, Tensor]:
        revision = dict(self.revision)
        if numbers := self._checks_due(step, done):
            model = Transformer(self.shape, weights).to(self.runtime.device).eval().requires_grad_(False)
            for number in numbers:
                if revision[f"check.{number}"] != NEVER:  # as it is once its reverse has been judged
                    revision |= self._check(model, number, step, say)
        if not self._writing_is_due(step, done):
            return revision
        if "round.end" not in revision:
            revision |= self._with_snapshot(weights)
            if revision["snapshots"] < back_translation.SNAPSHOTS and self._readiness(step, done) < 1:
                return revision
        writer = {name: revision[_WRITER + name] for name in weights}
        return revision | self._next_round(writer, step, done, say)

    def adopt(self, revision: Mapping[str, Tensor]) -> None:
        self.revision |= revision
        streams = [self._aligned(number) for number in range(len(self.streams))]
        if self.back_translator and "round.end" in revision:
            source, target = (
                Sentences(revision[f"{side}.ids"].numpy(), revision[f"{side}.offsets"].numpy())
                for side in ("source", "target")
            )
            weight, first_step = float(revision["round.weight"]), int(revision["round.first"])
            made = Stream(TokenPairs(source, target, self.frame.pad), weight=weight, first_step=first_step)
            streams = self.back_translator.later_streams(streams[0], streams[1], made)
        self.draw_from(streams)

    def _aligned(self, number: int) -> Stream:
        stream, dropped = self.streams[number], self.dropped(number)
        if not len(dropped):
            return stream
        return replace(stream, kept=np.delete(np.arange(len(stream.pairs)), dropped))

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
            return self._verdict(number, probe[:0])
        if (limit := misalignment.threshold(found)) is None:
            return {f"check.{number}": torch.tensor(max(round(step * CHECK_GROWTH), FIRST_CHECK))}
        found = misalignment.evidence(model, pairs, np.arange(len(pairs)), frame, self.runtime)
        rows = np.argsort(found, kind="stable")[: np.count_nonzero(found < limit)]
        say(f"By the model's scores, {len(rows):,} of {len(pairs):,} pairs are misaligned. Dropping them.")
        return self._verdict(number, rows)

    def _verdict(self, number: int, misaligned: np.ndarray) -> dict[str, Tensor]:
        """It holds for both directions of a corpus, whichever was ready to judge first."""
        revision: dict[str, Tensor] = {}
        for stream, rows in self._same_pairs(misaligned, number).items():
            revision |= {f"check.{stream}": torch.tensor(NEVER), f"dropped.{stream}": torch.from_numpy(rows)}
        return revision

    def _writing_is_due(self, step: int, done: float) -> bool:
        """A snapshot for the writer or, once that is complete, a round of made pairs."""
        if self.back_translator is None:
            return False
        if "round.end" in self.revision:
            return step >= int(self.revision["round.end"])
        to_come = back_translation.SNAPSHOTS - 1 - int(self.revision.get("snapshots", 0))
        return self._readiness(step, done) >= 1 - to_come * back_translation.SNAPSHOT_GAP - 1e-9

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

    def _next_round(
        self, writer: Mapping[str, Tensor], step: int, done: float, say: Say
    ) -> dict[str, Tensor]:
        translator = self.back_translator
        assert translator is not None
        used = int(self.revision.get("round.used", 0))
        steps = min(max(step // 8, SHORTEST_ROUND), LONGEST_ROUND)
        if done:  # with a tenth to spare, since updates that are timed may speed up
            steps = min(steps, math.ceil(1.1 * step * (1 - done) / done))
        weight = translator.made_weight(self.streams[0].pairs)
        tokens = steps * self.config.batch_tokens * translator.share_of_batch(weight)
        rows = translator.next_rows(used, tokens, self.config.seed)
        pairs = translator.pairs(writer, rows)
        if not used:
            say(
                f"From step {step:,}, the model also learns from text that it back-translates. "
                f"It managed {len(pairs):,} of the first {len(rows):,} sentences."
            )
        revision = {
            "round.first": torch.tensor(step),
            "round.end": torch.tensor(step + steps if len(rows) < len(translator.text) else NEVER),
            "round.weight": torch.tensor(weight * len(pairs) / len(rows)),
            "round.used": torch.tensor(used + len(rows)),
        }
        for number, side in enumerate(("source", "target")):
            made = Sentences.of([pair[number] for pair in pairs])
            revision |= {
                f"{side}.ids": torch.from_numpy(made.ids),
                f"{side}.offsets": torch.from_numpy(made.offsets),
            }
        return revision
