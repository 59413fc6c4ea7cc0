"""The pieces that a model of several languages must not write in each.

Where each language's pairs have a subject of their own, the model chooses the language by the subject,
whichever token asks it. With the other languages' pieces barred, it writes the one that is asked for.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from headwise.data.tokens import TokenPairs
from headwise.languages import LanguagePair, base_language

Pieces = dict[str, tuple[int, ...]]  # by target language


def foreign_pieces(directions: Sequence[LanguagePair], streams: Sequence[TokenPairs]) -> Pieces:
    """Those of the other targets that no text has in this language, or in one that is translated into it."""
    if len({target for _, target in directions}) < 2:
        return {}
    known = _known_pieces(directions, streams)
    written = set[int]().union(*(_pieces_in(stream.target.ids) for stream in streams))
    return {target: tuple(sorted(written - pieces)) for target, pieces in known.items() if written - pieces}


def still_foreign(
    earlier: Mapping[str, tuple[int, ...]], directions: Sequence[LanguagePair], streams: Sequence[TokenPairs]
) -> Pieces:
    """For a model that is adapted: its new pairs may add to a language, but do not show all of it."""
    known = _known_pieces(directions, streams) if earlier else {}
    return {target: tuple(sorted({*pieces} - known.get(target, set()))) for target, pieces in earlier.items()}


def _known_pieces(directions: Sequence[LanguagePair], streams: Sequence[TokenPairs]) -> dict[str, set[int]]:
    """Varieties of a language, such as pt-BR and pt-PT, share theirs."""
    in_language: dict[str, set[int]] = {}
    for direction, stream in zip(directions, streams, strict=True):
        for tag, side in zip(direction, (stream.source, stream.target), strict=True):
            in_language.setdefault(base_language(str(tag)), set()).update(_pieces_in(side.ids))
    known: dict[str, set[int]] = {}
    for direction in directions:
        known.setdefault(str(direction[1]), set()).update(
            *(in_language[base_language(str(tag))] for tag in direction)
        )
    return known


def _pieces_in(ids: np.ndarray) -> list[int]:
    """A mask, since sorting or counting would copy a corpus that is only mapped."""
    seen = np.zeros(int(ids.max()) + 1, bool)
    seen[ids] = True
    return np.flatnonzero(seen).tolist()
