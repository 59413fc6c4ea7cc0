"""The `--out` folder of a run: who may write to it, and whether a command is the one that began it."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import filelock
from torch import Tensor

from headwise.errors import HeadwiseError
from headwise.files import PARTIAL_SUFFIX, read_json, remove, remove_partials, write_json
from headwise.model.folder import WEIGHTS, check_version, write_tensors
from headwise.training.checkpoints import Checkpoints

FORMAT_VERSION = 1  # of a record; a model's is its own
RECORD, LOCK = "training.json", ".headwise.lock"
REJECTED = "rejected"  # the folder, within --out, for a model that was trained further and not kept
MISALIGNED = "misaligned.txt"
NAMED_FILES = 20  # of the data's, in a record
TEACHINGS = "teacher-translations.sqlite"
_FINGERPRINTS = {
    "data": "the data differs",
    "monolingual": "the text given to --monolingual differs",
    "from": "the model given to --from differs",
    "teacher": "the model given to --teacher differs",
}


class RunFolder:
    """`training.json` marks the folder as a run's. It holds the request, the plan and then the result."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoints = Checkpoints(path / "checkpoints")
        self.tokens, self.scratch = path / "tokens", path / f".text{PARTIAL_SUFFIX}"
        self._lock = filelock.FileLock(path / LOCK, blocking=False)
        self._created = False

    def claim(self) -> None:
        """Lock the folder, unless it holds anything but a run."""
        try:
            self._created = not self.path.exists()
            self.path.mkdir(parents=True, exist_ok=True)
            others = sorted(
                path.name for path in self.path.iterdir() if path.name not in (LOCK, self.scratch.name)
            )
            # Both may be left by a run that stopped before it had written its record.
            others = [name for name in others if not name.startswith((f".{RECORD}.", TEACHINGS))]
            if self.record() is None and others:
                raise HeadwiseError(
                    f"{self.path} already holds files that are not a headwise run, such as {others[0]}. "
                    "Choose a new or empty folder for --out."
                )
            self._lock.acquire()
            remove_partials(self.path)
            self.scratch.mkdir()
        except filelock.Timeout:
            raise HeadwiseError(
                f"Another run is training in {self.path}. Stop it, or choose another --out."
            ) from None
        except FileExistsError:
            raise HeadwiseError(f"{self.path} is a file. Choose a new or empty folder for --out.") from None
        except OSError as error:
            raise HeadwiseError(f"Cannot write in {self.path}: {error.strerror}.") from error

    def release(self) -> None:
        if self._lock.is_locked:
            remove(self.scratch)
            with suppress(OSError):
                (self.path / LOCK).unlink()
            self._lock.release()
            if self._created and not any(self.path.iterdir()):  # the run never began
                self.path.rmdir()

    def record(self) -> dict[str, Any] | None:
        path = self.path / RECORD
        if not path.exists():
            return None
        record = read_json(path)
        if record.get("written_by") != "headwise":
            raise HeadwiseError(
                f"{path} was not written by headwise. Choose a new or empty folder for --out."
            )
        check_version(record, path, FORMAT_VERSION)
        return record

    def earlier_run(self, request: Mapping[str, Any], remedy: str) -> dict[str, Any] | None:
        """The record of the run to go on with, or None if there is no work here to keep."""
        record = self.record()
        has_checkpoints = bool(self.checkpoints.steps())
        if record is None or not (has_checkpoints or (self.path / WEIGHTS).exists()):
            return None
        before = record["request"]
        differences = [
            _FINGERPRINTS.get(key)
            or f"{key} was {_show(before.get(key))} and is now {_show(request.get(key))}"
            for key in sorted(before.keys() | request.keys())
            if before.get(key) != request.get(key)
        ]
        if differences:
            raise HeadwiseError(f"{self.path} holds a different run: {'; '.join(differences)}. {remedy}")
        return record

    def write_record(self, record: Mapping[str, Any]) -> None:
        write_json(self.path / RECORD, {"written_by": "headwise", "format_version": FORMAT_VERSION, **record})

    def publish(self, weights: Mapping[str, Tensor]) -> None:
        """Make these the weights of the model."""
        write_tensors(self.path / WEIGHTS, weights)

    def tidy(self) -> None:
        """Leave a finished model that is small and holds none of the user's text."""
        self.checkpoints.clear()
        remove(self.path / TEACHINGS)
        if any(self.tokens.glob("*.ids")):  # and not a folder of that name that was made since
            remove(self.tokens)


def _show(value: Any) -> str:
    return "not set" if value is None else str(value)
