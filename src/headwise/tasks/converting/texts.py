"""The rows of tokens that a conversion is fitted and scored on."""

from collections.abc import Iterable, Iterator

import numpy as np

from headwise.data.monolingual import read_documents
from headwise.errors import HeadwiseError
from headwise.pretrained.stored import StoredModel
from headwise.tasks.converting.plan import SHORTEST_CONTEXT

SAMPLED_CHARACTERS = 2_000_000


def spread_rows(
    model: StoredModel, pieces: Iterable[tuple[str, bool]], length: int, tokens: int, name: str
) -> np.ndarray:
    """Rows [B, length + 1] from all through some pieces of text, each marked if it ends a document.

    Together they predict about so many `tokens`, and none twice. A short text gives one shorter row.
    """
    ids = [model.tokens.eos]
    for piece, ends in pieces:
        ids += model.vocabulary.encode([piece])[0] + [model.tokens.eos] * ends
    if len(ids) <= SHORTEST_CONTEXT:
        raise HeadwiseError(f"There are fewer than {SHORTEST_CONTEXT} tokens in {name}. Give more text.")
    length = min(length, len(ids) - 1)
    whole_rows = (len(ids) - 1) // length
    count = min(whole_rows, max(1, tokens // length))
    starts = np.arange(count) * whole_rows // count * length
    return np.array(ids)[starts[:, None] + np.arange(length + 1)]


def opening_of(path: str, encoding: str) -> Iterator[tuple[str, bool]]:
    """As much of a file or folder as is worth tokenising."""
    left = SAMPLED_CHARACTERS
    for document in read_documents([path], encoding):
        yield document[:left], True
        if (left := left - len(document)) <= 0:
            return
