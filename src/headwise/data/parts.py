"""What every format is read into, and the simplest format: two files aligned line by line."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import NamedTuple

from headwise.data.report import Skips
from headwise.data.streams import content_name
from headwise.data.text import read_lines
from headwise.documents.inline import Inline, spelled
from headwise.errors import HeadwiseError
from headwise.languages import LanguagePair, agree, language_of_tag

Record = tuple[int, str, str]  # line number, source, target


class Entry(NamedTuple):
    """A pair as a translation memory holds it. A code that is on both sides is one Tag."""

    line: int
    source: Inline
    target: Inline
    changed: str = ""  # as TMX writes a time, so that later ones sort later
    plural: bool = False  # it is one form of several, which share a line
    context: str = ""  # what tells it from other entries with the same source, as msgctxt does in PO
    count: int | None = None  # type: ignore[assignment]  # for a plural form, a number that takes it


@dataclass(frozen=True)
class Part:
    """One table, or one pair of plain files under the source file's name."""

    path: str
    languages: LanguagePair
    records: Callable[[], Iterator[Record]]
    entries: Callable[[], Iterator[Entry]] | None = None  # where the format holds more than a record does
    skips: Skips = field(default_factory=Skips)  # what the latest reading passed over


def entries_of(part: Part) -> Iterator[Entry]:
    if part.entries:
        return part.entries()
    return (Entry(line, (source,), (target,)) for line, source, target in part.records())


def place_as_context(place: str) -> str:
    """The context of a translation that holds only where it was made."""
    return f"\0{place}"


def told_apart(placed: Sequence[tuple[Entry, str]]) -> Iterator[Entry]:
    """Where one source has several translations, as "Open" may, each holds only at its own place."""
    translations = defaultdict(set)
    for entry, _ in placed:
        translations[spelled(entry.source), entry.count].add(spelled(entry.target))
    for entry, place in placed:
        is_ambiguous = not entry.context and len(translations[spelled(entry.source), entry.count]) > 1
        yield entry._replace(context=place_as_context(place)) if is_ambiguous else entry


def language_of_file(path: str) -> str | None:
    """The language in the suffix of "train.de", "train.de.gz" or "train.de.txt"."""
    name = content_name(path)
    if name.suffix.lower() == ".txt":
        return language_of_tag(name.stem.rpartition(".")[2])
    return language_of_tag(name.suffix[1:])


def open_file_pair(source_path: str, target_path: str, wanted: LanguagePair, encoding: str) -> Part:
    found = language_of_file(source_path), language_of_file(target_path)
    for side, path, named, asked in zip(
        ("source", "target"), (source_path, target_path), found, wanted, strict=True
    ):
        if not agree(named, asked):
            raise HeadwiseError(
                f"The name of {path} says that it is {named}, but the {side} language is {asked}. "
                f"Give every pair of files in one order, source then target, or correct --{side}-lang."
            )
    if found[0] and found[0] == found[1] and not all(wanted):
        raise HeadwiseError(
            f"{source_path} and {target_path} are both {found[0]}. Give plain files in pairs, source then "
            "target; if one language is meant, pass it as both --source-lang and --target-lang."
        )

    def records() -> Iterator[Record]:
        rows = zip_longest(read_lines(source_path, encoding), read_lines(target_path, encoding))
        source_count = target_count = 0
        text_left_over = False  # blank lines at the end of one file misalign nothing
        for source, target in rows:
            source_count += source is not None
            target_count += target is not None
            if source_count == target_count:
                yield source_count, source, target
            elif (source or target or "").strip():
                text_left_over = True
        if text_left_over:
            raise HeadwiseError(
                f"{source_path} has {source_count:,} lines but {target_path} has {target_count:,}. "
                "Each line of one must translate the same line of the other, and end in LF or CRLF."
            )

    return Part(source_path, found, records)


def one_line(cell: str) -> str:
    """A table's cell may hold line breaks; a sentence may not."""
    return cell.replace("\r\n", " ").replace("\n", " ")
