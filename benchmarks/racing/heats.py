"""Which runs are made. Each is kept, so a stopped race goes on where it was."""

import json
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from sacrebleu.metrics import BLEU

from headwise.files import write_text
from racing import eole_rival, marian_rival, ours
from racing.entries import OUR_LAYERS, OUR_WIDTH, Entry, Track

TRAINERS = {
    "headwise": ours.train,
    "headwise-adam": ours.train,
    "eole": eole_rival.train,
    "marian": marian_rival.train,
}
SEEDS = 1, 2
TUNING_MINUTES, FINAL_MINUTES = 1, 3
OUR_MINUTES = 0.15, 0.4, TUNING_MINUTES, FINAL_MINUTES
LADDERS = {
    "rate": [0.00025 * 2**step for step in range(9)],
    "batch_tokens": [128, 256, 512, 1024, 2048],
    "warmup": [0.15, 0.3, 0.5],
    "width": [64, 96, 128, 192, 256, 384],
    "layers": [(1, 1), (2, 1), (3, 2), (3, 3)],
}
# What is tuned before the rate. Marian starts where the same search ended with self-attention in its decoder.
TUNED = {"eole": ("rate", "batch_tokens", "width", "layers", "rate", "warmup")}
STARTS: dict[str, dict[str, Any]] = {
    "eole": {"rate": 0.002, "batch_tokens": 512, "width": 192, "layers": (1, 1)},
    "marian": {"rate": 0.008, "warmup": 0.3, "batch_tokens": 256, "width": 96, "layers": (1, 1)},
    "headwise-adam": {"rate": 0.008},
}


class Result(NamedTuple):
    entry: Entry
    seconds: float
    target_tokens: int
    loss: float
    bleu: float


@dataclass(frozen=True)
class Heats:
    track: Track
    earlier: "Heats | None" = None  # whose rivals' shapes and batches are taken over

    def results(self, trainer: str) -> Iterator[Result]:
        """The runs that count, with every choice made by validation loss."""
        if trainer == "headwise":
            entries = [Entry(trainer, minutes) for minutes in OUR_MINUTES]
        elif trainer == "headwise-adam":
            entries = [self.best(trainer)]
        else:
            entries = [self.best(trainer), self.best(trainer, at_our_shape=True)]
            entries += [entry._replace(minutes=FINAL_MINUTES) for entry in entries]
        return (self._run(entry._replace(seed=seed)) for seed in SEEDS for entry in entries)

    def best(self, trainer: str, at_our_shape: bool = False) -> Entry:
        if self.earlier:
            entry = self.earlier.best(trainer, at_our_shape)
        elif at_our_shape:
            entry = self.best(trainer)._replace(layers=OUR_LAYERS, width=OUR_WIDTH)
        else:
            entry = self._tuned(Entry(trainer, TUNING_MINUTES, **STARTS[trainer]), *TUNED.get(trainer, ()))
        return self._tuned(entry, "rate")

    def _tuned(self, entry: Entry, *names: str) -> Entry:
        """Each setting in turn moves along its ladder, until both of its neighbours are worse."""
        for name, step in product(names, (-1, 1)):
            ladder = LADDERS[name]
            for value in ladder[ladder.index(getattr(entry, name)) :: step]:
                if not self._loss(other := entry._replace(**{name: value})) <= self._loss(entry):  # or NaN
                    break
                entry = other
        return entry

    def _loss(self, entry: Entry) -> float:
        return self._run(entry).loss

    def _run(self, entry: Entry) -> Result:
        if not (path := self.track.folder / f"{entry.name}.json").exists():
            with tempfile.TemporaryDirectory() as folder:
                *used, translations = TRAINERS[entry.trainer](self.track, entry, Path(folder))
            bleu = BLEU(force=True).corpus_score(translations, [self.track.valid[1]]).score
            write_text(path, json.dumps([*used, bleu]))
            print(Result(entry, *used, bleu), flush=True)
        return Result(entry, *json.loads(path.read_text()))
