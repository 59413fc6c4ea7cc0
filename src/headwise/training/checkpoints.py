"""Checkpoints that a kill cannot spoil: each is a folder, written whole and checksummed, then renamed."""

import dataclasses
import json
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor

from headwise.errors import HeadwiseError
from headwise.files import atomic, checksum, read_json, remove
from headwise.model.folder import WEIGHTS, check_version, read_tensors, save_tensors

FORMAT_VERSION = 1  # of a checkpoint; a model's is its own
OPTIMIZER, REVISION, STATE = "optimizer.safetensors", "revision.safetensors", "state.json"
KEPT = 2  # the newest, and one to fall back on


@dataclass
class Progress:
    """All that a run must remember besides tensors. Data order and dropout follow from `step`."""

    step: int = 0
    seconds: float = 0.0
    tokens: int = 0
    update_seconds: float = 0.0  # the part of `seconds` that was not validation or saving
    closing_seconds: float = 0.0  # what to hold back for the last validation
    first_loss: float | None = None
    start_loss: float | None = None  # on validation data, of a model that was already trained
    skipped: int = 0
    skipped_in_a_row: int = 0
    validations: int = 0
    best_loss: float | None = None
    plateaus: int = 0
    plateaus_in_a_row: int = 0
    snapshots: list[int] = field(default_factory=list)  # the steps whose weights will make the final model
    unlogged: list[float] = field(default_factory=lambda: [0.0, 0.0])  # loss and tokens since the last entry
    history: list[dict[str, Any]] = field(default_factory=list)


class Checkpoints:
    """`step-N/` holds what a run needs to go on. `snapshot-N/` holds weights alone, kept for the end."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, kind: str, step: int) -> Path:
        return self.folder / f"{kind}-{step:08d}"

    def steps(self, kind: str = "step") -> list[int]:
        return sorted(int(path.name[-8:]) for path in self.folder.glob(f"{kind}-{'[0-9]' * 8}"))

    def save(
        self,
        progress: Progress,
        weights: Mapping[str, Tensor],
        optimizer: Mapping[str, Tensor],
        revision: Mapping[str, Tensor] | None = None,
    ) -> None:
        tensors = {WEIGHTS: weights, OPTIMIZER: optimizer} | ({REVISION: revision} if revision else {})
        self._write(self.path("step", progress.step), tensors, dataclasses.asdict(progress))
        self._prune()

    def save_snapshot(self, step: int, weights: Mapping[str, Tensor]) -> None:
        self._write(self.path("snapshot", step), {WEIGHTS: weights}, {})

    def newest_intact(self, warn: Callable[[str], None]) -> int | None:
        """The step to resume from, passing over damaged checkpoints. None if there are no checkpoints."""
        faults: dict[int, str] = {}
        for step in reversed(self.steps()):
            fault = self._fault(self.path("step", step))
            for snapshot in () if fault else self.progress(step).snapshots:
                fault = fault or self._fault(self.path("snapshot", snapshot))
            if fault is None:
                for damaged, reason in faults.items():
                    warn(f"{reason} Falling back to the checkpoint at step {step:,}.")
                    remove(self.path("step", damaged))
                return step
            faults[step] = fault
        if faults:
            reasons = " ".join(dict.fromkeys(faults.values()))
            raise HeadwiseError(f"No checkpoint is intact. {reasons} Delete {self.folder} to start again.")
        return None

    def progress(self, step: int) -> Progress:
        return Progress(**read_json(self.path("step", step) / STATE)["progress"])

    def tensors(self, step: int, name: str) -> dict[str, Tensor]:
        return read_tensors(self.path("step", step) / name)

    def revision(self, step: int) -> dict[str, Tensor]:
        """What the model had made of its examples, if anything. A copy, which outlasts the checkpoint."""
        tensors = self.tensors(step, REVISION) if (self.path("step", step) / REVISION).exists() else {}
        return {name: tensor.clone() for name, tensor in tensors.items()}

    def average(self, steps: list[int]) -> dict[str, Tensor]:
        """The mean of these snapshots."""
        total: dict[str, Tensor] = {}
        for step in steps:
            for name, tensor in read_tensors(self.path("snapshot", step) / WEIGHTS).items():
                total[name] = total[name] + tensor if name in total else tensor
        return {
            name: tensor / len(steps) if tensor.is_floating_point() else tensor // len(steps)
            for name, tensor in total.items()
        }

    def clear(self) -> None:
        for kind in "step", "snapshot":
            for step in self.steps(kind):
                remove(self.path(kind, step))
        with suppress(OSError):  # absent, or holding something of the user's
            self.folder.rmdir()

    def _write(self, path: Path, files: Mapping[str, Mapping[str, Tensor]], progress: dict[str, Any]) -> None:
        remove(path)  # a resumed run may pass a step again
        with atomic(path) as partial:
            partial.mkdir(parents=True)
            for name, tensors in files.items():
                save_tensors(partial / name, tensors)
            checksums = {name: checksum(partial / name) for name in files}
            state = {"format_version": FORMAT_VERSION, "progress": progress, "crc32": checksums}
            (partial / STATE).write_text(json.dumps(state | {"own_crc32": _json_checksum(state)}))

    def _fault(self, path: Path) -> str | None:
        try:
            state = read_json(path / STATE)
        except HeadwiseError as error:
            return str(error)
        if state.pop("own_crc32", None) != _json_checksum(state):
            return f"{path / STATE} is damaged."
        check_version(state, path / STATE, FORMAT_VERSION)
        for name, expected in state["crc32"].items():
            if not (path / name).is_file() or checksum(path / name) != expected:
                return f"{path / name} is damaged or missing."
        return None

    def _prune(self) -> None:
        steps = self.steps()
        for step in steps[:-KEPT]:
            remove(self.path("step", step))
        intact = [
            step for step in steps[-KEPT:] if step == steps[-1] or not self._fault(self.path("step", step))
        ]
        needed = {snapshot for step in intact for snapshot in self.progress(step).snapshots}
        for step in set(self.steps("snapshot")) - needed:
            remove(self.path("snapshot", step))


def _json_checksum(value: Any) -> int:
    return zlib.crc32(json.dumps(value).encode())
