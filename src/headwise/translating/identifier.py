"""py3langid's language identifier. Unpacking its model takes half a second, so the tables are kept on disk.

There is one file, of about 70 MB. Its name holds a hash of what it was made from, and its own checksum.
"""

import hashlib
import threading
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
from py3langid import langid

from headwise.errors import HeadwiseError
from headwise.files import atomic, cache_folder, remove_abandoned_partials

_TABLES = "nb_ptc", "nb_pc", "nb_classes", "tk_nextmove", "tk_output", "tk_row"
_LOCK = threading.Lock()


def identifier() -> langid.LanguageIdentifier:
    """The one that all threads share. It gives probabilities."""
    with _LOCK:
        return _shared()


@cache
def _shared() -> langid.LanguageIdentifier:
    return load_identifier(cache_folder() / "identifier")


def load_identifier(folder: Path) -> langid.LanguageIdentifier:
    sources = Path(langid.__file__), langid.MODEL_DIR / langid.MODEL_FILE
    origin = hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()[:16]
    tables = _read(folder, origin)
    if tables is None:
        tables = _unpacked()
        with suppress(OSError, HeadwiseError):  # with nowhere to keep them, the next process unpacks again
            _keep(tables, folder / _file_name(origin, tables))
    # The identifier reads these an item at a time, which a memoryview does faster than an array.
    moves, outputs, rows = (tables[name].data for name in ("tk_nextmove", "tk_output", "tk_row"))
    languages = tables["nb_classes"].tolist()
    return langid.LanguageIdentifier(
        tables["nb_ptc"], tables["nb_pc"], languages, moves, outputs, norm_probs=True, tk_row=rows
    )


def _unpacked() -> np.ndarray:
    """One record, with a field for each table."""
    loaded = langid.LanguageIdentifier.from_model_file(langid.MODEL_FILE)
    tables = {name: np.asarray(getattr(loaded, name)) for name in _TABLES}
    fields = [(name, table.dtype, table.shape) for name, table in tables.items()]
    return np.array(tuple(tables.values()), np.dtype(fields, align=True))


def _read(folder: Path, origin: str) -> np.ndarray | None:
    for path in folder.glob(f"{origin}.*.npy"):
        with suppress(Exception):  # a damaged header can raise anything
            tables = np.asarray(np.load(path, mmap_mode="r"))
            if path.name == _file_name(origin, tables):
                return tables
    return None


def _keep(tables: np.ndarray, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    remove_abandoned_partials(path.parent)
    for outdated in path.parent.glob("*.npy"):
        outdated.unlink()
    with atomic(path) as partial, partial.open("wb") as file:
        np.save(file, tables)


def _file_name(origin: str, tables: np.ndarray) -> str:
    layout = zlib.crc32(str(tables.dtype.descr).encode())
    return f"{origin}.{zlib.crc32(tables.data, layout):08x}.npy"
