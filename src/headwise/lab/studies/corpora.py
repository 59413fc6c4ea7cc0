"""What studies train on: a user's data or built-in data, with held-out parts to tune and to test on."""

import json
import math
import sysconfig
from abc import ABC, abstractmethod
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from torch import Tensor

from headwise.addresses import conceal
from headwise.data.byte_vocabularies import END_ID, learn_vocabulary
from headwise.data.corpus import open_corpus
from headwise.data.monolingual import list_files
from headwise.data.staging.pairs import stage_pairs
from headwise.data.staging.text import stage_text
from headwise.data.streams import local_copy
from headwise.data.token_stream import open_streams, write_streams
from headwise.data.tokens import OWN_FRAME, TokenPairs
from headwise.data.vocabulary import VOCABULARY, LearnedVocabulary
from headwise.engine.hardware import Runtime
from headwise.errors import HeadwiseError
from headwise.files import checksum, read_json, write_json
from headwise.lab.studies.effects import Rows
from headwise.model.config import ModelConfig
from headwise.model.costs import training_flops
from headwise.model.transformer import Transformer
from headwise.pretrained.own import own_tokens
from headwise.pretrained.stored import SpecialTokens, StoredModel
from headwise.tasks.lm.objective import TextObjective, rows_loss, validation_rows
from headwise.tasks.translation.objective import PairObjective, PairValidator
from headwise.tasks.translation.streams import Stream
from headwise.tasks.translation.synthetic import synthetic_pairs
from headwise.training.config import TrainingConfig
from headwise.training.updates import Objective

Part = Literal["validation", "test"]  # the held-out rows or pairs, in turn
_PARTS: tuple[Part, ...] = "validation", "test"
_FACTS, _TOKENS = "corpus.json", "tokens"
_SAMPLE_BYTES = 5_000_000  # for learning a vocabulary


class Corpus(ABC):
    """What `write` left in a folder."""

    built_in: ClassVar[str]  # what is used if there is no DATA

    def __init__(self, folder: Path) -> None:
        self.folder, self.facts = folder, read_json(folder / _FACTS)
        self.vocab_size: int = self.facts["vocab_size"]
        self.tokens: int = self.facts["tokens"]  # that one epoch predicts
        # The loss of a model that knows how common each token is, and nothing else.
        self.chance: float = self.facts["chance"]

    @classmethod
    def write(cls, data: tuple[str, ...], encoding: str, vocab_size: int | None, into: Path) -> None:
        with TemporaryDirectory(dir=into) as scratch:
            facts, counts = cls._encode(data, encoding, vocab_size, Path(scratch), into)
        shares = counts[counts > 0] / counts.sum()
        name = ", ".join(Path(conceal(path)).name for path in data) or cls.built_in
        facts |= {"name": name, "vocab_size": len(counts), "chance": float(-shares @ np.log(shares))}
        write_json(into / _FACTS, facts)

    @classmethod
    @abstractmethod
    def _encode(
        cls, data: tuple[str, ...], encoding: str, vocab_size: int | None, scratch: Path, into: Path
    ) -> tuple[dict[str, Any], np.ndarray]:
        """Gives facts to keep, and how often each token is predicted in a sample of the training data."""

    @abstractmethod
    def objective(self, config: TrainingConfig, runtime: Runtime) -> Objective:
        """The same batches for every model."""

    @abstractmethod
    def scores(
        self, model: Transformer, config: TrainingConfig, part: Part, runtime: Runtime
    ) -> dict[str, float]:
        """`loss` is among them, in nats a token and with no smoothing."""

    @abstractmethod
    def rows(self, config: TrainingConfig, quantile: float = 1.0) -> Rows:
        """The lengths that the texts which hold this share of the training tokens do not exceed."""

    @abstractmethod
    def token_flops(self, shape: ModelConfig, config: TrainingConfig) -> float:
        """The arithmetic of training, for each token that is predicted."""


class _Repeating:
    """Text in which every other row is a short passage over and over, so that copying pays from the start."""

    def __init__(self, text: TextObjective) -> None:
        self.text = text

    def batch(self, step: int) -> tuple[np.ndarray, int]:
        """An example is a row's start and its period."""
        (starts, tokens), length = self.text.batch(step), self.text.length
        generator = np.random.default_rng([self.text.config.seed, step])
        periods = generator.integers(max(1, length // 16), max(1, length // 2) + 1, len(starts))
        periods[step % 2 :: 2] = length + 1
        return np.column_stack([starts, periods]), tokens

    def loss(self, model: Transformer, examples: np.ndarray) -> tuple[Tensor, Tensor]:
        text, (starts, periods) = self.text, examples.T
        inputs, gold = text.stream.take(starts, text.length)
        columns = np.arange(text.length + 1) % periods[:, None]
        rows = np.take_along_axis(np.column_stack([inputs[:, :1], gold]), columns, 1)
        return rows_loss(model, rows[:, :-1], rows[:, 1:], text.tokens, text.config.label_smoothing)


class Text(Corpus):
    built_in = "the source of Python's standard library"
    _SPECIAL = SpecialTokens(start=(), eos=END_ID, pad=END_ID)
    _PASS_TOKENS = 2048

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.streams = open_streams(folder / _TOKENS)

    @classmethod
    def _encode(
        cls, data: tuple[str, ...], encoding: str, vocab_size: int | None, scratch: Path, into: Path
    ) -> tuple[dict[str, Any], np.ndarray]:
        files = list_files(data, skip=into.parent) if data else _library_files()
        staged = stage_text(files, [], encoding if data else "utf-8", scratch)
        vocabulary = learn_vocabulary("subword", staged.train.sample(_SAMPLE_BYTES), vocab_size or 512)
        write_streams({"train": staged.train, "valid": staged.valid}, vocabulary, END_ID, into / _TOKENS)
        streams = open_streams(into / _TOKENS)
        train = streams["train"]
        _, sample = train.take(np.arange(0, len(train), max(1, len(train) // 500_000)), 1)
        facts = {"tokens": len(train), "tokens_per_byte": len(streams["valid"]) / staged.report.valid_bytes}
        return facts, np.bincount(sample.ravel(), minlength=len(vocabulary))

    def objective(self, config: TrainingConfig, runtime: Runtime, repeats: bool = False) -> Objective:
        if (held := len(self.streams["valid"])) < 2 * config.max_length:
            raise HeadwiseError(
                f"Only {held:,} tokens could be held out, and a study needs two rows of "
                f"{config.max_length:,}. Give more text, or set a lower max_length."
            )
        plain = TextObjective(self.streams["train"], self._SPECIAL, config)
        return _Repeating(plain) if repeats else plain

    @torch.inference_mode()
    def scores(
        self, model: Transformer, config: TrainingConfig, part: Part, runtime: Runtime
    ) -> dict[str, float]:
        stream = self.streams["valid"]
        starts, length = validation_rows(len(stream), replace(config, valid_tokens=2 * config.valid_tokens))
        inputs, gold = stream.take(starts[_PARTS.index(part) :: 2], length)
        loss = self._summed_loss(model, inputs, gold, runtime) / gold.size
        # Half a row, and then that half again. The second could be copied, unless a document ends between.
        half = np.column_stack([inputs[:, :1], gold[:, : length // 2]])
        half = half[(half != END_ID).all(1)]
        twice = np.column_stack([half, half[:, 1:]])
        first, both = (self._summed_loss(model, x[:, :-1], x[:, 1:], runtime) for x in (half, twice))
        return {
            "loss": loss,
            "bits_per_byte": loss * self.facts["tokens_per_byte"] / math.log(2),
            "copying": 1 - (both - first) / first if first else math.nan,  # the share of loss that is saved
        }

    def _summed_loss(
        self, model: Transformer, inputs: np.ndarray, gold: np.ndarray, runtime: Runtime
    ) -> float:
        if not gold.size:
            return 0.0
        rows = max(1, self._PASS_TOKENS // gold.shape[1])
        passes = (slice(first, first + rows) for first in range(0, len(gold), rows))
        with runtime.autocast():
            return sum(float(rows_loss(model, inputs[p], gold[p], self._SPECIAL, 0.0)[1]) for p in passes)

    def rows(self, config: TrainingConfig, quantile: float = 1.0) -> Rows:
        if quantile == 1:
            return Rows(config.max_length)
        # A row is cut wherever a document ends, so short documents make short rows.
        stream = self.streams["train"]
        inputs, _ = stream.take(np.linspace(0, len(stream), 200, dtype=int), config.max_length)
        starts = inputs == END_ID
        starts[:, 0] = True
        lengths = np.diff(np.flatnonzero(starts), append=starts.size)
        return Rows(_quantile(lengths, quantile))

    def token_flops(self, shape: ModelConfig, config: TrainingConfig) -> float:
        return training_flops(shape, 0, config.max_length) / config.max_length


def _library_files() -> list[str]:
    """Real text that every user has: about 5 MB, and full of names that must be copied from further up."""
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("[!_]*.py"))
    if len(files) < 50:
        raise HeadwiseError("This Python has no source files to use as data. Give some text with --data.")
    return [str(file) for file in files]


class Pairs(Corpus):
    built_in = "synthetic English and German"
    LONGEST = 128  # tokens a side
    _SYNTHETIC_PAIRS = 20_000
    _HELD_OUT_PAIRS = 1000
    _HELD_OUT = "held-out.json"

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self._pairs = TokenPairs.open(folder / _TOKENS)
        self._vocabulary = LearnedVocabulary.load(folder / VOCABULARY)
        self._held_out = [(source, target) for source, target in read_json(folder / self._HELD_OUT)["pairs"]]

    @classmethod
    def _encode(
        cls, data: tuple[str, ...], encoding: str, vocab_size: int | None, scratch: Path, into: Path
    ) -> tuple[dict[str, Any], np.ndarray]:
        size = vocab_size or (2000 if data else 1000)
        if not data:
            made = scratch / "synthetic.jsonl"
            rows = (json.dumps({"en": en, "de": de}) for en, de in synthetic_pairs(cls._SYNTHETIC_PAIRS))
            made.write_text("\n".join(rows), encoding="utf-8")
            data, encoding = (str(made),), "utf-8"
        corpus = open_corpus(data, encoding=encoding)
        staged = stage_pairs(corpus, None, scratch, least_held_out=cls._HELD_OUT_PAIRS)
        if staged.report.valid < 2:
            raise HeadwiseError("There are too few pairs to hold some out for both tuning and testing.")
        vocabulary = LearnedVocabulary.learn(staged.sample(_SAMPLE_BYTES // 100), size)
        vocabulary.save_into(into)
        pairs = TokenPairs.write(staged.train, vocabulary, into / _TOKENS, cls.LONGEST)
        write_json(into / cls._HELD_OUT, {"pairs": list(staged.valid)})
        _, sample = pairs.take(np.arange(0, len(pairs), max(1, len(pairs) // 20_000)))
        facts = {"tokens": int(pairs.target_lengths.sum())}
        return facts, np.bincount(sample[sample != OWN_FRAME.pad], minlength=len(vocabulary))

    def objective(self, config: TrainingConfig, runtime: Runtime, most_tokens: float = math.inf) -> Objective:
        """`most_tokens` keeps to the first pairs, so that a short run can go over its data many times."""
        pairs, kept = self._pairs, None
        if most_tokens < self.tokens:
            kept = np.arange(max(1, int(np.searchsorted(pairs.target_lengths.cumsum(), most_tokens))))
        # The setting alone decides whether lengths mix, so that a model that pads gets the same batches.
        return PairObjective([Stream(pairs, kept=kept)], config, runtime.device, packs=True)

    def scores(
        self, model: Transformer, config: TrainingConfig, part: Part, runtime: Runtime
    ) -> dict[str, float]:
        vocabulary = self._vocabulary
        stored = StoredModel(
            name="the model",
            task="translation",
            config=model.config,
            weights={},
            vocabulary=vocabulary,
            tokens=own_tokens(vocabulary),
            max_source_tokens=self.LONGEST,
            search={"max_length_ratio": 2.0, "max_length_extra": 10},
        )
        pairs = self._held_out[_PARTS.index(part) :: 2][: config.valid_examples]
        exact = replace(runtime, precision="fp32")
        scores = PairValidator(stored, pairs, (None, None), OWN_FRAME, exact).validate(model.state_dict())
        return {"bleu": 0.0, "chrf": 0.0} | scores

    def rows(self, config: TrainingConfig, quantile: float = 1.0) -> Rows:
        pairs = self._pairs
        return Rows(_quantile(pairs.target_lengths, quantile), _quantile(pairs.source_lengths, quantile))

    def token_flops(self, shape: ModelConfig, config: TrainingConfig) -> float:
        source, target = self._pairs.source_lengths.mean(), self._pairs.target_lengths.mean()
        return float(training_flops(shape, source, target) / target)


def _quantile(lengths: np.ndarray, share: float) -> int:
    """Each text counts for as many tokens as it has."""
    return int(np.quantile(lengths, share, weights=lengths, method="inverted_cdf"))


CORPORA: dict[str, type[Corpus]] = {"lm": Text, "translation": Pairs}


def open_prepared(task: str, folder: Path) -> Corpus:
    """Once in each process, since opening it checks every byte."""
    return _open_cached(task, folder.resolve(), (folder / _FACTS).stat().st_mtime_ns)


@lru_cache(maxsize=1)
def _open_cached(task: str, folder: Path, _written: int) -> Corpus:
    return CORPORA[task](folder)


def checksums(data: tuple[str, ...]) -> list[int | str]:
    """What data is known by, wherever it is kept. A pipe has only its name."""
    files = list_files(data) if data else []
    return [checksum(copy) if (copy := local_copy(file)).is_file() else file for file in files]
