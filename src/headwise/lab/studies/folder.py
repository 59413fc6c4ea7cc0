"""A study's `--out` folder: whose it is, and the runs that it already holds."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import filelock

from headwise.errors import HeadwiseError
from headwise.files import PARTIAL_SUFFIX, read_json, remove, remove_partials, require_writable, write_json
from headwise.lab.studies.study import PREPARED, Run
from headwise.schema import field_names

FORMAT_VERSION = 1
RECORD, RESULTS, REPORT, RUNS, LOCK = "study.json", "results.json", "report.html", "runs", ".headwise.lock"
# These choose which runs are made and change none of them, so a folder can be taken further with others.
_EXTENDABLE = {"seeds", "rows"}


class StudyFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Lock the folder, unless it holds anything but a study. One in which no run ended is cleared."""
        require_writable(self.path)
        created = not self.path.exists()
        self.path.mkdir(parents=True, exist_ok=True)
        others = [p.name for p in self.path.iterdir() if p.name != LOCK and p.suffix != PARTIAL_SUFFIX]
        if others and self.record() is None:
            raise HeadwiseError(
                f"{self.path} already holds files that are not a study's, such as {min(others)}. "
                "Choose a new or empty folder for --out."
            )
        lock = filelock.FileLock(self.path / LOCK, blocking=False)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise HeadwiseError(
                f"Another study is running in {self.path}. Stop it, or choose another --out."
            ) from None
        try:
            remove_partials(self.path)
            self._clear_if_unused()
            yield
        finally:
            self._clear_if_unused()
            with suppress(OSError):
                (self.path / LOCK).unlink()
            lock.release()
            if created and not any(self.path.iterdir()):
                self.path.rmdir()

    def record(self) -> dict[str, Any] | None:
        if not (self.path / RECORD).exists():
            return None
        record = read_json(self.path / RECORD)
        if record.get("written_by") != "headwise" or not isinstance(record.get("request"), dict):
            return None
        if record.get("format_version") != FORMAT_VERSION:
            raise HeadwiseError(f"{self.path} is from another version of headwise. Choose another --out.")
        return record

    def write_record(self, request: dict[str, Any], scale: float | None, design: int) -> None:
        heading = {"written_by": "headwise", "format_version": FORMAT_VERSION, "design": design}
        write_json(self.path / RECORD, heading | {"request": request, "scale": scale})

    def earlier_scale(self, request: dict[str, Any]) -> float | None:
        """That of the study to go on with, if there is one. Any other study is refused."""
        if (record := self.record()) is None:
            return None
        before, now = record["request"], as_json(request)
        names = ["study"] if before.get("study") != now["study"] else sorted(before.keys() | now.keys())
        differences = [
            f"{name} was {json.dumps(before.get(name))} and is now {json.dumps(now.get(name))}"
            for name in names
            if before.get(name) != now.get(name) and name not in _EXTENDABLE
        ]
        if differences:
            raise HeadwiseError(
                f"{self.path} holds a different study: {'; '.join(differences)}. "
                "Repeat its command to go on with it, or choose another --out."
            )
        return record.get("scale")

    def is_older_than(self, design: int) -> bool:
        record = self.record()
        return record is not None and record.get("design", 1) < design

    def stored_runs(self) -> list[tuple[Run, dict[str, Any]]]:
        """Whatever grid they came from, and in its order if the study was written up."""
        if (self.path / RESULTS).exists():
            records = read_json(self.path / RESULTS)["runs"]
        else:
            records = [read_json(file) for file in sorted((self.path / RUNS).glob("*.json"))]
        return [(Run(**{name: record[name] for name in field_names(Run)}), record) for record in records]

    def read(self, run: Run) -> dict[str, Any] | None:
        """The record of a run that need not be made again. A damaged one is as good as none."""
        with suppress(HeadwiseError):
            record = read_json(self.path / RUNS / f"{run.key}.json")
            if record.get("status") in ("finished", "diverged") and record.keys() >= {"values", "seconds"}:
                return record
        return None

    def write(self, run: Run, outcome: dict[str, Any]) -> dict[str, Any]:
        record = as_json(asdict(run) | outcome)
        (self.path / RUNS).mkdir(exist_ok=True)
        write_json(self.path / RUNS / f"{run.key}.json", record)
        return record

    def _clear_if_unused(self) -> None:
        if not (self.path / RUNS).exists():
            remove(self.path / PREPARED)
            remove(self.path / RECORD)


def as_json(value: Any) -> Any:
    """As it would be read back from a file. JSON has no NaN or infinity, so they become null."""
    text = json.dumps(value, default=lambda each: each.tolist() if hasattr(each, "tolist") else str(each))
    return json.loads(text, parse_constant=lambda _: None)
