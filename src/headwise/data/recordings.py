"""Recordings with what is said in them: a table whose rows each name a file and give its text."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from headwise.data.columns import Likeness
from headwise.data.delimited import Purpose, open_table
from headwise.data.streams import content_name, local_path
from headwise.data.structured import ROW_READERS, text_field
from headwise.errors import HeadwiseError

_NAMES = {  # with those of Common Voice, NeMo and Hugging Face's audio folders
    "file": ("file", "path", "audio", "file_name", "audio_filepath"),
    "text": ("text", "sentence", "transcript", "transcription"),
    "language": ("language", "locale", "lang"),
}
_REMEDY = "Name the columns file and text on the first line."


class Recording(NamedTuple):
    path: Path
    text: str
    language: str | None
    place: str  # its row, for messages


def read_recordings(tables: Sequence[str], encoding: str = "utf-8") -> list[Recording]:
    """A file's name is taken from its table's folder."""
    recordings = []
    for table in tables:
        for number, row in _rows(table, encoding):
            keys, place = _keys(list(row)), f"{table}, line {number}"
            if not (keys["file"] and keys["text"]):
                raise HeadwiseError(f"{place}, lacks a recording's file or its text. {_REMEDY}")
            file, text, language = (text_field(table, number, row, key).strip() for key in keys.values())
            if not (path := local_path(table).parent / file).is_file():
                raise HeadwiseError(f"{place}, names {path}, but there is no such file.")
            recordings.append(Recording(path, text, language or None, place))
    return recordings


def _rows(table: str, encoding: str) -> Iterator[tuple[int, dict]]:
    suffix = content_name(table).suffix.lower()
    if suffix in ROW_READERS:
        return iter(ROW_READERS[suffix](table, encoding))
    if suffix not in (".csv", ".tsv"):
        raise HeadwiseError(
            f"{table} is not a table. Give TSV, CSV or JSON Lines, with a file and a text in each row."
        )
    opened = open_table(table, encoding, _PURPOSE)
    names = opened.names or ["file", "text"]
    columns = dict(zip(names, opened.columns, strict=True))
    return ((number, {name: cells[at] for name, at in columns.items()}) for number, cells in opened.rows())


def _keys(names: Sequence[str]) -> dict[str, str]:
    """The name that each column goes by here, or "" if it is absent."""
    plain = {name.strip().lower(): name for name in names}
    return {
        role: next((plain[name] for name in known if name in plain), "") for role, known in _NAMES.items()
    }


def _likeness(cells: list[str], below: list[list[str]]) -> Likeness:
    keys = _keys(cells)
    return Likeness.NAMES if keys["file"] and keys["text"] else Likeness.DATA


_PURPOSE = Purpose(
    _likeness, "a recording's file and its text", "recordings", "the file and the text", _REMEDY
)
