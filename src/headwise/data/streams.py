"""The bytes behind a path or a URL, decompressed."""

import atexit
import functools
import os
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePath
from typing import Any, BinaryIO
from urllib.parse import unquote

import fsspec
from fsspec.compression import compr as decompressors
from fsspec.utils import infer_compression

from headwise.addresses import Address, conceal, is_url, without_secrets
from headwise.errors import HeadwiseError


def content_name(path: str) -> PurePath:
    """The name that tells what a file holds: no folder, query or compression suffix."""
    name = _file_name(path)
    return PurePath(name.stem) if infer_compression(name.name) else name


def read_whole(path: str, most_bytes: int) -> bytes:
    with open_bytes(path) as stream:
        content = stream.read(most_bytes + 1)  # its size on disk says little if it is compressed
    if len(content) > most_bytes:
        raise HeadwiseError(f"{path} is larger than {most_bytes >> 20} MB. Split it into parts.")
    return content


def local_path(path: str) -> Path:
    """With "~" expanded, but not in a name such as ~draft.txt, which Windows would take for a user's."""
    first, *rest = Path(path).parts or ["."]
    home = os.path.expanduser(first)  # noqa: PTH111  (Path's own raises for an unknown user)
    return Path(home, *rest) if home != first and (first == "~" or Path(home).is_dir()) else Path(path)


def local_copy(path: str) -> Path:
    """Where a path's bytes are on this machine. A URL is downloaded once for the process."""
    address = conceal(path)
    # Local names bypass fsspec, to which "[", "*" and "::" have meanings.
    return _download(address) if isinstance(address, Address) else local_path(path)


@contextmanager
def open_bytes(path: str) -> Iterator[BinaryIO]:
    """Open `path` for reading. A failure, now or while reading, becomes an error that names it."""
    compression = infer_compression(_file_name(path).name)
    try:
        with ExitStack() as stack:
            stream: Any = stack.enter_context(local_copy(path).open("rb"))
            if compression == "zip":
                stream = _only_member(zipfile.ZipFile(stream), path)
            elif compression:
                stream = decompressors[compression](stream, mode="rb")
            yield stack.enter_context(stream)
    except HeadwiseError:
        raise
    except Exception as error:  # each decompressor and format has exceptions of its own
        raise HeadwiseError(f"Cannot read {conceal(path)}: {_cause(error)}.") from error


def _file_name(path: str) -> PurePath:
    return PurePath(PurePath(unquote(conceal(path)) if is_url(path) else path).name)


@functools.cache
def _download(address: Address) -> Path:
    """Parquet and zip need to seek, which many servers do not allow, so the whole file is fetched."""
    protocol, options = address.partition(":")[0].lower(), {}
    if protocol in ("http", "https"):
        from aiohttp import ClientTimeout

        # The default gives up after five minutes in all, however well a large download is going.
        timeout = ClientTimeout(total=None, sock_connect=30, sock_read=120)
        # Asking for the URL to be sent as it is keeps a signature valid, unless it has yet to be escaped.
        is_escaped = address.url.isascii() and " " not in address.url
        options = {"client_kwargs": {"timeout": timeout, "trust_env": True}, "encoded": is_escaped}
    folder = tempfile.mkdtemp(prefix="headwise-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    copy = Path(folder, "download")
    try:
        fsspec.filesystem(protocol, **options).get_file(address.url, str(copy))
        return copy
    except Exception as error:  # each file system has exceptions of its own
        cause = _cause(error).replace(address.url, address)
    # Raised out here, so that the library's exception, which holds the whole URL, is not chained to it.
    raise HeadwiseError(f"Cannot read {address}: {without_secrets(cause)}.")


def _cause(error: Exception) -> str:
    if isinstance(error, FileNotFoundError):
        return "there is no such file. Check the name"
    if isinstance(error, OSError) and error.filename and os.path.isdir(error.filename):  # noqa: PTH112
        return "it is a folder, not a file"  # for which Windows says that permission is denied
    if status := getattr(error, "status", None):  # what else the server said may repeat the request
        advice = ". Check the URL's password or signature, which may have expired"
        return f"the server answered with status {status}{advice if status in (401, 403) else ''}"
    return str(getattr(error, "strerror", None) or error).rstrip(".") or type(error).__name__


def _only_member(archive: zipfile.ZipFile, path: str) -> Any:
    names = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX/" not in name]
    if len(names) != 1:
        raise HeadwiseError(f"{path} holds {len(names)} files. Unpack it and name the ones to read.")
    return archive.open(names[0])


def files_under(folder: Path, skip: Path | None) -> Iterator[str]:
    def refuse(error: OSError) -> None:
        raise HeadwiseError(f"Cannot read {error.filename}: {error.strerror}.") from error

    seen = {folder.resolve(), skip}  # a link may lead back to a folder above it

    def is_new(path: Path) -> bool:
        new = path not in seen
        seen.add(path)
        return new

    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        shown = sorted(name for name in folders if not name.startswith("."))
        folders[:] = [name for name in shown if is_new(Path(parent, name).resolve())]
        yield from (str(Path(parent, name)) for name in sorted(names) if not name.startswith("."))
