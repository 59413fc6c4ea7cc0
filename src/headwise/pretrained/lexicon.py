"""A lexical shortlist: for each source token, the target tokens that Firefox's engine will consider."""

import struct
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from headwise.errors import HeadwiseError

_HEADER = struct.Struct("<6Q")  # the magic number, a checksum, `first`, `best`, and the two arrays' lengths
_MAGIC = 0xF11A48D5013417F5
_CHECKED_FROM = 16  # the checksum covers all that follows it


class LexicalShortlist(NamedTuple):
    first: int  # the ids below this are always allowed
    best: int  # how many targets were chosen for each source; the engine only reports it
    offsets: np.ndarray  # [sources + 1] where each one's targets begin
    targets: np.ndarray

    @classmethod
    def of(cls, lists: Sequence[Sequence[int]], first: int, best: int) -> "LexicalShortlist":
        offsets = np.cumsum([0, *map(len, lists)]).astype("<u8")
        return cls(first, best, offsets, np.fromiter(chain.from_iterable(map(sorted, lists)), "<u4"))

    @classmethod
    def read(cls, content: bytes, name: str) -> "LexicalShortlist":
        damaged = HeadwiseError(f"{name} is damaged, or is not a shortlist. Copy it again, or remove it.")
        if len(content) < _HEADER.size:
            raise damaged
        magic, _, first, best, offset_count, target_count = _HEADER.unpack_from(content)
        targets_at = _HEADER.size + 8 * offset_count
        if magic != _MAGIC or len(content) != targets_at + 4 * target_count:
            raise damaged
        offsets = np.frombuffer(content, "<u8", offset_count, _HEADER.size)
        if (offsets > target_count).any():
            raise damaged
        return cls(first, best, offsets, np.frombuffer(content, "<u4", target_count, targets_at))

    def to_bytes(self) -> bytes:
        sizes = self.first, self.best, len(self.offsets), len(self.targets)
        content = _HEADER.pack(_MAGIC, 0, *sizes) + self.offsets.tobytes() + self.targets.tobytes()
        checksum = 0
        for word in np.frombuffer(content, "<u8", len(content) // 8)[_CHECKED_FROM // 8 :].tolist():
            checksum ^= (word + 0x9E3779B9 + (checksum << 6) + (checksum >> 2)) % 2**64  # Boost's combiner
        return struct.pack("<2Q", _MAGIC, checksum) + content[_CHECKED_FROM:]

    def allowed(self, source: Sequence[int], shared_vocabulary: bool) -> set[int]:
        """For one sentence. The engine pools those of a batch, so it never allows fewer."""
        lists = (self.targets[self.offsets[token] : self.offsets[token + 1]].tolist() for token in source)
        return set(range(self.first)).union(*lists, source if shared_vocabulary else ())
