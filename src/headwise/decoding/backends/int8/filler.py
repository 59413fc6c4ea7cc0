"""Stepping a parallel decoder, in which a token sees all that are fed with it."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch

from headwise.decoding.backends.int8.stepper import PASS_ROWS, ReplayStepper
from headwise.decoding.backends.int8.workspace import Workspace


class ReplayFiller(ReplayStepper):
    """A pass holds whole rows, and each token's keys lead back from the last token of its row."""

    def __init__(
        self, space: Workspace, sources: Sequence[Sequence[int]] | None, threads: Callable[[], int]
    ) -> None:
        self._lengths: list[float] = []
        super().__init__(space, sources, threads)
        self._sources, self.expected_lengths = self._rows, np.array(self._lengths)

    def restart(self, drafts: int) -> None:
        assert self._sources is not None
        self._rows, self._used = self._sources.repeat(drafts, 1), 0

    @torch.inference_mode()
    def _run_encoder(self, count: int) -> None:
        super()._run_encoder(count)
        space = self.space
        assert space.length_head is not None
        # One sentence at a time, so that the rounding of its sums cannot depend on its batch.
        for vectors in np.split(space.encoded[:count], np.flatnonzero(space.pos[:count] == 0)[1:]):
            mean, size = torch.from_numpy(vectors.mean(0)[None]), torch.tensor([len(vectors)])
            self._lengths.append(float(space.length_head(mean, size)))

    def _run_decoder(self, count: int) -> None:
        own, slots = self.space.own, self.space.slots[:count]
        ends = np.flatnonzero(np.append(own.parents[slots[1:]] != slots[:-1], True))
        last_of_row = ends.repeat(np.diff(ends, prepend=-1))
        own.last[:count], own.size[:count] = slots[last_of_row], own.size[last_of_row]
        super()._run_decoder(count)

    def _pass_ends(self, counts: np.ndarray) -> Iterator[int]:
        start = end = 0
        for count in counts.tolist():
            if end > start and end + count - start > PASS_ROWS:
                yield (start := end)
            end += count
        if end > start:
            yield end
