"""Encoded pairs on disk, memory-mapped so that a corpus of any size trains in little memory."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from headwise.data.vocabularies import Vocabulary
from headwise.data.vocabulary import LearnedVocabulary
from headwise.errors import HeadwiseError
from headwise.files import atomic, checksum, read_json, write_json

_INDEX = "index.json"
_SIDES = ("source", "target")
_FILES = [f"{side}.{kind}" for side in _SIDES for kind in ("ids", "offsets")]
_OFFSET_TYPE = "<i8"
_CHUNK_PAIRS = 4096


EncodedPair = tuple[list[int], list[int]]


@dataclass(frozen=True)
class Frame:
    """The ids that a model wants around each pair. The defaults are those of a newly learned vocabulary."""

    before_source: tuple[int, ...] = ()
    after_source: tuple[int, ...] = (LearnedVocabulary.eos_id,)
    start: int = LearnedVocabulary.bos_id  # the decoder's first input, which is never predicted
    before_target: tuple[int, ...] = ()
    eos: int = LearnedVocabulary.eos_id
    pad: int = LearnedVocabulary.pad_id
    table_size: int = 0  # above every id, where the vocabulary's own length is not
    mask: int | None = None  # for a decoder that fills in hidden tokens

    def encode(self, vocabulary: Vocabulary, pairs: list[tuple[str, str]]) -> list[EncodedPair]:
        sources, targets = map(list, zip(*pairs, strict=True))
        return list(map(self.around, vocabulary.encode(sources), vocabulary.encode(targets, True)))

    def around(self, source: list[int], target: list[int]) -> EncodedPair:
        return [*self.before_source, *source, *self.after_source], [*self.before_target, *target, self.eos]

    def within(self, source: list[int], target: list[int]) -> EncodedPair:
        """The texts' own ids, as they were before `around`."""
        return source[len(self.before_source) : -len(self.after_source)], target[len(self.before_target) : -1]


OWN_FRAME = Frame()


@dataclass(frozen=True)
class Sentences:
    """Laid end to end: sentence i is ids[offsets[i] : offsets[i + 1]]."""

    ids: np.ndarray
    offsets: np.ndarray

    @classmethod
    def of(cls, rows: Sequence[Sequence[int]]) -> "Sentences":
        return cls(np.fromiter(chain.from_iterable(rows), np.int32), np.cumsum([0, *map(len, rows)]))

    @classmethod
    def mapped(cls, folder: Path, name: str, id_type: str) -> "Sentences":
        ids = np.memmap(folder / f"{name}.ids", id_type, mode="r")
        return cls(np.asarray(ids), np.asarray(np.memmap(folder / f"{name}.offsets", _OFFSET_TYPE, mode="r")))

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets).astype(np.int32)

    def lists(self, rows: np.ndarray) -> list[list[int]]:
        spans = zip(self.offsets[rows].tolist(), self.offsets[rows + 1].tolist(), strict=True)
        return [self.ids[start:end].tolist() for start, end in spans]

    def padded(self, rows: np.ndarray, pad: int) -> np.ndarray:
        lengths = self.lengths[rows]
        columns = np.arange(lengths.max(initial=0))
        ids = self.ids.take(self.offsets[rows, None] + columns, mode="clip").astype(np.int64)
        ids[columns >= lengths[:, None]] = pad
        return ids


@dataclass(frozen=True)
class TokenPairs:
    """Pairs of id sequences, each within its frame."""

    source: Sentences
    target: Sentences
    pad: int
    left_out: Sequence[int] = ()  # just after `write`: which of the pairs that it was given were too long

    @classmethod
    def write(
        cls,
        pairs: Iterable[tuple[str, str]],
        vocabulary: Vocabulary,
        folder: Path,
        max_tokens: int,
        frame: Frame = OWN_FRAME,
    ) -> "TokenPairs":
        """Encode into the new `folder`, leaving out pairs with a side over `max_tokens`, frame included."""
        id_type = id_type_for(max(len(vocabulary), frame.table_size))
        with atomic(folder) as partial:
            partial.mkdir(parents=True)
            encoded = (frame.encode(vocabulary, chunk) for chunk in _chunks(pairs))
            written, left_out = _write_sides(encoded, partial, id_type, max_tokens)
            if not written:
                raise HeadwiseError(
                    f"None of the {len(left_out):,} pairs fits in {max_tokens} tokens a side. "
                    "Split the text into sentences, or raise the limit."
                )
            write_index(partial, id_type=id_type, pad=frame.pad)
        source, target = (Sentences.mapped(folder, side, id_type) for side in _SIDES)
        return cls(source, target, frame.pad, left_out)

    @classmethod
    def open(cls, folder: Path) -> "TokenPairs":
        index = checked_index(folder, _FILES, "id_type", "pad")
        source, target = (Sentences.mapped(folder, side, index["id_type"]) for side in _SIDES)
        return cls(source, target, index["pad"])

    @property
    def overlong(self) -> int:
        return len(self.left_out)

    def __len__(self) -> int:
        return len(self.source.offsets) - 1

    @property
    def source_lengths(self) -> np.ndarray:
        return self.source.lengths

    @property
    def target_lengths(self) -> np.ndarray:
        return self.target.lengths

    def take(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The sources [B, S] and targets [B, T] of these rows, as int64, padded on the right."""
        return self.source.padded(rows, self.pad), self.target.padded(rows, self.pad)

    def lists(self, rows: np.ndarray) -> list[EncodedPair]:
        return list(zip(self.source.lists(rows), self.target.lists(rows), strict=True))


def id_type_for(size: int) -> str:
    return "<u2" if size <= 2**16 else "<u4"


def write_index(folder: Path, **facts: Any) -> dict[str, Any]:
    """Describe a folder of ids, with the checksum of each file."""
    index = facts | {"crc32": {path.name: checksum(path) for path in sorted(folder.iterdir())}}
    write_json(folder / _INDEX, index)
    return index


def checked_index(folder: Path, files: Iterable[str], *facts: str) -> dict[str, Any]:
    """The `facts` from a folder's index, once its `files` have proved intact."""
    index = read_json(folder / _INDEX)
    remedy = f"Delete {folder} to have the corpus encoded again."
    try:
        for name in files:
            if checksum(folder / name) != index["crc32"][name]:
                raise HeadwiseError(f"{folder / name} is damaged. {remedy}")
        return {fact: index[fact] for fact in facts}
    except OSError as error:
        raise HeadwiseError(f"Cannot read {error.filename}: {error.strerror}. {remedy}") from error
    except (KeyError, TypeError) as error:
        raise HeadwiseError(f"{folder / _INDEX} is damaged. {remedy}") from error


def _chunks(pairs: Iterable[tuple[str, str]]) -> Iterator[list[tuple[str, str]]]:
    remaining = iter(pairs)
    while chunk := list(islice(remaining, _CHUNK_PAIRS)):
        yield chunk


def _write_sides(
    chunks: Iterable[list[EncodedPair]], folder: Path, id_type: str, max_tokens: int
) -> tuple[int, list[int]]:
    """Gives the number of pairs that were written, and the positions of those that were not."""
    written, left_out = 0, list[int]()
    ends = dict.fromkeys(_SIDES, 0)
    with ExitStack() as stack:
        files = {name: stack.enter_context((folder / name).open("wb")) for name in _FILES}
        for side in _SIDES:
            files[f"{side}.offsets"].write(np.zeros(1, _OFFSET_TYPE).tobytes())
        for chunk in chunks:
            fitting = []
            for number, pair in enumerate(chunk, written + len(left_out)):
                if max(map(len, pair)) <= max_tokens:
                    fitting.append(pair)
                else:
                    left_out.append(number)
            written += len(fitting)
            for position, side in enumerate(_SIDES):
                rows = [pair[position] for pair in fitting]
                ids = np.fromiter(chain.from_iterable(rows), id_type)
                offsets = ends[side] + np.fromiter(map(len, rows), np.int64).cumsum()
                files[f"{side}.ids"].write(ids.tobytes())
                files[f"{side}.offsets"].write(offsets.astype(_OFFSET_TYPE).tobytes())
                ends[side] += len(ids)
    return written, left_out
