"""The downloaded models: a folder for each, which appears only once all of its files are verified."""

import hashlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import TypeAdapter

from headwise.errors import HeadwiseError
from headwise.files import PARTIAL_SUFFIX, atomic, remove, require_writable, write_json
from headwise.pretrained.firefox import registry
from headwise.pretrained.firefox.releases import FILE_NAMES, Release, oldest_first

VARIABLE = "HEADWISE_MODELS"
METADATA = "metadata.json"  # where the reader of Marian's files looks for the languages
_LISTING = "offered.json"
_RELEASES = TypeAdapter(list[Release])


def home() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "headwise", "models")
    return Path(os.environ.get(VARIABLE) or usual).expanduser()


def folder_of(release: Release) -> Path:
    weights = release.weights
    return home() / f"{_stem(release)}{weights.version}.{weights.decompressed_hash[:8]}"


def cached() -> list[Release]:
    """Oldest first. Their files are not checked until they are used."""
    found = []
    for path in sorted(home().glob(f"*/{METADATA}")):
        with suppress(OSError, ValueError):  # it will be downloaded again
            if folder_of(release := Release.model_validate_json(path.read_bytes())) == path.parent:
                found.append(release)
    return oldest_first(found)


def fetch(release: Release) -> Path:
    """The model's folder. It is downloaded only if it is missing or damaged."""
    folder = folder_of(release)
    if _is_sound(release):
        return folder
    with _sole_writer(release):
        if _is_sound(release):  # another process has just fetched it
            return folder
        try:
            _download(release)
        except registry.Unavailable as error:
            state = f"is damaged in {folder}" if folder.exists() else "is not downloaded"
            raise registry.Unavailable(f"{release.name} {state}. {error}") from None
    return folder


def remove_other_versions(release: Release) -> None:
    for other in cached():
        if other.pair == release.pair and folder_of(other) != folder_of(release):
            with _sole_writer(other):
                remove(folder_of(other))


def save_listing(releases: list[Release]) -> None:
    with suppress(OSError, HeadwiseError):  # a cache that is read-only still serves what it has
        home().mkdir(parents=True, exist_ok=True)
        write_json(home() / _LISTING, _RELEASES.dump_python(releases, mode="json"))


def saved_listing() -> list[Release]:
    """What the registry offered when it was last asked."""
    try:
        return _RELEASES.validate_json((home() / _LISTING).read_bytes())
    except (OSError, ValueError):
        return []


def _stem(release: Release) -> str:
    return f"{release.source_language}-{release.target_language}."


def _download(release: Release) -> None:
    folder, files_at = folder_of(release), registry.files_address()
    print(f"Downloading {release} into {folder}.", file=sys.stderr)
    for abandoned in home().glob(f".{_stem(release)}*{PARTIAL_SUFFIX}"):
        remove(abandoned)
    with atomic(folder) as partial:
        partial.mkdir()
        for file in release.files:
            (partial / FILE_NAMES[file.file_type]).write_bytes(registry.download(file, files_at))
        (partial / METADATA).write_text(release.model_dump_json(indent=2), encoding="utf-8")
        remove(folder)


def _is_sound(release: Release) -> bool:
    folder = folder_of(release)
    try:
        kept = Release.model_validate_json((folder / METADATA).read_bytes())
        found = {name: hashlib.sha256((folder / name).read_bytes()).hexdigest() for name in _checksums(kept)}
        return found == _checksums(kept) == _checksums(release)
    except (OSError, ValueError):
        return False


def _checksums(release: Release) -> dict[str, str]:
    return {FILE_NAMES[file.file_type]: file.decompressed_hash for file in release.files}


@contextmanager
def _sole_writer(release: Release) -> Iterator[None]:
    """Among all threads and processes, for one direction. The system frees the lock of one that is killed."""
    from filelock import FileLock  # slow to import, and a cached model needs no lock

    try:
        require_writable(home())
    except HeadwiseError as error:
        raise HeadwiseError(f"{error} {VARIABLE} names the folder for downloaded models.") from None
    home().mkdir(parents=True, exist_ok=True)
    with FileLock(home() / f".{_stem(release)}lock"):
        yield
