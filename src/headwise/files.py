"""Writing that survives a kill or a full disk: write beside the target, sync, then rename."""

import gc
import json
import os
import re
import shutil
import stat
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from headwise.errors import HeadwiseError

PARTIAL_SUFFIX = ".partial"
_IN_USE = 5, 32  # Windows's errors for a file that is open elsewhere, and for a folder that holds one
_PAUSES = 0.01, 0.04, 0.15, 0.3, 0.5, 1.0  # seconds


def cache_folder() -> Path:
    """Where headwise keeps what it can make or fetch again."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path("~/.cache").expanduser(), "headwise")


@contextmanager
def atomic(target: Path, replace: bool = True) -> Iterator[Path]:
    """Yield a path at which to make a file or a new folder; it becomes `target` only if the block ends."""
    partial = target.with_name(f".{target.name}.{os.getpid()}{PARTIAL_SUFFIX}")
    try:
        yield partial
        for path in [*partial.rglob("*"), partial]:
            _sync(path)
        if replace:
            rename(partial, target)
        else:
            _rename_to_a_free_name(partial, target)
        _sync(target.parent)
    except OSError as error:
        raise HeadwiseError(f"Cannot write {target}: {error.strerror or error}.") from error
    finally:
        remove(partial)


@contextmanager
def open_output(target: Path, replace: bool = True) -> Iterator[BinaryIO]:
    """Write where a user said: through links, with the permissions of any file that is replaced.

    Without `replace`, a file that is there at the end stays, and an error says where the new one was put.
    """
    if target.exists() and not target.is_file():  # a pipe or a device cannot be replaced by a rename
        with target.open("wb") as stream:
            yield stream
        return
    with atomic(Path(os.path.realpath(target)), replace) as partial, partial.open("wb") as stream:
        if target.exists():
            shutil.copymode(target, partial)
        yield stream


def spare_name(target: Path) -> Path:
    """Where to put finished work whose own name has been taken in the meantime."""
    return target.with_stem(f"{target.stem}.new-{os.getpid()}")


def refuse_to_replace(target: Path) -> None:
    if target.is_file():
        raise HeadwiseError(f"{target} already exists. Choose another name, or add --overwrite.")


def require_writable(folder: Path) -> None:
    """Find out now, and not after the work, that a folder can neither be made nor written in."""
    nearest = next(each for each in (folder, *folder.absolute().parents) if os.path.lexists(each))
    if not nearest.is_dir():
        raise HeadwiseError(f"Cannot write in {folder}: {nearest} is not a folder. Choose another name.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise HeadwiseError(f"Cannot write in {folder}: permission is denied. Choose another place.")


def write_text(target: Path, text: str) -> None:
    with atomic(target) as partial:
        partial.write_text(text, encoding="utf-8", newline="\n")


def write_json(target: Path, value: Any) -> None:
    write_text(target, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    try:
        value = json.loads(path.read_bytes())
    except OSError as error:
        raise HeadwiseError(f"Cannot read {path}: {error.strerror}.") from error
    except ValueError as error:
        raise HeadwiseError(f"{path} is damaged: {error}.") from error
    if not isinstance(value, dict):
        raise HeadwiseError(f"{path} is damaged: it should hold a JSON object.")
    return value


def checksum(path: Path) -> int:
    """The CRC-32 of a file."""
    crc = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            crc = zlib.crc32(block, crc)
    return crc


def rename(path: Path, target: Path) -> None:
    """Move a file or a folder in one step, replacing any file that has the name."""
    _when_free(lambda: path.replace(target))


def remove(path: Path) -> None:
    """Delete a file or a folder, if it is there."""
    if path.is_dir():
        _when_free(lambda: shutil.rmtree(path))
    elif path.exists():
        if os.name == "nt":  # there a read-only file cannot be deleted
            path.chmod(stat.S_IWRITE)
        _when_free(path.unlink)


def _when_free(change: Callable[[], object]) -> None:
    """Windows neither moves nor deletes what is open, and virus scanners open each new file for a moment."""
    for pause in _PAUSES:
        try:
            change()
            return
        except PermissionError as error:
            if getattr(error, "winerror", None) not in _IN_USE:
                raise
        gc.collect()  # the holder may be an array of our own that maps the file, left in a cycle
        time.sleep(pause)
    change()


def remove_partials(folder: Path) -> None:
    """Clear what killed writers left behind. The caller must be the folder's only writer."""
    for partial in list(folder.rglob(f".*{PARTIAL_SUFFIX}")):
        remove(partial)


def remove_abandoned_partials(folder: Path) -> None:
    """Clear the files that killed writers left in this one folder, while others may be writing there."""
    for partial in folder.glob(f".*{PARTIAL_SUFFIX}"):
        writer = re.fullmatch(rf"\..+\.(\d{{1,9}}){re.escape(PARTIAL_SUFFIX)}", partial.name)
        if writer and not _may_be_running(int(writer[1])):
            with suppress(OSError):
                partial.unlink()


def _may_be_running(process: int) -> bool:
    if os.name == "nt":  # there os.kill would end the process, but a file that is open cannot be deleted
        return False
    try:
        os.kill(process, 0)  # signal 0 only asks whether it exists
    except ProcessLookupError:
        return False
    except PermissionError:
        return True
    return process != os.getpid()  # in a container every run may have the same number


def _rename_to_a_free_name(partial: Path, target: Path) -> None:
    try:
        os.link(partial, target)  # unlike a rename, this fails if the name is taken
    except OSError:
        if not target.exists():  # the file system has no hard links
            rename(partial, target)
            return
        spare = spare_name(target)
        rename(partial, spare)
        raise HeadwiseError(
            f"{target} appeared during the run, and was not replaced. The result is in {spare}."
        ) from None


def _sync(path: Path) -> None:
    on_windows = os.name == "nt"  # which syncs only files, and only those that are open for writing
    if on_windows and not (path.is_file() and os.access(path, os.W_OK)):
        return
    descriptor = os.open(path, os.O_RDWR if on_windows else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
