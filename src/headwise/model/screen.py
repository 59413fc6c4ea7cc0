"""A narrow stand-in for the output layer, which says cheaply which tokens are worth scoring.

After SVD-softmax (Shim et al. 2017), but fitted to the decoder's states as well as to the weights.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from headwise.errors import HeadwiseError
from headwise.files import checksum
from headwise.model.config import ModelConfig
from headwise.model.folder import WEIGHTS, write_tensors
from headwise.model.weights import read_tensor, stored_checksums, stored_shapes

SHORTLIST = "shortlist.safetensors"
BREADTHS = 1024, 2048, 4096
_MADE_FOR = "weights_crc32"


class Screen(NamedTuple):
    """A state h has about the logits `table @ (projection @ h + centre) + bias`."""

    projection: Tensor  # [rank, D]
    centre: Tensor  # [rank]
    table: Tensor  # [V, rank]
    bias: Tensor  # [V]
    breadth: int  # about half this many tokens pass at each step

    def estimates(self, states: Tensor) -> Tensor:
        return torch.addmm(self.bias, states @ self.projection.T + self.centre, self.table.T)


def write_screens(folder: Path, screens: Mapping[str, Screen]) -> None:
    """Each is named by its target language, or by "" if the model states none."""
    tensors = {_MADE_FOR: _identity(folder)}
    for language, screen in screens.items():
        stored = screen._asdict() | {"table": screen.table.half(), "breadth": torch.tensor(screen.breadth)}
        tensors |= {f"{language}/{field}": tensor for field, tensor in stored.items()}
    write_tensors(folder / SHORTLIST, tensors)


def read_screens(folder: Path, config: ModelConfig) -> dict[str, Screen] | None:
    """A model folder's screens, or None if they were made for other weights than it has now."""
    path = folder / SHORTLIST
    if not path.exists():
        return {}
    try:
        checksums = stored_checksums(path)
        tensors = {name: read_tensor(path, name, checksums.get(name)) for name in stored_shapes(path)}
        if not torch.equal(tensors.pop(_MADE_FOR), _identity(folder)):
            return None
        languages = {name.rpartition("/")[0] for name in tensors}
        return {language: _screen(tensors, language, config) for language in languages}
    except (HeadwiseError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise HeadwiseError(
            f"{path} is damaged. Remove it, and make it again with `headwise shortlist`."
        ) from error


def _screen(tensors: Mapping[str, Tensor], language: str, config: ModelConfig) -> Screen:
    """Kernels check no bounds, so every shape is checked here."""
    *parts, breadth = (tensors[f"{language}/{field}"] for field in Screen._fields)
    rank, size = len(parts[0]), config.vocab_size
    shapes = [(rank, config.d_model), (rank,), (size, rank), (size,)]
    if [part.shape for part in parts] != shapes or not rank or rank % 16 or int(breadth) not in BREADTHS:
        raise ValueError("It does not fit the model.")
    projection, centre, table, bias = (part.float() for part in parts)
    return Screen(projection, centre, table, bias, int(breadth))


def _identity(folder: Path) -> Tensor:
    checksums = stored_checksums(folder / WEIGHTS)
    # A file that another program has written holds none.
    numbers = [checksums[name] for name in sorted(checksums)] or [checksum(folder / WEIGHTS)]
    return torch.tensor(numbers, dtype=torch.long)
