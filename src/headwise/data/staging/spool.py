"""Examples in a scratch file, with only their hashes in memory, so that a corpus of any size can be split."""

import gzip
import hashlib
from array import array
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import compress, pairwise
from pathlib import Path
from typing import IO, Generic, NamedTuple, TypeVar

import numpy as np

from headwise.data.report import Report
from headwise.errors import HeadwiseError

Example = TypeVar("Example")


class Item(NamedTuple):
    """An example on its way into a spool."""

    place: str
    chunks: Iterable[bytes] = ()
    fault: str | None = None  # the reason to drop it
    key: bytes | None = None  # a `digest`; training and validation share none. By default, its identity.
    identity: bytes | None = None  # a `digest` that duplicates share. By default, that of the chunks.


def digest(content: bytes) -> bytes:
    # With 64 bits, the chance that any two of 36 million examples collide is 1 in 28,000.
    return hashlib.blake2b(content, digest_size=8).digest()


class Spool:
    """The items that have no fault. All are counted in `report`."""

    def __init__(self, path: Path, items: Iterable[Item], report: Report) -> None:
        self.path, self.report = path, report
        offsets, identities, keys, keys_of_dropped = array("q", [0]), bytearray(), bytearray(), bytearray()
        try:
            with path.open("wb") as file, open_places(path, "wt") as places:
                for place, chunks, fault, key, identity in items:
                    report.read += 1
                    if fault:
                        report.drop(fault, [place])
                        keys_of_dropped += key or b""
                        continue
                    end, content_hash = offsets[-1], hashlib.blake2b(digest_size=8)
                    for chunk in chunks:
                        end += file.write(chunk)
                        content_hash.update(chunk)
                    identity = identity or content_hash.digest()
                    offsets.append(end)
                    identities += identity
                    keys += key or identity
                    places.write(place.replace("\n", " ") + "\n")
        except OSError as error:
            raise HeadwiseError(f"Cannot write in {path.parent}: {error.strerror or error}.") from error
        self.offsets = np.asarray(offsets)  # item i is the bytes from offsets[i] to offsets[i + 1]
        self.identities, self.keys = np.frombuffer(identities, "<u8"), np.frombuffer(keys, "<u8")
        self.keys_of_dropped = np.frombuffer(keys_of_dropped, "<u8")

    def __len__(self) -> int:
        return len(self.keys)

    def drop(self, reason: str, dropped: np.ndarray) -> None:
        """Count the items that a mask marks."""
        with open_places(self.path, "rt") as places:
            named = (place[:-1] for place in compress(places, np.trim_zeros(dropped, "b").data))
            self.report.drop(reason, named, int(dropped.sum()))


def open_places(beside: Path, mode: str) -> IO[str]:
    """A line for each item. They differ so little that they take hardly any room once compressed."""
    path = beside.with_suffix(".places")
    return gzip.open(path, mode, compresslevel=1, encoding="utf-8", errors="surrogatepass", newline="\n")  # type: ignore[return-value]


@dataclass(frozen=True)
class Selection(Generic[Example]):
    """Some of a spool's examples, readable for as long as its scratch folder lasts."""

    path: Path
    offsets: np.ndarray
    chosen: np.ndarray  # a bool for each item of the spool
    decode: Callable[[bytes], Example]

    def __len__(self) -> int:
        return int(np.count_nonzero(self.chosen))

    def __iter__(self) -> Iterator[Example]:
        return map(self.decode, self.undecoded())

    def undecoded(self) -> Iterator[bytes]:
        with self.path.open("rb") as file:
            position = 0
            for start, end in compress(pairwise(self.offsets.data), self.chosen.data):
                if start != position:
                    file.seek(start)
                position = end
                yield file.read(end - start)

    def places(self) -> Iterator[str]:
        """Where each was read, with its line end."""
        with open_places(self.path, "rt") as places:
            yield from compress(places, self.chosen.data)

    def spread(self, most: int) -> "Selection[Example]":
        """Some that are evenly spaced."""
        rows = np.flatnonzero(self.chosen)
        count = min(len(rows), most)
        return self._only(rows[np.arange(count) * len(rows) // max(count, 1)])

    def sample(self, most: int) -> "Selection[Example]":
        """Some at random, but always the same ones. It suits a table whose labels take turns."""
        return self._only(np.random.default_rng(0).permutation(np.flatnonzero(self.chosen))[:most])

    def where(self, keep: Callable[[Example], bool]) -> "Selection[Example]":
        return self._only(np.flatnonzero(self.chosen)[np.fromiter(map(keep, self), bool)])

    def _only(self, rows: np.ndarray) -> "Selection[Example]":
        chosen = np.zeros_like(self.chosen)
        chosen[rows] = True
        return replace(self, chosen=chosen)


def drop_duplicates(corpus: Spool) -> np.ndarray:
    """A mask of the items that are kept: the first with each identity."""
    order = np.argsort(corpus.identities, kind="stable")
    ordered = corpus.identities[order]
    kept = np.ones(len(corpus), bool)
    kept[order[1:][ordered[1:] == ordered[:-1]]] = False
    corpus.drop("duplicate", ~kept)
    return kept


def split(
    corpus: Spool,
    kept: np.ndarray,
    given: Spool | None,
    hold_out: Callable[[], np.ndarray],
    decode: Callable[[bytes], Example],
) -> tuple[Selection[Example], Selection[Example]]:
    """The `kept` items to train on, and those to validate on: the `given` ones, or a mask from `hold_out`.

    An item that shares its key with a validation item is dropped. This completes the counts of the report.
    """
    report = corpus.report
    if given is None:
        held = hold_out()
        valid, valid_keys = Selection(corpus.path, corpus.offsets, held, decode), corpus.keys[held]
    else:
        held = np.zeros_like(kept)
        valid = Selection(given.path, given.offsets, np.ones(len(given), bool), decode)
        valid_keys = np.concatenate([given.keys, given.keys_of_dropped])
        report.valid_dropped = given.report.dropped
    shares_key = kept & np.isin(corpus.keys, valid_keys)
    corpus.drop("overlap", shares_key & ~held)
    train = Selection(corpus.path, corpus.offsets, kept & ~shares_key, decode)
    report.held_out, report.train, report.valid = given is None, len(train), len(valid)
    report.kept = report.read - sum(report.dropped.values())
    return train, valid


def fingerprint(corpus: Spool, kept: np.ndarray, given: Spool | None) -> str:
    """From the identities, in order, so that it does not depend on the files' names or formats."""
    content = hashlib.sha256(corpus.identities[kept].tobytes())
    if given is not None:
        content.update(b"\n" + given.identities.tobytes())
    return content.hexdigest()
