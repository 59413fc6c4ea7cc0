"""The part of the vocabulary that a search scores, where scoring all of it is most of the work."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from headwise.model.screen import Screen

WIDEST_BEAM = 8  # a wider one reaches so far down each ranking that it is given the whole vocabulary


@dataclass(frozen=True, eq=False)
class Shortlist:
    """A row scores the tokens that are listed for its source, and those that pass the screen at that step.

    Only the int8 backend's plain beam search applies one. Every other search scores all tokens.
    """

    listed: Callable[[Sequence[int]], Collection[int]]  # each once; the end token must be among them
    screen: Screen | None = None
