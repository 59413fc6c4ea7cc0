"""What every trainer in the race is given, and what it gives back."""

import os
import random
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from corpora import Corpus, write_lines
from sentencepiece import SentencePieceProcessor, SentencePieceTrainer

from headwise.data.text import read_lines

PIECES, VALID_LINES, BEAM = 4000, 500, 4
HEADS = 4
OUR_LAYERS, OUR_WIDTH = (3, 2), 128  # the recipe's smallest shape, unless it is short of time


class Entry(NamedTuple):
    """One run. headwise takes only its minutes and seed, and with Adam its rate."""

    trainer: str
    minutes: float
    rate: float = 0
    layers: tuple[int, int] = OUR_LAYERS  # the encoder's and the decoder's
    width: int = OUR_WIDTH
    batch_tokens: int = 1024
    warmup: float = 0.15  # a share of the run
    seed: int = 1

    @property
    def is_ours(self) -> bool:
        return self.trainer.startswith("headwise")

    @property
    def shape(self) -> str:
        return f"{self.layers[0]}+{self.layers[1]}x{self.width}"

    @property
    def name(self) -> str:
        if self.is_ours:
            return f"{self.trainer}-{self.minutes:g}-{self.rate:g}-{self.seed}"
        numbers = self.batch_tokens, self.rate, self.seed, self.warmup
        return f"{self.trainer}-{self.minutes:g}-{self.shape}-" + "-".join(f"{each:g}" for each in numbers)


class Finish(NamedTuple):
    seconds: float  # of processor time, in the training loop
    target_tokens: int
    loss: float  # on the validation pairs; it compares only the runs of one trainer
    translations: list[str]  # of their sources


@dataclass(frozen=True)
class Track:
    """A corpus, and a folder to prepare it in. `rivals` is the virtual environment that has them."""

    corpus: Corpus
    data: Path
    folder: Path
    rivals: Path

    @cached_property
    def train(self) -> list[list[str]]:
        return self.corpus.read(self.data, "train")

    @cached_property
    def valid(self) -> list[list[str]]:
        sides = self.corpus.read(self.data, self.corpus.valid)
        return [[side[line * len(side) // VALID_LINES] for line in range(VALID_LINES)] for side in sides]

    def prepare(self) -> None:
        """The rivals read text that is already in pieces."""
        if Path(self.file("references")).exists():  # the last to be written
            return
        self.folder.mkdir(parents=True, exist_ok=True)
        pairs = [pair for pair in zip(*self.train, strict=True) if all(map(str.strip, pair))]
        random.Random(0).shuffle(pairs)  # eole reads in file order
        SentencePieceTrainer.train(
            sentence_iterator=(line for pair in pairs for line in pair),
            model_prefix=str(self.folder / "pieces"),
            model_type="bpe",
            vocab_size=PIECES,
            character_coverage=1.0,
            minloglevel=2,
            **{"eos_id": 0, "unk_id": 1, "bos_id": 2},  # Marian's order
            **{"pad_id": 3, "pad_piece": "<blank>"},  # eole's name
        )
        write_lines(self.folder / "vocabulary.txt", self.pieces.id_to_piece(list(range(PIECES))))
        texts = *map(list, zip(*pairs, strict=True)), *self.valid
        for name, lines in zip(("source", "target", "valid", "references"), texts, strict=True):
            write_lines(self.folder / f"{name}.txt", map(" ".join, self.pieces.encode(lines, out_type=str)))

    @cached_property
    def pieces(self) -> SentencePieceProcessor:
        return SentencePieceProcessor(model_file=str(self.folder / "pieces.model"))

    def file(self, name: str) -> str:
        return str(self.folder / f"{name}.txt")

    def joined(self, output: Path) -> list[str]:
        return [self.pieces.decode_pieces(line.split()) for line in read_lines(str(output))]

    def run(self, command: Sequence[object], log: Path) -> float:
        """Run one of the rivals' programs on one thread, beside its log. Gives its processor time."""
        program, *arguments = map(str, command)
        environment = os.environ | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
        # headwise has glibc keep the memory that it frees, so the rivals do too.
        environment |= dict.fromkeys(["MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_"], str(2**30))
        with log.open("w") as output:
            process = subprocess.Popen(
                [self.rivals / "bin" / program, *arguments],
                cwd=log.parent,
                env=environment,
                stdout=output,
                stderr=output,
            )
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise RuntimeError("\n".join([f"{program} failed:", *list(read_lines(str(log)))[-15:]]))
        return usage.ru_utime + usage.ru_stime
