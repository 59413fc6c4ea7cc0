"""A sliding window's memory. Slots are numbered for ever, but a page that no row can see is used again."""

import numpy as np

from headwise.engine.int8.entries import PAGE


class Window:
    """For the layers of a cache in which a row sees only its latest `size` keys."""

    def __init__(self, size: int, parents: np.ndarray) -> None:
        self.size, self._parents = size, parents.data
        self.pages = np.empty(-(-len(parents) // PAGE), np.int32)  # where each page of slots is in the cache
        self.clear()

    def clear(self) -> None:
        self.pages[:] = np.arange(len(self.pages))
        self._oldest = self._begun = 0  # pages from the first of these up to the second hold entries

    def make_room(self, slots: range, last: np.ndarray, spare: int) -> None:
        """Find memory for new slots. The rows end at `last`, and keep `spare` keys more than they see."""
        pages = range(self._begun, min(-(-slots.stop // PAGE), len(self.pages)))
        if not pages:
            return
        first_needed = min(self._earliest(last, self.size + spare), slots.start) // PAGE
        for page, spent in zip(pages, range(self._oldest, first_needed), strict=False):
            self.pages[page], self._oldest = self.pages[spent], spent + 1
        self._begun = pages.stop

    def holds(self, last: np.ndarray) -> bool:
        """Whether rows that have stepped back to these slots still have their keys, and room after them."""
        if not self._oldest:
            return True
        return min(self._earliest(last, self.size - 1), int(last.max()) + 1) >= self._oldest * PAGE

    def _earliest(self, last: np.ndarray, count: int) -> int:
        """The lowest slot among the rows' latest `count` keys."""
        lowest, parents = len(self._parents), self._parents
        for slot in set(last.tolist()):
            for _ in range(count):
                if slot < 0:
                    break
                lowest, slot = min(lowest, slot), parents[slot]
        return lowest
